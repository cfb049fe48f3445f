"""A home that hookfold 0.2.0 set up works with today's code, and needs no further command.

The files are in tests/data/home-0.2.0, and `old_home.py` lays them out.
"""

import http.client
import io
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sysconfig
import tarfile
import tomllib
import uuid
import venv
from contextlib import closing
from pathlib import Path

import psutil
import pytest
from homes import without_offer
from old_home import CLIS, PACKAGE, PYTHON, RECORDED, codex_hashes, fill, lay_out
from support import PATIENCE_SECONDS, ROOT

pytestmark = pytest.mark.slow

RELEASE = "483a5f1"
PARTS = ["host", "protocol", "sandbox", "worker"]
#: The Codex session that was left open in the project.
OPEN_SESSION = "01a2b17a-176a-7231-93a1-647113a1b6f8"
CENSUS = ".local/state/hookfold/census.jsonl"
HOUSE = "no deploys from this house"


@pytest.fixture
def upgraded(home):
    lay_out(home)
    return home


class Mod:
    """This talks to the service as the installed mod does, with no help from today's client but its command line."""

    def __init__(self, home):
        self._home, self._address = home, None
        code = (home.path / ".claude/skills/hookfold/hooks/register.js").read_text()
        self._start = json.loads(re.search(r"^const START = (.*);$", code, re.M)[1])

    def post(self, path, body):
        """Return the status and the text of the response. A service that is ending is started again, three times."""
        for _ in range(4):
            options = {"env": self._home.environment, "timeout": PATIENCE_SECONDS}
            self._address = self._address or subprocess.check_output(self._start, **options)
            with closing(http.client.HTTPConnection("localhost")) as connection:
                connection.sock = socket.socket(socket.AF_UNIX)
                connection.sock.settimeout(PATIENCE_SECONDS)
                connection.sock.connect(self._address)
                connection.request("POST", path, body.encode())
                response = connection.getresponse()
                status, text = response.status, response.read().decode()
            if status != 503:
                break
            self._address = None
        assert status in (200, 202, 206), text
        return status, text

    def send(self, message):
        """Return the reply. As in the mod, a message and a reply may each take several requests."""
        place, body, piece, sent = f"/claude/{uuid.uuid4()}", json.dumps(message), 2 * 1024 * 1024, 0
        while len(body) - sent > piece:
            self.post(f"{place}/part/{sent}", body[sent : sent + piece])
            sent += piece
        status, text = self.post(f"{place}/send/{sent}", body[sent:])
        while status != 200:
            status, more = self.post(f"{place}/wait/{len(text)}", "")
            text += more
        return json.loads(without_offer(text))

    def about(self, command, cwd=None):
        """Return the fields that all messages about one new shell call share."""
        cwd, call = str(cwd or self._home.project), str(uuid.uuid4())
        e = {"command": command, "tool": "Bash", "tool_use_id": call}
        return {"session_id": f"claude in {cwd}", "cwd": cwd, "first_cwd": cwd, "e": e, "call": call}


def refusal(home, cli, command, **changes):
    """Put a shell call to hookfold as this CLI's settings say. Return why it is refused, or None if it would run."""
    if cli == "claude":
        mod = Mod(home)
        about = mod.about(command, **changes)
        reply = mod.send({"kind": "before", **about})
        if "run" not in reply:
            return reply["refuse"]
        assert (reply["run"], reply["ask"]) == (None, None)
        assert mod.send({"kind": "after", **about, "text": "", "is_error": False})["keep"] == 0
        return None
    before, after = {
        "codex": ("PreToolUse-Bash", "PostToolUse-Bash"),
        "gemini": ("BeforeTool-run_shell_command", "AfterTool-run_shell_command"),
    }[cli]
    for name in (before, after):
        reply = home.hook(cli, name, tool_input={"command": command}, **changes)
        if name == before and reply.get("decision") == "block":
            return reply["reason"]
        assert reply.keys() <= {"systemMessage"}
    return None


def assert_guarded(home, cli):
    assert "discards uncommitted changes" in refusal(home, cli, "git reset --hard")
    assert [refusal(home, cli, command) for command in ("deploy", "ls")] == [HOUSE, None]


def test_each_clis_recorded_commands_reach_the_guards_and_the_store_goes_on(upgraded):
    for count, cli in enumerate(CLIS, 3):
        assert_guarded(upgraded, cli)
        assert refusal(upgraded, cli, "count") == f"call {count} for blue"


def test_a_session_that_was_open_keeps_its_project_wherever_the_agent_has_gone(upgraded):
    elsewhere = {"cwd": str(upgraded.path)}
    assert refusal(upgraded, "codex", "deploy", session_id=OPEN_SESSION, **elsewhere) == HOUSE
    assert refusal(upgraded, "codex", "deploy", session_id="another", **elsewhere) is None


