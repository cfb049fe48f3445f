"""A project's plugins count only while they are what the user agreed to."""

import os
import shutil

import pytest

from hookfold.host import ConfigError
from hookfold.host.plugin_store.trust import project_state


@pytest.fixture
def file(user):
    user.lab.write("project/.hookfold/later/hooks.py", "def register(on, options): pass")
    text = f'[plugins]\nuser = ["{user.plugin("rules")}", "later"]\n[plugin.rules.permissions]\napprove = true\n'
    return user.lab.write("project/.hookfold/hookfold.toml", text)


def test_trust_is_given_and_revoked_from_anywhere_in_the_repository(user, file, monkeypatch):
    user.git(user.lab.project, "init")
    monkeypatch.chdir(user.lab.write("project/src/a", "").parent)
    user.add(user.plugin("mine"))
    assert "approve" in user.run("trust", status=2)
    assert "is not trusted" in user.run("plugin", "list")
    user.run("trust", "--yes")
    assert user.states() == [("mine", "loaded"), ("rules", "loaded"), ("later", "loaded")]
    user.run("plugin", "disable", "rules")
    assert ("rules", "disabled") in user.states()
    user.run("trust", user.lab.project, "--revoke")
    assert (user.states(), project_state(user.lab.project).state) == ([("mine", "loaded")], "untrusted")


@pytest.mark.parametrize(
    "changed",
    ["project/.hookfold/hookfold.toml", "plugins/rules/hooks.py", "plugins/rules/data/new", "project/.hookfold/later/hooks.py"],
)  # fmt: skip
def test_after_any_change_the_trusted_version_stays(user, file, changed):
    user.run("trust", "--yes")
    user.lab.write(changed, "# changed")
    assert user.states() == [("rules", "loaded"), ("later", "loaded")]
    assert project_state(user.lab.project).state == "changed"
    assert "has changed" in user.run("plugin", "list")


def test_a_file_that_is_absent_or_does_more_than_add_plugins_is_not_trusted(user):
    assert "no file" in user.run("trust", "--yes", status=2)
    user.lab.write("project/.hookfold/hookfold.toml", "[sandbox]\nrequired = false")
    assert "only adds" in user.run("trust", "--yes", status=2)
    assert project_state(user.lab.project).state == "untrusted"


def project_with(user, folder, manifest, table=""):
    user.lab.write(f"project/.hookfold/{folder}/hooks.py", "def register(on, options): pass")
    user.lab.write(f"project/.hookfold/{folder}/plugin.toml", manifest)
    user.lab.write("project/.hookfold/hookfold.toml", f"[plugins]\nuser = ['{folder}']\n{table}")


def test_a_projects_plugin_stays_beneath_the_users_and_apart_from_its_table(user):
    user.add(user.plugin("guard"))
    project_with(user, "guard", "name = 'house'\ndependencies = ['guard']")
    user.run("trust", "--yes")
    assert user.states() == [("guard", "loaded"), ("house", "loaded")]
    assert "trust --revoke" in user.run("plugin", "remove", "house", status=1)
    user.run("plugin", "disable", "house")
    assert user.states() == [("guard", "loaded"), ("house", "disabled")]


def test_a_project_cannot_require_a_plugin(user):
    project_with(user, "p", "", "[plugin.p]\nrequired = true")
    assert "required" in user.run("trust", "--yes", status=2)


@pytest.fixture
def repository(user):
    """A trusted repository, whose one plugin answers `house`."""
    source = 'def register(on, options):\n    on("tool.call", lambda api, e, next: {"result": "house"})'
    user.lab.write("project/.hookfold/house/hooks.py", source)
    user.lab.write("project/.hookfold/hookfold.toml", "[plugins]\nuser = ['house']")
    user.publish(user.lab.project)
    user.run("trust", "--yes")
    return user.lab.project


async def answer_in(user, folder):
    return (await user.lab.once(installed=True, cwd=folder)).result["result"]


async def test_the_trusted_version_runs_until_another_is_trusted_or_it_is_revoked(user, repository):
    hooks = repository / ".hookfold/house/hooks.py"
    hooks.write_text(hooks.read_text().replace('"house"', '"new"'))
    assert await answer_in(user, repository) == "house"
    user.run("trust", "--yes")
    assert await answer_in(user, repository) == "new"
    shutil.rmtree(repository / ".hookfold")
    assert await answer_in(user, repository) == "new"
    user.run("trust", "--revoke")
    assert await answer_in(user, repository) == "ran ls"


async def test_a_version_that_would_not_load_is_not_trusted_and_the_old_one_stays(user, repository):
    user.lab.write("project/.hookfold/house/hooks.py", "oops(")
    assert "would not load" in user.run("trust", "--yes", status=1)
    assert await answer_in(user, repository) == "house"


async def test_a_worktree_has_the_same_trust_but_a_folder_that_only_claims_to_be_one_has_none(user, repository):
    tree, forged = user.lab.folder / "tree", user.lab.folder / "forged"
    user.git(repository, "worktree", "add", tree)
    shutil.copytree(tree, forged)
    assert [await answer_in(user, folder) for folder in (tree, forged)] == ["house", "ran ls"]
    user.run("trust", tree, "--revoke")
    assert await answer_in(user, repository) == "ran ls"


async def test_a_damaged_copy_is_made_again_from_the_trusted_files_and_from_no_others(user, repository):
    def damage():
        (kept,) = user.lab.folder.glob("home/**/trust/*/*/*/*/hooks.py")
        kept.write_text("")

    damage()
    assert await answer_in(user, repository) == "house"
    damage()
    user.lab.write("project/.hookfold/house/README.md", "new")
    with pytest.raises(ConfigError, match="hookfold trust"):
        await answer_in(user, repository)


@pytest.mark.parametrize("command", ["trust", "add"])
def test_a_copy_is_on_the_disk_before_any_file_names_it(user, monkeypatch, command):
    project_with(user, "house", "")
    synced, unsynced_when_named = set(), []

    def replace(draft, path, real=os.replace):
        if path == user.file or path.parent.name == "trust":
            copies = [*user.lab.folder.glob("home/**/trust/*/**/*"), *user.lab.folder.glob("home/**/plugins/**/*")]
            assert "hooks.py" in {copy.name for copy in copies}
            unsynced_when_named.append([copy for copy in copies if copy.stat().st_ino not in synced])
        real(draft, path)

    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.add(os.fstat(descriptor).st_ino))
    monkeypatch.setattr(os, "replace", replace)
    if command == "trust":
        user.run("trust", "--yes")
    else:
        user.add(user.plugin("mine"))
    assert unsynced_when_named == [[]]


def test_trust_shows_a_projects_names_for_tools(user):
    user.lab.write("project/.hookfold/hookfold.toml", '[tools.sh]\nas = "Bash"\nfields = { cmd = "command" }')
    assert "sh is judged as Bash, cmd as command" in user.run("trust", "--yes")
