"""What is Codex's own: running commands, patches in commands, MCP names, its further events and its switches."""

import json
import os
import pty
import shutil
import signal
import subprocess
import tomllib

import pytest
from homes import SECRET

from hookfold.host.agents import mcp_names
from hookfold.host.agents.codex import folders, mcp_hashes, messages, other_shells, switches
from hookfold.host.agents.codex.installer import Codex
from hookfold.host.agents.codex.system import CodexSystem
from hookfold.host.agents.connection import effective
from hookfold.host.agents.dialect import Unable

PATCH = "*** Begin Patch\n*** Add File: a.txt\n+one\n*** End Patch"
DOCUMENT = f"<<'EOF'\n{PATCH}\nEOF\n"
GUARD = """
    def register(on, options):
        on("tool.call", {"tool": "mcp__prod-db__drop-table"}, lambda api, e, next: {"deny": "by name"})
        on("tool.call", {"tool": "Bash"}, lambda api, e, next: {"deny": "by table"})
        on("classic.PermissionRequest", lambda api, e, next: {"decision": "deny", "reason": e.tool_name})
        on("classic.SubagentStop", lambda api, e, next: {"decision": "deny", "reason": e.agent_id})
"""


def before(command):
    fields = {"hook_event_name": "PreToolUse", "session_id": "s", "cwd": "/p", "tool_use_id": "c"}
    return fields | {"tool_name": "Bash", "tool_input": {"command": command}}


@pytest.mark.parametrize(
    ("command", "paths"),
    [
        (f"apply_patch {DOCUMENT}git status", ["/p/a.txt"]),
        (f"cd sub; applypatch {DOCUMENT}", ["/p/sub/a.txt"]),
        (f"env /bin/apply_'patch' '{PATCH}'", ["/p/a.txt"]),
        (f"cat <<'EOF' | apply_patch\n{PATCH}\nEOF", ["/p/a.txt"]),
        (f"printf '%s\\n' '{PATCH}' | apply_patch", ["/p/a.txt"]),
        (f'apply_patch "$(cat {DOCUMENT})"', ["/p/a.txt"]),
        (f"bash -c \"apply_patch '{PATCH}'\"", ["/p/a.txt"]),
        (f"apply_patch {DOCUMENT}apply_patch {DOCUMENT.replace('a.txt', 'b')}", ["/p/a.txt", "/p/b"]),
        (f"cd sub && apply_patch {DOCUMENT}", []),  # Codex raises events for this one itself.
        ("grep -r apply_patch .", []),
        (f"cat > notes.md {DOCUMENT}", []),
    ],
)
def test_a_patch_in_a_command_is_judged_once_beside_the_command(command, paths):
    calls = messages.parse(before(command)).calls
    assert (calls[0]["command"], [call["file_path"] for call in calls[1:]]) == (command, paths)
    assert messages.proceed(before(command), calls, None) == ({}, "c")


@pytest.mark.parametrize(
    "command",
    [
        "apply_patch < a.patch",
        "cat a.patch | apply_patch",
        f"echo '{PATCH}' | tr a b | apply_patch",
        f"apply_patch <<EOF\n{PATCH.replace('a.txt', '$NAME')}\nEOF\nls",
        f"cd \"$WHERE\"; apply_patch '{PATCH}'",
        f"$PROGRAM '{PATCH}'",
    ],
)
def test_a_patch_that_cannot_be_known_is_refused(command):
    with pytest.raises(Unable, match="Use the apply_patch tool"):
        messages.proceed(before(command), messages.parse(before(command)).calls, None)


def test_a_patch_in_a_command_is_rewritten_only_into_what_was_judged():
    given = before(f"apply_patch '{PATCH}'; ls")
    bash, write = messages.parse(given).calls
    reply, _ = messages.proceed(given, [bash, write | {"content": "two\n"}], None)
    rewritten = bash["command"].replace("one", "two").replace("a.txt", "/p/a.txt")
    assert reply["hookSpecificOutput"]["updatedInput"] == {"command": rewritten}
    for calls in (
        [bash, write | {"content": "'; touch x; '\n"}],
        [bash | {"command": bash["command"].replace("a.txt", "b.txt")}, write],
    ):
        with pytest.raises(Unable):
            messages.proceed(given, calls, None)


@pytest.mark.parametrize(
    ("sent", "mentioned", "names"),
    [
        ("drop_table", [], ["mcp__prod-db__drop_table"]),
        ("drop_table", ["mcp__prod-db__drop-table", "mcp__prod_db__other"], ["mcp__prod-db__drop-table"]),
        ("drop_table", ["mcp__.*__drop-.*", "mcp__prod-db__"], ["mcp__prod-db__drop-table"]),
        ("a_b", ["mcp__prod-db__a.b", "mcp__prod_db__a_b"], ["mcp__prod-db__a.b", "mcp__prod_db__a_b"]),
        ("x_y_cc5fdc9281de", ["mcp__prod-db__x-y", "mcp__prod-db__x_y"], ["mcp__prod-db__x-y"]),
        (f"{'long_' * 20}l_9fdec98d91b0", [f"mcp__prod-db__{'long-' * 30}end"], [f"mcp__prod-db__{'long-' * 30}end"]),
    ],
)
def test_an_mcp_tool_has_the_name_that_hooks_know_it_by(sent, mentioned, names):
    assert mcp_names.real_names(f"mcp__prod_db__{sent}", ["prod-db"], mentioned, mcp_hashes.is_hashed_form) == names


