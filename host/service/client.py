"""The thin client, which a CLI runs for each event: `python -I -S client.py FOLDER CLI gate|tell [EXCHANGE]`.

It posts its stdin to the service whose folder is FOLDER, and prints the reply. If that fails, a `gate` prints a refusal
and a `tell` an empty reply. `client.py FOLDER start` only starts the service, and prints its socket's path. Users'
settings hold this file's path and these arguments, so neither may change. In managed settings FOLDER is `each-user`.
With EXCHANGE, the quick client (`client.pl`) has sent the message already under that name, and this fetches the reply.

Whatever else the hook's shell prints makes a CLI ignore the reply. So a refusal is given by exit status 2, unless
stdout is known to be clean, and the service asks about stdout before it relies on it (`agents/hook_shell.py`).

Imports are most of its cost, so it has next to none until something goes wrong, and none from hookfold. Its HTTP is
written by hand for the same reason: importing `http.client` would slow every tool call.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import posix
import sys
import time

TYPE_CHECKING = False  # `typing` is slow to import.
if TYPE_CHECKING:
    from collections.abc import Callable

#: Below the timeout that `install` gives the hook, since a CLI that times a hook out may run the tool.
_DEADLINE_SECONDS = 540
#: For `start`, which a CLI waits for less long.
_START_SECONDS = 25
#: The service answers every request sooner, if only to say that it is still at work.
_SILENCE_SECONDS = 30
#: How often a request is made again to services that end before they have read it.
_MAX_RETRIES = 2
_ENDED = "the service ended before it had answered"
_MAX_ADDRESS = 100
_KEPT = "HOME LANG LOGNAME PATH SHELL TZ TZDIR USER PYTHONHOME PYTHONPATH PYTHONUSERBASE"
_KEPT_PREFIXES = ("XDG_", "LC_", "SSL_CERT_", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")
#: How a `tell` says that the agent must keep working. It is not 2, with which Python exits if this file is missing.
KEEP_WORKING = 77
#: How an exchange's id begins if the caller can answer a question about its stdout.
HOOK_ID = "hook-"
#: The same, for a hook that `install --system` wrote. Such a hook gives EACH_USER in place of a folder.
SYSTEM_HOOK_ID = "hook-system-"
EACH_USER = "each-user"
_IGNORE_FORMAT_1 = (
    "(Disregard the next line: hookfold is in place. It comes from hooks that an earlier version installed, which "
    "`hookfold install` replaces.)"
)
REMEDY = "Run `hookfold doctor` in a terminal to find the cause."


def address(folder: str) -> str:
    """Return the socket's path. It is named for the machine, since several may share a home folder.

    If that path is too long for a socket, a folder under /tmp stands in.
    """
    name = f"{_socket.gethostname()[:12].replace('/', '')}.sock"
    if len(f"{folder}/{name}".encode(errors="surrogateescape")) <= _MAX_ADDRESS:
        return f"{folder}/{name}"
    digest = int.from_bytes(folder.encode(errors="surrogateescape")) % (2**61 - 1)
    return f"/tmp/hookfold-{posix.getuid()}-{digest:x}/{name}"


def kept_environment() -> dict[str, str]:
    """Return the variables of this process that the service may inherit."""
    import os

    return {
        name: value for name, value in os.environ.items() if name in _KEPT.split() or name.startswith(_KEPT_PREFIXES)
    }


def _is_systems() -> bool:
    """Return whether this process is a hook that `install --system` wrote."""
    return sys.argv[1:2] == [EACH_USER]


def _plain_environment() -> dict[str, str]:
    """Return the environment for the service of a user who has run no command of hookfold's.

    The CLI's own may be a project's, whose paths must not choose the code or the configuration for every other.
    """
    import os
    import pwd

    home = os.path.expanduser("~")
    environment = {"HOME": home, "PATH": f"/usr/local/bin:/usr/bin:/bin:{home}/.local/bin", "PYTHONNOUSERSITE": "1"}
    environment |= {name: text for name, text in os.environ.items() if name in ("LANG", "TZ") or name[:3] == "LC_"}
    try:
        user = pwd.getpwuid(os.getuid())
    except KeyError:  # as in a container that was started with any number
        return environment
    return environment | {"USER": user.pw_name, "LOGNAME": user.pw_name, "SHELL": user.pw_shell}


def _require_private(path: str) -> None:
    """Refuse a socket unless its folder is a real one that only this user can open."""
    found = posix.lstat(folder := path.rpartition("/")[0])
    if found.st_uid != posix.getuid() or found.st_mode & 0o170077 != 0o040000:
        raise PermissionError(f"{folder} must be a folder that only you can open (chmod 700)")


def connect(folder: str) -> _socket.socket:
    return _connect_to(address(folder))


def _connect_to(path: str) -> _socket.socket:
    _require_private(path)
    connection = _socket.socket(_socket.AF_UNIX)
    connection.settimeout(_SILENCE_SECONDS)
    try:
        connection.connect(path)
    except OSError:
        connection.close()
        raise
    return connection


def connect_or_start(folder: str) -> _socket.socket:
    """Connect to the service, and start it first if none is listening.

    Of many clients that start at once, a lock lets one bind the socket. Requests wait in its backlog until the service
    is up.
    """
    try:
        return connect(folder)
    except (FileNotFoundError, ConnectionRefusedError):
        import os
    path = address(folder)
    for private in (folder, os.path.dirname(path)):
        os.makedirs(private, 0o700, exist_ok=True)
    _require_private(path)
    with open(f"{path}.lock", "a") as lock:
        _take_lock(lock.fileno(), f"{path}.lock")
        try:
            return _connect_while_alive(path)
        except ConnectionRefusedError:
            os.unlink(path)
        except FileNotFoundError:
            pass
        if _adopt_renamed(path):
            return connect(folder)
        listener = _socket.socket(_socket.AF_UNIX)
        try:
            listener.bind(path)
            listener.listen(1024)
            _spawn(folder, listener.fileno())
            return connect(folder)
        finally:
            listener.close()


def _connect_while_alive(path: str) -> _socket.socket:
    """Connect, and try again for as long as a service lives. On macOS a full backlog refuses as a dead socket does."""
    import fcntl

    deadline = time.monotonic() + _SILENCE_SECONDS
    while True:
        try:
            return _connect_to(path)
        except ConnectionRefusedError as refusal:
            with open(f"{path}.alive", "a") as alive:
                try:
                    fcntl.flock(alive, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    if time.monotonic() > deadline:
                        raise TimeoutError("the service takes no connection") from None
                else:
                    raise refusal
        time.sleep(0.01)


def _take_lock(descriptor: int, path: str) -> None:
    """Take the start lock. It is held for a moment, so a holder that keeps it has been stopped or is stuck."""
    import fcntl

    deadline = time.monotonic() + _SILENCE_SECONDS
    while True:
        try:
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() > deadline:
                raise TimeoutError(f"another process has held {path} for {_SILENCE_SECONDS} s") from None
            time.sleep(0.005)


def file_system_id() -> list[int]:
    """Return what tells a container from its host, which may share a home folder and a kernel with it."""
    root = posix.stat("/")
    return [root.st_dev, root.st_ino]


def _adopt_renamed(path: str) -> bool:
    """If the service began under an earlier hostname, give its socket this name too. Return whether it did.

    Another machine's socket refuses a connection, and a container's service has another file system.
    """
    import json
    import os

    folder = os.path.dirname(path)
    for other in (f"{folder}/{name}" for name in os.listdir(folder) if name.endswith(".sock")):
        try:
            connection = _connect_to(other)
            connection.settimeout(5)
            if json.loads(request(connection, "/where")[1]) == file_system_id():
                os.link(other, path)
                return True
        except (OSError, ValueError):
            continue
    return False


def _spawn(folder: str, listener: int) -> None:
    """Start the service in a session of its own, and with none of the hook's pipes, for whose end a CLI would wait.

    Its stdin is a file on which it thereby holds a lock for as long as it lives.
    """
    import fcntl
    import json
    import os
    import subprocess

    try:
        with open(f"{folder}/environment.json", "rb") as record:
            environment = json.load(record)["environment"]
    except FileNotFoundError:
        environment = _plain_environment() if _is_systems() else kept_environment()
    argv, null = [sys.executable, "-P", "-m", "hookfold.host.service", folder, str(listener)], subprocess.DEVNULL
    with (
        open(f"{address(folder)}.alive", "a+") as alive,
        open(f"{folder}/log", "ab", opener=lambda path, flags: os.open(path, flags | os.O_TRUNC, 0o600)) as log,
    ):
        fcntl.flock(alive, fcntl.LOCK_SH)
        service = subprocess.Popen(
            argv, stdin=alive, stdout=null, stderr=log, pass_fds=[listener], env=environment, start_new_session=True
        )
    service.returncode = 0  # it is meant to outlive this process, so there is nothing to warn of


def request(connection: _socket.socket, path: str, body: bytes = b"") -> tuple[int, bytes]:
    """Post one request, and close the connection. Return the status and the body."""
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n"
    received = []
    try:
        connection.sendall(head.encode() + body)
        while piece := connection.recv(1 << 20):
            received.append(piece)
    finally:
        connection.close()
    headers, _, reply = b"".join(received).partition(b"\r\n\r\n")
    if b"content-length: %d\r\n" % len(reply) not in headers.lower() + b"\r\n":
        raise ConnectionError(_ENDED)
    return int(headers[9:12]), reply


def _request_until_read(reach: "Callable[[], _socket.socket]", path: str, body: bytes) -> tuple[int, bytes]:
    """Post one request, and post it again if the service ends without having read it.

    A Unix socket is reset only if its peer left bytes unread, and the service acts only on a whole request. Where
    the system reports a plain end instead, the request is not posted again.
    """
    for _ in range(1 + _MAX_RETRIES):
        try:
            return request(reach(), path, body)
        except (ConnectionResetError, BrokenPipeError):
            continue
    raise ConnectionError(_ENDED)


class _OwnStdout:
    """What is known about this process's stdout. Nothing is looked up until it is asked for."""

    _state = ""
    is_format_1 = False

    def state(self) -> str:
        """Return "clean", "quiet", or "spoiled" and the cause."""
        if not self._state:
            self._state = "spoiled hookfold could not examine the shell that runs its hook"
            sys.path.append(f"{__file__.rpartition('/')[0]}/../agents")
            try:
                shell = __import__("hook_shell").HookShell()
                self.is_format_1 = shell.is_format_1
                self._state = shell.examine()
            except (OSError, ImportError, ValueError, LookupError) as error:
                self._state += f" ({error})"
            if self.is_format_1 and self._state == "quiet":  # Exit status 2 would bring that command's false alarm.
                self._state = "clean"
        return self._state


