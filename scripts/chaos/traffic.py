"""The embedder of a chaos run: it makes the calls, is their core, and tells the oracle all that it sees."""

import itertools
import random
from collections.abc import AsyncIterator
from typing import Any

import anyio

from hookfold.host import HookFailed, Host
from scripts.chaos.cast import WORDS
from scripts.chaos.hangs import HangWatch
from scripts.chaos.oracle import Case, Oracle, Problem

#: The share of calls that are of each sort.
_STREAMS, _TOOL_PATH, _DENIED, _CANCELLED = 0.03, 0.15, 0.25, 0.02
#: By count and not by chance, so that a short run is sure to have some.
_LARGE_EVERY = 200
#: Most calls meet few hooks, which keeps a long run quick.
_TOOLS = ["Read", "Write", *["Bash"] * 5]
_FLAGS = {"counted": 0.03, "flaky": 0.03, "careful": 0.03}
_PADDINGS = ["x" * size for size in (70_000, 300_000, 2_000_000)]
_CHUNK_CHARACTERS = 12
_numbers = itertools.count()


class Flaky(Exception):
    """What the tool raises at the first attempt, for the retrier to catch."""


class Traffic:
    def __init__(self, host: Host, oracle: Oracle, chance: random.Random, hangs: HangWatch) -> None:
        self._host = host
        self._oracle = oracle
        self._chance = chance
        self.hangs = hangs

    async def start_session(self) -> str:
        session = f"s{next(_numbers)}"
        with self.hangs.watching("session.start"):
            await self._host.dispatch("session.start", {"forbidden": f"rm-{session}"}, lambda e: {}, session=session)
        return session

    async def end_session(self, session: str) -> None:
        with self.hangs.watching("session.end"):
            await self._host.dispatch("session.end", {}, lambda e: {}, session=session)

    def draw(self, session: str) -> Case:
        chance = self._chance
        if chance.random() < _STREAMS:
            case = self.stream_case(session)
        else:
            case = self.tool_case(session, **{flag: True for flag, share in _FLAGS.items() if chance.random() < share})
            if chance.random() < _DENIED:
                case.denier = chance.choice(case.guards)
                case.e["command"] = WORDS.get(case.denier, f"rm-{session}")
        if int(case.id) % _LARGE_EVERY == 0:
            case.e["padding"] = chance.choice(_PADDINGS)
        return case

    def tool_case(self, session: str, **fields: object) -> Case:
        tool = self._chance.choice(_TOOLS)
        e = {"tool": tool, "tool_use_id": str(next(_numbers)), "command": "ls", **fields}
        return Case("call_tool" if self._chance.random() < _TOOL_PATH else "dispatch", e, session)

    def stream_case(self, session: str, **fields: object) -> Case:
        return Case("stream", {"model": "m", "tool_use_id": str(next(_numbers)), **fields}, session)

    async def call_at_random(self, session: str) -> None:
        case = self.draw(session)
        if self._chance.random() >= _CANCELLED:
            return await self.call(case)
        with anyio.move_on_after(self._chance.uniform(0, 0.01)) as caller:
            await self.call(case)
        if caller.cancelled_caught:
            self._oracle.cancelled(case)

    async def call(self, case: Case) -> None:
        oracle = self._oracle
        oracle.begin(case)
        try:
            with self.hangs.watching(case):
                await (self._read(case) if case.way == "stream" else self._call_tool(case))
        except Exception as error:
            oracle.flag(Problem.WRONG_ANSWER, f"{error!r}, in {case}")
        finally:
            oracle.end(case)

    async def _call_tool(self, case: Case) -> None:
        async def run(e: dict[str, Any]) -> dict[str, Any]:
            self._oracle.core_ran(e)
            if self._chance.random() < 0.1:
                await anyio.sleep(0.001)
            if "flaky" in e and "attempt" not in e:
                raise Flaky
            return {"result": case.output()}

        if case.way == "call_tool":
            settled = await self._host.call_tool(case.e, run=run, check=self._check, session=case.session)
        else:
            settled = await self._host.dispatch("tool.call", case.e, run, session=case.session)
        self._oracle.answered(case, settled.result)

    def _check(self, e: dict[str, Any]) -> dict[str, Any]:
        self._oracle.check_ran(e)
        return {"decision": "allow"}

    async def _read(self, case: Case) -> None:
        async def model(e: dict[str, Any]) -> AsyncIterator[dict[str, Any]]:
            self._oracle.core_ran(e)
            output = case.output()
            # Each secret is split between chunks, and the padding goes whole.
            borders = [*range(0, min(len(output), 6 * _CHUNK_CHARACTERS), _CHUNK_CHARACTERS), len(output)]
            for start, end in itertools.pairwise(borders):
                yield {"kind": "text", "text": output[start:end]}
                await anyio.sleep(0.001)
            yield {"kind": "result", "value": {"text": output}}

        text = ""
        try:
            async with self._host.stream("turn.step", case.e, model, session=case.session) as stream:
                async for chunk in stream:
                    text += chunk["text"]
            self._oracle.streamed(case, text, stream.result)
        except HookFailed as error:
            self._oracle.cut_short(case, str(error))
        finally:
            self._oracle.read(case, text)
