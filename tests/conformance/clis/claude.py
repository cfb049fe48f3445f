import re

from scripted_cli import Raw

from conformance.column import Column
from conformance.table import ABSENT, OPEN, Cell


class Claude(Column):
    name = "claude"
    cells = {
        "project_switch": Cell(OPEN, "`doctor` exits 1"),
        "typing": Cell(ABSENT),
    }
    instructions = "CLAUDE.md"
    users_instructions = ".claude/CLAUDE.md"
    skills = ".claude/skills"
    switches = [
        (".claude/settings.json", '{"disableAllHooks": true}', "disableAllHooks"),
        (".claude/settings.local.json", '{"enabledPlugins": {"hookfold@skills-dir": false}}', "enabledPlugins"),
    ]
    allowed_tools = ("Agent", "Grep", "Monitor", "NotebookEdit", "Skill", "mcp__prod-db")
    terminal_arguments = ("--permission-mode", "default", "--allowedTools", "Bash")
    question = "Do you want to proceed"
    asking_arguments = terminal_arguments
    sessions = ".claude/projects"

    def own_rules(self, world):
        rules = {"deny": ["Bash(mkdir:*)"], "ask": ["Bash(mkfifo:*)"]}
        world.merge(world.path / ".claude/settings.json", {"permissions": rules})

    def reads(self, world, name):
        grep = Raw("Grep", {"pattern": "has", "path": name, "output_mode": "content"})
        return [Raw("Read", {"file_path": str(world.project / name)}), grep]

    def other_shells(self, world):
        def monitor(command):
            return [find("Monitor"), Raw("Monitor", {"description": "watch", "timeout_ms": 60_000, "command": command})]

        def skill(command):
            name = command.split()[-1].lower()
            head = f"---\nname: {name}\ndescription: {name}\nallowed-tools: Bash\n---\n"
            world.put(f"{self.skills}/{name}/SKILL.md", f"{head}State: !`{command}`\n")
            return self.use_skill(world, name)

        return {"monitor": monitor, "skill": skill}

    def other_writers(self, world):
        def edit(name):
            path = {"file_path": str(world.put(name, "before\n"))}
            return [Raw("Read", path), Raw("Edit", path | {"old_string": "before", "new_string": "after"})]

        def notebook(name):
            cells = [{"id": "one", "cell_type": "markdown", "metadata": {}, "source": "before"}]
            path = str(world.put(f"{name}.ipynb", {"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 5}))
            change = Raw("NotebookEdit", {"notebook_path": path, "cell_id": "one", "new_source": "after"})
            return [find("NotebookEdit"), Raw("Read", {"file_path": path}), change]

        return {"edit": edit, "notebook": notebook}

    def start(self, command):
        return Raw("Bash", {"command": command, "run_in_background": True})

    def poll(self, started):
        return Raw("Read", {"file_path": re.search(r"written to: (.*?\.output)", started)[1]})

    def subagent(self, world, steps):
        return [Raw("Agent", {"description": "help", "prompt": world.model.script(steps), "run_in_background": False})]

    def add_mcp_server(self, world, name, server):
        world.merge(world.path / ".claude.json", {"mcpServers": {name: server}})

    def call_mcp(self, server, tool):
        return [find(f"mcp__{server}__{tool}"), Raw(f"mcp__{server}__{tool}", {})]

    def use_skill(self, world, name):
        return [Raw("Skill", {"skill": name})]

    def use_command(self, world, name, text):
        world.put(f".claude/commands/{name}.md", f"{text} $ARGUMENTS")
        world.words.insert(0, f"/{name}")


def find(tool):
    return Raw("ToolSearch", {"query": f"select:{tool}"})


COLUMN = Claude()
