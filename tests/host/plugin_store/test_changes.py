"""Adding, updating, switching and removing, judged by what a host then loads."""

import os
import pty
import shutil
import signal
import subprocess
import sys
import tomllib

import pytest
from support import HOOKFOLD


@pytest.mark.slow
async def test_a_new_user_adds_lists_updates_disables_and_removes(user):
    url = user.publish(source := user.plugin("guard", 'version = "1"'))
    assert "--yes" in user.run("plugin", "add", url, status=2)
    assert (user.file.exists(), user.copies()) == (False, [])
    assert "hooks: tool.call" in user.add(url)
    user.save(f"# mine\n{user.file.read_text()}# the end\n")
    [row] = user.rows()
    assert row == {"name": "guard", "tier": "user", "state": "loaded", "sha256": row["sha256"], "source": url}
    assert row["sha256"] in user.file.read_text()
    assert await user.answer() == "guard"
    assert "up to date" in user.run("plugin", "update")

    user.plugin("guard", 'version = "2"\n[permissions]\nrun = ["curl"]\napprove = true', "second")
    user.publish(source)
    assert 'it asks for more: run "curl", approve' in user.run("plugin", "update", status=2)
    assert user.rows() == [row]
    assert '+ permissions: run "curl"' in user.run("plugin", "update", "guard", "--yes")
    assert (await user.answer(), len(user.copies())) == ("second", 1)

    user.run("plugin", "disable", "guard")
    assert (user.states(), await user.answer()) == ([("guard", "disabled")], "ran ls")
    assert "up to date" in user.run("plugin", "update")
    user.run("plugin", "enable", "guard")
    assert user.states() == [("guard", "loaded")]
    user.run("plugin", "remove", "guard")
    assert (user.rows(), user.copies(), await user.answer()) == ([], [], "ran ls")
    assert [line for line in user.file.read_text().splitlines() if "#" in line] == ["# mine", "# the end"]


async def test_update_repairs_an_edited_copy_from_a_source_that_was_relative(user, monkeypatch):
    user.add(os.path.relpath(user.plugin("guard")))
    monkeypatch.chdir(user.lab.folder)
    (user.copies()[0] / "plugin.toml").write_text("[permissions]\napprove = true")
    assert "hookfold plugin update guard" in user.run("plugin", "list")
    assert await user.answer() == "ran ls"
    assert "was edited" in user.run("plugin", "update", "guard", "--yes")
    assert await user.answer() == "guard"
    shutil.rmtree(user.copies()[0])
    user.run("plugin", "update", "--yes")
    assert user.states() == [("guard", "loaded")]


def test_an_update_that_renames_keeps_its_place_and_its_table(user):
    user.add(user.plugin("first"))
    user.add(user.plugin("second"))
    user.run("plugin", "disable", "first")
    user.plugin("first", 'name = "free"')
    user.run("plugin", "update", "first", "--yes")
    assert dict(user.states()) == {"free": "disabled", "second": "loaded"}
    assert tomllib.loads(user.file.read_text())["plugins"]["user"][0].endswith("first")
    user.save(user.file.read_text().replace("[plugin.first]", "[plugin.free]"))
    for name, why in (("freer", "no longer come under"), ("second", "second")):
        user.plugin("first", f'name = "{name}"')
        assert why in user.run("plugin", "update", "first", "--yes", status=1)


def test_a_broken_update_leaves_the_old_version_and_holds_up_no_other(user):
    user.add(broken := user.plugin("a"))
    user.add(user.plugin("b"))
    before = user.rows()
    (broken / "hooks.py").write_text("import os")
    user.plugin("b", answer="new")
    assert "updated b" in user.run("plugin", "update", "--yes", status=1)
    assert user.rows()[0] == before[0]


def test_files_and_shipped_plugins_are_added_once_and_a_folder_listed_by_hand_is_not_deleted(user):
    user.save(f'[plugins]\nuser = ["{(mine := user.plugin("mine"))}"]')
    for source in (shutil.copy(mine / "hooks.py", "single.py"), "sec-default@builtin"):
        user.add(source)
        assert "is taken" in user.add(source, status=1)
    assert "did you mean" in user.add("sec-defualt@builtin", status=1)
    assert user.states() == [("mine", "loaded"), ("single", "loaded"), ("sec-default", "loaded")]
    assert '"sec-default@builtin"' in user.file.read_text()
    assert "by hand" in user.run("plugin", "update", "mine", status=1)
    for name in ("mine", "single", "sec-default"):
        user.run("plugin", "remove", name)
    assert (user.rows(), user.copies(), (mine / "hooks.py").exists()) == ([], [], True)


def test_removing_a_dependency_says_what_it_costs(user):
    user.add(user.plugin("base"))
    user.add(user.plugin("top", 'dependencies = ["base"]'))
    assert "top will no longer load" in user.run("plugin", "remove", "base")


@pytest.mark.slow
def test_it_says_where_the_managed_file_has_the_last_word(user):
    user.lab.write("managed.toml", "[ceiling]\nrun = []\n[plugin.needed]\nrequired = true")
    assert 'cuts run "curl"' in user.add(user.plugin("a", '[permissions]\nrun = ["curl"]'))
    assert "requires needed" in user.add(user.plugin("needed"))
    before = user.file.read_bytes()
    for verb in ("disable", "remove"):
        for name in ("needed", "sec-default"):
            assert "managed.toml" in user.run("plugin", verb, name, status=1)
    user.lab.write("managed.toml", "[plugins]\nmanaged_only = true")
    assert "managed_only" in user.add(user.plugin("b"), status=1)
    assert user.states() == [("sec-default", "loaded"), ("a", "refused"), ("needed", "refused")]
    assert "managed_only" not in user.run("plugin", "list", "--managed", user.lab.write("other.toml", ""))
    assert user.file.read_bytes() == before


@pytest.mark.slow
def test_several_at_once_all_land(user):
    argvs = [[*HOOKFOLD, "plugin", "add", "--yes", user.plugin(name)] for name in "abc"]
    running = [subprocess.Popen(argv, stdout=subprocess.DEVNULL) for argv in argvs]
    assert [process.wait(60) for process in running] == [0, 0, 0]
    assert sorted(user.states()) == [(name, "loaded") for name in "abc"]


def test_declining_at_a_terminal_changes_nothing(user):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"n\n")
    argv = [*HOOKFOLD, "plugin", "add", user.plugin("a")]
    done = subprocess.run(argv, stdin=terminal, capture_output=True, text=True, timeout=60)
    os.close(keyboard), os.close(terminal)
    assert (done.returncode, "declined" in done.stderr, user.file.exists(), user.copies()) == (1, True, False, [])


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_update_that_is_ended_at_the_last_moment_changes_nothing(user, ending):
    user.add(user.plugin("a"))
    before = user.file.read_bytes(), user.rows()
    user.plugin("a", answer="new")
    code = f"""
import signal, sys
from hookfold.host.cli import main
sys.addaudithook(lambda event, args: event == "os.rename" and str(args[1]).endswith(".toml") and signal.raise_signal({ending:d}))
signal.signal(signal.SIGINT, signal.default_int_handler)
main(["plugin", "update", "--yes"])"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=60)
    assert (done.returncode, len(user.copies())) == ((1, 1) if ending == signal.SIGINT else (-ending, 2))
    assert (user.file.read_bytes(), user.rows()) == before
    assert "updated a" in user.run("plugin", "update", "--yes")
