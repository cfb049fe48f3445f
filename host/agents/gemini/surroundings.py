"""Runs the thin client on a fuller message: `python -I -S surroundings.py KIND PID CLIENT ARGUMENT...`.

Gemini CLI's messages leave out things that only the hook's own process can find out. This adds them under the key
`hookfold`, and then runs the client in the same process. PID is Gemini CLI's, or empty if another program runs the
hook. It is added as `pid`. For the KIND `prompt` so is `unmaskable`, which unmaskable.py explains. For `before`:

- `plans`: the folder of its plans, only if the call may write a plan there.
- `is_plan`: true if the call edits a file that is in that folder and not in the project.

Users' settings hold this file's path and these arguments. Like the client, it imports nothing from hookfold.
"""

import contextlib
import json
import os
import re
import sys
from typing import Any

Json = dict[str, Any]

#: The relative paths that Gemini CLI's policy lets a plan have.
_PLAN_NAME = r"(\./+)?(plans/+)?[A-Za-z0-9_-]+\.md"


def _arguments_of(pid: str) -> list[str]:
    """Return a process's arguments, or none if they cannot be found out."""
    try:
        if sys.platform == "linux":
            with open(f"/proc/{pid}/cmdline", "rb") as file:
                return file.read().decode(errors="replace").split("\0")
        import subprocess

        listed = subprocess.run(["/bin/ps", "-ww", "-o", "args=", "-p", pid], capture_output=True).stdout
    except OSError:
        return []
    return listed.decode(errors="replace").split()


def _plan_facts(payload: Json) -> Json:
    """Return `plans` and `is_plan`, or nothing."""
    plans, given = os.environ.get("GEMINI_PLANS_DIR"), payload["tool_input"]
    if not plans or payload["tool_name"] not in ("write_file", "replace"):
        return {}
    if not re.fullmatch(_PLAN_NAME, path := given["file_path"]):
        return {}
    is_plan = False
    if payload["tool_name"] == "replace" and given.get("old_string"):
        if not os.path.exists(os.path.join(plans, path)):
            return {}
        is_plan = not os.path.exists(os.path.join(payload["cwd"], path))
    # With an IDE, a relative path starts at the open file's repository, so it must not be left relative.
    servers = os.path.join(os.environ.get("TMPDIR") or "/tmp", "gemini/ide")
    has_ide = "GEMINI_CLI_IDE_SERVER_PORT" in os.environ or (os.path.isdir(servers) and os.listdir(servers))
    if has_ide and not is_plan:
        return {}
    return {"plans": plans, "is_plan": is_plan}


def _facts(kind: str, pid: str, message: bytes) -> Json:
    facts: Json = {"pid": pid}
    if pid and kind == "prompt":
        payload = json.loads(message)
        sys.path.append(os.path.dirname(__file__))
        where = payload["cwd"], payload.get("transcript_path") or ""
        facts["unmaskable"] = __import__("unmaskable").unmaskable(_arguments_of(pid), *where)
    elif pid and b'.md"' in message:
        with contextlib.suppress(LookupError, TypeError, ValueError, OSError):  # The path is then the project's.
            facts |= _plan_facts(json.loads(message))
    return facts


def main(kind: str, pid: str, client_file: str, *arguments: str) -> int:
    sys.path.append(os.path.dirname(client_file))
    client = __import__("client")
    sys.argv = [client_file, *arguments]

    def complete(message: bytes) -> object:
        return client.with_facts(message, json.dumps(_facts(kind, pid, message)))

    return int(client.main(*arguments, complete=complete))


if __name__ == "__main__":
    os._exit(main(*sys.argv[1:]))
