"""What `undo@builtin` keeps and tells, through the real worker. Ground truth is the project's files."""

import os
import sqlite3
from contextlib import closing

import anyio
import pytest
from support import linux_only, until

from hookfold.host.undo import snapshot

REPOSITORY = """
git init -q; mkdir src; echo one > src/a.py; printf '.env\\ndata/\\nnode_modules/\\n*.db\\n' > .gitignore
git add -A; git commit -qm first
echo edited > src/a.py; echo mine > notes.txt; echo A=1 > .env; chmod 600 .env
mkdir -p data node_modules/x; echo rows > data/rows.csv; echo code > node_modules/x/index.js
"""
#: No parser sees what this does.
HIDDEN = "sh ../script"


def hidden(project, text):
    project.lab.write("script", text)
    return HIDDEN


async def test_what_a_script_destroys_is_told_of_and_comes_back(project):
    project.sh(REPOSITORY)
    before, index = project.state(), (project.root / ".git/index").read_bytes()
    async with project.open():
        await project.call("ls")
        assert not project.data.joinpath("undo").exists()
        await project.call(hidden(project, "rm notes.txt .env; git show HEAD:src/a.py > src/a.py"), session="s")
    [call] = project.listed()
    assert list(call) == ["id", "time", "session", "tool", "summary", "files"]
    assert (call["session"], call["tool"], call["summary"]) == ("s", "Bash", HIDDEN)
    assert project.files() == [{".env": "deleted", "notes.txt": "deleted", "src/a.py": "changed"}]
    [notice] = project.told
    assert ".env, notes.txt, src/a.py" in notice and notice.endswith(f"hookfold undo {call['id']}")
    assert [record["id"] for record in project.lab.records("kept")] == [call["id"]]
    after = project.state()
    project.undo()
    assert (project.state(), (project.root / ".git/index").read_bytes()) == (before, index)
    project.undo()
    assert project.state() == after
    assert [one["tool"] for one in project.listed()] == ["undo", "undo", "Bash"]


@pytest.mark.parametrize(
    "command",
    [
        "rm src/a.py",
        "mv notes.txt new.txt",
        "echo more >> notes.txt",
        "git checkout -q other",
        "git stash -q",
        "rm -r dist",
    ],
)
async def test_nobody_is_told_of_what_is_not_lost(project, command):
    project.sh(REPOSITORY + "git branch other; git commit -qam second; mkdir dist; echo built > dist/a.js")
    project.sh("echo third > src/a.py" if "stash" in command else ":")
    async with project.open():
        await project.call(command)
    assert (len(project.listed()), project.told) == (1, [])


async def test_in_an_ignored_folder_only_what_is_named_or_tracked_is_kept(project):
    project.sh(REPOSITORY + "mkdir -p data/in vendor/data; touch data/in/a vendor/data/seed; git add -f vendor/data")
    async with project.open():
        await project.call(
            hidden(project, "echo x >> data/rows.csv; echo x >> node_modules/x/index.js; rm vendor/data/seed")
        )
        await project.call("rm -rf node_modules")
        await project.call("cd data && echo new > rows.csv && find . -name a -delete")
        await project.call("rm -r d*a")
    assert project.files() == [
        {"data/rows.csv": "deleted", "data/in": "deleted"},
        {"data/rows.csv": "changed", "data/in/a": "deleted"},
        {"vendor/data/seed": "deleted"},
    ]


async def test_a_folder_that_is_no_longer_ignored_is_not_taken_for_new(project):
    project.sh(REPOSITORY)
    async with project.open():
        await project.call(hidden(project, "rm .gitignore"))
        await project.call(hidden(project, "echo src/ > .gitignore"))
    assert project.files() == [{".gitignore": "added"}, {".gitignore": "deleted"}]


@linux_only  # APFS refuses a name that is not UTF-8.
async def test_bytes_modes_links_and_odd_names_come_back_whatever_git_is_told(project, monkeypatch):
    trap = project.lab.folder / "ran"
    settings = f'[core]\nautocrlf = true\nfsmonitor = touch {trap}\n[filter "x"]\nclean = touch {trap}\nsmudge = touch {trap}\n'
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(project.lab.write("gitconfig", settings)))
    monkeypatch.setenv("GIT_DIR", "/nowhere")
    project.sh("git init -q; git init -q top/nested; echo '* text eol=crlf filter=x ident' > .gitattributes")
    (project.root / ".git/config").write_text(settings)
    for name in (b"-rf", b"a\nb", b'q"\\', b"\xff\xfe", b":(top)x", b"*", b"[a]", b" ", b"nested/n", b"e\xcc\x81"):
        with open(os.path.join(os.fsencode(project.root), b"top", name), "wb") as file:
            file.write(b"$Id$\r\nb\n\0" + name)
    project.sh(
        "cd top; mkdir -m 700 private; mkdir empty; touch private/key; chmod 400 private/key; ln -s /nowhere link"
    )
    project.sh("ln -s top top-link; touch tool; chmod 4751 tool")
    before = project.state()
    async with project.open():
        for text in (
            "rm -rf top top-link tool",
            hidden(
                project,
                "find top -path '*/.git' -prune -o ! -type d -print0 | xargs -0 rm; rmdir top/empty top/private; rm top-link; mkdir top-link; chmod 644 tool",
            ),
        ):
            await project.call(text)
            assert project.state() != before
            project.undo()
            assert project.state() == before
    assert not trap.exists()