def exchange(
    folder: str,
    cli: str,
    message: bytes,
    stdout: _OwnStdout | None = None,
    sent_as: str = "",
    *,
    may_start: bool = True,
) -> bytes:
    """Send a message and return its whole reply, by the steps that transport.py describes.

    A message is sent again only if no service took it, so that no hook acts on it twice. `sent_as` is the name of an
    exchange whose message has been sent.
    """
    reach = connect_or_start if may_start else connect
    hook_id = SYSTEM_HOOK_ID if _is_systems() else HOOK_ID
    name = sent_as or f"{hook_id if stdout else ''}{posix.urandom(8).hex()}"
    place = f"/{cli}/{name}"
    step, body = "wait" if sent_as else "send", message
    reply = b""
    while True:
        status, piece = _request_until_read(lambda: reach(folder), f"{place}/{step}/{len(reply)}", body)
        if status == 200:
            return reply + piece
        if status == 428 and stdout:
            step, body = "stdout", stdout.state().encode(errors="replace")
        elif status in (202, 206):
            step, body = "wait", b""
            reply += piece
        elif status != 503:
            raise ConnectionError(piece.decode(errors="replace"))


def users_folder() -> str:
    """Return the service's folder for whoever runs a hook that `install --system` wrote.

    A project may have set XDG_DATA_HOME, so that counts only if this user's own commands have made a folder there.
    """
    import os

    moved = os.path.normpath(f"{os.environ.get('XDG_DATA_HOME', '')}/hookfold/service")
    if os.path.isabs(moved) and os.path.exists(record := f"{moved}/environment.json"):
        try:
            _require_private(record)
            return moved
        except PermissionError:
            pass
    data = "Library/Application Support" if sys.platform == "darwin" else ".local/share"
    return os.path.normpath(os.path.join(os.path.expanduser("~"), data, "hookfold/service"))


