"""The start-up files by which bash and zsh hand each of Codex's commands to `output_relay.py`.

Codex's setting `shell_environment_policy.set` points `BASH_ENV` and `ZDOTDIR` at them. The command's text is not
touched, so Codex's own rules, approvals and sandbox treat it as before. Each file first gives those two back, so
that the command and its children start as they would have.
"""

import os
import re
import shlex
from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path

from hookfold.host.agents.codex import toml_text
from hookfold.host.agents.connection import Changes, Connection

RELAY = Path(__file__).with_name("output_relay.py")
#: With no `SHLVL`, bash takes Codex's sandbox or an SSH session for a remote login, and reads no `BASH_ENV`.
KEYS: list[toml_text.Key] = [("shell_environment_policy", "set", name) for name in ("BASH_ENV", "ZDOTDIR", "SHLVL")]

_BASH = """\
# Written by `hookfold install`. It keeps a running command's output from the model until hookfold has seen it.
{restore}
if [ -n "${{CODEX_THREAD_ID-}}" ] && [ -n "${{BASH_EXECUTION_STRING-}}" ] && {is_there}; then
  shopt -q login_shell && exec {relay} "$BASH" -lc "$BASH_EXECUTION_STRING" "$0" "$@"
  exec {relay} "$BASH" -c "$BASH_EXECUTION_STRING" "$0" "$@"
fi
if [ -f "${{BASH_ENV-}}" ]; then . "$BASH_ENV"; fi
"""
_ZSH = """\
# Written by `hookfold install`. It keeps a running command's output from the model until hookfold has seen it.
{restore}
if [ -n "${{CODEX_THREAD_ID-}}" ] && [ -n "${{ZSH_EXECUTION_STRING-}}" ] && {is_there}; then
  [[ -o login ]] && exec {relay} "${{ZSH_ARGZERO:-zsh}}" -lc "$ZSH_EXECUTION_STRING" "$ZSH_ARGZERO" "$@"
  exec {relay} "${{ZSH_ARGZERO:-zsh}}" -c "$ZSH_EXECUTION_STRING" "$ZSH_ARGZERO" "$@"
fi
if [ -f "${{ZDOTDIR:-$HOME}}/.zshenv" ]; then . "${{ZDOTDIR:-$HOME}}/.zshenv"; fi
"""


def settings(folder: Path) -> dict[toml_text.Key, str]:
    """Return the settings that make the shells read the files beneath this folder of Codex's."""
    bash_env = re.sub(r"[$`\\]", r"\\\g<0>", str(folder / "hookfold/bashenv"))  # bash expands this variable's value.
    return dict(zip(KEYS, (bash_env, str(folder / "hookfold"), "1"), strict=True))


def paths(folder: Path) -> list[Path]:
    return [folder / "hookfold/bashenv", folder / "hookfold/.zshenv"]


def installing(connection: Connection, file: Path, text: str, inherited: Mapping[str, str]) -> tuple[str, Changes]:
    """Return the text of a config.toml with the variables set, and the start-up files.

    What each variable would have been is taken from that text, or else from the `inherited` environment.
    """
    python, *flags, client, service = connection.client_argv()
    relay = shlex.join([python, *flags, os.fspath(RELAY), client, service])
    is_there = f"[ -x {shlex.quote(python)} ] && [ -f {shlex.quote(os.fspath(RELAY))} ]"
    restoring = []
    ours = settings(connection.folder)
    if toml_text.value_before(file, toml_text.parsed(text), KEYS[0], connection.before) == ours[KEYS[0]]:
        for key in KEYS:  # They are from an `install` whose record is lost, or was made on another machine.
            toml_text.note_as_added(file, key, ours[key], connection.before)
    for key in KEYS:
        name = key[-1]
        value = toml_text.value_before(file, toml_text.parsed(text), key, connection.before) or inherited.get(name)
        if name != "SHLVL":
            is_own = value and value != ours[key]
            restoring.append(f"export {name}={shlex.quote(str(value))}" if is_own else f"unset {name}")
        text = toml_text.with_key(file, text, key, ours[key], connection.before)
    texts = (one.format(restore="\n".join(restoring), is_there=is_there, relay=relay) for one in (_BASH, _ZSH))
    return text, dict(zip(paths(connection.folder), texts, strict=True))


def is_sound(folder: Path) -> bool:
    """Return whether the files are there, and run this installation's relay."""
    relay = os.fsencode(shlex.quote(os.fspath(RELAY)))
    return all(path.is_file() and relay in path.read_bytes() for path in paths(folder))


def left_out_by(patterns: list[str]) -> list[str]:
    """Return the variables that Codex drops if it keeps only those that match these patterns."""
    return [name for *_, name in KEYS if not any(fnmatchcase(name, str(pattern).upper()) for pattern in patterns)]
