"""Who may hear a dispatch, given who raised it and which `api` calls led to it."""

from hookfold.host.dispatch.chain import Link
from hookfold.host.dispatch.request import Request
from hookfold.protocol.events import MANAGED, EventSpec
from hookfold.protocol.messages import Mark
from hookfold.protocol.verdict import FailureCause


def why_hidden(link: Link, spec: EventSpec, request: Request) -> str | None:
    """Return why this link does not hear the request, in the census's words, or None if it does."""
    plugin, caller = link.plugin, request.charged_plugin
    if request.audience is not None and plugin not in request.audience.plugins:
        return request.audience.why_not
    if request.cause.priming and spec.is_notice and plugin.tier == "user" and caller is not plugin:
        return "the caller was receiving session.start again"  # a broken hook here would keep it from being primed
    if plugin.is_down and link.fail != "closed":
        return f"its plugin is {plugin.info().state}"
    by_shadow = caller is not None and caller.is_shadow
    return why_unheard(link, spec, request.origin.plugin, request.origin.tier, by_shadow)


def why_unheard(
    link: Link, spec: EventSpec, origin_plugin: str, origin_tier: str, by_shadow: bool = False
) -> str | None:
    """Return why this link may not hear what that origin raises, or None if it may."""
    plugin = link.plugin
    if by_shadow and not (plugin.is_shadow or plugin.listed.is_managed):  # but policy binds a shadow too
        return "only the managed tiers hear what a shadow raises"
    if plugin.tier != "user" or origin_tier == "core":
        return None
    if origin_tier in MANAGED:
        return "the user tier does not hear what a managed plugin raises"
    if spec.is_private and origin_plugin != plugin.name and not plugin.grant.held.intercept:
        return "it needs `intercept = true` to hear another plugin's call"
    return None


def reentry(link: Link, request: Request) -> Mark | None:
    """Mark a link whose own `api` call has led to this request.

    The re-entry is the hook's own only if no other plugin had a part in the calls that have led back to it.
    """
    hooks, origin = request.cause.hooks, request.origin
    if not (times := hooks.count(link.key)):
        return None
    callers = {name for name, _ in hooks[hooks.index(link.key) :]}
    is_own = callers == {link.plugin.name} and (origin.tier == "core" or origin.plugin == link.plugin.name)
    return Mark(FailureCause.OWN_REENTRY if is_own else FailureCause.FOREIGN_REENTRY, is_first=times == 1)
