"""A session's marks. They are keys in `api.state`, so they outlive the worker and, behind a CLI, the service.

A mark is set on `tool.check`, before the tool runs, so that no call which starts meanwhile is judged without it. The
call may still be refused by a hook further out, or by the person. So until it ends, its key is provisional: it has an
ending of its own, and is deleted if the tool did not run. If the worker is lost meanwhile, the key stays.
"""

import uuid
from collections.abc import Iterable

from hookfold.sandbox.types import Api, Next, Result


async def marks_of(api: Api, session: str | None) -> set[str]:
    prefix = f"{session}\n"
    return {key.split("\n")[-2] for key in await api.state.keys() if key.startswith(prefix)}


async def set_marks(api: Api, session: str | None, marks: Iterable[str], provisional: list[str] | None) -> None:
    """Set marks for good, or else provisionally, adding their keys to that list."""
    for mark in marks:
        key = f"{session}\n{mark}\n"
        if provisional is not None:
            key += uuid.uuid4().hex
            provisional.append(key)
        await api.state.set(key, True)


async def settle(api: Api, provisional: list[str], *, has_run: bool) -> None:
    for key in provisional:
        if has_run:
            await api.state.set(key[: key.rindex("\n") + 1], True)
        await api.state.delete(key)


def may_have_run(result: Result, next: Next) -> bool:
    """Return whether a call's tool may have run. A hook can refuse a call afterwards, too."""
    if "deny" not in result or "had already run" in result["deny"]:
        return True
    return any(entry.tier == "core" and "deny" not in (entry.returned or {}) for entry in next.trace)
