"""Sums a census by hook. Times are kept in buckets 2% apart, so memory does not grow with the records."""

import bisect
import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

from hookfold.host.census.reader import CensusRow

_BUCKETS_PER_E = 50
_FLOOR_MS = 0.001
#: The histogram has a column for each factor of ten, from 10 µs to 10 s, and one on either side.
HISTOGRAM_EDGES_MS = (0.01, 0.1, 1, 10, 100, 1_000, 10_000)
NEAR_BUDGET = 0.8
_INCIDENTS = ("wedge", "crash", "stall", "violation", "quarantine", "refused")


class _HookTotals:
    """The sums of one hook's settles. `buckets` counts its self times, on a logarithmic scale."""

    __slots__ = ("outcomes", "buckets", "refused", "would", "failed_open", "max_ms", "budget_share", "near_budget")

    def __init__(self) -> None:
        self.outcomes: dict[str | None, int] = defaultdict(int)
        self.buckets: dict[int, int] = defaultdict(int)
        self.would: dict[str, int] = defaultdict(int)
        self.refused = self.failed_open = self.near_budget = 0
        self.max_ms = self.budget_share = 0.0

    def percentile(self, share: float) -> float:
        left = math.ceil(share * sum(self.buckets.values()))
        for bucket, count in sorted(self.buckets.items()):
            left -= count
            if left <= 0:
                return min(_middle_ms(bucket), self.max_ms)
        return self.max_ms

    def histogram(self) -> list[int]:
        columns = [0] * (len(HISTOGRAM_EDGES_MS) + 1)
        for bucket, count in self.buckets.items():
            columns[bisect.bisect_right(HISTOGRAM_EDGES_MS, _middle_ms(bucket))] += count
        return columns


def _middle_ms(bucket: int) -> float:
    return _FLOOR_MS * math.exp((bucket + 0.5) / _BUCKETS_PER_E)


def summarise(rows: Iterable[tuple[CensusRow, bytes]]) -> dict[str, Any]:
    """Return the sums that `census stats` shows.

    Hooks that failed open come first, and then the busiest. A hook's time in shadow is summed apart.
    """
    hooks: dict[tuple[str | bool | None, ...], _HookTotals] = defaultdict(_HookTotals)
    incidents: Counter[tuple[str, str | None]] = Counter()
    records = dispatches = restarts = lost = 0
    log = math.log
    for row, _ in rows:
        records += 1
        if (kind := row.kind) == "settle":
            hook = hooks[row.plugin, row.hook, row.event, row.shadow]
            ms = row.self_ms
            hook.outcomes[row.outcome] += 1
            hook.buckets[int(log(ms / _FLOOR_MS) * _BUCKETS_PER_E) if _FLOOR_MS < ms < 1e15 else 0] += 1
            if row.refused:
                hook.refused += 1
            if row.failed_open:
                hook.failed_open += 1
            if row.would:
                hook.would[row.would] += 1
            if ms > hook.max_ms:
                hook.max_ms = ms
            if row.budget_ms and (share := ms / row.budget_ms) > 0:
                if share >= NEAR_BUDGET:
                    hook.near_budget += 1
                if share > hook.budget_share:
                    hook.budget_share = share
        elif kind == "dispatch":
            dispatches += 1
        elif kind in _INCIDENTS:
            incidents[kind, row.plugin] += 1
        elif kind == "worker" and row.restarts > 0:
            restarts += 1
        elif kind == "lost":
            lost += row.count
    described = [
        {
            **dict(zip(("plugin", "hook", "event", "shadow"), key, strict=True)),
            "count": sum(hook.outcomes.values()),
            "outcomes": {str(outcome): count for outcome, count in hook.outcomes.items()},
            "refused": hook.refused,
            "would": dict(hook.would),
            "failed_open": hook.failed_open,
            **{f"p{rank}_ms": round(hook.percentile(rank / 100), 3) for rank in (50, 95, 99)},
            "max_ms": hook.max_ms,
            "histogram": hook.histogram(),
            "max_budget_share": round(hook.budget_share, 4),
            "near_budget": hook.near_budget,
        }
        for key, hook in sorted(hooks.items(), key=lambda item: (-item[1].failed_open, -sum(item[1].outcomes.values())))
    ]
    return {
        "records": records,
        "dispatches": dispatches,
        "lost": lost,
        "hooks": described,
        "restarts": restarts,
        "incidents": [
            {"kind": kind, "plugin": plugin, "count": count} for (kind, plugin), count in incidents.most_common()
        ],
    }
