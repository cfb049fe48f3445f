"""The real service, reached by the commands that `install` writes, with the payloads of the real CLIs."""

import json
import os
import shutil
import signal
import socket
import stat
import threading
from pathlib import Path

import anyio
import psutil
import pytest
from homes import SECRET
from support import is_gone, wait_until

from hookfold.host.pool.launch import HeadStart
from hookfold.host.service import client, control, service, transport
from hookfold.host.service.calls import parked

BEFORE = {"codex": "PreToolUse-Bash", "gemini": "BeforeTool-run_shell_command"}
AFTER = {"codex": "PostToolUse-Bash", "gemini": "AfterTool-run_shell_command"}
PROMPT = {"codex": "UserPromptSubmit", "gemini": "BeforeAgent"}
STOP = {"codex": "Stop", "gemini": "AfterAgent"}
DENY_ALL = 'def register(on, options):\n    on("tool.call", lambda api, e, next: {"deny": "%s"})\n'


def but_summary(reply):
    """Take out the notice of what is in force, which `test_in_force.py` looks at."""
    lines = reply.pop("systemMessage", "").splitlines()
    others = [line for line in lines if not line.startswith("hookfold: in force: ")]
    return reply | {"systemMessage": "\n".join(others)} if others else reply


def before(home, cli, command="ls", **changes):
    return but_summary(home.hook(cli, BEFORE[cli], tool_input={"command": command}, **changes))


def after(home, cli, command="ls", text="", **changes):
    response = text if cli == "codex" else {"llmContent": text}
    return but_summary(home.hook(cli, AFTER[cli], tool_input={"command": command}, tool_response=response, **changes))


def blocked(reply):
    assert reply["decision"] == "block"
    return reply["reason"]


@pytest.mark.parametrize("cli", BEFORE)
def test_one_plugin_behind_a_clis_command_hooks(connected, cli):
    home = connected
    home.use("secrets@builtin")
    assert blocked(home.hook(cli, PROMPT[cli], prompt="DROP")) == "that prompt is not allowed"
    assert "changed the prompt" in blocked(home.hook(cli, PROMPT[cli], prompt=SECRET))
    assert blocked(before(home, cli, "STOP")) == "that command is not allowed"
    assert blocked(before(home, cli, "ALONE")).endswith("an answer of its own")
    assert before(home, cli) == {} and after(home, cli, text="plain") == {}  # no `allow`, which might skip a prompt
    rewrite = before(home, cli, "echo OLD NOTE")["hookSpecificOutput"]
    assert rewrite["updatedInput" if cli == "codex" else "tool_input"] == {"command": "echo new NOTE"}
    assert blocked(after(home, cli, "echo new NOTE", SECRET)).endswith("[masked: github-token]\n\na note for the tool")
    assert before(home, cli, "TWICE") == {} and "withheld" in blocked(after(home, cli, "TWICE", "raw"))
    asked = before(home, cli, "ASK")
    assert asked["decision"] == ("ask" if cli == "gemini" else "block") and "are you sure" in asked["reason"]
    assert home.hook(cli, STOP[cli]) == {} and home.status()["calls"] == 0
    assert home.hook(cli, "SessionEnd") == {}
    assert [log["msg"] for log in home.census("log")] == [
        f"mine: session.{name} {cli} {home.project}" for name in ("start", "end")
    ]
    warnings = " ".join(warning["msg"] for warning in home.census("warning"))
    assert all(why in warnings for why in ("a prompt is dropped", "in the tool's place", "ran it again"))


def test_the_mods_messages(connected):
    home, e = connected, {"tool": "Bash", "tool_use_id": "1", "command": "TWICE OLD ASK"}
    assert home.mod("start") == {"notices": ["hookfold: in force: mine"]}
    assert home.mod("prompt", text="NOTE") == {"text": "NOTE", "context": ["a note for the prompt"]}
    assert home.mod("before", e=e) == {"run": None, "ask": "are you sure"}
    assert home.mod("after", e=e, text="first") == {"run": e | {"command": "TWICE new ASK"}, "ask": "are you sure"}
    assert home.mod("after", e=e, text="second") == {"keep": 1, "context": []}
    large = {"tool": "Write", "file_path": "/a", "content": "OLD" * 1_000_000}
    assert home.mod("before", e=large)["run"]["content"] == "new" * 1_000_000
    assert home.mod("gone", e=large) == {} and home.status()["calls"] == 0
    assert home.mod("prompt", text="half \ud83d")["text"] == "half \ufffd"


