"""What stands when a hook gives no answer. The worker, the host and command hooks all ask here."""

from enum import Enum, auto
from typing import Any, Literal

from hookfold.protocol.events import STRICTNESS, EventSpec

Outcome = Literal["passed", "returned", "skipped", "kept", "expired", "caught", "rejected"]
FailureKind = Literal["throw", "timeout", "re-entry"]


class Ground(Enum):
    """Why there is no answer."""

    FAILED = auto()
    #: An error came up from beneath it.
    CORE_RAISED = auto()
    #: Its own call led to this dispatch.
    OWN_REENTRY = auto()
    #: So did its call, but another plugin raised this one.
    FOREIGN_REENTRY = auto()


class Verdict(Enum):
    #: What its last `next` gave; or, if it made none, the chain runs without it.
    BENEATH = auto()
    REFUSE = auto()
    #: The caller gets `HookFailed`.
    RAISE = auto()


def verdict(spec: EventSpec, is_closed: bool, ground: Ground) -> Verdict:
    """For a hook with no handler, or whose handler gave no answer either."""
    if not is_closed or ground in (Ground.CORE_RAISED, Ground.OWN_REENTRY):
        return Verdict.BENEATH
    return Verdict.REFUSE if spec.refusal else Verdict.RAISE


def reentry(plugin: str, origin_plugin: str, origin_tier: str) -> Ground:
    return Ground.OWN_REENTRY if origin_tier == "core" or origin_plugin == plugin else Ground.FOREIGN_REENTRY


def outcome(stands: Verdict, kind: FailureKind, *, called: bool, raised: bool = False) -> Outcome:
    """`called`: the hook had called `next`. `raised`: what is beneath gave an error."""
    if stands is not Verdict.BENEATH:
        return "caught"
    if kind == "timeout":
        return "expired"
    return "skipped" if not called else "rejected" if raised else "kept"


def went_on_unjudged(
    spec: EventSpec, is_closed: bool, settled: Outcome, kind: FailureKind | None, called: bool
) -> bool:
    """Whether a gating event went beneath a hook that had failed: the census's `failed_open`."""
    if not spec.refusal or kind == "re-entry":
        return False
    if settled == "rejected":  # an error or an abort came afterwards
        return bool(kind) and called and verdict(spec, is_closed, Ground.FAILED) is Verdict.BENEATH
    return settled in ("skipped", "kept", "expired")


def has_acted(spec: EventSpec, core_ran: bool) -> bool:
    return core_ran and not spec.decides


def reason(who: str, why: str) -> str:
    return f"{who} failed closed: {why}"


def refusal(spec: EventSpec, why: str, *, acted: bool) -> dict[str, Any]:
    return spec.refuse(f"{why} (the action had already run, and its result is withheld)" if acted else why)


def consequence(settled: Outcome, *, called: bool, by_handler: bool = False) -> str:
    """In the census's words."""
    if settled == "caught":
        return "caught; its handler answered" if by_handler else "caught; it failed closed"
    if settled == "rejected":
        return "rejected; no result came from beneath it"
    return "kept; the result of its last next() stands" if called else "skipped; what is below it ran in its place"


def only_tightens(spec: EventSpec, tier: str, may_approve: bool) -> bool:
    return spec.users_only_tighten and tier == "user" and not may_approve


def loosens(answer: Any, beneath: Any) -> bool:
    """With no decision from beneath, only a denial is sure not to."""
    return STRICTNESS[answer["decision"]] < STRICTNESS["deny" if beneath is None else beneath["decision"]]
