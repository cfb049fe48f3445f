import os
import signal

import anyio
import pytest
from support import QUICK_HEARTBEAT, WEDGE, on_both_loops, outcomes, under_each_isolation, until

from hookfold.host import HookFailed, Limits

RELAY = "async for chunk in next(e):\n    yield chunk"
SHOUT = (
    "async for chunk in next(e):\n    if chunk.text == 'c':\n        %s\n    yield chunk | {'text': chunk.text.upper()}"
)


def streamer(lab, name, body=RELAY, fail="open", **options):
    return lab.hook(name, body, on=f'"turn.step", fail="{fail}"', **options)


class Model:
    def __init__(self, texts="abcd"):
        self.texts, self.asked, self.sent, self.closed = texts, [], 0, 0

    async def core(self, e):
        self.asked.append(e["model"])
        try:
            for text in self.texts:
                self.sent += 1
                yield {"kind": "text", "text": text}
            yield {"kind": "result", "value": {"from": e["model"]}}
        finally:
            self.closed += 1


async def read(host, model, into=None):
    texts = [] if into is None else into
    async with host.stream("turn.step", {"model": "m"}, core=model.core) as stream:
        async for chunk in stream:
            texts.append(chunk["text"])
    return "".join(texts), stream


@pytest.mark.parametrize(
    ("body", "text", "result", "asked", "outcome"),
    [
        (RELAY, "abcd", {"from": "m"}, ["m"], "passed"),
        (
            "async for c in next(e | {'model': 'n'}):\n    if c.text != 'b':\n        yield c",
            "acd",
            {"from": "n"},
            ["n"],
            "passed",
        ),
        ("yield {'kind': 'text', 'text': 'own'}\nyield {'kind': 'result', 'value': 1}", "own", 1, [], "returned"),
        (
            f"{RELAY}\n{RELAY.replace('(e)', '(e | dict(model=chr(110)))')}",
            "abcdabcd",
            {"from": "n"},
            ["m", "n"],
            "passed",
        ),
        (
            "s = next(e)\nasync for c in s:\n    pass\nyield {'kind': 'result', 'value': [s.result]}",
            "",
            [{"from": "m"}],
            ["m"],
            "returned",
        ),
        ("1 / 0\nyield", "abcd", {"from": "m"}, ["m"], "skipped"),
        (SHOUT % "1 / 0", "ABcd", {"from": "m"}, ["m"], "kept"),
        (SHOUT % "yield {'kind': 'nonsense'}", "ABcd", {"from": "m"}, ["m"], "kept"),
        (SHOUT % "await api.clock.sleep(9000)", "ABcd", {"from": "m"}, ["m"], "expired"),
        (
            "async for c in next(e):\n    await api.clock.sleep(200)\n    yield c | {'text': '-'}",
            "--cd",
            {"from": "m"},
            ["m"],
            "expired",
        ),
    ],
)
async def test_what_a_hook_can_do_to_a_stream(lab, body, text, result, asked, outcome):
    model, seats = Model(), {"prepend": [streamer(lab, "outer")], "append": [streamer(lab, "inner")]}
    async with lab.open(user=[streamer(lab, "p", body)], **seats, limits=Limits(hook_ms=500)) as host:
        got, stream = await read(host, model)
    assert (got, stream.result, model.asked) == (text, result, asked)
    assert outcomes(stream)[:2] == [("outer", "passed"), ("p", outcome)]


async def test_a_handler_goes_on_from_the_chunk_just_read(lab):
    handler = "async for chunk in next(e):\n    yield chunk | {'text': '?'}"
    async with lab.open(user=[streamer(lab, "p", SHOUT % "1 / 0", catch=handler)]) as host:
        text, stream = await read(host, model := Model())
    assert (text, stream.trace[0].outcome, model.asked) == ("AB??", "caught", ["m"])


@pytest.mark.parametrize("failure", ["1 / 0", WEDGE])
async def test_a_closed_hook_that_fails_leaks_nothing(lab, failure):
    texts, model = [], Model("abcd" * 100)
    async with lab.open(user=[streamer(lab, "p", SHOUT % failure, "closed")], limits=QUICK_HEARTBEAT) as host:
        with pytest.raises(HookFailed, match="p failed closed"):
            await read(host, model, texts)
    assert "AB".startswith("".join(texts))
    assert (model.asked, model.closed) == (["m"], 1)


