"""An example: it hears every event, and appends a line for each to a file that it has been granted."""

import json

from hookfold.sandbox.types import Api, Event, Next, On, Options, Result


def register(on: On, options: Options) -> None:
    # The hook never hears its own fs.append, so this does not loop.
    @on("*", fail="open")
    async def log(api: Api, e: Event, next: Next) -> Result:
        line = {"event": next.event, "origin": next.origin.plugin, "session": next.session, "tool": e.get("tool")}
        await api.fs.append("audit.jsonl", json.dumps(line) + "\n")
        return await next(e)
