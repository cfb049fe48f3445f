"""The static analysis of a plugin, from its entry file to its bytecode.

It has three passes: `_Reader` reads the files and checks their imports, `flow.py` makes the inventory, and `policy.py`
checks and compiles each file.

`hookfold validate` and the loader share it. It runs no plugin code.
"""

import ast
import marshal
import re
from collections.abc import Callable, Iterable, Mapping

from hookfold.protocol.events import EventSpec
from hookfold.protocol.patterns import PatternError, select
from hookfold.protocol.text import suggest
from hookfold.sandbox.analysis import offered
from hookfold.sandbox.analysis.flow import Flow
from hookfold.sandbox.analysis.inventory import Analysis, HookUse, Inventory
from hookfold.sandbox.analysis.names import PACKAGE_FILE, absolute_name, is_dunder, name_refusal
from hookfold.sandbox.analysis.policy import Refusal, Refused, parse, restrict
from hookfold.sandbox.analysis.scopes import Function, Module, parameters, resolve

#: Takes a dotted name, and returns its file's path in the plugin and its text, or None. It may raise Refused.
ReadSource = Callable[[str], tuple[str, str] | None]

#: Finds `fail="closed"` in a file that does not parse, so that a broken guard is still known to be a guard.
_CLOSED = re.compile(r"""^[^#\n]*\bfail\s*=\s*["']closed["']""", re.MULTILINE)


def analyse(entry: str, read: ReadSource) -> Analysis:
    """Analyse a plugin, and return every refusal at once, with the inventory of whatever could be read."""
    reader = _Reader(read)
    reader.has(entry)
    while reader.unchecked:
        reader.check_imports(reader.unchecked.pop())
    modules = reader.modules
    refusals = reader.refusals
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
    return Analysis(reader.sources, inventory, sorted(set(refusals)), code, reader.imports_shell)


def check_patterns(hooks: Iterable[HookUse], events: Mapping[str, EventSpec]) -> list[Refusal]:
    """Return a refusal for each hook whose pattern selects no event that it could serve.

    This is separate from `analyse` because other plugins and the embedder add to the events.
    """
    refusals = []
    for hook in hooks:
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
    accepted = len(parameters(register))
    required = accepted - len(register.args.defaults)
    if isinstance(register, ast.AsyncFunctionDef) or register in module.generators:
        refusals.append(Refusal(module.file, register.lineno, "`register` must be a plain `def`"))
    elif not required <= 2 <= accepted:
        refusals.append(Refusal(module.file, register.lineno, "`register` must take two parameters: (on, options)"))
    return found


def _is_for_type_checkers(module: Module, statement: ast.AST) -> bool:
    block = module.parent[statement]
    return isinstance(block, ast.If) and statement in block.body and ast.unparse(block.test).endswith("TYPE_CHECKING")


def _imported_module(module: Module, node: ast.AST) -> str | None:
    """Return the dotted name of the module that an expression such as `re` or `os.path` stands for, if it is plain."""
    if isinstance(node, ast.Attribute):
        package = _imported_module(module, node.value) if isinstance(node.value, ast.Name) else None
        return f"{package}.{node.attr}" if package in offered.PACKAGES else None
    imported = module.binding(node) if isinstance(node, ast.Name) else None
    if isinstance(imported, ast.alias) and isinstance(module.parent[imported], ast.Import):
        return imported.name if imported.asname else imported.name.partition(".")[0]
    return None


def _taken_from_os(module: Module, imported: ast.alias) -> list[str]:
    """Return `["path"]` for an `import os` that serves `os.path`, which is all of that module that is offered."""
    attributes = (node for node in module.nodes if isinstance(node, ast.Attribute))
    return ["path"] * (imported.name == "os" and any(_imported_module(module, one) == "os.path" for one in attributes))


