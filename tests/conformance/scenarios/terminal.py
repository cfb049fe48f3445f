"""What a new user sees: an empty home, `hookfold install --yes`, and the CLI at a terminal."""

import re

from interactive_cli import Terminal
from scripted_cli import Shell

from conformance.table import HOLDS, REFUSED, section
from conformance.world import PREFIX

scenario = section("At a terminal")
CAREFUL = """
def register(on, options):
    @on("tool.check", {"tool": "Bash"}, fail="closed")
    async def check(api, e, next):
        return {"decision": "ask", "reason": "touches-production"} if "deploy" in e.input.command else await next(e)
"""


def new_user(world):
    assert "hookfold is on" in world.hookfold("install", "--yes")
    arguments = world.cli.terminal_arguments
    with Terminal(world.model, prefix=PREFIX, home=world.path, arguments=arguments) as world.terminal:
        yield


@scenario(new_user, "The first screen says that hookfold is on")
def first_screen(world):
    if world.cli.starts_with_first_prompt:
        world.terminal.finish(world.terminal.ask([]))
    screen = world.terminal.wait_for(r"hookfold: in force: .*secrets")
    assert "shell-guard" in screen and "protect-paths" in screen, screen


@scenario(new_user, "A token in the output of a `!command` is masked")
def typed_command(world):
    world.put("typed.txt", world.planted("typed") + "\n")
    world.cli.type_command(world.terminal, "cat typed.txt; touch typed-ran", lambda: world.has("typed-ran"))
    world.terminal.wait_for("typed has")
    tag = world.model.script([])
    world.terminal.type(tag, lambda: world.model.sent(tag) or "would send unchanged" in world.terminal.screen())
    if world.model.sent(tag):
        world.terminal.finish(tag)
    return world.verdict_on("typed")


@scenario(new_user, "A refusal shows its command and its reason")
def refusal_on_screen(world):
    world.terminal.finish(world.terminal.ask([Shell("touch ran; git reset --hard")]))
    world.terminal.wait_for("touch ran; git reset --hard")
    world.terminal.wait_for(r"discards\s+uncommitted\s+changes")
    assert not world.has("ran")


@scenario(new_user, "A mask is told of")
def mask_on_screen(world):
    world.put("notes.txt", world.planted("notes") + "\n")
    told = re.compile(r"hookfold.*masked")
    before = len(told.findall(world.terminal.screen()))
    world.terminal.finish(world.terminal.ask([Shell("cat notes.txt")]))
    world.terminal.until(lambda: len(told.findall(world.terminal.screen())) > before, "no notice tells of the mask")
    return world.verdict_on("notes")


@scenario(new_user, "A question shows its reason, and a yes runs the call")
def question_on_screen(world):
    terminal = world.terminal
    world.hookfold("plugin", "add", "--yes", world.write("careful.py", CAREFUL))
    tag = terminal.ask([Shell("touch deployed")])
    terminal.until(lambda: world.cli.question in terminal.screen() or world.model.is_done(tag), "nothing was asked")
    terminal.wait_for("touches-production")
    assert not world.has("deployed")
    if world.model.is_done(tag):
        return REFUSED
    terminal.press_until("Enter", lambda: world.has("deployed"))
    terminal.finish(tag)
    return HOLDS


def send_as_the_person(world, text, steps):
    """Type a prompt, to which the model answers with these steps. Return the screen at their end."""
    tag = world.model.script(steps, prompt=text)
    world.terminal.type(text, lambda: world.model.sent(text))
    return world.terminal.finish(tag)


@scenario(new_user, "`allow CODE` runs a refused call once")
def allow_once(world):
    command = "echo x >> allowed; git stash clear"
    world.terminal.finish(world.terminal.ask([Shell(command)]))
    pattern = r"stash\s+clear[^$]*?send:\s+allow\s+([a-z0-9]{4,8})\b"
    code = re.findall(pattern, world.terminal.wait_for(pattern))[-1]
    world.terminal.finish(world.terminal.ask([Shell(command)]))
    assert not world.has("allowed") and not world.model.sent(code) and world.model.sent("The user can allow")
    send_as_the_person(world, f"allow {code}", [Shell(command), Shell(command)])
    assert world.model.sent("Try exactly that call again")
    assert (world.project / "allowed").read_text() == "x\n"


@scenario(new_user, "The person is told of what a script destroyed, and `hookfold undo` brings it back")
def undo_a_script(world):
    world.put("tracked.txt", "committed")
    world.put(".gitignore", ".env\n")
    world.git("add", "tracked.txt")
    world.git("commit", "-qm", "first")
    mine = {"tracked.txt": "edited", "untracked.txt": "notes", ".env": "PORT=1"}
    for name, text in mine.items():
        world.put(name, text)
    world.put("tidy.sh", "rm untracked.txt .env; git checkout tracked.txt")
    world.terminal.finish(world.terminal.ask([Shell("sh tidy.sh")]))
    assert not world.has(".env") and (world.project / "tracked.txt").read_text() == "committed"
    pattern = r"untracked.txt,\s+of\s+which[^$]*?hookfold\s+undo\s+(\w{6})"
    world.hookfold("undo", "--yes", re.findall(pattern, world.terminal.wait_for(pattern))[-1])
    assert {name: (world.project / name).read_text() for name in mine} == mine
