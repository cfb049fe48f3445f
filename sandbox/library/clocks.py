"""Makes `time` and `datetime` tell a clock other than the system's. Only the test kit's workers do this."""

import datetime
import time
from collections.abc import Callable
from typing import Any

from hookfold.sandbox.guards.attributes import Facade, replace_class_methods


def follow_clock(facades: dict[str, Facade], now_ms: Callable[[], float]) -> None:
    """Replace each offered function that reads the time with one that asks `now_ms`."""

    def seconds() -> float:
        return now_ms() / 1000

    def nanoseconds() -> int:
        return round(now_ms() * 1000) * 1000

    def now(tz: datetime.tzinfo | None = None) -> datetime.datetime:
        return datetime.datetime.fromtimestamp(seconds(), tz)

    def now_by_default(convert: Callable[[float], Any]) -> Callable[..., Any]:
        return lambda moment=None, /: convert(seconds() if moment is None else moment)

    localtime = now_by_default(time.localtime)
    vars(facades["time"]).update(
        dict.fromkeys(("time", "monotonic", "perf_counter"), seconds),
        **dict.fromkeys(("time_ns", "monotonic_ns", "perf_counter_ns"), nanoseconds),
        localtime=localtime,
        gmtime=now_by_default(time.gmtime),
        ctime=now_by_default(time.ctime),
        asctime=lambda *moment: time.asctime(*moment or [localtime()]),
        strftime=lambda layout, /, *moment: time.strftime(layout, *moment or [localtime()]),
    )
    replace_class_methods(datetime.date, today=lambda: now().date())
    replace_class_methods(
        datetime.datetime, now=now, today=lambda: now(), utcnow=lambda: now(datetime.UTC).replace(tzinfo=None)
    )
