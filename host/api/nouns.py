"""The cores of `api` calls: what the host does once a call has passed through every hook on it.

A noun is the part of a call's name before the dot, such as `fs` in `fs.read`.
"""

import contextlib
import functools
import inspect
import os
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anyio

from hookfold.host.api import files, links, web
from hookfold.host.api.grants import Grants
from hookfold.host.api.tables import LastingState, MemoryState, Store
from hookfold.host.base.api_errors import ApiFailure
from hookfold.host.base.children import ChildProcess, TooMuchOutput
from hookfold.host.base.threads import in_thread
from hookfold.host.base.values import calling_session
from hookfold.host.dispatch.state import DispatchState
from hookfold.host.pool.loaded import LoadedPlugin
from hookfold.host.pool.services import Services
from hookfold.protocol.catalogue import ENGINE_CALLS, spec_of

if TYPE_CHECKING:
    from hookfold.host.api.undo import Keeper

DEFAULT_TIMEOUT_MS = 30_000
#: All that a child process gets of the host's environment, besides the names that its plugin was granted.
_BASE_ENVIRONMENT = ("PATH", "HOME", "LANG")
_WRITES = ("fs.write", "fs.append")
_UNDO = ("hookfold.keep", "hookfold.conclude")
#: Nobody can tell whether one of these changes something.
_REACH_OUTSIDE = ("process.run", "http.fetch")

#: Holds one of a plugin's turns for as long as its block lasts.
_TakeTurn = Callable[[anyio.CapacityLimiter], AbstractAsyncContextManager[None]]


