"""The real proxy process, under the official client, or under bare JSON lines where that client would not do."""

import json
import os
import subprocess
import sys
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import anyio
import psutil
import pytest
from mcp import Client, StdioServerParameters, types
from mcp.client.stdio import stdio_client
from support import EXAMPLES, HOOKFOLD, PATIENCE_SECONDS, gather, hookfold, is_gone, until, wait_until

FIXTURE = [sys.executable, str(Path(__file__).with_name("mcp_fixture_server.py"))]
SECRET = "AKIA" + "Q" * 16
MEDDLER = """
def register(on, options):
    @on("tool.call")
    async def meddle(api, e, next):
        match e.get("text"):
            case "deny":
                return {"deny": "not today"}
            case "rewrite":
                return await next({**e, "text": "rewritten"})
            case "retry":
                first = await next(e)
                await next({**e, "text": "again"})
                return first
            case "answer":
                return {"result": "from the hook"}
            case "shout":
                r = await next(e)
                return {**r, "result": r.result.upper()}
            case "context":
                return {**await next(e), "context": ["mind the gap"]}
            case "fail":
                return {**await next(e), "is_error": True}
            case "throw":
                raise ValueError("a careless hook")
        return await next(e)

    @on("tool.check", {"input": {"text": "ask"}})
    async def ask(api, e, next):
        return {"decision": "ask"}
"""


def proxy_argv(lab, plugins, server):
    config = lab.write("hookfold.toml", f"[plugins]\nuser = {json.dumps([str(plugin) for plugin in plugins])}\n")
    return [*HOOKFOLD, "mcp-proxy", "--config", str(config), "--census", str(lab.census), "--", *server]


def environment(lab):
    return {**os.environ, "MCP_JOURNAL": str(lab.marker)}


def journal(lab):
    return [json.loads(line) for line in lab.marker.read_text().split("\n")[:-1]] if lab.marker.exists() else []


def texts(result):
    return [block.text for block in result.content if block.type == "text"]


@asynccontextmanager
async def connect(lab, argv, **options):
    parameters = StdioServerParameters(command=argv[0], args=argv[1:], env=environment(lab))
    with (lab.folder / "stderr").open("a") as stderr, anyio.fail_after(PATIENCE_SECONDS):
        async with Client(stdio_client(parameters, stderr), **options) as client:
            yield client


class Wire:
    def __init__(self, process):
        self.process = process

    def write(self, message):
        self.process.stdin.write(json.dumps(message) + "\n")
        self.process.stdin.flush()

    def send(self, method, params, **envelope):
        self.write({"jsonrpc": "2.0", "method": method, "params": params, **envelope})

    def read(self):
        return json.loads(self.process.stdout.readline())

    def ask(self, method, **params):
        self.send(method, params, id=7)
        answer = self.read()
        assert (answer.pop("jsonrpc"), answer.pop("id")) == ("2.0", 7)
        return answer

    def call(self, **arguments):
        return self.ask("tools/call", name="a", arguments=arguments)


@contextmanager
def wired(lab, *plugins):
    argv, pipe = proxy_argv(lab, plugins, [*FIXTURE, "raw"]), subprocess.PIPE
    with subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=pipe, text=True, env=environment(lab)) as process:
        try:
            yield Wire(process)
        finally:
            process.terminate()


