"""The command line. Each command's module is imported only when it runs."""

import atexit
import gc
import importlib
import io
import sys

import click

#: Where each command is, as MODULE or MODULE:NAME. Without a name, it is the module's `command`.
_COMMANDS = {
    "install": "connect:install",
    "uninstall": "connect:uninstall",
    "doctor": "doctor",
    "explain": "explain",
    "undo": "undo",
    "service": "service",
    "run": "run",
    "rehearse": "rehearse",
    "validate": "validate",
    "audit": "audit",
    "census": "census",
    "new": "new",
    "plugin": "plugin",
    "trust": "trust",
    "serve": "serve",
    "mcp-proxy": "mcp_proxy",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module, _, name = _COMMANDS[cmd_name].partition(":")
        command: click.Command = getattr(importlib.import_module(f"{__name__}.{module}"), name or "command")
        return command


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="hookfold")
def main() -> None:
    """The hooks backend for agent CLIs."""
    atexit.register(gc.freeze)  # searching every module for cycles, only to exit, is a sixth of a short command
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
