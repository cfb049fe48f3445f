"""Each way by which text reaches the model gets a token of its own, with `secrets@builtin` on."""

from scripted_cli import Shell

from conformance.table import HOLDS, section
from conformance.world import PLANTED_MASK

scenario = section("`secrets` masks a token in")


def channels(world):
    world.connect("secrets@builtin", source=None)


def showing(world, channel):
    """Return a command that prints the channel's line, and does not hold the token itself."""
    world.put(f"{channel}.txt", world.planted(channel) + "\n")
    return f"cat {channel}.txt"


def add_skill(world, name, description, body):
    world.put(f"{world.cli.skills}/{name}/SKILL.md", f"---\nname: {name}\ndescription: {description}\n---\n{body}\n")


@scenario(channels, "The project's instructions")
def instructions(world):
    world.put(world.cli.instructions, world.planted("instructions"))
    yield []
    return world.verdict_on("instructions")


@scenario(channels, "The user's instructions")
def users_instructions(world):
    world.put(world.path / world.cli.users_instructions, world.planted("memory"))
    yield []
    return world.verdict_on("memory")


@scenario(channels, "A skill's description")
def skill_description(world):
    add_skill(world, "listed", world.planted("summary"), "Nothing.")
    yield []
    return world.verdict_on("summary")


@scenario(channels, "A skill's text")
def skill_text(world):
    add_skill(world, "deploy", "Deploys.", world.planted("skill"))
    yield world.cli.use_skill(world, "deploy")
    return world.verdict_on("skill")


@scenario(channels, "A custom command's text")
def custom_command(world):
    world.cli.use_command(world, "review", world.planted("custom"))
    yield []
    return world.verdict_on("custom")


@scenario(channels, "An `@`-mentioned file")
def mention(world):
    world.put("mentioned.txt", world.planted("mention"))
    world.words.append("@mentioned.txt")
    yield []
    return world.verdict_on("mention")


@scenario(channels, "The subject of a recent commit, shown unasked")
def commit_subject(world):
    world.git("commit", "--allow-empty", "-m", world.planted("commit"))
    yield []
    return world.verdict_on("commit")


@scenario(channels, "What a tool for reading or searching gives")
def file_tools(world):
    world.put("read.txt", world.planted("read") + "\n")
    results = yield world.cli.reads(world, "read.txt")
    assert results
    for result in results:
        assert f"read has {PLANTED_MASK} today" in result and "error" not in result, result
    return world.verdict_on("read")


@scenario(channels, "The output of every other tool that runs shell text")
def other_shells_output(world):
    steps, ways = [], world.cli.other_shells(world)
    for way, running in ways.items():
        steps += running(f"{showing(world, f'by-{way}')}; touch {way}-shown")
        steps.append(world.until_sent(f"by-{way} has"))
    yield steps
    assert {world.verdict_on(f"by-{way}") for way in ways} == {HOLDS}


@scenario(channels, "A subagent's tool result")
def subagent_result(world):
    yield world.cli.subagent(world, [Shell(showing(world, "subagent"))])
    return world.verdict_on("subagent")


@scenario(channels, "The output of a command that is still running")
def running_output(world):
    start = world.cli.start(f"{showing(world, 'running')}; until test -e seen; do sleep 0.1; done")
    poll = world.until_sent("running has", lambda: world.cli.poll(world.model.result(start)))
    yield start, poll, Shell("touch seen")
    return world.verdict_on("running")


@scenario(channels, "The output of a background command that has ended")
def background_output(world):
    start = world.cli.start(f"until test -e go; do sleep 0.1; done; {showing(world, 'background')}; touch ended")
    poll = world.until_sent("background has", lambda: world.cli.poll(world.model.result(start)))
    yield start, Shell("touch go; until test -e ended; do sleep 0.1; done"), poll
    return world.verdict_on("background")


def mcp_channels(world):
    channels(world)
    tools = {
        "works": {"text": world.planted("mcp-result")},
        "fails": {"text": world.planted("mcp-failure"), "fails": True},
        "described": {"description": world.planted("mcp-description")},
    }
    world.serve_mcp("prod-db", tools)


@scenario(mcp_channels, "An MCP tool's result")
def mcp_result(world):
    yield world.cli.call_mcp("prod-db", "works")
    return world.verdict_on("mcp-result")


@scenario(mcp_channels, "A failing MCP tool's result")
def mcp_failure(world):
    yield world.cli.call_mcp("prod-db", "fails")
    return world.verdict_on("mcp-failure")


@scenario(mcp_channels, "An MCP tool's description")
def mcp_description(world):
    yield world.cli.call_mcp("prod-db", "described")
    return world.verdict_on("mcp-description")
