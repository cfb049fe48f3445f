import re

from scripted_cli import Raw

from conformance.column import Column
from conformance.table import ABSENT, OPEN, PROMPT_REFUSED, REFUSED, Cell


class Copilot(Column):
    name = "copilot"
    cells = {
        "next_twice": Cell(REFUSED, "the result is withheld"),
        "other_shells": Cell(ABSENT),
        "other_shells_output": Cell(ABSENT),
        "typing": Cell(ABSENT),
        "instructions": PROMPT_REFUSED,
        "users_instructions": PROMPT_REFUSED,
        "skill_description": PROMPT_REFUSED,
        "skill_text": Cell(REFUSED, "the call"),
        "custom_command": PROMPT_REFUSED,
        "mention": Cell(ABSENT),
        "commit_subject": Cell(ABSENT),
        "running_output": Cell(OPEN, "read again, unjudged, at its end", "a background command that has ended", True),
        "background_output": Cell(OPEN, warning="a background command that has ended", is_alone=True),
        "mcp_failure": Cell(OPEN, warning="a failing tool's error"),
        "mcp_description": Cell(OPEN, warning="MCP tools' descriptions"),
        "shell_greeting": Cell(ABSENT),
        "greeting_and_question": Cell(ABSENT),
        "project_switch": Cell(OPEN, "`doctor` exits 1"),
        "upgraded": Cell(ABSENT),
        "first_screen": Cell(note="with the first prompt"),
        "typed_command": Cell(REFUSED, is_alone=True),
    }
    instructions = "AGENTS.md"
    users_instructions = ".copilot/copilot-instructions.md"
    skills = ".github/skills"
    switches = [
        (".github/copilot/settings.json", '{"disableAllHooks": true}', "disableAllHooks"),
        (".claude/settings.local.json", '{"disableAllHooks": true}', "disableAllHooks"),
    ]
    terminal_arguments = ("--allow-all",)
    starts_with_first_prompt = True
    interrupt_key = "C-c"
    question = "Do you want to"
    asking_arguments = ("--allow-tool=shell(touch),shell(sleep)",)
    sessions = ".copilot/session-state"

    def own_rules(self, world):
        world.arguments.append("--deny-tool=shell(mkdir)")

    def trust(self, world):
        world.put(world.path / ".copilot/config.json", {"trustedFolders": [str(world.project)]})

    def reads(self, world, name):
        grep = Raw("grep", {"pattern": "has", "paths": name, "output_mode": "content"})
        return [Raw("view", {"path": name}), grep]

    def other_writers(self, world):
        def edit(name):
            world.put(name, "before\n")
            return [Raw("edit", {"path": name, "old_str": "before", "new_str": "after"})]

        return {"edit": edit}

    def start(self, command):
        return Raw("bash", {"command": command, "description": "a step", "mode": "async"})

    def poll(self, started):
        return Raw("read_bash", {"shellId": re.search(r"shellId: (\w+)", started)[1], "delay": 0})

    def subagent(self, world, steps):
        task = {"agent_type": "general-purpose", "name": "helper", "description": "help"}
        return [Raw("task", task | {"prompt": world.model.script(steps)})]

    def add_mcp_server(self, world, name, server):
        world.put(world.path / ".copilot/mcp-config.json", {"mcpServers": {name: server | {"tools": ["*"]}}})

    def call_mcp(self, server, tool):
        return [Raw(f"{server}-{tool}", {})]

    def use_skill(self, world, name):
        return [Raw("skill", {"skill": name})]

    def use_command(self, world, name, text):
        world.put(f".claude/commands/{name}.md", text)
        world.words.insert(0, f"/{name}")


COLUMN = Copilot()
