"""Every message on the pipe between the host and a worker.

A worker says `Hello`, and is sent a `Load` for each plugin. For each dispatch the host sends a `Start`, after the
`Plan` that it names if the worker does not have that yet. The worker's `CallNext`, `CallApi` and `Alarm` each get a
`Reply`. It tells what its links did in `Report`s, and ends the segment with `Done`. Many segments can be under way at
once.

These fields mean the same everywhere:

- `plugin`, `plan` and `segment` are ids that the host chose.
- `call` is an id that the worker chose, counting from 1 within the segment.
- `link` is a position in the segment's plan.
- `path` tells apart the runs of one link within a segment. It starts empty, and each `next` of a run after its first
  appends `/<link>.<count>`.

An event, result or chunk travels as its own msgpack encoding, or as a `Ref` to one that both sides hold. A message is
an array of its class's name and its fields, so those names and that order are the wire format. The host trusts nothing
that a worker sends: the bounds on the types here are checked as a frame is decoded.
"""

import struct
import zlib
from typing import Annotated, Literal

import msgspec

from hookfold.protocol.events import EventSpec, Tier
from hookfold.protocol.matchers import Fields
from hookfold.protocol.verdict import Fail, FailureCause, FailureKind, Outcome

VERSION = 1

#: Chunks that a stream's producer may send ahead of its reader, on each crossing of the pipe.
WINDOW = 32

#: The shared page, which a worker writes before each step: a step counter, the segment (0 when idle, or a plugin's id
#: negated while it loads), the path key, the link, the step and the phase. The host can read it after the worker has
#: died. It is used only to assign blame, since a worker could forge it.
PAGE = struct.Struct("6q")
#: The phases. In the last two, what runs may be the finalizer of any plugin in the worker.
IN_STEP, AFTER_STEP, COLLECTING = 0, 1, 2

#: A worker's exit code when it ran out of memory, and no one plugin is shown to have taken it.
SHORT_OF_MEMORY = 3

#: How many lines of a plugin's traceback are reported.
MAX_FRAMES = 20

#: A value that both sides hold. 0 is the segment's input. Once a reply has said `held`, n is the input of call n, and
#: -n is its result.
Ref = int
Index = Annotated[int, msgspec.Meta(ge=0)]
Millis = Annotated[float, msgspec.Meta(ge=0, le=2**41)]
Text = Annotated[str, msgspec.Meta(max_length=16_000)]


def path_key(path: str) -> int:
    """Return a path as a number, which fits on the shared page."""
    return zlib.crc32(path.encode())


class Part(msgspec.Struct, array_like=True, gc=False):
    """A piece of a message."""


class Error(Part):
    """An error in place of a result. `kind` names its type, such as "Aborted" or "HookFailed".

    `call` is the call whose original exception the host still holds, or 0 if it holds none.
    """

    kind: Text
    message: Text
    call: int = 0


class Fault(Part):
    """A step that timed out or killed a worker.

    A replay fails there, with `kind` and `message`, and does not take it.
    """

    path_key: int
    link: Index
    step: Index
    kind: FailureKind
    message: Text


class Imposed(Part):
    """Marks a refusal that hookfold made for a failed hook.

    `acted` is set if it says that the action had already run.
    """

    failure_cause: FailureCause
    acted: bool


class Registration(Part):
    """One `on(...)` of a loaded plugin: a hook or, with `provides`, the core of the event `pattern`.

    `name` is the function's. `catches` says that it has a `.catch` handler, and `catches_reentry` that the handler is
    also asked about re-entry.
    """

    pattern: Text
    name: Text
    matcher: Fields | None = None
    generator: bool = False
    fail: Fail = None
    catches: bool = False
    catches_reentry: bool = False
    provides: bool = False


class PlannedLink(Part):
    """One link of a `Plan`.

    `hook` is an index into the plugin's `Loaded.hooks`, and `name` is the plugin's. `tightens_only` is set if the hook
    may not loosen a decision.
    """

    plugin: int
    hook: int
    name: str
    fail: Fail
    matcher: Fields | None
    tightens_only: bool
    #: The tiers that its plugin's inventory says it jumps to.
    jumps: list[str] = []


class Frame(Part):
    """One line of a plugin's own code in a traceback."""

    file: Annotated[str, msgspec.Meta(max_length=400)]
    line: int
    function: Annotated[str, msgspec.Meta(max_length=400)]


Frames = Annotated[tuple[Frame, ...], msgspec.Meta(max_length=MAX_FRAMES)]


