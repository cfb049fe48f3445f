"""Finds Copilot CLI's own plugins, whose skills, commands and agents it sends to the model past every hook."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from hookfold.host.agents.instructions import CliPlugin, object_in
from hookfold.host.base.values import Json

#: Where a plugin or a marketplace may keep its manifest.
_MANIFEST_FOLDERS = (".", ".plugin", ".github/plugin", ".claude-plugin")


def turned_on(users: list[Json], projects: list[Json], given: list[Path], cwd: Path) -> list[CliPlugin]:
    """Return the plugins that these settings may turn on, and those in the `given` folders.

    Copilot CLI heeds a project's settings only if it is trusted, so here they can turn a plugin on, and never off.
    """
    enabled = {name: is_on for settings in users for name, is_on in _entries(settings, "enabledPlugins")}
    enabled |= {name: True for settings in projects for name, is_on in _entries(settings, "enabledPlugins") if is_on}
    found = [CliPlugin.read(folder, _MANIFEST_FOLDERS) for folder in given]
    for settings in (*users, *projects):
        found += [*_copied(settings, enabled), *_used_in_place(settings, enabled, cwd)]
    return found


def _copied(settings: Json, enabled: Json) -> Iterator[CliPlugin]:
    """Yield the enabled plugins of which Copilot CLI keeps a copy."""
    for _, copy in _entries(settings, "installedPlugins"):
        match copy:
            case {"name": name, "marketplace": market, "cache_path": str(path)}:
                if enabled.get(f"{name}@{market}", copy.get("enabled", True)):
                    yield CliPlugin.read(Path(path), _MANIFEST_FOLDERS)


def _used_in_place(settings: Json, enabled: Json, cwd: Path) -> Iterator[CliPlugin]:
    """Yield the enabled plugins of local marketplaces, which are not copied."""
    for market, entry in _entries(settings, "extraKnownMarketplaces"):
        match entry:
            case {"source": {"path": str(path)}}:
                for folder, offer in _offered_in(cwd / os.path.expanduser(path)):
                    if enabled.get(f"{offer.get('name')}@{market}"):
                        yield CliPlugin.read(folder, _MANIFEST_FOLDERS, offer)


def _offered_in(marketplace: Path) -> Iterator[tuple[Path, Json]]:
    """Yield the folder and the entry of each plugin that lies in a local marketplace."""
    for manifest in (object_in(marketplace / place / "marketplace.json") for place in _MANIFEST_FOLDERS):
        root = str(dict(_entries(manifest, "metadata")).get("pluginRoot", "."))
        for _, offer in _entries(manifest, "plugins"):
            match offer:
                case {"source": str(source)}:
                    yield from ((folder, offer) for folder in {marketplace / source, marketplace / root / source})


def _entries(settings: Json, key: str) -> Iterable[tuple[Any, Any]]:
    """Return the pairs of a setting that is an object or a list. A mistyped one is Copilot CLI's to report."""
    value = settings.get(key)
    return value.items() if isinstance(value, dict) else enumerate(value if isinstance(value, list) else ())
