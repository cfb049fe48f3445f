"""Which project each session is in. It is kept on disk: after a restart, the agent may be in any folder."""

import contextlib
import hashlib
import os
import time
from pathlib import Path

import msgspec

from hookfold.host.base.errors import ConfigError
from hookfold.host.manage.storage import read_record, write_record
from hookfold.host.manage.trust import project_root
from hookfold.host.service.dialect import Heard

_KEPT_SECONDS = 30 * 24 * 3600
_MAX_IN_MEMORY = 4096


class _Record(msgspec.Struct):
    root: bytes


class Roots:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._known: dict[str, Path] = {}

    def of(self, heard: Heard) -> Path:
        """A session that is started again may be in another, and so is one whose project has been deleted."""
        root = None if heard.kind == "start" else self._known.get(heard.session) or self._read(heard.session)
        if root is not None and (heard.session in self._known or os.path.isdir(root)):
            return self._remember(heard.session, root)
        folders = Path(heard.first_cwd), Path(heard.cwd), *Path(heard.cwd).parents
        root = project_root(next((folder for folder in folders if os.path.isdir(folder)), folders[0]))
        with contextlib.suppress(OSError):  # a full disk must not stop the agent that could clear it
            write_record(self._file(heard.session), _Record(os.fsencode(root)))
        return self._remember(heard.session, root)

    def forget(self, session: str) -> None:
        self._known.pop(session, None)
        self._file(session).unlink(missing_ok=True)

    def forget_old(self) -> None:
        with contextlib.suppress(OSError):
            for file in self._folder.iterdir():
                if time.time() - file.stat().st_mtime > _KEPT_SECONDS:
                    file.unlink()

    def _remember(self, session: str, root: Path) -> Path:
        if len(self._known) >= _MAX_IN_MEMORY:
            self._known.clear()
        self._known[session] = root
        return root

    def _read(self, session: str) -> Path | None:
        with contextlib.suppress(ConfigError, OSError):
            if record := read_record(self._file(session), _Record):
                return Path(os.fsdecode(record.root))
        return None

    def _file(self, session: str) -> Path:
        return self._folder / f"{hashlib.sha256(session.encode()).hexdigest()[:32]}.json"
