"""Core's result is never lost for its form."""

import dataclasses
import datetime
import decimal
import enum
import json
import uuid
from pathlib import Path

import msgspec
import pytest
from support import LS

from hookfold.host import InvalidEvent


@dataclasses.dataclass
class Row:
    name: object


class Colour(enum.Enum):
    RED = "red"


class Text(str):
    pass


class Point(msgspec.Struct):
    x: int


CONVERTED = [
    (("a", {1}), ["a", [1]]),
    (datetime.date(2031, 5, 6), "2031-05-06"),
    (datetime.datetime(2031, 5, 6, 7, 8), "2031-05-06T07:08:00"),
    (Row(Path("a/b")), {"name": "a/b"}),
    (Row([Text("t"), b"\xff", 10**30, "\udce9"]), {"name": ["t", b"\xff", str(10**30), "\ufffd"]}),
    ({404: "a", None: "b", Path("p"): "c", (1, 2): "d"}, {"404": "a", "null": "b", "p": "c", "[1,2]": "d"}),
    ("cut \ud83d", "cut \ufffd"),
    ("\ud83d\ude00", "\U0001f600"),
    (-(10**30), str(-(10**30))),
    (1 << 20_000, hex(1 << 20_000)),
    (
        [Colour.RED, Point(1), decimal.Decimal("1.10"), uuid.UUID(int=0)],
        ["red", {"x": 1}, "1.10", str(uuid.UUID(int=0))],
    ),
]
CYCLE = []
CYCLE.append(CYCLE)
ROUND = Row(None)
ROUND.name = ROUND


@pytest.mark.parametrize("way", ["dispatch", "call_tool", "call_tool with PostToolUse", "stream", "api"])
async def test_hooks_and_the_caller_get_it_as_plain_data(lab, way):
    source = """
        def register(on, options):
            @on("tool.call")
            async def note(api, e, next):
                result = {"result": await api.ui.ask("?")} if e.tool == "Ask" else await next(e)
                return {**result, "seen": result["result"]}
    """
    hooks = {"PostToolUse": [{"hooks": [{"type": "command", "command": "true"}]}]} if "Post" in way else {}
    settings = [lab.write("s.json", json.dumps({"hooks": hooks}))]

    async def model(e):
        yield {"kind": "engine", "result": given, "seen": given}

    cores = {"ui.ask": lambda e: {"value": given}, "tool.call": lambda e: {"result": given}}
    async with lab.open(user=[lab.plugin("p", source)], settings=settings, cores=cores) as host:
        for given, plain in CONVERTED:  # noqa: B007
            if way == "stream":
                async with host.stream("turn.step", {"model": "m"}, core=model) as stream:
                    result = await anext(stream)
            elif way.startswith("call_tool"):
                result = (await host.call_tool(LS)).result
            else:
                result = (await host.dispatch("tool.call", {"tool": "Ask" if way == "api" else "T"})).result
            assert (result["result"], result["seen"]) == (plain, plain)


@pytest.mark.parametrize("given", [object(), Row(print), CYCLE, ROUND, {1: "a", "1": "b"}], ids=lambda value: type(value).__name__)  # fmt: skip
async def test_if_nothing_faithful_can_be_made_of_it_the_error_says_that_core_ran(lab, given):
    async with lab.open(user=[lab.hook("p")]) as host:
        with pytest.raises(InvalidEvent, match=r"the core of tool\.call ran, but"):
            await host.call_tool(LS, run=lambda e: {"result": given})


@pytest.mark.parametrize("given", [{1}, Path("p"), {1: 2}, 10**30])
async def test_input_stays_strict(lab, given):
    async with lab.open() as host:
        with pytest.raises(InvalidEvent, match="the input of"):
            await lab.call(host, given)
    assert lab.ran == []
