"""The command line. Each command's module is imported only when it runs."""

import atexit
import gc
import importlib
import io
import sys

import click

#: Where each command is, as MODULE or MODULE:NAME, and its line in `--help`. Without a name, it is `command`.
_COMMANDS = {
    "install": ("connect:install", "Put your plugins behind agent CLIs."),
    "uninstall": ("connect:uninstall", "Take out of agent CLIs what `install` put in."),
    "doctor": ("doctor", "Check that each connected CLI is guarded in this folder."),
    "explain": ("explain", "Say what would be done with a shell command, and why."),
    "undo": ("undo", "Put back what a tool call changed in this project."),
    "service": ("service", "Show or stop the service behind your agent CLIs."),
    "run": ("run", "Send events through the chain, and execute nothing."),
    "rehearse": ("rehearse", "Show what a configuration would refuse, let through or rewrite."),
    "validate": ("validate", "Check plugins, and list what they use."),
    "audit": ("audit", "Try the sandbox on this machine, and show what is enforced."),
    "census": ("census", "Read the census: what agents did, and what hooks did about it."),
    "new": ("new", "Make a plugin with a passing test."),
    "plugin": ("plugin", "Add, update, remove, enable, disable, shadow and list plugins."),
    "trust": ("trust", "Trust a project's own configuration and plugins."),
    "serve": ("serve", "Serve the host over stdio, as JSON-RPC 2.0."),
    "mcp-proxy": ("mcp_proxy", "Put the chain between an MCP client and a stdio server."),
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module, _, name = _COMMANDS[cmd_name][0].partition(":")
        command: click.Command = getattr(importlib.import_module(f"{__name__}.{module}"), name or "command")
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """List the commands without importing them, which would take five times as long as all the rest."""
        with formatter.section("Commands"):
            formatter.write_dl([(name, line) for name, (_, line) in _COMMANDS.items()])


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="hookfold")
def main() -> None:
    """Guard what coding agents do, with rules and sandboxed plugins."""
    atexit.register(gc.freeze)  # searching every module for cycles, only to exit, is a sixth of a short command
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
