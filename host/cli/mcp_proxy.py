"""`hookfold mcp-proxy`: the chain around a stdio MCP server."""

import logging
from typing import Any

import click
import trio

from hookfold.host.base.errors import HookFailed
from hookfold.host.base.extras import needs_extra
from hookfold.host.cli import common


@click.command("mcp-proxy", context_settings={"allow_interspersed_args": False})
@common.plugin_options
@common.census_option
@click.option("--name", metavar="NAME", help="The SERVER in mcp__SERVER__TOOL, for command hooks. By default, its own.")
@click.option(
    "--pass",
    "passed",
    multiple=True,
    type=click.Choice(["resources", "prompts", "logs", "progress"]),
    help="Relay these as they are, past guards and redactors.",
)
@click.argument("server", nargs=-1, required=True, metavar="-- SERVER...")
def command(server: tuple[str, ...], name: str | None, passed: tuple[str, ...], **host_options: Any) -> None:
    """Put the chain between an MCP client and a stdio server.

    SERVER is the server's command line. Exits 0 when the client leaves, 1 if the server leaves first, and 2 if it
    could not start.
    """
    logging.basicConfig(level=logging.WARNING, format="%(name)s: %(message)s")
    with common.failing_clearly():
        with needs_extra("mcp"):
            from hookfold.host.adapters.mcp.proxy import serve
        try:
            server_left = trio.run(serve, server, host_options, name, passed)
        except HookFailed as error:
            raise common.CannotRun(str(error)) from None
    if server_left:
        raise click.ClickException("the MCP server closed the connection")
