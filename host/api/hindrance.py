"""Whether the answer to an `api` call is another's doing. A hook that then fails is not at fault."""

from hookfold.host.base.api_errors import Hindered, is_shortage
from hookfold.host.base.errors import HookFailed
from hookfold.host.base.values import Answer, Value, failure_cause_of
from hookfold.protocol.events import EventSpec
from hookfold.protocol.verdict import FailureCause

#: The outcomes of a hook that let what is beneath it stand.
_HANDS_OFF = frozenset({"passed", "skipped", "kept", "expired", "rejected"})


def hindrance(caller: str, hooked_spec: EventSpec, spec: EventSpec, answer: Answer) -> str | None:
    """Return what, other than the caller, made this answer what it is, or None if nothing did.

    `hooked_spec` is the event that the calling hook is hearing, and `spec` is its call's.
    """
    failure_cause = failure_cause_of(answer.value)
    if failure_cause is FailureCause.FOREIGN_REENTRY and hooked_spec.is_notice:
        # Otherwise a hook on a guard's notice that tried to get round that guard would break the notice too.
        return None
    if failure_cause is FailureCause.HINDERED or isinstance(answer.error, Hindered) or is_shortage(answer.error):
        return f"api.{spec.name} failed through no fault of its own"
    if spec.is_notice and answer.value is not None and spec.refusal_in(answer.value.data) is None:
        return None  # a notice that was accepted has no result to mislead its caller
    for entry, beneath in zip(answer.trace, [*answer.trace[1:], None], strict=False):
        if entry.tier == "core" or entry.plugin == caller:
            continue
        is_rewrite = beneath is not None and _differ(entry._received, beneath._received)
        if entry.outcome not in _HANDS_OFF or is_rewrite or isinstance(answer.error, HookFailed):
            return f"{entry.plugin} had a hand in its api.{spec.name}"
    return None


def _differ(given: Value | None, passed: Value | None) -> bool:
    """Return whether a hook may have rewritten the event. A value too large for the trace counts as changed."""
    return given is None or passed is None or given.blob != passed.blob
