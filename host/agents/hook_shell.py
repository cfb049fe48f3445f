"""Finds out whether the shell that runs the thin client has stdout to itself.

A CLI runs a hook by `SHELL -c COMMAND`, and parses all that comes on stdout as JSON. If a start-up file prints a
greeting, the CLI ignores the reply and runs the tool. What is in the pipe cannot be read back, so there are two tests:

- The same shell is run again, with the arguments and environment that it was given, on a command that prints nothing.
  That shows whatever it prints every time, before the command or after it.
- Linux counts the bytes that a process and its finished children have written. If the real shell has written more than
  that second one, the rest may have gone to stdout. That shows a greeting which comes only now and then.

`client.py` loads this file by its path, and only for a reply that matters. It imports nothing from hookfold.
"""

import os
import select
import stat
import time

#: Nothing but the client has written, or can.
CLEAN = "clean"
#: Both tests found nothing. But a start-up file has run, and a job that it left behind would escape them.
QUIET = "quiet"
#: Any other answer is this, a space, and the cause.
SPOILED = "spoiled"

_CLIENT = b"client.py"
#: The command that 0.2.0 installed prints this whenever the client exits with an error.
_FORMAT_1 = b"hookfold is no longer where it was installed"
_TRIAL_SECONDS = 20.0
#: A child of Node's writes this many bytes to a pipe of libuv's before it becomes the shell.
_BEFORE_EXEC = 1


class HookShell:
    """The shells between the CLI and this process, as they are when it is made. The client makes at most one."""

    def __init__(self) -> None:
        #: Innermost first. It is empty where there is no /proc.
        self._pids: list[int] = []
        #: The outermost one's arguments, and the environment with which it was started.
        self._argv: list[bytes] = []
        self._environment = dict(os.environb)
        self._has_proc = os.path.exists("/proc/self/fd/1")
        if self._has_proc:
            self._read_proc()
        else:
            self._ask_ps()

    def _read_proc(self) -> None:
        pid = os.getppid()
        while pid > 0 and _shares_stdout(pid):
            argv = _read(pid, "cmdline").split(b"\0")[:-1]
            if self._pids and not any(_CLIENT in argument for argument in argv):
                break
            self._pids.append(pid)
            self._argv = argv
            pid = int(_stat(pid)[1])
        if self._pids:
            entries = (entry.partition(b"=") for entry in _read(self._pids[-1], "environ").split(b"\0"))
            self._environment = {name: value for name, _, value in entries if name}

    def _ask_ps(self) -> None:
        import re
        import subprocess

        pid = os.getppid()
        while True:
            argv = ["/bin/ps", "-ww", "-o", "ppid=", "-o", "args=", "-p", str(pid)]
            line = subprocess.run(argv, capture_output=True).stdout
            found = re.match(rb"\s*(\d+)\s+(\S+(?: -\S+)*? -\w*c) (.*)", line, re.DOTALL)
            if found is None or _CLIENT not in found[3]:
                return
            self._argv = [*found[2].split(), found[3]]
            pid = int(found[1])

    @property
    def is_format_1(self) -> bool:
        """Whether this is the command that 0.2.0 installed."""
        return bool(self._argv) and _FORMAT_1 in self._argv[-1]

    def examine(self) -> str:
        """Return CLEAN, QUIET, or SPOILED and the cause."""
        if self._has_proc and not self._pids:
            return CLEAN
        written = _written_by(self._pids)
        if written and stat.S_ISSOCK(os.fstat(1).st_mode):  # Node gives its children sockets, and not pipes.
            written -= _BEFORE_EXEC
        if not self._is_rerunnable():
            return QUIET if not written else f"{SPOILED} the program that runs hookfold's hook has written output"
        shell = os.path.basename(self._argv[0]).decode(errors="replace")
        try:
            printed, written_again = self._run_again()
        except OSError as error:
            return f"{SPOILED} the shell that runs hookfold's hook ({shell}) cannot be tried: {error}"
        if printed.strip():
            return f"{SPOILED} the shell that runs hookfold's hook ({shell}) prints text of its own"
        if written is None or written_again is None:
            return QUIET
        if written > written_again:
            return f"{SPOILED} the shell that runs hookfold's hook ({shell}) may have printed text of its own"
        return QUIET if written or any(map(_has_run_others, self._pids)) else CLEAN

    def _is_rerunnable(self) -> bool:
        """Return whether the arguments have the form `SHELL ... -c COMMAND`, so that the command can be replaced."""
        argv = self._argv
        return len(argv) > 2 and argv[-2].startswith(b"-") and argv[-2].endswith(b"c") and _CLIENT in argv[-1]

    def _run_again(self) -> tuple[bytes, int | None]:
        """Run the shell on `true`. Return its output, and how many bytes it wrote anywhere, if that is counted.

        It gets this process's stdin, because bash reads `.bashrc` if that is a socket.
        """
        argv = [*self._argv[:-1], b"true"]
        program = os.readlink(f"/proc/{self._pids[-1]}/exe") if self._pids else argv[0]
        before = _written_by([os.getpid()])
        reading, writing = os.pipe()
        actions = [(os.POSIX_SPAWN_DUP2, writing, 1), (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0)]
        try:
            pid = os.posix_spawnp(program, argv, self._environment, file_actions=actions)
            os.write(writing, b" ")  # This shows whether the kernel counts at all.
        finally:
            os.close(writing)
        try:
            printed = _read_to_the_end(reading)
        except BaseException:
            os.kill(pid, 9)
            raise
        finally:
            os.close(reading)
            os.waitpid(pid, 0)
        after = _written_by([os.getpid()])
        if before is None or after is None or after == before:
            return printed, None
        return printed, after - before - 1


def _read_to_the_end(descriptor: int) -> bytes:
    """Return the first piece of output that is not blank, or nothing."""
    printed = b""
    deadline = time.monotonic() + _TRIAL_SECONDS
    while select.select([descriptor], [], [], max(0.0, deadline - time.monotonic()))[0]:
        if not (piece := os.read(descriptor, 1 << 16)):
            return printed
        printed = printed or piece.strip()
    raise TimeoutError(f"it takes more than {_TRIAL_SECONDS:.0f} s to start")


def _read(pid: int, name: str) -> bytes:
    with open(f"/proc/{pid}/{name}", "rb") as file:
        return file.read()


def _stat(pid: int) -> list[bytes]:
    """Return the fields of /proc/PID/stat that follow the program's name."""
    return _read(pid, "stat").rpartition(b")")[2].split()


def _shares_stdout(pid: int) -> bool:
    try:
        return os.readlink(f"/proc/{pid}/fd/1") == os.readlink("/proc/self/fd/1")
    except OSError:
        return False


def _written_by(pids: list[int]) -> int | None:
    """Return how many bytes these processes and their finished children have written, or None if that is unknown."""
    try:
        counts = [int(_read(pid, "io").partition(b"wchar:")[2].split()[0]) for pid in pids]
    except (OSError, IndexError):
        return None
    return sum(counts) if counts else None


def _has_run_others(pid: int) -> bool:
    """Return whether a shell has had any child but the one that leads to this process."""
    if int(_stat(pid)[8]):  # the page faults of its finished children
        return True
    try:
        return len(_read(pid, f"task/{pid}/children").split()) > 1
    except OSError:  # Not every kernel lists them.
        return False
