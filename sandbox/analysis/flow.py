"""Follows `on`, `api` and `next` through a plugin's source, to list what the plugin can do: its inventory.

The list can be trusted because `on` and `api` may be used in only two ways. They may be called in full where they are
named, as in `api.fs.read(...)`, or handed to a top-level function of the plugin, which is then followed in turn.
Storing one, returning it or reading it by a computed name is refused. `next` may go anywhere, and only its jumps are
listed. At run time the host still refuses whatever the inventory does not list.

The analysis is a work list of parameters, each with the role that it plays:

1. It begins with the first parameter of `register`, as `on`.
2. Each `on(...)` adds a hook to the inventory, and that hook's `api` and `next` parameters to the list.
3. A pass over every file then adds `.catch` handlers, and any parameter that is named `api` or `next`. That covers
   hooks which could not be traced from their registration.
"""

import ast
from typing import Literal

from hookfold.protocol.catalogue import (
    API_CALLS,
    API_NOUNS,
    CATALOGUE,
    JSON_CALLS,
    OPEN_ENDED_CALLS,
    RESERVED_NOUNS,
    spec_of,
)
from hookfold.protocol.events import EVENT_NAME, TIERS
from hookfold.protocol.text import suggest
from hookfold.sandbox.analysis.inventory import HookUse, Inventory
from hookfold.sandbox.analysis.policy import Refusal
from hookfold.sandbox.analysis.scopes import Function, Module, parameters, resolve

Role = Literal["on", "api", "next"]

_TIMER_CALLS = ("clock.after", "clock.every")
#: The advice that follows a refused use of each role.
_SPELLING = {
    "api": "write each call in full, as api.noun.method(...); a parameter named `api` is always taken to be it",
    "on": "call it where it is named, as on('event', ...)",
}


