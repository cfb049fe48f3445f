"""Keeps what each tool call changes in the project, so that `hookfold undo` can put it back.

On `tool.check`, which sees the call as it will run, it has the host keep what that may change (`reach.py`). On the way
out of `tool.call`, the host finds what did change. Every hook fails open: a call that cannot be kept goes on, and the
person is told.
"""

from collections.abc import Sequence

from hookfold.sandbox.types import Api, ApiError, Event, Next, On, Options, Result

from .reach import reach_of


async def tell(api: Api, notices: Sequence[str]) -> None:
    for text in notices:
        await api.ui.toast(f"undo: {text}")


async def say_unkept(api: Api, cause: str) -> None:
    await api.ui.toast(f"undo: this call may not have been kept, so it cannot be undone: {cause}")


async def conclude(api: Api) -> None:
    try:
        await tell(api, (await api.hookfold.conclude())["notices"])
    except ApiError as error:
        await say_unkept(api, str(error).partition(": ")[2])


def register(on: On, options: Options) -> None:
    if not (options.max_mb > 0 and options.days >= 0):
        raise ValueError("the option 'max_mb' must be over 0, and 'days' must not be negative")

    @on("tool.check", fail="open")
    async def keep(api: Api, e: Event, next: Next) -> Result:
        verdict = await next(e)
        if verdict.decision == "deny" or (reach := reach_of(e, next, options.tools)) is None:
            return verdict
        try:
            kept = await api.hookfold.keep(reach.summary[:10_000], reach.paths, reach.anything)
        except ApiError as error:
            await say_unkept(api, str(error).partition(": ")[2])
            return verdict
        await tell(api, kept["notices"])
        if not kept["too_large"]:
            return verdict
        reason = f"undo: this destroys {kept['too_large']}, which is too large to keep, so it cannot be undone."
        return {"decision": "ask", "reason": " ".join(filter(None, [verdict.get("reason"), reason]))}

    @keep.catch
    async def go_on(api: Api, e: Event, next: Next) -> Result:
        await say_unkept(api, next.error.message if next.error else "")
        return await next(e)

    @on("tool.call", fail="open")
    async def find_changes(api: Api, e: Event, next: Next) -> Result:
        try:
            result = await next(e)
        except Exception:  # A tool that fails may have done a part of its work.
            await conclude(api)
            raise
        await conclude(api)
        return result

    @on("session.start", fail="open")
    async def take_snapshot(api: Api, e: Event, next: Next) -> Result:
        await api.hookfold.keep()
        return await next(e)

    # A CLI may never report the end of a call that the person declined or interrupted.
    @on("turn.complete", fail="open")
    async def end_turn(api: Api, e: Event, next: Next) -> Result:
        if not e.get("agent_id"):
            await conclude(api)
        return await next(e)

    # Nor does it always report the end of that turn.
    @on("turn.start", fail="open")
    async def end_earlier_turn(api: Api, e: Event, next: Next) -> Result:
        if not e.get("agent_id"):
            await conclude(api)
        return await next(e)
