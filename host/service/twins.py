"""Finds the second copy of a message, which a CLI sends if both the user's settings and the managed ones hook it.

Neither hook can stand down by itself, since it cannot tell whether the CLI runs the other: an open session keeps the
hooks that it began with, and a project may switch one off. So both always send, and only the first to come is judged.
A message is taken for a copy only if the same bytes, or a message of the same `occasion`, have just come by the other
way, and both ways are installed.
"""

import contextlib
import hashlib
import math
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass

from hookfold.host.agents.connection import system_record_file
from hookfold.host.agents.registry import AGENTS
from hookfold.host.base.errors import HookfoldError
from hookfold.host.config.data_folder import connections_folder

#: How long after a message's reply its copy may still come, from a CLI that runs its hooks in turn.
TWIN_SECONDS = 30.0
_MAX_WAITING = 1024


@dataclass(eq=False)
class _First:
    """A message whose copy has not come yet."""

    digest: bytes
    is_systems: bool
    expires: float = math.inf


class Twins:
    """The messages that may yet come again. The service has one for its whole life."""

    def __init__(self) -> None:
        self._waiting: list[_First] = []
        self._system_records = {}
        for cli, agent in AGENTS.items():
            with contextlib.suppress(HookfoldError, OSError):  # `doctor` tells of it
                if agent.system:
                    self._system_records[cli] = system_record_file(agent.system().folder)

    def _is_connected_twice(self, cli: str) -> bool:
        record = self._system_records.get(cli)
        return record is not None and os.path.exists(record) and any(connections_folder().glob(f"{cli}-*.json"))

    @contextlib.contextmanager
    def noting(self, cli: str, body: bytes, *, is_systems: bool) -> Iterator[bool]:
        """Yield whether this message is a copy. If it is not, the block is to answer it."""
        if not self._is_connected_twice(cli):
            yield False
            return
        digest = hashlib.sha256(body).digest()
        self._waiting = [first for first in self._waiting[-_MAX_WAITING:] if first.expires > time.monotonic()]
        for first in self._waiting:
            if first.digest == digest and first.is_systems != is_systems:
                self._waiting.remove(first)
                yield True
                return
        first = _First(digest, is_systems)
        self._waiting.append(first)
        try:
            yield False
        finally:
            first.expires = time.monotonic() + TWIN_SECONDS
