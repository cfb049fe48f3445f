"""The shipped plugins that `hookfold install` turns on for a user who has none."""

from collections.abc import Collection

from hookfold.host.config.config import users_file
from hookfold.host.plugin_store import changes
from hookfold.host.plugin_store.editing import Draft
from hookfold.host.plugin_store.errors import Rejected
from hookfold.host.plugin_store.setup import Setup
from hookfold.host.plugin_store.storage import locked

#: In the order in which they are listed.
STARTER_PLUGINS = ("shell-guard", "protect-paths", "secrets", "undo")


def _lists_none(setup: Setup) -> bool:
    return not any(listing.author == "user" for listing in setup.config.listings)


def propose() -> tuple[dict[str, str], list[str]]:
    """Return the description of each plugin that would be turned on, by name, and why any other would not be."""
    descriptions: dict[str, str] = {}
    notes: list[str] = []
    setup = Setup.read()
    if not _lists_none(setup):
        if not any(listing.is_shipped for listing in setup.config.listings):
            notes.append(f"no shipped guard is on. To add them: hookfold plugin add {' '.join(STARTER_PLUGINS)}")
        return descriptions, notes
    for name in STARTER_PLUGINS:
        try:
            proposal = changes.propose_shipped(f"{name}@builtin")
        except Rejected as error:
            notes.append(f"{name} is left out: {error}")
        else:
            descriptions[name] = proposal.plugin.source.manifest.description
            notes += [f"{name}: {note}" for note in proposal.notes]
    return descriptions, notes


def turn_on(names: Collection[str]) -> None:
    """List these plugins in one write, since a later `install` would not add the rest to a file that had some."""
    with locked():
        if names and _lists_none(Setup.read()):  # The file may have changed while the question was open.
            draft = Draft(users_file())
            for name in names:
                draft.append(f"{name}@builtin")
            draft.save()