@on_both_loops
async def test_when_an_observers_worker_is_lost_mid_stream_the_rest_comes_from_the_same_stream(lab):
    texts, numbers = [], [f"{n} " for n in range(300)]
    model = Model(numbers)
    async with lab.open(user=[streamer(lab, "p")]) as host:
        async with host.stream("turn.step", {"model": "m"}, core=model.core) as stream:
            async for chunk in stream:
                texts.append(chunk["text"])
                if len(texts) == 50:
                    os.kill(host.workers[0].pid, signal.SIGKILL)
    assert (texts, model.asked, stream.result) == (numbers, ["m"], {"from": "m"})
    assert lab.settles() == [("p", "rejected")]


async def test_a_worker_lost_before_the_first_chunk_is_replayed(lab):
    async def core(e):
        os.kill(host.workers[0].pid, signal.SIGKILL)
        await until(lambda: lab.records("crash"))
        yield {"kind": "text", "text": "a"}

    async with lab.open(user=[streamer(lab, "p", SHOUT % "pass", "closed")]) as host:
        async with host.stream("turn.step", {"model": "m"}, core=core) as stream:
            assert [chunk["text"] async for chunk in stream] == ["A"]


@on_both_loops
async def test_cores_error_comes_after_its_chunks(lab):
    error, texts = OSError(), []

    class Broken:
        async def core(self, e):
            yield {"kind": "text", "text": "a"}
            raise error

    async with lab.open(user=[streamer(lab, "p", fail="closed")]) as host:
        with pytest.raises(OSError) as raised:
            await read(host, Broken(), texts)
    assert (raised.value, texts) == (error, ["a"])


@under_each_isolation
@on_both_loops
async def test_a_slow_reader_holds_back_core_and_leaving_closes_it(lab):
    model = Model("x" * 100_000)
    async with lab.open(prepend=[streamer(lab, "a")], user=[streamer(lab, "b"), streamer(lab, "c")]) as host:
        async with host.stream("turn.step", {"model": "m"}, core=model.core) as stream:
            for _ in range(10):
                await anext(stream)
                await read(host, Model())  # through the same workers, so whatever could flow meanwhile has
        assert model.sent < 200
        assert model.closed == 1
    assert lab.settles() == [(name, outcome) for name in "abc" for outcome in ["passed"] * 10 + ["rejected"]]


@on_both_loops
async def test_no_chunk_waits_for_the_next(lab):
    seen = []

    async def core(e):
        for number in range(40):
            yield {"kind": "text", "text": str(number)}
            await until(lambda: len(seen) > number)  # noqa: B023

    async with lab.open(prepend=[streamer(lab, "a")], user=[streamer(lab, "b")]) as host:
        async with host.stream("turn.step", {"model": "m"}, core=core) as stream:
            async for chunk in stream:
                seen.append(chunk)
    assert len(seen) == 40


@under_each_isolation
async def test_a_glob_gives_streams_to_generators_only(lab):
    plugins = [lab.hook("function", on='"*"'), lab.hook("generator", RELAY, on='"*"')]
    async with lab.open(user=plugins) as host:
        assert outcomes((await read(host, Model()))[1])[:-1] == [("generator", "passed")]
        assert outcomes(await lab.call(host))[:-1] == [("function", "passed")]


@on_both_loops
async def test_a_core_that_is_closed_at_a_yield_can_await_its_clean_up(lab):
    cleaned = []

    async def core(e):
        try:
            while True:
                yield {"kind": "text", "text": "x"}
        finally:
            await anyio.sleep(0.001)
            cleaned.append(True)

    async with lab.open(user=[streamer(lab, "p")]) as host:
        async with host.stream("turn.step", {"model": "m"}, core=core) as stream:
            await anext(stream)
        assert cleaned == [True]


async def test_a_stream_waits_for_a_hooks_unawaited_calls_to_keep_up(lab):
    plugin = streamer(lab, "p", "async for chunk in next(e):\n    api.ui.status('.')\n    yield chunk", "closed")
    async with lab.open(
        user=[plugin], cores={"ui.status": lambda e: anyio.sleep(0.001)}, limits=Limits(calls_in_flight=8)
    ) as host:
        assert (await read(host, Model("x" * 100)))[0] == "x" * 100
