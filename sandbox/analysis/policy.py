"""The language policy: it refuses unsafe syntax, and compiles the rest with run-time guards put in.

This extends RestrictedPython's transformer to modern Python, and uses fewer and cheaper guards. A kind of node with no
`visit_` method is refused, so syntax from a newer Python is closed until someone allows it. The rewrites are:

  obj.name        ->  _getattr_(obj, "name")      only some types' attributes can be read
  obj._name       ->  _private_(obj, "_name")
  obj.name = x    ->  _write_(obj).name = x       only the plugin's own objects can be changed
  async def f     ->  @_async_ async def f        these three make a forgotten `await` raise
  f()             ->  _discarded_(f())
  f() is None     ->  _tested_(f()) is None

Every loop, function, comprehension, `except` and `finally` also begins with `if _stop_: _halt_()`. The flag is true
whenever the plugin has no right to be running, so stopped code can neither go on nor recover.

`guards/namespace.py` binds these names in each plugin's builtins, and `names.py` keeps plugins from spelling them.
"""

import __future__

import ast
import warnings
from collections.abc import Callable
from types import CodeType
from typing import Any, NamedTuple, TypeVar

from RestrictedPython.transformer import RestrictingNodeTransformer

from hookfold.sandbox.analysis.names import PLUGIN_FILE, attribute_refusal, is_dunder, name_refusal

MAX_NESTING = 150

N = TypeVar("N", bound=ast.AST)

#: Stock RestrictedPython refuses or rewrites these; here they mean just what they mean in CPython.
_UNCHANGED = (
    "Assign AugAssign AsyncWith Await Call Delete MatchOr MatchSequence MatchSingleton Module NamedExpr Slice "
    "Subscript With match_case withitem"
)
_REFUSED = {
    "TryStar": "`except*` is not allowed; use a plain `except`",
    "TemplateStr": "template strings are not allowed; use an f-string",
    "Interpolation": "template strings are not allowed; use an f-string",
    # Those of a function, class or alias are erased before they are visited.
    **dict.fromkeys(("TypeVar", "ParamSpec", "TypeVarTuple"), "a type parameter is not allowed here"),
    **dict.fromkeys(("Expression", "FunctionType", "Interactive", "TypeIgnore"), "only a module is allowed"),
}


class Refusal(NamedTuple):
    """One reason why a plugin's source may not load. `line` is 0 if it is about the whole file."""

    file: str
    line: int
    message: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.message}" if self.line else f"{self.file}: {self.message}"


class Refused(Exception):
    """A file may not load, for all the reasons in `refusals`."""

    def __init__(self, refusals: list[Refusal]) -> None:
        super().__init__("; ".join(map(str, refusals)))
        self.refusals = refusals


def parse(source: str, file: str) -> ast.Module:
    """Parse a file, and refuse one that is nested too deeply for the recursive passes that follow."""
    tree: ast.Module = _compile(source, file, ast.PyCF_ONLY_AST)
    level: list[ast.AST] = [tree]
    for _ in range(MAX_NESTING):
        if not (level := [child for node in level for child in ast.iter_child_nodes(node)]):
            return tree
    line = max(getattr(node, "lineno", 0) for node in level)
    raise Refused([Refusal(file, line, f"code is nested past the nesting limit of {MAX_NESTING}; split it up")])


def restrict(tree: ast.Module, file: str) -> CodeType:
    """Compile the tree under the policy, or raise every refusal at once. The tree is changed in place."""
    policy = Policy(file)
    guarded = ast.fix_missing_locations(policy.visit(tree))
    try:
        # Annotations stay strings and are never evaluated, so they need no guards.
        code: CodeType = _compile(guarded, file, __future__.annotations.compiler_flag)
    except Refused as error:
        raise Refused(policy.refusals + error.refusals) from None
    if policy.refusals:
        raise Refused(policy.refusals)
    return code


def _compile(source: str | ast.Module, file: str, flags: int) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):
            return compile(source, PLUGIN_FILE + file, "exec", flags, dont_inherit=True, optimize=0)
    except SyntaxError as error:
        raise Refused([Refusal(file, error.lineno or 0, f"syntax error: {error.msg}; correct it")]) from None
    except (RecursionError, MemoryError):
        raise Refused([Refusal(file, 0, f"code is nested past the nesting limit of {MAX_NESTING}")]) from None
    except ValueError as error:
        raise Refused([Refusal(file, 0, f"this is not Python source: {error}")]) from None


def _call(name: str, *args: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(name, ast.Load()), list(args), [])


def _unless_stopped(value: ast.expr) -> ast.expr:
    """Return `_halt_() if _stop_ else value`, for places that can hold only an expression."""
    return ast.copy_location(ast.IfExp(ast.Name("_stop_", ast.Load()), _call("_halt_"), value), value)


