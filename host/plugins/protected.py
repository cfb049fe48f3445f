"""The paths that no write grant reaches, as one load knows them."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

from hookfold.host.config.config import Config
from hookfold.host.plugins.pin import MAX_FILES, entries
from hookfold.host.plugins.source import Source


def protected_paths(config: Config, sources: Iterable[Source]) -> frozenset[Path]:
    """Each stands for wherever it really leads."""
    files = [*config.files, *(file.path for file in config.settings_files())]
    listed = [listing.path for listing in config.listings]
    return frozenset([*files, *listed, *(link for source in sources for link in _links(source))])


def _links(source: Source) -> Iterator[Path]:
    if (folder := source.folder) is None:
        return
    yield from (folder / name for name in source.hashes if (folder / name).is_symlink())
    with contextlib.suppress(OSError):
        for _, file in itertools.islice(entries(folder), MAX_FILES // 10):
            if file.is_symlink() and not file.is_dir():  # the plugin reads its data through these
                yield file
