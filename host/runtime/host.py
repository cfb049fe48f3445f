"""The object that an embedder holds."""

import contextlib
import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import anyio
import anyio.to_thread
import msgspec

from hookfold.host.base.arguments import expect, expect_functions, expect_map
from hookfold.host.base.errors import InvalidEvent
from hookfold.host.base.folders import agents_folder
from hookfold.host.base.values import Settled, Sink
from hookfold.host.command_hooks.running import run_event, stdin_object
from hookfold.host.config.config import Arguments, Config
from hookfold.host.config.files import StrPath
from hookfold.host.dispatch.state import EMBEDDER, Core, DispatchState, Origin
from hookfold.host.plugins.plugin import PluginInfo
from hookfold.host.pool.worker import Worker
from hookfold.host.runtime.activation import reload
from hookfold.host.runtime.engine import Engine
from hookfold.host.runtime.standing import Standing, further_findings, standing_of
from hookfold.host.runtime.status import Status, WorkerInfo, describe_host, describe_worker
from hookfold.host.runtime.stream import Stream
from hookfold.host.tool_path.path import Ask, ToolPath
from hookfold.protocol.catalogue import CATALOGUE
from hookfold.protocol.events import EventSpec
from hookfold.protocol.limits import Limits
from hookfold.protocol.text import clip


def _origin(surface: str | None) -> Origin:
    if surface is None or surface == "engine":
        return EMBEDDER
    expect("origin", surface, str, "the name of a surface")
    return Origin("client", "core", clip(surface, 200))


