"""`hookfold service`."""

import click

from hookfold.host.cli import common
from hookfold.host.cli.consent import say
from hookfold.host.service import control


@click.group("service")
def command() -> None:
    """The service behind your agent CLIs. It starts on demand, and ends when idle."""


@command.command()
@common.json_option
def status(as_json: bool) -> None:
    """Say whether it runs, and for which projects."""
    with common.failing_clearly():
        facts = control.status()
    if as_json:
        click.echo(common.to_json(facts))
    elif not facts["running"]:
        say("not running; it starts when a CLI needs it")
    else:
        say(f"running: pid {facts['pid']}, version {facts['version']}, up {facts['uptime_s']} s, at {facts['socket']}")
        for project in facts["projects"]:
            say(f"  {project['root']}: {', '.join(project['plugins']) or 'no plugins'}")


@command.command()
def stop() -> None:
    """End it. The next event starts another."""
    say("stopped" if control.stop() else "it was not running")
