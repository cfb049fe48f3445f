"""An example: an organisation's rules, with a hook that fails closed and one that fails open."""

import re
from urllib.parse import urlsplit

from hookfold.sandbox.types import Api, Event, Next, On, Options, Result


def register(on: On, options: Options) -> None:
    @on("tool.call", {"tool": "Bash", "command": re.compile(r"\bsudo\b")}, fail="closed")
    async def no_sudo(api: Api, e: Event, next: Next) -> Result:
        return {"deny": "policy: agents may not use sudo"}

    # In `prepend`, the hook above sees a call before users' plugins rewrite it. This one sees the final call.
    @on("tool.check", {"tool": "Bash", "input": {"command": re.compile(r"\bsudo\b")}}, fail="closed")
    async def no_sudo_after_rewrites(api: Api, e: Event, next: Next) -> Result:
        return {"decision": "deny", "reason": "policy: agents may not use sudo"}

    # Open, to show what that means: on a URL that cannot be parsed this raises, and the fetch goes ahead.
    @on("tool.call", {"tool": "WebFetch"}, fail="open")
    async def listed_hosts(api: Api, e: Event, next: Next) -> Result:
        host = urlsplit(e.url).hostname
        return await next(e) if host in options.hosts else {"deny": f"policy: {host} is not a listed host"}
