"""Tells an observer, which may be left out when it does not load, from a guard, which may not.

The answer is "guard" unless something sound says otherwise. A damaged source never does: an emptied file has no
gating hook, whatever it once had.
"""

from pathlib import Path

import msgspec

from hookfold.host.plugins.source import Source
from hookfold.protocol.catalogue import CATALOGUE
from hookfold.protocol.patterns import PatternError, select
from hookfold.sandbox.analysis.inventory import HookUse

#: The file in which `hookfold plugin add` describes an installed copy. It stands beside that copy.
INSTALL_RECORD = ".install.json"


class _InstalledAs(msgspec.Struct):
    """The part of an install's record that says what the plugin was while its copy was sound."""

    is_observer: bool = False
    declares_closed: bool = False


def only_observes(source: Source) -> bool:
    """Return whether the source is sound, and each hook says `fail="open"` or hears nothing that it could stop."""
    inventory = source.inventory
    if source.refusals or not (inventory.hooks or inventory.provides):
        return False
    return all(map(_is_observer, inventory.hooks))


def _is_observer(hook: HookUse) -> bool:
    if hook.fail is not None:
        return hook.fail == "open"
    try:
        specs = [CATALOGUE[name] for name in select(hook.pattern, CATALOGUE, generator=hook.generator)]
    except PatternError:  # a mistyped name, or an event that an embedder or a plugin adds
        return False
    return not any(spec.refusal or spec.streams or spec.side_effect for spec in specs)


def as_installed(path: Path) -> _InstalledAs:
    """Return what the plugin at `path` was when it was installed. With no record that can be read, nothing is known."""
    try:
        return msgspec.json.decode((path.parent / INSTALL_RECORD).read_bytes(), type=_InstalledAs)
    except (OSError, msgspec.DecodeError):
        return _InstalledAs()
