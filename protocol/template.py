"""What the host and the template say to one another. Each record has a fixed size, so none is ever split or joined."""

import struct

import msgspec

from hookfold.protocol.limits import TierLimits

#: From the host: FORK or KILL, the host's number for the worker, and for FORK its `Settings` as padded JSON.
#: With FORK come three descriptors: the worker's pipe, its page and its stderr.
ORDER = struct.Struct("=Bq1015s")
FORK, KILL = 0, 1
DESCRIPTORS = 3

#: From the template: what became of a worker, the host's number for it, and its pid, exit code or errno.
NEWS = struct.Struct("=Bqq")
FORKED, ENDED, FAILED = 0, 1, 2


#: On a worker's page, after `messages.PAGE`: the milliseconds since 1970 that a manual clock shows. The host writes it.
MANUAL_TIME = struct.Struct("d")


class Settings(msgspec.Struct, frozen=True):
    """All that the template learns of a worker."""

    limits: TierLimits
    #: If this worker runs short of memory, the host will give each of its plugins a worker of its own.
    can_be_split: bool = False
    #: Collect garbage around every step, so that a finalizer runs in a step of the plugin that made the garbage.
    sweeps: bool = False
    #: Plugins are told the time on the page, and not the system's.
    has_manual_clock: bool = False
