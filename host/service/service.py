"""The service's life: it serves until it is idle, told to stop, or older than its own code."""

import contextlib
import json
import os
import signal
import socket
import sys
import time
import traceback
from pathlib import Path

import anyio
import msgspec

from hookfold.host.agents.registry import AGENTS
from hookfold.host.base.absence import is_absent
from hookfold.host.base.errors import ConfigError
from hookfold.host.base.plainly import plainly
from hookfold.host.base.startup import zone_environment
from hookfold.host.base.values import Json
from hookfold.host.base.version import VERSION
from hookfold.host.census.masking import masked
from hookfold.host.config.config import users_file
from hookfold.host.config.manifest import parse_toml, read_bytes
from hookfold.host.pool.launch import SERVICES_WORKER, HeadStart
from hookfold.host.pool.spawner import Spawner
from hookfold.host.service import client
from hookfold.host.service.handler import MessageHandler
from hookfold.host.service.incoming import Incoming, Stdout
from hookfold.host.service.probe import ProbeReport
from hookfold.host.service.sessions import Sessions
from hookfold.host.service.stamps import stamp
from hookfold.host.service.transport import HttpReply, Transport
from hookfold.host.service.twins import Twins

#: How long the service, or one project's host, stays open unused.
IDLE_SECONDS = 15 * 60.0
#: How long a call may wait for its result.
PARKED_SECONDS = 2 * 3600.0
TIDY_SECONDS = 2.0
#: How long a parked call keeps an outdated service from making way. If only the service's settings have changed,
#: a call does so for as long as its turn lasts.
_UPGRADE_SECONDS = 5 * 60.0
#: How long an ending service still answers, so that clients that have just connected are told to start another.
_DRAIN_SECONDS = 0.1


class _EnvironmentFile(msgspec.Struct, forbid_unknown_fields=True):
    """The user's service.toml."""

    format: int = 1
    env: dict[str, str] = {}


