"""`hookfold undo` loses nothing, and the store stays private and within its bounds."""

import errno
import os
import random
import resource
import signal
import sqlite3
import stat
import subprocess
import sys
import time
from contextlib import closing

import pytest
from homes import SECRET
from support import HOOKFOLD, hookfold, until

from hookfold.host.undo import journal


def size_of(folder):
    return sum(path.lstat().st_size for path in folder.rglob("*") if path.is_file())


async def test_a_file_that_has_changed_since_is_left_unless_that_is_forced_and_is_then_kept(project):
    project.sh("echo a > a; echo b > b")
    async with project.open():
        await project.call("echo 1 | tee a b c")
    [call] = project.listed()
    project.sh("echo mine > b; echo mine > c")
    done = project.undo(code=1)
    assert "left b: it has changed since" in done.stderr and f"hookfold undo {call['id']} --force" in done.stderr
    mine = project.state()
    assert [content for _, content in (mine[name] for name in "abc")] == [b"a\n", b"mine\n", b"mine\n"]
    project.undo(call["id"], "--force")
    assert {name: content for name, (_, content) in project.state().items()} == {"a": b"a\n", "b": b"b\n"}
    project.undo()
    assert project.state() == mine


async def test_it_asks_first_and_names_what_is_wrong(project):
    assert "hookfold plugin add undo" in project.undo(code=1).stderr
    project.sh("mkdir sub; touch a")
    async with project.open():
        await project.call(f"rm a; echo '\x1b[2J {SECRET}' > /dev/null")
    done = hookfold("undo", "--data-dir", project.data, cwd=project.root / "sub", stdin=subprocess.DEVNULL)
    assert (done.returncode, "--yes" in done.stderr, "bring back  a" in done.stdout) == (2, True, True)
    assert "\x1b" not in done.stdout and SECRET not in done.stdout and "a" not in project.state()
    assert "has the id nope" in project.undo("nope", code=1).stderr


async def test_no_link_is_followed_out_of_the_project(project):
    outside = project.lab.write("outside/a", "theirs").parent
    project.sh("mkdir sub; echo a > sub/a; echo b > sub/b; echo c > c")
    async with project.open():
        await project.call("rm sub/a sub/b c")
    project.sh(f"rmdir sub; ln -s {outside} sub; ln -s {outside}/a c")
    assert "left sub/b: a link or a file is in the place of its folder" in project.undo("--force", code=1).stderr
    assert [(path.name, path.read_text()) for path in outside.iterdir()] == [("a", "theirs")]
    assert project.state()["c"][1] == b"c\n"


async def rewrite_all(project):
    """Change twenty files, of which the tenth is large. Return the project before and after."""
    for number in range(10, 30):
        (project.root / str(number)).write_bytes(random.Random(number).randbytes(3_000_000 if number == 20 else 100))
    before = project.state()
    async with project.open():
        await project.call("for name in *; do echo new > $name; done")
    return before, project.state()


def assert_each_is_whole(project, before, after):
    now = {name: one for name, one in project.state().items() if not name.startswith(".hookfold-undo")}
    assert now.keys() == before.keys() and now not in (before, after)
    assert all(one in (before[name], after[name]) for name, one in now.items())


async def test_after_a_kill_half_way_each_file_is_whole_and_it_can_be_finished(project):
    before, after = await rewrite_all(project)
    [call] = project.listed()
    dying = (
        "import os, sys; from hookfold.host.cli import main; rename = os.rename\n"
        "os.rename = lambda a, b, **more: os.kill(os.getpid(), 9) if b == b'20' else rename(a, b, **more)\nmain()"
    )
    done = subprocess.run([sys.executable, "-c", dying, "undo", "--yes", "--data-dir", project.data], cwd=project.root)
    assert done.returncode == -signal.SIGKILL
    assert_each_is_whole(project, before, after)
    project.undo(call["id"])
    assert project.state() == before


async def test_a_write_that_fails_half_way_leaves_the_file_as_it_was(project):
    before, after = await rewrite_all(project)
    [call] = project.listed()
    done = subprocess.run(
        [*HOOKFOLD, "undo", "--yes", "--data-dir", project.data],
        cwd=project.root,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000)),
    )
    assert (done.returncode, done.stderr) == (1, "left 20: file too large\n")
    assert project.state() == before | {"20": after["20"]}
    project.undo(call["id"])
    assert project.state() == before


async def test_a_damaged_copy_is_named_and_a_later_format_is_left_alone(project):
    project.sh("echo a > a; echo b > b")
    async with project.open():
        await project.call("rm a b")
    [store] = project.data.glob("undo/*/")
    (store / "git/objects/78/981922613b2afb6025042ff6bd878ac1994e85").unlink()
    assert "left a: its copy in the store is missing or damaged" in project.undo(code=1).stderr
    assert list(project.state()) == ["b"]
    with closing(sqlite3.connect(store / "undo.sqlite3")) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (1,)
        database.execute("PRAGMA user_version = 2")
    assert "upgrade hookfold" in project.undo("--list", code=2).stderr


