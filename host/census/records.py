"""The census's format, as in `docs/reference/census-format.md`. A breaking change needs a new `VERSION`."""

from datetime import datetime
from typing import Any, Literal

import msgspec

VERSION = 1
#: The one reason in `not_run` that does not mean a guard was left out.
MISSED = "its matcher missed"
MAX_REFUSAL = 300
MAX_SUMMARY = 200

#: How a tool call ended: the tool ran; a plugin or hookfold stopped it; the person or the agent's own rules did; or it
#: was let through, and the CLI never said what came of it.
CallVerdict = Literal["ran", "refused", "declined", "unknown"]


class NotRun(msgspec.Struct, frozen=True, gc=False):
    """A hook on a dispatch's event that did not run in it, and why."""

    plugin: str
    hook: str
    tier: str
    reason: str


class EarlierRun(msgspec.Struct, frozen=True, omit_defaults=True):
    """A run that opened earlier in the same file. `after` is the run and the `seq` of the record before its `open`."""

    run: str
    after: tuple[str, int] | None = None


class CensusRecord(msgspec.Struct, omit_defaults=True, gc=False):
    """What every record has. The rarer kinds are written as plain maps."""

    v: int
    time: datetime
    run: str
    seq: int
    kind: str
    msg: str


class SettleRecord(CensusRecord):
    """How one run of one hook ended."""

    dispatch: str
    plugin: str
    hook: str
    tier: str
    event: str
    outcome: str
    refused: bool
    self_ms: float
    total_ms: float
    budget_ms: float
    session: str | None = None
    tool_use_id: str | None = None
    reason: str | None = None
    failed_open: bool = False
    shadow: bool = False
    would: str | None = None
    refusal: str | None = None
    summary: str | None = None


class DispatchRecord(CensusRecord):
    """How one dispatch ended. It is written after its hooks' settles."""

    dispatch: str
    event: str
    session: str | None
    origin: dict[str, str]
    tool: str | None
    tool_use_id: str | None
    core_ran: bool
    refused: bool
    total_ms: float
    not_run: list[NotRun] | msgspec.Raw
    error: str | None = None
    parent: str | None = None
    refused_by: str | None = None
    refusal: str | None = None
    asked_by: str | None = None
    rewritten_by: list[str] | None = None
    result_rewritten_by: list[str] | None = None
    overridden: list[str] | None = None
    allowed_once: list[str] | None = None
    verdict: CallVerdict | None = None
    summary: str | None = None
    asked_for: str | None = None
    spare: bool = False
    project: str | None = None
    input: Any = None
    result: Any = None
    cwd: str | None = None
    root: str | None = None


def traceback_text(record: dict[str, Any]) -> str:
    """Return a `failure` record as text: what failed, and then the plugin's own frames, innermost last."""
    return "\n  ".join([record["msg"], *record.get("traceback", ())])
