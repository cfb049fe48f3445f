"""Performs `api.hookfold.keep` and `api.hookfold.conclude`, by which `undo@builtin` has the host keep files.

The plugin says what to watch. The host holds the store, since a worker can open no file, and it also ends a call whose
hooks were cancelled: a command that the person interrupts is the one that they most want undone.
"""

import contextlib
import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import anyio

from hookfold.host.base.api_errors import ApiFailure
from hookfold.host.base.errors import HostClosed
from hookfold.host.base.threads import in_thread
from hookfold.host.census.masking import masked
from hookfold.host.census.writer import rotated
from hookfold.host.dispatch.state import DispatchState
from hookfold.host.pool.loaded import LoadedPlugin
from hookfold.host.pool.services import Services
from hookfold.host.undo import journal, losses, snapshot
from hookfold.host.undo.store import Call, UndoStore, delete_unused_stores, end_mark, open_store, place_of
from hookfold.host.undo.versions import UndoError
from hookfold.protocol.data import decode

T = TypeVar("T")

_AUTHORS = ("managed", "embedder", "user", "project")
_MAX_SUMMARY = 200
_MAX_REMEMBERED = 1_000
#: The pause between two batches of the first snapshot, in which a call can take the store's lock.
_PAUSE_SECONDS = 0.02