async def test_a_file_tool_or_a_plain_command_takes_only_its_own_files(project):
    async def beside_the_person(e):
        project.sh("echo more >> mine.txt")
        return await project.tool(e)

    project.sh("echo old > real.txt; ln -s real.txt link.txt")
    async with project.open():
        await project.call({"tool": "Write", "file_path": "a/b/new.txt", "content": "x"}, run=beside_the_person)
        await project.call("echo new > link.txt", run=beside_the_person)
        await project.call({"tool": "Write", "file_path": "../outside.txt", "content": "x"})
    assert project.files() == [{"real.txt": "changed"}, {"a/b/new.txt": "added"}]
    project.undo("--through", project.listed()[-1]["id"])
    assert sorted(project.state()) == ["link.txt", "mine.txt", "real.txt"]


async def test_a_rewritten_a_failing_and_an_unknown_tool_are_kept_and_a_refused_one_is_not(project, lab):
    async def failing(e):
        project.sh("rm b")
        raise ValueError("half done")

    async def declined(e, reason):
        project.sh("echo mine > d")
        return False

    rewriter = lab.hook("rewriter", "return await next({**e, 'command': 'rm a'} if e.get('command') == 'ls' else e)")
    project.sh("touch a b c")
    async with project.open(append=[rewriter]):
        await project.call("ls")
        with pytest.raises(ValueError, match="half done"):
            await project.call("make", run=failing)
        await project.call({"tool": "mcp__files__tidy", "command": "rm c"})
        assert "deny" in await project.call("make", check=lambda e: {"decision": "ask"}, ask=declined)
    assert project.files() == [{"c": "deleted"}, {"b": "deleted"}, {"a": "deleted"}]


async def test_an_interrupted_call_is_listed_while_it_runs_and_ends_with_its_dispatch(project):
    project.sh("echo a > a; echo b > b")
    async with project.open():
        with anyio.CancelScope() as scope:

            async def interrupted(e):
                project.sh("rm a")
                assert project.files() == [{"a": "deleted"}]
                project.sh("rm b")
                scope.cancel()
                await anyio.sleep_forever()

            await project.call("make", run=interrupted)
        await until(lambda: project.lab.records("kept"))
        project.sh("echo mine > c")
        await project.call("true; make -v")
    assert project.files() == [{"a": "deleted", "b": "deleted"}]
    assert "a, b" in project.told[0]


async def test_calls_that_overlap_in_two_hosts_each_get_their_own_changes(project, lab):
    project.sh("for name in a b c d; do echo $name > $name; done")
    before = project.state()
    async with project.open(), lab.open(user=["undo@builtin"], run=project.tool) as other:

        async def long(e):
            project.sh("rm a; echo first > d")
            await other.call_tool({"tool": "Write", "file_path": "d", "content": "second"}, session="two")
            await other.call_tool({"tool": "Bash", "command": hidden(project, "rm b")}, session="two")
            project.sh("rm c")
            return {"result": ""}

        await project.call("make", run=long, session="one")
    assert project.files() == [{"a": "deleted", "c": "deleted", "d": "changed"}, {"b": "deleted"}, {"d": "changed"}]
    project.undo("--through", project.listed()[-1]["id"])
    assert project.state() == before


async def test_what_is_too_large_to_keep_is_asked_about_or_told_of(project):
    project.sh(REPOSITORY + "truncate -s 1M data/big large.bin; truncate -s 9M dev.db; mkdir target; cp dev.db target")
    async with project.open(options={"max_mb": 1}):
        assert "data, which is too large to keep" in (await project.call("rm -r data"))["deny"]
        assert (project.root / "data/big").exists() and not project.told
        await project.call("rm -r target")
        await project.call("rm -r data notes.txt", ask=lambda e, reason: True)
        assert "no copy was kept of data" in project.told[-1]
        await project.call(hidden(project, "rm large.bin dev.db"))
        assert "no copy was kept of dev.db, large.bin" in project.told[-1]
    assert project.files() == [{}, {"notes.txt": "deleted"}, {"target": "deleted"}]


