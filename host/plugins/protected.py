"""hookfold's own files, as one load knows them. No write grant reaches them, and a guard can be told of them."""

import contextlib
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import msgspec

from hookfold.host.base.errors import ConfigError
from hookfold.host.base.folders import as_text
from hookfold.host.base.values import Json
from hookfold.host.census.writer import rotated
from hookfold.host.config.config import MANAGED_FILE, Config, users_file
from hookfold.host.config.data_folder import connections_folder, data_folder
from hookfold.host.config.files import RULES_PLUGIN
from hookfold.host.config.manifest import LINKS, OWN_FILES, RULES, UNDO_STORE, parse_toml, read_bytes
from hookfold.host.plugins.pin import MAX_FILES, entries
from hookfold.host.plugins.plugin import Plugin
from hookfold.host.plugins.source import Source
from hookfold.protocol.data import InvalidData, decode, pack

#: Where the undo stores are, in the data folder.
UNDO_FOLDER = "undo"


def protected_paths(
    config: Config, sources: Iterable[Source], *, root: Path, data_dir: Path, censuses: Iterable[Path]
) -> frozenset[Path]:
    """Return the files and folders that no plugin may write. Each stands for wherever it really leads."""
    files = [*config.files, *(file.path for file in config.settings_files())]
    listed = [path for listing in config.listings for path in (listing.path, listing.original) if path]
    places = [MANAGED_FILE.parent, users_file().parent, users_file(), root / ".hookfold", data_dir]
    # These differ from the host's own in a simulation, which must judge as the service would.
    places += [data_folder(), *_connecting_files()]
    censuses = [*censuses, *(Path(path) for path, _ in config.named_censuses() if path)]
    records = [name for census in censuses for name in rotated(census)]
    return frozenset([*files, *listed, *places, *records, *(link for source in sources for link in _links(source))])


def _connecting_files() -> Iterator[Path]:
    """Yield the files by which agent CLIs are connected. A record that is damaged is `doctor`'s to report."""
    for record in connections_folder().glob("*.json"):
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            yield from map(Path, msgspec.json.decode(record.read_bytes())["protected"])


def with_host_options(protected: Iterable[Path], config: Config, data_dir: Path, plugin: Plugin) -> Plugin:
    """Return the plugin with the options that the host supplies filled in, if it declares them."""
    wanted = plugin.source.manifest.filled_by_host
    if not wanted or not plugin.options:
        return plugin
    folders = config.given_folders
    spellings = [[as_text(os.path.normpath(folder)), as_text(os.path.realpath(folder))] for folder in folders]
    known: dict[str, Callable[[], object]] = {
        OWN_FILES: lambda: _outermost(protected),
        LINKS: lambda: [pair for pair in spellings if pair[0] != pair[1]],
        UNDO_STORE: lambda: _outermost([data_dir / UNDO_FOLDER, data_folder() / UNDO_FOLDER]),
        RULES: lambda: _rules_for(plugin, config),
    }
    try:
        options = decode(plugin.options) | {name: known[name]() for name in wanted}
        return msgspec.structs.replace(plugin, options=pack(options, plugin.confinement.limits.value_bytes)[1])
    except (ConfigError, InvalidData) as error:
        return plugin.refused(plugin.refusal or f"options: {error}")


def _rules_for(plugin: Plugin, config: Config) -> list[Json]:
    """Return the configuration's rules for `config-rules`, and for any other plugin those in its folder `rules/`."""
    if plugin.listing.path == RULES_PLUGIN:
        return config.rules_of(plugin.listing.author)
    files = sorted(plugin.source.folder.glob("rules/*.toml")) if plugin.source.folder else []
    return [entry for file in files for entry in _entries(read_bytes(file, file.name), file.name)]


@functools.lru_cache(maxsize=64)
def _entries(data: bytes, name: str) -> list[Json]:
    """Return a file's entries without their examples, which are for the tests."""
    entries = parse_toml(data, dict[str, list[Json]], name).get("rule", [])
    return [{"unless": []} | {key: one[key] for key in one if key not in ("stops", "passes")} for one in entries]


def _outermost(paths: Iterable[Path]) -> list[str]:
    """Return each path as it is named and as it really is, without those that lie within another.

    So a file that comes and goes inside a folder changes no plugin's options, and restarts none.
    """
    spelled = {Path(spell(path)) for path in paths for spell in (os.path.normpath, os.path.realpath)}
    return sorted({as_text(path) for path in spelled if spelled.isdisjoint(path.parents)})


def _links(source: Source) -> Iterator[Path]:
    """Yield the symlinks in a plugin's folder whose targets it loads or can read."""
    if (folder := source.folder) is None:
        return
    read = {part for name in (*source.hashes, *source.texts) for part in (Path(name), *Path(name).parents)}
    yield from (folder / part for part in read if os.path.islink(folder / part))
    with contextlib.suppress(OSError):
        for _, file in itertools.islice(entries(folder), MAX_FILES // 10):
            if file.is_symlink() and not file.is_dir():  # the plugin reads its data through these
                yield file
