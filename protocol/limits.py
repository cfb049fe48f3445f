"""Every limit that can be configured."""

import functools
import math
from typing import Any

import msgspec

MB = 1 << 20


class _RemembersArguments(msgspec.StructMeta):
    """A metaclass that notes which arguments were given, to tell an omitted limit from one set to its default."""

    def __call__(cls, *arguments: Any, **given: Any) -> Any:
        made = super().__call__(*arguments, **given)
        vars(made)["_given"] = frozenset(given)
        return made


class Limits(
    msgspec.Struct, metaclass=_RemembersArguments, dict=True, frozen=True, kw_only=True, forbid_unknown_fields=True
):
    """The budgets and caps on plugins. `docs/reference/configuration.md` says what each one bounds.

    It is an immutable value, checked when it is made. An embedder or a configuration file gives some of the limits, and
    the host works out from those the `TierLimits` that it sends to each worker.
    """

    hook_ms: float = 10_000
    catch_ms: float = 1_000
    step_ms: float | None = 4_000
    heartbeat_ms: float = 5_000
    load_ms: float = 10_000
    api_ms: float = 600_000
    wait_ms: float = 60_000
    timer_ms: float = 6_000
    memory_mb: int = 512
    value_mb: int = 32
    store_mb: int = 64
    source_kb: int = 1_024
    log_kb: int = 256
    hooks_per_plugin: int = 500
    timers_per_plugin: int = 256
    calls_in_flight: int = 256
    calls_per_hook: int = 10_000
    reentry_depth: int = 16
    calls_per_second: int = 2_000
    values_held: int = 4
    children_per_plugin: int = 16
    connections_per_plugin: int = 64
    census_mb: int = 16

    def __post_init__(self) -> None:
        for name in self.__struct_fields__:
            value = getattr(self, name)
            if value is None and name == "step_ms":
                continue
            kinds, noun = ((int, float), "number") if name.endswith("_ms") else ((int,), "whole number")
            if type(value) not in kinds or not 0 < value < math.inf:
                raise ValueError(f"the limit {name} must be a {noun} above 0, not {value!r}")

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle or copy only the limits that were given, so that the copy remembers the same ones."""
        return functools.partial(type(self), **given_limits(self)), ()


def given_limits(limits: Limits) -> dict[str, Any]:
    """Return the limits that were set, and not left to their defaults.

    A copy that msgspec made has no record of its arguments, so there only what differs from its default counts.
    """
    named = vars(limits).get("_given", ())
    defaults = Limits()
    values = msgspec.structs.asdict(limits).items()
    return {name: value for name, value in values if name in named or value != getattr(defaults, name, None)}


class TierLimits(Limits, frozen=True):
    """The limits in force for one tier, with what follows from them."""

    @property
    def value_bytes(self) -> int:
        return self.value_mb * MB

    @property
    def frame_bytes(self) -> int:
        return frame_bytes(self)


def frame_bytes(limits: Limits) -> int:
    """Return the largest frame allowed: one value, as much again of trace contents, and the fields around them."""
    return (2 * limits.value_mb + 4) * MB
