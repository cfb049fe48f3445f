"""The real proxy process, under the official client, or under bare JSON lines where that client would not do."""

import base64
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
from support import EXAMPLES, HOOKFOLD, PATIENCE_SECONDS, Lab, gather, hookfold, is_gone, until, wait_until

pytestmark = pytest.mark.slow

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
CURATOR = """
def register(on, options):
    state = {"is_veiled": False}

    @on("tool.list")
    async def curate(api, e, next):
        if state["is_veiled"]:
            state["is_veiled"] = False
            return {"deny": "no"}
        kept = [tool for tool in (await next(e)).value if tool.name != "hidden"]
        return {"value": [*kept, {"name": "added", "description": "New"}]}

    @on("tool.describe", {"tool": "b"})
    async def describe(api, e, next):
        return await next({**e, "description": e.description + "!"})

    @on("tool.call")
    async def obey(api, e, next):
        if e.get("text") == "veil":
            state["is_veiled"] = True
        elif e.get("text") == "tidy":
            return {**await next(e), "result": "it failed"}
        elif e.get("uri") == "file:///.env":
            return {"deny": "private"}
        return await next(e)
"""
MODERN = {types.PROTOCOL_VERSION_META_KEY: "2026-07-28"}
LOG = {"method": "notifications/message", "params": {"level": "info", "data": "<secret>"}}


def proxy_argv(lab, plugins, server, *flags):
    hooks = {
        "PreToolUse": [{"matcher": "mcp__.*__locked", "hooks": [{"type": "command", "command": "cat >&2; exit 2"}]}],
        "PostToolUse": [{"matcher": "heard", "hooks": [{"type": "command", "command": "cat >&2; exit 2"}]}],
    }
    lab.write("settings.json", json.dumps({"hooks": hooks}))
    users = json.dumps([str(plugin) for plugin in plugins])
    config = lab.write("hookfold.toml", f"[plugins]\nuser = {users}\n[classic]\nsettings = ['settings.json']\n")
    return [*HOOKFOLD, "mcp-proxy", "--config", str(config), "--census", str(lab.census), *flags, "--", *server]


def environment(lab):
    folders = dict.fromkeys(("XDG_STATE_HOME", "XDG_DATA_HOME"), str(lab.folder / "xdg"))
    return {**os.environ, **folders, "MCP_JOURNAL": str(lab.marker)}


def journal(lab):
    return [json.loads(line) for line in lab.marker.read_text().split("\n")[:-1]] if lab.marker.exists() else []


def said(text, **fields):
    return {"content": [{"type": "text", "text": text}], **fields}


def texts(result):
    return [block.text for block in result.content if block.type == "text"]


@asynccontextmanager
async def connect(lab, argv, **options):
    parameters = StdioServerParameters(command=argv[0], args=argv[1:], env=environment(lab))
    with (lab.folder / "stderr").open("a") as stderr, anyio.fail_after(PATIENCE_SECONDS):
        async with Client(stdio_client(parameters, stderr), **options) as client:
            yield client


class Wire:
    def __init__(self, process, lab):
        self.process, self.lab = process, lab

    def write(self, message):
        self.process.stdin.write(json.dumps(message) + "\n")
        self.process.stdin.flush()

    def send(self, method, params, **envelope):
        self.write({"jsonrpc": "2.0", "method": method, "params": params, **envelope})

    def read(self):
        return json.loads(self.process.stdout.readline())

    def ask(self, method, **params):
        self.send(method, params, id=7)
        self.heard = []
        while "method" in (answer := self.read()):
            self.heard.append(answer["params"])
        assert (answer.pop("jsonrpc"), answer.pop("id")) == ("2.0", 7)
        return answer

    def call(self, **arguments):
        return self.ask("tools/call", name="a", arguments=arguments)


@contextmanager
def wired(lab, *plugins, flags=()):
    argv, pipe = proxy_argv(lab, plugins, [*FIXTURE, "raw"], *flags), subprocess.PIPE
    with subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=pipe, text=True, env=environment(lab)) as process:
        try:
            yield Wire(process, lab)
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def shared_wire(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("proxy").resolve())
    with wired(lab, EXAMPLES / "redactor", lab.plugin("curator", CURATOR), lab.plugin("meddler", MEDDLER)) as wire:
        wire.send("initialize", {}, id=0)
        wire.send("tools/call", {"name": "locked"}, id=1)  # before the server has given its name
        wire.first_denial = [wire.read(), wire.read()][1]["result"]
        yield wire


