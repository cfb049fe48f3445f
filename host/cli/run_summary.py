"""What `hookfold run` prints at its end, gathered from the census."""

from collections import Counter, defaultdict
from typing import Any

import click
from rich.table import Table
from rich.text import Text

from hookfold.host.census.records import traceback_text
from hookfold.host.cli import common
from hookfold.host.cli.common import plain


class Summary:
    def __init__(self) -> None:
        self.endings: Counter[str] = Counter()
        self.census = ""
        self.not_loaded: list[str] = []
        self._outcomes: dict[str, Counter[str]] = defaultdict(Counter)
        self._self_ms: dict[str, float] = defaultdict(float)
        self._failed_open: Counter[str] = Counter()
        self._deeds: dict[str, Counter[str]] = defaultdict(Counter)
        self._shown: set[tuple[str, tuple[str, ...]]] = set()

    def take(self, record: dict[str, Any]) -> None:
        if record["kind"] == "settle":
            self._outcomes[record["plugin"]][record["outcome"]] += 1
            self._self_ms[record["plugin"]] += record["self_ms"]
            self._failed_open[record["plugin"]] += record.get("failed_open", False)
            if would := record.get("would"):
                self._deeds[record["plugin"]][f"would {would}"] += 1
        elif record["kind"] == "dispatch":
            if record["event"] == "tool.check":
                for key, deed in (("refused_by", "tool.check denied"), ("asked_by", "tool.check asked about")):
                    if key in record:
                        self._deeds[record[key]][deed] += 1
        elif record["kind"] in ("log", "denied", "warning", "wedge", "crash", "quarantine"):
            click.echo(record["msg"], err=True)
        elif (frames := tuple(record.get("traceback", ()))) and (record["plugin"], frames) not in self._shown:
            self._shown.add((record["plugin"], frames))
            click.echo(traceback_text(record), err=True)

    def show(self) -> None:
        out, total = common.console(), self.endings.total()
        endings = ", ".join(f"{self.endings[name]:,} {name}" for name in ("answered", "refused", "errors"))
        out.print(f"{total:,} event{'s' * (total != 1)}: {endings}", style="bold")
        table = Table("plugin", "mean self time", "outcomes", box=None, pad_edge=False, header_style="dim")
        for plugin, outcomes in sorted(self._outcomes.items()):
            counts = [Text(f"{count:,} {name}", common.OUTCOME_STYLES[name]) for name, count in outcomes.most_common()]
            if self._failed_open[plugin]:
                counts[-1].append(f" ({self._failed_open[plugin]:,} failed open)", "bold red")
            counts += [Text(f"{deed} {count:,}", "bold") for deed, count in self._deeds[plugin].most_common()]
            table.add_row(
                plain(plugin), common.duration(self._self_ms[plugin] / outcomes.total()), Text(", ").join(counts)
            )
        if self._outcomes:
            out.print(table)
        if self.not_loaded:
            out.print(plain(f"not loaded: {', '.join(self.not_loaded)}", "bold red"))
        if self.census:
            out.print(plain(f"census: {self.census}", "dim"))
