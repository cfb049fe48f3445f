"""Compares and merges decisions (allow, ask or deny), where several hooks each give one."""

from collections.abc import Iterable, Mapping
from typing import Any

from hookfold.protocol.events import STRICTNESS

#: The result of `tool.check`, or of a `classic.<Name>` event.
Decision = dict[str, Any]


def strictness(decision: Mapping[str, Any]) -> int:
    """Return a number that is higher for a stricter decision. No decision counts as allow."""
    return STRICTNESS[decision.get("decision") or "allow"]


def with_reason_of(decision: Mapping[str, Any], other: Mapping[str, Any]) -> Decision:
    """Return the decision with the other's reason in place of its own, or with no reason if the other has none."""
    rest = {key: value for key, value in decision.items() if key != "reason"}
    return rest | ({"reason": other["reason"]} if other.get("reason") else {})


def is_final(decision: Mapping[str, Any]) -> bool:
    """Return whether the decision denies the action or stops the agent."""
    return decision.get("decision") == "deny" or decision.get("stop") is not None


def merge(decisions: Iterable[Mapping[str, Any]]) -> Decision:
    """Merge decisions into one.

    Deny beats ask, which beats allow, and the reasons of the winning kind are joined. All context and messages are
    kept, and a later rewrite replaces an earlier one.
    """
    merged: Decision = {}
    reasons: list[str] = []
    for decision in decisions:
        if word := decision.get("decision"):
            if STRICTNESS[word] > STRICTNESS.get(merged.get("decision", ""), -1):
                merged["decision"] = word
                reasons = []
            if word == merged["decision"] and decision.get("reason"):
                reasons.append(decision["reason"])
        for key in ("context", "messages"):
            if decision.get(key):
                merged[key] = [*merged.get(key, ()), *decision[key]]
        for key in ("updated_input", "updated_output", "stop"):
            if decision.get(key) is not None:
                merged[key] = decision[key]
    if reasons:
        merged["reason"] = "\n".join(dict.fromkeys(reasons))
    return merged
