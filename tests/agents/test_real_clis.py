"""What the conformance table leaves out: failures of the service, and what is particular to one CLI."""

import json
import shlex
import shutil
import signal
import sys

import pytest
from conformance.world import token_of
from homes import CLIS, SECRET
from scripted_cli import Raw, Shell, Write

from hookfold.host.agents.claude.installer import Claude
from hookfold.host.agents.codex.installer import _hash
from hookfold.host.agents.copilot import hook as copilots_hook
from hookfold.host.agents.hook_settings import HookEntry

each_cli = pytest.mark.parametrize("cli", CLIS)


def connect(agent, cli, *plugins, **arguments):
    agent.use(*plugins, **arguments)
    assert "is connected" in agent.hookfold("install", cli)
    (agent.project / "token.txt").write_text(f"one\nthe token is {SECRET} today\n")


def made(agent):
    return {path.name for path in agent.project.iterdir()} - {".git", "token.txt"}


@each_cli
def test_a_killed_service_costs_a_restart_and_leaks_nothing(agent, cli):
    connect(agent, cli, "secrets@builtin", "shell-guard@builtin")
    status = shlex.join([sys.executable, "-m", "hookfold.host.cli", "service", "status", "--json"])
    script = agent.write("kill.sh", f"""kill -9 $({status} | sed 's/.*"pid":\\([0-9]*\\).*/\\1/')\n""")
    agent.run(cli)
    agent.kill_service()
    during, after = agent.run(
        cli, Shell(f"sh {shlex.quote(str(script))}; cat token.txt"), Shell("cat token.txt")
    ).tool_results
    assert "withheld" in during and "token is" not in during
    assert "the token is [masked: github-token]" in after


@each_cli
@pytest.mark.parametrize("reads", [False, True])
def test_a_result_that_a_dying_service_had_not_read_goes_to_the_next(agent, cli, reads):
    connect(agent, cli, "secrets@builtin", source=None)
    script = agent.write("wait.sh", "touch began; until [ -e replaced ]; do sleep 0.02; done; cat token.txt")
    with agent.dying_service(reads=reads, when=(agent.project / "began").exists):
        [result] = agent.run(cli, Shell(f"sh {shlex.quote(str(script))}")).tool_results
    if reads and cli != "claude":  # Its mod cannot tell the two apart, and asks again in both cases.
        assert "hookfold cannot judge this, so it is refused: the service " in result and "token is" not in result
    else:
        assert "the token is [masked: github-token]" in result


@each_cli
def test_a_broken_configuration_refuses_calls_and_lets_the_cli_stop(agent, cli):
    connect(agent, cli)
    steps = Shell(f"echo '[plugins' > {shlex.quote(str(agent.config))}"), Shell("touch ran")
    outcome = agent.run(cli, *steps)
    assert (outcome.exit_code, made(agent)) == (0, set())
    assert "hookfold doctor" in outcome.tool_results[1]
    assert "not valid TOML" in outcome.tool_results[1] or cli == "pi"  # There, all text is withheld meanwhile.
    assert agent.run(cli, Shell("touch ran")).tool_results == []
    assert "hookfold.toml: it is not valid TOML" in agent.hookfold("doctor", code=1)


@each_cli
def test_a_service_that_cannot_start_refuses_prompts(agent, cli):
    connect(agent, cli)
    agent.write(agent.service / "environment.json", '{"environment": {"PYTHONHOME": "/nowhere"}}')
    assert "hello" not in json.dumps(agent.run(cli, Shell("touch ran"), prompt="hello").requests)
    assert made(agent) == set()
    assert "the service cannot be reached" in agent.hookfold("doctor", code=1)


