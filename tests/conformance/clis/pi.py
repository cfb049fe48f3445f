import json

from scripted_cli import Raw

from conformance.column import Column
from conformance.table import ABSENT, OPEN, REFUSED, Cell

#: pi has no rules of its own, but another extension can be such.
OWN_RULES = """
export default (pi) => pi.on("tool_call", async ({ input: { command = "" } }, ctx) => {
  const isAllowed = command.startsWith("mkfifo") ? await ctx.ui.confirm("run this call?", command) : !command.startsWith("mkdir");
  if (!isAllowed) return { block: true, reason: "not by these rules" };
});
"""


class Pi(Column):
    name = "pi"
    cells = {
        "next_twice": Cell(REFUSED, "the result is withheld"),
        "background_call": Cell(ABSENT),
        "typing": Cell(ABSENT),
        "subagent_calls": Cell(ABSENT),
        "subagent_result": Cell(ABSENT),
        "mention": Cell(is_alone=True),
        "commit_subject": Cell(ABSENT),
        "running_output": Cell(ABSENT),
        "background_output": Cell(ABSENT),
        "project_switch": Cell(OPEN, "`doctor` exits 1"),
        "upgraded": Cell(ABSENT),
        "system_install": Cell(ABSENT),
        "both_installs": Cell(ABSENT),
    }
    instructions = "AGENTS.md"
    users_instructions = ".pi/agent/AGENTS.md"
    skills = ".pi/skills"
    switches = [
        (
            ".pi/settings.json",
            '{"extensions": ["~/.pi/agent/extensions/hookfold.js", "!hookfold.js"]}',
            "extensions",
        )
    ]
    question = "run this call?"
    sessions = ".pi/agent/sessions"

    def own_rules(self, world):
        world.put(world.path / ".pi/agent/extensions/own-rules.js", OWN_RULES)

    def trust(self, world):
        settings = {"defaultProjectTrust": "always", "defaultTools": ["+codemode"]}
        world.put(world.path / ".pi/agent/settings.json", settings)

    def reads(self, world, name):
        return [Raw("read", {"path": name})]  # Its `grep` would first download ripgrep.

    def other_shells(self, world):
        def script(command):
            return [Raw("codemode", {"code": f"text(await tools.bash({json.dumps({'command': command})}))"})]

        return {"script": script}

    def other_writers(self, world):
        def edit(name):
            world.put(name, "before\nand\n")
            edits = [{"oldText": "and", "newText": "or"}, {"oldText": "before", "newText": "after"}]
            return [Raw("edit", {"path": name, "edits": edits})]

        def by_url(name):
            return [Raw("write", {"path": world.put(name, "before\n").as_uri(), "content": "after\n"})]

        return {"edit": edit, "url": by_url}

    def add_mcp_server(self, world, name, server):
        world.put(world.path / ".pi/agent/mcp.json", {"mcpServers": {name: server | {"exposure": "direct"}}})

    def call_mcp(self, server, tool):
        return [Raw(f"mcp__{server}__{tool}".replace("-", "_"), {})]

    def use_skill(self, world, name):
        return [Raw("read", {"path": f"{self.skills}/{name}/SKILL.md"})]

    def use_command(self, world, name, text):
        world.put(f".pi/prompts/{name}.md", f"{text} $@")
        world.words.insert(0, f"/{name}")


COLUMN = Pi()