class Settle(Part):
    """How one run of a link ended.

    `self_ms` is the time charged to the hook and its handler, of which `slept_ms` was sleep, and `total_ms` includes
    all beneath it. `refused` says that its result is a refusal, `called` that the hook had called `next`, and `ran`
    that core had acted.

    If the hook failed, `reason`, `failure_cause` and `frames` say how, and so does `failure` unless it only let an
    error from beneath pass. `handler_failure` and `handler_frames` are set if its handler failed too.
    """

    path: Text
    link: Index
    outcome: Outcome
    self_ms: Millis
    total_ms: Millis
    refused: bool
    called: bool
    ran: bool
    reason: Text | None = None
    failure: FailureKind | None = None
    handler_failure: Text | None = None
    failure_cause: FailureCause | None = None
    slept_ms: Millis = 0.0
    frames: Frames = ()
    handler_frames: Frames = ()


class Entry(Part):
    """A trace entry for a link of this segment. `received` and `returned` index `Done.values`; -1 means no contents."""

    link: Index
    outcome: Outcome
    reason: Text | None
    ms: Millis
    received: int
    returned: int


class EntryBeneath(Part):
    """A trace entry for something beneath this segment. `received` and `returned` index `Reply.values` likewise."""

    plugin: str
    tier: str
    outcome: str
    reason: str | None
    ms: float
    received: int
    returned: int


class Mark(Part):
    """Says that a link is not to be run in the usual way.

    With a `failure_cause` it is re-entered: its own call led to this dispatch. Without one, the dispatch is hidden from
    it.
    """

    failure_cause: FailureCause | None = None
    #: A handler is asked about the first re-entry only, or its own calls would go round for ever.
    is_first: bool = False


HIDDEN = Mark()


class Message(msgspec.Struct, array_like=True, gc=False, tag=True):
    """The body of a frame."""


# From the host.


class Load(Message):
    """The host asks the worker to load a plugin, and is answered by `Loaded`.

    `code` has each module by name, already compiled under the language policy and marshalled, which works because host
    and worker run on the same interpreter. `entry` names the module with `register`, and `options` is the encoded value
    to pass to it.
    """

    plugin: int
    name: str
    entry: str
    code: dict[str, bytes]
    options: bytes
    #: The folder that its entry file is in.
    folder: str = ""
    #: The shell parser's modules, in the same form, if it imports them.
    shell: dict[str, bytes] = {}


class Unload(Message):
    """The host tells the worker to drop a plugin that is no longer needed. There is no answer."""

    plugin: int


class Plan(Message):
    """The host describes a list of links, once, before the first `Start` that names it. There is no answer.

    Under the role `provide` the one link is the core of a provided event, and under `timer` it is a timer's callback;
    neither has a `next`. `root` and `home` are what hooks read as `next.root` and `next.home`.
    """

    plan: int
    event: EventSpec
    tier: Tier
    links: list[PlannedLink]
    role: Literal["hooks", "provide", "timer"] = "hooks"
    root: str = "/"
    home: str = "/"


class Forget(Message):
    """The host tells the worker to drop a plan that it will not start again. There is no answer."""

    plan: int


class Start(Message):
    """The host begins a segment: one dispatch through a plan's links. The worker ends it with `Done`."""

    segment: int
    plan: int
    input: bytes
    #: The plugin, tier and surface that raised the event, for `next.origin`.
    origin: tuple[str, str, str | None]
    session: str | None
    #: The links that are hidden from this dispatch or re-entered, by position.
    marks: dict[int, Mark]
    #: The dispatch's working folder, or None for the plan's `root`.
    cwd: str | None = None
    #: In a replay, the steps at which to fail.
    faults: list[Fault] = []
    #: The links that must fail without being run, because their plugin is not loaded or not ready, with the reason.
    down: dict[int, str] = {}
    #: In a replay, the paths whose `next` had reached the host.
    called: list[str] = []
    #: Set if this runs the links again after a worker was lost. The worker then keeps memory accounts.
    is_replay: bool = False
    #: The links whose refusal or question the person has allowed this call past.
    lifted: list[int] = []


