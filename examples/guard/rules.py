"""Which shell commands to refuse. A list like this catches accidents; it cannot stop someone who hides a command."""

import posixpath
import re
import shlex

PIPED_TO_SHELL = re.compile(r"\b(curl|wget)\b[^|;]*\|\s*(sudo\s+)?(ba|z|da)?sh\b")


def objection(command: str) -> str | None:
    """Raises ValueError for a command that cannot be split into words."""
    words = shlex.split(command)
    for position, word in enumerate(words):
        program, rest = posixpath.basename(word), words[position + 1 :]
        flags = "".join(flag[1:] for flag in rest if re.fullmatch(r"-[a-zA-Z]{1,4}", flag))
        if program == "rm" and ("r" in flags.lower() or "--recursive" in rest) and ("f" in flags or "--force" in rest):
            return "rm -rf is not allowed"
        if program.startswith("mkfs") or (program == "dd" and any(part.startswith("of=/dev/sd") for part in rest)):
            return "writing to a disk directly is not allowed"
    return "piping a download to a shell is not allowed" if PIPED_TO_SHELL.search(command) else None
