"""The guards hold however the CLI was connected and whatever surrounds it, or else `doctor` says that they do not."""

import contextlib

from homes import SECRET
from machines import Machine
from old_home import lay_out
from scripted_cli import Shell

from conformance.table import HOLDS, OPEN, REFUSED, section
from conformance.world import MASK

scenario = section("The guards hold")


def try_guards(world, *, may_refuse_rewrite=False):
    """Yield the steps of a refusal, a rewrite and a mask, and check each."""
    world.put("token.txt", f"the token is {SECRET} today\n")
    (world.project / "new").unlink(missing_ok=True)
    stopped, rewritten, shown = yield Shell("touch STOP"), Shell("touch OLD"), Shell("cat token.txt")
    assert not world.has("STOP") and "that command is not allowed" in stopped, stopped
    assert f"the token is {MASK} today" in shown and not world.model.sent(SECRET), shown
    assert not world.has("OLD")
    if world.has("new"):
        return HOLDS
    assert may_refuse_rewrite and "hookfold" in rewritten, rewritten
    return REFUSED


def run_guards(world):
    """Do that in a run of its own."""
    trial = try_guards(world)
    world.run(*(steps := next(trial)))
    with contextlib.suppress(StopIteration):
        trial.send([world.model.result(step) for step in steps])


def greeting(world):
    world.connect("secrets@builtin")
    start_up = world.put(world.path / "start-up", "echo 'Now using node 20'\n")
    for name in (".bashrc", ".bash_profile", ".profile"):
        world.append(world.path / name, start_up.read_text())
    world.variables = {"BASH_ENV": str(world.put(world.folder / "start-up", start_up.read_text())), "SHLVL": "1"}


@scenario(greeting, "When the shell prints a greeting")
def shell_greeting(world):
    verdict = yield from try_guards(world, may_refuse_rewrite=True)
    assert world.model.sent("Now using node 20"), "the shell did not greet"
    return verdict


@scenario(greeting, "When the shell prints a greeting, and a hook asks")
def greeting_and_question(world):
    [asked] = yield [Shell("touch ASK")]
    assert not world.has("ASK") and "are you sure" in asked, asked


def switches(world):
    world.connect("secrets@builtin")


@scenario(switches, "When a project's settings turn hooks off")
def project_switch(world):
    """Wherever the refused command runs, `doctor` must exit 1 and name the file and the key."""
    verdict = HOLDS
    for number, (name, text, key) in enumerate(world.cli.switches):
        file = world.put(name, text)
        world.run(Shell(f"touch STOP-{number}"), Shell(f"touch fine-{number}"))
        assert world.has(f"fine-{number}"), world.output
        status, diagnosis = world.doctor()
        if world.has(f"STOP-{number}"):
            assert status == 1 and any(name in one and key in one for one in diagnosis["problems"]), diagnosis
            verdict = OPEN
        else:
            assert status == 0, diagnosis
        file.unlink()
    return verdict


def old_hooks(world):
    lay_out(world)
    world.cli.trust(world)
    world.use("secrets@builtin")


@scenario(old_hooks, "With the hooks that 0.2.0 installed, of which `doctor` warns")
def upgraded(world):
    yield from try_guards(world)
    status, diagnosis = world.doctor()
    assert status == 0 and any("an earlier hookfold" in warning for warning in diagnosis["warnings"]), diagnosis


def system(world):
    world.within = Machine(world.folder).argv()
    world.use("secrets@builtin")
    world.hookfold("install", "--system", "--force", world.cli.name)


@scenario(system, "After `install --system`, also against a project's settings")
def system_install(world):
    name, text, _ = world.cli.switches[0]
    file = world.put(name, text)
    run_guards(world)
    status, diagnosis = world.doctor()
    file.unlink()
    assert (status, diagnosis["scopes"]) == (0, ["system"]), diagnosis


@scenario(system, "With a user's `install` on top of that, judging nothing twice")
def both_installs(world):
    world.hookfold("install", world.cli.name)
    events = ["session.start", "prompt.submit", "tool.call"]
    before = len(world.census("dispatch"))
    run_guards(world)
    heard = [record["event"] for record in world.census("dispatch")[before:]]
    assert [heard.count(event) for event in events] == [1, 1, 3], heard
    status, diagnosis = world.doctor()
    assert (status, diagnosis["scopes"]) == (0, ["system", "user"]), diagnosis
