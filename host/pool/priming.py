"""Priming: giving a plugin the `session.start` of every open session before it judges anything.

A plugin keeps what it knows of a session in module variables. It has none when it is new, and loses them with its
worker's process. A guard that then judged a call would pass what it was meant to stop. So:

1. A reload, a worker's restart, or a `session.start` that missed the plugin hands it to `runtime/priming.py`.
2. That dispatches each open session's `session.start` again, to this plugin alone. `Receipts` says whether it arrived.
3. Meanwhile segments that need the plugin wait in their worker's queue. `dispatch/unprimed.py` says which do.

The states differ only in who waits, so that a plugin which is slow to prime holds up as little as is safe.
"""

from enum import Enum, auto
from typing import Protocol


class Priming(Enum):
    #: It has received every open session, and nothing waits.
    PRIMED = auto()
    #: It is being primed, and every segment that has one of its hooks waits.
    UNDER_WAY = auto()
    #: That is taking long, so segments now start without its `fail="open"` hooks.
    SLOW = auto()
    #: Try after try has been hindered. A segment that needs it is given up at once, and the tries go on.
    STUCK = auto()


TRANSITIONS = {
    Priming.PRIMED: {Priming.UNDER_WAY},
    Priming.UNDER_WAY: {Priming.PRIMED, Priming.SLOW, Priming.STUCK},
    Priming.SLOW: {Priming.PRIMED, Priming.STUCK},
    Priming.STUCK: {Priming.PRIMED},
}


class Receiver(Protocol):
    #: How often the plugin has lost its variables.
    losses: int


class Receipts:
    """Which plugins one `session.start` reached. Its segments fill this in, and whoever asked for it reads it."""

    def __init__(self) -> None:
        self._losses_at_receipt: dict[Receiver, int] = {}
        self._why_missed: dict[Receiver, str] = {}

    def note_received(self, plugin: Receiver) -> None:
        self._losses_at_receipt.setdefault(plugin, plugin.losses)

    def note_hindered(self, plugin: Receiver, why: str) -> None:
        """Note that one of its hooks was cut short through no fault of its own. That outweighs any receipt."""
        self._why_missed[plugin] = why

    def why_missed(self, plugin: Receiver) -> str | None:
        return self._why_missed.get(plugin)

    def still_knows(self, plugin: Receiver) -> bool:
        """Return whether it received the event, and has not lost its variables since."""
        return plugin not in self._why_missed and self._losses_at_receipt.get(plugin) == plugin.losses