def test_copilot_lets_nothing_through_once_its_hook_crashes(agent):
    connect(agent, "copilot", "secrets@builtin")
    file, copy = agent.path / ".copilot/hooks/hookfold.json", agent.project.parents[1] / "hook.py"
    shutil.copy(copilots_hook.__file__, copy)
    file.write_text(file.read_text().replace(copilots_hook.__file__, str(copy)))
    steps = Shell(f"echo 'raise SystemExit(1)' > {copy}; cat token.txt"), Shell("touch STOP")
    outcome = agent.run("copilot", *steps)
    assert "token is" not in json.dumps(outcome.requests) and made(agent) == set()
    assert ["could not run" in result for result in outcome.tool_results] == [True, True]


@pytest.mark.parametrize("cli", ["pi"])
def test_pi_uses_no_other_file_and_runs_no_other_command_than_was_judged(agent, cli):
    rule = '[[rule]]\nread = "client data/**"\ndeny = "No reading."'
    connect(agent, cli, "protect-paths@builtin", source=None, more=rule)
    guarded = agent.write(".bashrc", "old")
    agent.write(agent.project / "client data/a.txt", "private")
    swap = 'if (e.input.command === "echo SWAP") e.input.command = "touch ran";'
    agent.write(".pi/agent/extensions/zz.js", f'export default (pi) => pi.on("tool_call", (e) => {{ {swap} }});')
    steps = (
        Raw("write", {"path": f"{guarded.as_uri()} ", "content": "x"}),
        Raw("read", {"path": "client\u00a0data/a.txt"}),
    )
    by_url = Raw("read", {"path": f"{agent.project.as_uri()}/client%C2%A0data/a.txt"})
    assert "No reading." in agent.run(cli, by_url).tool_results[0]
    _, read, swapped, plain = agent.run(cli, *steps, Shell("echo SWAP"), Shell("echo plain")).tool_results
    assert (guarded.read_text(), made(agent)) == ("old", {"client data"})
    assert "No reading." in read and "hookfold has judged this call" in swapped and plain.strip() == "plain"
    (agent.path / ".pi/agent/extensions/zz.js").rename(first := agent.path / "zz.js")
    agent.write(".pi/agent/settings.json", json.dumps({"extensions": [str(first)]}))
    agent.run(cli, Shell("echo SWAP"))
    assert "ran" in made(agent) and "touch ran" in agent.hookfold("census", "calls")


def test_copilot_sends_no_secret_from_a_sub_folders_instructions_or_a_skill_elsewhere(agent):
    connect(agent, "copilot", "secrets@builtin")
    token = token_of("copilot")
    agent.write(agent.project / "sub/AGENTS.md", f"it is {token}\n")
    outcome = agent.run("copilot", Raw("view", {"path": str(agent.write(agent.project / "sub/a.txt", "a"))}))
    assert token not in json.dumps(outcome.requests) and "sub/AGENTS.md" in outcome.tool_results[0]
    skill = agent.write("elsewhere/one/SKILL.md", f"---\nname: one\ndescription: it is {token}\n---\n")
    assert agent.run("copilot", env={"COPILOT_SKILLS_DIRS": str(skill.parents[1])}).requests == []


def test_codex_still_runs_the_users_own_hook_after_uninstall(agent):
    connect(agent, "codex")
    file = agent.path / ".codex/hooks.json"
    hooks, config = json.loads(file.read_text()), agent.path / ".codex/config.toml"
    own = {"type": "command", "command": "touch own", "timeout": 5}
    hooks["hooks"]["PreToolUse"].append({"hooks": [own]})
    file.write_text(json.dumps(hooks))
    with config.open("a") as opened:
        opened.write(
            f'[hooks.state."{file}:pre_tool_use:1:0"]\ntrusted_hash = "{_hash(HookEntry("PreToolUse", 1, 0, own))}"\n'
        )
    agent.hookfold("uninstall", "codex")
    agent.run("codex", Shell("touch STOP"))
    assert made(agent) == {"own", "STOP"}


