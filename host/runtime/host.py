"""The object that an embedder holds."""

from collections.abc import Mapping
from typing import Any

import anyio
import msgspec

from hookfold.host.base.arguments import expect, expect_functions, expect_map
from hookfold.host.base.errors import InvalidEvent
from hookfold.host.base.values import Settled
from hookfold.host.config.arguments import Arguments
from hookfold.host.config.files import StrPath
from hookfold.host.dispatch.core import Core
from hookfold.host.dispatch.request import Ask, ToolOptions
from hookfold.host.plugins.plugin import PluginInfo
from hookfold.host.runtime.activation import reload
from hookfold.host.runtime.engine import Engine
from hookfold.host.runtime.internals import Internals
from hookfold.host.runtime.status import Status, WorkerInfo, describe_host, describe_worker
from hookfold.host.runtime.stream import Stream
from hookfold.protocol.limits import Limits

_GUARDS_ONLY = ToolOptions(guards_only=True)


class Host:
    """An open hooks backend. `open_host` makes it, and it is good until that block ends.

    Its methods only turn their arguments into requests for the engine. Any number of tasks may call them at once.
    """

    def __init__(self, engine: Engine, arguments: Arguments) -> None:
        self._engine = engine
        self._internals = Internals(engine)
        self._arguments = arguments
        self._reloading = anyio.Lock()

    async def dispatch(
        self,
        event: str,
        e: Mapping[str, Any],
        core: Core | None = None,
        *,
        session: str | None = None,
        origin: str | None = None,
        cwd: StrPath | None = None,
    ) -> Settled:
        """Send an event down the chain. If core raises and no hook answers instead, this raises that same object.

        A `tool.call` is also put to any guards on PreToolUse and `tool.check`, before core.
        """
        with self._engine.lease() as lease:
            if lease.chain.spec(event).streams:
                raise InvalidEvent(f"{event} streams; use host.stream")
            request = self._internals.request(event, e, core, session, origin, cwd, tool=_GUARDS_ONLY)
            ended = await self._engine.submit(request, lease)
        return ended.settled()

    def stream(
        self,
        event: str,
        e: Mapping[str, Any],
        core: Core | None = None,
        *,
        session: str | None = None,
        origin: str | None = None,
        cwd: StrPath | None = None,
    ) -> Stream:
        """Send a streaming event down the chain. Core is an async generator; leaving the block closes it."""
        return Stream(self._engine, self._internals.request(event, e, core, session, origin, cwd))

    async def call_tool(
        self,
        e: Mapping[str, Any],
        *,
        run: Core | None = None,
        check: Core | None = None,
        ask: Ask | None = None,
        session: str | None = None,
        command_input: Mapping[str, Any] | None = None,
        cwd: StrPath | None = None,
        origin: str | None = None,
    ) -> Settled:
        """Take a call down the whole tool path: command hooks, `tool.call`, `tool.check`, the prompt and the tool."""
        expect_functions(run=run, check=check, ask=ask)
        options = ToolOptions(check, ask, expect_map("command_input", command_input, "fields"))
        tool = run or self._engine.tools.run
        request = self._internals.request("tool.call", e, tool, session, origin, cwd, tool=options)
        return (await self._engine.submit(request)).settled()

    @property
    def plugins(self) -> list[PluginInfo]:
        """The plugins in the order of the chain, and then those that were refused or are disabled."""
        self._require_own()
        chain = self._engine.chain
        loaded = [plugin.info() for plugin in chain.plugins]
        return loaded + [plugin.info(plugin.left_out or "refused", plugin.refusal) for plugin in chain.refused]

    @property
    def workers(self) -> list[WorkerInfo]:
        self._require_own()
        return [describe_worker(worker) for worker in self._engine.pool.workers]

    @property
    def limits(self) -> Limits:
        """The limits that are in force for the embedder's events and results."""
        return Limits(**msgspec.structs.asdict(self._engine.chain.limits))

    def is_hooked(self, event: str) -> bool:
        """Return whether any plugin hooks the event now. An adapter can skip costly work if none does.

        A `tool.call` counts as hooked if it would be put to a guard.
        """
        expect("event", event, str, "a string")
        with self._engine.lease() as lease:
            if event not in lease.chain.events:
                return False
            route = lease.route(event)
            return route.is_hooked or (route.spec.runs_tool and lease.chain.has_tool_guards)

    def status(self) -> Status:
        return describe_host(self._engine, self.plugins)

    async def reload(self) -> None:
        """Read the configuration and plugins again. What fails keeps its old version; see `plugins` and the census."""
        await self._reload(may_widen=True)

    async def _reload(self, *, may_widen: bool = False) -> None:
        """Reload. As `watch` calls it, an edited plugin gains no permission that nobody has accepted."""
        self._engine.require_open()
        async with self._reloading:
            self._engine.require_open()
            await reload(self._engine, self._arguments, may_widen=may_widen)

    def _require_own(self) -> None:
        """Raise HostClosed in a forked child. In its own process, a closed host can still be looked at."""
        if self._engine.is_forked:
            self._engine.require_open()


def internals_of(host: Host) -> Internals:
    return host._internals
