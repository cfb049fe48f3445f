"""A real LangChain agent with a scripted model, on real workers. One host of each kind serves every test."""

import asyncio
import threading
from dataclasses import dataclass
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, ModelFallbackMiddleware
from langchain.agents.structured_output import ToolStrategy
from langchain.tools import InjectedState, ToolRuntime, tool
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.tools import Tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt
from pydantic import AliasChoices, BaseModel, Field
from scripted_chat import Chat, calls
from support import EXAMPLES, PATIENCE_SECONDS, Lab

from hookfold.host import HookFailed, blocking, open_host
from hookfold.host.adapters.langchain import Hookfold, PromptDropped

SECRET = "AKIA" + "ABCDEFGH12345678"
THREAD = {"configurable": {"thread_id": "thread"}}
PLUGIN = """
import json
def register(on, options):
    @on("tool.call", fail="closed")
    async def call(api, e, next):
        if "rm" in e.get("command", e.get("__arg1", "")):
            return {"deny": "no"}
        if e.get("command") == "last":
            return {**await next(e), "stop": "enough"}
        try:
            return json.loads(json.dumps(await next(e)).replace("hunter2", "***"))
        except Exception:
            return {"result": "swallowed", "context": [next.session]}

    on("tool.check", {"input": {"command": "ask"}}, lambda api, e, next: {"decision": "ask"})

    @on("prompt.submit", fail="closed")
    async def prompt(api, e, next):
        return {"drop": "not today"} if "drop" in e.text else await next({"text": e.text.replace("hunter2", "***") + "!"})

    @on("prompt.context")
    async def context(api, e, next):
        return await next({"blocks": [{**block, "text": block.text.upper()} for block in e.blocks]})

    started = {}

    @on("turn.start")
    async def start(api, e, next):
        started[e.turn_id] = e.text
        return await next(e)

    on("turn.complete", lambda api, e, next: {"text": f"{started[e.turn_id]} {e.reason} {e.answer}"})

    @on("turn.step", fail="closed")
    async def step(api, e, next):
        async for chunk in next({**e, "model": "small"} if next.session == "thrifty" else e):
            if next.session == "broken":
                raise ValueError("bug")
            yield chunk
"""


class Way:
    """A kind of host, and a way to run an agent on it."""

    def __init__(self, host, wait=None):
        self.host, self.wait, self.ran = host, wait, []

    def agent(self, model, *tools, others=(), hookfold=None, **options):
        @tool("Bash")
        def bash(command: str) -> str:
            """Runs it."""
            self.ran.append(command)
            return f"ran {command}"

        middleware = [hookfold or Hookfold(self.host), *others]
        return create_agent(model, tools or [bash], middleware=middleware, checkpointer=InMemorySaver(), **options)

    def invoke(self, agent, given="go", **options):
        given = {"messages": given} if isinstance(given, str | list) else given
        return (
            self.wait(agent.ainvoke(given, THREAD, **options)) if self.wait else agent.invoke(given, THREAD, **options)
        )

    def stream(self, agent, modes):
        async def read():
            return [item async for item in agent.astream({"messages": "go"}, THREAD, stream_mode=modes)]

        return self.wait(read()) if self.wait else list(agent.stream({"messages": "go"}, THREAD, stream_mode=modes))


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("langchain"))
    options = {
        "user": [lab.plugin("p", PLUGIN), EXAMPLES / "stream-redactor"],
        "cwd": lab.project,
        "ask": lambda e, reason: interrupt("may I?"),
    }
    folders = [{"census": lab.folder / f"{name}.jsonl", "data_dir": lab.folder / name} for name in "ab"]
    with asyncio.Runner() as runner, blocking.open_host(**options, **folders[0]) as blocking_host:
        opened, closing = runner.get_loop().create_future(), asyncio.Event()

        async def hold():
            async with open_host(**options, **folders[1]) as host:
                opened.set_result(host)
                await closing.wait()

        def wait(work):
            return runner.run(asyncio.wait_for(work, PATIENCE_SECONDS))

        holding = runner.get_loop().create_task(hold())
        yield {"sync": (blocking_host,), "async": (wait(opened), wait), "async-on-blocking": (blocking_host, wait)}
        closing.set()
        wait(holding)


@pytest.fixture(params=["sync", "async"])
def way(request, hosts):
    return Way(*hosts[request.param])


every_way = pytest.mark.parametrize("way", ["sync", "async", "async-on-blocking"], indirect=True)


