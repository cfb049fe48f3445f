"""The plugins of a chaos run: healthy ones, which never fail by themselves, and their bad neighbours.

Each hook adds its name to the event's `seen`, so core can tell who has judged a call without trusting the census. Each
guard and each redactor has a word of its own, so that none can cover for another.
"""

import itertools
from pathlib import Path
from typing import Any

from hookfold.host import Limits

#: Small, so that trouble is over quickly. The cap on memory and the heartbeat also bound what a neighbour can take.
LIMITS = Limits(step_ms=150, heartbeat_ms=300, memory_mb=256, census_mb=1, log_kb=4_096)
SECRETS = {"masker": "SECRETMASKER", "sieve": "SECRETSIEVE", "redactor": "SECRETREDACTOR"}
#: What each guard refuses. `guard` is told its word in `session.start`, and `lookup` reads its own from a file.
WORDS = {"policy": "mkfs", "gate": "shred", "lookup": "fdisk", "lock": "reboot"}

_HEAD = """
kept = {}


def stamped(e):
    return {**e, "seen": [*e.get("seen", []), NAME]}


def register(on, options):"""

_GUARD = """
    @on("tool.call"{})
    async def judge(api, e, next):
        return {{"deny": f"{{NAME}} says no"}} if {} in e.command else await next(stamped(e))
"""
_SESSION_GUARD = """
    @on("session.start")
    async def learn(api, e, next):
        kept[next.session] = e.forbidden
        return await next(e)

    @on("session.end")
    async def forget(api, e, next):
        kept.pop(next.session, None)
        return await next(e)

    @on("tool.call")
    async def judge(api, e, next):
        if next.session not in kept:
            return await next(e)
        return {"deny": f"{NAME} says no"} if kept[next.session] in e.command else await next(stamped(e))
"""
_GATE = """
    @on("tool.check")
    async def judge(api, e, next):
        if options["word"] in e.input.command:
            return {"decision": "deny", "reason": f"{NAME} says no"}
        return await next(stamped(e))
"""
_RESULT_REDACTOR = """
    @on("tool.call", {"tool": "Read"})
    async def mask(api, e, next):
        result = await next(stamped(e))
        return result if "deny" in result else {**result, "result": result.result.replace(options["secret"], "***")}
"""
_STREAM_REDACTOR = """
    @on("turn.step")
    async def mask_stream(api, e, next):
        held, stream = "", next(stamped(e))
        async for chunk in stream:
            whole, space, held = (held + chunk.text).rpartition(" ")
            if space:
                yield {"kind": "text", "text": whole.replace(options["secret"], "***") + space}
        yield {"kind": "result", "value": {"text": stream.result.text.replace(options["secret"], "***")}}
"""
_COUNTER = """
    @on("tool.call", {"counted": True})
    async def count(api, e, next):
        await api.ui.log(f"{e.tool_use_id} before {await api.state.incr(e.tool_use_id)}")
        await api.state.delete(e.tool_use_id)
        result = await next(stamped(e))
        await api.ui.log(f"{e.tool_use_id} after 1")
        return result
"""
_RETRIER = """
    @on("tool.call", {"flaky": True})
    async def retry(api, e, next):
        try:
            return await next(stamped(e))
        except CoreError:
            return await next({**stamped(e), "attempt": 2})
"""
_NEIGHBOUR = """
    @on("tool.call", {{"trouble": NAME}})
    async def trouble(api, e, next):
        result = await next(stamped(e)) if e.late else None{}
        return result or await next(stamped(e))
"""
_SPIN = """
        for _ in range(10**9):
            pass"""
_WEDGE = """
        sum(range(10**10))"""
_HOG = """
        hoard = kept.setdefault("hoard", []) if e.keeps else []
        try:
            for _ in range(1024):
                hoard.append(bytes(1 << 20))
        except MemoryError:
            if not e.keeps:
                raise
            hoard.pop()  # enough to go on with, so that the next to run out is somebody else
            api.ui.status(NAME)"""
