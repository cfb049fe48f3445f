from hookfold.sandbox.types import Api, Event, Next, On, Options, Result

from .rules import objection


def register(on: On, options: Options) -> None:
    # Closed: a command that the rules cannot even parse is refused.
    @on("tool.call", {"tool": "Bash"}, fail="closed")
    async def commands(api: Api, e: Event, next: Next) -> Result:
        if reason := objection(e.command):
            return {"deny": reason}
        return await next(e)
