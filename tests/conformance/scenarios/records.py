"""The census says of each call what its marker file shows, and `rehearse` reads the CLI's own record of the same."""

import json
import re

from interactive_cli import Terminal
from scripted_cli import Shell, Write

from conformance.table import section
from conformance.world import PREFIX

scenario = section("The record is true")
INTERRUPTED = "(?i)interrupted|cancell?ed|aborted"
LONG = "touch began; sleep 60"


def verdicts(world):
    """Return the verdict of each call, and who refused it, by its summary."""
    calls = map(json.loads, world.hookfold("census", "calls", "--json").splitlines())
    return {call["summary"]: (call["verdict"], call["by"]) for call in calls}


def endings(world):
    world.connect()
    world.cli.own_rules(world)


@scenario(endings, "Of calls that ran, failed, were refused, or that the CLI's own rules stopped")
def verdicts_headless(world):
    expected = {
        "touch fine": ("ran", None),
        "touch failing; exit 3": ("ran", None),
        "touch STOP": ("refused", "mine"),
        "touch ASK": ("refused", "mine"),
        "touch ALONE": ("refused", "mine"),
    }
    yield [*map(Shell, expected), Shell("mkdir OLD-own"), Shell("touch OLD"), Write("locked.txt", "x\n")]
    assert {path.name for path in world.project.iterdir()} == {".git", "fine", "failing", "new"}
    expected["mkdir new-own"] = "declined", None
    expected |= {"touch new": ("ran", None), str(world.project / "locked.txt"): ("refused", "mine")}
    ran = [record["summary"] for record in world.census("dispatch", event="tool.call", core_ran=True)]
    assert ran == [summary for summary, (verdict, _) in expected.items() if verdict == "ran"]
    assert verdicts(world) == expected, verdicts(world)
    assert "mine:tool.call held: 3\n" in world.hookfold("census", "check", "--strict", "--expect", "mine:tool.call")
    [session] = map(json.loads, world.hookfold("census", "sessions", "--json").splitlines())
    about = session["cli"], session["project"], session["calls"], session["refused"]
    assert about == (world.cli.name, str(world.project), 8, 4), session


@scenario(endings, "`rehearse` reads the CLI's session files")
def rehearse_sessions(world):
    yield []
    rules = '[[rule]]\ncommand = "touch {fine,STOP,ASK,ALONE}"\ndeny = "No."\n'
    config = world.put(world.folder / "new.toml", rules)
    done = world.command("rehearse", world.path / world.cli.sessions, "--config", config, "--json")
    assert done.returncode == 0, done.stdout + done.stderr
    report = json.loads(done.stdout)
    changed = [(change["before"], change["after"]) for change in report["changed"]]
    assert (report["events"], report["unknown"]) == (9, 0), report
    assert (changed[0], changed[-1]) == (("allowed", "refused"), ("refused", "allowed")), report


def at_a_terminal(world):
    endings(world)
    with Terminal(world.model, prefix=PREFIX, home=world.path, arguments=world.cli.asking_arguments) as world.terminal:
        yield


@scenario(at_a_terminal, "Of a call that the person declined, and of one that they interrupted")
def verdicts_at_a_terminal(world):
    terminal, question = world.terminal, world.cli.question
    terminal.ask([Shell("mkfifo declined")])
    terminal.wait_for(question)
    terminal.press_until("Escape", lambda: question not in terminal.screen())
    terminal.ask([Shell(LONG)])
    terminal.until(lambda: world.has("began"), "the command did not begin")
    interruptions = len(re.findall(INTERRUPTED, terminal.screen()))
    terminal.press_until(
        world.cli.interrupt_key, lambda: len(re.findall(INTERRUPTED, terminal.screen())) > interruptions
    )
    terminal.finish(terminal.ask([]))
    found = verdicts(world)
    assert not world.has("declined") and found["mkfifo declined"] == ("declined", None), found
    assert found[LONG][0] in ("ran", "unknown"), found
