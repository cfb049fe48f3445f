"""Every message on the pipe. `docs/architecture.md` tells how they combine.

A *link* is a position in a segment's plan. A *path* tells apart the runs of one link within a segment: it starts
empty, and each further `next` of a link appends `/<link>.<count>`. Values travel as their own msgpack encoding, or as
a `Ref` to one that both sides hold.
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

#: The page that a worker writes before each step: step counter, segment (0: idle; below 0: loading that plugin),
#: path key, link, step and phase. It outlives the worker, and is good for blame only, since it can be forged.
PAGE = struct.Struct("6q")
#: The phases. In the last two, what runs may be the finalizer of any plugin in the worker.
IN_STEP, AFTER_STEP, COLLECTING = 0, 1, 2

#: A worker's exit code when it ran out of memory, and no one plugin is shown to have taken it.
SHORT_OF_MEMORY = 3

MAX_FRAMES = 20

#: 0 is the segment's input; n is the input of call n, and -n its result, once a reply has said `held`.
Ref = int
Index = Annotated[int, msgspec.Meta(ge=0)]
Millis = Annotated[float, msgspec.Meta(ge=0, le=2**41)]
Text = Annotated[str, msgspec.Meta(max_length=16_000)]


def path_key(path: str) -> int:
    return zlib.crc32(path.encode())


class Part(msgspec.Struct, array_like=True, gc=False):
    """A piece of a message."""


class Error(Part):
    """`call` is the call whose exception the host holds, or 0 for one that began in the worker."""

    kind: Text
    message: Text
    call: int = 0


class Fault(Part):
    """A step that a replay must fail instead of making."""

    path_key: int
    link: Index
    step: Index
    kind: FailureKind
    message: Text


class Imposed(Part):
    """Of a refusal that hookfold made for a hook. `acted`: it says that the action had already run."""

    failure_cause: FailureCause
    acted: bool


class Registration(Part):
    """A hook, or with `provides` the core of the event `pattern`."""

    pattern: Text
    name: Text
    matcher: Fields | None = None
    generator: bool = False
    fail: Fail = None
    catches: bool = False
    catches_reentry: bool = False
    provides: bool = False


class PlannedLink(Part):
    plugin: int
    hook: int
    name: str
    fail: Fail
    matcher: Fields | None
    tightens_only: bool
    #: The tiers that its plugin's inventory says it jumps to.
    jumps: list[str] = []


class Frame(Part):
    """A line of a plugin's own, on the way to an error."""

    file: Annotated[str, msgspec.Meta(max_length=400)]
    line: int
    function: Annotated[str, msgspec.Meta(max_length=400)]


Frames = Annotated[tuple[Frame, ...], msgspec.Meta(max_length=MAX_FRAMES)]


class Settle(Part):
    """`failure` and `failure_cause` are set if it failed, `called` if it had called `next`, and `ran` if core acted."""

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
    """A trace entry. `received` and `returned` index the message's `values`; -1 is no contents."""

    link: Index
    outcome: Outcome
    reason: Text | None
    ms: Millis
    received: int
    returned: int


class EntryBeneath(Part):
    plugin: str
    tier: str
    outcome: str
    reason: str | None
    ms: float
    received: int
    returned: int


class Mark(Part):
    """A link that is not simply run. With a `failure_cause` it is re-entered, and without one it is hidden."""

    failure_cause: FailureCause | None = None
    #: A handler is asked about the first re-entry only, or its own calls would go round for ever.
    is_first: bool = False


HIDDEN = Mark()


class Message(msgspec.Struct, array_like=True, gc=False, tag=True):
    """A frame's body."""


# From the host.


class Load(Message):
    """`code` has each module by name, marshalled. Host and worker run on the same interpreter."""

    plugin: int
    name: str
    entry: str
    code: dict[str, bytes]
    options: bytes
    #: The one that its entry file is in.
    folder: str = ""
    #: The shell parser's modules, in the same form, if it imports them.
    shell: dict[str, bytes] = {}


class Unload(Message):
    plugin: int


class Plan(Message):
    """The links of a segment, sent once. Under the roles `provide` and `timer` the one link has no `next`."""

    plan: int
    event: EventSpec
    tier: Tier
    links: list[PlannedLink]
    role: Literal["hooks", "provide", "timer"] = "hooks"
    root: str = "/"
    home: str = "/"


class Forget(Message):
    plan: int


class Start(Message):
    """`cwd` is None for the root. The last four fields are for replays."""

    segment: int
    plan: int
    input: bytes
    origin: tuple[str, str, str | None]
    session: str | None
    marks: dict[int, Mark]
    cwd: str | None = None
    faults: list[Fault] = []
    down: dict[int, str] = {}
    called: list[str] = []
    is_replay: bool = False


class Reply(Message):
    """How a call settled. `ran`: core ran beneath it. `held`: the host keeps its input and result, for `Ref`s."""

    segment: int
    call: int
    value: bytes | None
    error: Error | None = None
    ran: bool = False
    held: bool = False
    trace: list[EntryBeneath] = []
    values: list[bytes] = []
    #: Set if an `api` call's answer is another plugin's doing, or the load's.
    hindrance: str | None = None


class Abort(Message):
    segment: int
    reason: str


class Ping(Message):
    pass


# From the worker.


class Hello(Message):
    """`layers` maps each confinement layer to None if it is on, or to the reason why it is not."""

    version: int
    layers: dict[Text, Text | None] = {}


class Loaded(Message):
    plugin: int
    hooks: list[Registration]
    error: Text | None = None


class CallNext(Message):
    """`jumps` holds the link that asked and the tier that it named, for each `next.to` on the way down."""

    segment: int
    call: int
    path: Text
    input: Ref | bytes
    jumps: list[tuple[Index, Tier]]


class CallApi(Message):
    segment: int
    call: int
    path: Text
    link: Index
    in_handler: bool
    method: Text
    input: bytes
    timer: int = 0
    #: What the hook has computed so far.
    spent_ms: float = 0.0


class Alarm(Message):
    """Asks for an empty reply after `ms`. The host keeps all time, so that a test can replace the clock."""

    segment: int
    call: int
    ms: Millis


class Cancel(Message):
    segment: int
    call: int
    reason: Text = ""


class CancelTimer(Message):
    plugin: int
    timer: int


class Report(Message):
    """Links that settled, links passed over (their matcher missed, or by re-entry), and timeouts to remember."""

    segment: int
    settles: list[Settle]
    missed: list[Index]
    reentered: list[Index]
    faults: list[Fault]


class Done(Message):
    """`beneath` is the call whose trace continues this one, or 0."""

    segment: int
    result: Ref | bytes | None
    error: Error | None
    trace: list[Entry]
    values: list[Ref | bytes]
    beneath: int
    imposed: Imposed | None = None


class Log(Message):
    plugin: int
    text: Text


class Pong(Message):
    pass


# From either side. Call 0 is the segment's own output.


class Chunk(Message):
    segment: int
    call: int
    value: bytes


class Credit(Message):
    """The reader is finished with this many chunks, counted from the stream's start."""

    segment: int
    call: int
    consumed: Index


FromHost = Load | Unload | Plan | Forget | Start | Reply | Abort | Ping | Chunk | Credit
FromWorker = (
    Hello | Loaded | CallNext | CallApi | Alarm | Cancel | CancelTimer | Report | Done | Log | Pong | Chunk | Credit
)
