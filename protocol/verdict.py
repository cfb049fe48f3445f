"""What stands when a hook gives no answer. The worker, the host and command hooks all ask here.

The verdict depends on the event, on the hook's `fail=`, and on whose doing the failure was. The idea is that a hook may
be passed over for its own fault, but nobody else may get an action past it by making it fail.
"""

from enum import Enum, auto
from typing import Any, Literal

from hookfold.protocol.events import STRICTNESS, EventSpec

Outcome = Literal["passed", "returned", "skipped", "kept", "expired", "caught", "rejected"]
FailureKind = Literal["throw", "timeout", "re-entry"]
#: A hook's `fail=` or else its plugin's default, or None if neither is given. One that is "open" is an observer.
Fail = Literal["open", "closed"] | None


class FailureCause(Enum):
    """Whose doing it is that a hook gave no answer."""

    #: It raised, overran, spun, returned the wrong shape, used up its own budget, or was blamed for a lost worker.
    OWN_FAULT = auto()
    #: A neighbour, load, a worker lost by no fault of its own, or another plugin's part in its calls got in its way.
    HINDERED = auto()
    #: An error came up from beneath it.
    CORE_RAISED = auto()
    #: Its own call led to this dispatch.
    OWN_REENTRY = auto()
    #: Its own call led to this dispatch, but by way of another plugin.
    FOREIGN_REENTRY = auto()


class Verdict(Enum):
    """What stands in place of a failed hook's answer."""

    #: The result of its last `next` stands; or, if it made none, the chain runs without it.
    BENEATH = auto()
    #: hookfold refuses the event on its behalf.
    REFUSE = auto()
    #: The caller gets `HookFailed`.
    RAISE = auto()


def verdict(spec: EventSpec, fail: Fail, failure_cause: FailureCause) -> Verdict:
    """Return what stands for a hook that failed, and whose handler, if it has one, gave no answer either.

    With no `fail=`, a hook is passed over for its own fault. It is not if it was hindered on an event that can be
    refused, streams or has an effect, nor if another plugin re-entered it on an event that guards a tool.
    """
    if fail == "open" or spec.refusal_prolongs or failure_cause in (FailureCause.CORE_RAISED, FailureCause.OWN_REENTRY):
        return Verdict.BENEATH
    if fail is None:
        if failure_cause is FailureCause.HINDERED:
            must_answer = bool(spec.refusal or spec.streams or spec.side_effect)
        else:
            must_answer = failure_cause is FailureCause.FOREIGN_REENTRY and spec.guards_tool
        if not must_answer:
            return Verdict.BENEATH
    return Verdict.REFUSE if spec.refusal else Verdict.RAISE


def outcome(stands: Verdict, kind: FailureKind, *, called: bool, raised: bool = False) -> Outcome:
    """Return a failed hook's outcome, for the trace and the census.

    `called` says that the hook had called `next`, and `raised` that what is beneath it gave an error.
    """
    if stands is not Verdict.BENEATH:
        return "caught"
    if kind == "timeout":
        return "expired"
    if not called:
        return "skipped"
    return "rejected" if raised else "kept"


def went_on_unjudged(
    spec: EventSpec, fail: Fail, failure_cause: FailureCause | None, settled: Outcome, called: bool
) -> bool:
    """Return whether a gating event went on beneath a hook that had failed: the census's `failed_open`."""
    if not spec.refusal:
        return False
    if failure_cause in (FailureCause.CORE_RAISED, FailureCause.OWN_REENTRY, FailureCause.FOREIGN_REENTRY):
        return False
    if settled == "rejected":  # an error or an abort came afterwards
        return failure_cause is not None and called and verdict(spec, fail, failure_cause) is Verdict.BENEATH
    return settled in ("skipped", "kept", "expired")


def has_acted(spec: EventSpec, core_ran: bool) -> bool:
    """Return whether the event has taken effect. Where core only decides, running it has none."""
    return core_ran and not spec.decides


def reason(who: str, fail: Fail, why: str) -> str:
    """Return the text of a refusal that hookfold makes for the plugin `who`."""
    return f"{who} {'failed closed' if fail == 'closed' else 'could not give its verdict'}: {why}"


def refusal(spec: EventSpec, why: str, *, acted: bool) -> dict[str, Any]:
    """Return the result that refuses the event, with a warning if the action has already run."""
    return spec.refuse(f"{why} (the action had already run, and its result is withheld)" if acted else why)


def consequence(settled: Outcome, *, called: bool, fail: Fail, by_handler: bool = False) -> str:
    """Return what came of a hook's failure, in the words that the census uses."""
    if settled == "caught":
        refused = "it failed closed" if fail == "closed" else "the fault was not its own, so it is not passed over"
        return f"caught; {'its handler answered' if by_handler else refused}"
    if settled == "rejected":
        return "rejected; no result came from beneath it"
    return "kept; the result of its last next() stands" if called else "skipped; what is below it ran in its place"


def only_tightens(spec: EventSpec, tier: str, may_approve: bool) -> bool:
    """Return whether a hook in this tier may only make the decision stricter."""
    return spec.users_only_tighten and tier == "user" and not may_approve


def must_consult(spec: EventSpec, answer: Any) -> bool:
    """Return whether this answer stands only if nothing beneath it denies."""
    return spec.ask_yields_to_denial and answer["decision"] == "ask"


def loosens(answer: Any, beneath: Any) -> bool:
    """Return whether the answer is less strict than the decision beneath. If there is none, only a denial is not."""
    return STRICTNESS[answer["decision"]] < STRICTNESS["deny" if beneath is None else beneath["decision"]]
