"""A project's plugins count only while they are what the user agreed to."""

import pytest

from hookfold.host.manage.trust import project_state


@pytest.fixture
def file(user):
    text = f'[plugins]\nuser = ["{user.plugin("rules")}", "later"]\n[plugin.rules.permissions]\napprove = true\n'
    return user.lab.write("project/.hookfold/hookfold.toml", text)


def test_trust_is_given_and_revoked_from_anywhere_in_the_repository(user, file, monkeypatch):
    user.git(user.lab.project, "init")
    monkeypatch.chdir(user.lab.write("project/src/a", "").parent)
    user.add(user.plugin("mine"))
    assert "approve" in user.run("trust", status=2)
    assert "is untrusted" in user.run("plugin", "list")
    user.run("trust", "--yes")
    assert user.states() == [("mine", "loaded"), ("rules", "loaded"), ("later", "refused")]
    user.run("plugin", "disable", "rules")
    assert ("rules", "disabled") in user.states()
    user.run("trust", user.lab.project, "--revoke")
    assert (user.states(), project_state(user.lab.project)) == ([("mine", "loaded")], ("untrusted", file))


@pytest.mark.parametrize(
    "changed",
    ["project/.hookfold/hookfold.toml", "plugins/rules/hooks.py", "plugins/rules/data/new", "project/.hookfold/later/hooks.py"],
)  # fmt: skip
def test_any_change_ends_it(user, file, changed):
    user.run("trust", "--yes")
    user.lab.write(changed, "# changed")
    assert (user.rows(), project_state(user.lab.project).state) == ([], "changed")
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