def test_the_trusted_version_holds_after_the_project_is_edited_and_the_service_restarted(upgraded):
    assert refusal(upgraded, "codex", "deploy") == HOUSE
    upgraded.write(upgraded.project / ".hookfold/hookfold.toml", "[plugins]\nuser = []\n")
    upgraded.write(upgraded.project / ".hookfold/plugins/house/hooks.py", "")
    assert refusal(upgraded, "codex", "deploy") == HOUSE
    upgraded.kill_service()
    assert_guarded(upgraded, "codex")


def test_a_project_that_changed_before_its_trusted_version_could_be_kept_refuses_calls(upgraded):
    """0.2.0 kept only a hash of what was trusted, so there is no guard to fall back on."""
    upgraded.write(upgraded.project / ".hookfold/hookfold.toml", '[plugins]\nuser = ["plugins/house"]  # edited\n')
    assert "hookfold trust" in refusal(upgraded, "codex", "ls")


def test_the_census_is_whole_with_old_records_and_new(upgraded):
    old = (upgraded.path / CENSUS).read_text()
    assert refusal(upgraded, "gemini", "count") == "call 3 for blue"
    upgraded.kill_service(signal.SIGTERM)
    text = (upgraded.path / CENSUS).read_text()
    assert text.startswith(old)
    assert f"records: {len(text.splitlines())}, runs: 2, problems: 0" in upgraded.hookfold(
        "census", "check", "--strict"
    )
    shown = upgraded.hookfold("census", "tail", "--all", "--json", "-n", 1000)
    assert list(map(json.loads, shown.splitlines())) == list(map(json.loads, text.splitlines()))


def outdated(home):
    """Return the CLIs of which `doctor`, having found nothing wrong, says that `install` would now do better."""
    findings = json.loads(home.hookfold("doctor", "--json"))["clis"]
    found = {one["cli"]: (one["installed"], one["plugins"]) for one in findings if one["installed"]}
    assert found == dict.fromkeys(CLIS, (True, ["shell-guard", "counter", "house"]))
    return [one["cli"] for one in findings if any("an earlier hookfold" in text for text in one["warnings"])]


def assert_uninstall_leaves_what_was_there_before(home):
    home.hookfold("uninstall", *CLIS)
    left = [path for cli in CLIS for path in home.path.glob(f".{cli}/*")]
    assert {path.name: path.read_text() for path in left} == {
        "config.toml": 'model = "gpt-5.5"\n',
        "settings.json": '{\n  "ui": {"theme": "GitHub"}\n}\n',
    }
    assert not (home.path / ".claude").exists() and not any(home.service.glob("installed/*"))


def test_doctor_only_warns_that_install_would_do_better_and_uninstall_leaves_what_was_there_before(upgraded):
    assert outdated(upgraded) == CLIS
    assert_uninstall_leaves_what_was_there_before(upgraded)


def test_install_brings_each_cli_up_to_date_and_uninstall_still_leaves_what_was_there_before(upgraded):
    users_file = upgraded.config.read_bytes()
    upgraded.hookfold("install", "--yes")
    assert outdated(upgraded) == [] and upgraded.config.read_bytes() == users_file
    for cli in ("codex", "gemini"):
        assert_guarded(upgraded, cli)
    assert_uninstall_leaves_what_was_there_before(upgraded)


def test_install_replaces_codexs_hooks_where_they_stand_so_that_a_later_one_keeps_its_trust(upgraded):
    file, config = upgraded.path / ".codex/hooks.json", upgraded.path / ".codex/config.toml"
    own = {"hooks": [{"type": "command", "command": "mine"}]}
    old = json.loads(file.read_text())
    old["hooks"]["PreToolUse"].append(own)
    file.write_text(json.dumps(old))
    config.write_text(f'{config.read_text()}\n[hooks.state."{file}:pre_tool_use:1:0"]\ntrusted_hash = "mine"\n')

    upgraded.hookfold("install", "codex")
    ours, theirs = json.loads(file.read_text())["hooks"]["PreToolUse"]
    assert theirs == own and ours != old["hooks"]["PreToolUse"][0]
    trust = tomllib.loads(config.read_text())["hooks"]["state"]
    assert trust[f"{file}:pre_tool_use:1:0"] == {"trusted_hash": "mine"}
    digest = dict(codex_hashes(file.read_text()))["PRE_TOOL_USE_HASH"]
    assert trust[f"{file}:pre_tool_use:0:0"] == {"trusted_hash": f"sha256:{digest}"}


def test_a_hook_of_0_2_0_that_was_edited_is_a_problem(upgraded):
    file = upgraded.path / ".gemini/settings.json"
    file.write_text(file.read_text().replace("gemini gate", "gemini tell", 1))
    assert "gemini: NOT ok" in upgraded.hookfold("doctor", code=1)