class Host:
    """Made by `open_host`, and good until its block ends."""

    def __init__(self, engine: Engine, arguments: Arguments) -> None:
        self._engine, self._arguments = engine, arguments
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
        """Send an event down the chain. If core raises and no hook answers instead, this raises that same object."""
        engine, folder = self._engine, self._folder(cwd)
        with engine.lease() as lease:
            if (spec := lease.chain.spec(event)).command_event and isinstance(e, Mapping):
                e = stdin_object(engine.services, spec.command_event, e, session, folder)
            dispatch = engine.prepare(lease, spec, e, core, session, _origin(origin))
            dispatch.cwd = folder
            if dispatch.spec.streams:
                raise InvalidEvent(f"{event} streams; use host.stream")
            if spec.session:
                with engine.sessions.following(dispatch):
                    answer = await dispatch.run()
            else:
                answer = await (run_event(dispatch) if spec.command_event else dispatch.run())
        return Settled(answer.result(), answer.trace, dispatch.id)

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
        """Like `dispatch`, for a streaming event. Core is an async generator; leaving the block closes it."""
        with self._engine.lease() as lease:
            dispatch = self._engine.prepare(lease, lease.chain.spec(event), e, core, session, _origin(origin))
        if not dispatch.spec.streams:
            raise InvalidEvent(f"{event} does not stream; use host.dispatch")
        dispatch.cwd = self._folder(cwd)
        return Stream(self._engine, dispatch)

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
        command_input = expect_map("command_input", command_input, "fields")
        with self._engine.lease() as lease:
            dispatch = self._engine.prepare(lease, CATALOGUE["tool.call"], e, None, session, _origin(origin))
            dispatch.cwd = self._folder(cwd)
            answer = await self._engine.tools.walk(dispatch, run, check, ask, command_input)
        return Settled(answer.result(), answer.trace, dispatch.id)

    def _folder(self, cwd: StrPath | None) -> str | None:
        return None if cwd is None else agents_folder(self._engine.services.cwd, cwd)

    @property
    def plugins(self) -> list[PluginInfo]:
        """The seated ones in the order of the chain, and then those that were refused or are disabled."""
        self._require_own()
        chain = self._engine.chain
        seated = [plugin.info() for plugin in chain.plugins]
        return seated + [plugin.info(plugin.left_out or "refused", plugin.refusal) for plugin in chain.refused]

    @property
    def workers(self) -> list[WorkerInfo]:
        self._require_own()
        return [describe_worker(worker) for worker in self._engine.pool.workers]

    @property
    def limits(self) -> Limits:
        """Those in force for the embedder's events and results."""
        return Limits(**msgspec.structs.asdict(self._engine.chain.limits))

    def is_hooked(self, event: str) -> bool:
        """Whether any plugin hooks the event now. An adapter can skip costly work if none does."""
        expect("event", event, str, "a string")
        with self._engine.lease() as lease:
            return event in lease.chain.events and lease.route(event).is_hooked

    def status(self) -> Status:
        return describe_host(self._engine, self.plugins)

    async def reload(self) -> None:
        """Read the configuration and plugins again. What fails keeps its old version; see `plugins` and the census."""
        await self._reload(may_widen=True)

    async def _reload(self, *, may_widen: bool = False) -> None:
        self._engine.require_open()
        async with self._reloading:
            self._engine.require_open()
            await reload(self._engine, self._arguments, may_widen=may_widen)

    def _require_own(self) -> None:
        """A closed host can still be looked at, but not from a forked child."""
        if self._engine.is_forked:
            self._engine.require_open()

    # For hookfold's own commands, service, blocking host and test kit.

    def _require_open(self) -> None:
        self._engine.require_open()

    @property
    def _census_path(self) -> Path | None:
        return next((writer.path for writer in self._engine.census.writers), None)

    @property
    def _tool_defaults(self) -> ToolPath:
        return self._engine.tools

    def _spec(self, event: str) -> EventSpec | None:
        return self._engine.chain.events.get(event)

    def _warn(self, msg: str, **fields: object) -> None:
        self._engine.census.note("warning", msg, **fields)

    def _standing(self) -> Standing:
        return standing_of(self._engine)

    def _further_findings(self) -> tuple[list[str], list[str]]:
        return further_findings(self._engine)

    @property
    def _config(self) -> Config:
        return self._engine.chain.config

    @property
    def _state_roots(self) -> dict[str, Path]:
        return self._engine.api.nouns.state_roots

    def _down_plugins(self) -> list[str]:
        return [plugin.name for plugin in self._engine.chain.plugins if plugin.is_down]

    def _chain_identity(self) -> object:
        """Return something that stays equal for as long as the same hooks would hear a call."""
        return self._engine.chain.plugins, self._engine.chain.commands

    def _files_read(self) -> set[Path]:
        chain = self._engine.chain
        listed = [listing.path for listing in chain.config.listings]
        settings = [file.path for file in chain.config.settings_files()]
        return {*chain.config.files, *settings, *listed, *(path / "plugin.toml" for path in listed), *chain.sought}

    def _may_change_result(self, e: Mapping[str, Any]) -> bool:
        """A hook might have rewritten the call into this one, and then its matcher says nothing."""
        with self._engine.lease() as lease:
            links = lease.route("tool.call").links
            is_followed = bool(lease.route("classic.PostToolUse").links) or "PostToolUse" in lease.chain.commands
            return is_followed or any(link.may_hear_tool(e["tool"]) for link in links)

    def _busy_workers(self) -> list[Worker]:
        return [worker for worker in self._engine.pool.workers if worker.jobs.running or worker.jobs.waiting]

    async def _simulate(
        self,
        event: str,
        e: object,
        core: Core,
        *,
        session: str | None,
        cwd: str | None,
        origin: str | None,
        check: Core | None,
        sink: Sink | None,
        absent_root: Path | None = None,
    ) -> DispatchState:
        """Beneath `dispatch` and `call_tool`, so that an error keeps its trace. Gives the dispatch, which has ended.

        `absent_root` is what hooks are told in place of the host's root. It must be the same in every call.
        """
        engine = self._engine
        with engine.lease() as lease:
            dispatch = engine.prepare(lease, lease.chain.spec(event), e, core, session, _origin(origin))
            dispatch.cwd = self._folder(cwd)
            if absent_root is not None:
                dispatch.services = dataclasses.replace(dispatch.services, cwd=absent_root)
            if dispatch.spec.runs_tool:
                dispatch.answer = await engine.tools.walk(dispatch, core, check)
            else:
                with engine.sessions.following(dispatch) if dispatch.spec.session else contextlib.nullcontext():
                    await dispatch.run(sink)
        return dispatch
