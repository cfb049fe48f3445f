"""The `next` that a hook is handed, with its `signal` and `budget`. `sandbox/types.py` has their public types."""

from typing import Any

from hookfold.protocol.data import InvalidData
from hookfold.protocol.events import JUMPS, Tier
from hookfold.protocol.frozen import FrozenMap
from hookfold.sandbox.guards.attributes import Exposed
from hookfold.worker.fold.calls import AbortWait, NextCall, Stream, StreamCall, Value
from hookfold.worker.fold.failure import Failure
from hookfold.worker.fold.run import Run
from hookfold.worker.fold.trace import trace_for_hook

_MISSING: Any = object()
#: Keeps a path short enough for a message, through any number of retrying links.
_MAX_PATH = 8_000
_NOT_THE_BUILTIN = (
    "here `next` is the hook's parameter, which takes one event and hides Python's builtin; for an iterator's item, "
    "write `def first(items): return next(iter(items), None)` outside the hook, and call that"
)


class Next(Exposed):
    """The third argument of a hook or handler: it runs the rest of the chain, and describes the dispatch.

    `stepping.attempt` makes one for each attempt, and closes it when that ends, so one that a plugin keeps cannot be
    called later. `handling` is the hook's failure, if this one is a handler's.
    """

    __slots__ = ("_run", "_handling", "is_open")
    exposed = frozenset(
        {"to", "origin", "trace", "signal", "budget", "event", "session", "cwd", "root", "home", "called", "error"}
    )

    def __init__(self, run: Run, handling: Failure | None) -> None:
        self._run = run
        self._handling = handling
        self.is_open = True

    def to(self, e: object, tier: Any) -> NextCall | Stream:
        """Call `next`, but skip ahead to a tier. Only a managed hook may, and only to a tier that its source names."""
        own = self._run.segment.plan.tier
        allowed = JUMPS.get(own, ())
        if type(tier) is not str or tier not in allowed:
            rule = f"may name only {' or '.join(allowed)}" if allowed else "may not jump; call next(e)"
            raise PermissionError(f"{self._name}: next.to was refused: a hook in the {own} tier {rule}")
        if tier not in self._run.link.jumps:
            raise PermissionError(f"{self._name}: a jump must be spelled out in the source, as next.to(e, {tier!r})")
        # Pass on our own copy of the tier's name, not the plugin's string.
        return self._call(e, allowed[allowed.index(tier)])

    def __call__(self, e: object = _MISSING, default: object = _MISSING) -> NextCall | Stream:
        if default is not _MISSING:
            raise TypeError(f"{self._name}: {_NOT_THE_BUILTIN}")
        return self._call(e, None)

    def _call(self, e: object, to: Tier | None) -> NextCall | Stream:
        run = self._run
        if not self.is_open:
            raise RuntimeError(f"{self._name}: next was called after the hook settled")
        if run.segment.meter.running is not run:
            raise RuntimeError(f"{self._name}: next was called from another hook or dispatch")
        if self._handling is not None and run.last is not None:
            # A handler gets the hook's last call again, so that what is beneath does not run twice.
            call = run.last
        else:
            value = run.e if e is run.e.data else self._checked(e)
            if run.next_calls:
                self._count_further_call()
            call = run.call_next(value, to)
        return Stream(call) if type(call) is StreamCall else call

    def _checked(self, e: Any) -> Value:
        """Return the hook's new event as a value, with any pinned fields that it dropped put back.

        Raise if it is invalid.
        """
        if e is _MISSING:
            raise TypeError(f"{self._name}: next needs the event, as in next(e)")
        if hasattr(type(e), "__next__"):
            raise TypeError(f"{self._name}: {_NOT_THE_BUILTIN}")
        run = self._run
        spec = run.segment.plan.event
        max_bytes = run.segment.limits.value_bytes
        try:
            value = Value.from_plugin(e, max_bytes)
            if isinstance(value.data, dict) and (dropped := spec.dropped_pins(run.e.data, value.data)):
                value = Value.from_plugin({**value.data, **dropped}, max_bytes)
            spec.check_input(value.data)
            spec.check_passed(run.e.data, value.data)
        except InvalidData as error:
            raise ValueError(f"{self._name}: next was given a malformed event: {error}") from None
        return value

    def _count_further_call(self) -> None:
        """Count a second or later `next` of one run against the limits.

        The count is kept per link, not per run, so that nested retries add up and do not multiply.
        """
        run = self._run
        limits = self._run.segment.limits
        counts = run.segment.further_calls
        if counts[run.position] >= limits.calls_per_hook or len(run.out.path) > _MAX_PATH:
            raise RuntimeError(f"{self._name}: over the limit calls_per_hook of {limits.calls_per_hook}")
        run.check_room_in_flight()
        counts[run.position] += 1

    @property
    def _name(self) -> str:
        return self._run.link.label

    @property
    def origin(self) -> FrozenMap:
        return self._run.segment.origin

    @property
    def event(self) -> str:
        return self._run.segment.plan.event.name

    @property
    def session(self) -> str | None:
        return self._run.segment.session

    @property
    def cwd(self) -> str:
        return self._run.segment.cwd or self.root

    @property
    def root(self) -> str:
        return self._run.segment.plan.root

    @property
    def home(self) -> str:
        return self._run.segment.plan.home

    @property
    def called(self) -> bool:
        return self._run.last is not None

    @property
    def error(self) -> FrozenMap | None:
        if (failure := self._handling) is None:
            return None
        return FrozenMap(kind=failure.kind, message=failure.message, budget=self._run.segment.limits.catch_ms)

    @property
    def trace(self) -> Any:
        return trace_for_hook(self._run)

    @property
    def signal(self) -> "Signal":
        return Signal(self._run)

    @property
    def budget(self) -> "Budget":
        return Budget(self._run)

    def __repr__(self) -> str:
        return f"<next of {self._name}>"


class Signal(Exposed):
    """A hook's `next.signal`, which says whether it has been cut short and why."""

    __slots__ = ("_run",)
    exposed = frozenset({"aborted", "reason", "wait"})

    def __init__(self, run: Run) -> None:
        self._run = run

    @property
    def aborted(self) -> bool:
        return self._run.signalled is not None

    @property
    def reason(self) -> str | None:
        return self._run.signalled

    def wait(self) -> AbortWait:
        return AbortWait(self._run)


class Budget(Exposed):
    """A hook's `next.budget`, which says how much of its own time it has, and has left."""

    __slots__ = ("_run",)
    exposed = frozenset({"ms", "remaining_ms"})

    def __init__(self, run: Run) -> None:
        self._run = run

    @property
    def ms(self) -> float:
        return self._run.budget_ms

    @property
    def remaining_ms(self) -> float:
        run = self._run
        meter = self._run.segment.meter
        return max(0.0, run.budget_ms - run.spent_ms - (meter.elapsed_ms() if meter.running is run else 0.0))
