"""Just enough name resolution to follow a plugin's functions from file to file."""

import ast
import bisect
from collections import defaultdict
from collections.abc import Iterator

from hookfold.sandbox.analysis.names import absolute_name

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


class Module:
    """A parsed file, indexed so that a name can be traced to where it is bound. It lasts for one analysis.

    A scope is the node that opens it: the module, a function, a class or a comprehension. `bindings` and `reads` are
    keyed by the scope that owns a name, and that name. Annotations are left out, since they are never evaluated.
    """

    def __init__(self, name: str, file: str, tree: ast.Module) -> None:
        self.name = name
        self.file = file
        self.tree = tree
        self.nodes: list[ast.AST] = []
        self.parent: dict[ast.AST, ast.AST] = {}
        self.scope: dict[ast.AST, ast.AST] = {}
        self.bindings: dict[tuple[ast.AST, str], list[ast.AST]] = defaultdict(list)
        self.generators: set[ast.AST] = set()
        self._index(tree, tree, set())
        self.reads: dict[tuple[ast.AST, str], list[ast.Name]] = defaultdict(list)
        for node in self.nodes:
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
                self.reads[self.owner(node, node.id), node.id].append(node)

    def _index(self, node: ast.AST, scope: ast.AST, outer_names: set[tuple[ast.AST, str]]) -> None:
        """Record this node and all beneath it. `outer_names` gathers each scope's `global` and `nonlocal` names."""
        self.nodes.append(node)
        self.scope[node] = scope
        if isinstance(node, ast.Global | ast.Nonlocal):
            outer_names.update((scope, name) for name in node.names)
        elif isinstance(node, ast.Yield | ast.YieldFrom):
            self.generators.add(scope)
        elif name := _bound_name(node):
            owner = self.owner(scope, name) if (scope, name) in outer_names else scope
            self.bindings[owner, name].append(node)
        opens_scope = isinstance(node, (Function, ast.ClassDef, *_COMPREHENSIONS))
        # Decorators and default values are evaluated in the scope around the function.
        outside = {*getattr(node, "decorator_list", ())}
        if isinstance(node, ast.arguments):
            outside = {*node.defaults, *node.kw_defaults}
            opens_scope = True
            node_scope = scope
            scope = self.scope[scope]
        else:
            node_scope = node
        for child in _evaluated_children(node):
            self.parent[child] = node
            self._index(child, node_scope if opens_scope and child not in outside else scope, outer_names)

    def owner(self, at: ast.AST, name: str) -> ast.AST:
        """Return the scope whose binding of `name` is seen from `at`, or the module if there is none."""
        scope = first = self.scope[at]
        while scope is not self.tree:
            if (scope, name) in self.bindings and (scope is first or not isinstance(scope, ast.ClassDef)):
                break
            scope = self.scope[scope]
        return scope

    def top_level(self, name: str) -> ast.AST | None:
        return bindings[-1] if (bindings := self.bindings.get((self.tree, name))) else None

    def binding(self, name: ast.Name) -> ast.AST | None:
        """Return the binding that a read most likely sees: the last one above it, or else the first."""
        candidates = self.bindings.get((self.owner(name, name.id), name.id), [])
        above = bisect.bisect_right(candidates, name.lineno, key=lambda node: getattr(node, "lineno", 0))
        return candidates[max(above - 1, 0)] if candidates else None


def _bound_name(node: ast.AST) -> str | None:
    match node:
        case ast.Name(id=name, ctx=ast.Store() | ast.Del()) | ast.arg(arg=name):
            return name
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return node.name
        case ast.ExceptHandler() | ast.MatchAs() | ast.MatchStar():
            return node.name
        case ast.MatchMapping():
            return node.rest
        case ast.alias():
            return node.asname or node.name.partition(".")[0]
    return None


def _evaluated_children(node: ast.AST) -> Iterator[ast.AST]:
    annotations = getattr(node, "annotation", None), getattr(node, "returns", None)
    for child in ast.iter_child_nodes(node):
        if child not in annotations and not isinstance(child, ast.expr_context):
            yield child


def parameters(function: Function) -> list[str]:
    return [parameter.arg for parameter in (*function.args.posonlyargs, *function.args.args)]


def resolve(modules: dict[str, Module], module: Module, reference: ast.AST | None) -> tuple[Module, Function] | None:
    """Return the plugin's own function that an expression names, with its module, or None if that cannot be told.

    This follows assignments, imports and attributes of modules, one hop in each round.
    """
    node = reference
    #: What is still to be read from the node, last first. While `source` is set, that module stands for the node.
    attributes: list[str] = []
    source: str | None = None
    for _ in range(100):  # imports and aliases can form a ring
        if source is not None:
            if not attributes:
                return None
            name = attributes.pop()
            holder = modules.get(source)
            if holder and (bound := holder.top_level(name)) and not _is_own_file(holder, bound, name):
                module, node, source = holder, bound, None
            else:
                source = f"{source}.{name}" if source else name
        elif isinstance(node, Function):
            return None if attributes else (module, node)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            node = module.binding(node)
        elif isinstance(node, ast.Name) and isinstance(assignment := module.parent[node], ast.Assign):
            node = assignment.value
        elif isinstance(node, ast.Attribute):
            attributes.append(node.attr)
            node = node.value
        elif isinstance(node, ast.alias) and isinstance(statement := module.parent[node], ast.ImportFrom):
            attributes.append(node.name)
            if (source := absolute_name(statement.module, statement.level, module.file)) is None:
                return None
        elif isinstance(node, ast.alias):
            source = node.name if node.asname else node.name.partition(".")[0]
        else:
            return None
    return None


def _is_own_file(package: Module, binding: ast.AST, name: str) -> bool:
    """Return whether an `__init__.py` has this name from `from . import name`, so that it means a file."""
    statement = package.parent[binding]
    return (
        isinstance(statement, ast.ImportFrom)
        and getattr(binding, "name", None) == name
        and absolute_name(statement.module, statement.level, package.file) == package.name
    )
