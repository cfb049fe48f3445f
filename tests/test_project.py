"""The project as a whole: its public surface, its import direction, its package and its scripts."""

import importlib
import inspect
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import click
import msgspec
import pytest
from support import EXAMPLES, ROOT

from hookfold.host.cli import main

PUBLIC = [
    "hookfold.host",
    "hookfold.host.blocking",
    "hookfold.host.testing",
    "hookfold.host.adapters.langchain",
    "hookfold.host.adapters.pydantic_ai",
    "hookfold.sandbox.shell",
    "hookfold.sandbox.types",
]
SURFACE = Path(__file__).with_name("public_surface.txt")


def parameters(function):
    listed = inspect.signature(function).parameters.values()
    bare = [item.replace(annotation=item.empty) for item in listed if item.name != "self" and item.name[0] != "_"]
    return str(inspect.Signature(bare))


def python_surface():
    for module in map(importlib.import_module, PUBLIC):
        for name in sorted(module.__all__):
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            yield path + (parameters(value) if inspect.isfunction(value) else "")
            if inspect.isclass(value) and module.__name__ != "hookfold.sandbox.types":
                for member in sorted({*vars(value), *inspect.get_annotations(value)}):
                    if member[0] != "_":
                        found = vars(value).get(member)
                        yield f"{path}.{member}{parameters(found) if inspect.isfunction(found) else ''}"


def command_surface(command, path):
    yield " ".join([path, *("/".join(parameter.opts) for parameter in command.params)])
    for name in command.list_commands(None) if isinstance(command, click.Group) else ():
        yield from command_surface(command.get_command(None, name), f"{path} {name}")


def test_the_public_surface_is_what_was_promised():
    """Lines may be added to public_surface.txt, and extended. None may be removed: programs rely on them."""
    assert [*python_surface(), *command_surface(main, "hookfold")] == SURFACE.read_text().splitlines()


def python(*arguments, **options):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)


@pytest.mark.parametrize("module", ["hookfold.host", "hookfold.host.pytest_plugin", "hookfold.host.cli.census"])
def test_the_runtime_is_imported_only_when_it_is_used(module):
    loaded = python("-c", f"import sys, {module}; print(*sys.modules)").stdout.split()
    assert (module in loaded, "hookfold.host.runtime" in loaded) == (True, False)


def test_importing_the_host_imports_no_command_line_or_adapter_library():
    loaded = set(python("-c", "import sys; from hookfold.host import *; print(*sys.modules)").stdout.split())
    assert "hookfold.host" in loaded
    assert not loaded & {
        "click",
        "rich",
        "httpx",
        "watchfiles",
        "opentelemetry",
        "mcp",
        "pydantic_ai",
        "pytest",
        "trio",
        "hookfold.worker",
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("library", "code", "extra"),
    [
        ("opentelemetry", "from hookfold.host.blocking import open_host\nwith open_host(otel=True): pass", "otel"),
        ("pydantic_ai", "import hookfold.host.adapters.pydantic_ai", "pydantic-ai"),
        ("langchain", "import hookfold.host.adapters.langchain", "langchain"),
        ("mcp", "from hookfold.host.cli import main\nmain(['mcp-proxy', '--', 'true'])", "mcp"),
    ],
)
def test_a_missing_extra_says_what_to_install(library, code, extra):
    said = python("-c", f"import sys; sys.modules['{library}'] = None\n{code}").stderr
    assert re.search(rf"the extra `{extra}` .* -m pip install .*'{library.replace('_', '-')}[^' ]*>=", said), said


@pytest.mark.slow
def test_a_built_wheel_holds_every_file_and_runs_outside_the_checkout(tmp_path):
    source = tmp_path / "source"
    for folder in ("host", "worker", "protocol", "sandbox"):
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    expected = {f"hookfold/{file.relative_to(source)}" for file in source.rglob("*") if file.is_file()}
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / file, source)
    python("-m", "uv", "build", "--wheel", "--out-dir", tmp_path, cwd=source, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if name.startswith("hookfold/")} == expected
        wheel.extractall(tmp_path / "site")
    environment = {
        "PYTHONPATH": f"{tmp_path / 'site'}:{Path(msgspec.__file__).parents[1]}",
        "XDG_STATE_HOME": str(tmp_path),
    }
    arguments = "run", EXAMPLES / "events.jsonl", "--prepend", "sec-default@builtin", "--plugin", EXAMPLES / "guard"
    assert (
        "2 refused, 0 errors"
        in python("-S", "-m", "hookfold.host.cli", *arguments, cwd=tmp_path, env=environment).stdout
    )


def test_help_lists_every_command_without_importing_one():
    code = (
        "import sys; from hookfold.host.cli import main; main(['--help'], standalone_mode=False); print(*sys.modules)"
    )
    printed = subprocess.run([sys.executable, "-P", "-c", code], capture_output=True, text=True, check=True).stdout
    assert all(f"\n  {name} " in printed and main.get_command(None, name) for name in main.list_commands(None))
    assert "hookfold.host.cli." not in printed and "msgspec" not in printed
