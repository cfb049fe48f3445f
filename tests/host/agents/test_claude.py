"""Claude Code's other tools and events, as the mod sends them, and the settings that turn a mod off."""

import json
import subprocess

import pytest
from homes import SECRET, Home
from machines import Machine

from hookfold.host.agents.claude import messages, switches
from hookfold.host.agents.claude.installer import Claude

GUARD = """
def register(on, options):
    @on("tool.call", {"tool": "Bash"})
    async def shell(api, e, next):
        if e.command.split()[0] == "forbidden" or "ws://forbidden" in e.command:
            return {"deny": "no such command"}
        if "TWICE" in e.command:
            await next(e)
        return await next(e | {"command": e.command.replace("OLD", "new")})

    @on("tool.call", {"tool": "Edit"})
    async def edit(api, e, next):
        if e.file_path.endswith("locked.ipynb") or e.old_string:
            return {"deny": "that file is locked"}
        return await next(e | {"new_string": e.new_string.replace("OLD", "new")})

    @on("tool.call", {"tool": ["Read", "Write"]})
    async def file(api, e, next):
        if e.file_path.startswith(next.root + "/private/"):
            return {"deny": f"{e.tool} of a private file"}
        if "TWICE" in e.file_path:
            await next(e)
        return await next(e | {"file_path": e.file_path.replace("OLD", "new")})

    @on("classic.Stop")
    async def stop(api, e, next):
        return await next(e) if e.stop_hook_active else {"decision": "deny", "reason": "run the tests"}

    @on("classic.SessionStart")
    async def start(api, e, next):
        return {"context": [f"began by {e.source}"]}
"""
OFF = {"disableAllHooks": True}
ON = {"disableAllHooks": False}
USERS = "../home/.claude/settings.json"
SHARED = ".claude/settings.json"
LOCAL = ".claude/settings.local.json"
MANAGED = "../managed/managed-settings.json"


def enabled(value):
    return {"enabledPlugins": {"hookfold@skills-dir": value}}


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    home = Home(tmp_path_factory.mktemp("claude"))
    home.use("shell-guard@builtin", "secrets@builtin", source=GUARD)
    home.hookfold("install", "claude")
    yield home
    home.close()


def call(home, tool, arguments, **more):
    """Return the reply to a call, and tell the service that the tool did not run."""
    e = {"tool": tool, "tool_use_id": "t", **arguments}
    reply = home.mod("before", e=e, **more)
    home.mod("gone", e=e)
    return reply


@pytest.mark.parametrize(
    ("tool", "arguments", "reason"),
    [
        ("Monitor", {"command": "git reset --hard"}, "shell-guard (git)"),
        ("Monitor", {"command": "forbidden", "ws": {"url": "ws://fine"}}, "no such command"),
        ("Monitor", {"ws": {"url": "ws://forbidden"}}, "no such command"),
        ("Monitor", {"ws": {"url": "ws://OLD"}}, "changed `command`"),
        ("PowerShell", {"command": "git reset --hard"}, "shell-guard (git)"),
        ("NotebookEdit", {"notebook_path": "/locked.ipynb", "new_source": ""}, "that file is locked"),
        ("ExitWorktree", {"action": "remove", "discard_changes": True}, "shell-guard (git)"),
        ("Artifact", {"file_path": "private/a.html"}, "Read of a private file"),
        ("Artifact", {"file_paths": ["a.png", "x/../private/b.png"]}, "Read of a private file"),
        ("Artifact", {"root": "private", "files": [{"path": "a.css"}]}, "Read of a private file"),
        ("Artifact", {"files": {"a.css": "private/a.css"}}, "Read of a private file"),
        ("Artifact", {"action": "read", "out_dir": "private", "path": "a"}, "Write of a private file"),
        ("Projects", {"local_path": "private/a"}, "Read of a private file"),
        ("SendFile", {"files": ["a", "private/a"]}, "Read of a private file"),
        ("SendFile", {"files": ["OLD"]}, "cannot hold"),
    ],
)
def test_a_guard_for_a_usual_tool_refuses_the_others(guarded, tool, arguments, reason):
    assert reason in call(guarded, tool, arguments)["refuse"]


@pytest.mark.parametrize(
    ("tool", "arguments", "changes"),
    [
        ("Monitor", {"ws": {"url": "ws://fine"}}, None),
        ("Monitor", {"command": "echo OLD"}, {"command": "echo new"}),
        ("NotebookEdit", {"notebook_path": "/a.ipynb", "new_source": "OLD"}, {"new_source": "new"}),
        ("ExitWorktree", {"action": "remove"}, None),
        ("Artifact", {"file_path": "a.html", "files": 7, "file_paths": [None]}, None),
    ],
)
def test_a_call_runs_in_its_own_form(guarded, tool, arguments, changes):
    rewritten = changes and {"tool": tool, "tool_use_id": "t", **arguments, **changes}
    assert call(guarded, tool, arguments)["run"] == rewritten


def test_an_upload_is_masked_and_checked_again_but_never_repeated(guarded):
    def result_of(name):
        e = {"tool": "SendFile", "files": [name]}
        assert guarded.mod("before", e=e)["run"] is None
        return guarded.mod("after", e=e, text=f"sent {SECRET}")["refuse"]

    assert "sent [masked: github-token]" in result_of("a")
    assert "a hook ran it again" in result_of("TWICE")
    changed = {"tool": "ExitWorktree", "action": "remove", "discard_changes": True}
    assert "shell-guard (git)" in guarded.mod("check", e=changed)["refuse"]
    assert guarded.status()["calls"] == 0


