"""Confines the calling process with what the kernel offers. It needs no privileges, and cannot be undone.

This is the sandbox's boundary. The language policy is a second wall inside it.
"""

import os
import resource
import sys
from collections.abc import Callable

if sys.platform == "linux":
    from hookfold.sandbox import linux

MAX_DESCRIPTORS = 16
LINUX_LAYERS = ("die-with-parent", "no_new_privs", "landlock", "seccomp")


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
    steps: dict[str, Callable[[], None]] = {
        "rlimits": _limit_resources,
        "memory": lambda: _lower(resource.RLIMIT_AS, memory_bytes),
    }
    layers: dict[str, str | None] = {}
    if sys.platform == "linux":
        calls = (lambda: linux.die_with(parent), linux.forbid_new_privileges, linux.landlock, linux.seccomp)
        steps.update(zip(LINUX_LAYERS, calls, strict=True))
    else:
        layers = dict.fromkeys(LINUX_LAYERS, f"{sys.platform} does not have it")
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


def _lower(limit: int, value: int) -> None:
    """Set both the soft and the hard limit, so that the process cannot raise it again."""
    hard = resource.getrlimit(limit)[1]
    value = value if hard == resource.RLIM_INFINITY else min(value, hard)
    resource.setrlimit(limit, (value, value))
