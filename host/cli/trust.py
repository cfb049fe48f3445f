"""`hookfold trust`: a project's own plugins stay out until the user has seen what they ask for."""

from pathlib import Path

import click

from hookfold.host.base.startup import working_folder
from hookfold.host.cli import common, consent
from hookfold.host.cli.consent import say
from hookfold.host.manage import trust
from hookfold.host.manage.errors import Rejected
from hookfold.host.manage.setup import Setup


@click.command("trust")
@click.argument("folder", metavar="[DIR]", required=False, type=click.Path(file_okay=False, path_type=Path))
@consent.yes_option
@click.option("--revoke", is_flag=True, help="Withdraw the trust.")
def command(folder: Path | None, yes: bool, revoke: bool) -> None:
    """Trust DIR/.hookfold/hookfold.toml and its plugins, as they are now.

    DIR is by default the git root above the current folder, or else that folder.
    """
    with consent.rejecting_clearly():
        root = folder or trust.project_root(working_folder())
        state, file = trust.project_state(root)
        if revoke:
            say(f"{file} is no longer trusted" if trust.revoke(file) else f"{file} was not trusted")
            return
        if state == "no file":
            raise common.CannotRun(f"there is no file at {file}")
        sha256, setup = trust.digest(file), Setup.read(file)
        plugins = [plugin for plugin in setup.plugins if plugin.listing.author == "project"]
        say(f"{file} ({state}) adds {len(plugins)} plugin{'' if len(plugins) == 1 else 's'}")
        for plugin in plugins:
            consent.show(plugin.source, setup.notes_on(plugin), path=str(plugin.source.path))
        if (above := trust.project_root(root)) != file.parents[1]:
            say(f"warning: in that folder the project is {above}, so this file is not the one looked for", err=True)
        if state != "trusted":
            consent.ask("Trust it?", yes)
        if trust.digest(file) != sha256:
            raise Rejected("the project changed meanwhile; run `hookfold trust` again")
        trust.grant(file, sha256)
        say(f"trusted {file}")
