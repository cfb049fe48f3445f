"""Runs one of Codex's commands, and keeps its output from the model until hookfold has seen it.

`python -I -S output_relay.py CLIENT FOLDER SHELL ARGUMENT...`, as the files of `shell_startup.py` run it. Those hold
this file's path and these arguments, so neither may change.

Codex raises `PostToolUse` only for a command that has ended. Until then it gives the model whatever has been printed.
So this process stands between the two. A command that ends soon has its output passed on untouched, since the hook will
see it. Otherwise whole lines go to the service, and what comes back is printed. If the service cannot be reached, as in
Codex's sandbox, the output waits for the command's end. Codex raises no event for text that the model types either, so
a command that was given a terminal is not run.

It runs for every command, so it imports little, and nothing from hookfold.
"""

import os
import select
import signal
import stat
import sys
import time

#: How long output waits before it is sent. Most commands have ended by then.
_WAIT_SECONDS = 0.5
#: How long a command runs before the model is told why it prints nothing. Output that a script parses is spared that.
_EXPLAIN_SECONDS = 5
#: How long a command's children may go on printing after its end, as `tee` does in `exec > >(tee log)`.
_DRAIN_SECONDS = 0.2
#: Codex itself keeps no more than this much of the start of the output, and as much of its end.
_KEPT_BYTES = 512 << 10
_HELD = (
    b"[hookfold: some of this command's output is held, and comes when it ends. To watch a command, send its "
    b"output to a file, and read that.]\n"
)
_WITHHELD = b"[hookfold: this output is withheld, since it could not be judged. `hookfold doctor` says why.]\n"
_NO_TERMINAL = b"hookfold: this was not run, since no guard could judge what is typed into it. Run it without `tty`.\n"


class HeldOutput:
    """The output of the command that has not been printed yet. It lasts as long as this process."""

    def __init__(self, client: str, folder: str) -> None:
        self._client = client
        self._folder = folder
        self._held = bytearray()
        #: When to send what is held, or None if nothing new has come.
        self.due: float | None = None
        self._has_sent = False
        self._has_explained = False
        self._explain_at = time.monotonic() + _EXPLAIN_SECONDS

    def add(self, data: bytes) -> None:
        """Hold more output. Of too much, the middle is dropped, in whole lines where there are any."""
        self._held += data
        if len(self._held) > 4 * _KEPT_BYTES:
            head = self._held[: self._held.rfind(b"\n", 0, _KEPT_BYTES) + 1 or _KEPT_BYTES]
            tail = self._held[-_KEPT_BYTES:]
            self._held = head + b"[... output omitted ...]\n" + tail[tail.find(b"\n", 0, -1) + 1 :]
        if self.due is None:
            self.due = time.monotonic() + _WAIT_SECONDS

    def send_lines(self) -> None:
        """Print the judged form of the lines that are whole. A secret must not be split, nor a private key."""
        self.due = None
        end = max(self._held.rfind(b"\n"), self._held.rfind(b"\r")) + 1
        marker = self._held.rfind(b"PRIVATE KEY", 0, end)
        line = self._held.rfind(b"\n", 0, max(marker, 0)) + 1
        if marker >= 0 and self._held.rfind(b"-----BEGIN ", line, marker) > self._held.rfind(b"-----END ", line, end):
            end = line
        judged = self._judged(self._held[:end]) if end else None
        if judged is not None:
            del self._held[:end]
            self._has_sent = True
            _print(judged)
        elif end and _codex_waits_for_the_end():
            _print(bytes(self._held[:end]))
            del self._held[:end]
        elif time.monotonic() < self._explain_at:
            self.due = self._explain_at
        elif not self._has_explained:
            self._has_explained = True
            _print(_HELD)

    def finish(self, *, is_hooked: bool) -> None:
        """Print the rest. `is_hooked` is whether `PostToolUse` will follow, which it does not for a typed command."""
        if not self._held:
            return
        judged = self._judged(self._held) if self._has_sent or not is_hooked else None
        if judged is not None:
            _print(judged)
        else:
            _print(bytes(self._held) if is_hooked else _WITHHELD)

    def _judged(self, output: bytearray) -> bytes | None:
        """Return what the model may read of this output, or None if the service does not say."""
        import json
        import runpy

        try:
            message = {
                "hook_event_name": "CommandOutput",
                "session_id": os.environ.get("CODEX_SESSION_ID") or os.environ["CODEX_THREAD_ID"],
                "cwd": os.getcwd(),
                "output": output.decode(errors="replace"),
            }
            client = runpy.run_path(self._client)
            folder = client["users_folder"]() if self._folder == "each-user" else self._folder
            # A service must not be started from within the command's sandbox.
            reply = client["exchange"](folder, "codex", json.dumps(message).encode(), may_start=False)
            text: str = json.loads(reply)["output"]
        except (OSError, ValueError, LookupError):
            return None
        return text.encode(errors="replace")


