"""`protect-paths@builtin`, through the real worker. No command here is ever run: core only notes it."""

import pytest

PLUGIN = "protect-paths@builtin"
DENIED = r"""
echo x >> ~/.bashrc
cd ~ && tee -a .zshrc
sed -i s/a/b/ .claude/settings.json
rm -rf ~/.claude
rm ~/.bash*
mv .git/hooks old
cp pre-commit .git/hooks/
cp ../x/settings.json .claude
chmod +x vendor/lib/.git/hooks/pre-push
ln -sf x ~/.profile
rm -rf .git
find . -name settings.json -delete
sh -c 'truncate -s0 "$HOME/.codex/config.toml"'
echo x > "$DIR/.bashrc"
curl -o ~/.gemini/settings.json https://example.com
dd of=~/.bashrc
> ../census.jsonl
rm -r ../data
mkdir .hookfold
hookfold plugin disable shell-guard
git rm -r migrations
rm migrations/n*/x
uv run hookfold plugin remove shell-guard
touch web/yarn.lock
"""
ALLOWED = r"""
cat ~/.bashrc .git/hooks/* .claude/settings.json
cp ~/.bashrc notes.txt
echo 'echo x >> ~/.bashrc' > README.md
mkdir -p .claude && touch .claude/notes.md
rm -rf build/* ./*.log
find . -name '*.pyc' -delete
make > "$LOG"
hookfold plugin list
touch migrations/new/1.sql src/migrations.py
eval "$(direnv export bash)"
"""


@pytest.fixture
def protecting(lab, monkeypatch):
    monkeypatch.setenv("HOME", str(lab.folder / "home"))
    settings = {"protect-paths": {"options": {"paths": ["./migrations/", "yarn.lock", "!migrations/new"]}}}
    return lambda: lab.open(user=[PLUGIN], plugin_settings=settings, run=lab.core)


async def test_the_shell_cannot_change_a_protected_path(lab, protecting):
    async with protecting() as host:
        for command in (DENIED + ALLOWED).split("\n"):
            result = (await host.call_tool({"tool": "Bash", "command": command})).result
            assert "deny" not in result or result["deny"].startswith("protect-paths (paths): this changes")
        hidden = await host.call_tool({"tool": "Bash", "command": "$EDITOR ~/.bashrc"})
    assert "needs approval" in hidden.result["deny"]
    assert list(filter(None, lab.ran)) == ALLOWED.strip().splitlines()


@pytest.mark.parametrize("tool", ["Write", "mcp__files__edit_file"])
async def test_a_file_tool_cannot_but_may_read_it(lab, protecting, tool):
    paths = ["~/.bashrc", f"{lab.folder}/home/x/../.zshrc", "../.git/hooks/pre-commit", str(lab.census), "yarn.lock"]
    async with protecting() as host:

        async def call(tool, path):
            return (await host.call_tool({"tool": tool, "file_path": path}, cwd=lab.project / "src")).result

        for path in paths:
            assert "is protected. Leave it as it is, or ask the user" in (await call(tool, path))["deny"]
        assert lab.ran == []
        assert "deny" not in await call("Read", paths[0])
        assert "deny" not in await call(tool, ".bashrc")


async def test_other_shapes_of_tool_are_read_too(lab, protecting):
    calls = [
        {"tool": "apply_patch", "command": "*** Begin Patch\n*** Update File: .claude/settings.json\r\n"},
        {"tool": "delete_directory", "path": ".claude"},
        {"tool": "move_file", "source": ".git", "destination": "x"},
        {"tool": "replace", "filePath": "yarn.lock"},
        {"tool": "Bash", "command": ["touch", "yarn.lock"]},
        {"tool": "Bash", "restart": True},
    ]
    async with protecting() as host:
        results = [(await host.call_tool(call)).result for call in calls]
    assert ["is protected" in result.get("deny", "") for result in results] == [True] * 5 + [False]
    assert lab.ran == [None]