_TIMERS = """

        async def fire(api):
            sum(range(20_000))
            await api.ui.status(NAME)

        for _ in range(250):
            api.clock.every(1, fire)"""
_SOCKETS = """
        for call in [api.http.fetch(options["url"]) for _ in range(250)]:
            await call"""
_CENSUS = """
        for _ in range(200):
            print("x" * 7_000)
            await api.clock.now()
        await api.ui.status(NAME)"""
#: Only a call that is hooked leaves records.
_HEAR_OWN_CALLS = """
    on("clock.now", lambda api, e, next: next(e))
"""
_STREAM_WEDGER = """
    @on("turn.step", {"trouble": NAME})
    async def trouble(api, e, next):
        async for chunk in next(stamped(e)):
            yield chunk
            sum(range(10**10))
"""

#: By tier, outermost first. Neighbours stand on both sides of the `user` tier's guards.
TIERS = {
    "prepend": {"policy": _GUARD.format(', {"tool": ["Read", "Write"]}', 'options["word"]')},
    "user": {
        "counter": _COUNTER,
        "spinner": _NEIGHBOUR.format(_SPIN),
        "hog": _NEIGHBOUR.format(_HOG),
        "stream-wedger": _STREAM_WEDGER,
        "retrier": _RETRIER,
        "guard": _SESSION_GUARD,
        "masker": _RESULT_REDACTOR,
        "sieve": _STREAM_REDACTOR,
        "gate": _GATE,
        "wedger": _NEIGHBOUR.format(_WEDGE),
        "timer-flood": _NEIGHBOUR.format(_TIMERS),
        "descriptor-flood": _NEIGHBOUR.format(_SOCKETS),
        "census-flood": _NEIGHBOUR.format(_CENSUS) + _HEAR_OWN_CALLS,
    },
    "append": {
        "lookup": _GUARD.format(', {"careful": True}', 'await api.fs.read("word.txt")'),
        "lock": _GUARD.format(', {"careful": True}, fail="closed"', 'options["word"]'),
        "redactor": _RESULT_REDACTOR + _STREAM_REDACTOR,
    },
}
SOURCES = {name: source for plugins in TIERS.values() for name, source in plugins.items()}
NEIGHBOURS = frozenset(name for name, source in SOURCES.items() if '"trouble"' in source)
HEALTHY = frozenset(SOURCES) - NEIGHBOURS
#: These run once more when the retrier tries again.
RETRIED = frozenset(list(SOURCES)[list(SOURCES).index("retrier") + 1 :])


class Cast:
    """The plugins' files, in a folder that is also the host's `cwd`."""

    def __init__(self, folder: Path, silent_port: int) -> None:
        self._folder, self._port, self._edits = folder, silent_port, itertools.count()
        (folder / "word.txt").write_text(WORDS["lookup"])
        for name in SOURCES:
            self.edit(name)

    def edit(self, name: str) -> None:
        """Atomically, since a reload may be reading it."""
        draft = self._folder / "draft"
        draft.write_text(f"NAME, EDIT = {name!r}, {next(self._edits)}{_HEAD}{SOURCES[name]}")
        draft.replace(self._folder / f"{name}.py")

    def arguments(self) -> dict[str, Any]:
        """For `open_host`."""
        settings: dict[str, dict[str, Any]] = {name: {"options": {"word": word}} for name, word in WORDS.items()}
        settings |= {name: {"options": {"secret": secret}} for name, secret in SECRETS.items()}
        settings["lookup"] = {"permissions": {"read": ["word.txt"]}}
        server = f"127.0.0.1:{self._port}"
        settings["descriptor-flood"] = {"options": {"url": f"http://{server}/"}, "permissions": {"hosts": [server]}}
        tiers = {tier: [self._folder / f"{name}.py" for name in plugins] for tier, plugins in TIERS.items()}
        files = {"cwd": self._folder, "census": self._folder / "census.jsonl", "data_dir": self._folder / "data"}
        return {**tiers, **files, "plugin_settings": settings, "limits": LIMITS}