class Reply(Message):
    """The host answers a `CallNext` or `CallApi` with a value or an error, or an `Alarm` with neither."""

    segment: int
    call: int
    value: bytes | None
    error: Error | None = None
    #: For a `next`: core has acted.
    ran: bool = False
    #: For a `next`: the host keeps its input and result, so that the worker may send a `Ref` to them.
    held: bool = False
    #: For a `next`, if a plugin in the plan reads traces: the entries beneath, and their contents.
    trace: list[EntryBeneath] = []
    values: list[bytes] = []
    #: For an `api` call whose answer was spoiled by another plugin or by overload: why. A hook that then fails counts
    #: as hindered.
    hindrance: str | None = None


class Abort(Message):
    """The host cuts a segment short, as when its dispatch is cancelled.

    The worker unwinds the hooks, and sends `Done`.
    """

    segment: int
    reason: str


class Ping(Message):
    """The host's heartbeat. The worker answers with `Pong` when it next reads the pipe."""


# From the worker.


class Hello(Message):
    """The worker's first message, sent once it is confined. `version` must be the host's `VERSION`.

    `layers` maps each confinement layer to None if it is on, or to the reason why it is not.
    """

    version: int
    layers: dict[Text, Text | None] = {}


class Loaded(Message):
    """The worker answers the oldest `Load`, with the plugin's hooks in the order of registration, or with an error."""

    plugin: int
    hooks: list[Registration]
    error: Text | None = None


class CallNext(Message):
    """The worker asks the host to run all that is beneath the segment, because a `next` has passed its last link.

    `jumps` holds the link that asked and the tier that it named, for each `next.to` on the way down.
    """

    segment: int
    call: int
    path: Text
    input: Ref | bytes
    jumps: list[tuple[Index, Tier]]


class CallApi(Message):
    """The worker passes on a hook's `api` call. `method` is its `noun.method`, and `input` its encoded arguments.

    `path`, `link` and `in_handler` say who made it. The host checks that plugin's permissions, and recognises the call
    by them in a replay.
    """

    segment: int
    call: int
    path: Text
    link: Index
    in_handler: bool
    method: Text
    input: bytes
    #: For `clock.after` and `clock.every`, the plugin's id for the new timer.
    timer: int = 0
    #: How long the hook has computed so far. The host charges this to a timer's budget.
    spent_ms: float = 0.0


class Alarm(Message):
    """The worker asks for an empty `Reply` after `ms`, to end a sleep at the end of the hook's budget.

    The host keeps all time, so that a test can replace the clock.
    """

    segment: int
    call: int
    ms: Millis


class Cancel(Message):
    """The worker withdraws a call that has not been answered, because nothing waits for it any longer."""

    segment: int
    call: int
    reason: Text = ""


class CancelTimer(Message):
    """The worker says that a plugin has cancelled a timer, or that a timer which fired is no longer there."""

    plugin: int
    timer: int


class Report(Message):
    """The worker tells what a segment's links have done since its last report. All reports come before `Done`.

    `settles` has the runs that ended. `missed` and `reentered` have the links that were passed over, because their
    matcher missed or by re-entry. `faults` has the timeouts that a replay must repeat.
    """

    segment: int
    settles: list[Settle]
    missed: list[Index]
    reentered: list[Index]
    faults: list[Fault]


class Done(Message):
    """The worker ends a segment, with its `result` or its `error`.

    The error "Unheard" means that no link wanted the event, and the host goes on by itself. `trace` follows each link's
    last `next`, outermost first, and `values` has its contents. `beneath` is the call whose trace continues this one,
    or 0. `imposed` is set if the result is a refusal that hookfold made.
    """

    segment: int
    result: Ref | bytes | None
    error: Error | None
    trace: list[Entry]
    values: list[Ref | bytes]
    beneath: int
    imposed: Imposed | None = None


class Log(Message):
    """The worker passes on a line for the census, such as one that a plugin printed. It may come at any time."""

    plugin: int
    text: Text


class Pong(Message):
    """The worker answers a `Ping`."""


# From either side. Call 0 is the segment's own output.


class Chunk(Message):
    """One chunk of a stream: from the host for the worker's `next` call `call`, or from the worker for call 0."""

    segment: int
    call: int
    value: bytes


class Credit(Message):
    """A stream's reader says that it has finished with `consumed` chunks, counted from the stream's start.

    The producer may then be `WINDOW` chunks ahead of that. `call` is the same as in the stream's chunks.
    """

    segment: int
    call: int
    consumed: Index


FromHost = Load | Unload | Plan | Forget | Start | Reply | Abort | Ping | Chunk | Credit
FromWorker = (
    Hello | Loaded | CallNext | CallApi | Alarm | Cancel | CancelTimer | Report | Done | Log | Pong | Chunk | Credit
)
