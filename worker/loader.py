"""Loads a plugin into this worker, and keeps the hooks that it registers.

The host sends bytecode that it has already compiled under the language policy. Running the entry module and then its
`register(on, options)` is one metered step, whose budget is `load_ms`. Each `on(...)` adds a `Hook`. The host is sent
only the registrations, and later names a hook by its index among them.
"""

import functools
import inspect
import marshal
from typing import Any

import msgspec

from hookfold.protocol import matchers
from hookfold.protocol.catalogue import spec_of
from hookfold.protocol.messages import Load, Loaded, Registration
from hookfold.protocol.text import clip
from hookfold.sandbox.guards.attributes import Exposed
from hookfold.sandbox.guards.awaiting import undecorated
from hookfold.sandbox.guards.facades import add_shell
from hookfold.sandbox.guards.namespace import Namespace
from hookfold.worker.base.loaded import Function, LoadedPlugin
from hookfold.worker.base.meter import Loading
from hookfold.worker.base.port import Port
from hookfold.worker.fold.api import Api
from hookfold.worker.fold.calls import Value
from hookfold.worker.fold.failure import describe

_NOT_GIVEN = object()
_MAX_MATCHER_BYTES = 1 << 20


class Plugin(LoadedPlugin):
    """A plugin together with the state of its loading. The `Server` owns it from `Load` until `Unload`."""

    def __init__(self, port: Port, plugin_id: int) -> None:
        super().__init__(port, plugin_id)
        self.api = Api(self)
        self.is_registering = False
        self.matcher_bytes = 0

    def load(self, load: Load) -> Loaded:
        """Run the plugin's module and its `register`. Return the reply for the host: its hooks, or why it failed."""
        if load.shell:
            add_shell(self.port.facades, load.shell)
        code = {module: marshal.loads(compiled) for module, compiled in load.code.items()}
        namespace = Namespace(code, self.port.facades, self.log)
        namespace.folder = load.folder
        self.builtins = namespace.builtins

        def register(options: object) -> str | None:
            """Run all of the plugin's code for this load, inside the step. Return an error's text, or None."""
            try:
                module = namespace.module(load.entry)
                self.is_registering = True
                vars(module)["register"](On(self), options)
                if unfinished := next((hook for hook in self.hooks if hook.function is None), None):
                    return (
                        f"on({unfinished.registration.pattern!r}) was given no hook; pass one, or use it as a decorator"
                    )
            except BaseException as error:
                self.port.meter.out_of_memory = isinstance(error, MemoryError)
                return describe(error, with_callers=True)
            finally:
                self.is_registering = False
            return None

        loading = Loading(self.builtins, self.id, self.port.limits.load_ms)
        error = self.port.meter.step(loading, register, Value.from_host(load.options).data)
        if loading.stopped:
            error = f"while loading, it {loading.stopped}"
        if error:
            return Loaded(self.id, [], error)
        return Loaded(self.id, [hook.registration for hook in self.hooks])

    def require_registering(self, what: str) -> None:
        if not self.is_registering:
            raise RuntimeError(f"{what} can be called only while `register` runs")