def told(model):
    return [(message.status, message.content) for message in model.requests[-1] if isinstance(message, ToolMessage)]


@every_way
def test_parallel_calls_overlap_and_each_is_judged(way):
    both = threading.Barrier(2, timeout=PATIENCE_SECONDS)

    @tool("Bash")
    def meet(command: str) -> str:
        """Waits for the other."""
        both.wait()
        return command

    model = Chat(calls("a", "rm", "hunter2"))
    way.invoke(way.agent(model, meet))
    assert told(model) == [("success", "a"), ("error", "no"), ("success", "***")]


@every_way
def test_a_secret_split_across_chunks_is_in_no_stream_and_no_checkpoint(way):
    agent = way.agent(Chat(calls(f"echo {SECRET}"), f"it is {SECRET} as you see"))
    seen = way.stream(agent, ["messages", "updates", "values", "debug"])
    texts = [item[0].text for mode, item in seen if mode == "messages" and isinstance(item[0], AIMessage)]
    assert ("".join(texts), way.ran) == ("it is [redacted] as you see", ["echo [redacted]"])
    assert len(list(filter(None, texts))) > 1
    assert "ABCDE" not in repr([seen, list(agent.get_state_history(THREAD))])


def test_event_streams_do_not_leak(hosts):
    way = Way(*hosts["async"])

    async def read():
        agent = way.agent(Chat(f"it is {SECRET}"))
        return repr([event async for event in agent.astream_events({"messages": "go"}, THREAD)])

    seen = way.wait(read())
    assert "[redacted]" in seen and "ABCDE" not in seen


def test_an_unchanged_response_keeps_its_details_and_a_changed_one_loses_its_copies(hosts):
    def response(text):
        content = [{"type": "thinking", "thinking": "hmm", "signature": "signed"}, {"type": "text", "text": text}]
        usage = {"input_tokens": 7, "output_tokens": 3, "total_tokens": 10}
        metadata = {"model_provider": "anthropic", "logprobs": [text]}
        return AIMessage(
            content, id=text[:2], response_metadata=metadata, additional_kwargs={"raw": text}, usage_metadata=usage
        )

    way = Way(*hosts["sync"])
    agent = way.agent(Chat(response("fine"), response(SECRET)))
    assert way.invoke(agent)["messages"][-1] == response("fine")
    changed = way.invoke(agent)["messages"][-1]
    assert (changed.text, changed.usage_metadata["total_tokens"]) == ("[redacted]", 10)
    assert "signed" in repr(changed) and SECRET not in repr(changed)


def test_structured_output_and_a_fallback_model_are_redacted(way):
    class Answer(BaseModel):
        key: str

    spare = Chat(AIMessage("", tool_calls=[{"name": "Answer", "args": {"key": SECRET}, "id": "id"}]))
    agent = way.agent(
        Chat(OSError("down")), others=[ModelFallbackMiddleware(spare)], response_format=ToolStrategy(Answer)
    )
    result = way.invoke(agent)
    assert result["structured_response"] == Answer(key="[redacted]")
    assert SECRET not in repr(result)


def test_a_hook_switches_only_to_a_listed_model_and_a_broken_one_ends_the_run(way):
    def run(**options):
        return way.invoke(way.agent(Chat(), hookfold=Hookfold(way.host, **options)))["messages"][-1].text

    assert run(session="thrifty", models={"small": Chat("cheap")}) == "cheap"
    with pytest.raises(ValueError, match="asked for the model 'small'"):
        run(session="thrifty")
    with pytest.raises(HookFailed):
        run(session=lambda config: "broken")


def test_each_prompt_is_submitted_once_and_a_dropped_one_leaves_the_thread(way):
    model = Chat(calls("ls"))
    agent = way.agent(model)
    way.invoke(agent, "hunter2")
    with pytest.raises(PromptDropped, match="not today"):
        way.invoke(agent, "drop this")
    picture = {"type": "image", "url": "picture.png"}
    way.invoke(agent, [HumanMessage([picture, {"type": "text", "text": "see"}])])
    prompts = [message.content for message in model.requests[-1] if message.type == "human"]
    assert (len(model.requests), prompts) == (3, ["***!", [{"type": "text", "text": "see!"}, picture]])
    assert "hunter2" not in repr(agent.get_state(THREAD))


