"""Finds the patches that a shell command would apply, since Codex puts `apply_patch` on the shell's path.

Codex raises an event for such a patch only if it is the whole command. Any other is read from the command here, by the
walk of `sandbox/shell`. That only guesses at what a command prints, so a patch counts as known only if it comes
straight from the command's text, or through commands that cannot change it.
"""

import re
from typing import NamedTuple

from hookfold.host.agents.dialect import Unable
from hookfold.sandbox.shell import read_with
from hookfold.sandbox.shell.flow import Walk
from hookfold.sandbox.shell.marks import GUESS, UNKNOWN, exact, is_one_word, unflagged
from hookfold.sandbox.shell.state import State

_PROGRAMS = ("apply_patch", "applypatch")
#: A command that Codex does not run, but turns into a call of its patch tool, with events of its own.
_WHOLE_COMMAND = re.compile(
    r"""\s*(?:cd +(?:[\w./-]+|'[^'\n]+'|"[\w ./-]+") *&& *)?apply_?patch +<<-? *(['"]?)(\w+)\1\n"""
    r"""\*\*\* Begin Patch\n(?:(?![ \t]*\2).*\n)*\*\*\* End Patch\n\2\s*""",
    re.ASCII,
)
_ADVICE = (
    "this command may apply a patch whose text or folder cannot be known before it runs, so no guard could judge it. "
    "Use the apply_patch tool, or give the patch in a quoted here-document"
)


class ShellPatch(NamedTuple):
    text: str
    cwd: str


class _PatchWalk(Walk):
    """A walk of one command's text that also notes what each `apply_patch` in it is given."""

    def __init__(self, state: State, work: int) -> None:
        super().__init__(state, work)
        #: None stands for a patch that is not known.
        self.patches: list[ShellPatch | None] = []
        #: The commands whose output is exactly the walk's guess, unless they are also in `_inexact`.
        self._exact: set[str] = set()
        self._inexact: set[str | None] = set()

    def record(self, name: str | None, arguments: list[str], program: str = "") -> None:
        if name in _PROGRAMS:
            patch = self._patch_given(arguments)
            if patch not in self.patches:  # The walk goes through a loop more than once.
                self.patches.append(patch)
        elif self.context.stdout is not None:
            if name and self._prints_exactly(name, arguments):
                self._exact.add(name)
            else:
                self._inexact.add(name)
        super().record(name, arguments, program)

    def _prints_exactly(self, name: str, arguments: list[str]) -> bool:
        if name == "cat":
            return arguments in ([], ["-"]) and not self.context.files
        if not all(exact(word) is not None and is_one_word(word) for word in arguments):
            return False
        if name == "echo":
            return len(arguments) == 1 and "\\" not in arguments[0]
        if name != "printf" or not arguments:
            return False
        is_plain_format = not re.search(r"%|\\(?!n)", arguments[0])
        return is_plain_format or arguments[0] == r"%s\n" or (arguments[0] == "%s" and len(arguments) == 2)

    def _patch_given(self, arguments: list[str]) -> ShellPatch | None:
        stdin = self.context.stdin
        if arguments:
            text, writers = arguments[0], self.context.substituted
        elif stdin:
            text, writers = stdin.text, stdin.writers
        else:
            text, writers = "", ()
        cwd = exact(self.state.place.cwd)
        if cwd is None or UNKNOWN in text or not is_one_word(text) or "xargs" in self.context.via:
            return None
        if GUESS in text and not (writers and self._exact.difference(self._inexact).issuperset(writers)):
            return None
        return ShellPatch(unflagged(text), cwd)


def patches_in(command: str, cwd: str) -> list[ShellPatch]:
    """Return the patches for which Codex will raise no event. Raises Unable if one of them cannot be known."""
    if _WHOLE_COMMAND.fullmatch(command):
        return []
    walk = read_with(_PatchWalk, command, cwd)
    known = [patch for patch in walk.patches if patch is not None]
    if len(known) < len(walk.patches) or (walk.unknown and not known and "*** Begin Patch" in command):
        raise Unable(_ADVICE)
    return known