class On(Exposed):
    """The `on` that a plugin's `register` is given. It checks each registration, and works only during `register`."""

    __slots__ = ("_plugin",)
    exposed = frozenset({"provide"})

    def __init__(self, plugin: Plugin) -> None:
        self._plugin = plugin

    def __call__(
        self, pattern: Any, matcher: Any = None, hook: Any = None, *, fail: Any = _NOT_GIVEN, reentry: Any = "skip"
    ) -> "Hook":
        """Register a hook. Without `hook`, the result is a decorator that takes it."""
        if hook is None and callable(matcher):
            matcher, hook = None, matcher
        if fail is not _NOT_GIVEN and fail not in ("open", "closed"):
            raise ValueError(f"fail must be 'open' or 'closed', not {fail!r}")
        if reentry not in ("skip", "catch"):
            raise ValueError(f"reentry must be 'skip' or 'catch', not {reentry!r}")
        registration = Registration(_name(pattern), "", self._matcher(matcher))
        if fail is not _NOT_GIVEN:
            # Store our own string: the plugin's may be an object that only compares equal to it.
            registration.fail = "closed" if fail == "closed" else "open"
        registration.catches_reentry = bool(reentry == "catch")
        if matcher is None and any(
            (other.registration.pattern, other.registration.matcher, other.registration.provides)
            == (registration.pattern, None, False)
            for other in self._plugin.hooks
        ):
            raise ValueError(f"{registration.pattern} is hooked twice with no matcher; merge the two hooks")
        return self._add(registration, hook)

    def provide(self, name: Any, fn: Any = None) -> "Hook":
        """Register `fn` as the core of a new event, which plugins can then call through `api`."""
        if any(hook.registration.provides and hook.registration.pattern == name for hook in self._plugin.hooks):
            raise ValueError(f"{name} is provided twice; keep one")
        return self._add(Registration(_name(name), "", provides=True), fn)

    def _matcher(self, partial: object) -> matchers.Fields | None:
        """Turn what the plugin passed into a matcher, and count its size against the plugin's limit."""
        if partial is None:
            return None
        if not isinstance(matcher := matchers.build(partial), matchers.Fields):
            raise TypeError("a matcher must be a map, such as {'tool': 'Bash'}")
        self._plugin.matcher_bytes += len(msgspec.msgpack.encode(matcher))
        if self._plugin.matcher_bytes > _MAX_MATCHER_BYTES:
            raise ValueError("a plugin's matchers are over their limit of 1 MB; test inside the hook")
        return matcher

    def _add(self, registration: Registration, function: Any) -> "Hook":
        plugin = self._plugin
        plugin.require_registering("`on`")
        if len(plugin.hooks) >= (limit := plugin.port.limits.hooks_per_plugin):
            raise ValueError(f"over the limit hooks_per_plugin of {limit}")
        hook = Hook(plugin, registration)
        plugin.hooks.append(hook)
        return hook if function is None else hook(function)


class Hook(Exposed):
    """One registered hook, with its function and its `.catch` handler. It lives as long as its plugin.

    It is also the decorator that `on` returns when it has not been given the function yet.
    """

    __slots__ = ("_plugin", "registration", "function", "handler")
    exposed = frozenset({"catch"})

    def __init__(self, plugin: Plugin, registration: Registration) -> None:
        self._plugin = plugin
        self.registration = registration
        self.function: Function | None = None
        self.handler: Function | None = None

    def __call__(self, function: Any, *others: object) -> "Hook":
        if self.function is not None:
            raise TypeError("a function under @on(...) cannot be called; move its body to a helper, and call that")
        self._plugin.require_registering("`on`")
        if isinstance(function, Hook):
            function = function.function  # decorators are stacked
        if not callable(function):
            raise TypeError(f"a hook must be a function, not {type(function).__name__}")
        function = undecorated(function)
        inner = function.func if isinstance(function, functools.partial) else function
        self.function = function
        self.registration.generator = inspect.isasyncgenfunction(function)
        self.registration.name = clip(getattr(inner, "__name__", type(inner).__name__), 200)
        return self

    def catch(self, handler: Any) -> None:
        """Set the handler that is asked for an answer when this hook fails."""
        self._plugin.require_registering("`.catch`")
        pattern = self.registration.pattern
        if self.handler is not None:
            raise ValueError(f"the hook on {pattern} has two handlers; keep one")
        if spec_of(pattern).shapes_load or self.registration.provides:
            raise ValueError(f"a hook on {pattern} cannot have a handler; remove the `.catch`")
        if not callable(handler):
            raise TypeError(f"a handler must be a function, not {type(handler).__name__}")
        self.handler = handler
        self.registration.catches = True


def _name(pattern: object) -> str:
    if type(pattern) is not str:
        raise TypeError("an event's name must be a string")
    return clip(pattern, 200)
