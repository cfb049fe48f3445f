"""Keeps a forked copy of the embedder's process from harming the host in its parent.

An embedder may call `os.fork`, as `multiprocessing` does. The child then has a copy of every descriptor and object of
the host, but none of its threads. It must neither hold those descriptors open nor run the host's clean-up.
"""

import contextlib
import os
from collections.abc import Iterator

_private: set[int] = set()


@contextlib.contextmanager
def kept_from_children(descriptor: int) -> Iterator[None]:
    """Within the block, a forked child gets /dev/null in place of this descriptor.

    The child's copy would otherwise hold a lock, or keep a pipe from ending. Leave the block before closing the
    descriptor, since its number may then be reused.
    """
    _private.add(descriptor)
    try:
        yield
    finally:
        _private.discard(descriptor)


def abandon(unfinished: object) -> None:
    """Leak an object, so that it is not finalised even at shutdown.

    A forked child does this with whatever needs the parent's threads to clean up.
    """
    import ctypes

    ctypes.pythonapi.Py_IncRef(ctypes.py_object(unfinished))


@contextlib.contextmanager
def exits_of_this_process() -> Iterator[contextlib.ExitStack]:
    """Yield an ExitStack whose exits run only in this process, and never in a forked child."""
    owner = os.getpid()
    with contextlib.ExitStack() as exits:
        try:
            yield exits
        finally:
            if os.getpid() != owner:
                abandon(exits.pop_all())


def _in_child() -> None:
    """Point each private descriptor at /dev/null. Closing it would free a number that its owner may yet close."""
    if _private:
        null = os.open(os.devnull, os.O_RDWR)
        while _private:
            os.dup2(null, _private.pop(), inheritable=False)
        os.close(null)


os.register_at_fork(after_in_child=_in_child)
