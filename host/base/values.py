"""What passes along a chain in the host: values, answers and trace entries."""

from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol

import msgspec

from hookfold.host.base.plainly import plainly
from hookfold.protocol.data import InvalidData, decode, pack, unpack_untrusted
from hookfold.protocol.messages import Imposed
from hookfold.protocol.verdict import FailureCause

#: A JSON object, such as an event's input or result.
Json = dict[str, Any]

_UNREAD: Any = object()


class Value:
    """An event, result or chunk, with its encoding. One from a worker is decoded only when the host first reads it.

    `data` is shared, and is for the host's own checks. Everyone else gets a `copy()`.
    """

    __slots__ = ("blob", "_data")

    def __init__(self, blob: bytes, data: Any = _UNREAD) -> None:
        self.blob = blob
        self._data = data

    @classmethod
    def of(cls, value: object, max_bytes: int) -> "Value":
        """Encode plain data. Raises InvalidData if it is anything else, or is too large."""
        plain, blob = pack(value, max_bytes)
        return cls(blob, dict(plain) if isinstance(plain, dict) else plain)

    @classmethod
    def of_result(cls, value: object, max_bytes: int) -> "Value":
        """Encode what a core returned. Core has already run, so what is not plain data is converted if it can be."""
        try:
            return cls.of(value, max_bytes)
        except InvalidData:
            return cls.of(plainly(value), max_bytes)

    @property
    def data(self) -> Any:
        """The decoded value. Reading it raises InvalidData if a worker sent something other than plain data."""
        if self._data is _UNREAD:
            self._data = unpack_untrusted(self.blob)
        return self._data

    def is_sound(self) -> bool:
        """Return whether it decodes. The values in a worker's trace are checked only if someone reads them."""
        try:
            return self.data is not _UNREAD
        except InvalidData:
            return False

    def copy(self) -> Any:
        return decode(self.blob)


class Refusal(Value):
    """A refusal that hookfold made in place of a hook that gave no answer. `imposed` says why."""

    __slots__ = ("imposed",)

    def __init__(self, value: Value, imposed: Imposed) -> None:
        super().__init__(value.blob, value.data)
        self.imposed = imposed


def failure_cause_of(value: Value | None) -> FailureCause | None:
    """Return why hookfold made this refusal, or None if the value is no refusal of hookfold's."""
    return value.imposed.failure_cause if isinstance(value, Refusal) else None


class LiftKey(NamedTuple):
    """Names a hook whose refusal the person may lift. It outlasts a reload, and tells two copies of a plugin apart."""

    plugin: str
    author: str
    hook: str
    position: int


class TraceEntry(msgspec.Struct, gc=False):
    """One link's part in a dispatch. `ms` is self time. Fields can be read by subscript too."""

    plugin: str
    tier: str
    event: str
    outcome: str
    reason: str | None
    ms: float
    _received: Value | None
    _returned: Value | None
    _is_bypassed: bool = False
    _lift_key: LiftKey | None = None

    @property
    def received(self) -> Any:
        return _contents(self._received)

    @property
    def returned(self) -> Any:
        return _contents(self._returned)

    def keys(self) -> tuple[str, ...]:
        return "plugin", "tier", "event", "outcome", "reason", "ms", "received", "returned"

    def __getitem__(self, name: str) -> Any:
        if name not in self.keys():
            raise KeyError(name)
        return getattr(self, name)

    def __repr__(self) -> str:
        reason = f": {self.reason!r}" if self.reason else ""
        return f"<TraceEntry {self.plugin} ({self.tier}) {self.outcome}{reason}>"


def _contents(value: Value | None) -> Any:
    return value.copy() if value is not None and value.is_sound() else None


class Answer(msgspec.Struct):
    """How everything beneath some point settled: a value or an error, and the trace from there down."""

    value: Value | None
    error: Exception | None = None
    trace: list[TraceEntry] = []
    #: For an `api` call: what, other than the caller, made this answer what it is.
    hindrance: str | None = None

    def result(self) -> Any:
        """Return a copy of the value, or raise the error."""
        if self.error is not None:
            raise self.error
        assert self.value is not None
        return self.value.copy()


class Settled(msgspec.Struct, frozen=True):
    """What a dispatch gives. `id` is its `dispatch` in the census."""

    result: Any
    trace: list[TraceEntry]
    id: str


class Cause(NamedTuple):
    """What led to a dispatch."""

    #: The key of each link that made a call on the way.
    hooks: tuple[tuple[str, int], ...]
    #: The id of the dispatch in which the last of those calls was made.
    dispatch: str | None
    #: The id of the plugin whose priming it began with, if it did.
    priming: int | None = None


NO_CAUSE = Cause((), None)

#: Within the core of an `api` call: the session that the calling hook or timer belongs to.
calling_session: ContextVar[str | None] = ContextVar("hookfold.session", default=None)


class Sink(Protocol):
    """Where a stream's chunks go. `send` waits while the reader is behind."""

    async def send(self, chunk: Value) -> None: ...
