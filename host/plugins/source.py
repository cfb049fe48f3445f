"""Reads a plugin from disk and analyses it. None of its code runs here."""

import hashlib
import importlib.util
import os
from pathlib import Path

import msgspec

from hookfold.host.base.errors import ConfigError, LoadError
from hookfold.host.base.startup import working_folder
from hookfold.host.config.manifest import Manifest, parse_toml, read_bytes
from hookfold.host.plugins.pin import fingerprint
from hookfold.protocol.data import encode
from hookfold.protocol.text import clip, printable
from hookfold.sandbox.analysis.inventory import Inventory
from hookfold.sandbox.analysis.names import PACKAGE_FILE
from hookfold.sandbox.analysis.policy import Refusal, Refused
from hookfold.sandbox.analysis.source import analyse

_RESERVED_NAMES = ("engine", "client")
_MAX_NAME = 100


class Source(msgspec.Struct, frozen=True):
    """A plugin's files as they were read and analysed, before any configuration is applied.

    `code` has each module, compiled under the language policy. `digest` covers their text and the manifest. `folder` is
    None for a plugin that is one file. A source with `refusals` cannot load.
    """

    path: Path
    name: str
    manifest: Manifest
    entry: str
    code: dict[str, bytes]
    inventory: Inventory
    refusals: list[Refusal]
    digest: str
    folder: Path | None
    #: Of the files that were read, by name.
    hashes: dict[str, str] = {}
    #: The text of each module, by its file's name.
    texts: dict[str, str] = {}
    #: Each path at which an import looked for a file or a folder, whether or not it found one.
    sought: frozenset[Path] = frozenset()
    imports_shell: bool = False

    def line(self, file: str, number: int) -> str:
        lines = self.texts.get(file, "").split("\n")
        return lines[number - 1].strip() if 0 < number <= len(lines) else ""

    @property
    def names(self) -> set[str]:
        """The names that a table can give it: its manifest's, and its folder's or file's, as listed and resolved."""
        paths = (Path(os.path.normpath(self.path)), Path(os.path.realpath(self.path)))
        return {self.name, *(path.name if self.folder else path.stem for path in paths)}

    @property
    def has_sound_manifest(self) -> bool:
        return bool(self.hashes) and all(refusal.file != "plugin.toml" for refusal in self.refusals)

    def sha256(self) -> str:
        """Return the hash that a pin is compared with. Raise LoadError if the folder cannot be read whole."""
        return fingerprint(self.path, self.hashes)


def absent_source(path: Path, why: str) -> Source:
    """Return an empty, refused source, which stands for a listing whose plugin cannot be read."""
    name = printable((path.stem if path.suffix == ".py" else path.name)[:_MAX_NAME])
    return Source(path, name, Manifest(), "", {}, Inventory(), [Refusal(name, 0, why)], "", None)


def name_problem(name: str) -> str | None:
    if name in _RESERVED_NAMES:
        return f"the name {name!r} is reserved; choose another"
    if not (name.isprintable() and 0 < len(name) <= _MAX_NAME):
        return f"a plugin's name must be 1 to {_MAX_NAME} printable characters"
    return None


def read_source(path: Path, source_kb: int) -> Source:
    """Read and analyse the plugin at `path`. Raise LoadError if nothing is there; other problems are refusals."""
    try:
        path.stat()
    except OSError as error:
        raise LoadError(f"no plugin at {path}: {error.strerror}") from None
    folder = (working_folder() / path).resolve() if path.is_dir() else None
    entry_file = folder / "hooks.py" if folder else path
    name = folder.name if folder else path.stem
    manifest = Manifest()
    refusals = []
    hashes: dict[str, str] = {}

    def noted(file: str, data: bytes) -> bytes:
        hashes[file] = hashlib.sha256(data).hexdigest()
        return data

    if folder and os.path.lexists(folder / "plugin.toml"):
        try:
            manifest = parse_toml(noted("plugin.toml", read_bytes(folder / "plugin.toml", "")), Manifest, "")
        except ConfigError as error:
            refusals.append(Refusal("plugin.toml", 0, str(error)))
    if manifest.name is not None:
        name = manifest.name
    if problem := name_problem(name):
        refusals.append(Refusal(path.name, 0, problem))
        name = printable(name[:_MAX_NAME])
    entry = "hooks" if folder else "<plugin>"
    room = source_kb << 10
    sought: set[Path] = set()

    def read(module: str) -> tuple[str, str] | None:
        """Return the file name and text of a module that the plugin imports, or None if it has no such module."""
        nonlocal room
        if module != entry and not folder:
            return None
        within = entry_file.name if module == entry else f"{module.replace('.', '/')}.py"
        file = entry_file.parent / within
        sought.update((file, file.parent) if "/" in within else (file,))
        try:
            if not file.is_file():
                return (clip(within), "") if within.endswith(PACKAGE_FILE) and file.parent.is_dir() else None
            room -= file.stat().st_size
            if room < 0:
                raise ValueError(f"the plugin's source is over the limit source_kb of {source_kb} KB")
            return clip(within), importlib.util.decode_source(noted(within, file.read_bytes()))
        except (SyntaxError, UnicodeError, LookupError) as error:
            problem = f"it cannot be decoded; save it as UTF-8 ({error})"
        except (OSError, ValueError) as error:
            problem = str(error)
        raise Refused([Refusal(within, 0, problem)])

    if entry_file.suffix != ".py" or not entry_file.is_file():
        refusals.append(Refusal(path.name, 0, "a plugin is a folder that holds hooks.py, or one .py file"))
        return Source(path, name, manifest, entry, {}, Inventory(), refusals, "", folder)
    analysis = analyse(entry, read)
    manifest = msgspec.structs.replace(manifest, name=name)
    digest = hashlib.sha256(encode([sorted(analysis.sources.values()), manifest])).hexdigest()
    refusals += analysis.refusals
    return Source(
        path=path,
        name=name,
        manifest=manifest,
        entry=entry,
        code=analysis.code,
        inventory=analysis.inventory,
        refusals=refusals,
        digest=digest,
        folder=folder,
        hashes=hashes,
        texts=dict(analysis.sources.values()),
        sought=frozenset(sought),
        imports_shell=analysis.imports_shell,
    )
