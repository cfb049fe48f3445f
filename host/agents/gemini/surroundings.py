"""A filter before the thin client, for `BeforeTool`: `python -I -S surroundings.py PID`, where PID is Gemini CLI's.

Gemini CLI's message does not say whether a person can be asked, or where plans are kept. This copies the message from
stdin to stdout, with what the hook's process can find out under the key `hookfold`:

- `can_ask`: whether Gemini CLI is interactive.
- `plans`: the folder of its plans, only if the call may write a plan there.
- `is_plan`: true if the call edits a file that is in that folder and not in the project.

Users' settings hold this file's path. Like the client, it imports next to nothing, and nothing from hookfold.
"""

import posix
import sys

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


def _can_ask(pid: str) -> bool:
    """Return whether Gemini CLI is interactive, by its own rule. If that cannot be found out, it is not."""
    try:
        arguments, has_terminal = _from_proc(pid) if sys.platform == "linux" else _from_ps(pid)
    except OSError:
        return False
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


def main(pid: str) -> None:
    message = sys.stdin.buffer.read().rstrip()
    if b"GEMINI_SESSION_ID" in posix.environ and message.endswith(b"}"):  # Gemini CLI sets it for every hook.
        facts = b'"can_ask": true' if _can_ask(pid) else b'"can_ask": false'
        if b'.md"' in message and b'"file_path"' in message and b'"tool_input"' in message:
            try:
                facts += _plan_facts(message)
            except (LookupError, TypeError, ValueError, OSError):
                facts += b', "plans": null'  # The path is then taken to be the project's.
        message = message[:-1] + b', "hookfold": {' + facts + b"}}"
    sys.stdout.buffer.write(message)


if __name__ == "__main__":
    main(sys.argv[1])
    sys.stdout.flush()
    posix._exit(0)  # The client waits for the pipe to close.
