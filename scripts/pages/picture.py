"""The README's picture, from what hookfold really prints.

In a temporary home, it runs the hooks that `hookfold install codex` writes round two commands, as Codex would, and then
`hookfold undo`.
"""

import json
import os
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Iterator
from html import escape
from pathlib import Path

PAGE = Path(__file__).resolve().parents[2] / "docs/picture.svg"
FILES = {"tidy.sh": "rm .env notes.txt\n", ".env": "PORT=8080\n", "notes.txt": "Ideas\n", ".gitignore": ".env\n"}
COLUMNS, LINE_HEIGHT, MARGIN = 96, 20, 18
AGENT, REFUSAL, NOTICE, PERSON, PLAIN = "#79c0ff", "#ff7b72", "#e3b341", "#7ee787", "#e6edf3"


def _session(home: Path) -> Iterator[tuple[str, str]]:
    """Yield each piece of text, with its colour."""
    project = home / "shop"
    project.mkdir()

    def run(*argv: str, stdin: str = "") -> str:
        environment = {"HOME": str(home), "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}"}
        options = {"env": environment, "cwd": project, "capture_output": True, "text": True, "check": True}
        return str(subprocess.run(argv, input=stdin, **options).stdout)

    def hook(event: str, command: str) -> dict[str, str]:
        [group] = json.loads((home / ".codex/hooks.json").read_text())["hooks"][event]
        call = {"tool_name": "Bash", "tool_input": {"command": command}, "tool_use_id": command, "tool_response": ""}
        message = {"hook_event_name": event, "session_id": "s", "cwd": str(project), "source": "startup", **call}
        return dict(json.loads(run("sh", "-c", group["hooks"][0]["command"], stdin=json.dumps(message))))

    for name, text in FILES.items():
        (project / name).write_text(text)
    run("git", "init", "--quiet")
    run("hookfold", "plugin", "add", "shell-guard", "protect-paths", "secrets", "undo", "--yes")
    run("hookfold", "install", "codex")
    try:
        hook("SessionStart", "")
        for command in ("git reset --hard", "sh tidy.sh"):
            yield AGENT, f"agent> {command}"
            if "decision" in (reply := hook("PreToolUse", command)):
                yield REFUSAL, reply["systemMessage"] + "\n"
            else:
                run("sh", "-c", command)
                yield NOTICE, hook("PostToolUse", command)["systemMessage"] + "\n"
        yield PERSON, "$ hookfold undo --yes"
        yield PLAIN, run("hookfold", "undo", "--yes").rstrip()
        assert all((project / name).read_text() == text for name, text in FILES.items())
    finally:
        run("hookfold", "service", "stop")


def page() -> str:
    with tempfile.TemporaryDirectory() as home:
        pieces = list(_session(Path(home).resolve()))
    lines = [
        (colour, line)
        for colour, text in pieces
        for whole in text.split("\n")
        for line in textwrap.wrap(whole, COLUMNS, break_on_hyphens=False) or [""]
    ]
    width, height = round(COLUMNS * 8.45) + 2 * MARGIN, len(lines) * LINE_HEIGHT + 2 * MARGIN
    rows = "".join(
        f'<text x="{MARGIN}" y="{MARGIN + 14 + number * LINE_HEIGHT}" fill="{colour}">{escape(line)}</text>\n'
        for number, (colour, line) in enumerate(lines)
        if line
    )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" '
        'xml:space="preserve" font-family="Menlo, Consolas, DejaVu Sans Mono, monospace" font-size="14">\n'
        f'<rect width="100%" height="100%" rx="8" fill="#0d1117"/>\n{rows}</svg>\n'
    )
