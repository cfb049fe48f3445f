"""Keeps file tools and the shell from changing listed paths. It is an ordinary plugin, for any tier."""

import posixpath
import re
from collections.abc import Iterator
from functools import lru_cache

from hookfold.sandbox.shell import File, Script, parse, touches
from hookfold.sandbox.types import Api, Event, Next, On, Options, Result

CLI_FILES = (
    ".claude/settings.json .claude/settings.local.json .claude/hooks .codex/config.toml .codex/hooks.json "
    ".gemini/settings.json"
)
START_UP = ".bashrc .bash_profile .bash_login .bash_logout .profile .zshrc .zshenv .zprofile .zlogin .config/fish"
DEFAULTS = [
    *(f"{folder}/{name}" for folder in ("~", ".") for name in CLI_FILES.split()),
    *(f"~/{name}" for name in [*START_UP.split(), ".claude/skills/hookfold", ".claude.json"]),
    *("./.mcp.json", "./.git/hooks", "./**/.git/hooks", "/etc/claude-code", "/etc/codex", "/etc/gemini-cli"),
]
CHANGING_TOOL = re.compile(r"(?i)^Bash$|write|edit|patch|move|rename|delete|create")
PATH_FIELDS = ("file_path", "notebook_path", "path", "source", "destination")
#: These change hookfold's own files.
OWN_COMMANDS = re.compile(r"plugin (add|update|remove|enable|disable)\b|trust\b|(un)?install\b")
ADVICE = "Leave it as it is, or ask the user to change it."


@lru_cache(maxsize=8)
def resolved(patterns: tuple[str, ...], root: str, home: str) -> list[str]:
    """As in .gitignore, a name with no slash before its end stands at any depth."""
    anywhere = [f"**/{pattern}" for pattern in patterns if "/" not in pattern.rstrip("/") and pattern[0] != "~"]
    return [absolute(pattern, root, home) for pattern in (*patterns, *anywhere)]


def absolute(path: str, folder: str, home: str) -> str:
    whole = home + path[1:] if path == "~" or path.startswith("~/") else posixpath.join(folder, path)
    return "/" + posixpath.normpath(whole).lstrip("/")


def changed_by(script: Script, next: Next) -> Iterator[File | str]:
    for file in (file for command in script.commands for file in command.files if file.use != "read"):
        if file.path.startswith("/"):
            yield file
        elif rest := file.path.partition("/")[2].strip("*/"):  # its folder is unknown, so try the likely ones
            yield from (f"{folder}/{rest}" for folder in (next.home, next.root))


def refusal(decision: str, what: str) -> Result:
    return {"decision": decision, "reason": f"protect-paths (paths): {what}. {ADVICE}", "rule": "paths"}


def register(on: On, options: Options) -> None:
    if not all(isinstance(path, str) and path.strip("!") for path in options.paths):
        raise ValueError("the option 'paths' must be a list of paths that are not empty")
    listed = (*DEFAULTS, *options.hookfold_files, *(path for path in options.paths if path[0] != "!"))
    exempt = tuple(path[1:] for path in options.paths if path[0] == "!")

    @on("tool.check", {"tool": CHANGING_TOOL}, fail="closed")
    async def check(api: Api, e: Event, next: Next) -> Result:
        protected, left_open = resolved(listed, next.root, next.home), resolved(exempt, next.root, next.home)
        text = e.input["command"] if e.tool == "Bash" else ""
        script = parse(text, next.cwd, next.home)
        named = [e.input[field] for field in PATH_FIELDS if isinstance(e.input.get(field), str)]
        for file in [*changed_by(script, next), *(absolute(path, next.cwd, next.home) for path in named)]:
            path = file if isinstance(file, str) else file.path
            hits = [guarded for guarded in protected if touches(file, guarded)]
            if hits and not any(touches(path, opened) for opened in left_open):
                return refusal("deny", f"this changes {path[:300]!r}, and {hits[0]!r} is protected")
        for command in script.commands:
            if command.name == "hookfold" and OWN_COMMANDS.match(" ".join(command.outline)):
                return refusal("deny", "this changes hookfold's own set-up")
        beneath = await next(e)
        if script.unknown and beneath.decision != "deny":
            is_cut_short = any(reason.startswith("limit:") for reason in script.unknown)
            is_hidden = not all(reason.startswith(("file:", "split:")) for reason in script.unknown)
            if is_cut_short or (is_hidden and any(posixpath.basename(path) in text for path in protected)):
                return refusal("ask", f"this may change a protected path ({script.unknown[0]})")
        return beneath
