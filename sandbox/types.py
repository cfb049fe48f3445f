"""Types for plugin authors: `from hookfold.sandbox.types import Api, Event, Next, On, Options, Result`.

They serve editors and mypy. Inside the worker the same names are inert, apart from the exceptions.
"""

from abc import abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from typing import Any, Literal, Protocol, overload

from hookfold.sandbox.errors import Aborted, ApiError, CoreError, Denied

__all__ = [
    "Aborted",
    "Api",
    "ApiError",
    "CoreError",
    "Denied",
    "Event",
    "Next",
    "On",
    "Options",
    "Result",
    "StreamNext",
]


class Event(Mapping[str, Any]):
    """An event or a result: frozen plain data, read as `e.field` or `e["field"]`."""

    @abstractmethod
    def __getattr__(self, field: str) -> Any: ...

    @abstractmethod
    def __or__(self, changes: Mapping[str, Any]) -> dict[str, Any]: ...


Options = Event
Result = Mapping[str, Any]
_Jump = Literal["append", "builtin", "core"]
_Errors = Literal["strict", "replace", "ignore", "backslashreplace"]


class _Origin(Protocol):
    plugin: str
    tier: str


class _TraceEntry(_Origin, Protocol):
    event: str
    outcome: Literal["passed", "returned", "skipped", "kept", "expired", "caught", "rejected"]
    reason: str | None
    ms: float
    received: Event | None
    returned: Event | None


class _Signal(Protocol):
    aborted: bool
    reason: str | None

    def wait(self) -> Awaitable[str | None]: ...


class _Budget(Protocol):
    ms: float
    remaining_ms: float


class _Failure(Protocol):
    kind: Literal["throw", "timeout", "re-entry"]
    message: str
    budget: float


class _Context(Protocol):
    """What `next` says about the dispatch. `error` is set only in a `.catch` handler."""

    origin: _Origin
    trace: Sequence[_TraceEntry]
    signal: _Signal
    budget: _Budget
    event: str
    session: str | None
    cwd: str
    root: str
    home: str
    called: bool
    error: _Failure | None


class Next(_Context, Protocol):
    """A hook's third argument. Calling it runs the rest of the chain, and `to` skips ahead to a tier."""

    def __call__(self, e: Result, /) -> Awaitable[Event]: ...
    def to(self, e: Result, tier: _Jump) -> Awaitable[Event]: ...


class _Stream(Protocol):
    result: Any

    def __aiter__(self) -> AsyncIterator[Event]: ...
    def __anext__(self) -> Awaitable[Event]: ...
    def aclose(self) -> Awaitable[None]: ...


class StreamNext(_Context, Protocol):
    """The `next` of a streaming event. Calling it gives an async iterator of chunks, which then has a `result`."""

    def __call__(self, e: Result, /) -> _Stream: ...
    def to(self, e: Result, tier: _Jump) -> _Stream: ...


class _Stat(Protocol):
    path: str
    kind: Literal["file", "directory", "other"]
    size: int
    mtime_ms: float


class _Fs(Protocol):
    @overload
    def read(self, path: str, *, binary: Literal[False] = False, errors: _Errors = "strict") -> Awaitable[str]: ...
    @overload
    def read(self, path: str, *, binary: Literal[True]) -> Awaitable[bytes]: ...
    def write(self, path: str, text: str) -> Awaitable[None]: ...
    def append(self, path: str, text: str) -> Awaitable[None]: ...
    def list(self, path: str) -> Awaitable[Sequence[str]]: ...
    def exists(self, path: str) -> Awaitable[bool]: ...
    def stat(self, path: str) -> Awaitable[_Stat]: ...


class _Ran(Protocol):
    exit_code: int
    stdout: str
    stderr: str


class _Process(Protocol):
    def run(
        self, argv: Sequence[str], *, cwd: str | None = None, stdin: str | None = None, timeout_ms: float = 30_000
    ) -> Awaitable[_Ran]: ...


class _Response(Protocol):
    status: int
    headers: Mapping[str, str]
    text: str


