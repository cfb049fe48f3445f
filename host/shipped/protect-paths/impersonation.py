"""Finds the commands by which an agent could send hookfold a prompt in the person's name, such as `allow CODE`.

Resuming a session is one more way, which `switches.py` finds. A script that hides these words still gets past.
"""

import posixpath
import re

from hookfold.sandbox.shell import Command, only_reads

SOCKET = re.compile(r"hookfold/service/[^/\s]*(?:sock|\*)|/tmp/hookfold-[\d*]+-[\w*]+/")
CLIENT = re.compile(r"hookfold\.host\.service\b|host/service/(?:client|__main__)\.p[yl]|agents/codex/output_relay\.py")
INTERPRETER = re.compile(r"(python|pypy|perl)[\d.]*")
#: These press keys in another program's terminal.
TYPISTS = ("kitten", "kitty", "osascript", "screen", "tmux", "wezterm", "wtype", "xdotool", "ydotool", "zellij")
APPROVAL = re.compile(r"(?i)\ballow\s+(?:space\s+)?(?:\*|[a-z]\d[a-z\d]{4}\b)")


def speaks_for_the_person(command: Command) -> str | None:
    """Return how a command could, in words for the refusal, or None."""
    words = [command.program, *command.outline]
    if command.name in TYPISTS and APPROVAL.search(" ".join([*words, command.input])):
        return "this types an approval, which only the user may give"
    cwd = command.cwd or ""
    text = " ".join([*words, command.input])
    if "hookfold" in cwd or "/service" in cwd:
        text += " " + " ".join(posixpath.normpath(posixpath.join(cwd, word.rpartition(":")[2])) for word in words)
    if "hookfold" not in text and "/service/" not in text and "output_relay" not in text:
        return None
    if SOCKET.search(text) and not only_reads(command):
        return "this reaches the socket of hookfold's service, where it could speak as the user"
    runs_it = INTERPRETER.fullmatch(command.name or "") or command.name in ("client.py", "output_relay.py")
    is_checked = "-m" in words and not any(word.startswith("hookfold.") for word in words)  # as by `-m mypy`
    if runs_it and not is_checked and CLIENT.search(text):
        return "this runs hookfold's own client, through which it could speak as the user"
    return None