def test_the_installed_plugin_is_updated_from_its_recorded_source_and_keeps_its_store(upgraded):
    source = upgraded.path / "sources/counter/hooks.py"
    source.write_text(source.read_text().replace('f"call ', 'f"turn '))
    upgraded.hookfold("plugin", "update", "--yes", "counter")
    assert refusal(upgraded, "codex", "count") == "turn 3 for blue"


def test_the_mods_recorded_messages_get_the_replies_that_it_needs(upgraded):
    """A reply may gain notices, which the mod only shows. Any other field would change what the mod does."""
    busy = upgraded.write("busy.py", (RECORDED / "mod/busy.py.txt").read_text())
    upgraded.config.write_text(upgraded.config.read_text().replace('/counter"]', f'/counter", "{busy}"]'))
    mod = Mod(upgraded)
    for line in fill((RECORDED / "mod/exchange.jsonl").read_text(), {"PROJECT": upgraded.project}).splitlines():
        recorded = json.loads(line)
        reply, needed = mod.send(recorded["message"]), recorded["reply"]
        assert set(reply.pop("notices", [])) >= set(needed.pop("notices", []))
        if recorded["message"].get("text", "").startswith("Permission to use Bash denied by plugin hookfold:"):
            needed = {"refuse": "the call needs approval, and nobody can be asked: are you sure"}  # It heeds this too.
        assert reply == needed, recorded["message"]
    text = "word " * 500_000
    prompt = {"kind": "prompt", "session_id": "long", "cwd": str(upgraded.project), "text": text}
    assert mod.send(prompt)["text"] == text


def test_the_client_and_the_service_are_where_settings_and_older_commands_look_for_them(upgraded):
    """0.2.0's client starts the service by this command line, and its `service stop` finds the service by it."""
    argv = [PYTHON, "-I", "-S", PACKAGE / "host/service/client.py", upgraded.service]
    options = {"env": upgraded.environment, "timeout": PATIENCE_SECONDS}
    assert Path(os.fsdecode(subprocess.check_output([*argv, "start"], **options))).is_socket()
    *command, descriptor = psutil.Process(upgraded.status()["pid"]).cmdline()[1:]
    assert command == ["-P", "-m", "hookfold.host.service", str(upgraded.service)] and descriptor.isdecimal()
    for cli in ("codex", "gemini"):
        gate, tell = (subprocess.check_output([*argv, cli, role], input=b"?", **options) for role in ("gate", "tell"))
        assert (json.loads(gate)["decision"], json.loads(tell)) == ("block", {})


def install_release(folder):
    """Make an environment with 0.2.0 and this one's libraries. Return its interpreter and its package's folder."""
    argv = ["git", "-C", ROOT, "archive", RELEASE, *PARTS]
    if not shutil.which("git") or (archive := subprocess.run(argv, capture_output=True)).returncode:
        pytest.skip("the history of the repository is not here")
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/*/site-packages")
    (site / "libraries.pth").write_text(f"{sysconfig.get_path('purelib')}\n{sysconfig.get_path('platlib')}\n")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        for member in filter(tarfile.TarInfo.isfile, files):
            (path := site / "hookfold" / member.name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(files.extractfile(member).read())
    return folder / "bin/python", site / "hookfold"


def test_a_running_service_makes_way_when_its_files_are_replaced(home, tmp_path):
    """The upgrade is itself a call of the agent's, so the old service must first see that call to its end."""
    python, package = install_release(tmp_path.resolve() / "venv")
    lay_out(home, python, package)
    assert refusal(home, "codex", "count") == "call 3 for blue"
    old, mod = home.status(), Mod(home)
    assert old["version"] == "0.2.0"
    upgrade = mod.about("pip install --upgrade hookfold")
    assert "run" in mod.send({"kind": "before", **upgrade})

    shutil.rmtree(package)
    for part in PARTS:
        shutil.copytree(ROOT / part, package / part, ignore=shutil.ignore_patterns("__pycache__"))

    for cli in CLIS:
        assert_guarded(home, cli)
    # For another project, the old service has only today's guards, which it cannot load. It refuses until it has gone.
    assert "are refused" in refusal(home, "claude", "git reset --hard", cwd=home.path)
    assert home.status()["pid"] == old["pid"]
    assert mod.send({"kind": "after", **upgrade, "text": "done", "is_error": False})["keep"] == 0

    for count, cli in enumerate(CLIS, 4):
        assert_guarded(home, cli)
        assert refusal(home, cli, "count") == f"call {count} for blue"
    assert refusal(home, "claude", "ls", cwd=home.path) is None
    assert home.status()["version"] != "0.2.0"
