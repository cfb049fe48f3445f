"""What the `api` calls that led to a dispatch mean for who may hear it."""

from typing import Literal

from hookfold.host.base.values import Cause
from hookfold.host.dispatch.chain import Link
from hookfold.protocol.events import EventSpec

Mark = Literal["hidden", "re-entry", "re-entry-again"]


def why_unheard(link: Link, spec: EventSpec, origin_plugin: str, origin_tier: str) -> str | None:
    plugin = link.plugin
    if plugin.tier != "user" or origin_tier == "core":
        return None
    if origin_tier in ("prepend", "append"):
        return "the user tier does not hear what a managed plugin raises"
    if spec.is_private and origin_plugin != plugin.name and not plugin.grant.intercept:
        return "it needs `intercept = true` to hear another plugin's call"
    return None


def reentry(link: Link, cause: Cause) -> Mark | None:
    """A handler is asked about the first re-entry only, or its own calls would go round for ever."""
    times = cause.hooks.count(link.key)
    return None if not times else "re-entry" if times == 1 else "re-entry-again"