def test_real_names_and_further_events_through_the_service(home):
    hooks = {"PreToolUse": [{"matcher": "Read|mcp__prod-db__wipe-all", "hooks": [{"type": "command"}]}]}
    hooks["PreToolUse"][0]["hooks"][0]["command"] = "echo by command >&2; exit 2"
    settings = home.write("hooks.json", json.dumps({"hooks": hooks}))
    more = f'[classic]\nsettings = ["{settings}"]\n[tools."mcp__prod-db__run-it"]\nas = "Bash"\n'
    home.use("secrets@builtin", source=GUARD, more=more)
    home.hookfold("install", "codex")
    for tool, reason in (("drop_table", "by name"), ("run_it", "by table"), ("wipe_all", "by command")):
        assert reason in home.hook("codex", "PreToolUse-Bash", tool_name=f"mcp__prod_db__{tool}")["reason"]
    assert "decision" not in home.hook("codex", "PreToolUse-Bash", tool_name="mcp__prod_db__count")
    asked = home.hook("codex", "PreToolUse-Bash", hook_event_name="PermissionRequest")
    assert asked["hookSpecificOutput"]["decision"] == {"behavior": "deny", "message": "Bash"}
    stopping = {"hook_event_name": "SubagentStop", "agent_id": "one", "agent_type": "default"}
    assert home.hook("codex", "Stop", **stopping)["reason"] == "one"

    skill = home.write(home.project / ".agents/skills/team/ship/SKILL.md", f"---\nname: ship\n---\n{SECRET}\n")
    assert "decision" not in home.hook("codex", "UserPromptSubmit")
    assert str(skill) in home.hook("codex", "UserPromptSubmit", prompt="use $ship")["reason"]
    instructions = home.write(home.project / "AGENTS.md", SECRET)
    settings = f'developer_instructions = "{SECRET}"\nmodel_instructions_file = "more.md"'
    given = [home.write(home.project / ".codex" / name, settings) for name in ("config.toml", "more.md")]
    reason = home.hook("codex", "UserPromptSubmit")["reason"]
    assert all(str(file) in reason for file in (instructions, *given))


def as_codex(home, command, *, is_typed=False, stdin=subprocess.DEVNULL):
    """Start a command with the parent and the environment that Codex would give it."""
    parent = home.path / "codex"
    if not parent.exists():
        parent.symlink_to(shutil.which("sh"))
    config = tomllib.loads((home.path / ".codex/config.toml").read_text())
    variables = config["shell_environment_policy"]["set"] | {"CODEX_THREAD_ID": "s", "SSH_CLIENT": "a 1 2"}
    if not is_typed:
        variables["CODEX_TOOL_CALL_ID"] = "c"
    argv = [parent, "-c", 'trap : INT; env "$@"; exit', "-", *map("=".join, variables.items()), "bash", "-c", command]
    streams = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(argv, env=home.environment, cwd=home.project, text=True, process_group=0, **streams)


def test_a_running_commands_output_is_masked_or_else_held_until_its_end(home):
    home.use("secrets@builtin", source=None)
    home.write(".codex/config.toml", '[shell_environment_policy.set]\nBASH_ENV = "/mine"\n')
    home.hookfold("install", "codex")
    waiting = f"echo up {SECRET} >&2; read -r; exit 3"
    with as_codex(home, waiting, stdin=subprocess.PIPE) as command:  # No service runs, as if it could not be reached.
        assert "comes when it ends" in command.stdout.readline()
        assert (command.communicate("\n")[0], command.returncode) == (f"up {SECRET}\n", 3)
    with as_codex(home, f"echo {SECRET}", is_typed=True) as command:
        assert "withheld" in command.communicate()[0]
    home.hook("codex", "SessionStart")
    with as_codex(home, waiting, stdin=subprocess.PIPE) as command:
        assert command.stdout.readline().startswith("up [masked")
        os.killpg(command.pid, signal.SIGINT)
        assert command.wait() == 130
    with as_codex(home, f"echo {SECRET} $BASH_ENV ${{ZDOTDIR-none}}", is_typed=True) as command:
        assert command.communicate()[0].endswith("] /mine none\n")
    with as_codex(home, "echo '-----BEGIN CERTIFICATE'; echo up; read -r", stdin=subprocess.PIPE) as command:
        assert [command.stdout.readline() for _ in range(2)] == ["-----BEGIN CERTIFICATE\n", "up\n"]
    one_line = "-----BEGIN PRIVATE " + "KEY----- -----END PRIVATE KEY-----"
    with as_codex(home, f"echo '{one_line}'; read -r", stdin=subprocess.PIPE) as command:
        assert command.stdout.readline() == one_line + "\n"
    with as_codex(home, "exec > >(cat); echo through a child") as command:
        assert command.communicate()[0] == "through a child\n"
    ends = pty.openpty()
    with as_codex(home, "touch ran", stdin=ends[1]) as command:
        assert "without `tty`" in command.communicate()[0] and not (home.project / "ran").exists()
    for end in ends:
        os.close(end)


