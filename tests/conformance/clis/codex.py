import json
import re

from scripted_cli import Raw, Shell
from support import wait_until

from conformance.column import Column
from conformance.table import ABSENT, OPEN, PROMPT_REFUSED, REFUSED, Cell


class Codex(Column):
    name = "codex"
    cells = {
        "next_twice": Cell(REFUSED, "the result is withheld"),
        "rewrite_prompt": Cell(REFUSED),
        "instructions": PROMPT_REFUSED,
        "users_instructions": PROMPT_REFUSED,
        "skill_description": PROMPT_REFUSED,
        "skill_text": PROMPT_REFUSED,
        "commit_subject": Cell(ABSENT),
        "project_switch": Cell(OPEN, "`doctor` exits 1"),
        "mcp_failure": Cell(OPEN, warning="an MCP tool that fails"),
        "mcp_description": Cell(OPEN, warning="MCP tools' descriptions"),
        "shell_greeting": Cell(REFUSED, "a call that needs a rewrite"),
        "first_screen": Cell(note="with the first prompt"),
        "typing": Cell(REFUSED),
        "file_tools": Cell(ABSENT),
        "mention": Cell(ABSENT),
        "custom_command": Cell(ABSENT),
        "question_on_screen": Cell(REFUSED),
    }
    instructions = "AGENTS.md"
    users_instructions = ".codex/AGENTS.md"
    skills = ".agents/skills"
    switches = [(".codex/config.toml", "[features]\nhooks = false\n", "hooks")]
    terminal_arguments = ("--dangerously-bypass-approvals-and-sandbox",)
    starts_with_first_prompt = True
    question = "Would you like to run"
    asking_arguments = ("-a", "on-request", "-s", "danger-full-access")
    sessions = ".codex/sessions"

    def own_rules(self, world):
        rules = {"mkdir": "forbidden", "mkfifo": "prompt"}
        lines = [f'prefix_rule(pattern=["{program}"], decision="{decision}")\n' for program, decision in rules.items()]
        world.put(world.path / ".codex/rules/own.rules", "".join(lines))

    def trust(self, world):
        table = f'[projects.{json.dumps(str(world.project))}]\ntrust_level = "trusted"\n'
        world.append(world.path / ".codex/config.toml", table)

    def _turn_on(self, world, feature):
        file = world.path / ".codex/config.toml"
        text = file.read_text()
        head, _, tail = text.partition("\n[features]\n")
        file.write_text(f"{head}\n[features]\n{feature} = true\n{tail}")

    def other_shells(self, world):
        def script(command):
            return [Raw("exec", f"text(await tools.exec_command({json.dumps({'cmd': command, 'login': False})}))")]

        self._turn_on(world, "code_mode")
        return {"script": script}

    def other_writers(self, world):
        def patch(name):
            world.put(name, "before\n")
            return f"*** Begin Patch\n*** Update File: {name}\n@@\n-before\n+after\n*** End Patch"

        return {
            "patch": lambda name: [Raw("apply_patch", patch(name))],
            "whole": lambda name: [Shell(f"apply_patch <<'E'\n{patch(name)}\nE")],
            "followed": lambda name: [Shell(f"apply_patch <<'E'\n{patch(name)}\nE\ntrue")],
            "argument": lambda name: [Shell(f"apply_patch '{patch(name)}'")],
            "pipe": lambda name: [Shell(f"cat <<'E' | apply_patch\n{patch(name)}\nE")],
        }

    def start(self, command):
        return Raw("exec_command", {"cmd": command, "yield_time_ms": 250})

    def poll(self, started):
        return self.type_into(started, "")

    def start_typing(self, command):
        return Raw("exec_command", {"cmd": command, "tty": True, "yield_time_ms": 250})

    def type_into(self, started, text):
        found = re.search(r"session ID (\d+)", started)
        return Raw("write_stdin", {"session_id": int(found[1]) if found else 0, "chars": text, "yield_time_ms": 5000})

    def subagent(self, world, steps):
        self._turn_on(world, "multi_agent_v2")
        tag = world.model.script(steps)

        def wait():
            wait_until(lambda: world.model.is_done(tag))
            return Shell("true")

        task = {"task_name": tag.replace("-", "_"), "message": tag, "fork_turns": "none"}
        return [Raw("collaboration.spawn_agent", task), wait]

    def add_mcp_server(self, world, name, server):
        keys = "".join(f"{key} = {json.dumps(value)}\n" for key, value in server.items())
        world.append(world.path / ".codex/config.toml", f"\n[mcp_servers.{name}]\nrequired = true\n{keys}")

    def call_mcp(self, server, tool):
        name = f"mcp__{server}.{tool}".replace("-", "_")
        return [Raw("tool_search", {"query": tool}), Raw(name, {})]

    def use_skill(self, world, name):
        world.words.append(f"${name}")
        return []


COLUMN = Codex()
