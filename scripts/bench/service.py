"""What a person behind an agent CLI waits for, with the three shipped guards.

The times are CPU time, of every process involved and of the service and its workers too. It is steadier than wall time
on a busy machine.
"""

import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import psutil

GUARDS = ["shell-guard@builtin", "protect-paths@builtin", "secrets@builtin"]
COMMANDS = ("--help", "doctor", "plugin list", "census tail")
SHELL_COMMANDS = ["git status", "ls -la src", "python -m pytest -q 2>&1 | tail -20", "cd web && npm run build"]
OUTPUT = "".join(f"src/module_{n}.py:{n}: def handle_{n}(self, request):\n" for n in range(30))
CALLS = 24
MOD_CALLS = 200
#: For each CLI: the file of its hooks, its events before and after a tool, and what it calls the shell.
HOOKS = {
    "codex": (".codex/hooks.json", "PreToolUse", "PostToolUse", "Bash"),
    "gemini": (".gemini/settings.json", "BeforeTool", "AfterTool", "run_shell_command"),
    "copilot": (".copilot/hooks/hookfold.json", "preToolUse", "postToolUse", "bash"),
}
CAT = ["sh", "-c", "cat >/dev/null"]
#: Runs the installed mod in Node, with the little of Claude Code's `$` that it uses. Its argument is how many calls.
MOD_DRIVER = """
import { execFileSync } from "node:child_process";
import { existsSync } from "node:fs";
import http from "node:http";
import { register } from "./register.js";
const fetch = (url, { body, ...options }) => new Promise((resolve, reject) => {
  http.request(url, { ...options, agent: false }, async (response) => {
    let text = "";
    for await (const piece of response) text += piece;
    resolve({ status: response.statusCode, ok: response.statusCode < 300, text });
  }).on("error", reject).end(body);
});
const $ = {
  http: { fetch },
  fs: { exists: async (path) => existsSync(path) },
  process: { run: async ([program, ...rest]) => ({ exitCode: 0, stdout: execFileSync(program, rest).toString() }) },
  session: { id: async () => "mod", cwd: async () => process.cwd() },
  state: { get: async () => ({}) },
  ui: { log() {} },
};
const hooks = {};
register((event, hook) => ((hooks[event] = hook), { catch() {} }));
for (let number = 0; number < Number(process.argv[2]); number++) {
  const e = { tool: "Bash", tool_use_id: `${process.pid} ${number}`, command: `git status # ${number}` };
  const answer = await hooks["tool.call"]($, e, async () => ({ result: { stdout: "a" }, text: "a" }));
  if (answer.text !== "a") throw new Error(JSON.stringify(answer));
}
"""


