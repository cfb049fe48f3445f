"""An example: it runs a program after a tool has run, and tells the model if that fails."""

import re

from hookfold.sandbox.types import Api, Event, Next, On, Options, Result


def register(on: On, options: Options) -> None:
    @on("tool.call", {"tool": ["Edit", "Write"], "file_path": re.compile(r"\.py$")}, fail="open")
    async def format_after_edit(api: Api, e: Event, next: Next) -> Result:
        result = await next(e)
        if "deny" in result or result.get("is_error"):
            return result
        ran = await api.process.run(["ruff", "format", "--no-cache", "--", e.file_path], timeout_ms=10_000)
        if ran.exit_code == 0:
            return result
        return {**result, "context": [*(result.get("context") or []), f"ruff could not format it: {ran.stderr}"]}