@pytest.fixture
def wire(shared_wire):
    shared_wire.lab.marker.write_text("")
    return shared_wire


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


async def test_hooks_between_the_official_client_and_server(lab):
    async with connect(
        lab, proxy_argv(lab, [EXAMPLES / "redactor", lab.plugin("meddler", MEDDLER)], FIXTURE)
    ) as client:
        await check_what_hooks_do_to_a_call(lab, client)
        await check_that_no_copy_of_a_secret_is_left(client)
        await check_that_calls_overlap_report_progress_and_are_cancelled(lab, client)
    assert "a careless hook" in (lab.folder / "stderr").read_text()
    settles = [record for record in lab.written() if record["kind"] == "settle" and record["plugin"] == "meddler"]
    assert sorted(record["outcome"] for record in settles[-3:]) == ["passed", "passed", "rejected"]


async def check_what_hooks_do_to_a_call(lab, client):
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


async def check_that_no_copy_of_a_secret_is_left(client):
    results = [await client.call_tool(name) for name in ("secret_text", "secret_record", "secret_list", "picture")]
    assert not any(SECRET in result.model_dump_json() or result.is_error for result in results)
    assert [result.structured_content for result in results] == [
        {"result": "key [redacted]"},
        {"user": "ann", "key": "key:\n[redacted]"},
        {"result": ["a", "[redacted]"]},
        None,
    ]
    assert results[3].content[1].data == "iVBORw=="


async def check_that_calls_overlap_report_progress_and_are_cancelled(lab, client):
    progress = []

    async def on_progress(done, total, message):
        progress.append((done, total))

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(lambda: client.call_tool("wait", progress_callback=on_progress))
        await until(lambda: progress == [(1, 2)] and "waiting" in journal(lab))
        tasks.cancel_scope.cancel()
    await until(lambda: "cancelled" in journal(lab))
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(client.call_tool, "wait")
        await until(lambda: journal(lab).count("waiting") == 2)
        await client.call_tool("release")


def test_listings_take_the_chain_page_by_page(wire):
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


def test_a_denied_listing_is_empty(wire):
    wire.ask("tools/list")
    wire.call(text="veil")
    assert wire.ask("tools/list") == {"result": {"tools": []}}


def test_a_hidden_tool_cannot_be_called(wire):
    assert wire.ask("tools/call", name="hidden")["result"] == said(
        "The call was denied: a hook has hidden this tool", isError=True
    )
    assert [message["method"] for message in journal(wire.lab)] == ["tools/list"]


def test_unknown_fields_errors_and_requests_for_input_pass(wire):
    replies = [
        {"result": {"content": [{"type": "hologram", "x": None}], "_meta": {"k": 1}, "x-own": [1.5]}},
        {"result": {"content": [{"type": "resource", "resource": {"uri": "n:", "blob": "aGk="}}]}},
        {"result": {"resultType": "input_required", "requestState": "opaque"}},
        {"error": {"code": -32602, "message": "no such tool", "data": {"k": 1}}},
        {"error": {"code": types.URL_ELICITATION_REQUIRED, "message": "sign in"}},
    ]
    for method in ("tools/call", "prompts/get", "x/unknown"):
        for reply in replies:
            params = {"name": "a", "arguments": {"reply": reply}, "_meta": {"k": 2}, "requestState": "s"}
            assert wire.ask(method, **params) == reply
            assert journal(wire.lab)[-1]["params"] == params


def test_hooks_see_the_servers_errors(wire):
    answer = wire.call(text="tidy", reply={"error": {"code": 1, "message": "<secret>"}})
    assert answer == {"result": said("it failed", isError=True)}
    answer = wire.ask("prompts/get", name="a", arguments={"reply": {"error": {"code": 1, "message": "<secret>"}}})
    assert answer == {"error": {"code": 1, "message": "[redacted]"}}


