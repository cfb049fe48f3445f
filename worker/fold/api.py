"""`api`, as a plugin sees it. Each call becomes an event that the host dispatches; nothing is performed here."""

import builtins
import functools
import inspect
import json
from collections.abc import Callable, Generator
from time import perf_counter
from typing import Any

from hookfold.protocol.catalogue import API_CALLS, CATALOGUE, JSON_CALLS, OPEN_ENDED_CALLS
from hookfold.protocol.data import InvalidData, pack
from hookfold.protocol.messages import CallApi, CancelTimer, Reply
from hookfold.sandbox.errors import ApiError, Denied
from hookfold.sandbox.guards.attributes import Exposed
from hookfold.sandbox.guards.awaiting import undecorated
from hookfold.worker.base.loaded import LoadedPlugin
from hookfold.worker.fold.calls import Call, Value
from hookfold.worker.fold.run import Run

_WAITS = frozenset(name for name, spec in CATALOGUE.items() if spec.pace == "wait")
_TIMERS = frozenset(name for name, spec in CATALOGUE.items() if spec.timer)
#: These have no `value` to give, so they give the event's whole result.
_WHOLE_RESULT = frozenset(name for name in API_CALLS if "value" not in CATALOGUE[name].result.fields)


class Api(Exposed):
    """The `api` that a plugin's hooks are given. Each plugin has one.

    Any attribute is a noun. A call belongs to whichever of the plugin's hooks or timers is running when it is made.
    """

    __slots__ = ("_plugin",)

    def __init__(self, plugin: LoadedPlugin) -> None:
        self._plugin = plugin

    def other_attribute(self, name: str) -> "Noun":
        return Noun(self._plugin, name)


class Noun(Exposed):
    """The middle of `api.noun.method`. Any attribute is a function that makes that call."""

    __slots__ = ("_plugin", "_noun")

    def __init__(self, plugin: LoadedPlugin, noun: str) -> None:
        self._plugin = plugin
        self._noun = noun

    def other_attribute(self, name: str) -> Callable[..., Call]:
        return lambda *args, **fields: _call(self._plugin, f"{self._noun}.{name}", args, fields)


def _call(plugin: LoadedPlugin, method: str, args: tuple[Any, ...], fields: dict[str, Any]) -> Call:
    """Check a call's arguments and limits, and queue it on the running hook. It is sent when the step ends."""
    run = plugin.port.meter.running
    if not isinstance(run, Run) or run.link.api is not plugin.api:
        raise RuntimeError(f"api.{method} can be called only while a hook, provider or timer runs")
    limits = run.segment.limits
    run.check_room_in_flight()
    if run.api_calls >= limits.calls_per_hook and not run.segment.plan.event.streams:
        raise RuntimeError(f"{run.link.label}: over the limit calls_per_hook of {limits.calls_per_hook}")
    document = fields.pop("json", None) if method in JSON_CALLS else None
    fields = _bind(method, args, fields)
    if document is not None:
        fields = _with_json(fields, document, limits.value_bytes)
    callback = fields.pop("fn", None) if method in _TIMERS else None
    try:
        e = Value.from_plugin(fields, limits.value_bytes)
        if method in API_CALLS:
            CATALOGUE[method].check_input(e.data)
    except InvalidData as error:
        raise TypeError(f"api.{method}: {error}") from None
    call = TimerCall(run, method, e, plugin, callback) if method in _TIMERS else ApiCall(run, method, e)
    run.api_calls += 1
    run.unstarted.append(call)
    return call


