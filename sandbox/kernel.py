"""Confines the calling process with what the kernel offers. It needs no privileges, and cannot be undone.

This is the sandbox's boundary. The language policy is a second wall inside it. A layer that guards something counts as
on only once the process has tried what it forbids (`self_checks.py`).
"""

import bisect
import mmap
import os
import resource
import sys
from collections.abc import Callable

from hookfold.protocol.limits import MB
from hookfold.sandbox import self_checks

if sys.platform == "linux":
    from hookfold.sandbox import linux
elif sys.platform == "darwin":
    from hookfold.sandbox import macos

MAX_DESCRIPTORS = 16
#: No process has more address space than this.
_MAX_MAPPED_MB = 1 << 27


def bind_to_parent(parent: int) -> str | None:
    """Have the kernel kill this process when its parent ends. Return None, or the reason why it will not."""
    if sys.platform != "linux":
        return f"{sys.platform} does not have it"
    try:
        linux.die_with(parent)
    except OSError as error:
        return str(error)
    return None


def confine(memory_bytes: int, parent: int) -> dict[str, str | None]:
    """Apply every layer that this system has. Return each layer's name with None if it is on, or else the reason.

    A layer that fails does not stop the others. The host decides whether what is on is enough.
    """
    os.environ.clear()  # Python itself may have set a locale
    steps: dict[str, Callable[[], None]] = {"rlimits": _limit_resources, "memory": lambda: _cap_memory(memory_bytes)}
    if sys.platform == "linux":
        steps["die-with-parent"] = lambda: linux.die_with(parent)
        steps |= {"no_new_privs": linux.forbid_new_privileges, "landlock": linux.landlock, "seccomp": linux.seccomp}
    elif sys.platform == "darwin":
        steps["seatbelt"] = macos.seatbelt
    layers: dict[str, str | None] = {}
    for name, step in steps.items():
        try:
            step()
            layers[name] = None
        except (OSError, ValueError) as error:
            layers[name] = str(error)
    return layers


def _limit_resources() -> None:
    _lower(resource.RLIMIT_CORE, 0)
    _lower(resource.RLIMIT_FSIZE, 0)
    _lower(resource.RLIMIT_NOFILE, MAX_DESCRIPTORS)


def _cap_memory(more_bytes: int) -> None:
    """Let the process map this much more. On macOS, or with a free-threaded Python, it has mapped gigabytes already."""
    _lower(resource.RLIMIT_AS, _mapped_mb() * MB + more_bytes)
    self_checks.cannot_map(more_bytes + 2 * MB)


def _mapped_mb() -> int:
    """Return the size of the address space, as the lowest limit under which one more page can be mapped."""
    limits = resource.getrlimit(resource.RLIMIT_AS)
    most = _MAX_MAPPED_MB if limits[1] == resource.RLIM_INFINITY else limits[1] // MB
    high = min(32, most)
    while high < most and not _has_room_under(high, limits):
        high = min(4 * high, most)
    return bisect.bisect_left(range(high), True, key=lambda size_mb: _has_room_under(size_mb, limits))


def _has_room_under(size_mb: int, limits: tuple[int, int]) -> bool:
    """Try to map a page under a lower soft limit, and restore these limits."""
    try:
        try:
            resource.setrlimit(resource.RLIMIT_AS, (size_mb * MB, limits[1]))  # macOS refuses one below what is mapped.
            page = mmap.mmap(-1, mmap.PAGESIZE)
        finally:
            resource.setrlimit(resource.RLIMIT_AS, limits)
    except (OSError, ValueError, MemoryError):
        return False
    page.close()
    return True


def _lower(limit: int, value: int) -> None:
    """Set both the soft and the hard limit, so that the process cannot raise it again."""
    hard = resource.getrlimit(limit)[1]
    value = value if hard == resource.RLIM_INFINITY else min(value, hard)
    resource.setrlimit(limit, (value, value))
