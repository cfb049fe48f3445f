"""An embedder may fork. The child gets a copy of the host, which must not touch what is the parent's."""

import contextlib
import os
from collections.abc import Iterator

_private: set[int] = set()


@contextlib.contextmanager
def kept_from_children(descriptor: int) -> Iterator[None]:
    """A child's copy would hold a lock, or keep a pipe from ending. Leave this before closing the descriptor."""
    _private.add(descriptor)
    try:
        yield
    finally:
        _private.discard(descriptor)


def abandon(unfinished: object) -> None:
    """In a child: keep something for ever, even through shutdown, since its clean-up needs the parent's threads."""
    import ctypes

    ctypes.pythonapi.Py_IncRef(ctypes.py_object(unfinished))


@contextlib.contextmanager
def exits_of_this_process() -> Iterator[contextlib.ExitStack]:
    """A child that leaves the block runs none of them."""
    owner = os.getpid()
    with contextlib.ExitStack() as exits:
        try:
            yield exits
        finally:
            if os.getpid() != owner:
                abandon(exits.pop_all())


def _in_child() -> None:
    """Each number stays taken, because the child's copies of their owners may yet close them."""
    if _private:
        null = os.open(os.devnull, os.O_RDWR)
        while _private:
            os.dup2(null, _private.pop(), inheritable=False)
        os.close(null)


os.register_at_fork(after_in_child=_in_child)