class Nouns:
    """Performs `api` calls under their callers' grants, or hands them to the embedder's own cores.

    The api server owns one for the host's life, so `api.store` and `api.state`, which are kept here, outlast a reload.
    """

    def __init__(self, services: Services) -> None:
        self._services = services
        self._grants = Grants(services)
        self._store = Store(services.data_dir)
        self._state: MemoryState | LastingState = MemoryState()
        #: For each session that has come from another project, that one's root, under which its state is kept.
        self.state_roots: dict[str, Path] = {}
        if services.keeps_state:
            self._state = LastingState(services.data_dir, self._state_root)

    @functools.cached_property
    def _keeper(self) -> "Keeper":
        from hookfold.host.api.undo import Keeper  # Only a host that lists `undo` needs it.

        return Keeper(self._services)

    def _state_root(self, plugin: LoadedPlugin) -> Path:
        """Return the project under which this plugin's `api.state` is kept for the calling session."""
        if plugin.listed.listing.author == "project":  # such a plugin stays with its project when a session moves
            return self._services.cwd
        return self.state_roots.get(calling_session.get() or "", self._services.cwd)

    def why_unusable(self) -> list[str]:
        """Return what is wrong with the files of `api.store` and `api.state`, if anything is."""
        stores = [store for store in (self._store, self._state) if isinstance(store, Store)]
        return [why for store in stores if (why := store.why_unusable())]

    def is_in_inventory(self, plugin: LoadedPlugin, method: str, e: dict[str, Any]) -> bool:
        """Return whether the plugin's source shows this call and, for `env`, this variable's name."""
        inventory = plugin.inventory
        variables = {"env.get": inventory.env_reads, "env.set": inventory.env_writes}.get(method)
        return method in inventory.calls and (variables is None or e.get("name") in variables)

    def authorise(self, plugin: LoadedPlugin, method: str, e: dict[str, Any]) -> None:
        """Raise Refused unless the plugin's grant allows the call.

        This is for calls that someone else performs, or nobody. The host's own file, process and HTTP cores make the
        same checks as they act, which leaves no gap between check and use.
        """
        grants = self._grants
        if method in ENGINE_CALLS:
            grants.engine_call(plugin, method)
        elif method.startswith("fs."):
            grants.path(plugin, e["path"], writing=method in _WRITES)
        elif method.startswith("hookfold."):
            grants.shipped(plugin)
        elif method.startswith("env."):
            grants.variable(plugin, e["name"])
        elif method == "process.run":
            grants.program(plugin, e["argv"])
        elif method == "http.fetch":
            grants.host(plugin, *web.host_and_port(e["url"]))

    async def perform(
        self, plugin: LoadedPlugin, method: str, e: dict[str, Any], turn: _TakeTurn, hooked: DispatchState
    ) -> object:
        """Perform a call that was made during the dispatch `hooked`, and return its event's result.

        One that takes descriptors waits for a `turn` first. In shadow, or in a host that may not act, a write or a
        notice is only logged.
        """
        if (plugin.is_shadow or not self._services.may_act) and (method in _WRITES or spec_of(method).is_notice):
            self.authorise(plugin, method, e)
            what = f"{e['path']}, {len(e['text']):,} characters" if method in _WRITES else e.get("text") or ""
            self._services.log(plugin, f"{method} was not made: {what}")
            return {"value": None}
        if plugin.is_shadow and method in _REACH_OUTSIDE and not plugin.listed.has_real_api:
            self.authorise(plugin, method, e)
            raise ApiFailure(f"in shadow, it needs `real_api = true` under [plugin.{plugin.name}]")
        if method in _UNDO:
            self.authorise(plugin, method, e)
            return {"value": await self._keeper.perform(plugin, method, e, hooked)}
        if (core := self._services.cores.get(method)) is not None:
            self.authorise(plugin, method, e)
            self._services.require_open()
            result = core(e)
            return await result if inspect.isawaitable(result) else result
        if (turns := plugin.budget.turns.get(method.partition(".")[0])) is None:
            return {"value": await self._perform_own(plugin, method, e)}
        async with turn(turns):
            return {"value": await self._perform_own(plugin, method, e)}

    async def _perform_own(self, plugin: LoadedPlugin, method: str, e: dict[str, Any]) -> object:
        """Perform a call for which the embedder has no core, and return its value."""
        services, grants = self._services, self._grants
        noun, _, verb = method.partition(".")
        timeout_ms = DEFAULT_TIMEOUT_MS if e.get("timeout_ms") is None else e["timeout_ms"]
        if noun in ("state", "store"):
            table = self._state if noun == "state" else self._store
            return await table.perform(plugin, verb, e)
        if noun == "fs":
            return await in_thread(files.perform, grants, plugin, verb, e)
        if noun == "http":
            return await web.fetch(e, timeout_ms, plugin.limits, lambda host, port: grants.host(plugin, host, port))
        if noun == "process":
            return await self._run(plugin, e, timeout_ms)
        if method == "clock.now":
            return services.clock.now_ms()
        if method == "clock.sleep":
            await services.clock.sleep(e["ms"])
            return None
        self.authorise(plugin, method, e)
        if method == "hookfold.links":
            return await in_thread(links.resolve, e)
        if method == "env.get":
            return plugin.environment.get(e["name"], os.environ.get(e["name"]))
        if method == "env.set":
            plugin.environment[e["name"]] = e["value"]
        elif spec_of(method).is_notice:  # a guard must not fail because its embedder shows no toasts
            services.log(plugin, f"{method}: {e.get('text') or ''}")
        else:
            raise ApiFailure("the embedder does not serve it")
        return None

    async def _run(self, plugin: LoadedPlugin, e: dict[str, Any], timeout_ms: float) -> dict[str, Any]:
        program = self._grants.program(plugin, e["argv"])
        inherited = (*_BASE_ENVIRONMENT, *plugin.grant.held.env)
        environment = {name: os.environ[name] for name in inherited if name in os.environ} | plugin.environment
        max_bytes = plugin.limits.value_bytes // 4
        child = ChildProcess(
            [program, *e["argv"][1:]],
            cwd=self._services.cwd / (e.get("cwd") or "."),
            environment=environment,
            stdin=(e.get("stdin") or "").encode(),
            max_bytes=max_bytes,
        )
        with contextlib.closing(child):
            try:
                ran = await child.finish(timeout_ms)
            except TooMuchOutput:
                why = f"its output is over {max_bytes:,} bytes, a quarter of the limit value_mb; it was killed"
                raise ApiFailure(why) from None
        assert ran is not None  # nothing pauses it
        return ran._asdict()

    def close(self) -> None:
        self._store.close()
        self._state.close()