def test_a_patch_runs_only_if_every_file_may_be_changed(connected):
    patch = "*** Begin Patch\n*** Add File: a.txt\n+a\n*** Delete File: x/../locked.txt\n*** End Patch\n"
    assert (
        blocked(connected.hook("codex", "PreToolUse-apply_patch", tool_input={"command": patch}))
        == "that file is locked"
    )
    assert [(call["refused"], call["core_ran"]) for call in connected.census("dispatch", event="tool.call")] == [
        (True, False)
    ] * 2


@pytest.mark.slow
def test_after_a_kill_a_session_keeps_its_project_and_a_lost_result_is_withheld(connected):
    home = connected
    assert before(home, "codex") == {}
    workers = psutil.Process(home.status()["pid"]).children(recursive=True)
    home.kill_service()
    wait_until(lambda: workers and all(is_gone(worker.pid) for worker in workers))
    assert "withheld" in blocked(after(home, "codex", text=SECRET, cwd="/usr"))
    assert home.status()["projects"] == [{"root": str(home.project), "sessions": 1, "plugins": ["mine"]}]
    home.use("shell-guard@builtin", source=None)
    assert after(home, "codex", text="no hook could change this") == {}
    assert "outside the project" in blocked(before(home, "codex", "rm -r x", cwd="/usr"))


@pytest.mark.parametrize(("reads", "size"), [(False, 1), (False, 1_000_000), (True, 1)])
def test_a_call_goes_to_the_next_service_only_if_a_dying_one_had_not_read_it(connected, reads, size):
    assert before(connected, "codex") == {}
    with connected.dying_service(reads=reads):
        wait_until((connected.project / "replaced").exists)
        reply = before(connected, "codex", "ls " + "x" * size)
    assert "it is refused: the service " in blocked(reply) if reads else reply == {}


def test_a_session_goes_on_after_its_project_is_deleted(connected):
    (gone := connected.path / "gone").mkdir()
    assert connected.hook("codex", "SessionStart", cwd=str(gone)) == {"systemMessage": "hookfold: in force: mine"}
    gone.rmdir()
    connected.kill_service()
    assert blocked(before(connected, "codex", "STOP")) == "that command is not allowed"


def test_many_at_once_start_one_service_that_only_the_user_can_reach_and_stop_ends_it_all(connected):
    home = connected
    payloads = [home.payload("codex", "PreToolUse-Bash", tool_use_id=str(number)) for number in range(8)]
    hooks = [home.start_hook("codex", payload) for payload in payloads]
    for hook, payload in zip(hooks, payloads, strict=True):
        hook.stdin.write(json.dumps(payload).encode())
        hook.stdin.close()
    for hook in hooks:
        with hook:
            assert but_summary(json.loads(hook.stdout.read())) == {}
    status = json.loads(home.hookfold("service", "status", "--json"))
    assert status["calls"] == 8
    folder = Path(status["socket"]).parent
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    folder.chmod(0o755)
    assert "only you can open" in blocked(before(home, "codex"))
    folder.chmod(0o700)
    family = [process := psutil.Process(status["pid"]), *process.children(recursive=True)]
    assert control.stop() and not control.stop()
    assert all(is_gone(member.pid) for member in family) and control.status() == {"running": False}
    assert len(home.census("log")) == 1


@pytest.mark.slow
def test_projects_share_a_template_but_no_worker_and_outlive_it(connected):
    home = connected
    home.use("shell-guard@builtin", "protect-paths@builtin", "secrets@builtin", source=None)
    (other := home.path / "other").mkdir()
    places = {"session_id": "one"}, {"session_id": "two", "cwd": str(other)}
    for _ in range(2):
        assert all("shell-guard" in blocked(before(home, "codex", "git reset --hard", **place)) for place in places)
        [template] = psutil.Process(home.status()["pid"]).children()
        workers = template.children()
        assert len(workers) == len(places)
        template.kill()
        wait_until(lambda workers=workers: all(is_gone(worker.pid) for worker in workers))