class Keeper:
    """Keeps the files of one host's project. `Nouns` makes it when it is first needed, for the host's life."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._root = os.fsencode(os.path.realpath(services.cwd))
        self._place = place_of(services.data_dir, self._root)
        own = [services.data_dir, *(path for writer in services.census.writers for path in rotated(writer.path))]
        inside = (os.path.relpath(os.fsencode(os.path.realpath(path)), self._root) for path in own)
        self._excluded = [path for path in inside if not path.startswith(b"../")]
        #: The options of the plugin that last called.
        self._options: dict[str, Any] = {}
        self._home = b"/"
        #: By key, the open calls' sessions; and the keys of those that subagents made.
        self._open: dict[str, str | None] = {}
        self._of_subagents: set[str] = set()
        #: The notices that wait for their session's next call of `conclude`, and those that are given only once.
        self._untold: list[tuple[str | None, str]] = []
        self._told: set[tuple[str | None, str]] = set()
        self._is_tending = False

    async def perform(self, plugin: LoadedPlugin, method: str, e: dict[str, Any], hooked: DispatchState) -> object:
        """Perform a call that a hook made during the dispatch `hooked`."""
        if not self._services.may_act or plugin is not _acting_copy(plugin, hooked):
            return {"too_large": "", "notices": []}
        self._options = decode(plugin.listed.options)
        self._home = os.fsencode(hooked.chain.config.home)
        too_large = None
        try:
            if method == "hookfold.keep":
                too_large = await self._keep(e, hooked)
            else:
                await self._conclude(hooked)
        except UndoError as error:
            raise ApiFailure(str(error)) from None
        session = hooked.request.session
        notices = [text for whose, text in self._untold if whose == session]
        self._untold = [pair for pair in self._untold if pair[0] != session][-_MAX_REMEMBERED:]
        return {"too_large": too_large or "", "notices": notices}

    def _key(self, hooked: DispatchState, call_dispatch: str | None) -> str:
        """Return a call's key. Behind a CLI that is its id, which all the files of one patch share."""
        if self._services.keeps_state and (tool_use_id := hooked.e.data.get("tool_use_id")):
            return f"{hooked.request.session} {tool_use_id}"
        return call_dispatch or ""

    async def _keep(self, e: dict[str, Any], hooked: DispatchState) -> str | None:
        """Open the call that `tool.check` is about. On any other event, take a snapshot in the background."""
        if not hooked.spec.guards_tool:
            self._tend(refreshes=True)
            return None
        session, call_dispatch = hooked.request.session, hooked.request.cause.dispatch
        key = self._key(hooked, call_dispatch)
        if call_dispatch is None and key not in self._open:  # Somebody only asks, and no tool follows.
            return None
        self._open[key] = session
        if hooked.e.data.get("agent_id"):
            self._of_subagents.add(key)
        if call_dispatch is not None:
            self._services.endings[call_dispatch] = partial(self._end_unreported, key)
        named = [journal.Named(os.fsencode(path), *flags) for path, *flags in e["paths"]]

        def begin(store: UndoStore) -> journal.Begun:
            call = store.new_call(session, hooked.e.data["tool"][:200], masked(e["summary"], _MAX_SUMMARY))
            call.is_open, call.key, call.owner, call.began = True, key, os.getpid(), time.time()
            call.may_change_all = e["anything"]
            return journal.begin(store, call, named, self._home)

        begun = await self._in_store(begin)
        if begun.why_no_scan:
            what = "only the files that a call names are kept in this project"
            self._tell_once(session, f"{what}, since {begun.why_no_scan}. What a script changes cannot be undone.")
        if begun.pending:
            self._tend()
            what = f"its first snapshot has {begun.pending:,} files to go"
            self._untold.append((session, f"{what}. Until then, what a script does to those cannot be undone."))
        return losses.some_of(begun.too_large)

    async def _conclude(self, hooked: DispatchState) -> None:
        """End the call that `tool.call` is about. On any other event, end those that a CLI has left open."""
        if hooked.spec.runs_tool:
            self._services.endings.pop(hooked.id, None)
            await self._end({self._key(hooked, hooked.id)}, hooked.core_ran, hooked)
        elif self._services.keeps_state:
            keys = {key for key, session in self._open.items() if session == hooked.request.session}
            await self._end(keys - self._of_subagents, True, None)

    def _end_unreported(self, key: str, ended: DispatchState) -> None:
        async def end() -> None:
            try:
                await self._end({key}, ended.core_ran, ended, is_cut_short=True)
            except UndoError as error:
                self._untold.append((ended.request.session, f"a call that was cut short cannot be undone: {error}"))

        if not self._services.is_closed():
            self._services.spawn(end)

    async def _end(
        self, keys: set[str], has_run: bool, dispatch: DispatchState | None, *, is_cut_short: bool = False
    ) -> None:
        if not (keys := keys & self._open.keys()):
            return
        for key in keys:
            del self._open[key]
        self._of_subagents -= keys

        def end(store: UndoStore) -> tuple[list[Call], int]:
            calls = journal.end(store, keys, has_run=has_run, is_on_time=dispatch is not None and not is_cut_short)
            journal.prune(store)
            return calls, any(call.may_change_all for call in calls) and snapshot.pending_files(store)

        try:
            calls, pending = await self._in_store(end)
        except UndoError:
            for key in keys:  # The next to open the store closes these calls, as of now.
                with contextlib.suppress(OSError):
                    end_mark(self._place, key).touch(0o600)
            raise
        if pending:
            self._tend()
        await self._report(calls, dispatch)

    async def _report(self, calls: list[Call], dispatch: DispatchState | None) -> None:
        """Queue the notices of calls that have ended, and write their records."""
        for call in calls:
            if call.changes or call.unkept:
                notices = await in_thread(losses.notices, self._root, call)
                self._untold += [(call.session, text) for text in notices]
            if call.changes:
                self._record(call, dispatch)

    def _record(self, call: Call, dispatch: DispatchState | None) -> None:
        tool_use_id = call.key.rpartition(" ")[2] if dispatch is None else dispatch.e.data.get("tool_use_id")
        self._services.census.note(
            "kept",
            f"undo kept what a {call.tool} call changed, as {call.id}",
            dispatch=dispatch and dispatch.id,
            session=call.session,
            tool_use_id=tool_use_id,
            id=call.id,
        )

    def _tell_once(self, session: str | None, text: str) -> None:
        if (session, text) not in self._told:
            if len(self._told) > _MAX_REMEMBERED:
                self._told.clear()
            self._told.add((session, text))
            self._untold.append((session, text))

    def _tend(self, *, refreshes: bool = False) -> None:
        """Keep the snapshot's pending files in the background, after a scan if `refreshes`."""

        async def tend() -> None:
            try:
                with contextlib.suppress(UndoError, HostClosed):  # The next call meets the same fault, and tells of it.
                    if refreshes:
                        await in_thread(delete_unused_stores, self._services.data_dir)
                        await self._in_store(lambda store: journal.refresh(store, self._home))
                    while await self._in_store(snapshot.fill):
                        await anyio.sleep(_PAUSE_SECONDS)
                    await self._in_store(journal.prune)
            finally:
                self._is_tending = False

        if not self._is_tending:
            self._is_tending = True
            self._services.spawn(tend)

    async def _in_store(self, work: Callable[[UndoStore], T]) -> T:
        def run() -> tuple[T, list[Call]]:
            with open_store(self._place, self._root) as store:
                store.facts.max_mb, store.facts.days = self._options["max_mb"], self._options["days"]
                store.facts.excluded = self._excluded
                return work(store), store.orphans

        result, orphans = await in_thread(run)
        await self._report(orphans, None)
        return result


def _acting_copy(plugin: LoadedPlugin, hooked: DispatchState) -> LoadedPlugin | None:
    """Return the copy that keeps files, if several files list the plugin. So a project cannot shrink the store."""
    copies = [one for one in hooked.chain.plugins if one.listed.listing.path == plugin.listed.listing.path]
    enforcing = (one for one in copies if not one.is_shadow)
    return min(enforcing, key=lambda one: _AUTHORS.index(one.listed.listing.author), default=None)