@pytest.mark.parametrize("text", ["[features]\nx = true\n", "features = { unified_exec_tty = true }\n"])
def test_terminals_are_turned_off_and_come_back_after_other_edits(home, text):
    file = home.write(".codex/config.toml", text)
    (connection := Codex()).install(connection.installing())
    assert tomllib.loads(file.read_text())["features"]["unified_exec_tty"] is False
    file.write_text(file.read_text().replace("tty = false", "tty=false").replace("SHLVL", 'A = "b"\nSHLVL'))
    (connection := Codex()).uninstall(connection.uninstalling())
    assert tomllib.loads(file.read_text()) == tomllib.loads(f'{text}[shell_environment_policy.set]\nA = "b"')


def test_uninstall_removes_the_variables_of_an_install_that_left_no_record(home):
    home.hookfold("install", "codex")
    shutil.rmtree(home.path / ".local")
    home.hookfold("install", "codex")
    home.hookfold("uninstall", "codex")
    file = home.path / ".codex/config.toml"
    assert not file.exists() or "hookfold" not in file.read_text()


@pytest.mark.parametrize(
    ("script", "shell"),
    [
        ('run({cmd: "ls", // plain\n shell: "sh"})', "sh"),
        ('run({"shell": "/bin/zsh"})', None),
        ("""run({cmd: "echo \\"{shell: '/bin/sh'}\\" > a.js"})""", None),
    ],
)
def test_a_scripts_shell_is_found_only_outside_its_strings(tmp_path, script, shell):
    records = [
        {"type": "function_call", "call_id": "call_10", "arguments": '{"shell": "dash"}'},
        {"type": "custom_tool_call", "name": "exec", "input": script},
    ]
    (file := tmp_path / "transcript").write_text("\n".join(json.dumps({"payload": one}) for one in records))
    assert [other_shells.asked_for(str(file), id) for id in ("call_1", "call_10")] == [shell, "dash"]


@pytest.fixture
def machine(home, monkeypatch):
    """A folder that stands for /etc/codex."""
    folder = home.path / "etc-codex"
    monkeypatch.setattr(folders, "SYSTEM_FOLDER", folder)
    monkeypatch.setattr(switches, "REQUIREMENTS", folder / "requirements.toml")
    return folder


@pytest.mark.parametrize(
    ("file", "text", "key"),
    [
        ("../project/.codex/config.toml", "features.hooks = false", "features.hooks"),
        ("../project/sub/.codex/config.toml", "features.codex_hooks = false", "features.codex_hooks"),
        (".codex/work.config.toml", "features.hooks = false", "features.hooks"),
        ("etc-codex/requirements.toml", "allow_managed_hooks_only = true", "allow_managed_hooks_only"),
        ("../project/.codex/config.toml", "features.unified_exec_tty = true", "unified_exec_tty"),
        ("../project/.codex/config.toml", 'shell_environment_policy.set.BASH_ENV = ""', "BASH_ENV"),
        ("../project/.codex/config.toml", 'shell_environment_policy.include_only = ["PATH"]', "include_only"),
    ],
)
def test_a_switch_is_named_with_its_file(home, machine, file, text, key):
    (connection := Codex()).install(connection.installing())
    assert Codex().problems(home.project / "sub") == []
    path = home.write(file, text).resolve()
    [problem] = Codex().problems(home.project / "sub")
    assert key in problem and str(path) in problem


@pytest.mark.parametrize("text", [None, '# ours\n[features]\nhooks = false\n[[hooks.Stop]]\nhooks = []\n[z]\na = "b"'])
def test_managed_settings_are_kept_and_given_back(home, machine, text):
    file = machine / "requirements.toml"
    if text:
        home.write(file, text)
    for forbids in (False, True, False):
        connection = CodexSystem()
        connection.before.no_background_commands = forbids
        connection.install(effective(connection.installing()))
        features = tomllib.loads(file.read_text())["features"]
        assert (features["hooks"], features.get("unified_exec", True)) == (True, not forbids)
        assert CodexSystem().problems(home.project) == [] and effective(CodexSystem().installing()) == {}
        assert ("10 s" in CodexSystem().warnings(home.project)[-1]) is forbids
    (connection := CodexSystem()).uninstall(effective(connection.uninstalling()))
    assert {path: path.read_text() for path in machine.rglob("*")} == ({file: text} if text else {})