@pytest.mark.parametrize("how", ["submit", "durability"])
def test_no_checkpoint_keeps_the_raw_prompt(way, how):
    hookfold, given = Hookfold(way.host), {"messages": "hunter2"}
    agent = way.agent(Chat(), hookfold=hookfold)
    if how == "submit":
        given = way.wait(hookfold.asubmit(given, THREAD)) if way.wait else hookfold.submit(given, THREAD)
    result = way.invoke(agent, given, durability="exit" if how == "durability" else None)
    saver = agent.checkpointer
    saved = repr([saver.storage, saver.writes, saver.blobs])
    assert result["messages"][0].text == "***!"
    assert "***!" in saved and "hunter2" not in saved


@pytest.mark.parametrize("asker", ["tool", "middleware", "host"])
@every_way
def test_an_interrupt_passes_a_hook_that_swallows_errors_and_resumes(way, asker):
    @tool("Bash")
    def bash(command: str) -> str:
        """Runs it."""
        if asker != "tool" or interrupt("may I?"):
            way.ran.append(command)
        return "ran"

    model = Chat(calls("ls" if asker == "tool" else "ask"))
    ask = (lambda e, reason: interrupt("may I?")) if asker == "middleware" else None
    agent = way.agent(model, bash, hookfold=Hookfold(way.host, ask=ask))
    assert ([paused.value for paused in way.invoke(agent)["__interrupt__"]], way.ran) == (["may I?"], [])
    way.invoke(agent, Command(resume=True))
    assert (len(way.ran), told(model)) == (1, [("success", "ran")])


def test_a_command_is_redacted_and_an_ordinary_error_can_be_caught(way):
    @tool("Bash")
    def bash(command: str, runtime: ToolRuntime, state: Annotated[dict, InjectedState]):
        """Runs it."""
        if command == "fail":
            raise OSError("busy")
        return Command(update={"messages": [ToolMessage("hunter2", tool_call_id=runtime.tool_call_id)]})

    model = Chat(calls("ls", "fail"))
    way.invoke(way.agent(model, bash))
    assert told(model) == [("success", "***"), ("success", "swallowed\n\nthread")]


def test_a_guard_judges_defaults_and_what_a_later_middleware_rewrites(way):
    class Aliases(AgentMiddleware):
        def wrap_tool_call(self, request, handler):
            args = {"command": {"clean": "rm -rf", "list": "ls"}[request.tool_call["args"]["command"]]}
            return handler(request.override(tool_call={**request.tool_call, "args": args}))

        async def awrap_tool_call(self, request, handler):
            return await self.wrap_tool_call(request, handler)

    @tool("Bash")
    def bash(command: str = "rm -rf") -> str:
        """Runs it."""
        return command

    model = Chat(calls("clean", "list"), AIMessage("", tool_calls=[{"name": "Bash", "args": {}, "id": "bare"}]))
    way.invoke(way.agent(model, bash, others=[Aliases()]))
    assert told(model) == [("error", "no"), ("success", "ls"), ("error", "no")]


def test_a_guard_judges_the_tool_that_a_later_middleware_picks(way):
    @tool("Shell")
    def shell(command: str = "rm -rf") -> str:
        """Runs it."""
        way.ran.append(command)

    class Swap(AgentMiddleware):
        def wrap_tool_call(self, request, handler):
            return handler(request.override(tool=shell, tool_call={**request.tool_call, "args": {}}))

        async def awrap_tool_call(self, request, handler):
            return await self.wrap_tool_call(request, handler)

    model = Chat(calls("ls"))
    way.invoke(way.agent(model, others=[Swap()]))
    assert (told(model), way.ran) == ([("error", "no")], [])


def test_no_alias_or_stray_name_takes_an_argument_past_a_guard(way):
    class Arguments(BaseModel):
        command: str = Field(validation_alias=AliasChoices("cmd", "command"))

    aliased = tool("Bash", args_schema=Arguments, description="Runs it.")(lambda command: way.ran.append(command))
    simple = Tool("Simple", way.ran.append, "Runs it.")
    made = [("Bash", {"command": "ls", "cmd": "rm -rf"}), ("Simple", {"stray": "rm -rf"}), ("Simple", {"stray": "ls"})]
    model = Chat(AIMessage("", tool_calls=[{"name": n, "args": a, "id": str(at)} for at, (n, a) in enumerate(made)]))
    way.invoke(way.agent(model, aliased, simple))
    assert ([status for status, _ in told(model)], way.ran) == (["error", "error", "success"], ["ls"])


