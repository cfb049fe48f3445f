"""A source is untrusted."""

import functools
import http.server
import json
import os
import shutil
import signal
import subprocess
import threading

import pytest
from support import HOOKFOLD, is_gone, wait_until

from hookfold.host.plugin_store import git


def refused(user, source, *options):
    said = user.add(source, *options, status=1)
    assert (user.file.exists(), user.copies()) == (False, [])
    return said


@pytest.mark.parametrize("name", ["../../out", "/out", "..", ".install.json", "a\nb"])
def test_a_name_is_no_path(user, name):
    refused(user, user.plugin("p", f"name = {json.dumps(name)}"))


def test_what_it_says_of_itself_is_text(user):
    name = 'a"] [plugins] [red]x'
    escape = '"\\u001b[2J\\nhooks: none"'
    manifest = f"name = '{name}'\nversion = {escape}\ndescription = {escape}\n[permissions]\nrun = [{escape}]"
    said = user.add(user.plugin("p", manifest)) + user.run("plugin", "list")
    assert ("\x1b" in said, "\nhooks: none" in said, user.states()) == (False, False, [(name, "loaded")])


@pytest.mark.parametrize("by_git", [False, True])
def test_a_link_stays_within_the_folder(user, by_git):
    folder = user.plugin("p")
    (folder / "data").symlink_to(user.lab.write("secret", "s"))
    assert "leads out" in refused(user, user.publish(folder) if by_git else folder)
    for subdir in ("..", "/", "data"):
        assert "leads out" in refused(user, folder.as_uri() if by_git else folder, "--subdir", subdir)
    (folder / "data").unlink()
    (folder / "data").symlink_to("hooks.py")
    url = user.publish(folder)
    user.add(url if by_git else folder)
    assert sorted(file.name for file in user.copies()[0].iterdir()) == ["data", "hooks.py", "plugin.toml"]


def test_special_and_huge_files_are_refused(user, monkeypatch):
    os.mkfifo((folder := user.plugin("p")) / "data")
    assert "neither a plain file" in refused(user, folder)
    (folder / "data").unlink()
    url = user.publish(folder)
    (folder / "data").touch()
    os.truncate(folder / "data", 1 << 30)
    assert "over the limit" in refused(user, folder)
    monkeypatch.setattr("hookfold.host.plugin_store.tree.MAX_FILES", 1)
    assert "over the limit" in refused(user, url)
    monkeypatch.setattr(git, "MAX_DOWNLOAD_MB", 0)
    assert "repository is over the limit" in refused(user, url)


def test_a_url_or_a_ref_stays_an_argument(user):
    url, touch = user.publish(user.plugin("p")), f"touch {user.lab.marker}"
    for source in (f"--upload-pack={touch}", "--upload-pack=x:y", f"ext::{touch}"):
        refused(user, source)
    refused(user, url, f"--ref=--upload-pack={touch}")
    assert not user.lab.marker.exists()


def test_refs_and_subdirs_are_found_and_no_filter_runs(user):
    root = user.plugin("p", 'version = "old"').parent
    (root / ".gitattributes").write_text("* filter=mark")
    url = user.publish(root)
    user.git(root, "tag", "v1")
    commit = user.git(root, "rev-parse", "HEAD")
    user.plugin("p", 'version = "new"')
    user.publish(root)
    user.lab.write("home/.gitconfig", f'[filter "mark"]\nsmudge = touch {user.lab.marker}')
    for ref in ("v1", commit, commit[:8]):
        assert "p old" in user.add(url, "--ref", ref, "--subdir", "p/")
        assert "up to date" in user.run("plugin", "update")
        user.run("plugin", "remove", "p")
    assert not user.lab.marker.exists()
    assert "no-such" in user.add(url, "--ref", "no-such", status=1)