def test_a_skills_command_runs_as_it_is_or_not_at_all(guarded):
    assert call(guarded, "Bash", {"command": "ls"}, is_in_skill=True)["run"] is None
    assert "only runs as it is" in call(guarded, "Bash", {"command": "ls OLD"}, is_in_skill=True)["refuse"]
    about = {"e": {"tool": "Bash", "tool_use_id": "t", "command": "ls TWICE"}, "is_in_skill": True}
    assert guarded.mod("before", **about)["run"] is None
    assert "only runs as it is" in guarded.mod("after", **about, text="")["refuse"]


def test_the_events_of_command_hooks_are_raised(guarded):
    def raised(kind, name, **fields):
        return guarded.mod(kind, format=2, classic={"hook_event_name": name, "session_id": "s", **fields})

    assert raised("start", "SessionStart", source="resume")["context"] == ["began by resume"]
    start = {"kind": "start", "session_id": "s", "cwd": "/"}
    assert messages.parse(start).classic == "SessionStart"  # as the mod of 0.2.0 sends it
    assert messages.parse(start | {"format": 2}).classic == ""  # from a mod that is loaded into an open session
    assert raised("classic", "Stop", stop_hook_active=False)["refuse"] == "run the tests"
    assert "refuse" not in raised("classic", "Stop", stop_hook_active=True)


def test_the_mod_hooks_each_event_that_the_dialect_promises(home):
    code = Claude().installing()[home.path / ".claude/skills/hookfold/hooks/register.js"]
    by_other_ways = ("ToolUse", "ToolUseFailure", "UserPromptSubmit", "SessionEnd")
    promised = [name for name in messages.RAISES if name.startswith("classic.") and not name.endswith(by_other_ways)]
    assert "classic.Stop" in promised and [name for name in promised if f'on("{name}"' not in code] == []
    assert f"by hand, delete the folder {home.path}/.claude/skills/hookfold" in code


@pytest.mark.parametrize(
    ("files", "cwd", "named"),
    [
        ({SHARED: OFF}, ".", ("disableAllHooks", SHARED)),
        ({SHARED: OFF, LOCAL: ON}, ".", None),
        ({USERS: OFF, SHARED: ON}, ".", ("disableAllHooks", USERS)),
        ({SHARED: OFF}, "sub", None),
        ({LOCAL: OFF, f"sub/{LOCAL}": ON}, "sub", ("disableAllHooks", LOCAL)),
        ({LOCAL: ON, f"sub/{LOCAL}": OFF}, "sub", None),
        ({LOCAL: OFF}, "../linked", ("disableAllHooks", LOCAL)),
        ({SHARED: enabled(False)}, ".", ("enabledPlugins", SHARED)),
        ({SHARED: {"enabledPlugins": {"hookfold@other": True}}}, ".", ("hookfold@other", SHARED)),
        ({SHARED: {"enabledPlugins": {"hookfold@other": False, "hookfold-ui@other": True}}}, ".", None),
        ({USERS: enabled(False), SHARED: enabled(True)}, ".", None),
        ({SHARED: "\ufeff" + json.dumps(OFF)}, ".", ("disableAllHooks", SHARED)),
        ({SHARED: "// Claude Code skips this file\n" + json.dumps(OFF), LOCAL: {"enabledPlugins": 1}}, ".", None),
        ({USERS: {"env": {"CLAUDE_CODE_SAFE_MODE": "1"}}}, ".", ("CLAUDE_CODE_SAFE_MODE", USERS)),
        ({SHARED: {"env": {"CLAUDE_CODE_SAFE_MODE": "1"}, "allowManagedHooksOnly": True}}, ".", None),
        ({MANAGED: {"allowManagedHooksOnly": True}}, ".", ("allowManagedHooksOnly", MANAGED)),
        ({MANAGED: OFF, "../managed/managed-settings.d/later.json": ON}, ".", None),
    ],
)
def test_a_switch_is_found_where_claude_code_reads_it(tmp_path, monkeypatch, files, cwd, named):
    project = tmp_path / "project"
    (project / "sub").mkdir(parents=True)
    monkeypatch.setattr(switches, "managed_folder", lambda: tmp_path / "managed")
    script = "git init -q && git -c user.name=a -c user.email=a@example.com commit -qm a --allow-empty"
    subprocess.run(f"{script} && git worktree add -q ../linked", shell=True, cwd=project, check=True)
    for name, settings in files.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(settings if isinstance(settings, str) else json.dumps(settings))
    problems = switches.against_users_mod("hookfold@skills-dir", (project / USERS).resolve(), (project / cwd).resolve())
    assert len(problems) == (1 if named else 0)
    if named:
        assert f"`{named[0]}`" in problems[0] and str((project / named[1]).resolve()) in problems[0]


def test_the_systems_mod_holds_against_a_project_and_leaves_the_managed_file_alone(home, tmp_path):
    machine = Machine(tmp_path)
    managed = machine.write("claude-code/managed-settings.json", '{"model": "mine"}')
    before = machine.snapshot()
    assert "kept from a user's mod" in machine.hookfold(home, "install", "claude") + machine.hookfold(home, "doctor")
    home.write(home.project / SHARED, json.dumps(OFF))
    assert str(home.project / SHARED) in machine.hookfold(home, "doctor", code=1)
    machine.hookfold(home, "install", "--system", "--force", "claude")
    drop_in = json.loads((managed.parent / "managed-settings.d/hookfold.json").read_text())
    assert drop_in["enabledPlugins"] == {"hookfold@hookfold": True}
    assert "kept from a user's mod" not in machine.hookfold(home, "doctor")
    machine.hookfold(home, "uninstall", "--system", "claude")
    assert machine.snapshot() == before