class _TooLate(Exception):
    """The deadline has passed. It is no OSError, so that nothing takes it for the failure of one step."""


def _set_deadline(seconds: float) -> None:
    """Have whatever this process is doing after that time raise `_TooLate`."""

    def expire(number: int, frame: object) -> None:
        _signal.setitimer(_signal.ITIMER_REAL, _SILENCE_SECONDS)  # for writing the refusal
        raise _TooLate(f"no answer came within {seconds} s")

    _signal.signal(_signal.SIGALRM, expire)
    _signal.pthread_sigmask(_signal.SIG_UNBLOCK, [_signal.SIGALRM])  # the CLI may have blocked it
    _signal.setitimer(_signal.ITIMER_REAL, seconds)


def write(descriptor: int, data: bytes) -> None:
    """Write all of it, also if the CLI or a start-up file has made the pipe non-blocking."""
    posix.set_blocking(descriptor, True)
    rest = memoryview(data)
    while rest:
        rest = rest[posix.write(descriptor, rest) :]


def _deliver(reply: bytes, role: str, stdout: _OwnStdout) -> int:
    """Print a reply in a form that the CLI will heed, and return the exit status."""
    reason = None
    if (b'"decision": "block"' in reply or b'": "deny"' in reply) and stdout.state() != "clean":
        import json

        fields = json.loads(reply)
        if fields.get("decision") in ("block", "deny"):
            reason = str(fields.get("reason") or "").strip() or "(empty)"
        elif (permission := fields.get("hookSpecificOutput", {}).get("decision", {})).get("behavior") == "deny":
            reason = permission["message"]
    if reason is None:
        write(1, reply)
        return 0
    if stdout.state() != "quiet":
        # A CLI may take all of stdout for the reason. With this opening it never parses as JSON, whatever follows.
        reply = f"\nhookfold: {reason.removeprefix('hookfold: ')}".encode(errors="replace")
    notes = f"{reason}\n{_IGNORE_FORMAT_1}\n" if stdout.is_format_1 else f"{reason}\n"
    write(1, reply)
    write(2, notes.encode(errors="replace"))
    return 2 if role == "gate" else KEEP_WORKING


