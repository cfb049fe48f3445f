"""Records the tool calls that the service refuses by itself, because something that is listed is not in force."""

import contextlib
import os
from pathlib import Path

from hookfold.host.base.errors import HookfoldError
from hookfold.host.base.folders import as_text
from hookfold.host.census.log import Census
from hookfold.host.config.arguments import Arguments
from hookfold.host.config.config import Config
from hookfold.host.dispatch.tool_run import summary_of
from hookfold.host.runtime.host import internals_of
from hookfold.host.runtime.running import open_census
from hookfold.host.service.incoming import Incoming
from hookfold.host.service.projects import Project


def record(incoming: Incoming, project: Project, cause: str) -> None:
    _write(internals_of(project.host).census, incoming, cause)


async def record_without_host(incoming: Incoming, cause: str) -> None:
    """Record a call in a run of its own. The user's file cannot say what to keep, so no summary is kept."""
    if incoming.message.kind != "before":
        return
    with contextlib.suppress(HookfoldError, OSError):  # The refusal itself names the fault.
        try:
            config = Config(Arguments())
        except HookfoldError:
            config = Config(Arguments(managed=Path(os.devnull)))
        async with open_census(config, None) as census:
            census.open(config.digest(), config.census.labels, is_simulated=False)
            _write(census, incoming, cause)
            census.close()


def _write(census: Census, incoming: Incoming, cause: str) -> None:
    message = incoming.message
    if message.kind != "before":
        return
    e = message.calls[0]
    about = {"refusal": census.reason(cause), "summary": summary_of(e) if census.keeps_summaries else None}
    census.note(
        "dispatch",
        "tool.call refused before any hook heard it; core did not run",
        dispatch=f"{census.run}-unjudged-{census.seq}",
        event="tool.call",
        session=message.session,
        origin={"plugin": "client", "tier": "core", "surface": incoming.dialect.NAME},
        tool=e["tool"],
        tool_use_id=e.get("tool_use_id"),
        core_ran=False,
        refused=True,
        total_ms=0.0,
        not_run=[],
        refused_by="engine",
        verdict="refused",
        project=as_text(incoming.session.root_for(message)),
        **{name: text for name, text in about.items() if text is not None},
    )
