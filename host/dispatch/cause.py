"""What the `api` calls that led to a dispatch mean for who may hear it."""

from hookfold.host.base.values import Cause
from hookfold.host.dispatch.chain import Link
from hookfold.protocol.events import EventSpec
from hookfold.protocol.messages import Mark
from hookfold.protocol.verdict import FailureCause


def why_unheard(
    link: Link, spec: EventSpec, origin_plugin: str, origin_tier: str, by_shadow: bool = False
) -> str | None:
    plugin = link.plugin
    if by_shadow and not (plugin.is_shadow or plugin.listed.is_managed):  # but policy binds a shadow too
        return "only the managed tiers hear what a shadow raises"
    if plugin.tier != "user" or origin_tier == "core":
        return None
    if origin_tier in ("prepend", "append"):
        return "the user tier does not hear what a managed plugin raises"
    if spec.is_private and origin_plugin != plugin.name and not plugin.grant.held.intercept:
        return "it needs `intercept = true` to hear another plugin's call"
    return None


def reentry(link: Link, cause: Cause, origin_plugin: str, origin_tier: str) -> Mark | None:
    """It is the hook's own only if no other plugin had a part in the calls that have led back to it."""
    if not (times := cause.hooks.count(link.key)):
        return None
    callers = {name for name, _ in cause.hooks[cause.hooks.index(link.key) :]}
    is_own = callers == {link.plugin.name} and (origin_tier == "core" or origin_plugin == link.plugin.name)
    return Mark(FailureCause.OWN_REENTRY if is_own else FailureCause.FOREIGN_REENTRY, is_first=times == 1)
