import json
import re

from scripted_cli import Raw

from conformance.column import Column
from conformance.table import ABSENT, OPEN, PROMPT_REFUSED, REFUSED, Cell


class Gemini(Column):
    name = "gemini"
    cells = {
        "next_twice": Cell(REFUSED, "the result is withheld"),
        "rewrite_prompt": Cell(REFUSED),
        "other_shells": Cell(ABSENT),
        "other_shells_output": Cell(ABSENT),
        "commit_subject": Cell(ABSENT),
        "project_switch": Cell(OPEN, "`doctor` exits 1"),
        "mcp_description": Cell(OPEN, warning="tools' descriptions"),
        "typing": Cell(ABSENT),
        "users_instructions": PROMPT_REFUSED,
        "skill_description": PROMPT_REFUSED,
        "mention": PROMPT_REFUSED,
        "custom_command": PROMPT_REFUSED,
    }
    instructions = "GEMINI.md"
    users_instructions = ".gemini/GEMINI.md"
    skills = ".gemini/skills"
    switches = [
        (".gemini/settings.json", '{"hooksConfig": {"enabled": false}}', "hooksConfig.enabled"),
        (".gemini/settings.json", '{"hooksConfig": {"disabled": ["hookfold"]}}', "hooksConfig.disabled"),
    ]
    terminal_arguments = ("--approval-mode", "yolo")
    question = "Allow once"
    asking_arguments = terminal_arguments
    sessions = ".gemini/tmp"

    def own_rules(self, world):
        rule = '[[rule]]\ntoolName = "run_shell_command"\ncommandPrefix = "{}"\ndecision = "{}"\npriority = 900\n'
        world.put(
            world.path / ".gemini/policies/own.toml", rule.format("mkdir", "deny") + rule.format("mkfifo", "ask_user")
        )

    def trust(self, world):
        world.put(world.path / ".gemini/trustedFolders.json", {str(world.project): "TRUST_FOLDER"})

    def reads(self, world, name):
        return [Raw("read_file", {"file_path": name}), Raw("grep_search", {"pattern": "has", "include_pattern": name})]

    def other_writers(self, world):
        def replace(name):
            world.put(name, "before\n")
            change = {"old_string": "before", "new_string": "after", "instruction": "change it"}
            return [Raw("replace", {"file_path": name, **change})]

        return {"replace": replace}

    def start(self, command):
        return Raw("run_shell_command", {"command": command, "is_background": True})

    def poll(self, started):
        return Raw("read_background_output", {"pid": int(re.search(r"PID\D*(\d+)", started)[1])})

    def subagent(self, world, steps):
        tag = world.model.script([*steps, Raw("complete_task", {"result": {"response": "ok"}})])
        return [Raw("invoke_agent", {"agent_name": "generalist", "prompt": tag})]

    def add_mcp_server(self, world, name, server):
        world.merge(world.path / ".gemini/settings.json", {"mcpServers": {name: server}})

    def call_mcp(self, server, tool):
        return [Raw(f"mcp_{server}_{tool}", {})]

    def use_skill(self, world, name):
        return [Raw("activate_skill", {"name": name})]

    def use_command(self, world, name, text):
        world.put(f".gemini/commands/{name}.toml", f"prompt = {json.dumps(text + ' {{args}}')}\n")
        world.words.insert(0, f"/{name}")

    def type_command(self, terminal, command, is_done):
        terminal.keys("!")
        terminal.wait_for("shell mode")
        terminal.type(command, is_done)
        terminal.press_until("Escape", lambda: "shell mode" not in terminal.screen())


COLUMN = Gemini()