def test_a_full_backlog_is_not_taken_for_a_dead_service(connected, monkeypatch):
    """macOS refuses the connection in both cases."""
    before(connected, "codex")
    pid, real, refusals = connected.status()["pid"], client._connect_to, [ConnectionRefusedError()] * 5

    def connect_to(path):
        if refusals:
            raise refusals.pop()
        return real(path)

    monkeypatch.setattr(client, "_connect_to", connect_to)
    assert json.loads(client.request(client.connect_or_start(str(connected.service)), "/status")[1])["pid"] == pid


def test_a_change_holds_from_the_next_call_and_a_parked_call_ends_as_it_began(connected):
    home = connected
    home.use("secrets@builtin")
    assert before(home, "codex") == {}
    home.use(source=DENY_ALL % "first")
    assert blocked(before(home, "gemini")) == "first"
    home.write("plugins/mine.py", DENY_ALL % "again")
    assert blocked(before(home, "gemini")) == "again"
    home.write(home.config, "[plugins")
    assert "not valid TOML" in blocked(before(home, "gemini")) and "refused" in blocked(
        home.hook("codex", PROMPT["codex"])
    )
    assert [home.hook("gemini", name).get("decision") for name in ("SessionStart", "AfterAgent", "SessionEnd")] == [
        None
    ] * 3
    assert blocked(after(home, "codex", text=SECRET)) == "(Exit code not known.)\n[masked: github-token]"
    report = json.loads(home.hookfold("doctor", "--json", code=1))
    assert not report["ok"] and all(
        "hookfold.toml: it is not valid TOML" in cli["problems"][0] for cli in report["clis"]
    )
    home.use(source="def register(on, options): 1 / 0")
    assert blocked(before(home, "gemini")) == "again"
    home.kill_service()
    assert "the plugin mine is not in force" in blocked(before(home, "gemini"))


@pytest.mark.slow
def test_a_projects_plugins_run_only_once_they_are_trusted_and_the_user_is_told(connected):
    home = connected
    home.write(home.project / ".hookfold/hookfold.toml", '[plugins]\nuser = ["own"]')
    home.write(home.project / ".hookfold/own/hooks.py", DENY_ALL % "the project's")
    assert "is not trusted" in before(home, "gemini")["systemMessage"] and before(home, "gemini") == {}
    home.hookfold("trust", "--yes")
    assert blocked(before(home, "gemini")) == "the project's"
    home.write(home.project / ".hookfold/own/data.txt", "new")
    reply = before(home, "gemini")
    assert blocked(reply) == "the project's" and "has changed since it was trusted" in reply["systemMessage"]


@pytest.mark.slow
def test_the_environment_is_the_installers_and_service_toml_adds_to_it(connected):
    home = connected
    source = """
    def register(on, options):
        @on("tool.call")
        async def tell(api, e, next):
            await api.ui.toast("hello")
            return {"deny": f"{await api.env.get('FROM_CLI')} {await api.env.get('FROM_FILE')}"}
    """
    home.use(source=source, more='[plugin.mine.permissions]\nenv = ["FROM_CLI", "FROM_FILE"]')
    home.environment |= {"FROM_CLI": "leaked", "XDG_CONFIG_HOME": "/nowhere"}
    shown = "hookfold: mine refused `ls`: None None\nhello"
    assert before(home, "codex") == {"decision": "block", "reason": "None None", "systemMessage": shown}
    home.write(".config/hookfold/service.toml", '[env]\nFROM_FILE = "set"')
    assert blocked(before(home, "codex")) == "None set"
    home.write(".config/hookfold/service.toml", "FROM_FILE = 1")
    assert "service.toml: unknown key `FROM_FILE`" in blocked(before(home, "codex"))


