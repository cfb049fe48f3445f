"""The static analysis that `hookfold validate` and the loader share. It runs no plugin code."""

import ast
import marshal
import re
from collections.abc import Callable, Mapping

from hookfold.protocol.events import EventSpec
from hookfold.protocol.patterns import PatternError, select
from hookfold.protocol.text import suggest
from hookfold.sandbox import offered
from hookfold.sandbox.flow import Flow
from hookfold.sandbox.inventory import Analysis, Inventory
from hookfold.sandbox.policy import Refusal, Refused, parse, restrict
from hookfold.sandbox.scopes import Function, Module, parameters, resolve

#: Gives a module's file name and text, or None if the plugin has no such file. It may raise Refused.
ReadSource = Callable[[str], tuple[str, str] | None]

_CLOSED = re.compile(r"""^[^#\n]*\bfail\s*=\s*["']closed["']""", re.MULTILINE)


def analyse(entry: str, read: ReadSource) -> Analysis:
    """Every refusal at once, and the inventory of whatever could be read."""
    reader = _Reader(read)
    reader.has(entry)
    while reader.unchecked:
        reader.check_imports(reader.unchecked.pop())
    modules, refusals = reader.modules, reader.refusals
    inventory = Inventory()
    if entry in modules:
        register_module, register = _find_register(modules, modules[entry], refusals)
        inventory = Flow(modules, refusals).follow(register_module, register)
    inventory.declares_closed |= any(
        _CLOSED.search(reader.sources[name][1]) for name in reader.sources.keys() - modules
    )
    code = {}
    for module_name, module in modules.items():
        for (scope, name), reads in module.reads.items():
            if name in offered.WITHHELD and (scope, name) not in module.bindings:
                why = f"`{name}` is not offered to plugins; {offered.WITHHELD[name]}"
                refusals += [Refusal(module.file, read.lineno, why) for read in reads]
        try:
            code[module_name] = marshal.dumps(restrict(module.tree, module.file))
        except Refused as error:
            refusals += error.refusals
    return Analysis(reader.sources, inventory, sorted(set(refusals)), code)


def check_patterns(inventory: Inventory, events: Mapping[str, EventSpec]) -> list[Refusal]:
    """Apart from `analyse`, because other plugins and the embedder add to the events."""
    refusals = []
    for hook in inventory.hooks:
        try:
            select(hook.pattern, events, generator=hook.generator)
        except PatternError as error:
            refusals.append(Refusal(hook.file, hook.line, str(error)))
    return refusals


def _find_register(
    modules: dict[str, Module], entry: Module, refusals: list[Refusal]
) -> tuple[Module, Function | None]:
    binding = entry.top_level("register")
    if not (found := resolve(modules, entry, binding)):
        refusals.append(Refusal(entry.file, 0, "there is no `register`; add `def register(on, options):`"))
        return entry, None
    module, register = found
    if isinstance(register, ast.AsyncFunctionDef) or register in module.generators:
        refusals.append(Refusal(module.file, register.lineno, "`register` must be a plain `def`"))
    elif not len(names := parameters(register)) >= 2 >= len(names) - len(register.args.defaults):
        refusals.append(Refusal(module.file, register.lineno, "`register` must take two parameters: (on, options)"))
    return found


def _is_for_type_checkers(module: Module, statement: ast.AST) -> bool:
    block = module.parent[statement]
    return isinstance(block, ast.If) and statement in block.body and ast.unparse(block.test).endswith("TYPE_CHECKING")


class _Reader:
    """Reads the entry file and the sibling files that it imports."""

    def __init__(self, read: ReadSource) -> None:
        self._read = read
        self._exists: dict[str, bool] = {}
        self.sources: dict[str, tuple[str, str]] = {}
        self.modules: dict[str, Module] = {}
        self.unchecked: list[Module] = []
        self.refusals: list[Refusal] = []

    def has(self, name: str) -> bool:
        if name not in self._exists:
            self._exists[name] = True
            try:
                if source := self._read(name):
                    file, text = self.sources[name] = source
                    self.modules[name] = Module(file, parse(text, file))
                    self.unchecked.append(self.modules[name])
                else:
                    self._exists[name] = False
            except Refused as error:
                self.refusals += error.refusals
        return self._exists[name]

    def check_imports(self, module: Module) -> None:
        for node in module.nodes:
            problems: list[str | None] = []
            if isinstance(node, ast.Import | ast.ImportFrom) and _is_for_type_checkers(module, node):
                continue
            if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
                imported = module.binding(node.value)
                if isinstance(imported, ast.alias) and isinstance(module.parent[imported], ast.Import):
                    name = imported.name if imported.asname else node.value.id
                    problems = [self._problem(name, [node.attr])] if name in offered.MODULES else []
            elif isinstance(node, ast.Import):
                problems = [self._problem(alias.name, []) for alias in node.names]
            elif isinstance(node, ast.ImportFrom) and node.level:
                wanted = [node.module] if node.module else [alias.name for alias in node.names]
                missing = [name for name in wanted if node.level > 1 or "." in name or not self.has(name)]
                problems = [f"there is no file {name}.py beside this one; add it" for name in missing]
            elif isinstance(node, ast.ImportFrom) and node.module and node.module != "__future__":
                problems = [self._problem(node.module, [alias.name for alias in node.names])]
            self.refusals += [Refusal(module.file, getattr(node, "lineno", 0), why) for why in problems if why]

    def _problem(self, module: str, names: list[str]) -> str | None:
        if "." not in module and self.has(module):
            return None
        if module not in offered.MODULES and not (module in offered.PACKAGES and names):
            remedy = offered.ALTERNATIVES.get(module.partition(".")[0], f"plugins have {', '.join(offered.MODULES)}")
            return f"the module `{module}` is not offered to plugins; {remedy}"
        members = offered.MODULES.get(module, frozenset())
        for name in names:
            if name != "*" and name not in members and f"{module}.{name}" not in offered.MODULES:
                return f"`{module}.{name}` is not offered to plugins{suggest(name, members)}"
        return None