def test_credentials_are_not_printed(user):
    url = "https://me:hunter2@git.invalid/p.git"
    folder = user.plugin("p")
    user.lab.write("home/.gitconfig", f'[url "{user.publish(folder)}"]\ninsteadOf = {url}')
    said = user.add(url) + user.run("plugin", "list") + str(user.rows())
    shutil.rmtree(folder)
    said += user.run("plugin", "update", status=1)
    assert ("hunter2" in said + user.file.read_text(), "***@git.invalid" in said) == (False, True)


def test_it_cannot_pose_as_a_shipped_plugin(user):
    assert "@builtin" in refused(user, user.plugin("p", "name = 'guard@builtin'"))


def test_it_does_not_slip_out_of_a_table_that_names_its_folder(user):
    user.save("[plugin.folder.permissions]\nrun = []")
    assert "rename [plugin.folder]" in user.add(user.plugin("folder", "name = 'nice'"), status=1)
    assert user.copies() == []


@pytest.mark.parametrize(("edit", "first"), [("name = 'renamed'", "list"), ("[options.x]\nrequired = true", "disable")])
def test_an_update_that_would_cost_a_plugin_its_place_is_refused(user, edit, first):
    user.add(user.plugin("a"))
    user.add(user.plugin("b", "dependencies = ['a']"))
    user.run("plugin", first, *["a"] * (first == "disable"))
    before = user.copies()
    user.plugin("a", edit)
    assert "load" in user.run("plugin", "update", "a", "--yes", status=1)
    assert user.copies() == before


def test_a_terminated_add_stops_git_and_leaves_nothing(user):
    pid_file = user.lab.folder / "pid"
    user.lab.write(
        "bin/git", f"#!/bin/sh\necho $$ > {pid_file}.new; mv {pid_file}.new {pid_file}\nexec sleep 60"
    ).chmod(0o755)
    path = f"{user.lab.folder / 'bin'}{os.pathsep}{os.environ['PATH']}"
    with subprocess.Popen(
        [*HOOKFOLD, "plugin", "add", user.lab.project.as_uri()], env=os.environ | {"PATH": path}
    ) as add:
        wait_until(pid_file.exists)
        add.terminate()
    wait_until(lambda: is_gone(int(pid_file.read_text())))
    assert (add.returncode, list(user.lab.folder.glob("hookfold-*"))) == (143, [])


def test_ctrl_c_stops_git_even_as_it_is_being_started(user, monkeypatch):
    started = []

    class Interrupted(subprocess.Popen):
        def __init__(self, argv, **options):
            super().__init__(["sleep", "60"], **options)
            started.append(self)
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(subprocess, "Popen", Interrupted)
    user.add(user.lab.project.as_uri(), status=1)
    assert [child.returncode for child in started] == [-signal.SIGKILL]


@pytest.mark.parametrize(("theirs", "ours"), [("sha1", "sha256"), ("sha256", "sha1")])
def test_a_repository_is_read_whichever_hash_it_and_the_users_git_have(user, monkeypatch, theirs, ours):
    monkeypatch.setenv("GIT_DEFAULT_HASH", theirs)
    url = user.publish(folder := user.plugin("p", 'version = "old"'))
    commit = user.git(folder, "rev-parse", "HEAD")
    user.publish(user.plugin("p", 'version = "new"'))
    monkeypatch.setenv("GIT_DEFAULT_HASH", ours)
    for ref, version in (("HEAD", "new"), (commit, "old"), (commit[:-1], "old")):
        user.add(url, "--ref", ref)
        assert version in (user.copies()[0] / "plugin.toml").read_text()
        user.run("plugin", "remove", "p")


def test_a_repository_on_a_server_of_static_files_is_read(user, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    user.publish(folder := user.plugin("p", 'name = "p"'))
    user.git(folder, "update-server-info")
    files = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), files) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            user.add(f"http://127.0.0.1:{server.server_port}/.git")
        finally:
            server.shutdown()
    assert user.states() == [("p", "loaded")]
