"""Keeps the `user` tier away from what an organisation sets. It is an ordinary plugin, meant for `prepend`."""

from collections.abc import Awaitable

from hookfold.sandbox.types import Api, CoreError, Event, Next, On, Options, Result

MANAGED = ["prepend", "append"]
STRICTNESS = ["allow", "ask", "deny"]


def past_users(e: Event, next: Next) -> Awaitable[Event] | None:
    """Start a `next` that jumps over the `user` tier, or return None if this plugin may not jump."""
    try:
        return next.to(e, "append")
    except PermissionError:  # listed in a tier that may not jump
        return None


async def skip_users(api: Api, e: Event, next: Next) -> Result:
    jump = past_users(e, next)
    return await (next(e) if jump is None else jump)


def is_managed(tool: Event) -> bool:
    return (tool.get("provider") or {}).get("tier") in MANAGED


async def list_tools(api: Api, e: Event, next: Next) -> Result:
    """Users may add, hide and reword tools, but not the organisation's, and may not pass one off as theirs."""
    direct, through_users = past_users(e, next), next(e)
    if direct is None:
        return await through_users
    ours = await direct
    try:
        theirs = await through_users
    except CoreError:
        return ours
    if "deny" in ours or "deny" in theirs:
        return ours
    managed = {tool.name: tool for tool in ours.value if is_managed(tool)}
    listed = {tool.name: tool for tool in theirs.value if tool.name in managed or not is_managed(tool)}
    return {"value": list((listed | managed).values())}


def decided_beneath_users(e: Event, next: Next) -> tuple[Event, bool] | None:
    """Return the decision that came up to the `user` tier and whether an `append` hook made it, if the trace shows it.

    It does if this very event went down to core. An `append` hook that is run again has no core beneath it.
    """
    tiers = [link.tier for link in next.trace]
    if "core" not in tiers or any(link.tier == "prepend" and link.outcome != "passed" for link in next.trace):
        return None
    lower = [link for link in next.trace[: tiers.index("core") + 1] if link.tier not in ("prepend", "user")]
    if lower[0].received != e or lower[0].returned is None:
        return None
    return lower[0].returned, any(link.tier == "append" and link.outcome != "passed" for link in lower)


async def decide_without_users(e: Event, next: Next) -> tuple[Event, bool] | None:
    direct = past_users(e, next)
    if direct is None:
        return None
    decision = await direct
    return decision, any(link.tier == "append" and link.outcome != "passed" for link in next.trace)


async def check_tool(api: Api, e: Event, next: Next) -> Result:
    """Keep what no user's hook may loosen: a denial by a rule, an `append` hook's decision, and the ceiling."""
    verdict = await next(e)
    if verdict.decision != "deny" and any(link.tier == "user" and link.outcome != "passed" for link in next.trace):
        beneath = decided_beneath_users(e, next) or await decide_without_users(e, next)
        if beneath is not None:
            floor, is_managed_verdict = beneath
            is_stricter = STRICTNESS.index(floor.decision) > STRICTNESS.index(verdict.decision)
            if is_stricter and (is_managed_verdict or (floor.decision == "deny" and floor.get("rule") is not None)):
                verdict = floor
    if STRICTNESS.index(verdict.decision) < STRICTNESS.index(e.get("ceiling") or "allow"):
        return {"decision": e.ceiling}
    return verdict


def register(on: On, options: Options) -> None:
    on("classic.*", skip_users, fail="closed")
    on("prompt.section", skip_users, fail="closed")
    on("prompt.compose", skip_users, fail="closed")
    on("prompt.context", skip_users, fail="closed")
    on("settings.read", skip_users, fail="closed")
    on("tool.describe", {"provider": {"tier": MANAGED}}, skip_users, fail="closed")
    on("tool.list", list_tools, fail="closed")
    on("tool.check", check_tool, fail="closed")
