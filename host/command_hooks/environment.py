"""What a command hook is started with, and the files that are kept for it."""

import contextlib
import hashlib
import os
import re
import shlex
import shutil
import string
import subprocess
import time
from pathlib import Path

from hookfold.host.config.handlers import Command

_GET_ENV_FILE = ("SessionStart", "Setup", "CwdChanged", "FileChanged")
_PLACEHOLDER = re.compile(r"\$\{(CLAUDE_PROJECT_DIR|CLAUDE_PLUGIN_ROOT|CLAUDE_PLUGIN_DATA)\}")
_MAX_CONTEXT = 10_000
_PREVIEW = 2_000
_KEPT_SECONDS = 30 * 24 * 3600


def environment_of(command: Command, event: str, root: Path, data_dir: Path, session: str) -> dict[str, str]:
    """Return a hook's environment: the host's, the settings' `env`, and the CLAUDE_* variables."""
    given = {**os.environ, **{_native(name): _native(value) for name, value in command.env.items()}}
    # The exporter's settings hold the host's own credentials.
    environment = {name: value for name, value in given.items() if not name.startswith("OTEL_")}
    environment["CLAUDE_PROJECT_DIR"] = str(root)
    if plugin := command.plugin_root:
        environment["CLAUDE_PLUGIN_ROOT"] = str(plugin)
        with contextlib.suppress(OSError):  # a guard that keeps no data still runs
            folder = _folder(data_dir, f"plugins/{plugin.name}-{_digest(str(plugin))}")
            environment["CLAUDE_PLUGIN_DATA"] = str(folder)
    if event in _GET_ENV_FILE and not environment.get("CLAUDE_ENV_FILE"):
        name = session if re.fullmatch(r"[\w-]{1,100}", session, re.A) else _digest(session)
        try:
            environment["CLAUDE_ENV_FILE"] = str(_file(data_dir, "env", f"{name}.sh"))
        except OSError:
            environment["CLAUDE_ENV_FILE"] = os.devnull
    return environment


def argv_of(command: Command, environment: dict[str, str]) -> list[str]:
    """Return the arguments that start a hook, with placeholders such as `${CLAUDE_PLUGIN_ROOT}` filled in."""

    def filled(placeholder: re.Match[str]) -> str:
        path = environment.get(placeholder[1], placeholder[0])
        # A shell would misread a path that needs quotes, so that one is left for it to expand from its environment.
        return path if command.args is not None or shlex.quote(path) == path else placeholder[0]

    if command.args is not None:
        return [_PLACEHOLDER.sub(filled, _native(part)) for part in (command.command, *command.args)]
    text = _native(command.command)
    return [command.shell, "-c", _PLACEHOLDER.sub(filled, text) if command.plugin_root else text]


def missing_program(command: Command, root: Path) -> str | None:
    """Return the program that the hook begins with, if its name is literal and it cannot be run. No hook runs."""
    known = {"CLAUDE_PROJECT_DIR": root, "CLAUDE_PLUGIN_ROOT": command.plugin_root, "HOME": Path.home()}
    try:
        first = command.command if command.args is not None else next(iter(shlex.split(command.command)), "")
    except ValueError:
        return None
    paths = {name: path for name, path in known.items() if path}
    if not re.fullmatch(r"[\w ~/.+@-]+", string.Template(first).safe_substitute(dict.fromkeys(paths, "/"))):
        return None
    program = string.Template(first).safe_substitute(paths)
    if "/" in program:
        return None if shutil.which(root / os.path.expanduser(program)) else program
    # Only the shell knows its builtins and keywords.
    environment = {**os.environ, **command.env}
    if not shutil.which(command.shell, path=environment.get("PATH")):
        return command.shell
    look_up = [command.shell, "-c", 'command -v -- "$1"', "hookfold", program]
    found = subprocess.run(look_up, env=environment, stdin=subprocess.DEVNULL, capture_output=True)
    return program if found.returncode else None


def _native(text: str) -> str:
    """Return the text so that it reaches a child as UTF-8, whatever the host's locale."""
    return os.fsdecode(text.encode())


def previewed(context: str, data_dir: Path) -> str:
    """Return a hook's context, or a preview of it if it would crowd out the conversation. The whole goes to a file."""
    if len(context) <= _MAX_CONTEXT:
        return context
    try:
        file = _file(data_dir, "output", f"{_digest(context)}.txt")
        file.write_text(context, "utf-8")
    except OSError:
        return f"{context[:_MAX_CONTEXT]}\n[cut short, from {len(context):,} characters]"
    return f"{context[:_PREVIEW]}\n[cut short; all {len(context):,} characters are in {file}]"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def _folder(data_dir: Path, name: str) -> Path:
    """Return a folder for command hooks within the data folder, which is made if need be."""
    top = data_dir / ".command-hooks"
    top.mkdir(0o700, parents=True, exist_ok=True)
    (top / name).mkdir(parents=True, exist_ok=True)
    return top / name


def _file(data_dir: Path, kind: str, name: str) -> Path:
    """Return a private file for a hook, which is made if need be. Old files of this kind are deleted on the way."""
    folder = _folder(data_dir, kind)
    for old in folder.iterdir():
        with contextlib.suppress(OSError):
            if old.stat().st_mtime < time.time() - _KEPT_SECONDS:
                old.unlink()
    (folder / name).touch(0o600)
    return folder / name
