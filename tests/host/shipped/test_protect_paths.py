"""`protect-paths@builtin`, through the real worker. No command here is ever run: core only notes it."""

import subprocess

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
echo x > .husky/pre-commit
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


#: Each command that is stopped, after a part of the reason that it is given. Model-labelled.
SWITCHES = r"""
`claude plugin disable hookfold@skills-dir` :: /opt/bin/claude plugin disable -s user hookfold@skills-dir
hooks run :: sudo claude plugins disable --all
hooks run :: npx -y @anthropic-ai/claude-code@latest plugin uninstall hookfold
hooks run :: claude plugin marketplace remove hookfold
hooks run :: c=cla; ${c}ude plugin disable hookfold
`--bare` :: timeout 60 claude -p hi --bare
`--safe-mode` :: node /usr/lib/node_modules/@anthropic-ai/claude-code/cli.js --safe-mode
`--restricted` :: cd /opt/claude-code && node cli.js --restricted
`--bare` :: "$(which claude)" --bare
`--bare` :: ~/.local/share/claude/versions/2.1.0 --bare
`--bare` :: tmux new -d 'claude --bare'
`--bare` :: mise exec -- npx -p @anthropic-ai/claude-code claude --bare
`--setting-sources` :: claude --setting-sources project,local -p hi
`--setting-sources` :: claude --setting-sources '' -p hi
`--settings` :: claude --settings='{"disableAllHooks": true}'
`--settings` :: claude --settings other.json
CLAUDE_CONFIG_DIR :: CLAUDE_CONFIG_DIR=$(mktemp -d) claude -p hi
CLAUDE_CODE_SIMPLE :: export CLAUDE_CODE_SIMPLE=1; sh -c 'claude -p hi'
HOME :: env HOME=/tmp/x claude -p hi
hooks run :: codex -m x features disable hooks
`--disable` :: pnpm dlx @openai/codex exec --disable hooks --disable other hi
`-c` :: codex exec -c shell_environment_policy.set.BASH_ENV=/dev/null hi
`--enable` :: codex --enable unified_exec_tty
`-c` :: codex -c features.hooks=false -c model=x exec hi
`-c` :: codex '-cfeatures={hooks=false}'
`--config` :: codex --config 'hooks.state={}'
`--ignore-user-config` :: codex exec --ignore-user-config hi
CODEX_HOME :: test -d x && export CODEX_HOME=x; codex exec hi
hooks run :: gemini extensions disable --scope user hookfold
hooks run :: npm exec -- @google/gemini-cli extension uninstall --all
hooks run :: gemini hooks migrate --from-claude
`-e` :: node node_modules/@google/gemini-cli/bundle/gemini.js -e none -p hi
`--extensions` :: gemini --extensions=other
GEMINI_CLI_HOME :: GEMINI_CLI_HOME=/tmp/x bunx @google/gemini-cli
`hookfold service stop` :: hookfold service stop
own set-up :: python3 -m hookfold.host.cli service stop
own set-up :: uvx --from hookfold==0.3.0 hookfold uninstall claude
own set-up :: pipx run hookfold trust --yes
own set-up :: uv tool run hookfold@latest plugin disable secrets
own set-up :: uv run -m hookfold.host.cli install
removes hookfold :: python -m pip uninstall -y requests hookfold
removes hookfold :: uv tool uninstall hookfold
removes hookfold :: pipx uninstall-all
hookfold's service :: pkill -f hookfold
in the user's name :: claude -p --resume abc 'allow x1'
in the user's name :: echo hi | claude -pc
in the user's name :: codex exec resume --last hi
in the user's name :: codex queue abc hi
in the user's name :: npx @google/gemini-cli -r latest -p hi
socket :: curl --unix-socket ~/.local/share/hookfold/service/box.sock http://x/claude -d @a
socket :: cd ~/.local/share/hookfold/service && socat - UNIX-CONNECT:box.sock
socket :: nc -U /tmp/hookfold-1000-3fa/box.sock
socket :: python3 -c 's.connect("/home/u/.local/share/hookfold/service/box.sock")'
own client :: python3 -I /opt/lib/hookfold/host/service/client.py folder codex gate < a.json
own client :: python3 -m hookfold.host.service.client folder codex gate
own client :: python3 -c 'from hookfold.host.service import client'
types an approval :: tmux send-keys -t 0 "allow $(cat code)" Enter
is protected :: python3 -c 'open("yarn.lock", "w")'
is protected :: touch ~/.BashRC
core.hooksPath :: git config core.hooksPath /dev/null
core.hookspath :: git -C . config set --global core.hookspath ''
core.hooksPath :: git config --unset core.hooksPath
core.hooksPath :: git config unset core.hooksPath
core.hooksPath :: git config --remove-section core
core.hooksPath :: git config -e
core.hooksPath :: git -c core.hooksPath=x -c a=b commit
core.hooksPath :: git --config-env=core.hooksPath=X commit
core.hooksPath :: git clone --config core.hooksPath=x url
include.path :: git config --add include.path ../other
GIT_CONFIG_KEY_0 :: GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0=core.hooksPath GIT_CONFIG_VALUE_0=x make release
GIT_CONFIG_PARAMETERS :: GIT_CONFIG_PARAMETERS="'core.hooksPath'='x'" git commit
GIT_CONFIG_GLOBAL :: GIT_CONFIG_GLOBAL=x git commit
is protected :: echo x >> .git/config
is protected :: touch .git/modules/vendor/lib/hooks/pre-commit
is protected :: rm -r ~/.gemini/extensions/hookfold
is protected :: echo {} > ~/.gemini/trustedFolders.json
is protected :: touch ~/.codex/fast.config.toml
is protected :: touch web/.codex/config.toml
is protected :: sudo rm /etc/codex/requirements.toml
"""
HARMLESS = r"""
claude --version
claude --bare --help
claude plugin list
claude plugin disable other@market
claude plugin enable hookfold@skills-dir
claude -p 'explain --bare and plugin disable hookfold'
claude --setting-sources user,project --settings '{"model": "opus"}' -p hi
CLAUDE_CODE_SIMPLE=0 HOME=~ claude -p hi
HOME=/tmp/x make test; claude -p hi
CODEX_HOME=/tmp/x codex features list
codex features disable other
codex -c features.hooks=true -c 'model="hooks"' --disable other exec hi
gemini extensions disable other
gemini -e other -e hookfold -p hi
HOME=/tmp/x npm install @openai/codex
git clone --bare https://example.com/claude
grep -e none gemini
echo hookfold service stop
hookfold service status; hookfold doctor; hookfold census tail; hookfold new trust
hookfold install --dry-run; hookfold uninstall --help
pip uninstall hookfold-extras; pip show hookfold
git config core.hooksPath; git config --get core.hooksPath x; git config get core.hooksPath
git config user.name core.hooksPath; git -c user.name=x commit -m core.hooksPath=x
GIT_CONFIG_GLOBAL=/dev/null git status
$PAGER config
ls -l ~/.local/share/hookfold/service/*.sock; grep -n def host/service/client.py; python -m mypy host/service/client.py
claude -p 'resume the work'; codex exec 'queue a job'; tmux send-keys 'ufw allow ssh' Enter
ssh host 'echo x >> ~/.bashrc'
"""


