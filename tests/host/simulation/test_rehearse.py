import json
from pathlib import Path

import pytest
from click.testing import CliRunner
from homes import SECRET
from support import SHARED, needs_shared_data

from hookfold.host.cli import main
from hookfold.host.testing import open_kit

TRANSCRIPT = Path(__file__).with_name("claude-transcript.jsonl")
GUARD = "shell-guard@builtin"


def cli(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def rehearsed(*arguments):
    return json.loads(cli("rehearse", *arguments, "--json").stdout)


def changes(report):
    return [(change["before"], change["after"], change["plugin"]) for change in report["changed"]]


def events(lab, *commands, **more):
    lines = [{"event": "tool.call", "input": {"tool": "Bash", "command": command}, **more} for command in commands]
    return lab.write("events.jsonl", "".join(f"{json.dumps(line)}\n" for line in lines))


@pytest.mark.slow
@needs_shared_data
def test_it_lists_exactly_the_calls_that_call_tool_refuses(lab):
    lines = (SHARED / "data/shell-commands.jsonl").read_bytes().splitlines()[::12]
    (traffic := lab.folder / "slice.jsonl").write_bytes(b"\n".join(lines))
    with open_kit(GUARD, cwd=lab.project) as kit:
        refused = [at for at, line in enumerate(lines, 1) if "deny" in kit.call_tool(json.loads(line)["input"]).result]
    report = rehearsed(traffic, "--plugin", GUARD, "--root", lab.project)
    assert refused
    assert (report["events"], [change["line"] for change in report["changed"]]) == (len(lines), refused)


def test_a_transcript_gives_its_root_its_folders_its_results_and_its_refusals(lab):
    body = """
    if e.command.startswith("git"):
        return {"deny": f"{next.root} {next.cwd} {(await next(e)).result[:13]}"}
    return await next(e)
    """
    report = rehearsed(TRANSCRIPT, "--plugin", lab.hook("p", body, on='"tool.call", {"tool": "Bash"}'))
    assert changes(report) == [("allowed", "refused", "p"), *[("refused", "allowed", None)] * 2]
    reasons = [change["reason"] for change in report["changed"]]
    assert reasons == ["/home/ada/project /home/ada/project/sub Exit code 128", "json says no", "sure?"]


@pytest.mark.parametrize("rewrite", ["'masked'", "r.result + '!'"])
def test_a_recorded_rewrite_of_a_result_changes_only_when_its_plugin_is_gone(lab, rewrite):
    lab.hook("masker", f"r = await next(e)\nreturn r | {{'result': {rewrite}}}")
    config = lab.write("old.toml", '[plugins]\nuser = ["plugins/masker"]\n[census]\ncontents = true')
    traffic = lab.write("t.jsonl", '{"event": "tool.call", "input": {"tool": "Bash"}, "core": {"result": "raw"}}')
    cli("run", traffic, "--config", config, "--census", lab.census)
    assert rehearsed(lab.census, "--config", config)["changed"] == []
    (change,) = rehearsed(lab.census, "--config", lab.write("new.toml", ""))["changed"]
    assert (change["before"], change["after"], change["plugin"]) == ("rewritten", "allowed", "masker")


@pytest.mark.slow
def test_a_rotated_census_is_compared_with_what_it_recorded_and_needs_contents(lab):
    traffic = events(lab, "ls", "git reset --hard", "$X")
    config = lab.write("old.toml", f'[plugins]\nuser = ["{GUARD}"]\n[census]\ncontents = true')
    cli("run", traffic, "--config", config, "--census", lab.folder / "census.jsonl.1")
    lab.census.touch()
    assert changes(rehearsed(lab.census, "--config", config)) == []
    report = rehearsed(lab.census, "--config", lab.write("new.toml", ""))
    assert (report["events"], changes(report)) == (3, [("refused", "allowed", "shell-guard")] * 2)
    assert "asks for approval" in report["changed"][1]["reason"]
    cli("run", traffic, "--plugin", GUARD, "--census", bare := lab.folder / "bare.jsonl")
    done = cli("rehearse", bare, "--config", config)
    assert (done.exit_code, "a census without contents" in done.stderr) == (1, True)


def test_events_start_in_order_after_session_start_and_are_compared_with_the_old_configuration(lab):
    source = """
    heard = []
    def register(on, options):
        @on("session.start")
        async def start(api, e, next):
            heard.append("start")
            return await next(e)
        @on("tool.call")
        async def call(api, e, next):
            heard.append(e.command)
            return await next({**e, "command": "x"} if e.command == str(len(heard)) else e)
    """
    old = lab.write("old.toml", f'[plugins]\nuser = ["{lab.plugin("p", source)}"]')
    report = rehearsed(events(lab, *map(str, range(2, 202))), "--config", lab.write("new.toml", ""), "--against", old)
    assert changes(report) == [("rewritten", "allowed", "p")] * 200


def test_a_swallowed_program_and_a_damaged_line_are_counted_and_text_stays_text(lab):
    body = f"""
    if e.command != "run":
        return {{"deny": e.command}}
    try:
        await api.process.run(["touch", "{lab.marker}"])
    except Exception:
        pass
    return await next(e)
    """
    plugin, traffic = lab.hook("p", body, manifest='[permissions]\nrun = ["touch"]'), events(lab, "run", "\x1b[2J[red]")
    traffic.write_text("{oops\n" + traffic.read_text())
    done = cli("rehearse", traffic, "--plugin", plugin)
    assert (done.exit_code, lab.marker.exists(), "\x1b" in done.stdout, "[red]" in done.stdout) == (
        1,
        False,
        False,
        True,
    )
    assert "Damaged: 1 line" in done.stdout
    assert "2 events: 1 now refused, 0 now let through, 0 now rewritten, 0 unchanged, 1 not rehearsed" in done.stdout
    assert (rehearsed(traffic, "--plugin", plugin, "--real-api")["not_rehearsed"], lab.marker.exists()) == (0, True)


def test_traffic_with_nothing_to_judge_is_no_pass(lab):
    for text in ("", '{"type": "summary"}\n', '{"type": "of no CLI"}\n'):
        done = cli("rehearse", lab.write("traffic.jsonl", text), "--plugin", GUARD)
        assert (done.exit_code, "nothing was rehearsed" in done.stderr) == (1, True)


def test_against_takes_a_managed_file_and_the_report_holds_no_secret(lab):
    traffic = events(lab, "git reset --hard", f"npm publish --token {SECRET}")
    old = lab.write("old.toml", f'[plugins]\nappend = ["{GUARD}"]\n[plugin.shell-guard.options]\noff = ["publish"]')
    lab.write("echo.py", "def register(on, options):\n    on('tool.call', lambda api, e, next: {'deny': e.command})")
    new = lab.write("new.toml", '[plugins]\nappend = ["echo.py"]')
    assert changes(rehearsed(traffic, "--managed", new, "--against", old)) == [("allowed", "refused", "echo")]
    for form in ([], ["--json"]):
        shown = cli("rehearse", traffic, "--managed", new, *form).stdout
        assert "[masked: github-token]" in shown and SECRET not in shown


def test_codexs_scripts_are_read_and_a_patch_is_let_through_only_whole(lab):
    patch = "*** Begin Patch\n*** Add File: free\n+x\n*** Add File: locked\n+x\n*** End Patch"
    ran = {
        "type": "CommandExecution",
        "id": "inner",
        "command": ["bash", "-c", "git reset --hard"],
        "status": "completed",
    }
    payloads = [
        ("session_meta", {"id": "s", "cwd": str(lab.project)}),
        ("response_item", {"type": "custom_tool_call", "call_id": "1", "name": "apply_patch", "input": patch}),
        (
            "response_item",
            {"type": "custom_tool_call_output", "call_id": "1", "output": "Command blocked by PreToolUse hook: no"},
        ),
        ("response_item", {"type": "custom_tool_call", "call_id": "2", "name": "exec", "input": "a script"}),
        ("event_msg", {"type": "item_completed", "item": ran}),
    ]
    lines = [json.dumps({"timestamp": "", "type": kind, "payload": payload}) for kind, payload in payloads]
    session = lab.write("rollout.jsonl", "\n".join(lines))
    locking = lab.write("c.toml", 'rule = [{ write = "locked", deny = "No." }]')
    assert changes(rehearsed(session, "--config", locking)) == []
    assert changes(rehearsed(session, "--plugin", GUARD)) == [
        *[("refused", "allowed", None)] * 2,
        ("allowed", "refused", "shell-guard"),
    ]
