"""`hookfold serve`, spoken to as docs/reference/serve.md says."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest
from support import EXAMPLES, HOOKFOLD, LS, PASS, Lab, is_gone, wait_until


class Client:
    def __init__(self, *options, env=None):
        self.process = subprocess.Popen(
            [*HOOKFOLD, "serve", *options], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env
        )
        self.census = []
        assert self.read()["method"] == "ready"

    def write(self, line):
        self.process.stdin.write(line + b"\n")
        self.process.stdin.flush()

    def send(self, **message):
        self.write(json.dumps({"jsonrpc": "2.0", **message}).encode())

    def read(self):
        while (message := json.loads(self.process.stdout.readline())).get("method") == "census":
            self.census.append(message["params"])
        return message

    def dispatch(self, id, e=LS, **params):
        self.send(id=id, method="dispatch", params={"event": "tool.call", "input": e, **params})


@pytest.fixture
def connect():
    clients = []
    yield lambda *options: clients.append(Client(*options)) or clients[-1]
    for client in clients:
        with client.process:
            client.process.kill()


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """Each test that uses it leaves nothing in flight."""
    lab = Lab(tmp_path_factory.mktemp("serve").resolve())
    env = os.environ | dict.fromkeys(("XDG_STATE_HOME", "XDG_DATA_HOME"), str(lab.folder / "xdg"))
    shared = Client("--plugin", EXAMPLES / "guard", "--config", lab.write("c.toml", "[limits]\nvalue_mb = 1"), env=env)
    with shared.process:
        yield shared
        shared.process.kill()


def test_dispatches_run_at_once_with_core_as_a_request(client):
    client.dispatch(1)
    client.dispatch("two", {**LS, "command": "pwd"})
    cores = {message["params"]["request"]: message for message in (client.read(), client.read())}
    client.send(id=cores["two"]["id"], result={"result": cores["two"]["params"]["input"]["command"]})
    second = client.read()
    assert (second["id"], second["result"]["result"]) == ("two", {"result": "pwd"})
    assert [entry["plugin"] for entry in second["result"]["trace"]] == ["guard", "engine"]
    assert client.census[-1]["dispatch"] == second["result"]["dispatch"]
    error = {"code": 7, "message": "no such tool", "data": [1]}
    client.send(id=cores[1]["id"], error=error)
    assert client.read() == {"jsonrpc": "2.0", "id": 1, "error": error}


def test_cancelling_a_request_cancels_its_core(client):
    client.dispatch(1)
    core = client.read()
    client.send(method="cancel", params={"id": 1})
    assert client.read()["params"] == {"id": core["id"]}
    assert client.read()["error"]["code"] == -32800


def test_the_tool_path_asks_the_client_to_check_and_to_prompt(client):
    client.send(id=1, method="call_tool", params={"input": LS, "check": True, "ask": True})
    check = client.read()
    client.send(id=check["id"], result={"decision": "ask", "reason": "why"})
    ask = client.read()
    client.send(id=ask["id"], result=False)
    assert (check["params"]["event"], ask["params"]["reason"]) == ("tool.check", "why")
    assert "did not approve" in client.read()["result"]["result"]["deny"]


def test_a_dispatch_made_inside_a_served_call_is_a_re_entry(lab, connect):
    plugin = lab.hook("p", f"await api.agent.spawn('go')\n{PASS}", manifest="[permissions]\nengine = ['agent.spawn']")
    client = connect("--plugin", plugin, "--serves", "agent.spawn")
    client.dispatch(1)
    spawn = client.read()
    client.dispatch(2, parent=spawn["id"])
    assert (spawn["params"]["event"], client.read()["params"]["event"]) == ("agent.spawn", "tool.call")


@pytest.mark.parametrize(
    ("lines", "codes"),
    [
        ([b"{", b"\xff", b"[" * 100_000], [-32700] * 3),
        (
            [
                b"[]",
                b"1",
                b'{"id": 1}',
                b'{"jsonrpc": "2.0", "id": {}, "method": "status"}',
            ],
            [-32600] * 4,
        ),
        ([b'{"jsonrpc": "2.0", "id": 1, "method": "dispach"}'], [-32601]),
        (
            [
                b'{"jsonrpc": "2.0", "id": 1, "method": "dispatch", "params": %s}' % params
                for params in (b"[]", b'{"event": "no.such"}')
            ],
            [-32602] * 2,
        ),
    ],
    ids=["parse", "request", "method", "params"],
)
def test_a_malformed_line_gets_an_error_and_the_server_goes_on(client, lines, codes):
    for line, code in zip(lines, codes, strict=True):
        client.write(line)
        assert client.read()["error"]["code"] == code
    client.send(id=9, method="status")
    assert client.read()["result"]["in_flight"] == []


def test_no_notification_is_answered(client):
    for method in ("$/cancelRequest", "status", "cancel", "dispatch"):
        client.send(method=method, params={"id": 7})
    client.send(id=1, method="status")
    assert client.read()["id"] == 1


UNREADABLE = {"long": b'"%s"' % (b"x" * (8 << 20)), "nan": b"NaN", "bytes": b'"\xff"', "deep": b"[" * 100_000}


@pytest.mark.parametrize("kind", UNREADABLE)
@pytest.mark.parametrize("shape", [b'{"jsonrpc": "2.0", %(id)s, %(body)s}', b'{%(body)s, %(id)s, "jsonrpc": "2.0"}'])
def test_an_unreadable_line_ends_the_request_that_it_makes_or_answers(client, shape, kind):
    def ending(wanted):
        while (message := client.read())["id"] != wanted:
            assert message["id"] is None
        return message["error"]["code"]

    value = b'{"id": 5, "result": %s}' % UNREADABLE[kind]
    client.dispatch(1)
    client.write(shape % {b"id": b'"id": "%s"' % client.read()["id"].encode(), b"body": b'"result": ' + value})
    assert ending(1) == (-32600 if kind == "long" else -32700)
    client.write(shape % {b"id": b'"id": 2', b"body": b'"method": "dispatch", "params": ' + value})
    assert ending(2) == (-32600 if kind == "long" else -32700)


def test_a_line_past_the_limit_is_refused_before_it_ends(client):
    client.process.stdin.write(b"x" * (8 << 20))
    client.process.stdin.flush()
    assert "value_mb" in client.read()["error"]["message"]
    client.write(b"")
    client.send(id=1, method="reload")
    assert [plugin["name"] for plugin in client.read()["result"]["plugins"]] == ["guard"]


def test_a_client_that_vanishes_mid_dispatch_leaves_no_process(connect):
    client = connect("--plugin", EXAMPLES / "guard")
    client.dispatch(1)
    client.read()
    (worker,) = psutil.Process(client.process.pid).children()
    client.process.stdin.close()
    client.process.stdout.close()
    assert client.process.wait(60) == 0
    wait_until(lambda: is_gone(worker.pid))


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
def test_the_node_example_completes_a_guarded_call_and_a_stream():
    done = subprocess.run(["node", EXAMPLES / "node/demo.mjs", *HOOKFOLD], capture_output=True, text=True, timeout=60)
    assert (done.stderr, done.stdout.splitlines()) == (
        "",
        ['{"result":"pretended to run ls"}', '{"deny":"rm -rf is not allowed"}', "the key is [redacted], I think"],
    )


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
def test_the_node_client(lab):
    source = """
    def register(on, options):
        @on("tool.call", fail="open")
        async def call(api, e, next):
            if e.command == "origin":
                return {"result": repr(next.origin)}
            if e.command == "own":
                return {"deny": (await api.tool.call({"tool": "Own", "command": "ls"}))["result"]}
            try:
                return await next(e)
            except Exception:
                return {"result": "swallowed"}

        @on("turn.start")
        @on("turn.complete")
        @on("session.compact")
        @on("prompt.command")
        @on("prompt.context")
        async def mark(api, e, next):
            return await next({**e, "marked": True})
    """
    plugin = lab.plugin("p", source, "[permissions]\nengine = ['tool.call']")
    argv = [*HOOKFOLD, "serve", "--plugin", plugin, "--serves", "tool.call"]
    argv += ["--config", lab.write("c.toml", "[limits]\nvalue_mb = 1")]
    program = Path(__file__).with_name("node_client_cases.mjs")
    done = subprocess.run(["node", program, *argv], capture_output=True, text=True, timeout=60, cwd=lab.project)
    assert (done.returncode, done.stdout) == (0, "done\n"), done.stderr


def test_each_method_takes_a_cwd(lab, connect):
    source = """
    async def chunks(api, e, next):
        yield {"kind": "result", "value": {"result": next.cwd}}

    def register(on, options):
        on("tool.call", lambda api, e, next: {"result": next.cwd})
        on("turn.step", chunks)
    """
    client = connect("--plugin", lab.plugin("where", source))
    for method, params in {
        "dispatch": {"event": "tool.call", "input": LS},
        "call_tool": {"input": LS},
        "stream": {"event": "turn.step", "input": {"model": "m"}},
    }.items():
        client.send(id=method, method=method, params={**params, "cwd": f"/{method}"})
        assert client.read()["result"]["result"] == {"result": f"/{method}"}
    client.dispatch(1, cwd="a\0")
    assert client.read()["error"]["code"] == -32602


def test_half_an_emoji_in_a_result_is_replaced_and_the_call_ends(client):
    client.dispatch(1)
    client.send(id=client.read()["id"], result={"result": "\ud83c \U0001f389 \\ud83c"})
    assert client.read()["result"]["result"] == {"result": "\ufffd \U0001f389 \\ud83c"}


@pytest.mark.slow
def test_a_plugins_own_tool_call_is_checked_by_the_client_too(lab, connect):
    plugin = lab.hook(
        "p", "return await api.tool.call({'tool': 'Own'})", manifest="[permissions]\nengine = ['tool.call']"
    )
    client = connect("--plugin", plugin, "--serves", "tool.call")
    client.send(id=1, method="call_tool", params={"input": LS, "check": True})
    asked = client.read()["params"]
    assert (asked["event"], asked["input"]["tool"]) == ("tool.check", "Own")


def test_a_client_with_no_prompt_is_told_that_nobody_can_be_asked(lab, connect):
    body = "return await api.tool.call({'tool': 'Own'}) if e.tool == 'Outer' else await next(e)"
    caller = lab.hook("caller", body, manifest="[permissions]\nengine = ['tool.call']")
    asker = lab.hook("asker", "return {'decision': 'ask', 'reason': 'why'}", on='"tool.check"')
    client = connect("--plugin", caller, "--plugin", asker, "--serves", "tool.call")
    nobody = {"deny": "the call needs approval, and nobody can be asked: why"}

    def call(e, **params):
        client.send(id=1, method="call_tool", params={"input": e, **params})
        return client.read()

    assert call(LS)["result"]["result"] == nobody
    assert call({"tool": "Outer"})["result"]["result"] == nobody
    client.send(id=call(LS, ask=True)["id"], result=False)
    assert client.read()["result"]["result"] == {"deny": "the user did not approve the call: why"}
    assert call(LS)["result"]["result"] == nobody


@pytest.mark.parametrize(("method", "params"), [("call_tool", {}), ("dispatch", {"event": "tool.call"})])
def test_no_way_of_running_a_tool_skips_a_shipped_guard(connect, method, params):
    client = connect("--plugin", "shell-guard@builtin")
    client.send(id=1, method=method, params={**params, "input": {**LS, "command": "git reset --hard"}})
    assert "shell-guard" in client.read()["result"]["result"]["deny"]
    client.send(id=2, method=method, params={**params, "input": LS})
    core = client.read()
    assert core["params"] == {"request": 2, "event": "tool.call", "input": LS}