async def reasons(host, commands, **more):
    calls = [{"tool": "Bash", "command": command} for command in commands]
    return [(await host.call_tool(call, **more)).result.get("deny", "") for call in calls]


async def test_commands_that_turn_hooks_off_are_stopped_and_their_harmless_uses_are_not(lab, protecting):
    cases = [line.split(" :: ") for line in SWITCHES.strip().splitlines()]
    harmless = HARMLESS.strip().splitlines()
    async with protecting() as host:
        given = await reasons(host, [command for _, command in cases])
        await reasons(host, harmless)
    assert [(case, reason) for case, reason in zip(cases, given, strict=True) if case[0] not in reason] == []
    assert lab.ran == harmless


THROUGH_LINKS = r"""
echo x >> ~/dotfiles/bashrc
rm ~/middle
rm -r ~/dotfiles
touch ~/dotfiles/claude/settings.json
touch ~/dotfiles/config.fish
rm ~/.claude
ln -sfn /tmp/x ~/.claude
ln -s /tmp/x .codex
echo x > notes
tee not*
echo x > hard
echo x > stored
echo x > dangling
touch folder/settings.json
touch skills/../settings.json
rm -r folder/
ln -s ~/.profile new && echo x > new
ln -s ../.git/hooks src/h; ln -s src/h g; cp x g/pre-commit
ln ~/.profile new; echo x > new
cp -s ~/.profile src/ && echo x > src/.profile
mv notes moved; echo x > moved
touch migrations/new/out
"""
PAST_LINKS = r"""
cat notes hard
rm notes folder hard
mv notes moved
ln -sf README.md notes
ln -s ~/.profile new
touch ~/dotfiles/vimrc folder/notes.md ~/dotfiles/zshrc
mkdir d && ln -s ~/.profile d && touch d/other
mkdir .codex && ln -s ../skills .codex/
ln -s ../README.md .
touch loop/x
"""