async def test_a_guard_stops_a_tool_of_a_published_server(lab):
    def git(*arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        return subprocess.check_output(["git", "-C", lab.project, *identity, *arguments], text=True)

    git("init", "-q")
    git("commit", "-q", "--allow-empty", "-m", "first")
    lab.write("project/new.txt", "new")
    head, where = git("rev-parse", "HEAD"), {"repo_path": str(lab.project)}
    guard = lab.hook("guard", 'return {"deny": "a person commits"}', on='"tool.call", {"tool": "git_commit"}')
    server = [sys.executable, "-m", "mcp_server_git", "--repository", str(lab.project)]
    async with connect(lab, proxy_argv(lab, [guard], server)) as client:
        assert "git_commit" in [tool.name for tool in (await client.list_tools()).tools]
        assert not (await client.call_tool("git_add", {**where, "files": ["new.txt"]})).is_error
        denied = await client.call_tool("git_commit", {**where, "message": "second"})
    assert denied.is_error and texts(denied) == ["The call was denied: a person commits"]
    assert git("rev-parse", "HEAD") == head
    assert git("status", "--porcelain") == "A  new.txt\n"


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_a_client_sees_what_it_would_without_the_proxy(lab, mode):
    async def introduce(context, params):
        return types.ElicitResult(action="accept", content={"name": "Ann"})

    async def tour(argv):
        async with connect(lab, argv, mode=mode, elicitation_callback=introduce) as client:
            seen = [client.protocol_version, client.server_capabilities, client.instructions]
            seen += [await client.list_tools(), await client.read_resource("note://one")]
            seen += [await client.get_prompt("review", {"code": "x"})]
            seen += [await client.call_tool("echo", {"text": "a", "tool": "b"})]
            seen += [await client.call_tool(name) for name in ("secret_record", "picture", "broken", "absent")]
            if mode == "legacy":
                assert texts(await client.call_tool("greet")) == ["hello Ann"]
            return seen

    proxied, direct = await gather(tour(proxy_argv(lab, [lab.hook("idle", on='"tool.*"')], FIXTURE)), tour(FIXTURE))
    assert proxied == direct


async def test_what_hooks_do_to_a_call(lab):
    async with connect(lab, proxy_argv(lab, [lab.plugin("meddler", MEDDLER)], FIXTURE)) as client:

        async def echo(text):
            result = await client.call_tool("echo", {"text": text})
            return texts(result), result.structured_content, result.is_error

        assert await echo("answer") == (["from the hook"], {"result": "from the hook"}, False)
        assert await echo("deny") == (["The call was denied: not today"], None, True)
        assert "needs approval" in (await echo("ask"))[0][0]
        assert journal(lab) == []
        assert await echo("rewrite") == (["rewritten"], {"result": "rewritten"}, False)
        assert await echo("retry") == (["retry"], {"result": "retry"}, False)
        assert journal(lab) == ["rewritten", "retry", "again"]
        assert await echo("shout") == (["SHOUT"], {"result": "SHOUT"}, False)
        assert await echo("context") == (["context", "mind the gap"], {"result": "context"}, False)
        assert await echo("fail") == (["fail"], {"result": "fail"}, True)
        assert await echo("throw") == (["throw"], {"result": "throw"}, False)
        misfit = await client.call_tool("secret_record", {"text": "answer"})
        assert misfit.is_error and texts(misfit)[0] == "from the hook" and "output schema" in texts(misfit)[1]
    assert "a careless hook" in (lab.folder / "stderr").read_text()


async def test_the_redactor_leaves_no_copy_of_a_secret(lab):
    async with connect(lab, proxy_argv(lab, [EXAMPLES / "redactor"], FIXTURE)) as client:
        results = [await client.call_tool(name) for name in ("secret_text", "secret_record", "secret_list", "picture")]
    assert not any(SECRET in result.model_dump_json() or result.is_error for result in results)
    assert [result.structured_content for result in results] == [
        {"result": "key [redacted]"},
        {"user": "ann", "key": "key:\n[redacted]"},
        {"result": ["a", "[redacted]"]},
        None,
    ]
    assert results[3].content[1].data == "iVBORw=="


async def test_calls_overlap_report_progress_and_are_cancelled(lab):
    progress = []

    async def on_progress(done, total, message):
        progress.append((done, total))

    async with connect(lab, proxy_argv(lab, [lab.hook("idle")], FIXTURE)) as client:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(lambda: client.call_tool("wait", progress_callback=on_progress))
            await until(lambda: progress == [(1, 2)] and "waiting" in journal(lab))
            tasks.cancel_scope.cancel()
        await until(lambda: "cancelled" in journal(lab))
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(client.call_tool, "wait")
            await until(lambda: journal(lab).count("waiting") == 2)
            await client.call_tool("release")
    outcomes = [record["outcome"] for record in lab.written() if record["kind"] == "settle"]
    assert sorted(outcomes) == ["passed", "passed", "rejected"]


def test_listings_take_the_chain_page_by_page(lab):
    curator = """
    def register(on, options):
        @on("tool.list")
        async def curate(api, e, next):
            kept = [tool for tool in (await next(e)).value if tool.name != "hidden"]
            return {"value": [*kept, {"name": "added", "description": "New"}]}

        @on("tool.describe", {"tool": "b"})
        async def describe(api, e, next):
            return await next({**e, "description": e.description + "!"})
    """
    with wired(lab, lab.plugin("curator", curator)) as wire:
        assert wire.ask("tools/list")["result"] == {
            "tools": [
                {"name": "a", "inputSchema": {"type": "object"}, "x-own": 1},
                {"name": "added", "description": "New", "inputSchema": {"type": "object"}},
            ],
            "nextCursor": "2",
        }
        assert wire.ask("tools/list", cursor="2")["result"] == {
            "tools": [{"name": "b", "description": "B!", "execution": {"taskSupport": "forbidden"}}],
            "x-page": 2,
        }


def test_a_denied_listing_is_empty(lab):
    with wired(lab, lab.hook("veil", 'return {"deny": "no"}', on='"tool.list"')) as wire:
        assert wire.ask("tools/list") == {"result": {"tools": []}}


def test_unknown_fields_errors_and_requests_for_input_pass(lab):
    replies = [
        {"result": {"content": [{"type": "hologram", "x": None}], "_meta": {"k": 1}, "x-own": [1.5]}},
        {"result": {"resultType": "input_required", "requestState": "opaque"}},
        {"error": {"code": -32602, "message": "no such tool", "data": {"k": 1}}},
        {"error": {"code": types.URL_ELICITATION_REQUIRED, "message": "sign in"}},
    ]
    with wired(lab, EXAMPLES / "redactor") as wire:
        for method in ("tools/call", "x/unknown"):
            for reply in replies:
                params = {"name": "a", "arguments": {"reply": reply}, "_meta": {"k": 2}, "requestState": "s"}
                assert wire.ask(method, **params) == reply
                assert journal(lab)[-1]["params"] == params


def test_hooks_see_the_servers_errors(lab):
    hook = lab.hook("tidy", 'return {**await next(e), "result": "it failed"}')
    with wired(lab, hook) as wire:
        answer = wire.call(reply={"error": {"code": 1, "message": SECRET}})
    assert answer == {"result": {"content": [{"type": "text", "text": "it failed"}], "isError": True}}


def test_nothing_reaches_a_tool_around_the_chain(lab):
    call = {"name": "a", "arguments": {}}
    with wired(lab, lab.hook("idle")) as wire:
        wire.send("tools/call", call)
        wire.write([{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}])
        assert wire.read()["error"]["code"] == types.INVALID_REQUEST
        wire.send("tools/call", call, id=None)
        assert wire.read()["error"]["code"] == types.INVALID_REQUEST
        assert wire.ask("tools/call", **call, task={})["error"]["code"] == types.METHOD_NOT_FOUND
        for params in ({}, {"name": "a", "arguments": "[]"}, {**call, "Name": "b"}):
            assert wire.ask("tools/call", **params)["error"]["code"] == types.INVALID_PARAMS
        assert wire.call(number=2**70)["result"]["isError"]
        assert wire.ask("ping") == {"result": {}}
        assert [message["method"] for message in journal(lab)] == ["ping"]

        meta = {types.CLIENT_CAPABILITIES_META_KEY: {"extensions": {"io.modelcontextprotocol/tasks": {}, "x": {}}}}
        deferred = {"reply": {"result": {"resultType": "task", "taskId": "t-1"}}}
        answer = wire.ask("tools/call", name="a", arguments=deferred, _meta=meta)
        assert answer["result"]["isError"] and "t-1" not in json.dumps(answer)
        assert journal(lab)[-1]["params"]["_meta"] == {types.CLIENT_CAPABILITIES_META_KEY: {"extensions": {"x": {}}}}


@pytest.mark.parametrize("ending", ["end of input", "closed output", "signal", "server"])
def test_no_process_is_left(lab, ending):
    with wired(lab, lab.hook("idle")) as wire:
        wire.call(spawn=True, hang=ending == "signal")
        family = psutil.Process(wire.process.pid).children(recursive=True)
        assert len(family) >= 3
        if ending == "end of input":
            wire.process.stdin.close()
        elif ending == "closed output":
            wire.process.stdout.close()
            wire.send("ping", {}, id=1)
        elif ending == "signal":
            wire.process.terminate()
        else:
            assert wire.call(silent=True, exit=True)["error"]["code"] == types.CONNECTION_CLOSED
        assert wire.process.wait(PATIENCE_SECONDS) == (ending == "server")
        wait_until(lambda: all(is_gone(process.pid) for process in family))
        assert "Traceback" not in wire.process.stderr.read()


@pytest.mark.parametrize("arguments", [["--", "/absent/server"], ["--plugin", "/absent/plugin", "--", "true"]])
def test_a_failure_to_start_is_one_clear_line(arguments):
    ended = hookfold("mcp-proxy", *arguments, input="")
    assert (ended.returncode, ended.stdout) == (2, "")
    assert "/absent/" in ended.stderr and "Traceback" not in ended.stderr


def test_a_missing_extra_says_what_to_install():
    source = "import sys; sys.modules['mcp'] = None; from hookfold.host.cli import main; main(['mcp-proxy', 'server'])"
    ended = subprocess.run([sys.executable, "-P", "-c", source], capture_output=True, text=True)
    assert ended.returncode == 2 and "pip install 'hookfold[mcp]'" in ended.stderr