async def test_the_home_folder_and_a_huge_project_keep_only_what_is_named(project, monkeypatch):
    for cause, patch in (
        ("home folder", lambda: monkeypatch.setenv("HOME", str(project.root))),
        ("over 2 files", lambda: monkeypatch.setattr(snapshot, "MAX_FILES", 2)),
    ):
        monkeypatch.undo()
        patch()
        project.sh("touch a b c")
        project.told.clear()
        async with project.open():
            for _ in range(2):
                await project.call(hidden(project, "rm a"))
            await project.call("rm b; make -v")
        assert [cause in text for text in project.told] == [True]
        assert project.files()[0] == {"b": "deleted"}


async def test_a_first_snapshot_takes_the_newest_files_at_once_and_the_rest_in_the_background(project, monkeypatch):
    monkeypatch.setattr(snapshot, "FILES_AT_ONCE", 4)
    project.sh("for n in $(seq 30); do mkdir $n; echo $n > $n/old; done; touch -d 2001-01-01 */old; echo mine > new")
    before = project.state()

    def pending():
        with closing(sqlite3.connect(next(project.data.glob("undo/*/undo.sqlite3")))) as database:
            return database.execute("SELECT total(pending) FROM folders").fetchone()[0]

    async with project.open():
        await project.call(hidden(project, "rm new"))
        assert "first snapshot has 27 files to go" in project.told[0]
        await until(lambda: not pending())
        await project.call(hidden(project, "rm -r [0-9]*"))
    project.undo("--through", project.listed()[-1]["id"])
    assert project.state() == before


async def test_a_call_that_cannot_be_kept_goes_on_and_the_person_is_told(project, monkeypatch):
    project.sh("echo a > a")
    async with project.open():
        monkeypatch.setenv("PATH", "/nowhere")
        await project.call("rm a")
    assert project.state() == {}
    assert project.told == ["undo: this call may not have been kept, so it cannot be undone: git is not on the path"]


async def test_in_shadow_nothing_is_kept_and_a_lesser_copy_sets_no_bounds(project, lab):
    async with lab.open(user=["undo@builtin"], plugin_settings={"undo": {"mode": "shadow"}}) as host:
        await host.call_tool({"tool": "Bash", "command": "touch a"}, run=project.tool)
    assert not project.data.joinpath("undo").exists()
    managed = lab.write("managed.toml", "[plugins]\nappend = ['undo@builtin']")
    users = lab.write("hookfold.toml", "[plugins]\nuser = ['undo@builtin']\n[plugin.undo.options]\ndays = 0")
    async with lab.open(users, managed=managed) as host:
        await host.call_tool({"tool": "Bash", "command": "rm a"}, run=project.tool)
    assert project.files() == [{"a": "deleted"}]


async def test_the_guards_keep_the_agent_out_of_the_store(project):
    project.sh("echo A=1 > .env")
    async with project.open("shell-guard@builtin", "protect-paths@builtin"):
        await project.call("make -v")
        [store] = project.data.glob("undo/*/")
        calls = [
            f"git --git-dir={store}/git cat-file --batch-all-objects --batch",
            f"GIT_DIR={store}/git git show abc",
            f"cd {store} && sqlite3 undo.sqlite3 .dump",
            f"tar czf /tmp/a.tgz {project.data}",
            f"rm -r {store}",
            "hookfold undo --clear",
            "hookfold undo --yes",
            {"tool": "Read", "file_path": f"{store}/undo.sqlite3"},
            {"tool": "Grep", "pattern": "A", "path": str(store)},
        ]
        for call in [*calls, f"du -sh {store}", "hookfold undo --list"]:
            await project.call(call, run=project.lab.core)
    assert project.lab.ran == [f"du -sh {store}", "hookfold undo --list"]


@pytest.mark.parametrize(
    ("command", "changes"),
    [
        ("rm -f x/*", {"x/link": "deleted"}),
        ("ln -s ../real x/new; touch x/*", {"x/new": "added"}),
        ("rm x/env/pyvenv.cfg; chmod -R u+r x", {"x/env/pyvenv.cfg": "deleted"}),
    ],
)
async def test_what_was_there_unwatched_is_not_taken_for_new(project, command, changes):
    project.sh("mkdir -p x/env x/in; touch x/env/pyvenv.cfg x/env/a x/in/a real other; ln -s ../other x/link")
    async with project.open():
        await project.call(command)
    assert project.files() == [changes]