def _bind(method: str, args: tuple[Any, ...], fields: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments by their parameters' names. A lone map is the whole event, as in `api.tool.call({...})`."""
    if len(args) == 1 and isinstance(args[0], dict):
        return {**args[0], **fields}
    names = [*CATALOGUE[method].input.fields] if method in API_CALLS else []
    if method in _TIMERS:
        names.append("fn")
    if len(args) > len(names):
        raise TypeError(f"api.{method} takes {len(names)} positional arguments; give the others by name")
    bound = dict(zip(names, args, strict=False))
    for name in fields:
        if name in bound:
            raise TypeError(f"api.{method} got `{name}` twice")
        if name not in names and method in API_CALLS and method not in OPEN_ENDED_CALLS:
            raise TypeError(f"api.{method} has no parameter `{name}`; it takes {', '.join(names) or 'none'}")
    return bound | fields


def _with_json(request: dict[str, Any], document: object, max_bytes: int) -> dict[str, Any]:
    """Return a request that has `json=` as its body, so that a hook on `http.fetch` sees all that is sent in `body`."""
    if request.get("body") is not None:
        raise TypeError("api.http.fetch takes `json` or `body`, and not both")
    try:
        plain = pack(document, max_bytes)[0]
        headers = pack(request.get("headers") or {}, max_bytes)[0]
        body = json.dumps(plain, allow_nan=False, ensure_ascii=False, separators=(",", ":"))
    except (InvalidData, TypeError, ValueError) as error:
        raise TypeError(f"api.http.fetch: `json` cannot be sent: {error}") from None
    if isinstance(headers, dict) and "content-type" not in map(str.lower, headers):
        headers = {**headers, "Content-Type": "application/json"}
    return {**request, "method": request.get("method") or "POST", "headers": headers, "body": body}


@functools.cache
def _error_type(kind: str) -> type[ApiError]:
    """Return the class to raise for the host's error: ApiError, joined with the OSError of that name if any."""
    builtin = getattr(builtins, kind, None)
    if isinstance(builtin, type) and issubclass(builtin, OSError):
        return type(kind, (ApiError, builtin), {"__module__": "builtins"})
    return ApiError


class ApiCall(Call):
    """One `api` call, from when a hook makes it until the host replies.

    It goes to the host whether or not the hook awaits it. If it fails and was never awaited, that is logged when the
    segment ends.
    """

    __slots__ = ("method", "input", "_started_at", "_started_step", "_slept_before", "_is_awaited", "_hindrance")
    spelling = "an api call"
    timer = 0

    def __init__(self, owner: Run, method: str, e: Value) -> None:
        Call.__init__(self, owner)
        self.method = method
        self.input = e
        self._is_awaited = False
        self._hindrance: str | None = None

    def start(self) -> None:
        run = self.owner
        assert run is not None
        self._started_at = perf_counter()
        self._started_step = run.steps
        self._slept_before = run.slept_ms
        segment = run.segment
        place = run.out.path, run.position, run.in_handler
        spent_ms = run.self_ms - run.slept_ms
        call = segment.register(self)
        segment.port.send(CallApi(segment.id, call, *place, self.method, self.input.blob, self.timer, spent_ms))

    def charged_ms(self) -> float:
        """Return what is left of a sleep, since part may have passed while the hook did something else.

        No other `api` call is charged to the hook's budget.
        """
        if self.method not in _WAITS:
            return 0.0
        run = self.owner
        assert run is not None
        passed_ms = 0.0
        if run.steps != self._started_step:
            passed_ms = max((perf_counter() - self._started_at) * 1000, run.slept_ms - self._slept_before)
        return max(0.0, float(self.input.data["ms"]) - passed_ms)

    def receive(self, reply: Reply) -> None:
        self._hindrance = reply.hindrance
        self._note_hindrance()
        Call.receive(self, reply)
        if self.error is not None and not self._is_awaited and self.owner is not None:
            self.owner.segment.failed_calls.append(self)

    def _note_hindrance(self) -> None:
        """Mark the hook as hindered if another party spoiled this answer and the hook awaits it.

        An answer that the hook never takes cannot be what makes it fail.
        """
        if self._hindrance is not None and self._is_awaited and self.owner is not None:
            self.owner.hindrance = self._hindrance

    def log_if_unawaited(self) -> None:
        """Log the call's error if the hook never awaited it."""
        if not self._is_awaited and self.error and self.owner and (plugin := self.owner.link.plugin):
            plugin.log(f"an api call that nobody awaited failed: api.{self.method}: {self.error.message}")

    def outcome(self) -> Any:
        """Return what `await` gives the hook, or raise its error or its denial."""
        if self.error is not None:
            raise _error_type(self.error.kind)(f"api.{self.method}: {self.error.message}")
        assert self.result is not None
        if "deny" in (result := self.result.data):
            raise Denied(result["deny"])
        return result if self.method in _WHOLE_RESULT else result["value"]

    def __await__(self) -> Generator[Call, None, Any]:
        self._is_awaited = True
        self._note_hindrance()
        yield self._to_wait_on()
        return self.outcome()


def _required_arguments(function: Any) -> int:
    """Return how many positional arguments the function needs. A timer's callback may take `api` or nothing."""
    function = undecorated(function)
    if isinstance(function, functools.partial):
        return _required_arguments(function.func) - len(function.args) - len(function.keywords)
    if inspect.ismethod(function):
        return _required_arguments(function.__func__) - 1
    return function.__code__.co_argcount - len(function.__defaults__ or ()) if inspect.isfunction(function) else 0


class Timer(Exposed):
    """The handle that awaiting `api.clock.after` or `api.clock.every` gives."""

    __slots__ = ("_plugin", "_id")
    exposed = frozenset({"cancel"})

    def __init__(self, plugin: LoadedPlugin, timer: int) -> None:
        self._plugin = plugin
        self._id = timer

    def cancel(self) -> None:
        if self._plugin.timers.pop(self._id, None):
            self._plugin.port.send(CancelTimer(self._plugin.id, self._id))


class TimerCall(ApiCall):
    """A call that sets a timer. The worker keeps the callback, and the host keeps the time.

    The call has a `cancel` of its own, so a hook need not await it to cancel the timer.
    """

    __slots__ = ("timer", "cancel", "_handle")
    exposed = frozenset({"cancel"})

    def __init__(self, owner: Run, method: str, e: Value, plugin: LoadedPlugin, callback: Any) -> None:
        ApiCall.__init__(self, owner, method, e)
        if not callable(callback):
            raise TypeError(f"api.{method}(ms, fn) needs a function")
        if len(plugin.timers) >= (limit := owner.segment.limits.timers_per_plugin):
            raise RuntimeError(f"api.{method}: over the limit timers_per_plugin of {limit}")
        takes_api = _required_arguments(callback) > 0
        plugin.last_timer = self.timer = plugin.last_timer + 1
        repeats = CATALOGUE[method].timer == "repeats"
        plugin.timers[self.timer] = (lambda api, e: callback(api) if takes_api else callback()), repeats
        self._handle = Timer(plugin, self.timer)
        self.cancel = self._handle.cancel

    def finish(self, result: Value | None, error: Any) -> None:
        if result is not None and "deny" in result.data:
            self.cancel()
        ApiCall.finish(self, result, error)

    def outcome(self) -> Timer:
        ApiCall.outcome(self)
        return self._handle