class _Http(Protocol):
    def fetch(
        self,
        url: str,
        *,
        method: str = "GET",
        headers: Mapping[str, str] | None = None,
        body: str | bytes | None = None,
        json: object = None,
        timeout_ms: float = 30_000,
    ) -> Awaitable[_Response]: ...


class _Env(Protocol):
    def get(self, name: str) -> Awaitable[str | None]: ...
    def set(self, name: str, value: str) -> Awaitable[None]: ...


class _Table(Protocol):
    def get(self, key: str, default: Any = None) -> Awaitable[Any]: ...
    def set(self, key: str, value: Any) -> Awaitable[None]: ...
    def delete(self, key: str) -> Awaitable[bool]: ...
    def keys(self) -> Awaitable[Sequence[str]]: ...
    def incr(self, key: str, by: float = 1) -> Awaitable[float]: ...


class _Timer(Protocol):
    def cancel(self) -> None: ...


class _TimerCall(_Timer, Awaitable[_Timer], Protocol): ...


class _Clock(Protocol):
    def now(self) -> Awaitable[float]: ...
    def sleep(self, ms: float) -> Awaitable[None]: ...
    def after(self, ms: float, fn: Callable[[], object] | Callable[["Api"], object]) -> _TimerCall: ...
    def every(self, ms: float, fn: Callable[[], object] | Callable[["Api"], object]) -> _TimerCall: ...


class _Ui(Protocol):
    def toast(self, text: str) -> Awaitable[Any]: ...
    def log(self, text: str) -> Awaitable[Any]: ...
    def status(self, text: str | None = None) -> Awaitable[Any]: ...
    def ask(self, question: str, options: Sequence[str] | None = None) -> Awaitable[Any]: ...


class _Tool(Protocol):
    def call(self, e: Result, /) -> Awaitable[Event]: ...
    def list(self) -> Awaitable[Sequence[Event]]: ...
    def register(self, name: str, description: str, input_schema: Result | None = None) -> Awaitable[Any]: ...


class _Agent(Protocol):
    def spawn(self, prompt: str, **fields: Any) -> Awaitable[Event]: ...


class _Settings(Protocol):
    def read(self, source: str | None = None, key: str | None = None) -> Awaitable[Any]: ...


class _Model(Protocol):
    def complete(self, prompt: str | None = None, model: str | None = None, **fields: Any) -> Awaitable[Any]: ...


class Api(Protocol):
    """A hook's first argument, and a plugin's only way to act. A noun that a plugin provides is an attribute too."""

    fs: _Fs
    process: _Process
    http: _Http
    env: _Env
    store: _Table
    state: _Table
    clock: _Clock
    ui: _Ui
    tool: _Tool
    agent: _Agent
    settings: _Settings
    model: _Model

    def __getattr__(self, provided_noun: str) -> Any: ...


_Hook = (
    Callable[[Api, Event, Next], Result | Awaitable[Result | None] | None]
    | Callable[[Api, Event, StreamNext], AsyncIterator[Result]]
)
_Provider = Callable[[Api, Event], object]
_Fail = Literal["open", "closed"]
_Reentry = Literal["skip", "catch"]


class _Registration(Protocol):
    def __call__(self, hook: "_Hook | _Registration", /) -> "_Registration": ...
    def catch(self, handler: _Hook) -> None: ...


class On(Protocol):
    """The first argument of `register`. It registers a hook, by a plain call or as a decorator."""

    @overload
    def __call__(
        self, pattern: str, hook: _Hook, /, *, fail: _Fail = ..., reentry: _Reentry = ...
    ) -> _Registration: ...

    @overload
    def __call__(
        self,
        pattern: str,
        matcher: Mapping[str, object] | None = None,
        hook: _Hook | None = None,
        *,
        fail: _Fail = ...,
        reentry: _Reentry = ...,
    ) -> _Registration: ...

    def provide(self, name: str, fn: _Provider | None = None) -> Callable[[_Provider], object]: ...