def test_if_the_service_or_the_client_cannot_start_only_what_gates_is_refused(connected):
    home = connected
    home.write(home.service / "environment.json", '{"environment": {"PYTHONHOME": "/nowhere"}}')
    for name in (BEFORE["codex"], AFTER["codex"], PROMPT["codex"]):
        assert "hookfold doctor" in blocked(home.hook("codex", name))
    assert [home.hook("codex", name) for name in ("SessionStart", "Stop", "SessionEnd")] == [{}] * 3
    settings = home.path / ".gemini/settings.json"
    settings.write_text(settings.read_text().replace("service/client", "gone/client"))
    for name, code in ((BEFORE["gemini"], 2), ("AfterAgent", 0)):
        with home.start_hook("gemini", home.payload("gemini", name)) as hook:
            assert (b"`hookfold install gemini` again" in hook.communicate()[1], hook.returncode) == (code == 2, code)


@pytest.fixture
def in_process(connected, monkeypatch):
    """With small limits."""
    for module, name, value in (
        (service, "TIDY_SECONDS", 0.01),
        (transport, "WAIT_SECONDS", 0.01),
        (parked, "MAX_PARKED", 2),
    ):
        monkeypatch.setattr(module, name, value)
    monkeypatch.setattr(service.Service, "_end_on_signal", lambda self: anyio.sleep(0))  # not in a thread
    monkeypatch.setattr(client, "__file__", shutil.copy(client.__file__, connected.path))
    address = Path(client.address(str(connected.service)))
    address.parent.mkdir(0o700, exist_ok=True)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(address))
        listener.listen()
        thread = threading.Thread(
            target=anyio.run, args=[service.Service(connected.service).run, listener, HeadStart()]
        )
        thread.start()
        yield connected, thread
        if thread.is_alive():
            address.unlink()
        thread.join()


def test_calls_that_never_finish_are_bounded_and_then_it_ends_when_idle(in_process, monkeypatch):
    home, thread = in_process
    for number in range(4):
        assert before(home, "codex", tool_use_id=str(number)) == {}
    assert home.status()["calls"] == 2
    assert "withheld" in blocked(after(home, "codex", tool_use_id="0")) and after(home, "codex", tool_use_id="3") == {}
    monkeypatch.setattr(service, "PARKED_SECONDS", 0)
    monkeypatch.setattr(service, "IDLE_SECONDS", 0)
    thread.join()
    assert home.status() is None
    assert [call["error"] for call in home.census("dispatch", event="tool.call") if "error" in call] == [
        "cancelled"
    ] * 3


def test_an_upgraded_hookfold_takes_over_once_no_call_is_parked(in_process):
    home, thread = in_process
    assert before(home, "codex") == {}
    os.utime(client.__file__)
    assert after(home, "codex") == {} and home.status()["pid"] == os.getpid()
    assert blocked(before(home, "codex", "STOP")) == "that command is not allowed"
    thread.join()
    assert home.status()["pid"] != os.getpid()
    home.kill_service(signal.SIGTERM)


def test_a_message_in_pieces_and_bad_requests(in_process):
    home, _ = in_process

    def post(path, body=b""):
        return client.request(client.connect(str(home.service)), path, body)

    message = json.dumps(home.payload("codex", "UserPromptSubmit", prompt="DROP")).encode()
    assert post("/codex/a/part/0", message[:9]) == (202, b"")
    status, reply = post("/codex/a/send/9", message[9:])
    while status == 202:
        status, reply = post("/codex/a/wait/0")
    assert blocked(json.loads(reply)) == "that prompt is not allowed"
    assert [post(path)[0] for path in ("/codex/a/wait/0", "/codex/b/send/9", "/other")] == [410, 410, 404]
    for bad in (b"", b"[]", b"\xff", b'{"hook_event_name": "PreToolUse"}', b"[" * 100_000):
        with pytest.raises(ConnectionError, match="cannot be read"):
            client.exchange(str(home.service), "codex", bad)


def test_the_session_with_the_most_calls_gives_way(in_process):
    home, _ = in_process
    for session, number in (("few", "0"), ("many", "1"), ("many", "2"), ("many", "3")):
        assert before(home, "codex", session_id=session, tool_use_id=number) == {}
    assert after(home, "codex", session_id="few", tool_use_id="0") == {}
    assert "withheld" in blocked(after(home, "codex", session_id="many", tool_use_id="2"))
