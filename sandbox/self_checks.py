"""What a process tries once it has applied a layer of confinement. Each check raises OSError unless it is stopped.

A system call that reports success shows little: an emulator may ignore it, and a profile may say less than was meant.
"""

import mmap
import os
from collections.abc import Callable


def _require_forbidden(what: str, attempt: Callable[[], object]) -> None:
    """Make an attempt. A failure for any other reason than a denial shows nothing."""
    try:
        attempt()
    except PermissionError:
        return
    except OSError as error:
        raise OSError(f"it was applied, but whether a worker can {what} could not be tried: {error}") from None
    raise OSError(f"it was applied, but a worker can still {what}")


def fork_and_wait() -> None:
    if not (child := os.fork()):
        os._exit(0)
    os.waitpid(child, 0)


def cannot_open_files() -> None:
    _require_forbidden("open a file", lambda: os.close(os.open("/", os.O_RDONLY)))


def cannot_reach_out(parent: int) -> None:
    """Check what every kernel wall must forbid."""
    cannot_open_files()
    _require_forbidden("start a process", fork_and_wait)
    _require_forbidden("signal another process", lambda: os.kill(parent, 0))


def cannot_map(size: int) -> None:
    try:
        mmap.mmap(-1, size).close()
    except (OSError, MemoryError):
        return
    raise OSError("it was applied, but a worker can still map more")
