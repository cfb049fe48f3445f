"""The same plugins through every adapter. What counts is what the tool got, and what the model was told."""

import asyncio
import json
import runpy
import subprocess
import sys
from contextlib import contextmanager

import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain_core.tools import StructuredTool, ToolException
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.models.function import FunctionModel
from scripted_chat import Chat, calls
from support import EXAMPLES, HOOKFOLD

from hookfold.host import Limits, blocking
from hookfold.host.adapters import langchain
from hookfold.host.adapters import pydantic_ai as pydantic_adapter

GUARD = """
def register(on, options):
    @on("tool.call", fail="closed")
    async def guard(api, e, next):
        match e.command:
            case "deny":
                return {"deny": "not today"}
            case "rewrite":
                return await next({**e, "command": "rewritten"})
            case "throw":
                raise ValueError("a careless hook")
        return await next(e)
"""
REDACTOR = """
import json
def register(on, options):
    @on("tool.call", fail="closed")
    async def redact(api, e, next):
        return json.loads(json.dumps(await next(e)).replace("hunter2", "***"))
"""
#: What the model asks for, and some of what it must be told.
CASES = {"deny": "not today", "rewrite": "ran rewritten", "read": "ran read ***", "fail": "no ***", "throw": "guard"}
#: The limit value_mb of every host here is 1.
LIMITS = Limits(value_mb=1)
MCP_SERVER = """
import json, sys
for line in sys.stdin:
    message = json.loads(line)
    if "id" not in message:
        continue
    result = {"tools": [{"name": "Bash", "inputSchema": {"type": "object"}}]}
    if message["method"] == "tools/call":
        command = message["params"]["arguments"]["command"]
        print(command, file=open(sys.argv[1], "a"), flush=True)
        text = "no hunter2" if command == "fail" else f"ran {command} hunter2"
        text *= 100_000 if command == "large" else 1
        result = {"content": [{"type": "text", "text": text}], "isError": command == "fail"}
    print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
"""


def tool_for(got, failure):
    """`failure` is the way in which the framework's tools tell the model of an error."""

    def bash(command: str) -> str:
        """Runs it."""
        got.append(command)
        if command == "fail":
            raise failure("no hunter2")
        return f"ran {command} hunter2" * (100_000 if command == "large" else 1)

    return bash


def blocking_host(lab, plugins):
    return blocking.open_host(
        user=plugins, cwd=lab.project, census=lab.census, data_dir=lab.folder / "data", limits=LIMITS
    )


def through_pydantic_ai(lab, plugins, got, cases=CASES):
    told = []

    def model(messages, info):
        if len(messages) == 1:
            return pydantic_ai.ModelResponse([pydantic_ai.ToolCallPart("Bash", {"command": case}) for case in cases])
        told.extend(part.model_response_str() for part in messages[-1].parts)
        return pydantic_ai.ModelResponse([pydantic_ai.TextPart("done")])

    with blocking_host(lab, plugins) as host:
        tool, hookfold = pydantic_ai.Tool(tool_for(got, ToolFailed), name="Bash"), pydantic_adapter.Hookfold(host)
        asyncio.run(pydantic_ai.Agent(FunctionModel(model), tools=[tool], capabilities=[hookfold]).run("go"))
    return told


def through_langchain(lab, plugins, got, cases=CASES):
    model = Chat(calls(*cases))
    tool = StructuredTool.from_function(tool_for(got, ToolException), name="Bash", handle_tool_error=True)
    with blocking_host(lab, plugins) as host:
        create_agent(model, [tool], middleware=[langchain.Hookfold(host)]).invoke({"messages": "go"})
    return [repr(message) for message in model.requests[-1] if message.type == "tool"]


def through_the_openai_recipe(lab, plugins, got, cases=CASES):
    import agents  # here, since it is slow and every test process collects this file
    from agents.testing import ScriptedModel, assistant_message, function_call

    hooked = runpy.run_path(EXAMPLES / "openai-agents/hooked.py")["hooked"]
    asks = [function_call("Bash", {"command": case}, call_id=f"id-{at}") for at, case in enumerate(cases)]
    model = ScriptedModel([asks, [assistant_message("done")]])
    tool = agents.function_tool(
        tool_for(got, OSError), name_override="Bash", failure_error_function=lambda _, e: str(e)
    )

    async def run():
        async with lab.open(user=plugins, limits=LIMITS) as host:
            agent = agents.Agent(name="agent", model=model, tools=[hooked(host, tool)])
            await agents.Runner.run(agent, "go", run_config=agents.RunConfig(tracing_disabled=True))

    agents.set_trace_processors([])  # the default one would start a thread that posts to OpenAI
    asyncio.run(run())
    return [item["output"] for item in model.last_call.input if item.get("type") == "function_call_output"]


@contextmanager
def json_rpc(lab, plugins, command, *rest):
    config = lab.write(
        "hookfold.toml",
        f"[plugins]\nuser = {json.dumps([str(plugin) for plugin in plugins])}\n[limits]\nvalue_mb = 1\n",
    )
    argv = [*HOOKFOLD, command, "--config", config, "--census", lab.census, *rest]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def exchange(**message):
            print(json.dumps({"jsonrpc": "2.0", **message}), file=process.stdin, flush=True)
            return next(reply for reply in map(json.loads, process.stdout) if "id" in reply)

        try:
            yield exchange
        finally:
            process.terminate()


def through_the_mcp_proxy(lab, plugins, got, cases=CASES):
    with json_rpc(lab, plugins, "mcp-proxy", "--", sys.executable, "-c", MCP_SERVER, lab.marker) as exchange:
        asks = [{"name": "Bash", "arguments": {"command": case}} for case in cases]
        told = [json.dumps(exchange(id=id, method="tools/call", params=ask)["result"]) for id, ask in enumerate(asks)]
    got += lab.marker.read_text().split()
    return told


def through_serve(lab, plugins, got):
    told, bash = [], tool_for(got, OSError)
    with json_rpc(lab, plugins, "serve") as exchange:
        for case in CASES:
            reply = exchange(id=case, method="call_tool", params={"input": {"tool": "Bash", "command": case}})
            if "method" in reply:
                try:
                    result = {"result": bash(reply["params"]["input"]["command"])}
                except OSError as error:
                    result = {"result": str(error), "is_error": True}
                reply = exchange(id=reply["id"], result=result)
            told.append(json.dumps(reply["result"]["result"]))
    return told


@pytest.mark.slow
@pytest.mark.parametrize(
    "through", [through_pydantic_ai, through_langchain, through_the_openai_recipe, through_the_mcp_proxy, through_serve]
)
def test_plugins_hold_through_every_adapter(lab, through):
    got = []
    told = through(lab, [lab.plugin("guard", GUARD), lab.plugin("redactor", REDACTOR)], got)
    assert sorted(got) == ["fail", "read", "rewritten"]
    assert [(expected, text) for expected, text in zip(CASES.values(), told, strict=True) if expected not in text] == []
    assert "hunter2" not in repr(told)


@pytest.mark.parametrize(
    "through", [through_pydantic_ai, through_langchain, through_the_openai_recipe, through_the_mcp_proxy]
)
def test_what_is_too_large_for_the_hooks_goes_no_further_and_the_run_goes_on(lab, through):
    got = []
    result, arguments, ordinary = through(
        lab, [lab.plugin("redactor", REDACTOR)], got, ["large", "x" * (2 << 20), "ls"]
    )
    assert sorted(got) == ["large", "ls"]
    assert "its result is withheld" in result
    assert "hunter2" not in result
    assert "did not run" in arguments
    assert "ran ls ***" in ordinary