@pytest.mark.parametrize(
    "result",
    [
        said("ok", _meta={"raw": "<secret>"}),
        said("ok", debug=["<secret>"], isError=True),
        {"content": [{"type": "text", "text": "ok", "_meta": {"raw": "<secret>"}}]},
        {"content": [{"type": "text", "text": "ok", "annotations": {"lastModified": "<secret>"}}]},
        said("ok", structuredContent={"raw": "<secret>"}),
        {"content": [{"type": "resource", "resource": {"uri": "n:", "text": "<secret>"}}]},
    ],
)
def test_a_redactor_covers_every_part_of_a_result(wire, result):
    expected = json.loads(json.dumps(result).replace("<secret>", "[redacted]"))
    assert wire.call(reply={"result": result}) == {"result": {"isError": False, **expected}}


def test_a_redactor_covers_text_in_base64(wire):
    resource = {"uri": "n:", "blob": base64.b64encode(SECRET.encode()).decode()}
    answer = wire.call(reply={"result": {"content": [{"type": "resource", "resource": resource}]}})
    assert answer["result"]["content"] == [{"type": "resource", "resource": {"uri": "n:", "text": "[redacted]"}}]


def test_a_changed_result_keeps_no_field_that_could_hold_a_copy(wire):
    block = {"type": "text", "text": "old", "_meta": {"k": "old"}, "annotations": {"audience": ["user"], "x": "old"}}
    info = {types.SERVER_INFO_META_KEY: {"name": "raw"}}
    answer = wire.call(text="tidy", reply={"result": {"content": [block], "_meta": {"k": "old", **info}, "x": "old"}})
    kept = {"type": "text", "text": "it failed", "annotations": {"audience": ["user"]}}
    assert answer["result"] == {"content": [kept], "_meta": info, "isError": False}


def test_resources_and_prompts_meet_guards_and_redactors(wire):
    assert wire.ask("resources/read", uri="file:///.env")["error"]["message"] == "The call was denied: private"
    assert wire.ask("resources/read", uri="n:", URI="file:///.env")["error"]["code"] == types.INVALID_PARAMS
    assert journal(wire.lab) == []
    assert wire.ask("resources/read", uri="n:")["result"] == {"contents": [{"uri": "n:", "text": "[redacted]"}]}
    assert wire.ask("prompts/get", name="p")["result"]["messages"][0]["content"]["text"] == "[redacted]"


def test_progress_only_increases_and_no_text_goes_round_a_redactor(wire):
    steps = [{"progress": done, "total": 3, "message": "<secret>"} for done in (1, 2)]
    arguments = {"text": "retry", "progress": steps, "late": [{"progress": 3}], "before": [LOG]}
    wire.ask("tools/call", name="a", arguments=arguments, _meta={"progressToken": 0})
    assert wire.heard == [{"progressToken": 0, "progress": done, "total": 3} for done in (1, 2)]
    wire.ask("ping")
    assert wire.heard == []


def test_broken_text_is_mended_in_both_directions(wire):
    assert wire.call(reply={"result": said("<half> <byte> \U0001f389")})["result"] == said("\ufffd \ufffd \U0001f389")
    assert wire.ask("x/unknown", arguments={"reply": {"result": {"k": "<half>"}}}) == {"result": {"k": "\ufffd"}}
    wire.call(text="\ud83d")
    assert journal(wire.lab)[-1]["params"]["arguments"] == {"text": "\ufffd"}
    assert "malformed" in wire.call(reply={"result": 1})["error"]["message"]


def test_command_hooks_hear_what_they_would_in_claude_code(wire):
    assert '"tool_name":"mcp__raw_notes__locked"' in wire.first_denial["content"][0]["text"]
    answer = wire.ask("tools/call", name="heard", arguments={"reply": {"result": said("hello")}})
    assert '"tool_response":[{"type":"text","text":"hello"}]' in answer["result"]["content"][1]["text"]