def _print(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def _codex_waits_for_the_end() -> bool:
    """Return whether background commands are forbidden. Codex then kills a slow one, and held output would be lost."""
    import tomllib

    try:
        with open("/etc/codex/requirements.toml", "rb") as file:
            return "CODEX_TOOL_CALL_ID" in os.environ and tomllib.load(file)["features"]["unified_exec"] is False
    except (OSError, ValueError, LookupError):
        return False


def _is_read_by_codex() -> bool:
    """Return whether Codex started this shell. One that a command started may be writing data, which must not change.

    That can only happen beneath a shell that reads no start-up file. Codex gives a command a session of its own, or
    makes it a child of its sandbox's first process. Failing that, the parent's name or the streams have to tell.
    """
    if os.getppid() == 1 or os.getsid(0) == os.getpid():
        return True
    try:
        with open(f"/proc/{os.getppid()}/comm", "rb") as name:
            return name.read().startswith((b"codex", b"bwrap"))
    except OSError:
        return os.isatty(1) or all(stat.S_ISFIFO(os.fstat(stream).st_mode) for stream in (1, 2))


def relay(output: HeldOutput, argv: list[str]) -> int:
    """Run the command with its output held, and return its wait status.

    This ends a moment after the command, as Codex's own reading does, even if a child still has the pipe open.
    """
    reading, writing = os.pipe()
    woken, waking = os.pipe()
    os.set_blocking(waking, False)
    signal.set_wakeup_fd(waking)
    for number in (signal.SIGCHLD, signal.SIGINT):  # Codex interrupts the whole process group.
        signal.signal(number, lambda number, frame: None)
    streams = [(os.POSIX_SPAWN_DUP2, writing, 1), (os.POSIX_SPAWN_DUP2, writing, 2)]
    child = os.posix_spawnp(argv[0], argv, os.environ, file_actions=streams, setsigdef=(signal.SIGPIPE, signal.SIGXFSZ))
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, frame: os.kill(child, number))
    while not (ended := os.waitpid(child, os.WNOHANG))[0]:
        wait = None if output.due is None else max(0, output.due - time.monotonic())
        ready = select.select([reading, woken], [], [], wait)[0]
        if reading in ready:
            output.add(os.read(reading, 1 << 16))
        if woken in ready:
            os.read(woken, 1 << 10)
        elif output.due is not None and time.monotonic() >= output.due:
            output.send_lines()
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)
    os.close(writing)
    deadline = time.monotonic() + _DRAIN_SECONDS
    while select.select([reading], [], [], max(0, deadline - time.monotonic()))[0]:
        output.add(data := os.read(reading, 1 << 20))
        if not data or time.monotonic() > deadline:
            break
    output.finish(is_hooked="CODEX_TOOL_CALL_ID" in os.environ or "CODEX_CI" in os.environ)
    return ended[1]


def main(client: str, folder: str, *argv: str) -> None:
    if not _is_read_by_codex():
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        os.execvp(argv[0], argv)
    if os.isatty(0):
        _print(_NO_TERMINAL)
        os._exit(1)
    code = os.waitstatus_to_exitcode(relay(HeldOutput(client, folder), list(argv)))
    os._exit(code if code >= 0 else 128 - code)


if __name__ == "__main__":
    main(*sys.argv[1:])
