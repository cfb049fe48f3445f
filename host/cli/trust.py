"""`hookfold trust`: a project's own plugins stay out until the user has seen what they ask for."""

import os
from pathlib import Path

import click

from hookfold.host.base.startup import working_folder
from hookfold.host.cli import common, consent
from hookfold.host.cli.consent import say
from hookfold.host.config.files import RULES_PLUGIN
from hookfold.host.config.rules import described
from hookfold.host.plugin_store import trust
from hookfold.host.plugin_store.queries import require_trustable
from hookfold.host.plugin_store.setup import Setup
from hookfold.host.plugin_store.worktrees import git_root
from hookfold.host.service.connecting import note_system_connections


@click.command("trust")
@click.argument("folder", metavar="[DIR]", required=False, type=click.Path(file_okay=False, path_type=Path))
@consent.yes_option
@click.option("--revoke", is_flag=True, help="Withdraw the trust.")
def command(folder: Path | None, yes: bool, revoke: bool) -> None:
    """Trust DIR/.hookfold/hookfold.toml and its plugins, as they are now.

    That version stays in force, in every worktree, until you trust another or revoke it.
    DIR is by default the git root above the current folder, or else that folder.
    """
    with consent.rejecting_clearly():
        note_system_connections()
        root = folder or trust.project_root(working_folder())
        file = trust.project_file(root)
        if revoke:
            say(f"{file} is no longer trusted" if trust.revoke(file) else f"{file} was not trusted")
            return
        before = trust.project_state(root)
        after = trust.as_it_is(file)
        if not os.path.isfile(file):
            remedy = "" if before.state == "no file" else "; to end the trust that it had, use --revoke"
            raise common.CannotRun(f"there is no file at {file}{remedy}")
        sha256 = trust.digest(after)
        setup = Setup.read(after)
        plugins = [plugin for plugin in setup.plugins if plugin.listing.author == "project"]
        listed = [plugin for plugin in plugins if plugin.listing.path != RULES_PLUGIN]
        rules = after.read().rule
        and_rules = f" and {common.counted(len(rules), 'rule')}" if rules else ""
        say(f"{file} ({before.state}) adds {common.counted(len(listed), 'plugin')}{and_rules}")
        for plugin in listed:
            consent.show(plugin.source, setup.notes_on(plugin), path=str(plugin.source.path))
        for rule in rules:
            say(f"rule: {described(rule)}")
        for alias in (alias for aliases in setup.config.tool_aliases.values() for alias in aliases):
            if alias.author == "project":
                say(f"the tool {alias}")
        if (above := git_root(root)) != file.parents[1]:
            only = "it counts only for sessions that begin in that very folder, and only while that root is not trusted"
            say(f"warning: this file is beneath the git root {above}, so {only}", err=True)
        require_trustable(setup, plugins)
        if before.state != "trusted":
            consent.ask("Trust it?", yes)
        trust.grant(file, sha256)
        say(f"trusted {file}")
        for why in trust.why_displaced(file.parents[1]):
            say(f"warning: {why}", err=True)