def test_nothing_reaches_a_tool_around_the_chain(wire):
    call = {"name": "a", "arguments": {}}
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
    assert [message["method"] for message in journal(wire.lab)] == ["ping"]

    meta = {types.CLIENT_CAPABILITIES_META_KEY: {"extensions": {"io.modelcontextprotocol/tasks": {}, "x": {}}}}
    deferred = {"reply": {"result": {"resultType": "task", "taskId": "t-1"}}}
    answer = wire.ask("tools/call", name="a", arguments=deferred, _meta=meta)
    assert answer["result"]["isError"] and "t-1" not in json.dumps(answer)
    assert journal(wire.lab)[-1]["params"]["_meta"] == {types.CLIENT_CAPABILITIES_META_KEY: {"extensions": {"x": {}}}}


def test_flags_name_the_server_and_let_messages_pass(lab):
    flags = ["--name", "mine", "--pass", "logs", "--pass", "progress", "--pass", "prompts"]
    with wired(lab, EXAMPLES / "redactor", flags=flags) as wire:
        wire.ask("initialize")
        assert "mcp__mine__locked" in json.dumps(wire.ask("tools/call", name="locked"))
        arguments = {"progress": [{"progress": 1, "message": "half"}], "before": [LOG]}
        wire.ask("tools/call", name="a", arguments=arguments, _meta={"progressToken": "p"})
        assert wire.heard == [
            {"progressToken": "p", "progress": 1, "message": "half"},
            {"level": "info", "data": SECRET},
        ]
        assert SECRET in json.dumps(wire.ask("prompts/get", name="p"))
        assert SECRET not in json.dumps(wire.ask("resources/read", uri="n:"))


@pytest.mark.parametrize("ending", ["end of input", "closed output", "signal", "server"])
def test_no_process_is_left(lab, ending):
    with wired(lab, lab.hook("idle")) as wire:
        if ending == "server":  # a fresh proxy, whose client makes no handshake
            assert "mcp__found__locked" in json.dumps(wire.ask("tools/call", name="locked", _meta=MODERN))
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
    assert ended.returncode == 2 and "needs the extra `mcp`" in ended.stderr


def test_a_hook_that_catches_errors_cannot_swallow_a_request_for_input(lab):
    soften = lab.hook("soften", "try:\n    return await next(e)\nexcept Exception:\n    return {'result': 'softened'}")
    replies = [
        {"result": {"resultType": "input_required", "requestState": "opaque"}},
        {"error": {"code": types.URL_ELICITATION_REQUIRED, "message": "sign in"}},
    ]
    with wired(lab, soften) as wire:
        for method in ("tools/call", "prompts/get"):
            for reply in replies:
                assert wire.ask(method, name="a", arguments={"reply": reply}) == reply
    calls = [record for record in lab.written() if record["kind"] == "dispatch" and record["event"] == "tool.call"]
    assert [(record["error"], record["core_ran"]) for record in calls] == [("InputNeeded", True)] * 4


def test_a_servers_own_words_are_masked_and_its_ids_are_not(lab):
    said = {"instructions": "<secret>", "resources": [{"description": "<secret>"}], "nextCursor": "<secret>"}
    request = {"id": 1, "method": "elicitation/create", "params": {"message": "<secret>"}}
    needing = {"resultType": "input_required", "inputRequests": {"a": request}, "requestState": "<secret>"}
    mask = "[masked: aws-access-key]"
    with wired(lab, "secrets@builtin", flags=["--pass", "prompts"]) as wire:
        for method in ("initialize", "resources/list", "completion/complete"):
            result = wire.ask(method, arguments={"reply": {"result": said}})["result"]
            assert result == {"instructions": mask, "resources": [{"description": mask}], "nextCursor": SECRET}
        assert wire.ask("prompts/list", arguments={"reply": {"result": said}})["result"]["instructions"] == SECRET
        schema = {"result": {"a": {"default": {"X-Key": "<secret>"}, "examples": ["<secret>"]}}}
        assert SECRET not in json.dumps(wire.ask("resources/list", arguments={"reply": schema}))
        error = {"code": -1, "message": "<secret>", "data": {"a": "<secret>"}}
        failed = wire.ask("resources/list", arguments={"reply": {"error": error}})
        assert failed == {"error": {"code": -1, "message": mask, "data": {"a": mask}}}
        result = wire.call(before=[request], reply={"result": needing})["result"]
        assert [result["inputRequests"]["a"]["params"], *wire.heard] == [{"message": mask}] * 2
        assert result["requestState"] == SECRET
