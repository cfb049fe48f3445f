"""Imports run one way. Every import counts, under TYPE_CHECKING and in functions too."""

import ast
import re
from collections import Counter

import pytest
from support import ROOT

from hookfold.protocol.catalogue import CATALOGUE

MAY_IMPORT = {
    "protocol": set(),
    "sandbox": {"protocol"},
    "worker": {"sandbox", "protocol"},
    "host": {"sandbox", "protocol"},
}
STATIC_ANALYSIS = {"analysis", "shell"}
#: From the bottom up. "." stands for the files beside the folders.
LAYERS = {
    "host": ["base", "census", "config", "plugins", "pool", "plugin_store", "undo", "dispatch", "command_hooks", "tool_path", "api", "runtime", ".", "simulation", "testing", "adapters", "agents", "service", "audit", "cli", "pytest_plugin"],
    "worker": ["base", "fold", "."],
}  # fmt: skip
MAX_CIRCLE = 3
MAX_FILES_IN_A_FOLDER = 20

FILES = {
    ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): file
    for folder in MAY_IMPORT
    for file in (ROOT / folder).rglob("*.py")
    if "shipped" not in file.parts
}


def imports(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{file} has a relative import"
            for name in (f"{getattr(node, 'module', '')}.{alias.name}".lstrip(".") for alias in node.names):
                if name != (name := name.removeprefix("hookfold.")):
                    yield name if name in FILES else name.rpartition(".")[0]


ALL_IMPORTS = {module: set(imports(file)) for module, file in FILES.items()}
GRAPH = {module: {name for name in names if ".shipped" not in name} for module, names in ALL_IMPORTS.items()}
EDGES = [(module, target) for module, targets in GRAPH.items() for target in targets]


def height(module):
    top, folder, *_ = (*module.split("."), ".")
    is_beside = folder not in LAYERS[top] and not (ROOT / top / folder).is_dir()
    return LAYERS[top].index("." if is_beside else folder)


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_imports_run_one_way(folder):
    imported = {target for module, target in EDGES if module.split(".")[0] == folder}
    assert {name.split(".")[0] for name in imported} - {folder} == MAY_IMPORT[folder]
    if folder == "host":
        assert {name.split(".")[1] for name in imported if name.startswith("sandbox.")} <= STATIC_ANALYSIS


@pytest.mark.parametrize("top", LAYERS)
def test_no_layer_imports_one_above_it(top):
    within = [edge for edge in EDGES if {name.split(".")[0] for name in edge} == {top}]
    assert within
    assert [(module, target) for module, target in within if height(target) > height(module)] == []


def test_no_adapter_imports_another_and_nothing_above_the_host_reaches_its_engine():
    among_adapters = [edge for edge in EDGES if all(name.startswith("host.adapters.") for name in edge)]
    assert [(a, b) for a, b in among_adapters if b.split(".")[2] not in (a.split(".")[2], "common")] == []
    above = [
        module
        for module in FILES
        if module.startswith(("host.testing", "host.simulation", "host.adapters", "host.service", "host.cli"))
    ]
    assert [module for module in above if "._engine" in FILES[module].read_text()] == []


def test_the_host_imports_no_shipped_plugin_but_for_the_one_masker():
    assert [module for module in GRAPH if GRAPH[module] != ALL_IMPORTS[module]] == ["host.census.masking"]


def test_circles_are_small():
    def reach(start):
        seen, todo = set(), [start]
        while todo:
            todo += (fresh := GRAPH[todo.pop()] - seen)
            seen |= fresh
        return seen

    reaches = {module: reach(module) for module in GRAPH}
    circles = [{other for other in seen if module in reaches[other]} for module, seen in reaches.items()]
    assert [circle for circle in circles if len(circle) > MAX_CIRCLE] == []


def test_folders_are_small():
    sizes = Counter(file.parent for top in MAY_IMPORT for file in (ROOT / top).rglob("*.py"))
    assert sizes
    assert {folder: size for folder, size in sizes.items() if size > MAX_FILES_IN_A_FOLDER} == {}


def test_the_core_tests_no_events_name():
    core = ("host.pool", "host.dispatch", "host.runtime", "host.api.server", "worker", "protocol.verdict", "protocol.events")  # fmt: skip
    names = {*CATALOGUE, *(f"{name.partition('.')[0]}." for name in CATALOGUE)}
    tests = [
        f"{module}: {ast.unparse(node)}"
        for module, file in FILES.items()
        if module.startswith(core)
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.Compare) or getattr(getattr(node, "func", None), "attr", "") == "startswith"
        if any(isinstance(part, ast.Constant) and part.value in names for part in ast.walk(node))
    ]
    assert tests == []


@pytest.mark.parametrize("top", LAYERS)
def test_the_architecture_page_shows_the_layers_in_their_order(top):
    shown = re.findall(rf"^  {top}/(\w*)", (ROOT / "docs/internals/architecture.md").read_text(), re.M)
    assert [name or "." for name in reversed(shown)] == LAYERS[top]


def test_no_adapter_nor_the_kit_touches_a_private_member_of_a_host():
    private = [
        f"{module}: {ast.unparse(node)}"
        for module, file in FILES.items()
        if module.startswith(("host.adapters", "host.testing"))
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.Attribute) and node.attr.startswith("_") and ast.unparse(node.value).endswith("host")
    ]
    assert private == []


def test_no_two_classes_of_the_host_share_a_name():
    names = Counter(
        node.name.lstrip("_")
        for module, file in FILES.items()
        if module.startswith("host.")
        for node in ast.parse(file.read_text()).body
        if isinstance(node, ast.ClassDef)
    )
    assert [name for name, count in names.items() if count > 1] == ["Hookfold"]  # each adapter's public name


def test_every_large_class_says_what_it_is():
    classes = [
        node
        for file in FILES.values()
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.ClassDef)
    ]
    assert [node.name for node in classes if node.end_lineno - node.lineno >= 49 and not ast.get_docstring(node)] == []
