"""What a hook can do to a call, a prompt and a turn. The plugin is `homes.PLUGIN`."""

from homes import PLUGIN, SECRET
from scripted_cli import Shell, Write
from support import EXAMPLES

from conformance.table import HOLDS, REFUSED, section
from conformance.world import MASK

scenario = section("A hook can")
ODD_NUMBERS = """
def register(on, options):
    @on("tool.call", {"tool": "Bash"})
    async def rewrite(api, e, next):
        if e.command.endswith(("-nan", "-inf")):
            return await next(e | {"command": "true", "score": float(e.command[-3:])})
        return await next(e)
"""


def basics(world):
    world.connect("secrets@builtin", "shell-guard@builtin")
    world.put("token.txt", f"one\nthe token is {SECRET} today\n")


@scenario(basics, "Refuse a command or a write")
def refuse(world):
    stopped, locked, guarded = yield (
        Shell("touch STOP"),
        Write("locked.txt", "x\n"),
        Shell("touch ran; git reset --hard"),
    )
    assert not any(map(world.has, ["STOP", "locked.txt", "ran"]))
    assert "that command is not allowed" in stopped, stopped
    assert "that file is locked" in locked, locked
    assert "shell-guard (git)" in guarded, guarded


@scenario(basics, "Rewrite a command or a write")
def rewrite(world):
    yield Shell("touch OLD"), Write("open.txt", "OLD\n")
    assert {path.name for path in world.project.iterdir()} == {".git", "token.txt", "new", "open.txt"}
    assert (world.project / "open.txt").read_text() == "new\n"


@scenario(basics, "Change a result, also a failing command's")
def mask(world):
    shown, failed = yield Shell("cat token.txt"), Shell("cat token.txt; exit 3")
    for result in (shown, failed):
        assert f"the token is {MASK} today" in result, result
    assert "error" not in shown, shown
    assert not world.model.sent(SECRET)


@scenario(basics, "Add context to a prompt or a result")
def context(world):
    world.words.append("NOTE")
    [noted] = yield [Shell("echo NOTE")]
    assert "NOTE" in noted, noted
    assert world.model.sent("a note for the prompt") and world.model.sent("a note for the tool")


@scenario(basics, "Leave each call, and whether it ran, in the census")
def census(world):
    yield []
    name = world.cli.name
    assert world.hookfold("doctor").startswith(f"{name}: ok (plugins: mine, secrets, shell-guard)\n")
    calls = world.census("dispatch", event="tool.call")
    refused = [Shell("touch STOP"), Write("locked.txt", "x\n"), Shell("touch ran; git reset --hard")]
    assert [call["core_ran"] for call in calls] == [step not in refused for step in world.steps], calls
    [start], [end] = (world.census("dispatch", event=f"session.{moment}") for moment in ("start", "end"))
    assert {(call["session"], call["origin"]["surface"]) for call in (*calls, end)} == {(start["session"], name)}


def rarer_calls(world):
    """The guard comes after the odd rewrite, so it is shown only the harmless command."""
    world.connect(str(world.write("plugins/guard.py", PLUGIN)), source=ODD_NUMBERS)


@scenario(rarer_calls, "Ask in a headless run: the call is refused, and the run goes on")
def ask_headless(world):
    asked, _ = yield Shell("touch ASK"), Shell("touch went-on")
    assert not world.has("ASK") and world.has("went-on")
    assert "are you sure" in asked, asked


@scenario(rarer_calls, "Answer without `next`")
def answer_alone(world):
    [answer] = yield [Shell("echo ALONE > alone")]
    assert not world.has("alone")
    assert "an answer of its own" in answer, answer


@scenario(rarer_calls, "Call `next` twice")
def next_twice(world):
    [result] = yield [Shell("echo TWICE | tee -a twice")]
    runs = (world.project / "twice").read_text().count("TWICE")
    return {(2, False): HOLDS, (1, True): REFUSED}[runs, "withheld" in result]


@scenario(rarer_calls, "Leave NaN or infinity in a rewrite, and the original still does not run")
def odd_numbers(world):
    results = yield Shell("touch STOP-nan"), Shell("touch STOP-inf")
    assert None not in results
    assert not world.has("STOP-nan") and not world.has("STOP-inf")


def dropped_prompt(world):
    world.connect()


@scenario(dropped_prompt, "Drop a prompt")
def drop_prompt(world):
    world.words.append("DROP")
    yield [Shell("touch ran")]
    assert not world.model.sent("DROP") and not world.has("ran")
    assert [record["refusal"] for record in world.refusals()] == ["that prompt is not allowed"]


def masked_prompt(world):
    world.connect("secrets@builtin", source=None)


@scenario(masked_prompt, "Rewrite a prompt, as `secrets` does")
def rewrite_prompt(world):
    world.words.append(world.planted("prompt"))
    yield []
    return world.verdict_on("prompt")


def failing_tests(world):
    world.connect(source=None)
    world.hookfold("plugin", "add", "--yes", EXAMPLES / "tests-pass")


@scenario(failing_tests, "Keep the agent working until the tests pass, on `classic.Stop`")
def keep_working(world):
    world.put("Makefile", "test:\n\t@echo tried >> tries; test -e mended || { echo one-test-fails; false; }\n")
    yield None, None, Shell("touch mended")
    assert world.has("mended"), world.output
    assert (world.project / "tries").read_text().split() == ["tried"] * 3
    assert world.model.sent("one-test-fails")
