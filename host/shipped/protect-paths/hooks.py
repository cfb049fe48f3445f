"""Keeps file tools and the shell from changing listed paths. It is an ordinary plugin, for any tier.

On `tool.check` it works out which paths the call would change, from the parsed command or from the tool's fields, and
denies the call if one of them touches a protected path. If a command cannot be read in full and may name such a path,
it asks.
"""

import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence
from functools import lru_cache

from hookfold.sandbox.shell import Script, parse, touches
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
CHANGING_TOOL = re.compile(r"(?i)write|edit|patch|replace|move|rename|delete|create")
TAKES_FOLDERS = re.compile(r"(?i)move|rename|delete")
PATH_FIELD = re.compile(r"(?i)(\w*(path|file|filename)s?|source|destination|target)")
FILE_IN_PATCH = re.compile(r"^[ \t]*\*\*\* (?:\w+ File|Move to): (.*\S)", re.MULTILINE)
WILDCARD = re.compile(r"[*?\[]")
#: These change hookfold's own files.
OWN_COMMAND = re.compile(r"\bhookfold\S* (plugin (add|update|remove|enable|disable|shadow)|trust|(un)?install)\b")
LAUNCHER = re.compile(r"hookfold|uvx?|pipx|poetry|python[\d.]*")
ADVICE = "Leave it as it is, or ask the user to change it."


@lru_cache(maxsize=8)
def resolved(patterns: tuple[str, ...], root: str, home: str) -> dict[str, str]:
    """Map each pattern, made absolute, to its last name, or to "" if that is a glob.

    A pattern that is only a name also applies at any depth of the project.
    """
    anywhere = [f"**/{pattern}" for pattern in patterns if "/" not in pattern.rstrip("/") and pattern[0] != "~"]
    paths = [absolute(pattern, root, home) for pattern in (*patterns, *anywhere)]
    return {path: "" if WILDCARD.search(name := posixpath.basename(path)) else name for path in paths}


def absolute(path: str, folder: str, home: str) -> str:
    whole = home + path[1:] if path == "~" or path.startswith("~/") else posixpath.join(folder, path)
    return "/" + posixpath.normpath(whole).lstrip("/")


def by_shell(script: Script, next: Next) -> Iterator[tuple[str, bool]]:
    """Yield each path that a script changes, and whether that includes all beneath it."""
    for file in (file for command in script.commands for file in command.files if file.use != "read"):
        if file.path.startswith("/"):
            yield file.path, file.deep
        elif rest := file.path.partition("/")[2].strip("*/"):  # its folder is unknown, so try the likely ones
            yield from ((f"{folder}/{rest}", False) for folder in (next.home, next.root))


def by_file_tool(e: Event, next: Next, links: Sequence[Sequence[str]]) -> Iterator[tuple[str, bool]]:
    """Yield each path that a file tool's input names, and whether the change includes all beneath it."""
    for field, value in e.input.items():
        items = value if isinstance(value, list) else [value]
        for text in (item for item in items if isinstance(item, str)):
            in_patch = FILE_IN_PATCH.findall(text) if "patch" in e.tool else []
            names = [text] if PATH_FIELD.fullmatch(field) else in_patch
            for name in names:
                path = absolute(name, next.cwd, next.home)
                for link, target in links:
                    path = target + path.removeprefix(link) if f"{path}/".startswith(f"{link}/") else path
                yield path, field not in ("destination", "target") and TAKES_FOLDERS.search(e.tool) is not None


def guarding(path: str, is_deep: bool, protected: dict[str, str]) -> str | None:
    """Return the first listed path that a change to `path` touches, or None."""
    is_glob = WILDCARD.search(path) is not None
    for listed, name in protected.items():
        # Rule out most of them cheaply, before the full comparison.
        is_near = is_glob or name in path or (is_deep and (listed.startswith(path) or "*" in listed))
        if is_near and touches({"path": path, "deep": is_deep}, listed):
            return listed
    return None


def refusal(decision: str, what: str) -> Result:
    return {"decision": decision, "reason": f"protect-paths (paths): {what}. {ADVICE}", "rule": "paths"}


def register(on: On, options: Options) -> None:
    if not all(isinstance(text, str) and text.strip("!") for text in [*options.paths, *options.tools]):
        raise ValueError("the options 'paths' and 'tools' must be lists of strings that are not empty")
    listed = (*DEFAULTS, *options.hookfold_files, *(path for path in options.paths if path[0] != "!"))
    exempt = tuple(path[1:] for path in options.paths if path[0] == "!")

    @on("tool.check", {"tool": [*options.tools, CHANGING_TOOL]}, fail="closed")
    async def check(api: Api, e: Event, next: Next) -> Result:
        protected = resolved(listed, next.root, next.home)
        left_open = resolved(exempt, next.root, next.home)
        text = e.input.get("command", "") if e.tool in options.tools else ""
        text = shlex.join(text) if isinstance(text, list) else text
        script = parse(text, next.cwd, next.home, options.hookfold_links)
        changed = by_shell(script, next) if text else by_file_tool(e, next, options.hookfold_links)
        for path, is_deep in changed:
            hit = guarding(path, is_deep, protected)
            # A glob is left open only if all that it may match is.
            if hit and not guarding(WILDCARD.sub("\0", path), False, left_open):
                return refusal("deny", f"this changes {path[:300]!r}, and {hit!r} is protected")
        for command in script.commands:
            name = command.name or ""
            if LAUNCHER.fullmatch(name) and OWN_COMMAND.search(" ".join([name, *command.outline])):
                return refusal("deny", "this changes hookfold's own set-up")
        beneath = await next(e)
        if script.unknown and beneath.decision != "deny":
            is_cut_short = any(reason.startswith("limit:") for reason in script.unknown)
            is_hidden = not all(reason.startswith(("file:", "split:")) for reason in script.unknown)
            if is_cut_short or (is_hidden and any(name and name in text for name in protected.values())):
                return refusal("ask", f"this may change a protected path ({script.unknown[0]})")
        return beneath
