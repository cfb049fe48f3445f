"""The installed copies. Each has a slot of its own, `plugins/SLOT/NAME`, with its record beside it.

Nothing in a slot loads until the user's file lists it, so one edit of that file commits both.
"""

import os
import re
import secrets
import shutil
from pathlib import Path

import msgspec

from hookfold.host.config.data_folder import data_folder
from hookfold.host.plugin_store.errors import Rejected
from hookfold.host.plugin_store.offer import Offer
from hookfold.host.plugin_store.origin import PluginOrigin
from hookfold.host.plugin_store.storage import read_record, sync_tree, write_record
from hookfold.host.plugins.observers import INSTALL_RECORD


class Install(msgspec.Struct, frozen=True):
    """The record of one installed copy. `offer` is what the user agreed to, whatever has become of the copy since."""

    origin: PluginOrigin
    commit: str | None
    offer: Offer
    #: What it was when it was sound. `plugins/observers.py` reads these if the copy is damaged.
    is_observer: bool = False
    declares_closed: bool = False


def _slots() -> Path:
    return data_folder() / "plugins"


def checked_name(name: str) -> str:
    """Return a plugin's name if it is safe as a folder's, and else raise Rejected."""
    if name.startswith((".", "-")) or name != name.strip() or re.search(r"[/\\]", name):
        raise Rejected(f"the plugin's name {name!r} cannot be a folder's: it has a slash, or starts with . or -")
    return name


def new_place(name: str, sha256: str) -> Path:
    """Return the path for a copy in a new slot. None is reused, even for the same files, which may have been edited."""
    return _slots() / f"{sha256[:12]}-{secrets.token_hex(3)}" / checked_name(name)


def put(copy: Path, place: Path, install: Install) -> None:
    """Move a fetched copy to its place, write its record beside it, and put both on the disk."""
    write_record(place.with_name(INSTALL_RECORD), install)
    shutil.move(copy, place)
    sync_tree(place.parent)


def is_in_a_slot(path: Path) -> bool:
    return Path(os.path.realpath(path.parent)).parent == Path(os.path.realpath(_slots())) and path.name != ".."


def is_installed(path: Path) -> bool:
    return is_in_a_slot(path) and (path.parent / INSTALL_RECORD).is_file()


def install_at(path: Path) -> Install | None:
    return read_record(path.parent / INSTALL_RECORD, Install) if is_installed(path) else None


def discard(path: Path) -> None:
    """Delete an installed copy with its slot. Whatever `put` did not put there is left alone."""
    if is_installed(path):
        shutil.rmtree(path.parent, ignore_errors=True)
