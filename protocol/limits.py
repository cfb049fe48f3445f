"""Every limit that can be configured."""

import enum
import math
from typing import Any

import msgspec

MB = 1 << 20


class _Default(enum.IntEnum):
    """Numbers of a type of their own, so that a limit which was left out can be told from one given at its default."""

    __repr__ = int.__repr__

    HOOK_MS = 10_000
    CATCH_MS = 1_000
    STEP_MS = 4_000
    HEARTBEAT_MS = 5_000
    LOAD_MS = 10_000
    API_MS = 600_000
    MEMORY_MB = 512
    VALUE_MB = 32
    STORE_MB = 64
    SOURCE_KB = 1_024
    LOG_KB = 256
    HOOKS_PER_PLUGIN = 500
    TIMERS_PER_PLUGIN = 256
    CALLS_IN_FLIGHT = 256
    CALLS_PER_HOOK = 10_000
    REENTRY_DEPTH = 16


class Limits(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Budgets and caps. `docs/configuration.md` says what each one bounds."""

    hook_ms: float = _Default.HOOK_MS
    catch_ms: float = _Default.CATCH_MS
    step_ms: float | None = _Default.STEP_MS
    heartbeat_ms: float = _Default.HEARTBEAT_MS
    load_ms: float = _Default.LOAD_MS
    api_ms: float = _Default.API_MS
    memory_mb: int = _Default.MEMORY_MB
    value_mb: int = _Default.VALUE_MB
    store_mb: int = _Default.STORE_MB
    source_kb: int = _Default.SOURCE_KB
    log_kb: int = _Default.LOG_KB
    hooks_per_plugin: int = _Default.HOOKS_PER_PLUGIN
    timers_per_plugin: int = _Default.TIMERS_PER_PLUGIN
    calls_in_flight: int = _Default.CALLS_IN_FLIGHT
    calls_per_hook: int = _Default.CALLS_PER_HOOK
    reentry_depth: int = _Default.REENTRY_DEPTH

    def __post_init__(self) -> None:
        for name in self.__struct_fields__:
            value = getattr(self, name)
            if type(value) is _Default or (value is None and name == "step_ms"):
                continue
            kinds, noun = ((int, float), "number") if name.endswith("_ms") else ((int,), "whole number")
            if type(value) not in kinds or not 0 < value < math.inf:
                raise ValueError(f"the limit {name} must be a {noun} above 0, not {value!r}")


def split(limits: Limits) -> tuple[dict[str, Any], dict[str, int]]:
    """The limits that were given, and the defaults of the rest."""
    values = msgspec.structs.asdict(limits)
    defaults = {name: int(value) for name, value in values.items() if type(value) is _Default}
    return {name: value for name, value in values.items() if name not in defaults}, defaults


class TierLimits(Limits, frozen=True):
    """The limits in force for one tier, with what follows from them."""

    @property
    def value_bytes(self) -> int:
        return self.value_mb * MB

    @property
    def frame_bytes(self) -> int:
        return frame_bytes(self)


def frame_bytes(limits: Limits) -> int:
    """Room for one value, as much again of trace contents, and the fields around them."""
    return (2 * limits.value_mb + 4) * MB