class Flow:
    """One analysis of one plugin. `source.analyse` makes it, calls `follow` once, and keeps the inventory.

    What it refuses is appended to the caller's `refusals`.
    """

    def __init__(self, modules: dict[str, Module], refusals: list[Refusal]) -> None:
        self.modules = modules
        self.refusals = refusals
        self.inventory = Inventory()
        #: The work list: parameters whose uses have yet to be checked.
        self._pending: list[tuple[Module, Function, str, Role]] = []
        self._seen: set[tuple[ast.AST, str, Role]] = set()
        self._hook_functions: set[ast.AST] = set()
        #: The registrations and handlers that always happen, to catch one that is made twice.
        self._unconditional: set[tuple[ast.AST, str]] = set()
        #: Each hook, by the expression or definition that a `.catch` would be called on.
        self._registrations: dict[ast.AST, HookUse] = {}
        #: Each `api` call's name, with the function whose `api` parameter makes it.
        self._callers: list[tuple[str, Function]] = []

    def follow(self, module: Module, register: Function | None) -> Inventory:
        """Follow the roles from `register` through all of the plugin's files, and return the inventory."""
        if register and parameters(register):
            self._track(module, register, parameters(register)[0], "on")
        self._drain()
        for module in self.modules.values():
            for node in module.nodes:
                self._inspect(module, node)
        self._drain()
        for call, function in self._callers:
            helper = "" if function in self._hook_functions else getattr(function, "name", "")
            _add(self.inventory.calls.setdefault(call, []), helper)
        self.inventory.hooks.sort(key=lambda hook: (hook.file, hook.line))
        return self.inventory

    def _refuse(self, module: Module, node: ast.AST, message: str) -> None:
        self.refusals.append(Refusal(module.file, getattr(node, "lineno", 0), message))

    def _inspect(self, module: Module, node: ast.AST) -> None:
        """Note what a node shows by its spelling alone, wherever it is."""
        if isinstance(node, ast.arg) and node.arg in ("api", "next"):
            function = module.scope[node]
            assert isinstance(function, Function)
            self._track(module, function, node.arg, "api" if node.arg == "api" else "next")
        elif isinstance(node, ast.Attribute) and node.attr == "catch":
            self._catch(module, node)
        elif isinstance(node, ast.Attribute) and node.attr == "to" and (call := _call_of(module, node)):
            if (tier := _literal(_argument(call, 1, "tier"))) in TIERS:  # perhaps on another name for `next`
                _add(self.inventory.jumps, tier)
        elif (isinstance(node, ast.Attribute) and node.attr == "trace") or (
            isinstance(node, ast.Name) and node.id == "getattr"
        ):
            self.inventory.reads_trace = True

    def _track(self, module: Module, function: Function, name: str, role: Role) -> None:
        """Put a parameter on the work list, unless it has been there in this role."""
        if (function, name, role) not in self._seen:
            self._seen.add((function, name, role))
            self._pending.append((module, function, name, role))

    def _track_hook(
        self, module: Module, reference: ast.AST | None, provides: bool = False, on: str = ""
    ) -> bool | None:
        """Track the parameters of a hook, handler or provider. Return whether it is a generator, or None if unknown.

        `on` is the name under which it is registered, to tell that decorator from others.
        """
        if not (found := resolve(self.modules, module, reference)):
            return None
        module, function = found
        self._hook_functions.add(function)
        if not provides and len(parameters(function)) < 3 and not function.args.vararg and not _is_wrapped(function):
            self._refuse(module, function, "a hook or handler must take three parameters: (api, e, next)")
            return None
        roles: tuple[Role | None, ...] = ("api", None, "next")
        for name, role in zip(parameters(function), roles, strict=False):
            if role and not (name == "_" and len(module.bindings[function, name]) > 1):
                self._track(module, function, name, role)
        if function in module.generators and not isinstance(function, ast.AsyncFunctionDef):
            self._refuse(module, function, "a hook that yields must be an `async def`")
        decorators = getattr(function, "decorator_list", ())
        if not all(isinstance(each, ast.Call) and getattr(each.func, "id", None) == on for each in decorators):
            return None  # a decorator may put anything in its place
        return function in module.generators

    def _drain(self) -> None:
        """Check every use of each parameter on the work list, which may add more, until the list is empty."""
        while self._pending:
            module, function, name, role = self._pending.pop()
            if role != "next":
                for binding in module.bindings[function, name][1:]:
                    self._refuse(module, binding, f"`{name}` is bound again; choose another name")
            if role == "on":
                self._refuse_shadows(module, function, name)
            for read in module.reads.get((function, name), ()):
                parent = module.parent[read]
                if self._is_handed_on(module, read, role):
                    continue
                if role == "next":
                    self._use_next(module, parent)
                    continue
                record_use = self._use_api if role == "api" else self._use_on
                if not record_use(module, function, read):
                    self._refuse(module, read, f"`{name}` is {_misuse(module, read)}; {_SPELLING[role]}")

    def _refuse_shadows(self, module: Module, function: Function, name: str) -> None:
        for node in ast.walk(function):
            if node is not function and (shadows := module.bindings.get((node, name))):
                self._refuse(module, shadows[0], f"`{name}` is shadowed; choose another name")

    def _is_handed_on(self, module: Module, read: ast.Name, role: Role) -> bool:
        """Return whether this use is an argument to a top-level function. If so, track the parameter that gets it."""
        parent = module.parent[read]
        call = module.parent[parent] if isinstance(parent, ast.keyword) else parent
        if (
            not isinstance(call, ast.Call)
            or call.func is read
            or not (found := resolve(self.modules, module, call.func))
        ):
            return False
        target, function = found
        if target.scope[function] is not target.tree:
            return False
        names = parameters(function)
        if isinstance(parent, ast.keyword):
            name = parent.arg if parent.arg in (*names, *(only.arg for only in function.args.kwonlyargs)) else None
        else:
            position = call.args.index(read)
            is_known = position < len(names) and not any(isinstance(arg, ast.Starred) for arg in call.args[:position])
            name = names[position] if is_known else None
        if name:
            self._track(target, function, name, role)
        return bool(name)

    def _use_next(self, module: Module, parent: ast.AST) -> None:
        """Record a `next.to`, whose tier must be a literal. Any other use of `next` is free."""
        if isinstance(parent, ast.Attribute) and parent.attr == "to":
            call = _call_of(module, parent)
            tier = _literal(_argument(call, 1, "tier")) if call else None
            if tier is None:
                self._refuse(module, parent, "the tier in `next.to(e, tier)` must be a literal, such as 'core'")
            elif tier in TIERS:
                _add(self.inventory.jumps, tier)
            else:
                self._refuse(module, parent, f"there is no tier {tier!r}{suggest(tier, TIERS)}")

    def _use_api(self, module: Module, function: Function, read: ast.Name) -> bool:
        """Record an `api.noun.method(...)` call. Return False if this use of `api` is anything else."""
        noun = module.parent[read]
        method = module.parent[noun]
        if not (isinstance(noun, ast.Attribute) and isinstance(method, ast.Attribute)):
            return False
        if not (call := _call_of(module, method)):
            return False
        name = f"{noun.attr}.{method.attr}"
        if noun.attr in API_NOUNS and name not in API_CALLS:
            siblings = (f"api.{known}" for known in API_CALLS if known.startswith(f"{noun.attr}."))
            self._refuse(module, call, f"there is no api.{name}{suggest(f'api.{name}', siblings)}")
        elif noun.attr == "env":
            if (variable := _literal(_argument(call, 0, "name"))) is None:
                self._refuse(module, call, f"the name in api.{name}(name) must be a literal, such as 'HOME'")
            else:
                _add(self.inventory.env_reads if method.attr == "get" else self.inventory.env_writes, variable)
        elif name in _TIMER_CALLS:
            found = resolve(self.modules, module, _argument(call, 1, "fn"))
            if found and len(names := parameters(found[1])) > len(found[1].args.defaults):
                self._track(*found, names[0], "api")
        if name in API_CALLS and name not in OPEN_ENDED_CALLS:
            known = [*CATALOGUE[name].input.fields]
            if name in _TIMER_CALLS:
                known.append("fn")
            if name in JSON_CALLS:
                known.append("json")
            for word in call.keywords:
                if word.arg and word.arg not in known:
                    self._refuse(module, call, f"api.{name} has no parameter `{word.arg}`{suggest(word.arg, known)}")
        self._callers.append((name, function))
        return True

    def _use_on(self, module: Module, function: Function, read: ast.Name) -> bool:
        """Record an `on(...)` or `on.provide(...)` call. Return False if this use of `on` is anything else."""
        parent = module.parent[read]
        provides = isinstance(parent, ast.Attribute) and parent.attr == "provide"
        if not (call := _call_of(module, parent if provides else read)):
            return False
        # Gather the matcher and then the hook, which may be an argument, be decorated, or come as `on(...)(hook)`.
        arguments: list[ast.AST] = [*call.args[1:]]
        arguments += [word.value for name in ("matcher", "hook", "fn") for word in call.keywords if word.arg == name]
        registration: ast.AST = call
        if isinstance(decorated := module.parent[call], Function) and call in getattr(decorated, "decorator_list", ()):
            registration = decorated
            arguments.append(decorated)
        elif applied := _call_of(module, call):
            arguments += applied.args[:1]
            registration = applied
        generator = None
        if arguments and not isinstance(arguments[-1], ast.Dict):  # a dict is a matcher with no hook after it
            generator = self._track_hook(module, arguments.pop(), provides, read.id)
        pattern = _literal(_argument(call, 0, "name" if provides else "pattern"))
        fail = next((_literal(word.value) or "computed" for word in call.keywords if word.arg == "fail"), None)
        self.inventory.declares_closed |= fail == "closed"
        if pattern is None:
            self._refuse(module, call, "an event's name must be a literal, such as 'tool.call'")
        elif provides:
            self._provide(module, call, pattern)
        else:
            matcher = _describe(arguments[0]) if arguments else None
            use = HookUse(pattern, matcher, module.file, call.lineno, fail, generator=generator)
            earlier = self._registrations.get(registration)
            if earlier is None or use.line < earlier.line:  # under stacked decorators, the name holds the outermost
                self._registrations[registration] = use
            self.inventory.hooks.append(use)
            self._check_keywords(module, call)
            if matcher is None and _is_unconditional(module, registration, function):
                if (function, pattern) in self._unconditional:
                    self._refuse(module, call, f"{pattern} is hooked twice with no matcher; merge the two hooks")
                self._unconditional.add((function, pattern))
        return True

    def _check_keywords(self, module: Module, call: ast.Call) -> None:
        known = ("pattern", "matcher", "hook", "fail", "reentry")
        choices = {"fail": ("open", "closed"), "reentry": ("skip", "catch")}
        for word in call.keywords:
            if (
                word.arg in choices
                and isinstance(word.value, ast.Constant)
                and word.value.value not in choices[word.arg]
            ):
                self._refuse(module, call, "`{}` must be {!r} or {!r}".format(word.arg, *choices[word.arg]))
            elif word.arg and word.arg not in known:
                self._refuse(module, call, f"`on` has no keyword {word.arg!r}{suggest(word.arg, known)}")

    def _provide(self, module: Module, call: ast.Call, name: str) -> None:
        if not EVENT_NAME.fullmatch(name):
            self._refuse(module, call, f"{name!r} cannot be provided; name it as noun.method")
        elif (noun := name.partition(".")[0]) in RESERVED_NOUNS:
            self._refuse(module, call, f"the noun {noun!r} is hookfold's own; choose another")
        else:
            _add(self.inventory.provides, name)

    def _catch(self, module: Module, catch: ast.Attribute) -> None:
        """Record a `.catch` and track its handler, if it is called on a known registration."""
        target: ast.AST | None = catch.value
        if isinstance(target, ast.Name):
            target = module.binding(target)
            if isinstance(target, ast.Name) and isinstance(assignment := module.parent[target], ast.Assign):
                target = assignment.value
        if target is None or not (use := self._registrations.get(target)):
            return
        call = _call_of(module, catch)
        handler = _argument(call, 0, "handler") if call else module.parent[catch]
        if not call and not isinstance(handler, Function):
            return
        self._track_hook(module, handler)
        if spec_of(use.pattern).shapes_load:
            self._refuse(module, catch, f"a hook on {use.pattern} cannot have a handler; remove the `.catch`")
        if _is_unconditional(module, call or module.parent[catch], module.scope[catch]):
            if (target, ".catch") in self._unconditional:
                self._refuse(module, catch, f"the hook on {use} has two handlers; keep one")
            self._unconditional.add((target, ".catch"))
        use.catches = True