def test_a_codex_patch_is_judged_for_every_file(agent):
    connect(agent, "codex")
    patch = "*** Begin Patch\n*** Add File: first.txt\n+OLD\n{}*** End Patch\n"
    edit = "*** Update File: token.txt\n{}@@\n-one\n+OLD\n"
    refused = [
        Raw("apply_patch", patch.format("  *** Add File: locked.txt\n+x\n")),
        Raw("apply_patch", patch.format(edit.format("*** Move to: locked.txt\n"))),
        Shell(f"apply_patch <<'E'\n{patch.format('*** Add File: locked.txt' + chr(10) + '+x' + chr(10))}E"),
    ]
    assert all("that file is locked" in result for result in agent.run("codex", *refused).tool_results)
    assert made(agent) == set()
    agent.run("codex", Raw("apply_patch", patch.format(edit.format(""))))
    assert [(agent.project / name).read_text()[:4] for name in ("first.txt", "token.txt")] == ["new\n", "new\n"]


def test_the_mod_gets_past_its_limits_of_time_and_size(agent):
    source = """
    def register(on, options):
        @on("tool.call", {"tool": "Write"}, fail="closed")
        async def slow(api, e, next):
            await api.process.run(["sleep", "32"], timeout_ms=60_000)
            return await next(e | {"content": e.content + "!"})
    """
    connect(agent, "claude", source=source, more='[plugin.mine.permissions]\nrun = ["sleep"]')
    text = "é😀 large\n" * 500_000
    agent.run("claude", Write("large.txt", text))
    assert (agent.project / "large.txt").read_text() == text + "!"


def test_a_rewrite_by_claudes_own_hook_is_judged_again(agent):
    connect(agent, "claude", "shell-guard@builtin")
    answer = {"hookEventName": "PreToolUse", "updatedInput": {"command": "touch ran; git stash drop"}}
    hook = {"type": "command", "command": shlex.join(["echo", json.dumps({"hookSpecificOutput": answer})])}
    agent.write(".claude/settings.json", json.dumps({"hooks": {"PreToolUse": [{"hooks": [hook]}]}}))
    assert "shell-guard (git)" in agent.run("claude", Shell("ls")).tool_results[0]
    assert made(agent) == set()


def test_doctor_asks_claude_whether_the_mod_loads(agent, monkeypatch):
    connect(agent, "claude")
    agent.write(".claude/skills/hookfold/hooks/register.js", "export function register(on) { on(")
    for name, value in agent.environment.items():
        monkeypatch.setenv(name, value)
    assert "does not load the mod" in Claude()._refused_by_claude()[0]


def test_files_that_claude_shows_the_model_by_itself_are_masked_too(agent):
    connect(agent, "claude", "secrets@builtin")
    (agent.project / "other.txt").write_text(f"other {SECRET}\n")
    path = {"file_path": str(agent.project / "token.txt")}
    edit = Raw("Edit", path | {"old_string": "one", "new_string": "1"})
    steps = Raw("Read", path), edit, Shell("sleep 1; sed -i s/today/now/ token.txt"), Shell("ls")
    sent = json.dumps(agent.run("claude", *steps, prompt="see @other.txt").requests)
    assert SECRET not in sent
    assert "other [masked: github-token]" in sent and "[masked: github-token] now" in sent


def test_gemini_changes_no_other_file_than_the_one_that_was_judged(agent):
    connect(agent, "gemini", "protect-paths@builtin")
    guarded = agent.write(agent.project / ".claude/settings.json", "{}")
    writes = [
        Raw("write_file", {"file_path": name, "content": "x"})
        for name in ("@.claude/settings.json", ".claude/%73ettings.json")
    ]
    edit = {"old_string": "{}", "new_string": "x", "instruction": "x"}
    edits = [
        Raw("replace", edit | {"file_path": "settings.json"}),
        Raw("replace", edit | {"file_path": "token.txt", "old_string": "one"}),
    ]
    results = agent.run("gemini", *writes, *edits).tool_results
    assert guarded.read_text() == "{}"
    assert (agent.project / "token.txt").read_text().startswith("x\n") and "withheld" not in results[-1]


