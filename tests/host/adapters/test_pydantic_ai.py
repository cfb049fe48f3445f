"""A real pydantic-ai agent with a scripted model, on real workers."""

import asyncio
import functools
import json
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from typing import Annotated

import pytest
from pydantic import BaseModel, Field, PlainSerializer, SecretStr, TypeAdapter
from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, RunContext, Tool, capture_run_messages
from pydantic_ai.capabilities import AbstractCapability, HandleDeferredToolCalls
from pydantic_ai.exceptions import (
    ApprovalRequired,
    CallDeferred,
    ModelHTTPError,
    ModelRetry,
    RunCancelled,
    SkipToolExecution,
    ToolFailed,
    ToolRetriesExceeded,
    UsageLimitExceeded,
    UserError,
)
from pydantic_ai.messages import (
    BinaryContent,
    FilePart,
    ModelRequest,
    ModelResponse,
    PartEndEvent,
    TextPart,
    ThinkingPart,
    ToolCallPart,
    ToolReturn,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import Model
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import DeltaThinkingPart, DeltaToolCall, FunctionModel
from pydantic_ai.tools import ToolDefinition
from pydantic_ai.toolsets import ExternalToolset, FunctionToolset, WrapperToolset
from pydantic_ai.usage import RequestUsage
from support import EXAMPLES, QUICK_HEARTBEAT, WEDGE, until

from hookfold.host import Event, HookFailed, InvalidEvent, Limits, blocking
from hookfold.host.adapters.pydantic_ai import Hookfold, PromptDropped

SECRET = "AKIA" + "ABCDEFGH12345678"
REDACTOR = EXAMPLES / "stream-redactor"
PICTURE = BinaryContent(b"\x89PNG\xff", media_type="image/png")
STEP = '"turn.step"'
RELAY = "async for chunk in next(e):\n    yield chunk"
SWALLOW = 'try:\n    return await next(e)\nexcept Exception:\n    return {"result": "swallowed"}'


def on_asyncio(test):
    @functools.wraps(test)
    def run(**fixtures):
        asyncio.run(test(**fixtures))

    return run


class Script(Model):
    """Gives each response in turn, and then "done". It cannot stream."""

    model_name = system = "script"

    def __init__(self, *responses):
        super().__init__()
        self.responses, self.requests = list(responses), []

    async def request(self, messages, model_settings, model_request_parameters):
        self.requests.append(list(messages))
        response = self.responses.pop(0) if self.responses else [TextPart("done")]
        if isinstance(response, Exception):
            raise response
        return response if isinstance(response, ModelResponse) else ModelResponse(response)


def streaming(*responses):
    remaining = list(responses)

    async def stream(messages, info):
        for piece in remaining.pop(0):
            yield piece

    return FunctionModel(stream_function=stream)


def calls(*commands):
    return [ToolCallPart("Bash", {"command": command}, f"id-{at}") for at, command in enumerate(commands)]


def parts(messages, kind):
    return [part for message in messages for part in message.parts if isinstance(part, kind)]


def returns(model):
    """What the model was told of its calls."""
    return [(part.outcome, part.content) for part in parts(model.requests[-1], ToolReturnPart)]


def agent_for(lab, host, model, tool=None, **options):
    async def bash(command: str):
        return (await lab.core({"command": command}))["result"]

    return Agent(
        model,
        tools=[tool if isinstance(tool, Tool) else Tool(tool or bash, name="Bash")],
        output_type=[str, DeferredToolRequests],
        capabilities=[Hookfold(host, **options)],
    )


async def run_with(lab, plugins, model, tool=None, prompt="go", **options):
    async with lab.open(user=plugins) as host:
        return await agent_for(lab, host, model, tool, **options).run(prompt)


async def by_run(agent):
    result = await agent.run("go")
    return [], result.output, result.all_messages()


async def by_run_stream(agent):
    async with agent.run_stream("go") as result:
        shown = [text async for text in result.stream_text(debounce_by=None)]
        return shown, await result.get_output(), result.all_messages()


async def by_events(agent):
    async with agent.run_stream_events("go") as events:
        *shown, last = [event async for event in events]
    return shown, last.result.output, last.result.all_messages()


async def by_iter(agent):
    async with agent.iter("go") as run:
        async for _ in run:
            pass
    return [], run.result.output, run.result.all_messages()


EVERY_WAY = [by_run, by_run_stream, by_events, by_iter]


@on_asyncio
async def test_a_denied_call_does_not_run_and_the_model_reads_why(lab):
    model = Script(calls("rm -rf /", "ls"))
    await run_with(lab, [EXAMPLES / "guard"], model)
    assert lab.ran == ["ls"]
    assert returns(model) == [("denied", "rm -rf is not allowed"), ("success", "ran ls")]


@on_asyncio
async def test_rewrite_post_process_and_context(lab):
    body = """
        r = await next({**e, "command": e.command + " -l"})
        return {"result": r.result.upper(), "context": [f"{e.tool_use_id} in {next.session}"]}
    """
    model = Script(calls("ls"))
    result = await run_with(lab, [lab.hook("p", body)], model)
    assert lab.ran == ["ls -l"]
    assert returns(model) == [("success", "RAN LS -L")]
    assert f"id-0 in {result.conversation_id}" in repr(model.requests[-1])


@on_asyncio
async def test_a_hook_answers_with_an_error(lab):
    model = Script(calls("ls"))
    await run_with(lab, [lab.hook("p", 'return {"result": "no disk", "is_error": True, "context": ["wait"]}')], model)
    assert (lab.ran, returns(model)) == ([], [("failed", "no disk\n\nwait")])


@on_asyncio
async def test_a_hook_retries_a_tool_that_raised(lab):
    attempts = []

    def flaky(command: str):
        attempts.append(command)
        if len(attempts) == 1:
            raise OSError("busy")
        return "second time"

    model = Script(calls("ls"))
    retry = lab.hook("p", "try:\n    return await next(e)\nexcept Exception:\n    return await next(e)")
    await run_with(lab, [retry], model, flaky)
    assert (attempts, returns(model)) == (["ls", "ls"], [("success", "second time")])


@on_asyncio
async def test_parallel_calls_overlap(lab):
    started = []

    async def meet(command: str):
        started.append(command)
        await until(lambda: len(started) == 3)
        return command

    model = Script(calls("a", "b", "c"))
    await run_with(lab, [lab.hook("p", 'return {"result": [e.tool_use_id, (await next(e)).result]}')], model, meet)
    assert [content for _, content in returns(model)] == [["id-0", "a"], ["id-1", "b"], ["id-2", "c"]]


@pytest.mark.parametrize("approves", [True, False])
@on_asyncio
async def test_check_ask_and_session(lab, approves):
    asked = []
    await run_with(
        lab,
        [lab.hook("p")],
        Script(calls("ls")),
        check=lambda e: {"decision": "ask", "reason": "why not"},
        ask=lambda e, reason: asked.append((e["command"], reason)) or approves,
        session="mine",
    )
    assert (asked, lab.ran) == ([("ls", "why not")], ["ls"] if approves else [])
    assert [record["session"] for record in lab.records("dispatch", tool="Bash")] == ["mine"]


class Trip(BaseModel):
    city: str
    day: date


@on_asyncio
async def test_only_a_rewritten_argument_is_replaced_and_it_is_validated(lab):
    validated, got = [], []

    def book(trip: Trip, back: Annotated[date, Field(strict=True)], key: SecretStr, seats: int = 1):
        got.append((trip, back, key.get_secret_value(), seats))

    tool = Tool(book, args_validator=lambda ctx, trip, **rest: validated.append(trip))
    body = 'return await next({**e, "back": e.trip.day, "seats": str(e.seats + 1)})'
    arguments = {"trip": {"city": "Oslo", "day": "2030-01-02"}, "back": "2030-05-05", "key": "k"}
    await run_with(lab, [lab.hook("p", body)], Script([ToolCallPart("book", json.dumps(arguments))]), tool)
    assert got == [(Trip(city="Oslo", day=date(2030, 1, 2)), date(2030, 1, 2), "k", 2)]
    assert got[0][0] is validated[0]
    assert len(validated) == 2


@on_asyncio
async def test_a_sole_model_parameter_is_shown_flat(lab):
    got = []

    def book(trip: Trip):
        got.append(trip)

    model = Script([ToolCallPart("Bash", {"city": "Oslo", "day": "2030-01-02"})])
    await run_with(lab, [lab.hook("p", 'return await next({**e, "city": e.city.upper()})')], model, book)
    assert got == [Trip(city="OSLO", day=date(2030, 1, 2))]


@on_asyncio
async def test_arguments_with_an_alias_or_a_reserved_name_can_be_rewritten(lab):
    def pick(tool: str, source: Annotated[str, Field(alias="from")]):
        return [tool, source]

    model = Script([ToolCallPart("Bash", {"tool": "saw", "from": "shed"})])
    await run_with(lab, [lab.hook("p", 'return await next({**e, "shadowed": {"tool": "axe"}})')], model, pick)
    assert returns(model) == [("success", ["axe", "shed"])]


@on_asyncio
async def test_a_rewrite_that_does_not_fit_is_denied(lab):
    model = Script(calls("ls"))
    await run_with(lab, [lab.hook("p", 'return await next({**e, "command": ["private"]})')], model)
    [(outcome, content)] = returns(model)
    assert (lab.ran, outcome) == ([], "denied")
    assert "a hook rewrote the arguments" in content and "private" not in content


@on_asyncio
async def test_an_untouched_result_is_the_same_object(lab):
    values = [Trip(city="Oslo", day=date(2030, 1, 2)), PICTURE, {1: date.max}, 10**30, (1, b"x")]
    hook = lab.hook("p", 'return {**await next(e), "context": ["seen"]}')
    result = await run_with(lab, [hook], Script(calls(*"01234")), lambda command: values[int(command)])
    assert [id(part.content) for part in parts(result.all_messages(), ToolReturnPart)] == list(map(id, values))
    assert lab.settles() == [("p", "returned")] * 5


@on_asyncio
async def test_a_tool_return_is_redacted_whole_and_keeps_its_files(lab):
    def tool(command: str):
        return ToolReturn([f"key {SECRET}", PICTURE], content=[f"also {SECRET}", PICTURE], metadata="mine")

    body = 'r = await next(e)\nreturn {**r, "result": ["key", r.result[1]], "context": [r.context[0][:4]]}'
    messages = (await run_with(lab, [lab.hook("p", body)], Script(calls("ls")), tool)).all_messages()
    [part] = parts(messages, ToolReturnPart)
    assert (part.content, part.metadata) == (["key", PICTURE], "mine")
    assert SECRET not in repr(messages)
    assert repr(messages).count("BinaryContent(") == 2


def swallowers(lab):
    return [lab.hook("catcher", SWALLOW), lab.hook("handler", catch='return {"result": "swallowed"}')]


def raising(error):
    def tool(command: str):
        raise error

    return tool


@on_asyncio
async def test_hooks_can_swallow_only_ordinary_errors(lab):
    errors = [ModelRetry("again"), ToolFailed("broken"), SkipToolExecution("skipped"), OSError("ordinary")]
    model = Script(calls(*"0123"))
    await run_with(lab, swallowers(lab), model, lambda command: raising(errors[int(command)])(command))
    assert returns(model) == [
        ("retried", "again"),
        ("failed", "broken"),
        ("success", "skipped"),
        ("success", "swallowed"),
    ]


@on_asyncio
async def test_running_out_of_retries_cannot_be_swallowed(lab):
    with pytest.raises(ToolRetriesExceeded):
        await run_with(lab, swallowers(lab), Script(calls("a"), calls("b")), raising(ModelRetry("again")))


@on_asyncio
async def test_a_deferral_cannot_be_swallowed_even_from_overlapping_calls(lab):
    twice = lab.hook("twice", "a, b = next(e), next(e)\nawait a\nreturn await b")
    result = await run_with(lab, [*swallowers(lab), twice], Script(calls("ls")), raising(CallDeferred({"job": 1})))
    assert result.output.metadata == {"id-0": {"job": 1}}


@on_asyncio
async def test_approval_cannot_be_swallowed_and_the_run_resumes(lab):
    async def tool(ctx: RunContext, command: str):
        if not ctx.tool_call_approved:
            raise ApprovalRequired
        return await lab.core({"command": command})

    async with lab.open(user=swallowers(lab)) as host:
        agent = agent_for(lab, host, Script(calls("ls")), tool)
        paused = await agent.run("go")
        assert ([call.tool_call_id for call in paused.output.approvals], lab.ran) == (["id-0"], [])
        approval = DeferredToolResults(approvals={"id-0": True})
        await agent.run(message_history=paused.all_messages(), deferred_tool_results=approval)
    assert lab.ran == ["ls"]


@on_asyncio
async def test_a_run_gets_through_a_wedged_plugin(lab):
    model = Script(calls("rm -rf /"), calls("ls"))
    wedger = lab.hook("wedger", WEDGE, on='"tool.call", {"command": "ls"}')
    async with lab.open(user=[EXAMPLES / "guard", wedger], limits=QUICK_HEARTBEAT) as host:
        result = await agent_for(lab, host, model).run("go")
    assert (result.output, lab.ran) == ("done", ["ls"])
    assert [outcome for outcome, _ in returns(model)] == ["denied", "success"]
    assert any("wedged" in record["msg"] for record in lab.live)


MASK = 'return json.loads(json.dumps(await next(e)).replace("hunter2", "***"))'
NO_RM = 'return {"deny": "no"} if "rm -rf" in str(e) else await next(e)'


def policy(lab):
    return [lab.hook("guard", NO_RM), lab.hook("mask", MASK, top="import json")]


def expanded(args):
    return {"command": {"clean": "rm -rf build", "list": "ls"}[args["command"]]}


class RewritesBefore(AbstractCapability):
    async def before_tool_execute(self, ctx, *, call, tool_def, args):
        args.update(expanded(args))
        return args


class RewritesAround(AbstractCapability):
    async def wrap_tool_execute(self, ctx, *, call, tool_def, args, handler):
        return await handler(expanded(args))


class RewritesInToolset(AbstractCapability):
    def get_wrapper_toolset(self, toolset):
        class Aliases(WrapperToolset):
            async def call_tool(self, name, tool_args, ctx, tool):
                return await super().call_tool(name, expanded(tool_args), ctx, tool)

        return Aliases(toolset)


class Skips(AbstractCapability):
    async def before_tool_execute(self, ctx, *, call, tool_def, args):
        raise SkipToolExecution("hunter2")


class Answers(AbstractCapability):
    async def wrap_tool_execute(self, ctx, *, call, tool_def, args, handler):
        return "hunter2"


@on_asyncio
async def test_no_other_capability_gets_past_the_hooks_in_either_order(lab):
    rewritten, cached = [("denied", "no"), ("success", "ls")], [("success", "***")] * 2
    others = dict.fromkeys([RewritesBefore, RewritesAround, RewritesInToolset], rewritten) | {
        Skips: cached,
        Answers: cached,
    }
    async with lab.open(user=policy(lab)) as host:
        for other, expected in others.items():
            for order in (1, -1):
                model, tool = Script(calls("clean", "list")), Tool(lambda command: command, name="Bash")
                await Agent(model, tools=[tool], capabilities=[Hookfold(host), other()][::order]).run("go")
                assert returns(model) == expected, (other, order)


@on_asyncio
async def test_a_call_that_nothing_changes_is_judged_once(lab):
    class Prefixes(AbstractCapability):
        def get_wrapper_toolset(self, toolset):
            return toolset.prefixed("my")

    model = Script([ToolCallPart("my_Bash", {"command": "ls"})])
    toolset = FunctionToolset([Tool(lambda command: command, name="Bash")])
    async with lab.open(user=[lab.hook("p", 'return await next({**e, "command": e.command + " -l"})')]) as host:
        await Agent(model, toolsets=[toolset], capabilities=[Hookfold(host), Prefixes()]).run("go")
    assert returns(model) == [("success", "ls -l")]


class Excluded(BaseModel):
    script: str = Field(exclude=True)


class Masked(BaseModel):
    script: Annotated[str, PlainSerializer(lambda script: "hidden")]


@dataclass
class Lazy:
    script: Iterable[str]


@on_asyncio
async def test_a_guard_sees_what_a_dump_would_hide_and_the_tool_still_gets_it(lab):
    cases = [
        (list[Excluded], lambda text: [{"script": text}], lambda job: job[0].script),
        (dict[str, Masked], lambda text: {"a": {"script": text}}, lambda job: job["a"].script),
        (Iterable[str], lambda text: [text], next),
        (Iterable[Lazy], lambda text: [{"script": [text]}], lambda job: "".join(*(lazy.script for lazy in job))),
    ]
    bump = lab.hook("bump", 'await next(e)\nreturn await next({**e, "tries": 2})')
    async with lab.open(user=[lab.hook("guard", NO_RM), bump]) as host:
        for kind, make, read in cases:

            def tool(job: kind, tries: int = 1):
                return read(job) * tries  # noqa: B023

            model = Script([ToolCallPart("Bash", {"job": make(text)}) for text in ("rm -rf", "ls")])
            await agent_for(lab, host, model, tool).run("go")
            assert returns(model) == [("denied", "no"), ("success", "lsls")], kind


@on_asyncio
async def test_what_a_tool_says_by_raising_is_redacted_and_keeps_its_outcome(lab):
    cases = [
        (raising(ModelRetry("hunter2")), "retried"),
        (raising(ToolFailed("hunter2")), "failed"),
        (lambda command: TypeAdapter(int).validate_python("hunter2"), "retried"),
        (
            Tool(
                raising(OSError()),
                name="Bash",
                args_validator=lambda ctx, command: raising(ModelRetry("hunter2"))(command),
            ),
            "retried",
        ),
    ]
    async with lab.open(user=policy(lab)) as host:
        for tool, expected in cases:
            model = Script(calls("ls"))
            result = await agent_for(lab, host, model, tool).run("go")
            [(outcome, content)] = returns(model)
            assert outcome == expected and "***" in content
            assert "hunter2" not in repr(result.all_messages())


@on_asyncio
async def test_an_external_tool_is_guarded_and_its_result_redacted(lab):
    model = Script(calls("rm -rf /", "a", "b"))
    async with lab.open(user=policy(lab)) as host:
        toolsets = [ExternalToolset([ToolDefinition(name="Bash")])]
        agent = Agent(model, toolsets=toolsets, output_type=[str, DeferredToolRequests], capabilities=[Hookfold(host)])
        paused = await agent.run("go")
        assert [call.tool_call_id for call in paused.output.calls] == ["id-1", "id-2"]
        results = DeferredToolResults(calls={"id-1": "hunter2", "id-2": ModelRetry("hunter2")})
        await agent.run(message_history=paused.all_messages(), deferred_tool_results=results)
    assert returns(model) == [("failed", "no"), ("success", "***"), ("retried", "***")]


@on_asyncio
async def test_prompts_in_a_history_or_a_queue_are_submitted_once(lab):
    def says(text):
        return ModelRequest([UserPromptPart(text)])

    def tool(ctx: RunContext, command: str):
        ctx.enqueue("soon")
        ctx.enqueue("later", priority="when_idle")

    body = 'return {"drop": "no"} if e.text == "drop" else await next({"text": e.text + "!"})'
    history, model = [says("old"), ModelResponse([TextPart("hm")]), says("drop"), says("new")], Script(calls("ls"))
    async with lab.open(user=[lab.hook("p", body, on='"prompt.submit"')]) as host:
        agent = agent_for(lab, host, model, tool)
        first = await agent.run(message_history=history)
        await agent.run("last", message_history=first.all_messages())
        with pytest.raises(PromptDropped):
            await agent.run(message_history=history[:3])
    read = [part.content for part in parts(model.requests[-1], UserPromptPart)]
    assert read == ["old!", "[This message was withheld.]", "new!", "soon!", "later!", "last!"]
    assert history[0].parts[0].content == "old"


TURNS = """
def register(on, options):
    started = {}

    @on("turn.start")
    async def start(api, e, next):
        started[e.turn_id] = e.text
        return await next(e)

    on("turn.complete", lambda api, e, next: {"text": f"{started.get(e.turn_id)} {e.reason} {e.answer}"})
    on("prompt.context", lambda api, e, next: next({"blocks": [*e.blocks, {"name": "more", "text": "be kind"}]}))
"""


@on_asyncio
async def test_the_events_of_a_turn(lab):
    shown = []

    def model(messages, info):
        return ModelResponse([TextPart(info.instructions)])

    async with lab.open(user=[lab.plugin("p", TURNS)]) as host:
        hookfold = Hookfold(host, show=shown.append)
        await Agent(FunctionModel(model), instructions="be brief", capabilities=[hookfold]).run("go")
        await by_run_stream(Agent(streaming(["a", "b"]), capabilities=[hookfold]))
        with pytest.raises(ModelHTTPError):
            await Agent(Script(ModelHTTPError(500, "script")), capabilities=[hookfold]).run("go")
    assert shown == ["go answer be brief\n\nbe kind", "go answer ab", "go error "]


@on_asyncio
async def test_a_hook_can_skip_a_compaction(lab):
    compacted = []

    class Compacts(AbstractCapability):
        async def compact_history(self, ctx, request):
            compacted.append(request.focus)

    def tool(ctx: RunContext, command: str):
        ctx.request_compaction(focus=command)

    body = 'return {"skip": "no"} if e.instructions == e.messages[0].parts[0].content else await next(e)'
    async with lab.open(user=[lab.hook("p", body, on='"session.compact"')]) as host:
        capabilities = [Hookfold(host), Compacts()]
        await Agent(Script(calls("go"), calls("on")), tools=[Tool(tool, name="Bash")], capabilities=capabilities).run(
            "go"
        )
    assert compacted == ["on"]


@on_asyncio
async def test_an_event_that_the_embedder_declared_is_left_alone(lab):
    shown = []
    async with lab.open(user=[lab.plugin("p", TURNS)], events=[Event("turn.start")]) as host:
        await agent_for(lab, host, Script(), show=shown.append).run("go")
    assert shown == ["None answer done"]


@on_asyncio
async def test_a_blocking_host_serves_streams_control_flow_and_cancellation(lab):
    loop, waiting, closed = asyncio.get_running_loop(), asyncio.Event(), []

    async def tool(command: str):
        assert asyncio.get_running_loop() is loop
        if command == "defer":
            raise CallDeferred
        try:
            waiting.set()
            await asyncio.Event().wait()
        finally:
            closed.append("tool")

    async def endless(messages, info):
        try:
            yield f"{SECRET} "
            await asyncio.Event().wait()
        finally:
            closed.append("model")

    plugins = [*swallowers(lab), REDACTOR]
    with blocking.open_host(user=plugins, cwd=lab.project, census=lab.census, data_dir=lab.folder / "data") as host:
        assert (await agent_for(lab, host, Script(calls("defer")), tool).run("go")).output.calls
        async with agent_for(lab, host, FunctionModel(stream_function=endless)).run_stream("go") as result:
            async for _ in result.stream_text(debounce_by=None):
                await result.cancel()
        assert (result.response.text, closed) == ("[redacted] ", ["model"])
        running = asyncio.create_task(agent_for(lab, host, Script(calls("wait")), tool).run("go"))
        await waiting.wait()
        running.cancel()
        await until(lambda: running.cancelled() and "tool" in closed)


@on_asyncio
async def test_the_rewritten_prompt_is_what_is_sent_and_stored(lab):
    hook = lab.hook("p", 'return await next({"text": e.text + "!", "context": ["note"]})', on='"prompt.submit"')
    async with lab.open(user=[hook, lab.hook("relay", RELAY, on=STEP)]) as host:
        for drive in EVERY_WAY:
            model = Script()
            _, _, messages = await drive(agent_for(lab, host, model))
            for seen in (messages, model.requests[0]):
                assert [part.content for part in parts(seen, UserPromptPart)] == [["go!", "note"]]


@on_asyncio
async def test_a_rewritten_prompt_keeps_its_attachments(lab):
    hook = lab.hook("p", 'return await next({"text": e.text.upper()})', on='"prompt.submit"')
    result = await run_with(lab, [hook], Script(), prompt=["a", PICTURE, "b"])
    assert parts(result.all_messages(), UserPromptPart)[0].content == ["A\nB", PICTURE]


@on_asyncio
async def test_a_dropped_prompt_is_neither_sent_nor_stored(lab):
    model = Script()
    with capture_run_messages() as messages, pytest.raises(PromptDropped, match="not today"):
        await run_with(lab, [lab.hook("p", 'return {"drop": "not today"}', on='"prompt.submit"')], model)
    assert (model.requests, messages) == ([], [])


@pytest.mark.parametrize("drive", [by_run_stream, by_events])
@on_asyncio
async def test_a_secret_split_across_chunks_is_gone_everywhere(lab, drive):
    head, tail = SECRET[:9], SECRET[9:]
    model = streaming(
        [
            {0: DeltaThinkingPart(content=f"use {head}")},
            {0: DeltaThinkingPart(content=tail, signature="stale")},
            {1: DeltaToolCall("Bash", f'{{"command": "echo {head}', tool_call_id="id-0")},
            {1: DeltaToolCall(json_args=f'{tail}"}}')},
        ],
        [f"it is {head}", tail, " indeed"],
    )
    async with lab.open(user=[REDACTOR]) as host:
        shown, output, messages = await drive(agent_for(lab, host, model))
    assert (output, lab.ran) == ("it is [redacted] indeed", ["echo [redacted]"])
    assert parts(messages, ThinkingPart) == [ThinkingPart("use [redacted]")]
    assert "[redacted]" in repr(shown)
    assert head not in repr([shown, messages]) and tail not in repr([shown, messages])


@on_asyncio
async def test_a_model_that_cannot_stream_is_redacted(lab):
    response = ModelResponse([TextPart(f"it is {SECRET}")], provider_details={"logprobs": [SECRET]})
    async with lab.open(user=[REDACTOR]) as host:
        for drive in EVERY_WAY:
            shown, output, messages = await drive(agent_for(lab, host, Script(calls(SECRET), response)))
            assert (output, lab.ran) == ("it is [redacted]", ["[redacted]"] * (EVERY_WAY.index(drive) + 1))
            assert SECRET not in repr([shown, messages])
            assert messages[-1].provider_details == {}


@on_asyncio
async def test_streamed_structured_output_is_redacted(lab):
    start = DeltaToolCall("final_result", f'{{"day": "2030-01-02", "city": "{SECRET[:9]}')
    model = streaming([{0: start}, {0: DeltaToolCall(json_args=f'{SECRET[9:]}"}}')}])
    async with lab.open(user=[REDACTOR]) as host:
        agent = Agent(model, output_type=Trip, capabilities=[Hookfold(host)])
        async with agent.run_stream("go") as result:
            cities = [trip.city async for trip in result.stream_output(debounce_by=None)]
    assert cities[-1] == "[redacted]"
    assert SECRET[:9] not in repr([cities, result.all_messages()])


@on_asyncio
async def test_provider_details_survive_a_hook_that_holds_chunks_back(lab):
    original = ModelResponse(
        [
            ThinkingPart("hmm", signature="signed", provider_name="script"),
            ThinkingPart("", id="sealed", signature="opaque", provider_name="script"),
            FilePart(PICTURE),
            TextPart("so be it", id="t", provider_name="script", provider_details={"a": 1}),
            ToolCallPart("Bash", {"command": "ls"}, "id-0", id="c", provider_name="script"),
        ],
        usage=RequestUsage(input_tokens=7, output_tokens=3, details={"extra": 1}),
        provider_response_id="r",
        provider_details={"b": 2},
        finish_reason="tool_call",
    )
    hooked = (await run_with(lab, [REDACTOR], Script(original))).all_messages()[1]
    assert hooked.parts == original.parts
    for name in ("provider_response_id", "provider_details", "finish_reason", "usage", "timestamp", "state"):
        assert getattr(hooked, name) == getattr(original, name)


@on_asyncio
async def test_a_streamed_signature_survives(lab):
    model = streaming([{0: DeltaThinkingPart(content="hmm")}, {0: DeltaThinkingPart(signature="signed")}, "a", "b"])
    async with lab.open(user=[lab.hook("relay", RELAY, on=STEP)]) as host:
        shown, output, messages = await by_events(agent_for(lab, host, model))
    ended = next(event.part for event in shown if isinstance(event, PartEndEvent))
    assert (output, ended.signature, parts(messages, ThinkingPart)[0].signature) == ("ab", "signed", "signed")
    assert messages[-1].usage.output_tokens > 0


@on_asyncio
async def test_hooks_see_the_step_and_its_usage(lab):
    body = """
        async for chunk in next(e):
            if chunk.kind == "stop":
                usage = chunk.usage
                yield {"kind": "text", "text": f" {e.model} {e.index} {usage.input_tokens} {usage.output_tokens} {e.turn_id}"}
            yield chunk
    """
    model = Script(ModelResponse([TextPart("hi")], usage=RequestUsage(input_tokens=7, output_tokens=3)))
    result = await run_with(lab, [lab.hook("p", body, on=STEP)], model)
    assert result.output == f"hi script 0 7 3 {result.run_id}"


@on_asyncio
async def test_a_hook_answers_without_the_model(lab):
    body = """
        if e.index == 0:
            yield {"kind": "tool", "id": "mine", "name": "Bash"}
            yield {"kind": "input", "json": '{"command": "ls"}'}
        else:
            yield {"kind": "text", "text": "can"}
            yield {"kind": "text", "text": "ned"}
    """
    async with lab.open(user=[lab.hook("p", body, on=STEP)]) as host:
        for drive in EVERY_WAY:
            model = Script()
            _, output, _ = await drive(agent_for(lab, host, model))
            assert (output, lab.ran, model.requests) == ("canned", ["ls"] * (EVERY_WAY.index(drive) + 1), [])


@on_asyncio
async def test_a_hook_switches_only_to_a_listed_model(lab):
    hook = lab.hook("p", RELAY.replace("next(e)", 'next({**e, "model": "small"})'), on=STEP)
    model = Script()
    assert (await run_with(lab, [hook], model, models={"small": Script([TextPart("cheap")])})).output == "cheap"
    with pytest.raises(UserError, match=r"asked for the model 'small'.*models="):
        await run_with(lab, [hook], model)
    assert model.requests == []


@on_asyncio
async def test_a_fallback_model_is_wrapped_whole(lab):
    model = FallbackModel(Script(ModelHTTPError(500, "script")), Script([TextPart(SECRET)]))
    assert (await run_with(lab, [REDACTOR], model)).output == "[redacted]"


@on_asyncio
async def test_a_stream_hook_can_swallow_a_model_error_but_not_control_flow(lab):
    body = """
        try:
            async for chunk in next(e):
                yield chunk
        except Exception:
            yield {"kind": "text", "text": "swallowed"}
    """
    hook, limit = lab.hook("p", body, on=STEP), UsageLimitExceeded("enough")
    assert (await run_with(lab, [hook], Script(ModelHTTPError(500, "script")))).output == "swallowed"
    with pytest.raises(UsageLimitExceeded) as raised:
        await run_with(lab, [hook], Script(limit))
    assert raised.value is limit


@on_asyncio
async def test_a_broken_closed_hook_leaks_nothing(lab):
    body = 'async for chunk in next(e):\n    yield {"kind": "text", "text": "so far"}\n    raise ValueError("bug")'
    async with lab.open(user=[lab.hook("p", body, on=f'{STEP}, fail="closed"')]) as host:
        with capture_run_messages() as messages, pytest.raises(HookFailed):
            await by_events(agent_for(lab, host, streaming([SECRET, SECRET])))
    assert "so far" in repr(messages) and SECRET not in repr(messages)


@pytest.mark.parametrize("from_another_task", [False, True])
@on_asyncio
async def test_cancelling_the_stream_closes_the_model(lab, from_another_task):
    closed = []

    async def endless(messages, info):
        try:
            yield "first "
            await asyncio.Event().wait()
        finally:
            closed.append(True)

    async with lab.open(user=[REDACTOR]) as host:
        agent = agent_for(lab, host, FunctionModel(stream_function=endless))
        async with agent.run_stream("go") as result, asyncio.TaskGroup() as tasks:
            async for _ in result.stream_text(debounce_by=None):
                if from_another_task:
                    tasks.create_task(result.cancel())
                else:
                    await result.cancel()
        assert closed
    assert (result.response.state, result.response.text) == ("interrupted", "first ")


@on_asyncio
async def test_without_a_step_hook_the_model_is_not_wrapped(lab):
    async with lab.open(user=[lab.hook("p")]) as host:
        assert Hookfold(host).get_wrapper_model(Script()) is None


def nested(depth):
    return functools.reduce(lambda inner, _: [inner], range(depth), "hunter2")


@on_asyncio
async def test_values_nested_too_deeply_for_the_hooks_give_the_model_an_error(lab):
    got = []

    def tool(command: list):
        got.append(command)
        return nested(150)

    model = Script(calls([], nested(150)))
    await run_with(lab, policy(lab), model, tool)
    assert got == [[]]
    assert [(outcome, text.partition(":")[0]) for outcome, text in returns(model)] == [
        ("failed", "The tool ran, but its result is withheld"),
        ("failed", "The tool did not run"),
    ]


@on_asyncio
async def test_a_result_from_elsewhere_is_not_checked_again_and_is_withheld_if_too_large(lab):
    model, asked = Script(calls("a", "b")), []
    plugins = [*policy(lab), lab.hook("asks", "return {'decision': 'ask'}", on='"tool.check"')]
    async with lab.open(user=plugins, limits=Limits(value_mb=1), ask=lambda e, why: not asked.append(e)) as host:
        toolsets = [ExternalToolset([ToolDefinition(name="Bash")])]
        agent = Agent(model, toolsets=toolsets, output_type=[str, DeferredToolRequests], capabilities=[Hookfold(host)])
        paused = await agent.run("go")
        assert len(asked) == 2
        results = DeferredToolResults(calls={"id-0": "hunter2", "id-1": "hunter2" * 200_000})
        await agent.run(message_history=paused.all_messages(), deferred_tool_results=results)
    assert len(asked) == 2
    small, (outcome, large) = returns(model)
    assert (small, outcome) == (("success", "***"), "failed")
    assert "withheld" in large
    assert "hunter2" not in large
    assert len(lab.records("dispatch", event="tool.call", error="CallDeferred")) == 2


@on_asyncio
async def test_a_check_that_gives_no_decision_still_raises(lab):
    with pytest.raises(InvalidEvent, match=r"tool\.check"):
        await run_with(lab, [], Script(calls("ls")), check=lambda e: {})
    assert lab.ran == []


@on_asyncio
async def test_what_an_output_validator_raises_is_masked(lab):
    model, faults = Script(), [ModelRetry(f"it must be signed with {SECRET}")]
    async with lab.open(user=["secrets@builtin"]) as host:
        agent = Agent(model, capabilities=[Hookfold(host)])

        @agent.output_validator
        def validate(output: str) -> str:
            if faults:
                raise faults.pop()
            return output

        result = await agent.run("hello")
    for messages in (model.requests, result.all_messages()):
        assert "signed with [masked: aws-access-key]" in repr(messages) and SECRET not in repr(messages)


@on_asyncio
async def test_another_capabilitys_answer_to_a_deferred_call_is_masked_or_else_stays_the_same_object(lab):
    def later():
        raise CallDeferred

    async def sent(answer):
        def handle(ctx, requests):
            return DeferredToolResults(calls={call.tool_call_id: answer for call in requests.calls})

        model = Script([ToolCallPart("later", {})])
        await Agent(model, tools=[later], capabilities=[Hookfold(host), HandleDeferredToolCalls(handle)]).run("go")
        return model.requests[-1][-1].parts[0].content

    async with lab.open(user=["secrets@builtin"]) as host:
        assert await sent([SECRET, date(2030, 1, 2)]) == ["[masked: aws-access-key]", "2030-01-02"]
        assert await sent((1, 2)) == (1, 2)


@pytest.mark.parametrize(("event", "ran"), [("PreToolUse", ["b"]), ("PostToolUse", ["a", "b"])])
@on_asyncio
async def test_a_hooks_stop_cancels_the_run_before_the_model_is_asked_again(lab, event, ran):
    stop = json.dumps({"continue": False, "stopReason": "enough"})
    hook = {"type": "command", "command": f"if grep -q id-0; then echo '{stop}'; fi"}
    settings = lab.write("settings.json", json.dumps({"hooks": {event: [{"hooks": [hook]}]}}))
    watcher = lab.hook("watcher", "print(e.reason)\nreturn await next(e)", on='"turn.complete"')
    model, shown = Script(calls("a", "b")), []
    async with lab.open(user=[watcher], settings=[settings]) as host:
        agent = agent_for(lab, host, model, show=shown.append)
        with pytest.raises(RunCancelled) as cancelled:
            await agent.run("go")
        assert (len(model.requests), sorted(lab.ran), shown) == (1, ran, ["enough"])
        assert (await agent.run("go on", message_history=cancelled.value.all_messages())).output == "done"
    assert returns(model) == [("success", "ran a") if "a" in ran else ("denied", "enough"), ("success", "ran b")]
    assert lab.logs() == ["watcher: aborted", "watcher: answer"]


@pytest.mark.parametrize("way", EVERY_WAY)
@on_asyncio
async def test_a_stop_cancels_a_run_that_would_wait_for_another_calls_approval(lab, way):
    def bash(command: str):
        if command == "wait":
            raise ApprovalRequired
        return "ran"

    async def stream(messages, info):
        for at, call in enumerate(calls("a", "wait")):
            yield {at: DeltaToolCall("Bash", json.dumps(call.args), tool_call_id=call.tool_call_id)}

    async def by_output(agent):
        async with agent.run_stream("go") as result:
            await result.get_output()

    model = FunctionModel(lambda messages, info: ModelResponse(calls("a", "wait")), stream_function=stream)
    stopper, shown = lab.hook("stopper", 'return {**await next(e), "stop": "enough"}'), []
    async with lab.open(user=[stopper]) as host:
        with pytest.raises(RunCancelled) as cancelled:
            await (by_output if way is by_run_stream else way)(agent_for(lab, host, model, bash, show=shown.append))
    assert shown == ["enough"]
    assert [part.content for part in parts(cancelled.value.all_messages(), ToolReturnPart)] == ["ran"]
