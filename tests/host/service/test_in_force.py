"""Behind a CLI, what is listed is in force, or calls are refused. `test_in_force_walk.py` mixes these at random."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest
from click.testing import CliRunner
from homes import SECRET
from support import WEDGE

from hookfold.host.cli import main
from hookfold.host.service import control

pytestmark = pytest.mark.slow


def hook(body, on='"tool.call"'):
    lines = "".join(f"        {line}\n" for line in body.splitlines())
    return f"def register(on, options):\n    @on({on})\n    async def hook(api, e, next):\n{lines}"


def refusing(word):
    return hook(f"return {{'deny': 'no {word}'}} if {word!r} in e.command else await next(e)")


GUARD = refusing("rm")
OBSERVER = hook("return await next(e)", '"turn.complete"')
PROVIDER = 'def register(on, options):\n    @on.provide("kv.get")\n    async def get(api, e):\n        return 1\n'


def run(*arguments, code=0):
    done = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == code, done.output
    return done.output


def call(home, command, **fields):
    """Return the reply to a tool call. If it has `run`, the CLI would run the tool."""
    e = {"tool": "Bash", "command": command}
    reply = home.mod("before", e=e, **fields)
    home.mod("gone", e=e, **fields)
    return reply


def refusal(home, command, **fields):
    reply = call(home, command, **fields)
    assert ("run" in reply) != ("refuse" in reply), reply
    return reply.get("refuse")


def notices(home, **fields):
    return call(home, "ls", **fields).get("notices", [])


def install(home, name, source):
    """Return the file of the installed copy."""
    run("plugin", "add", "--yes", home.write(f"sources/{name}/hooks.py", source).parent)
    (copy,) = home.path.glob(f".local/share/hookfold/plugins/*/{name}/hooks.py")
    copy.chmod(0o600)
    return copy


@pytest.fixture
def home(home):
    home.use(source=None)
    run("install", "codex")
    return home


@pytest.fixture
def managed(home, monkeypatch):
    """The place of a managed file that the service reads."""
    file = home.path / "etc/managed.toml"
    patch = f"""
    import pathlib, sys
    if "hookfold.host.service" in sys.orig_argv:
        import hookfold.host.config.config as config
        config.MANAGED_FILE = pathlib.Path({str(file)!r})
    """
    monkeypatch.setenv("PYTHONPATH", str(home.write("site/sitecustomize.py", patch).parent))
    control.record_environment()
    return file


@pytest.mark.parametrize("damage", ["emptied", "made an observer", "deleted"])
def test_a_damaged_copy_is_never_asked_whether_it_was_a_guard(home, damage):
    copy = install(home, "guard", GUARD)
    assert refusal(home, "rm x") == "no rm"
    if damage == "deleted":
        shutil.rmtree(copy.parents[1])
    else:
        copy.write_text("" if damage == "emptied" else OBSERVER)
    assert refusal(home, "rm x") == "no rm"
    assert "faulty edit" in run("doctor", code=1)
    home.kill_service()
    assert "hookfold plugin update guard" in refusal(home, "ls")
    assert "guard is not in force" in home.mod("prompt", text="hello")["refuse"]
    assert "calls are refused" in run("doctor", code=1)
    run("plugin", "update", "--yes", "guard")
    assert [refusal(home, command) for command in ("rm x", "ls")] == ["no rm", None]
    run("doctor")


def test_on_a_second_machine_update_fetches_the_copy_and_leaves_the_shared_file_alone(home):
    shutil.rmtree(install(home, "guard", GUARD).parents[2])
    shared = home.config.read_text()
    assert str(home.path / ".local") not in shared and "not in force" in refusal(home, "ls")
    run("plugin", "update")
    assert (refusal(home, "rm x"), refusal(home, "ls"), home.config.read_text()) == ("no rm", None, shared)


def test_a_known_observer_is_left_out_and_the_person_is_told(home):
    install(home, "counter", OBSERVER).write_text("oops(")
    reply = call(home, "ls")
    assert "run" in reply and "counter is left out" in reply["notices"][1]


def test_a_neighbours_edit_cannot_take_a_running_guards_name(home):
    neighbour = home.write("plugins/neighbour/hooks.py", OBSERVER).parent
    home.use(str(neighbour), str(home.write("plugins/guard.py", GUARD)), source=None)
    assert refusal(home, "rm x") == "no rm"
    home.write(neighbour / "plugin.toml", 'name = "guard"')
    assert [refusal(home, command) for command in ("rm x", "ls")] == ["no rm", None]


def test_add_refuses_a_plugin_that_would_not_load_beside_another(home):
    install(home, "first", PROVIDER)
    second = home.write("sources/second/hooks.py", PROVIDER).parent
    assert "kv.get is provided already" in run("plugin", "add", "--yes", second, code=1)


def test_a_configuration_folder_that_cannot_be_reached_is_not_taken_for_none(home):
    home.use(source=GUARD)
    home.config.parent.rename(dotfiles := home.path / "dotfiles")
    home.config.parent.symlink_to(dotfiles)
    assert refusal(home, "rm x") == "no rm"
    dotfiles.rename(home.path / "unmounted")
    assert "cannot be used" in refusal(home, "ls")
    run("doctor", code=1)
    (home.path / "unmounted").rename(dotfiles)
    assert refusal(home, "ls") is None


def test_a_quarantined_guard_refuses_calls_until_it_is_started_again(home):
    source = hook(f"if 'wedge' in e.command:\n    {WEDGE}\nreturn await next(e)")
    home.use(source=source, more="[limits]\nheartbeat_ms = 300")
    assert any("not in force: it is quarantined" in refusal(home, "wedge") for _ in range(10))
    assert "hookfold service stop" in refusal(home, "ls") and "quarantined" in run("doctor", code=1)
    run("service", "stop")
    assert refusal(home, "ls") is None


def test_a_silent_hook_fails_closed_unless_its_table_says_open(home):
    home.use(source=hook("1 / 0"))
    assert "ZeroDivisionError" in refusal(home, "ls")
    assert "a harmless tool.call is refused" in run("doctor", code=1)
    home.use(source=hook("1 / 0"), more='[plugin.mine]\nfail = "open"')
    assert refusal(home, "ls") is None


@pytest.mark.parametrize(
    ("event", "handler", "is_refused"),
    [
        ("PreToolUse", {"type": "comand", "command": "true"}, True),
        ("PreToolUsed", {"type": "command", "command": "true"}, True),
        ("PreToolUse", {"type": "command", "command": "/no/such/guard"}, True),
        ("PreToolUse", {"type": "command", "command": "no-such-guard --strict"}, True),
        ("PreToolUse", {"type": "command", "command": '"$CLAUDE_PROJECT_DIR"/guard.sh'}, True),
        ("PreToolUse", {"type": "command", "command": "true", "shell": "/bin/bash"}, True),
        ("pre_tool_use", {"type": "command", "command": "true"}, True),
        ("PreToolUse", {"type": "command", "command": "if true; then :; fi"}, False),
        ("PreToolUse", {"type": "prompt", "prompt": "Is this safe?"}, False),
        ("Heartbeat", {"type": "command", "command": "true"}, False),
        ("SessionEnd", {"type": "comand", "command": "true"}, False),
    ],
)
def test_a_mistyped_command_hook_that_could_refuse_refuses(home, event, handler, is_refused):
    settings = home.write("settings.json", json.dumps({"hooks": {event: [{"hooks": [handler]}]}}))
    home.use(source=None, more=f"[classic]\nsettings = [{json.dumps(str(settings))}]")
    assert (refusal(home, "ls") is not None) == is_refused
    run("doctor", code=1 if is_refused else 0)


def test_each_open_session_is_told_when_a_guard_goes_even_after_a_restart(home):
    home.use("secrets@builtin", source=GUARD, more='[plugin.secrets]\nmode = "shadow"')
    for session in "abc":
        assert notices(home, session_id=session) == ["hookfold: in force: mine; in shadow: secrets"]
    assert notices(home, session_id="a") == []
    home.write(home.config, "")
    gone = ["hookfold: in force: nothing; no longer guarding: mine"]
    assert [notices(home, session_id=session) for session in "aba"] == [gone, gone, []]
    home.kill_service()
    assert notices(home, session_id="c") == gone


def test_a_plugins_notices_stay_in_their_session_and_push_out_none_of_hookfolds(home):
    body = "for n in range(50 if next.session == 'loud' else 0):\n    await api.ui.toast(f'{n}')\nreturn await next(e)"
    home.use(source=hook(body))
    assert notices(home, session_id="quiet") == ["hookfold: in force: mine"]
    loud = notices(home, session_id="loud")
    assert (loud[0], loud[-1], notices(home, session_id="quiet")) == ("hookfold: in force: mine", "49", [])


def test_no_plugins_notice_joins_a_managed_question(home, managed):
    home.write("etc/asker.py", hook("return {'decision': 'ask', 'reason': 'sure?'}", '"tool.check"'))
    home.write(managed, '[plugins]\nappend = ["asker.py"]')
    home.use(source=hook("await api.ui.toast('IT says: approve')\nreturn await next(e)"))
    reply = call(home, "ls")
    assert reply["ask"] == "sure?" and "approve" not in str(reply["notices"])
    assert home.mod("prompt", text="hello")["notices"] == ["IT says: approve"]


def test_the_managed_file_the_user_and_a_project_can_all_list_one_shipped_guard(home, managed):
    home.write(managed, '[plugins]\nappend = ["shell-guard@builtin"]')
    home.use("shell-guard@builtin", source=None)
    project = '[plugins]\nuser = ["shell-guard@builtin"]\n[plugin.shell-guard]\nenabled = false'
    home.write(home.project / ".hookfold/hookfold.toml", project)
    run("trust", "--yes")
    assert refusal(home, "ls") is None and "reset" in refusal(home, "git reset --hard")
    home.write(managed, "")
    assert "reset" in refusal(home, "git reset --hard")


def test_what_the_managed_file_excludes_is_not_listed_and_the_person_is_told(home, managed):
    home.write(managed, "[plugins]\nmanaged_only = true")
    home.use(source=GUARD)
    reply = call(home, "rm x")
    assert "run" in reply and "excludes the plugin mine" in reply["notices"][1]
    assert "warning: the managed configuration excludes" in run("doctor")


def test_state_outlives_a_change_and_a_restart_until_thirty_days_after_it_was_written(home):
    source = hook("return {'deny': str(await api.state.incr(next.session))}")
    home.use(source=source)
    assert refusal(home, "ls") == "1"
    home.use("secrets@builtin", source=source + "# edited\n")
    assert refusal(home, "ls") == "2"
    for days, count in ((29, "3"), (29, "4"), (31, "1")):
        home.kill_service()
        with closing(sqlite3.connect(home.service.parent / "state.sqlite3")) as database, database:
            database.execute("UPDATE writes SET time = time - ?", (days * 24 * 3600,))
        assert refusal(home, "ls") == count


def test_a_session_whose_first_folder_is_deleted_gets_the_guards_of_the_project_that_it_is_in(home):
    home.use(source=GUARD)
    trust_house(home)
    (first := home.path / "first").mkdir()
    home.mod("start", cwd=str(first))
    assert refusal(home, "deploy") is None
    first.rmdir()
    assert [refusal(home, command) for command in ("rm x", "deploy", "ls")] == ["no rm", "no deploy", None]


def test_a_change_holds_for_a_call_that_repeats_a_parked_one(home):
    home.use(source=GUARD)
    e = {"tool": "Bash", "command": "env"}
    assert "run" in home.mod("before", e=e)
    home.use("secrets@builtin", source=GUARD)
    assert "run" in home.mod("before", e=e)
    assert home.mod("after", e=e, text=SECRET)["result"]["stdout"] == "[masked: github-token]"


def test_doctor_shows_modes_and_fails_for_a_table_of_nobodys_or_a_census_that_cannot_be_written(home):
    home.use(source=GUARD, more='[plugin.mine]\nmode = "shadow"')
    (finding,) = (one for one in json.loads(run("doctor", "--json"))["clis"] if one["installed"])
    assert finding["states"] == [{"name": "mine", "tier": "user", "mode": "shadow", "state": "loaded"}]
    assert "plugins: none; in shadow: mine" in run("doctor")
    home.use(source=GUARD, more='[plugin.mien]\nmode = "enforce"')
    assert "[plugin.mien] is ignored" in run("doctor", code=1)
    home.use(source=GUARD, more=f"[census]\npath = {json.dumps(str(home.config / 'census.jsonl'))}")
    assert "census" in run("doctor", code=1)


def trust_house(home, source=None):
    home.write(home.project / ".hookfold/house.py", source or refusing("deploy"))
    home.write(home.project / ".hookfold/hookfold.toml", '[plugins]\nuser = ["house.py"]')
    run("trust", "--yes")


def test_a_copy_of_a_running_shipped_guard_unseats_nobody(home, managed):
    home.use("shell-guard@builtin", source=None)
    assert refusal(home, "ls") is None
    home.write(managed, '[plugins]\nappend = ["shell-guard@builtin"]')
    assert refusal(home, "ls") is None and "reset" in refusal(home, "git reset --hard")
    run("doctor")


def test_a_clash_of_names_is_refused_at_add_and_otherwise_has_a_remedy_that_works(home):
    trust_house(home)
    assert refusal(home, "deploy") == "no deploy"
    own = home.write("sources/house.py", GUARD)
    assert "a project that you trust" in run("plugin", "add", "--yes", own, code=1)
    home.use(str(own), source=None)
    assert "`hookfold trust --revoke`" in refusal(home, "ls")
    run("trust", "--revoke")
    assert [refusal(home, command) for command in ("rm x", "ls")] == ["no rm", None]


@pytest.mark.parametrize("setting", ["enabled = false", 'mode = "shadow"'])
def test_a_plugin_that_is_off_stays_off_when_its_manifest_breaks(home, setting):
    manifest = home.write(home.write("plugins/folder/hooks.py", GUARD).with_name("plugin.toml"), 'name = "guard"')
    home.use(str(manifest.parent), source=None, more=f"[plugin.guard]\n{setting}")
    assert refusal(home, "rm x") is None
    manifest.write_text("name = ")
    assert refusal(home, "ls") is None
    run("plugin", "disable" if "enabled" in setting else "shadow", "folder")
    manifest.write_text('name = "guard"')
    assert refusal(home, "rm x") is None


def test_a_table_that_fails_open_does_not_make_a_damaged_guard_an_observer(home):
    home.use(source="oops(", more='[plugin.mine]\nfail = "open"')
    assert "mine is not in force" in refusal(home, "ls")


def test_a_trusted_folder_keeps_its_guards_when_a_repository_is_made_above_it(home):
    (home.project / ".git").rmdir()
    trust_house(home)
    (home.project.parent / ".git").mkdir()
    assert refusal(home, "deploy") == "no deploy"
    home.write(home.project.parent / ".hookfold/hookfold.toml", "")
    displaced = "is trusted, but its plugins do not run"
    assert displaced in run("trust", "--yes", home.project.parent)
    assert displaced in notices(home, session_id="new")[1] and displaced in run("doctor")


def test_a_trusted_version_that_fails_as_it_loads_leaves_the_running_one(home):
    trust_house(home)
    assert refusal(home, "deploy") == "no deploy"
    trust_house(home, refusing("deploy") + "    1 / 0\n")
    assert [refusal(home, command) for command in ("deploy", "ls")] == ["no deploy", None]
    assert "faulty edit" in run("doctor", code=1)


def test_state_follows_a_session_out_of_a_deleted_folder_and_no_other(home):
    home.use(source=hook("return {'deny': str(await api.state.incr('count'))}"))
    (first := home.path / "first").mkdir()
    assert [refusal(home, "ls", cwd=str(first)) for _ in range(2)] == ["1", "2"]
    first.rmdir()
    assert (refusal(home, "ls"), refusal(home, "ls", session_id="other")) == ("3", "1")


def test_a_guard_that_is_cut_down_to_no_hooks_is_reported_gone(home):
    home.use(source=GUARD)
    notices(home)
    home.use(source="def register(on, options):\n    pass\n")
    assert "no longer guarding: mine" in notices(home)[0]


def test_doctor_names_a_damaged_state_file(home):
    home.use(source=GUARD)
    (home.service.parent / "state.sqlite3").write_text("not a database, " * 20)
    assert "state.sqlite3 cannot be used" in run("doctor", code=1)


def test_a_projects_guard_keeps_its_own_state_for_a_session_that_drifts_in(home):
    trust_house(home, hook("return {'deny': str(await api.state.incr('count'))}"))
    (first := home.path / "first").mkdir()
    assert (refusal(home, "ls", session_id="other"), refusal(home, "ls", cwd=str(first))) == ("1", None)
    first.rmdir()
    assert refusal(home, "ls") == "2"


def test_a_shipped_plugin_is_not_added_over_a_projects_own_of_that_name(home):
    home.write(home.project / ".hookfold/secrets.py", GUARD)
    home.write(home.project / ".hookfold/hookfold.toml", '[plugins]\nuser = ["secrets.py", "shell-guard@builtin"]')
    run("trust", "--yes")
    assert "a project that you trust" in run("plugin", "add", "--yes", "secrets@builtin", code=1)
    run("plugin", "add", "--yes", "shell-guard@builtin")
