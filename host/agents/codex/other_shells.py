"""Finds a command for which the model has asked for a shell that never reaches `output_relay.py`, such as `sh`.

Such a command's output would reach the model unmasked while it runs, and the model could type into it unjudged.
`PreToolUse` leaves the shell out, but Codex has by then written the model's call to the transcript.
"""

import contextlib
import json
import os
import re
from pathlib import PurePath

#: The model's call is among the last records, and may itself be long.
_TAIL_BYTES = 1 << 20
_RELAYED = ("bash", "zsh")
#: Where the model calls tools from JavaScript, only the script's source is recorded. Other strings and comments are
#: matched too, so that the key is found only outside them.
_IN_SCRIPT = re.compile(
    r"""(?:\bshell|"shell"|'shell')\s*:\s*["'`]([\w./-]+)["'`]"""
    r"""|"(?:[^"\\]++|\\.)*+"?|'(?:[^'\\]++|\\.)*+'?|`(?:[^`\\]++|\\.)*+`?|//[^\n]*|/\*.*?(?:\*/|\Z)""",
    re.DOTALL,
)


def asked_for(transcript: str | None, call_id: str) -> str | None:
    """Return the shell that the model named for this call, unless it named none or one that is relayed."""
    if not transcript or not os.path.isfile(transcript):
        return None
    with contextlib.suppress(OSError), open(transcript, "rb") as file:
        file.seek(max(0, os.path.getsize(transcript) - _TAIL_BYTES))
        return next((name for name in _shells(file.read(), call_id) if PurePath(name).name not in _RELAYED), None)
    return None


def _shells(tail: bytes, call_id: str) -> list[str]:
    """Return the shells in the call with this id, or else in the latest script, which may be making that call."""
    in_script: list[str] | None = None
    for line in reversed(tail.split(b"\n")):
        with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
            if b'"function_call"' in line and json.dumps(call_id).encode() in line:
                shell = json.loads(json.loads(line)["payload"]["arguments"]).get("shell")
                return [str(shell)] if shell else []
            if in_script is None and b'"custom_tool_call"' in line:
                call = json.loads(line)["payload"]
                if call["name"] == "exec":
                    in_script = list(filter(None, _IN_SCRIPT.findall(call["input"])))
    return in_script or []
