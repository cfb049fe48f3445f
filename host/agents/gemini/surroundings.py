"""Runs the thin client on a fuller message: `python -I -S surroundings.py KIND PID CLIENT ARGUMENT...`.

Gemini CLI's messages leave out things that only the hook's own process can find out. This adds them under the key
`hookfold`, and then runs the client in the same process. PID is Gemini CLI's. For the KIND `prompt` it adds
`unmaskable`, which unmaskable.py explains. For `before` it adds these:

- `can_ask`: whether Gemini CLI is interactive.
- `plans`: the folder of its plans, only if the call may write a plan there.
- `is_plan`: true if the call edits a file that is in that folder and not in the project.

Users' settings hold this file's path and these arguments. Like the client, it imports next to nothing, and
nothing from hookfold.
"""

import posix
import sys

TYPE_CHECKING = False  # `typing` is slow to import.
if TYPE_CHECKING:
    from typing import Any

_INTERACTIVE_FLAGS = {"-i", "--prompt-interactive", "--promptInteractive", "--acp", "--experimental-acp"}
_HEADLESS_FLAGS = {"-p", "--prompt"}
#: The relative paths that Gemini CLI's policy lets a plan have.
_PLAN_NAME = r"(\./+)?(plans/+)?[A-Za-z0-9_-]+\.md"


def _flags(arguments: list[str]) -> set[str]:
    """Return the options among a command's arguments, without their values. `-yp` is both `-y` and `-p`."""
    flags = set()
    for argument in arguments:
        name = argument.partition("=")[0]
        if name == "--":
            break
        if name.startswith("--"):
            flags.add(name)
        elif name.startswith("-") and name[1:].isalpha():
            flags.update(f"-{letter}" for letter in name[1:])
    return flags


def _from_proc(pid: str) -> tuple[list[str], bool]:
    """Return a process's arguments, and whether its stdin and stdout are terminals."""
    with open(f"/proc/{pid}/cmdline", "rb") as file:
        arguments = file.read().decode(errors="replace").split("\0")
    streams = [posix.readlink(f"/proc/{pid}/fd/{number}") for number in (0, 1)]
    return arguments, all(stream.startswith(("/dev/pts/", "/dev/tty", "/dev/console")) for stream in streams)


def _from_ps(pid: str) -> tuple[list[str], bool]:
    """Return a process's arguments, and whether the terminal is in the raw mode in which Gemini CLI reads keys."""
    import subprocess
    import termios

    arguments = subprocess.run(["/bin/ps", "-ww", "-o", "args=", "-p", pid], capture_output=True).stdout
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            is_raw = not termios.tcgetattr(terminal)[3] & termios.ICANON
    except (OSError, termios.error):
        is_raw = False
    return arguments.decode(errors="replace").split(), is_raw


def _caller(pid: str) -> tuple[list[str], bool]:
    """Return Gemini CLI's arguments, and whether it has a terminal. If that cannot be found out, it has neither."""
    try:
        return _from_proc(pid) if sys.platform == "linux" else _from_ps(pid)
    except OSError:
        return [], False


def _can_ask(arguments: list[str], has_terminal: bool) -> bool:
    """Return whether Gemini CLI is interactive, by its own rule."""
    flags = _flags(arguments)
    if flags & _HEADLESS_FLAGS:
        return False
    is_ci = b"true" in (posix.environ.get(b"CI"), posix.environ.get(b"GITHUB_ACTIONS"))
    return bool(flags & _INTERACTIVE_FLAGS) or (has_terminal and not is_ci)


def _plan_facts(message: bytes) -> bytes:
    """Return `plans` and `is_plan` as members of a JSON object, each after a comma, or nothing."""
    import json
    import os
    import re

    payload = json.loads(message)
    plans, given = os.environ.get("GEMINI_PLANS_DIR"), payload["tool_input"]
    if not plans or payload["tool_name"] not in ("write_file", "replace"):
        return b""
    if not re.fullmatch(_PLAN_NAME, path := given["file_path"]):
        return b""
    is_plan = False
    if payload["tool_name"] == "replace" and given.get("old_string"):
        if not os.path.exists(os.path.join(plans, path)):
            return b""
        is_plan = not os.path.exists(os.path.join(payload["cwd"], path))
    # With an IDE, a relative path starts at the open file's repository, so it must not be left relative.
    servers = os.path.join(os.environ.get("TMPDIR") or "/tmp", "gemini/ide")
    has_ide = "GEMINI_CLI_IDE_SERVER_PORT" in os.environ or (os.path.isdir(servers) and os.listdir(servers))
    if has_ide and not is_plan:
        return b""
    return f', "plans": {json.dumps(plans)}, "is_plan": {json.dumps(is_plan)}'.encode()


def _call_facts(message: bytes, pid: str) -> bytes:
    facts = b'"can_ask": true' if _can_ask(*_caller(pid)) else b'"can_ask": false'
    if b'.md"' not in message:
        return facts
    try:
        return facts + _plan_facts(message)
    except (LookupError, TypeError, ValueError, OSError):
        return facts  # The path is then taken to be the project's.


def _prompt_facts(message: bytes, pid: str) -> bytes:
    import json

    payload = json.loads(message)
    sys.path.append(__file__.rpartition("/")[0])
    texts = __import__("unmaskable").unmaskable(_caller(pid)[0], payload["cwd"], payload.get("transcript_path") or "")
    return f'"unmaskable": {json.dumps(texts)}'.encode()


def main(kind: str, pid: str, client: str, *arguments: str) -> None:
    def complete(message: bytes) -> bytes:
        if b"GEMINI_SESSION_ID" not in posix.environ:  # Gemini CLI sets it for every hook.
            return message
        facts = _prompt_facts(message, pid) if kind == "prompt" else _call_facts(message, pid)
        return message.rstrip()[:-1] + b', "hookfold": {' + facts + b"}}"

    sys.argv = [client, *arguments]
    with open(client, "rb") as file:  # Importing `runpy` would slow every tool call.
        code = compile(file.read(), client, "exec")
    names: dict[str, Any] = {"__name__": "client", "__file__": client}
    exec(code, names)
    posix._exit(names["main"](*arguments, complete=complete))


if __name__ == "__main__":
    main(*sys.argv[1:])