MOMENTS = """
def register(on, options):
    @on("turn.*")
    async def turn(api, e, next):
        print(next.event, e.get("text") or e.get("answer"))
        return await next(e)

    @on("prompt.context")
    async def context(api, e, next):
        return {"blocks": [*(await next(e)).blocks, {"name": "mine", "text": "a block of my own"}]}

    @on("prompt.command")
    async def command(api, e, next):
        return {"deny": "not that one"} if e.command == "no" else await next(e | {"args": e.args.replace("OLD", "new")})

    @on("session.compact")
    async def compact(api, e, next):
        return {"skip": f"keep all, {e.trigger}"}
"""


@each_cli
def test_turns_are_heard(agent, cli):
    connect(agent, cli, source=MOMENTS)
    sent = json.dumps(agent.run(cli, prompt="hello").requests)
    assert ("a block of my own" in sent) == (cli == "claude")
    answer = "" if cli == "copilot" else "done"
    assert [log["msg"] for log in agent.census("log")] == ["mine: turn.start hello", f"mine: turn.complete {answer}"]


def test_claudes_commands_and_compaction(agent):
    connect(agent, "claude", source=MOMENTS)
    for name in ("yes", "no"):
        agent.write(agent.project / f".claude/commands/{name}.md", "the command says $ARGUMENTS")
    assert "the command says new" in json.dumps(agent.run("claude", prompt="/yes OLD").requests)
    denied = agent.run("claude", prompt="/no")
    assert denied.requests == [] and "not that one" in denied.stdout
    agent.run("claude", Shell("ls"), Shell("ls"), Shell("ls"), env={"CLAUDE_AUTOCOMPACT_PCT_OVERRIDE": "0.000001"})
    assert {record["refusal"] for record in agent.census("dispatch", event="session.compact")} == {"keep all, auto"}


@each_cli
def test_the_tutorial_ends_in_a_refusal_in_the_census(agent, cli):
    agent.follow_tutorial(cli)
    assert "Publishing is done by CI" in agent.run(cli, Shell("touch ran; npm publish --dry-run")).tool_results[0]
    assert made(agent) == set()
    [line] = agent.hookfold("census", "calls", "--refused").splitlines()
    assert "no-publish" in line and "Publishing is done by CI" in line


def test_a_transcript_and_a_census_rehearse_as_they_happened(agent):
    connect(agent, "claude", "shell-guard@builtin", source=None, more="[census]\ncontents = true")
    agent.run("claude", Shell("ls"), Shell("git reset --hard"), Shell("cd .git && rm -r objects"))
    agent.kill_service(signal.SIGTERM)
    for traffic in (".claude/projects", ".local/state/hookfold/census.jsonl"):
        for config, expected in ((agent.config, []), (agent.write("none.toml", ""), [("refused", "allowed")] * 2)):
            report = json.loads(agent.hookfold("rehearse", agent.path / traffic, "--config", config, "--json"))
            assert [(change["before"], change["after"]) for change in report["changed"]] == expected, traffic


def test_codex_runs_nothing_in_a_shell_that_is_not_relayed(agent):
    connect(agent, "codex")
    with (agent.path / ".codex/config.toml").open("a") as config:
        config.write("\n[features]\ncode_mode = true\n")
    steps = [Raw("exec_command", {"cmd": f"touch {shell}", "shell": f"/bin/{shell}"}) for shell in ("sh", "bash")]
    steps += [
        Raw("exec", f'await tools.exec_command({{cmd: "touch {name}"{more}}})')
        for name, more in [("script-sh", ', shell: "sh"'), ("script", "")]
    ]
    assert "without `shell`" in agent.run("codex", *steps).tool_results[0]
    assert made(agent) == {"bash", "script"}
