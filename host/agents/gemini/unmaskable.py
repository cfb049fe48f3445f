"""Finds the text that Gemini CLI would send past `BeforeModel` along with a prompt.

That is its system prompt, and the latest turns, which its model router reads when the model is `auto`. No hook can
change that text, but one can refuse the prompt that would send it.

surroundings.py loads this file by its path, in the hook's process. It imports nothing from hookfold.
"""

import glob
import json
import os
import re
from collections.abc import Iterator
from typing import Any

_MAX_BYTES = 4 << 20
#: The most turns among which the router picks those that it sends.
_ROUTER_TURNS = 20
_ROUTER_REMEDY = "or start Gemini CLI with `-m MODEL`, so that its model router does not read that"
_IMPORT = re.compile(r"(?:^|\s)@([\w./]\S*)")
_MAX_IMPORT_DEPTH = 5
_FRONT_MATTER = re.compile(r"\s*---\r?\n(.*?)\n---", re.DOTALL)
_COMMENT = re.compile(r'("(?:[^"\\]|\\.)*")|//[^\n]*|/\*.*?\*/', re.DOTALL)


def _read(path: str) -> str:
    """Return a regular file's text, or the end of a very long one. One that cannot be read is empty."""
    if not os.path.isfile(path):
        return ""
    try:
        with open(path, "rb") as file:
            file.seek(max(0, os.path.getsize(path) - _MAX_BYTES))
            return file.read().decode("utf-8-sig", "replace")
    except OSError:
        return ""


def _setting(folders: list[str], section: str, key: str) -> object:
    """Return a setting from the first of these folders whose settings.json has it, or None."""
    for folder in folders:
        try:
            return json.loads(_COMMENT.sub(r"\1", _read(f"{folder}/settings.json")))[section][key]
        except (ValueError, LookupError, TypeError):
            continue
    return None


def _with_imports(path: str, found: dict[str, str], depth: int = 0) -> None:
    """Add a memory file to `found`, and the files beneath its folder that it imports by `@PATH`."""
    if path in found or not (text := _read(path)):
        return
    found[path] = text
    if depth < _MAX_IMPORT_DEPTH:
        for name in _IMPORT.findall(text):
            imported = os.path.normpath(os.path.join(os.path.dirname(path), name))
            if imported.startswith(f"{os.path.dirname(path)}/"):
                _with_imports(imported, found, depth + 1)


def _system_prompt(home: str, cwd: str, transcript: str) -> dict[str, str]:
    """Return, by file, what system prompts hold: the user's memory, descriptions, and subagents' instructions."""
    user, project = f"{home}/.gemini", f"{cwd}/.gemini"
    named = _setting([project, user], "context", "fileName") or []
    names = ["GEMINI.md", *(named if isinstance(named, list) else [named])]
    found: dict[str, str] = {}
    for name in names:
        _with_imports(f"{user}/{name}", found)
    if transcript:
        for name in ("MEMORY.md", *names):
            _with_imports(f"{os.path.dirname(os.path.dirname(transcript))}/memory/{name}", found)
    roots = [glob.escape(root) for root in (user, project, f"{home}/.agents", f"{cwd}/.agents")]
    for root in (*roots, f"{roots[0]}/extensions/*"):
        for pattern in ("skills/SKILL.md", "skills/*/SKILL.md", "agents/*.md"):
            for path in sorted(glob.glob(f"{root}/{pattern}")):
                if front := _FRONT_MATTER.match(text := _read(path)):
                    found[path] = "".join(re.findall(r"(?m)^description:.*(?:\n(?:[ \t].*)?$)*", front[1]))
                    found[path] += text[front.end() :] if pattern.startswith("agents") else ""
    return found


def _has_router(arguments: list[str], folders: list[str]) -> bool:
    """Return whether Gemini CLI began with the model `auto`, which is its default."""
    flag = re.search(r"\0(?:-[a-z]?m|--model)[\0=]([^\0]+)", "\0".join(arguments))
    model = flag[1] if flag else os.environ.get("GEMINI_MODEL") or _setting(folders, "model", "name")
    return str(model or "auto").startswith("auto")


def _patched(turns: dict[str, Any], patch: dict[str, Any]) -> dict[str, Any]:
    """Return the turns after a `$patch` record, by which the transcript follows compression and other edits."""
    for update in patch.get("updates", ()):
        turns.get(update["id"], {}).update(update)
    order = patch.get("orderIds", turns)
    return {key: turns[key] for key in order if key in turns and key not in patch.get("removeIds", ())}


def _latest_turns(transcript: str) -> Iterator[str]:
    """Yield the text of the user's side in the latest turns. The transcript is a log of changes to the history."""
    turns: dict[str, Any] = {}
    for line in _read(transcript).split("\n"):
        try:
            record = json.loads(line)
        except ValueError:
            continue
        if not isinstance(record, dict):  # It is the end of a line that `_read` has cut.
            continue
        if "$rewindTo" in record:
            ids = list(turns)
            kept = ids[: ids.index(record["$rewindTo"])] if record["$rewindTo"] in turns else []
            turns = {key: turns[key] for key in kept}
        elif "$patch" in record:
            turns = _patched(turns, record["$patch"])
        elif "messages" in record.get("$set", ()):
            turns = {turn["id"]: turn for turn in record["$set"]["messages"]}
        elif "id" in record:
            turns[record["id"]] = record
    said = [turn for turn in turns.values() if turn.get("type") in ("user", "gemini")]
    for turn in said[-_ROUTER_TURNS:]:
        if turn["type"] == "user" and isinstance(parts := turn.get("content"), list):
            yield "".join(part.get("text", "") for part in parts if isinstance(part, dict))


def unmaskable(arguments: list[str], cwd: str, transcript: str) -> dict[str, str]:
    """Return each text that this prompt would send past `BeforeModel`, under the way to remove it."""
    home = os.environ.get("GEMINI_CLI_HOME") or os.path.expanduser("~")
    found = {f"edit {path}": text for path, text in _system_prompt(home, cwd, transcript).items()}
    if _has_router(arguments, [f"{cwd}/.gemini", f"{home}/.gemini"]):
        for text in _latest_turns(transcript):
            is_context = text.startswith("<session_context>")
            remedy = "edit the project's GEMINI.md and start again" if is_context else "drop the history with /clear"
            key = f"{remedy}, {_ROUTER_REMEDY}"
            found[key] = f"{found.get(key, '')}{text}\n"
    return {remedy: text for remedy, text in found.items() if text.strip()}