def _insert_stop_test(body: list[ast.stmt]) -> None:
    """Put `if _stop_: _halt_()` at the start of a block, after its docstring."""
    first = body[0]
    has_docstring = isinstance(first, ast.Expr) and isinstance(first.value, ast.Constant)
    test = ast.If(ast.Name("_stop_", ast.Load()), [ast.Expr(_call("_halt_"))], [])
    body.insert(1 if has_docstring else 0, ast.copy_location(test, first))


def _bind_inert(name: str, at: ast.AST) -> ast.stmt:
    return ast.copy_location(ast.Assign([ast.Name(name, ast.Store())], ast.Name("_inert_", ast.Load())), at)


class Policy(RestrictingNodeTransformer):
    """The transformer that checks and rewrites one file's tree. `restrict` makes one for each file.

    It collects refusals and goes on, so that an author sees all of them at once.
    """

    def __init__(self, file: str) -> None:
        super().__init__()
        self.file = file
        self.refusals: list[Refusal] = []
        self._class_name = ""

    def error(self, node: ast.AST, info: str) -> None:
        self.refusals.append(Refusal(self.file, getattr(node, "lineno", 0), info))

    def generic_visit(self, node: ast.AST) -> ast.AST:
        """Refuse a kind of node that has no rule of its own."""
        kind = type(node).__name__
        self.error(node, _REFUSED.get(kind, f"{kind} syntax is not known to the sandbox; write it another way"))
        return self.node_contents_visit(node)

    def _check_bound(self, node: ast.AST, *names: str | None) -> None:
        for name in names:
            if name and (why := name_refusal(name)):
                self.error(node, why)

    def _visit_all_but(self, node: N, field: str) -> N:
        """Visit the children, but not the annotation in `field`."""
        annotation = getattr(node, field)
        setattr(node, field, None)
        self.node_contents_visit(node)
        setattr(node, field, annotation)
        return node

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if why := name_refusal(node.id, reading=isinstance(node.ctx, ast.Load)):
            self.error(node, why)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self.node_contents_visit(node)
        name = node.attr
        reading = isinstance(node.ctx, ast.Load)
        if why := attribute_refusal(name, reading=reading):
            self.error(node, why)
        if not reading:
            node.value = ast.copy_location(_call("_write_", node.value), node)
            return node
        # Python mangles `__name` inside a class, but would not now that the name is a string.
        if name.startswith("__") and not is_dunder(name) and self._class_name:
            name = f"_{self._class_name}{name}"
        guard = "_private_" if name.startswith("_") else "_getattr_"
        return ast.copy_location(_call(guard, node.value, ast.Constant(name)), node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        return self._visit_all_but(node, "annotation")

    def visit_arg(self, node: ast.arg) -> ast.AST:
        self._check_bound(node, node.arg)
        return node

    def visit_Global(self, node: ast.Global | ast.Nonlocal) -> ast.AST:
        self._check_bound(node, *node.names)
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> list[ast.stmt]:
        self._check_bound(node, node.name)
        type_variables = self._erase_type_parameters(node)
        self._visit_all_but(node, "returns")
        _insert_stop_test(node.body)
        if isinstance(node, ast.AsyncFunctionDef):
            node.decorator_list.append(ast.copy_location(ast.Name("_async_", ast.Load()), node))
        return [*type_variables, node]

    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        """Check a value that is thrown away, in case it is an async call that was never awaited."""
        self.node_contents_visit(node)
        if isinstance(node.value, ast.Call | ast.BoolOp | ast.IfExp):
            node.value = ast.copy_location(_call("_discarded_", node.value), node)
        elif isinstance(node.value, ast.ListComp):
            node.value.elt = ast.copy_location(_call("_discarded_", node.value.elt), node)
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        """Check the left side for a forgotten `await` where the comparison would call none of its methods.

        `name is None` is left alone: it may ask whether a call has been started.
        """
        is_bool = isinstance(getattr(node.comparators[0], "value", None), bool)
        is_call = isinstance(node.left, ast.Call)
        tests_answer = isinstance(node.ops[0], ast.Is | ast.IsNot) and (is_bool or is_call)
        self.node_contents_visit(node)
        if tests_answer or (is_call and isinstance(node.comparators[0], ast.Set)):
            node.left = ast.copy_location(_call("_tested_", node.left), node)
        return node

    def visit_Match(self, node: ast.Match) -> ast.AST:
        self.node_contents_visit(node)
        node.subject = ast.copy_location(_call("_tested_", node.subject), node)
        return node

    def visit_Lambda(self, node: ast.Lambda) -> ast.AST:
        self.node_contents_visit(node)
        node.body = _unless_stopped(node.body)
        return node

    def visit_ClassDef(self, node: ast.ClassDef) -> list[ast.stmt]:
        """Visit the bases and decorators under the outer class's name, and the body under this one's, for mangling."""
        self._check_bound(node, node.name)
        if any(keyword.arg in (None, "metaclass") for keyword in node.keywords):
            self.error(node, "`metaclass=` is not allowed; use a class decorator")
        type_variables = self._erase_type_parameters(node)
        body = node.body
        node.body = []
        self.node_contents_visit(node)
        if type_variables:
            node.bases.append(ast.Name("_generic_", ast.Load()))
        outer = self._class_name
        self._class_name = node.name.lstrip("_")
        node.body = self.node_contents_visit(ast.Module(body, [])).body
        self._class_name = outer
        return [*type_variables, node]

    def _erase_type_parameters(self, node: Any) -> list[ast.stmt]:
        """Remove the `[T]` of a definition, and return statements that bind each such name to an inert object.

        Left in place, they would build real `typing` objects.
        """
        names = [parameter.name for parameter in getattr(node, "type_params", ())]
        node.type_params = []
        self._check_bound(node, *names)
        return [_bind_inert(name, node) for name in names]

    def visit_TypeAlias(self, node: Any) -> ast.AST:
        self._check_bound(node, node.name.id)
        return _bind_inert(node.name.id, node)

    def visit_For(self, node: ast.For | ast.AsyncFor | ast.While) -> ast.AST:
        _insert_stop_test(self.node_contents_visit(node).body)
        return node

    def visit_comprehension(self, node: ast.comprehension) -> ast.AST:
        self.node_contents_visit(node)
        node.ifs.insert(0, _unless_stopped(ast.copy_location(ast.Constant(True), node.iter)))
        return node

    def visit_Try(self, node: ast.Try) -> ast.AST:
        if self.node_contents_visit(node).finalbody:
            _insert_stop_test(node.finalbody)
        return node

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> ast.AST:
        self._check_bound(node, node.name)
        self.node_contents_visit(node)
        if node.type:
            node.type = _unless_stopped(node.type)
        else:
            _insert_stop_test(node.body)
        return node

    def visit_Import(self, node: ast.Import | ast.ImportFrom) -> ast.AST:
        if isinstance(node, ast.ImportFrom) and node.module == "__future__":
            return ast.copy_location(ast.Pass(), node)
        if getattr(node, "is_lazy", False):
            self.error(node, "lazy imports are not allowed; use a plain import")
        for alias in node.names:
            if alias.name == "*":
                self.error(node, "`import *` is not allowed; name what you import")
            self._check_bound(node, *alias.name.split("."), alias.asname)
        return node

    # A pattern reads attributes where no guard can be called.

    def visit_MatchClass(self, node: ast.MatchClass) -> ast.AST:
        if node.patterns or node.kwd_patterns or not isinstance(node.cls, ast.Name):
            self.error(node, "a class pattern must be a bare `Name()`; write `case Name() as x` and read x's fields")
            return ast.copy_location(ast.MatchSingleton(None), node)
        return self.node_contents_visit(node)

    def visit_MatchValue(self, node: ast.MatchValue) -> ast.AST:
        self._check_pattern_values(node.value)
        return node

    def visit_MatchMapping(self, node: ast.MatchMapping) -> ast.AST:
        self._check_bound(node, node.rest)
        self._check_pattern_values(*node.keys)
        node.patterns = [self.visit(pattern) for pattern in node.patterns]
        return node

    def _check_pattern_values(self, *values: ast.expr) -> None:
        for value in values:
            if any(isinstance(part, ast.Attribute | ast.Name) for part in ast.walk(value)):
                self.error(value, "a dotted name is not allowed in a pattern; write `case x if x == a.b`")

    def visit_MatchAs(self, node: ast.MatchAs | ast.MatchStar) -> ast.AST:
        self._check_bound(node, node.name)
        return self.node_contents_visit(node)


#: The kinds of node that share a `visit_` method with another, or need only their children visited.
_SHARED_VISITORS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(_UNCHANGED.split(), Policy.node_contents_visit),
    **dict.fromkeys(_REFUSED, Policy.generic_visit),
    "AsyncFor": Policy.visit_For,
    "While": Policy.visit_For,
    "AsyncFunctionDef": Policy.visit_FunctionDef,
    "ImportFrom": Policy.visit_Import,
    "MatchStar": Policy.visit_MatchAs,
    "Nonlocal": Policy.visit_Global,
}
for _kind, _visitor in _SHARED_VISITORS.items():
    setattr(Policy, f"visit_{_kind}", _visitor)
