"""The thin client, which a CLI runs for each event: `python -I -S client.py FOLDER CLI gate|tell`.

It posts its stdin to the service whose folder is FOLDER, and prints the reply. If that fails, a `gate` prints a refusal
and a `tell` an empty reply. `client.py FOLDER start` only starts the service, and prints its socket's path. Users'
settings hold this file's path and these arguments, so neither may change.

Imports are most of its cost, so it has next to none until something goes wrong, and none from hookfold. Its HTTP is
written by hand for the same reason: importing `http.client` would slow every tool call.
"""

import _socket
import posix
import sys
import time

#: Below the timeout that `install` gives the hook, since a CLI that times a hook out may run the tool.
_DEADLINE_SECONDS = 540
#: The service answers every request sooner, if only to say that it is still at work.
_SILENCE_SECONDS = 30
_MAX_ADDRESS = 100
_KEPT = "HOME LANG LOGNAME PATH SHELL TZ TZDIR USER PYTHONHOME PYTHONPATH PYTHONUSERBASE"
_KEPT_PREFIXES = ("XDG_", "LC_", "SSL_CERT_", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")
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


def _require_private(path: str) -> None:
    """Refuse a socket unless its folder is a real one that only this user can open."""
    found = posix.lstat(folder := path.rpartition("/")[0])
    if found.st_uid != posix.getuid() or found.st_mode & 0o170077 != 0o040000:
        raise PermissionError(f"{folder} must be a folder that only you can open (chmod 700)")


def connect(folder: str) -> _socket.socket:
    _require_private(path := address(folder))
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
        import fcntl
        import os
    path = address(folder)
    for private in (folder, os.path.dirname(path)):
        os.makedirs(private, 0o700, exist_ok=True)
    _require_private(path)
    with open(f"{path}.lock", "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            return connect(folder)
        except ConnectionRefusedError:
            os.unlink(path)
        except FileNotFoundError:
            pass
        listener = _socket.socket(_socket.AF_UNIX)
        try:
            listener.bind(path)
            listener.listen(1024)
            _spawn(folder, listener.fileno())
            return connect(folder)
        finally:
            listener.close()


def _spawn(folder: str, listener: int) -> None:
    """Start the service in a session of its own, and with none of the hook's pipes, for whose end a CLI would wait."""
    import json
    import os
    import subprocess

    try:
        with open(f"{folder}/environment.json", "rb") as record:
            environment = json.load(record)["environment"]
    except FileNotFoundError:
        environment = kept_environment()
    argv, null = [sys.executable, "-P", "-m", "hookfold.host.service", folder, str(listener)], subprocess.DEVNULL
    with open(f"{folder}/log", "ab", opener=lambda path, flags: os.open(path, flags | os.O_TRUNC, 0o600)) as log:
        service = subprocess.Popen(
            argv, stdin=null, stdout=null, stderr=log, pass_fds=[listener], env=environment, start_new_session=True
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
        raise ConnectionError("the service ended before it had answered")
    return int(headers[9:12]), reply


def exchange(folder: str, cli: str, message: bytes) -> bytes:
    """Send a message and return its whole reply, by the steps that transport.py describes.

    A message is sent again only if the service says that it did not take it.
    """
    place, reply, step = f"/{cli}/{posix.urandom(8).hex()}", b"", "send"
    deadline = time.monotonic() + _DEADLINE_SECONDS
    while time.monotonic() < deadline:
        body = message if step == "send" else b""
        status, piece = request(connect_or_start(folder), f"{place}/{step}/{len(reply)}", body)
        if status not in (200, 202, 206, 503):
            raise ConnectionError(piece.decode(errors="replace"))
        if status != 503:
            reply, step = reply + piece, "wait"
        if status == 200:
            return reply
    raise TimeoutError(f"the hooks took more than {_DEADLINE_SECONDS} s")


def users_folder() -> str:
    """Return the service's folder for whoever runs a hook that `install --system` wrote."""
    import os

    data = "Library/Application Support" if sys.platform == "darwin" else ".local/share"
    return os.path.join(os.path.expanduser("~"), data, "hookfold/service")


def main(folder: str, cli: str, role: str = "") -> int:
    if folder == "each-user":
        folder = users_folder()
    if cli == "start":
        connect_or_start(folder).close()
        sys.stdout.buffer.write(address(folder).encode(errors="surrogateescape"))
        return 0
    try:
        reply = exchange(folder, cli, sys.stdin.buffer.read())
    except Exception as error:
        import json

        reason = f"hookfold cannot judge this, so it is refused: {error}. {REMEDY}"
        reply = json.dumps({"decision": "block", "reason": reason} if role == "gate" else {}).encode()
    sys.stdout.buffer.write(reply)
    return 0


if __name__ == "__main__":
    code = main(*sys.argv[1:])
    sys.stdout.flush()
    posix._exit(code)  # there is nothing to tidy, and tidying takes a tenth of the time
