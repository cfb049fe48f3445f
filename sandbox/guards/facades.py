"""Builds the read-only facades that plugins get in place of library modules.

Everything that they may need is imported here, in the template, because a confined worker can open no file.
"""

import codecs
import datetime
import enum
import hashlib
import hmac
import importlib
import importlib.machinery
import marshal
import sys
from types import ModuleType
from typing import Any

from hookfold.sandbox import errors
from hookfold.sandbox.analysis.offered import MODULES, PACKAGES, SHELL
from hookfold.sandbox.guards.attributes import Facade
from hookfold.sandbox.library.caches import guard_shared_caches
from hookfold.sandbox.library.stand_ins import INERT, STAND_INS, install_module

PLUGIN_ERRORS = {error.__name__: error for error in (errors.Aborted, errors.ApiError, errors.CoreError, errors.Denied)}

#: Modules and codecs that the offered libraries would load only on first use.
_IMPORTED_LAZILY = ("_strptime", "heapq", "unicodedata", "inspect", "struct", "__future__")
_CODECS = (
    "ascii cp1252 idna latin-1 punycode raw-unicode-escape unicode-escape utf-16 utf-16-be utf-16-le utf-32 utf-8-sig"
)


def _members(module: str) -> dict[str, Any]:
    """Return a module's offered members, with a stand-in for each that is not safe as it is."""
    if module in PACKAGES:
        return {}
    if module in ("typing", "hookfold.sandbox.types"):
        offered = {name: PLUGIN_ERRORS.get(name, INERT) for name in MODULES[module]}
    else:
        real = importlib.import_module(module)
        offered = {name: getattr(real, name) for name in MODULES[module] if hasattr(real, name)}
    # An enum keeps each combination that is made of its members, in a table that all plugins would share.
    offered = {name: value.value if isinstance(value, enum.Enum) else value for name, value in offered.items()}
    return offered | STAND_INS.get(module, {})


def build_facades() -> dict[str, Facade]:
    """Import every offered module, and return the facades by name. Call this once, before confinement."""
    install_module()
    for module in _IMPORTED_LAZILY:
        importlib.import_module(module)
    for codec in _CODECS.split():
        codecs.lookup(codec)
    "\ufffd".encode("ascii", "namereplace")  # loads the table of character names
    datetime.datetime.now().astimezone()  # reads the time zone
    for digest in MODULES["hashlib"] & hashlib.algorithms_available:
        hashlib.new(digest, usedforsecurity=False)
    hmac.new(b"", b"", "sha256")  # loads OpenSSL's provider of MACs
    facades = {module: Facade(module, _members(module)) for module in (*MODULES, *PACKAGES) if module != SHELL}
    guard_shared_caches()
    for module, facade in facades.items():
        package, _, name = module.rpartition(".")
        if package:
            vars(facades[package])[name] = facade
    return facades


class _SentCodeImporter:
    """An import finder and loader for marshalled code from the host, since a confined worker can open no file."""

    def __init__(self, code: dict[str, bytes]) -> None:
        self._code = code

    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        loader: Any = self
        is_package = any(other.startswith(f"{name}.") for other in self._code)
        return importlib.machinery.ModuleSpec(name, loader, is_package=is_package) if name in self._code else None

    def create_module(self, spec: object) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        exec(marshal.loads(self._code[module.__name__]), vars(module))


def add_shell(facades: dict[str, Facade], code: dict[str, bytes]) -> None:
    """Import the shell parser from the code that the host sent, and offer it, unless this worker has it already."""
    if SHELL in facades:
        return
    sent = _SentCodeImporter(code)
    sys.meta_path.insert(0, sent)
    try:
        shell = importlib.import_module(SHELL)
    finally:
        sys.meta_path.remove(sent)
    members = {name: INERT if name.istitle() else getattr(shell, name) for name in MODULES[SHELL]}
    facades[SHELL] = vars(facades["hookfold.sandbox"])["shell"] = Facade(SHELL, members)
