"""`hookfold serve`."""

from typing import Any

import click
import trio

from hookfold.host.adapters.serve.server import serve
from hookfold.host.cli import common
from hookfold.host.config.events import Event
from hookfold.host.simulation.dry_cores import SERVED_BY_THE_EMBEDDER

_SERVABLE = click.Choice([*SERVED_BY_THE_EMBEDDER, "tool.check"])


@click.command("serve")
@common.plugin_options
@common.census_option
@click.option("--settings", multiple=True, metavar="FILE", help="A settings.json of command hooks.")
@click.option(
    "--serves",
    multiple=True,
    type=_SERVABLE,
    metavar="EVENT",
    help="An api call that the client answers, such as ui.ask.",
)
@click.option("--event", "declared", multiple=True, metavar="NAME[=REFUSAL]", help="An event of the client's own.")
@click.option("--quiet", is_flag=True, help="Send no census notifications.")
def command(serves: tuple[str, ...], declared: tuple[str, ...], quiet: bool, **host_options: Any) -> None:
    """Serve the host over stdio, as JSON-RPC 2.0 with one message a line."""
    events = [Event(name, refusal=refusal or None) for name, _, refusal in (text.partition("=") for text in declared)]
    with common.failing_clearly():
        trio.run(serve, serves, not quiet, host_options | {"events": events})