async def test_the_store_is_private_stays_within_max_mb_and_can_be_cleared(project):
    async with project.open(options={"max_mb": 1}):
        for _ in range(12):
            await project.call("head -c 200000 /dev/urandom > a")
            assert size_of(project.data / "undo") < 1024 * 1024
        assert stat.S_IMODE((project.data / "undo").stat().st_mode) == 0o700
        listed = project.listed()
        assert 1 < len(listed) < 6
        project.undo("--through", listed[-1]["id"])
        project.undo("--clear")
        assert (size_of(project.data / "undo"), project.listed()) == (0, [])
        await project.call("rm a")
    assert project.files() == [{"a": "deleted"}]


async def test_old_calls_and_unused_stores_are_deleted(project, lab, monkeypatch):
    (project.root / "a").write_bytes(random.Random(1).randbytes(300_000))
    async with project.open(options={"days": 2}):
        await project.call("rm a")
    later = time.time() + 3 * 24 * 3600
    monkeypatch.setattr(time, "time", lambda: later)
    assert project.listed() == [] and size_of(project.data / "undo") < 100_000
    [store] = project.data.glob("undo/*/")
    os.mkdir(other := lab.folder / "other")
    async with project.open(cwd=other):
        await project.host.dispatch("session.start", {}, lambda e: {})
        await until(lambda: not store.exists())


async def test_a_folder_that_a_call_made_stays_for_the_persons_file_in_it(project):
    async with project.open():
        await project.call("mkdir x")
        project.sh("echo mine > x/mine")
        await project.call("rm x/mine")
    project.undo("--through", project.listed()[-1]["id"])
    assert project.state()["x/mine"][1] == b"mine\n"


async def test_what_a_call_may_have_moved_out_of_an_unkept_folder_is_not_removed_unless_forced(project):
    project.sh("echo data/ > .gitignore; mkdir data; echo rows > data/a")
    async with project.open():
        await project.call(f"sh {project.lab.write('script', 'mv data old')}")
    assert "may have moved" in project.undo(code=1).stderr
    assert project.state()["old/a"][1] == b"rows\n"
    project.undo("--force", code=1)
    assert "old" not in project.state()


async def test_a_folder_that_is_there_again_stops_no_undo_and_keeps_its_mode(project):
    project.sh("mkdir -m 755 big; echo a > big/a")
    before = project.state()
    async with project.open():
        await project.call("rm -r big")
    project.sh("mkdir -m 700 big")
    project.undo()
    assert project.state() == before | {"big": (stat.S_IFDIR | 0o700, None)}
    project.undo("", code=2)


async def test_not_even_force_removes_a_file_that_the_store_could_not_go_on_holding(project):
    project.sh("head -c 3000000 /dev/urandom > big")
    async with project.open(options={"max_mb": 2}):
        for text in ("cp big copy", "rm big"):
            await project.call(f"sh {project.lab.write('script', text)}")
    assert "no copy was kept of big" in project.undo(code=1).stdout
    assert "too large" in project.undo("--through", project.listed()[-1]["id"], "--force", code=1).stderr
    assert project.state().keys() == {"copy"}


@pytest.mark.parametrize(
    "command",
    [
        "cd 'app/[id]' && rm *.tsx",
        "rm [^a]1",
        "rm [[:upper:]]*",
        "cd nope; rm a",
        "ln -s a n && echo x > n",
        "chmod -R 700 link",
        "echo x > b",
        "sh ../script",
    ],
)
async def test_what_a_command_changes_beside_the_paths_that_it_seems_to_name_comes_back(project, command):
    project.sh("mkdir -p 'app/[id]' out; echo 1 | tee 'app/[id]/p.tsx' Z1 a b out/a; ln b hard; ln -s out link")
    project.lab.write("script", "echo out/ > .gitignore; rm out/a")
    before = project.state()
    async with project.open():
        await project.call(command)
    assert project.state() != before
    project.undo()
    assert project.state() == before


async def test_a_project_that_a_script_has_deleted_whole_comes_back(project):
    project.sh("echo 1 > a")
    before = project.state()
    async with project.open():
        await project.call(f"sh {project.lab.write('script', 'cd ..; rm -r project')}")
    assert "make the project's folder again" in project.told[0]
    project.root.mkdir()
    project.undo()
    assert project.state() == before


async def test_a_call_whose_end_could_not_be_saved_takes_nothing_that_is_written_later(project, monkeypatch):
    def full_disk(*arguments, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    project.sh("echo 1 > a")
    monkeypatch.setattr(journal, "end", full_disk)
    async with project.open():
        await project.call(f"sh {project.lab.write('script', 'rm a')}")
        assert "free some space" in project.told[0]
        [mark] = project.data.glob("undo/*/ended-*")
        await until(
            lambda: project.sh("echo mine > mine") or (project.root / "mine").stat().st_ctime > mark.stat().st_mtime
        )
        assert project.files() == [{"a": "deleted"}]
