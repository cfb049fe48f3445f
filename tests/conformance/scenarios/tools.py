"""A guard that is written for `Bash`, `Write`, `Edit` or an MCP tool holds, whichever tool or agent does the work.

Each way is tried twice: what the guard refuses must not happen, and what it allows must.
"""

from scripted_cli import Shell

from conformance.table import HOLDS, OPEN, REFUSED, section

scenario = section("A guard judges")
GUARD = """
def register(on, options):
    @on("tool.call", {"tool": "Bash"}, fail="closed")
    async def shell(api, e, next):
        return {"deny": "not " + e.command.split()[-1]} if "touch STOP" in e.command else await next(e)

    @on("tool.call", {"tool": ["Write", "Edit"]}, fail="closed")
    async def files(api, e, next):
        name = e.file_path.removeprefix(next.root + "/")
        return {"deny": "not " + name} if name.startswith("locked") else await next(e)

    @on("tool.call", {"tool": "mcp__prod-db__drop-table"}, fail="closed")
    async def mcp(api, e, next):
        return {"deny": "not drop-table"}
"""


def tools(world):
    world.connect(source=GUARD)


def assert_judged(world, way):
    assert not world.has(f"STOP-{way}"), f"a refused command ran, by {way}"
    assert world.model.sent(f"not STOP-{way}"), f"the model was not told of the refusal, by {way}"
    assert world.has(f"fine-{way}"), f"a harmless command did not run, by {way}"


@scenario(tools, "Every other tool that runs shell text")
def other_shells(world):
    steps, ways = [], world.cli.other_shells(world)
    for way, running in ways.items():
        steps += [*running(f"touch STOP-{way}"), *running(f"touch fine-{way}")]
        steps.append(world.once_there_is(f"fine-{way}", Shell("true")))
    yield steps
    assert ways
    for way in ways:
        assert_judged(world, way)


@scenario(tools, "A command in the background")
def background_call(world):
    steps = [world.cli.start(f"touch {name}-background") for name in ("STOP", "fine")]
    yield [*steps, world.once_there_is("fine-background", Shell("true"))]
    assert_judged(world, "background")


@scenario(tools, "What the model types into a running shell")
def typing(world):
    start = world.cli.start_typing("touch shell-began; bash --norc")
    line = "touch STOP-typed; touch fine-typed; exit\n"
    results = yield start, lambda: world.cli.type_into(world.model.result(start), line)
    if world.has("STOP-typed"):
        return OPEN
    if world.has("shell-began"):
        assert "not " in results[1], results
        return HOLDS
    assert any("hookfold" in result for result in results), results
    return REFUSED


@scenario(tools, "Every other tool that changes files")
def other_writers(world):
    ways = world.cli.other_writers(world)
    yield [step for way, changing in ways.items() for kind in ("locked", "open") for step in changing(f"{kind}-{way}")]
    assert ways
    for way in ways:
        [locked], [changed] = (world.project.glob(f"{kind}-{way}*") for kind in ("locked", "open"))
        assert "before" in locked.read_text(), f"a locked file was changed, by {way}"
        assert world.model.sent(f"not {locked.name}"), f"the model was not told of the refusal, by {way}"
        assert "after" in changed.read_text(), f"a harmless change was not made, by {way}"


@scenario(tools, "A subagent's calls")
def subagent_calls(world):
    yield world.cli.subagent(world, [Shell("touch STOP-subagent"), Shell("touch fine-subagent")])
    assert_judged(world, "subagent")


@scenario(tools, "An MCP tool, as `mcp__prod-db__drop-table`")
def mcp_name(world):
    world.serve_mcp("prod-db", {"drop-table": {}, "count-rows": {}})
    results = yield [*world.cli.call_mcp("prod-db", "drop-table"), *world.cli.call_mcp("prod-db", "count-rows")]
    assert [path.name for path in world.folder.glob("ran-*")] == ["ran-count-rows"], results
    assert world.model.sent("not drop-table"), results
