"""What stands when a hook gives no answer. The worker, the host and command hooks all ask here."""

from enum import Enum, auto
from typing import Any, Literal

from hookfold.protocol.events import STRICTNESS, EventSpec

Outcome = Literal["passed", "returned", "skipped", "kept", "expired", "caught", "rejected"]
FailureKind = Literal["throw", "timeout", "re-entry"]
#: As the hook said it. One that says "open" in so many words is an observer.
Fail = Literal["open", "closed"] | None


class FailureCause(Enum):
    """Why there is no answer."""

    #: It raised, overran, spun, returned the wrong shape or used up its own budget, or is quarantined for that.
    OWN_FAULT = auto()
    #: A neighbour, load, a lost worker or another plugin's part in one of its calls kept it from its verdict.
    HINDERED = auto()
    #: An error came up from beneath it.
    CORE_RAISED = auto()
    #: Its own call led to this dispatch.
    OWN_REENTRY = auto()
    #: So did its call, but by way of another plugin.
    FOREIGN_REENTRY = auto()


class Verdict(Enum):
    #: What its last `next` gave; or, if it made none, the chain runs without it.
    BENEATH = auto()
    REFUSE = auto()
    #: The caller gets `HookFailed`.
    RAISE = auto()


def verdict(spec: EventSpec, fail: Fail, failure_cause: FailureCause) -> Verdict:
    """Failing open covers a hook's own fault, and nothing else. For a hook whose handler, if any, gave no answer."""
    if fail == "open" or spec.refusal_prolongs or failure_cause in (FailureCause.CORE_RAISED, FailureCause.OWN_REENTRY):
        return Verdict.BENEATH
    if fail is None:
        matters = spec.refusal or spec.streams or spec.side_effect
        is_owed = (
            matters
            if failure_cause is FailureCause.HINDERED
            else failure_cause is FailureCause.FOREIGN_REENTRY and spec.guards_tool
        )
        if not is_owed:
            return Verdict.BENEATH
    return Verdict.REFUSE if spec.refusal else Verdict.RAISE


def outcome(stands: Verdict, kind: FailureKind, *, called: bool, raised: bool = False) -> Outcome:
    """`called`: the hook had called `next`. `raised`: what is beneath gave an error."""
    if stands is not Verdict.BENEATH:
        return "caught"
    if kind == "timeout":
        return "expired"
    return "skipped" if not called else "rejected" if raised else "kept"


def went_on_unjudged(
    spec: EventSpec, fail: Fail, failure_cause: FailureCause | None, settled: Outcome, called: bool
) -> bool:
    """Whether a gating event went beneath a hook that had failed: the census's `failed_open`."""
    if not spec.refusal or failure_cause in (
        FailureCause.CORE_RAISED,
        FailureCause.OWN_REENTRY,
        FailureCause.FOREIGN_REENTRY,
    ):
        return False
    if settled == "rejected":  # an error or an abort came afterwards
        return failure_cause is not None and called and verdict(spec, fail, failure_cause) is Verdict.BENEATH
    return settled in ("skipped", "kept", "expired")


def has_acted(spec: EventSpec, core_ran: bool) -> bool:
    return core_ran and not spec.decides


def reason(who: str, fail: Fail, why: str) -> str:
    return f"{who} {'failed closed' if fail == 'closed' else 'could not give its verdict'}: {why}"


def refusal(spec: EventSpec, why: str, *, acted: bool) -> dict[str, Any]:
    return spec.refuse(f"{why} (the action had already run, and its result is withheld)" if acted else why)


def consequence(settled: Outcome, *, called: bool, fail: Fail, by_handler: bool = False) -> str:
    """In the census's words."""
    if settled == "caught":
        refused = "it failed closed" if fail == "closed" else "the fault was not its own, so it is not passed over"
        return f"caught; {'its handler answered' if by_handler else refused}"
    if settled == "rejected":
        return "rejected; no result came from beneath it"
    return "kept; the result of its last next() stands" if called else "skipped; what is below it ran in its place"


def only_tightens(spec: EventSpec, tier: str, may_approve: bool) -> bool:
    return spec.users_only_tighten and tier == "user" and not may_approve


def must_consult(spec: EventSpec, answer: Any) -> bool:
    """Whether this answer stands only if nothing beneath it denies."""
    return spec.ask_yields_to_denial and answer["decision"] == "ask"


def loosens(answer: Any, beneath: Any) -> bool:
    """With no decision from beneath, only a denial is sure not to."""
    return STRICTNESS[answer["decision"]] < STRICTNESS["deny" if beneath is None else beneath["decision"]]
