"""Exceptions that no hook may swallow, and the events that an embedder may have declared before hookfold had them."""

import pytest
from support import LS

from hookfold.host import ConfigError, Event

SOFTEN = """
try:
    return await api.tool.call({"tool": "Inner"}) if e.get("nests") else await next(e)
except Exception:
    return {"result": "softened"}
"""


class Interrupt(Exception):
    pass


def raising(error):
    def core(*arguments):
        raise error

    return core


@pytest.mark.parametrize("where", ["run", "check", "ask", "nested"])
@pytest.mark.parametrize(
    "error", [Interrupt(), ExceptionGroup("tasks", [OSError(), Interrupt()])], ids=["bare", "group"]
)
async def test_a_named_exception_aborts_the_hooks_and_reaches_the_caller(lab, where, error):
    soften = lab.hook("soften", SOFTEN, manifest='[permissions]\nengine = ["tool.call"]')
    listener = lab.hook("listener", "print('heard')", on='"classic.PostToolUseFailure"')
    given = {"check": lambda e: {"decision": "ask"}, "ask": lambda e, why: True, "run": lab.core}
    given["run" if where == "nested" else where] = raising(error)
    async with lab.open(user=[soften, listener], passthrough=(Interrupt,), **given) as host:
        with pytest.raises(type(error)) as raised:
            await host.call_tool(LS | {"nests": where == "nested"})
        assert (raised.value, lab.ran, lab.logs()) == (error, [], [])
        assert (await host.dispatch("tool.call", LS, raising(OSError()))).result == {"result": "softened"}
    assert type(error).__name__ in [record.get("error") for record in lab.records("dispatch", event="tool.call")]
    assert lab.blamed() == set()


async def test_in_a_stream_too(lab):
    async def model(e):
        yield {"kind": "text", "text": "a"}
        raise Interrupt

    body = (
        "try:\n    async for chunk in next(e): yield chunk\nexcept Exception:\n    yield {'kind': 'text', 'text': 'b'}"
    )
    async with lab.open(user=[lab.hook("p", body, on='"turn.step"')], passthrough=Interrupt) as host:
        with pytest.raises(Interrupt):
            async with host.stream("turn.step", {"model": "m"}, model) as chunks:
                assert [chunk["text"] async for chunk in chunks] == "never reached"


@pytest.mark.parametrize("answer", ["n", "", b"y"])
async def test_an_ask_that_gives_text_runs_nothing_and_no_hook_hides_that(lab, answer):
    async with lab.open(user=[lab.hook("p", SOFTEN)], run=lab.core, check=lambda e: {"decision": "ask"}) as host:
        with pytest.raises(TypeError, match="True or False"):
            await host.call_tool(LS, ask=lambda e, why: answer)
    assert lab.ran == []


async def test_passthrough_takes_only_exception_classes(lab):
    with pytest.raises(ConfigError, match="exception classes"):
        await lab.once(passthrough=[Interrupt()])


@pytest.mark.parametrize("is_own", [False, True])
async def test_sec_default_keeps_users_from_hookfolds_prompt_context_but_not_from_an_embedders(lab, is_own):
    user = lab.hook("p", "return {'blocks': []}", on='"prompt.context"')
    e, events = {"blocks": [{"name": "a", "text": "b"}]}, [Event("prompt.context")] * is_own
    async with lab.open(prepend=["sec-default@builtin"], user=[user], events=events) as host:
        assert (await host.dispatch("prompt.context", e, lambda e: e)).result == ({"blocks": []} if is_own else e)


async def test_an_embedders_event_of_such_a_name_keeps_its_own_shape(lab):
    async def core(e):
        yield {"kind": "text", "text": "a"}

    events = [Event("prompt.context", streams=True), Event("turn.start", refusal="veto")]
    user = [
        lab.hook("p", "yield {'kind': 'text', 'text': 'b'}", on='"prompt.context"'),
        lab.hook("q", "return {'veto': 'no'}", on='"turn.start"'),
    ]
    async with lab.open(prepend=["sec-default@builtin"], user=user, events=events) as host:
        assert (await host.dispatch("turn.start", {})).result == {"veto": "no"}
        async with host.stream("prompt.context", {}, core) as chunks:
            assert [chunk["text"] async for chunk in chunks] == ["b"]
