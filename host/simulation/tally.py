"""Counts what each plugin did in a run of the simulator, from the census's records as they are written."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from hookfold.host.base.values import Json

_CHECK_ACTIONS = {"refused_by": "tool.check denied", "asked_by": "tool.check asked about"}


@dataclass
class PluginTally:
    """The totals of one plugin's hooks."""

    outcomes: Counter[str] = field(default_factory=Counter)
    self_ms: float = 0
    failed_open: int = 0
    #: What an outcome does not show, such as "tool.check denied" or "would refuse".
    actions: Counter[str] = field(default_factory=Counter)


class RunTally:
    """The totals of one `hookfold run`."""

    def __init__(self) -> None:
        #: The lines, by `SimulatedLine.ending`. One that holds no valid event counts under "errors".
        self.endings: Counter[str] = Counter()
        self.plugins: dict[str, PluginTally] = defaultdict(PluginTally)

    def take(self, record: Json) -> None:
        if record["kind"] == "settle":
            plugin = self.plugins[record["plugin"]]
            plugin.outcomes[record["outcome"]] += 1
            plugin.self_ms += record["self_ms"]
            if record.get("failed_open"):
                plugin.failed_open += 1
            if would := record.get("would"):
                plugin.actions[f"would {would}"] += 1
        elif record["kind"] == "dispatch" and record["event"] == "tool.check":
            for key, action in _CHECK_ACTIONS.items():
                if key in record:
                    self.plugins[record[key]].actions[action] += 1
