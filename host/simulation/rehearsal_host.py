"""A host for a rehearsal: one configuration, open on one project, with nothing that can act."""

import contextlib
import functools
import os
import tempfile
from collections.abc import AsyncIterator, Callable, Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from hookfold.host.base.api_errors import ApiFailure
from hookfold.host.base.errors import HookFailed, InvalidEvent
from hookfold.host.base.values import Json
from hookfold.host.config.arguments import Simulation
from hookfold.host.dispatch.lifts import Lifts
from hookfold.host.runtime.host import Host, internals_of
from hookfold.host.runtime.internals import InternalOptions
from hookfold.host.runtime.opening import open_host
from hookfold.host.simulation.playing import DRY_CORES, play
from hookfold.host.simulation.traffic import RecordedEvent, Skipped, Verdict
from hookfold.host.simulation.verdicts import verdict_of, without_plugins
from hookfold.protocol.catalogue import spec_of

NEEDS_REAL_API = "needs --real-api"
#: The calls that the present event's hooks were refused. A hook may swallow the error, so it is noted here.
_withheld: ContextVar[list[str]] = ContextVar("withheld")


def _withhold(method: str, e: Json) -> None:
    _withheld.get([]).append(method)
    raise ApiFailure(f"in a rehearsal, it {NEEDS_REAL_API}")


class RehearsalHost:
    """Gives verdicts on recorded events. `open_rehearsal_host` makes it, and it is good until that block ends."""

    def __init__(self, host: Host) -> None:
        self.host = host

    async def judge(self, recorded: RecordedEvent, lifts: Lifts | None = None) -> Verdict | Skipped:
        """Play an event and return its verdict. It is skipped if it is invalid, or a hook needed a withheld call."""
        withheld: list[str] = []
        _withheld.set(withheld)
        try:
            played = await play(self.host, recorded, lifts)
        except InvalidEvent as error:
            return Skipped(recorded.place, "damaged", str(error))
        if withheld:
            return Skipped(recorded.place, "not_rehearsed", f"a hook called api.{withheld[0]}, which {NEEDS_REAL_API}")
        if isinstance(failure := played.dispatch.answer.error, InvalidEvent):
            return Skipped(recorded.place, "damaged", str(failure))
        if failure is not None:
            failed = (entry.plugin for entry in reversed(played.dispatch.answer.trace) if entry.outcome == "rejected")
            why = str(failure) if isinstance(failure, HookFailed) else f"{type(failure).__name__}: {failure}"
            return Verdict("refused", next(failed, None), why)
        still_loaded = recorded.result_rewritten_by
        if still_loaded:
            loaded = {plugin.name for plugin in self.host.plugins if plugin.state == "loaded"}
            still_loaded = [name for name in still_loaded if name in loaded]
        return verdict_of(played, still_loaded)

    def recorded_verdict(self, recorded: RecordedEvent) -> Verdict:
        """Return the verdict that the traffic records, or else the one that core alone would have given."""
        return recorded.verdict or without_plugins(
            recorded, internals_of(self.host).spec(recorded.event) or spec_of(recorded.event)
        )


@contextlib.asynccontextmanager
async def open_rehearsal_host(
    options: Mapping[str, Any], root: str | None, *, real_api: bool, warn: Callable[[str], None]
) -> AsyncIterator[RehearsalHost]:
    """Open a host with these arguments of `open_host`. Hooks fail closed, as they do behind a CLI.

    Without `real_api`, plugins can neither run programs nor reach hosts.
    """
    outside = () if real_api else ("process.run", "http.fetch")
    cores = DRY_CORES | {method: functools.partial(_withhold, method) for method in outside}
    with tempfile.TemporaryDirectory(prefix="hookfold-") as folder:
        data_dir = Path(folder, "data")
        absent_root = None
        if root is not None and not os.path.isdir(root):  # a host needs a folder, but hooks judge paths as text
            warn(f"the project {root} is not on this machine, so plugins find none of its files")
            absent_root = Path(os.path.realpath(root))
            root = os.path.join(folder, "project")
            os.mkdir(root)
        simulation = Simulation(may_act=False, forgives_users=True)
        internal = InternalOptions(shown_root=absent_root, may_watch=False, simulation=simulation)
        async with open_host(
            **options, fail="closed", cores=cores, cwd=root, data_dir=data_dir, _internal=internal
        ) as host:
            for plugin in host.plugins:
                if plugin.mode == "shadow":
                    warn(f'{plugin.name} is in shadow, so it changes nothing here; rehearse it with mode = "enforce"')
            yield RehearsalHost(host)
