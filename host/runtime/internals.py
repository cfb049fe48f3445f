"""All that hookfold's own front ends may ask of a host beyond its public members.

The service, the simulator, the test kit and the adapters open a host with `open_host(_internal=InternalOptions(...))`,
and get its `Internals` from `internals_of(host)`. They use nothing else that is private. None of this is stable.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from hookfold.host.base.arguments import expect, expect_functions
from hookfold.host.base.clock import Clock
from hookfold.host.base.folders import agents_folder
from hookfold.host.census.log import Census
from hookfold.host.config.arguments import Simulation
from hookfold.host.config.config import Config
from hookfold.host.config.files import RULES_PLUGIN, SHIPPED, StrPath
from hookfold.host.dispatch.authors import DispatchResult
from hookfold.host.dispatch.chain import Lease
from hookfold.host.dispatch.core import Core
from hookfold.host.dispatch.request import EMBEDDER, Origin, Request
from hookfold.host.pool.loaded import LoadedPlugin
from hookfold.host.pool.spawner import Spawner
from hookfold.host.pool.worker import Worker
from hookfold.host.runtime.engine import Engine
from hookfold.host.runtime.standing import Standing, further_findings, hooked_patterns, standing_of
from hookfold.host.runtime.stream import Stream
from hookfold.host.tool_path.path import ToolDefaults
from hookfold.host.tool_path.steps import is_heard
from hookfold.protocol.events import MANAGED, EventSpec
from hookfold.protocol.matchers import Equal, parts
from hookfold.protocol.text import clip

#: A name or a pattern runs to the next blank or quote, or to the next name.
_MCP_NAME = re.compile(r"""mcp__(?:(?![|,]+mcp__)[^\s"'`,])+""")


class InternalOptions(NamedTuple):
    """How one of hookfold's own front ends opens a host. The defaults are an embedder's."""

    #: What plugins' timers and `api.clock` go by, if not the real time.
    clock: Clock | None = None
    #: What hooks read as `next.home`, if not the user's home folder.
    home: Path | None = None
    #: What hooks read as the root, if not `cwd`. A rehearsal's project need not be on this machine.
    shown_root: Path | None = None
    #: Set by the service. A user's faulty plugin then does not keep the host shut, and `api.state` is kept on disk.
    is_behind_cli: bool = False
    #: Whether `watch` in the configuration is heeded. The service looks for changes itself.
    may_watch: bool = True
    simulation: Simulation | None = None
    #: The service's, which all its hosts share. Without it, the host has a template of its own.
    spawner: Spawner | None = None
    #: A regex for what a `[tools.NAME]` table may have before the tool's name. The MCP proxy's tools have bare names.
    tool_prefix: str = ""


class Internals:
    """The private face of one host. Its `Host` owns it, and both are good until the `open_host` block ends."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    # Raising events.

    def request(
        self,
        event: str,
        e: object,
        core: Core | None,
        session: str | None = None,
        origin: str | None = None,
        cwd: StrPath | None = None,
        **more: Any,
    ) -> Request:
        """Check an embedder's arguments, and make a request of them. `more` are further fields of `Request`."""
        services = self._engine.services
        if core is None:
            core = services.cores.get(event) if isinstance(event, str) else None
        elif not callable(core):
            expect_functions(core=core)
        if session is not None:
            expect("session", session, str, "a string")
            session = clip(session)
        raised_by = EMBEDDER
        if origin is not None:
            expect("origin", origin, str, "the name of a surface")
            raised_by = Origin("client", "core", clip(origin, 200))
        folder = None if cwd is None else agents_folder(services.cwd, cwd)
        return Request(event, e, core, raised_by, session, folder, services.cause.get(), **more)

    async def submit(self, request: Request) -> DispatchResult:
        """Run a request. Unlike the public methods, this returns core's error with its trace, and does not raise it."""
        return await self._engine.submit(request)

    def stream(self, request: Request) -> Stream:
        return Stream(self._engine, request)

    @property
    def tool_defaults(self) -> ToolDefaults:
        return self._engine.tools

    def require_open(self) -> None:
        self._engine.require_open()

    # The chain.

    @property
    def config(self) -> Config:
        return self._engine.chain.config

    def spec(self, event: str) -> EventSpec | None:
        return self._engine.chain.events.get(event)

    def chain_identity(self) -> object:
        """Return something that stays equal for as long as the same hooks would hear a call."""
        return self._engine.chain.plugins, self._engine.chain.commands

    def files_read(self) -> set[Path]:
        """Return every file and folder whose change could change the chain."""
        chain = self._engine.chain
        listed = [listing.path for listing in chain.config.listings]
        settings = [file.path for file in chain.config.settings_files()]
        return {*chain.config.files, *settings, *listed, *(path / "plugin.toml" for path in listed), *chain.sought}

    def may_change_result(self, e: Mapping[str, Any]) -> bool:
        """Return whether any hook could have changed this call's result.

        Only the tool's name counts. A hook might have rewritten the call into this one, past its own matcher.
        """
        with self._engine.lease() as lease:
            return _is_followed(lease) or bool(_wrappers(lease, e["tool"]))

    def is_only_masked(self, e: Mapping[str, Any]) -> bool:
        """Return whether the shipped `secrets` alone could change this call's result, as `may_change_result` judges."""
        with self._engine.lease() as lease:
            return not _is_followed(lease) and all(map(_is_shipped_secrets, _wrappers(lease, e["tool"])))

    def maskers(self) -> list[LoadedPlugin]:
        """Return the plugins that may rewrite what any hook says: `secrets`, and managed ones on `session.append`."""
        with self._engine.lease() as lease:
            plugins = dict.fromkeys(link.plugin for link in lease.route("session.append").links)
            return [plugin for plugin in plugins if plugin.tier in MANAGED or _is_shipped_secrets(plugin)]

    def mcp_names_mentioned(self) -> frozenset[str]:
        """Return each name of an MCP tool, or pattern of such names, in the plugins, tables and command hooks."""
        chain = self._engine.chain
        if chain.mcp_names is None:
            texts = list(chain.tool_aliases)
            for commands in chain.commands.values():
                texts += [f"{one.matcher.text if one.matcher else ''} {one.condition or ''}" for one in commands]
            for plugin in chain.plugins:
                texts += [*plugin.source.texts.values(), plugin.listed.options.decode(errors="replace")]
                leaves = (part for hook in plugin.hooks if hook.matcher for part in parts(hook.matcher))
                texts += [str(leaf.value) if isinstance(leaf, Equal) else leaf.pattern for leaf in leaves]
            chain.mcp_names = frozenset(_MCP_NAME.findall("\n".join(texts)))
        return chain.mcp_names

    def hears_classic(self, name: str) -> bool:
        """Return whether raising the event that `settings.json` calls `name` could give anything."""
        with self._engine.lease() as lease:
            return is_heard(lease, name) or bool(self._engine.services.late_notes)

    # Whether all that is listed is in force.

    def standing(self) -> Standing:
        return standing_of(self._engine)

    def further_findings(self) -> tuple[list[str], list[str]]:
        return further_findings(self._engine)

    def hooked_patterns(self) -> dict[str, list[str]]:
        return hooked_patterns(self._engine.chain)

    def down_plugins(self) -> list[str]:
        return [plugin.name for plugin in self._engine.chain.plugins if plugin.is_down]

    # The census, state and workers.

    @property
    def census(self) -> Census:
        return self._engine.census

    @property
    def census_path(self) -> Path | None:
        return next((writer.path for writer in self._engine.census.writers), None)

    def warn(self, msg: str, **fields: object) -> None:
        self.census.note("warning", msg, **fields)

    @property
    def state_roots(self) -> dict[str, Path]:
        """The sessions that keep their `api.state` under another project than this host's, each with that project."""
        return self._engine.api.nouns.state_roots

    def busy_workers(self) -> list[Worker]:
        return [worker for worker in self._engine.pool.workers if worker.jobs.running or worker.jobs.waiting]


def _is_followed(lease: Lease) -> bool:
    return bool(lease.route("classic.PostToolUse").links) or "PostToolUse" in lease.chain.commands


def _wrappers(lease: Lease, tool: str) -> list[LoadedPlugin]:
    """Return the plugins that may wrap a call of this tool, but for the shipped ones that change no result."""
    plugins = (link.plugin for link in lease.route("tool.call", tool).links if link.may_hear_tool(tool))
    return [plugin for plugin in plugins if plugin.listed.listing.path not in (RULES_PLUGIN, SHIPPED["undo@builtin"])]


def _is_shipped_secrets(plugin: LoadedPlugin) -> bool:
    return plugin.listed.listing.path == SHIPPED["secrets@builtin"]
