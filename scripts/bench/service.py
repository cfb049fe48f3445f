"""What a tool call costs behind an agent CLI, beside a plain Python command hook on the same two events."""

import json
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CALLS = 30
PLUGIN = 'def register(on, options):\n    on("tool.call", lambda api, e, next: next(e))\n'
PLAIN_HOOK = "import json, sys\njson.load(sys.stdin)\nprint('{}')\n"
OPEN_HOST = """
import anyio, os, sys
from hookfold.host import open_host
async def main():
    async with open_host(sys.argv[1]):
        os._exit(0)
anyio.run(main)
"""
#: Runs the installed mod in Node, with the little of Claude Code's `$` that it uses.
MOD_DRIVER = """
import { execFileSync } from "node:child_process";
import http from "node:http";
import { register } from "./register.mjs";
const fetch = (url, { body, ...options }) => new Promise((resolve, reject) => {
  http.request(url, { ...options, agent: false }, async (response) => {
    let text = "";
    for await (const piece of response) text += piece;
    resolve({ status: response.statusCode, ok: response.statusCode < 300, text });
  }).on("error", reject).end(body);
});
const run = async ([program, ...rest]) => ({ exitCode: 0, stdout: execFileSync(program, rest).toString() });
const $ = { http: { fetch }, process: { run }, session: { id: async () => "mod", cwd: async () => process.cwd() } };
const hooks = {}, times = [];
register((event, hook) => ((hooks[event] = hook), { catch() {} }));
for (let number = 0; number < 100; number++) {
  const began = performance.now(), e = { tool: "Bash", tool_use_id: `${number}`, command: "ls" };
  const answer = await hooks["tool.call"]($, e, async () => ({ result: { stdout: "a" }, text: "a" }));
  if (answer.text !== "a") throw new Error(JSON.stringify(answer));
  times.push((performance.now() - began) * 1000);
}
console.log(JSON.stringify(times));
"""


async def behind_a_cli(folder: Path) -> dict[str, float]:
    home = Path(tempfile.mkdtemp(dir=folder))
    environment = {"HOME": str(home), "PATH": os.defpath}

    def run(*argv: object, stdin: str = "") -> str:
        words = list(map(str, argv))
        done = subprocess.run(words, input=stdin, env=environment, cwd=home, capture_output=True, text=True, check=True)
        return done.stdout

    def timed(command: str, *events: str) -> float:
        began = time.perf_counter()
        for event in events:
            payload = {"hook_event_name": event, "session_id": "s", "cwd": str(home), "tool_use_id": "1"}
            payload |= {"tool_name": "Bash", "tool_input": {"command": "ls"}, "tool_response": "a"}
            assert run("sh", "-c", command, stdin=json.dumps(payload)).strip() in ("{}", "")
        return (time.perf_counter() - began) * 1e6

    plugins = [home / f"plugin{number}.py" for number in range(25)]
    (config := home / ".config/hookfold/hookfold.toml").parent.mkdir(parents=True)
    files = {config: f"[plugins]\nuser = {json.dumps(list(map(str, plugins)))}", home / "plain.py": PLAIN_HOOK}
    for path, text in (files | dict.fromkeys(plugins, PLUGIN)).items():
        path.write_text(text)
    hookfold = sys.executable, "-m", "hookfold.host.cli"
    for cli in ("codex", "claude"):
        run(*hookfold, "install", cli)
    thin = json.loads((home / ".codex/hooks.json").read_text())["hooks"]["PreToolUse"][0]["hooks"][0]["command"]
    plain, both = shlex.join([sys.executable, str(home / "plain.py")]), ("PreToolUse", "PostToolUse")
    try:
        figures = {"open": timed(shlex.join([sys.executable, "-c", OPEN_HOST, str(config)]), "none")}
        figures["first"] = timed(thin, "PreToolUse")
        timed(thin, "PostToolUse")
        pairs = [(timed(thin, *both), timed(plain, *both)) for _ in range(CALLS)]
        figures["thin"], figures["plain"] = map(statistics.median, zip(*pairs, strict=True))
        if node := shutil.which("node"):
            shutil.copy(home / ".claude/skills/hookfold/hooks/register.js", home / "register.mjs")
            (home / "driver.mjs").write_text(MOD_DRIVER)
            figures["mod"] = statistics.median(json.loads(run(node, "driver.mjs")))
    finally:
        run(*hookfold, "service", "stop")
    return figures