class Service:
    """The one object of the service's process. `__main__` makes it, and the process ends when `run` returns.

    It owns the transport, the message handler and the sessions. It ends by removing its socket, so the next client
    starts a new service, and no one has to restart it.
    """

    def __init__(self, folder: Path) -> None:
        self._address = client.address(str(folder))
        self._environment_file = users_file().with_name("service.toml")
        self._install_record = folder / "environment.json"
        built_from = client.__file__, __file__, self._install_record, self._environment_file
        #: If any of these files changes, this service is outdated.
        self._stamps = {path: stamp(path) for path in built_from}
        self._socket = stamp(self._address)
        self._sessions = Sessions(folder / "sessions")
        self._twins = Twins()
        self._began = self._used = time.monotonic()

    async def run(self, listener: socket.socket, head_start: HeadStart) -> None:
        """Serve on the socket that the client bound, until it is time to end. All projects share one template."""
        self._ending = anyio.Event()
        zone = zone_environment()
        fault = self._read_environment()
        if zone != zone_environment():
            head_start.cancel()
        with contextlib.closing(Spawner(SERVICES_WORKER, head_start.take())) as spawner:
            async with anyio.create_task_group() as tasks:
                spawner.share(tasks.start_soon)
                self._handler = MessageHandler(tasks, self._sessions, spawner)
                self._handler.fault = fault
                self._transport = Transport(tasks, self, _log_error)
                tasks.start_soon(self._end_on_signal)
                tasks.start_soon(self._transport.serve, listener)
                tasks.start_soon(self._tidy)
                await self._ending.wait()
                self._handler.projects.retire_idle(-1)
                await anyio.sleep(_DRAIN_SECONDS)
                tasks.cancel_scope.cancel()

    def _read_environment(self) -> str | None:
        """Put the variables of service.toml into the environment. Return its fault, for which calls are refused."""
        if not is_absent(file := self._environment_file):
            try:
                os.environ.update(parse_toml(read_bytes(file, str(file)), _EnvironmentFile, str(file)).env)
            except (ConfigError, ValueError, OSError) as error:
                return str(error)
        return None

    def _has_socket(self) -> bool:
        """Return whether the socket at the address is still this service's own."""
        found = stamp(self._address)
        return found is not None and self._socket is not None and found[1] == self._socket[1]  # the same inode

    def _end(self) -> None:
        """Remove the socket, under each name that a change of hostname has given it, and begin to end."""
        if not self._ending.is_set() and self._socket is not None:
            with contextlib.suppress(OSError):
                for path in Path(self._address).parent.glob("*.sock"):
                    if (found := stamp(path)) is not None and found[1] == self._socket[1]:
                        path.unlink()
        self._ending.set()

    async def _end_on_signal(self) -> None:
        with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
            async for _ in signals:
                self._end()

    async def _tidy(self) -> None:
        """Drop what has waited too long, again and again, and end the service once it is idle or unreachable."""
        await anyio.sleep(TIDY_SECONDS)
        self._sessions.forget_old()
        while True:
            self._transport.forget_stale()
            self._handler.parked.end_older_than(PARKED_SECONDS)
            self._handler.projects.retire_idle(IDLE_SECONDS)
            is_busy = self._transport.exchanges or self._handler.parked.groups
            if not self._has_socket() or (not is_busy and time.monotonic() - self._used > IDLE_SECONDS):
                self._end()
            await anyio.sleep(TIDY_SECONDS)

    def accepts_messages(self) -> bool:
        """Return whether to take a new message. An outdated service ends here, unless a call still needs it."""
        self._used = time.monotonic()
        if changed := [path for path, known in self._stamps.items() if stamp(path) != known]:
            self._handler.fault = self._read_environment()
            has_its_code = set(changed) <= {self._install_record, self._environment_file}
            is_awaited = any(
                self._used - group.since < _UPGRADE_SECONDS or (has_its_code and not group.has_outlived_turn)
                for group in self._handler.parked.groups
            )
            if not (is_awaited or self._transport.exchanges):
                self._end()
        return not self._ending.is_set()

    def status(self) -> bytes:
        """Return the JSON that `hookfold service status` shows."""
        projects = [
            {
                "root": str(root),
                "sessions": len(project.sessions),
                "plugins": [plugin.name for plugin in project.host.plugins if plugin.state == "loaded"],
            }
            for root, project in self._handler.projects.by_root.items()
        ]
        facts = {"running": True, "pid": os.getpid(), "version": VERSION, "socket": self._address}
        facts |= {"uptime_s": round(time.monotonic() - self._began), "calls": len(self._handler.parked.groups)}
        return json.dumps({**facts, "projects": projects}).encode()

    async def answer(self, cli: str, body: bytes, stdout: Stdout, *, is_systems: bool) -> HttpReply:
        """Parse one message, which is a CLI's event or `doctor`'s probe, and return the status and the reply."""
        try:
            dialect = AGENTS[cli].dialect
            payload = plainly(json.loads(body))
            message = None if "hookfold_probe" in payload else dialect.parse(payload)
        except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
            return 400, f"the event cannot be read ({type(error).__name__}: {error})".encode(errors="replace")
        if message is None:
            is_examined = os.getpid() in payload.get("examined", ())
            report = ProbeReport() if is_examined else await self._handler.probe(payload["cwd"])
            return 200, json.dumps(msgspec.to_builtins(report)).encode()
        message.session = self._sessions.first_id(message)
        with self._twins.noting(cli, message.occasion.encode() or body, is_systems=is_systems) as is_copy:
            if is_copy:
                return 200, b"{}"
            reply = await self._handler.answer(
                Incoming(dialect, payload, message, len(body), self._sessions.named(message.session), stdout)
            )
        return 200, _encoded(reply)


def _log_error() -> None:
    print(masked(traceback.format_exc()), file=sys.stderr, flush=True)


def _encoded(reply: Json) -> bytes:
    """Return a reply as strict JSON, since a CLI ignores any other.

    A call that holds what JSON lacks has been refused already. In any other place, such as the blocks of
    `prompt.context`, NaN and the infinities become null and bytes become base64, so that the rest still holds.
    """
    try:
        return json.dumps(reply, allow_nan=False).encode()
    except (TypeError, ValueError):
        return json.dumps(json.loads(msgspec.json.encode(reply))).encode()