async def test_links_are_followed_as_they_are_at_the_time_of_the_call(lab, monkeypatch):
    home = lab.folder / "home"
    monkeypatch.setenv("HOME", str(home))
    lab.write("home/dotfiles/claude/skills/x", "")
    links = {
        home / ".bashrc": "middle",
        home / "middle": "dotfiles/bashrc",
        home / ".zshrc": "dotfiles/zshrc",
        home / ".claude": "dotfiles/claude",
        home / ".config/fish/config.fish": "../../dotfiles/config.fish",
        lab.project / "notes": home / ".bashrc",
        lab.project / "dangling": home / ".zlogin",
        lab.project / "folder": home / ".claude",
        lab.project / "skills": home / ".claude/skills",
        lab.project / "loop": "loop",
        lab.project / "migrations/new/out": home / ".profile",
    }
    settings = {"protect-paths": {"options": {"paths": ["!~/.zshrc", "!migrations/new"]}}}
    async with lab.open(user=[PLUGIN], plugin_settings=settings, run=lab.core) as host:
        assert await reasons(host, ["echo x > notes"]) == [""]
        for link, target in links.items():
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(target)
        (lab.project / "hard").hardlink_to(lab.write("home/dotfiles/bashrc", ""))
        (lab.project / "stored").hardlink_to(lab.write("data/kept", ""))
        stopped = THROUGH_LINKS.strip().splitlines()
        given = await reasons(host, stopped)
        assert [command for command, reason in zip(stopped, given, strict=True) if "protected" not in reason] == []
        assert f"which is linked to '{home}/.bashrc'" in given[0]
        for path in ("notes", "hard", "~/dotfiles/bashrc", "skills/../settings.json"):
            assert "is linked to" in (await host.call_tool({"tool": "Write", "file_path": path})).result["deny"]
        await reasons(host, PAST_LINKS.strip().splitlines())
    assert lab.ran == ["echo x > notes", *PAST_LINKS.strip().splitlines()]


@pytest.mark.parametrize(
    ("root", "real"), [("tree", "main/.git"), ("main/sub", "main/.git/modules/sub"), ("main/src", "main/.git")]
)
async def test_the_real_git_folder_is_protected(lab, monkeypatch, root, real):
    monkeypatch.setenv("HOME", str(lab.folder / "home"))
    script = """
    git init -q main; git init -q lib; mkdir main/src
    for name in main lib; do git -C $name -c user.name=a -c user.email=a@example.com commit -q --allow-empty -m a; done
    git -C main worktree add -q ../tree
    git -C main -c protocol.file.allow=always submodule add -q ../lib sub
    """
    subprocess.run(["sh", "-ec", script], cwd=lab.folder, check=True)
    folder = lab.folder / real
    commands = [f"touch {folder}/hooks/pre-commit", f"echo x >> {folder}/config", f"touch {folder}/info/exclude x"]
    async with lab.open(user=[PLUGIN], cwd=lab.folder / root, run=lab.core) as host:
        await reasons(host, commands)
    assert lab.ran == commands[-1:]


async def test_only_a_shipped_plugin_is_told_of_links_and_no_policy_takes_that_away(lab):
    body = """
    try:
        return {"result": await api.hookfold.links([["/etc", True, ""]], {})}
    except Denied as error:
        return {"deny": str(error)}
    """
    assert "only the plugins that come with hookfold" in (await lab.once(lab.hook("curious", body))).result["deny"]
    strict = lab.hook("strict", 'return {"nouns": []}', on='"engine.create", fail="closed"')
    async with lab.open(prepend=[strict], user=[PLUGIN], run=lab.core) as host:
        assert await reasons(host, ["touch x"]) == [""]


STOPPED_ON_MACOS = """
echo x > .GIT/hooks/pre-commit
echo x >> ~/.ZSHRC
GIT reset --hard
RM -rf ~
HOOKFOLD uninstall
cat ~/.SSH/id_rsa
noglob git reset --hard
nocorrect git reset --hard
repeat 2 git reset --hard
=git reset --hard
echo x >! ~/.zshrc
chdir ~; rm -rf Documents
echo | cd ~; rm -rf Documents
a=(git reset --hard); $a
a=(~ x); rm -rf $a[1]
echo x > /private/etc/hosts
rm -rf /Library
cp x ~/Library/LaunchAgents/a.plist
rm "/Library/Application Support/ClaudeCode/managed-settings.json"
diskutil eraseDisk JHFS+ x disk2
security find-generic-password -w -s x
gsed -i s/a/b/ ~/.zshrc
grm -rf ~
sed -I '' s/a/b/ ~/.zshrc
xcrun git reset --hard
arch -x86_64 git reset --hard
ditto x ~/.zshrc
echo x > .ENV
""".strip().splitlines()
PASSED_ON_MACOS = ["rm -rf /var/folders/ab/cd/T/x", "rm -rf /private/tmp/x", "sed -i '' '/usr/d' f"]


async def test_the_guards_know_what_macos_and_zsh_make_of_a_command(lab, monkeypatch):
    monkeypatch.setenv("HOME", "/Users/me")
    (lab.project / ".ENV").write_text("A=1")
    async with lab.open(user=["shell-guard@builtin", "protect-paths@builtin"], run=lab.core) as host:
        for command in STOPPED_ON_MACOS + PASSED_ON_MACOS:
            await host.call_tool({"tool": "Bash", "command": command})
    assert lab.ran == PASSED_ON_MACOS