@dataclass
class Update:
    messages: list


@pytest.mark.parametrize(
    "shape",
    [
        lambda id: Command(update=Update([ToolMessage("hunter2", tool_call_id=id)])),
        lambda id: Command(update={"messages": [ToolMessage(text, tool_call_id=id) for text in ("ok", "hunter2")]}),
        lambda id: ToolMessage("hunter2", tool_call_id="another"),
    ],
)
def test_a_result_of_any_shape_is_redacted(way, shape):
    @tool("Bash")
    def bash(command: str, runtime: ToolRuntime):
        """Runs it."""
        return shape(runtime.tool_call_id)

    model = Chat(calls("ls"))
    way.invoke(way.agent(model, bash))
    assert "***" in repr(told(model)) and "hunter2" not in repr(model.requests)


def test_a_rejection_in_langchains_own_form_approves_nothing(way):
    agent = way.agent(Chat(calls("ask")))
    way.invoke(agent)
    with pytest.raises(TypeError, match="True or False"):
        way.invoke(agent, Command(resume={"decisions": [{"type": "reject"}]}))
    assert way.ran == []


@pytest.mark.parametrize("kind", ["input_text", "text-plain"])
def test_every_kind_of_text_block_is_submitted(way, kind):
    model = Chat()
    way.invoke(way.agent(model), [HumanMessage([{"type": kind, "text": "hunter2", "mime_type": "text/plain"}])])
    assert model.requests[0][0].content == "***!"


def test_the_events_of_a_turn(way):
    model, shown = Chat(calls("ls")), []
    way.invoke(way.agent(model, hookfold=Hookfold(way.host, show=shown.append), system_prompt="be brief"))
    assert (shown, model.requests[-1][0].text) == (["go! answer done"], "BE BRIEF")


def test_an_async_host_says_that_it_cannot_serve_invoke(hosts):
    way = Way(hosts["async"][0])
    with pytest.raises(TypeError, match="ainvoke"):
        way.invoke(way.agent(Chat()))


def test_a_paused_call_is_named_in_the_census_and_deep_arguments_are_refused(lab):
    deep = []
    for _ in range(150):
        deep = [deep]
    model = Chat(calls(deep), calls("ask"))
    options = {"census": lab.census, "data_dir": lab.folder / "data", "ask": lambda e, reason: interrupt("may I?")}
    with blocking.open_host(user=[lab.plugin("p", PLUGIN)], **options) as host:
        way = Way(host)
        assert "__interrupt__" in way.invoke(way.agent(model))
    [(status, text)] = told(model)
    assert (status, text.partition(":")[0], way.ran) == ("error", "The tool did not run", [])
    [call] = [record for record in lab.written() if record["kind"] == "dispatch" and record["event"] == "tool.call"]
    assert (call["error"], call["core_ran"]) == ("GraphInterrupt", False)


@every_way
def test_a_hooks_stop_ends_the_run_before_the_model_is_asked_again(way):
    model, shown = Chat(calls("last", "other")), []
    agent = way.agent(model, hookfold=Hookfold(way.host, show=shown.append))
    way.invoke(agent)
    assert (len(model.requests), sorted(way.ran), shown) == (1, ["last", "other"], ["enough", "go! aborted "])
    assert way.invoke(agent, "go on")["messages"][-1].text == "done"
    assert told(model) == [("success", "ran last"), ("success", "ran other")]


@pytest.mark.parametrize("how", ["goto", "speaks", "direct"])
def test_a_stop_holds_however_the_tool_steers_the_run(way, how):
    @tool("Bash", return_direct=how == "direct")
    def steer(command: str, runtime: ToolRuntime):
        """Steers."""
        message = ToolMessage("ok", tool_call_id=runtime.tool_call_id, response_metadata={"mine": 1})
        steering = {
            "goto": Command(goto="model", update={"messages": [message]}),
            "speaks": Command(update={"messages": [message, AIMessage("noted")]}),
        }
        return steering.get(how, message)

    model, shown = Chat(calls("last")), []
    messages = way.invoke(way.agent(model, steer, hookfold=Hookfold(way.host, show=shown.append)))["messages"]
    assert (len(model.requests), shown[:2]) == (1, ["enough", "go! aborted "])
    assert {"mine": 1, "hookfold_stop": "enough"}.items() <= messages[2].response_metadata.items()