class User:
    """A temporary home with five projects, in which the CLIs' hooks are run as the CLIs would run them."""

    def __init__(self, folder: Path) -> None:
        self.home = Path(tempfile.mkdtemp(dir=folder))
        self.projects = [self.home / f"project{number}" for number in range(5)]
        self._service: psutil.Process | None = None
        for project in self.projects:
            (project / ".git").mkdir(parents=True)
        (config := self.home / ".config/hookfold/hookfold.toml").parent.mkdir(parents=True)
        config.write_text(f"[plugins]\nuser = {json.dumps(GUARDS)}")
        self.hookfold("install", "claude", *HOOKS)

    def run(self, *argv: str | Path, stdin: str = "") -> str:
        environment, cwd = {"HOME": str(self.home), "PATH": os.defpath}, self.projects[0]
        return subprocess.run(argv, input=stdin, env=environment, cwd=cwd, capture_output=True, text=True).stdout

    def hookfold(self, *arguments: str) -> str:
        return self.run(Path(sys.executable).with_name("hookfold"), *arguments)

    def find_service(self) -> None:
        pid = json.loads(self.hookfold("service", "status", "--json")).get("pid")
        self._service = psutil.Process(pid) if pid else None

    def processes(self) -> list[psutil.Process]:
        return [self._service, *self._service.children(recursive=True)] if self._service else []

    def services_us(self) -> float:
        tasks = (file for one in self.processes() for file in Path(f"/proc/{one.pid}/task").glob("*/schedstat"))
        return sum(int(file.read_text().split()[0]) for file in tasks) / 1000

    def cpu_us(self, action: Callable[[], object]) -> float:
        def so_far() -> float:
            return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) * 1e6 + self.services_us()

        before = so_far()
        action()
        return so_far() - before

    def memory_mb(self) -> float:
        return float(sum(one.memory_full_info().pss for one in self.processes()) / 2**20)

    def send(self, cli: str, event: str, project: Path, argv: Sequence[str] = (), **fields: object) -> str:
        """Run the hook that `install` wrote, or else `argv`. The message has each CLI's names for its fields."""
        [hook] = json.loads((self.home / HOOKS[cli][0]).read_text())["hooks"][event]
        installed = [hook["exec"], *hook["args"]] if "exec" in hook else ["sh", "-c", hook["hooks"][0]["command"]]
        fields |= {"session_id": project.name, "sessionId": project.name, "timestamp": time.time() * 1000}
        return self.run(*argv or installed, stdin=json.dumps(fields | {"hook_event_name": event, "cwd": str(project)}))

    def start_session(self, project: Path) -> None:
        self.send("codex", "SessionStart", project, source="startup")

    def call_tool(self, cli: str, command: str, argv: Sequence[str] = ()) -> str:
        _, before, after, tool = HOOKS[cli]
        send = partial(self.send, cli, project=self.projects[0], argv=argv)
        if cli == "copilot":
            send = partial(send, toolName=tool, toolArgs={"command": command})
            return send(before) + send(after, toolResult={"resultType": "success", "textResultForLlm": OUTPUT})
        send = partial(send, tool_name=tool, tool_input={"command": command}, tool_use_id=uuid.uuid4().hex)
        return send(before) + send(after, tool_response=OUTPUT if cli == "codex" else {"llmContent": OUTPUT})


def _starts(user: User, figures: dict[str, list[float]]) -> None:
    first, *others = user.projects
    hook_us = user.cpu_us(partial(user.start_session, first))
    user.find_service()
    figures["cold"].append(hook_us + user.services_us())
    figures["one"].append(user.memory_mb())
    for project in others:
        figures["bare"].append(user.cpu_us(partial(user.run, sys.executable, "-c", "import asyncio, anyio, msgspec")))
        figures["further"].append(user.cpu_us(partial(user.start_session, project)))
    figures["five"].append(user.memory_mb())


def _calls(user: User, figures: dict[str, list[float]]) -> None:
    for cli in HOOKS:
        assert "shell-guard" in user.call_tool(cli, "git reset --hard") and user.call_tool(cli, "ls") == "{}{}", cli
        for number in range(CALLS):
            command = f"{SHELL_COMMANDS[number % len(SHELL_COMMANDS)]} # {number}"
            figures[cli].append(user.cpu_us(partial(user.call_tool, cli, command)))
            figures["cat"].append(user.cpu_us(partial(user.call_tool, cli, command, CAT)))
    if node := shutil.which("node"):
        mod = shutil.copytree(user.home / ".claude/skills/hookfold/hooks", user.home / "mod")
        (mod / "package.json").write_text('{"type": "module"}')
        (mod / "driver.js").write_text(f"{MOD_DRIVER}console.log('done');")

        def drive(count: int) -> None:
            assert user.run(node, mod / "driver.js", str(count)) == "done\n"

        figures["mod"].append((user.cpu_us(partial(drive, MOD_CALLS + 1)) - user.cpu_us(partial(drive, 1))) / MOD_CALLS)


async def behind_a_cli(folder: Path) -> dict[str, float]:
    user = User(folder)
    figures: dict[str, list[float]] = defaultdict(list)
    try:
        user.hookfold("service", "stop")
        _starts(user, figures)
        _calls(user, figures)
        for command in COMMANDS:
            figures[command].append(user.cpu_us(partial(user.hookfold, *command.split())))
    finally:
        user.hookfold("service", "stop")
    return {name: statistics.median(values) for name, values in figures.items()}