def _is_wrapped(function: Function) -> bool:
    """Return whether the function has a decorator besides `on(...)`, which may change what it takes."""
    return len(getattr(function, "decorator_list", ())) > 1 or any(
        isinstance(decorator, ast.Name) for decorator in getattr(function, "decorator_list", ())
    )


def _add(items: list[str], item: str) -> None:
    if item not in items:
        items.append(item)
        items.sort()


def _call_of(module: Module, callee: ast.AST) -> ast.Call | None:
    """Return the call in which this node is the thing called, if there is one."""
    parent = module.parent[callee]
    return parent if isinstance(parent, ast.Call) and parent.func is callee else None


def _argument(call: ast.Call, position: int, name: str) -> ast.AST | None:
    if position < len(call.args):
        return call.args[position]
    return next((word.value for word in call.keywords if word.arg == name), None)


def _literal(node: ast.AST | None) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def _is_unconditional(module: Module, node: ast.AST, function: ast.AST) -> bool:
    """Return whether the node runs whenever the function does: it is in no branch, loop or other block."""
    while not isinstance(node, ast.stmt):
        node = module.parent[node]
        if isinstance(node, ast.IfExp | ast.BoolOp):
            return False
    return module.parent[node] is function


def _misuse(module: Module, read: ast.Name) -> str:
    """Return what a refused use does with the object, in words for the message."""
    node: ast.AST = module.parent[read]
    while isinstance(node, ast.Attribute):
        node = module.parent[node]
    if isinstance(node, ast.Subscript) or (isinstance(node, ast.Call) and getattr(node.func, "id", "") == "getattr"):
        return "read by a computed name"
    if isinstance(node, ast.Call | ast.keyword):
        return "passed to something other than a top-level function of this plugin"
    if isinstance(node, ast.Return | ast.Yield | ast.Lambda):
        return "returned"
    return "bound to a name or stored"


def _describe(matcher: ast.AST) -> str:
    """Return a matcher as the inventory shows it, such as `{tool=Bash|Read}`."""

    def text(node: ast.AST | None) -> str:
        match node:
            case ast.Constant():
                return "..." if isinstance(node.value, int) and node.value >> 64 > 0 else str(node.value)
            case ast.Dict():
                return (
                    "{" + ", ".join(f"{text(k)}={text(v)}" for k, v in zip(node.keys, node.values, strict=True)) + "}"
                )
            case ast.List() | ast.Tuple() | ast.Set():
                return "|".join(map(text, node.elts))
            case ast.Call(func=ast.Attribute(attr="compile"), args=[ast.Constant(value=str(pattern)), *_]):
                return f"/{pattern}/"
            case ast.Name():
                return f"<{node.id}>"
        return "<computed>"

    return text(matcher) if isinstance(matcher, ast.Dict) else "{" + text(matcher) + "}"