class _Reader:
    """Reads a plugin's entry file and each file that it imports, and checks every import. It lasts for one analysis.

    Asking whether the plugin has a module also reads and parses it, and adds it to `unchecked`.
    """

    def __init__(self, read: ReadSource) -> None:
        self._read = read
        self._exists: dict[str, bool] = {}
        self.sources: dict[str, tuple[str, str]] = {}
        self.modules: dict[str, Module] = {}
        self.unchecked: list[Module] = []
        self.refusals: list[Refusal] = []
        self.imports_shell = False

    def has(self, name: str) -> bool:
        """Return whether the plugin has this module, reading it and each folder on the way to it."""
        package, *inner = name.split(".")
        if not self._has_one(package):
            return False
        for part in inner:
            # It becomes a global of its folder's module, where it could hide a guard.
            if is_dunder(part) or name_refusal(part) or not self._is_folder(package):
                return False
            package = f"{package}.{part}"
            if not self._has_one(package):
                return False
        return True

    def _is_folder(self, name: str) -> bool:
        return name in self.sources and self.sources[name][0].endswith(PACKAGE_FILE)

    def _has_one(self, name: str) -> bool:
        return self._has_file(name) or self._has_file(name, f"{name}.__init__")

    def _has_file(self, name: str, stem: str | None = None) -> bool:
        """Return whether the file `stem` exists, and read it once, as the module `name`. A refused file exists."""
        stem = stem or name
        if stem not in self._exists:
            self._exists[stem] = True
            try:
                if source := self._read(stem):
                    file, text = self.sources[name] = source
                    self.modules[name] = Module(name, file, parse(text, file))
                    self.unchecked.append(self.modules[name])
                else:
                    self._exists[stem] = False
            except Refused as error:
                self.refusals += error.refusals
        return self._exists[stem]

    def check_imports(self, module: Module) -> None:
        """Refuse each import, and each attribute of an imported library, that the plugin cannot have."""
        for node in module.nodes:
            problems: list[str | None] = []
            if isinstance(node, ast.Import | ast.ImportFrom) and _is_for_type_checkers(module, node):
                continue
            if isinstance(node, ast.Attribute):
                name = _imported_module(module, node.value)
                problems = [self._problem(name, [node.attr])] if name in offered.MODULES or name == "os" else []
            elif isinstance(node, ast.Import):
                problems = [self._problem(alias.name, _taken_from_os(module, alias)) for alias in node.names]
            elif isinstance(node, ast.ImportFrom) and node.level:
                if (own := absolute_name(node.module, node.level, module.file)) is None:
                    problems = ["that import leads out of the plugin's folder; copy the file into it"]
                else:
                    problems = [self._missing(own, [alias.name for alias in node.names])]
            elif isinstance(node, ast.ImportFrom) and node.module and node.module != "__future__":
                problems = [self._problem(node.module, [alias.name for alias in node.names])]
            self.refusals += [Refusal(module.file, getattr(node, "lineno", 0), why) for why in problems if why]

    def _missing(self, own: str, names: list[str]) -> str | None:
        """Return a refusal's text if an import from the plugin's own module `own` needs a file that is not there.

        A name that is taken from a folder is a file in it, unless its `__init__.py` has that name.
        """
        if own and not self.has(own):
            missing = [own]
        elif not own:
            missing = [name for name in names if not self.has(name)]
        elif self._is_folder(own) and (init := self.modules.get(own)):
            missing = [f"{own}.{name}" for name in names if not (self.has(f"{own}.{name}") or init.top_level(name))]
        else:
            missing = []
        files = " or ".join(f"{name.replace('.', '/')}.py" for name in missing if not name.endswith("*"))
        return f"the plugin has no file {files} that can be imported; add it" if files else None

    def _is_own(self, module: str) -> bool:
        """Return whether an absolute import means one of the plugin's own modules.

        A file of the plugin's hides an offered module of its name, but a folder does not.
        """
        top = module.partition(".")[0]
        if top not in offered.MODULES and top not in offered.PACKAGES:
            return self.has(top)
        return top == module and self._has_file(top)

    def _problem(self, module: str, names: list[str]) -> str | None:
        """Return why these names cannot be imported from this module, or None if they can."""
        if self._is_own(module):
            return self._missing(module, names)
        if module not in offered.MODULES and not (module in offered.PACKAGES and names):
            remedy = offered.ALTERNATIVES.get(module.partition(".")[0], f"plugins have {', '.join(offered.MODULES)}")
            return f"the module `{module}` is not offered to plugins; {remedy}"
        self.imports_shell |= offered.SHELL in (module, *(f"{module}.{name}" for name in names))
        members = offered.MODULES.get(module, frozenset())
        for name in names:
            if name != "*" and name not in members and f"{module}.{name}" not in offered.MODULES:
                member = f"{module}.{name}"
                instead = offered.MEMBER_ALTERNATIVES.get(member) or offered.ALTERNATIVES.get(module)
                advice = f"; {instead}" if instead else suggest(name, members)
                return f"`{member}` is not offered to plugins{advice}"
        return None
