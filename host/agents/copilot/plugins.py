"""Finds Copilot CLI's own plugins, whose skills, commands and agents it sends to the model past every hook."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from hookfold.host.agents.instructions import CliPlugin, object_in
from hookfold.host.base.values import Json

#: Where a plugin or a marketplace may keep its manifest.
_MANIFEST_FOLDERS = (".", ".plugin", ".github/plugin", ".claude-plugin")


def turned_on(users: list[Path], projects: list[Path], given: list[Path], cwd: Path) -> list[CliPlugin]:
    """Return the plugins that these settings files may turn on, and those in the `given` folders.

    Copilot CLI heeds a project's settings only if it is trusted, so here they can turn a plugin on, and never off.
    """
    enabled = {name: is_on for file in users for name, is_on in _entries(object_in(file), "enabledPlugins")}
    enabled |= {name: True for file in projects for name, is_on in _entries(object_in(file), "enabledPlugins") if is_on}
    found = [_plugin_in(folder, {}) for folder in given]
    for settings in map(object_in, [*users, *projects]):
        for _, copy in _entries(settings, "installedPlugins"):
            match copy:
                case {"name": name, "marketplace": market, "cache_path": str(path)}:
                    if enabled.get(f"{name}@{market}", copy.get("enabled", True)):
                        found.append(_plugin_in(Path(path), {}))
        for market, entry in _entries(settings, "extraKnownMarketplaces"):
            match entry:
                case {"source": {"path": str(path)}}:  # A local marketplace's plugins are used where they are.
                    for folder, offer in _offered_in(cwd / os.path.expanduser(path)):
                        if enabled.get(f"{offer.get('name')}@{market}"):
                            found.append(_plugin_in(folder, offer))
    return found


def _plugin_in(folder: Path, offer: Json) -> CliPlugin:
    return CliPlugin(folder, [offer, *(object_in(folder / place / "plugin.json") for place in _MANIFEST_FOLDERS)])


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
