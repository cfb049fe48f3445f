"""How `hookfold rehearse` shows its report to a person."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from rich.text import Text

from hookfold.host.cli.common import counted, plain
from hookfold.host.simulation.report import ReasonGroup, ReasonGroups, Report

SKIPS = {"not_rehearsed": "not rehearsed", "damaged": "damaged", "unknown": "unknown"}
_FATES = {"refused": ("refused", "red"), "allowed": ("let through", "yellow"), "rewritten": ("rewritten", "cyan")}
_SHOWN_REASONS = 12


def _by_heading(groups: ReasonGroups) -> list[tuple[Any, int, list[ReasonGroup]]]:
    """Return each heading with its total and its groups, the largest first."""
    headed: dict[object, list[ReasonGroup]] = defaultdict(list)
    for (heading, _), group in sorted(groups.items(), key=lambda item: -item[1].count):
        headed[heading].append(group)
    totals = [(heading, sum(group.count for group in within), within) for heading, within in headed.items()]
    return sorted(totals, key=lambda total: -total[1])


def _reasons(groups: list[ReasonGroup]) -> Iterator[Text]:
    for group in groups[:_SHOWN_REASONS]:
        yield Text.assemble((f"{group.count:>7,}  ", "bold"), plain(group.reason or "(no reason was recorded)"))
        for place, example in group.examples:
            yield Text.assemble(" " * 11, plain(str(place), "dim"), plain(example and f"  {example}"))
    if rest := groups[_SHOWN_REASONS:]:
        yield Text(f"{sum(group.count for group in rest):>7,}  for {counted(len(rest), 'other reason')}", "dim")


def problems(report: Report) -> Iterable[Text]:
    """Yield the lines about what was skipped, warned of or not loaded."""
    for kind, total, groups in _by_heading(report.skips):
        noun = "event" if kind == "not_rehearsed" else "line"
        yield Text(f"{SKIPS[kind].capitalize()}: {counted(total, noun)}", "bold yellow")
        yield from _reasons(groups)
    for _, total, groups in _by_heading(report.warnings):
        yield Text(f"Warnings: {total:,}", "bold yellow")
        yield from _reasons(groups)
    if report.not_loaded:
        yield plain(f"Not loaded: {', '.join(sorted(report.not_loaded))}", "bold red")


def lines(report: Report) -> Iterable[Text]:
    """Yield the whole report: the changes, the problems and the totals."""
    for kind, total, groups in _by_heading(report.changes):
        words, colour = _FATES[kind.after]
        who = kind.plugin or "a hook"
        if kind.after == "allowed":
            heading = f"Now let through, {kind.before} before ({who})"
        else:
            heading = f"Now {words} by {who}, {kind.before} before"
        yield plain(f"{heading}: {counted(total, 'event')}", f"bold {colour}")
        yield from _reasons(groups)
        yield Text()
    if listed := list(problems(report)):
        yield from (*listed, Text())
    if standing := report.standing_refusals:
        yield Text(f"{counted(standing, 'refusal')} by the agent's rules, its user or a command hook would stand.")
    counts = [f"{report.changed[fate]:,} now {words}" for fate, (words, _) in _FATES.items()]  # type: ignore[index]
    counts.append(f"{report.events - report.changed.total() - report.skipped['not_rehearsed']:,} unchanged")
    if report.skipped["not_rehearsed"]:
        counts.append(f"{report.skipped['not_rehearsed']:,} not rehearsed")
    yield Text(f"{counted(report.events, 'event')}: {', '.join(counts)}", "bold")
    if report.not_loaded:
        yield Text("These figures leave out the plugins that did not load.", "bold red")
    if report.changed:
        yield Text("--json lists every change.", "dim")