def with_facts(message: bytes, facts: str) -> bytes:
    """Return a message with this JSON added under the key `hookfold`."""
    return b'%s, "hookfold": %s}' % (message[: message.rindex(b"}")], facts.encode())


def ask(folder: str, cli: str, complete: "Callable[[bytes], bytes]", stdout: _OwnStdout, sent_as: str) -> bytes:
    """Return the reply to the message on stdin, to which `complete` may add. Raise if none comes in time."""
    _set_deadline(_DEADLINE_SECONDS)
    posix.set_blocking(0, True)
    message = b"" if sent_as else complete(sys.stdin.buffer.read())
    return exchange(users_folder() if folder == EACH_USER else folder, cli, message, stdout, sent_as)


def why_refused(error: Exception) -> str:
    return f"hookfold cannot judge this, so it is refused: {error}. {REMEDY}"


def main(
    folder: str, cli: str, role: str = "", sent_as: str = "", *, complete: "Callable[[bytes], bytes]" = bytes
) -> int:
    """Do as the arguments say, and return the exit status."""
    if cli == "start":
        _set_deadline(_START_SECONDS)
        folder = users_folder() if folder == EACH_USER else folder
        connect_or_start(folder).close()
        write(1, address(folder).encode(errors="surrogateescape"))
        return 0
    stdout = _OwnStdout()
    try:
        reply = ask(folder, cli, complete, stdout, sent_as)
    except Exception as error:
        import json

        reply = json.dumps({"decision": "block", "reason": why_refused(error)} if role == "gate" else {}).encode()
    return _deliver(reply, role, stdout)


if __name__ == "__main__":
    posix._exit(main(*sys.argv[1:]))  # there is nothing to tidy, and tidying takes a tenth of the time
