"""What somebody asks of the engine: one event, and all that is decided about it before it begins."""

from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import Any, NamedTuple, Protocol

import anyio
import msgspec

from hookfold.host.base.values import NO_CAUSE, Cause, Sink
from hookfold.host.dispatch.authors import DispatchResult
from hookfold.host.dispatch.chain import Lease, SegmentPlan
from hookfold.host.dispatch.core import Core
from hookfold.host.dispatch.lifts import Lifts
from hookfold.host.dispatch.tool_run import ToolRun
from hookfold.host.pool.loaded import LoadedPlugin
from hookfold.host.pool.priming import Receipts
from hookfold.host.pool.services import Services

#: The embedder's prompt. It gets the call and the reason for asking, and says whether the call may run.
Ask = Callable[[dict[str, Any], str | None], Awaitable[bool] | bool]


class Origin(NamedTuple):
    """Who raised an event, as hooks read it in `next.origin`."""

    plugin: str
    tier: str
    #: The front end that the embedder names with `origin=`, such as an agent CLI.
    surface: str | None = None


#: To hooks, the embedder is the plugin `engine`, in the innermost tier.
EMBEDDER = Origin("engine", "core")


class Audience(NamedTuple):
    """The only plugins that hear a dispatch, and what the census says of the others."""

    plugins: Collection[LoadedPlugin]
    why_not: str = "this dispatch was for other plugins"


class ToolOptions(NamedTuple):
    """How a tool call takes the tool path. Without a `check` or an `ask`, it has the host's."""

    check: Core | None = None
    ask: Ask | None = None
    #: Further fields for what command hooks read on stdin.
    command_input: Mapping[str, Any] = {}
    #: For `dispatch("tool.call")`: take only the steps before the tool, and skip the path if none is hooked.
    guards_only: bool = False
    #: Behind a CLI, where the service notes what the CLI says of the tool.
    run: ToolRun | None = None


class Request(msgspec.Struct, frozen=True):
    """What `Engine.submit` runs. The embedder, plugins' `api` calls, the loader and priming make these."""

    event: str
    #: Plain data, which is checked against the event's shape; or a `Value`, which has been.
    input: object
    core: Core | None = None
    origin: Origin = EMBEDDER
    session: str | None = None
    #: Where the agent is, if the embedder has said. Whatever this dispatch leads to has the same.
    cwd: str | None = None
    cause: Cause = NO_CAUSE
    #: If set, a tool call takes the tool path, and `core` is its tool. Other events ignore it.
    tool: ToolOptions | None = None
    #: Where a stream's chunks go.
    sink: Sink | None = None
    #: Names errors that no hook may catch in this dispatch, beside the host's own `passthrough`.
    passthrough: Callable[[BaseException], bool] | None = None
    audience: Audience | None = None
    #: The plugin whose `api` call or timer this is, and whose budget it draws on.
    charged_plugin: LoadedPlugin | None = None
    #: For a function that provides an `api` call, or for a timer: the one link to run, with nothing beneath it.
    plan: SegmentPlan | None = None
    #: For a `session.start`: where to note which plugins received it.
    receipts: Receipts | None = None
    #: For a tool call and the steps before its tool: the refusals that the person has allowed it past.
    lifts: Lifts | None = None
    #: Whether it gets a record even if nothing hooks it, because a later step of the same action is hooked.
    is_always_recorded: bool = False
    #: Its name in the census, if that is needed before it runs.
    id: str | None = None


class Submit(Protocol):
    """`Engine.submit`, as the layers beneath the engine know it."""

    async def __call__(self, request: Request, lease: Lease | None = None) -> DispatchResult: ...


async def submit_unattended(services: Services, submit: Submit, request: Request, lease: Lease) -> None:
    """Run a request that no caller waits for. What a core raises past the hooks is logged, and ends nothing."""
    try:
        await submit(request, lease)
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:
        await anyio.lowlevel.checkpoint_if_cancelled()
        if not services.is_closed():
            msg = f"{request.event} was cut short by {type(error).__name__}, from one of the embedder's cores"
            services.census.note("warning", msg, dispatch=request.id)
