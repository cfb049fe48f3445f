"""How the census commands show what they read. Every field may be a plugin's text."""

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
from rich.table import Table
from rich.text import Text

from hookfold.host.census.log import WARNINGS
from hookfold.host.census.reader import CensusRow
from hookfold.host.census.stats import NEAR_BUDGET
from hookfold.host.cli import common, onion
from hookfold.host.cli.common import OUTCOME_STYLES, duration, plain
from hookfold.protocol.text import printable

_COLUMNS = " ▁▂▃▄▅▆▇█"
_MAX_NOT_RUN = 5


def print_json(row: CensusRow, line: bytes) -> None:
    """Print a record as it was written, but in ASCII, so that it is safe on a terminal."""
    text = line.strip().decode("utf-8-sig", errors="replace")
    print(text if text.isascii() else common.to_json(msgspec.json.decode(text)))


def _not_run(row: CensusRow) -> str:
    named = [f"{link.plugin}.{link.hook} ({link.reason})" for link in row.not_run[:_MAX_NOT_RUN]]
    more = f" and {len(row.not_run) - len(named)} more" if len(row.not_run) > len(named) else ""
    return f"; not run: {', '.join(named)}{more}" if named else ""


def _would(row: CensusRow) -> str:
    return f"would {row.would}{f': {row.refusal}' if row.refusal else ''}" if row.would else ""


def _authors(row: CensusRow) -> list[str]:
    """Return a phrase for each thing that a plugin did to a dispatch."""
    said = [
        row.refused_by and f"refused by {row.refused_by}{f': {row.refusal}' if row.refusal else ''}",
        row.asked_by and f"asked by {row.asked_by}",
        ", ".join(row.rewritten_by) and f"rewritten by {', '.join(row.rewritten_by)}",
        ", ".join(row.result_rewritten_by) and f"result rewritten by {', '.join(row.result_rewritten_by)}",
        ", ".join(row.overridden) and f"overrode {', '.join(row.overridden)}",
    ]
    return [part for part in said if part]


def _describe(row: CensusRow) -> tuple[str, str, str]:
    """Return the label, the label's style and the text of a record's line."""
    if row.kind == "settle":
        return str(row.outcome), OUTCOME_STYLES.get(str(row.outcome), ""), _describe_settle(row)
    text = row.msg
    if row.kind in ("dispatch", "waiting"):
        call = " ".join(filter(None, (row.tool, row.tool_use_id))) + (f": {row.summary}" if row.summary else "")
        text = "; ".join([f"{row.msg} [{call}]" if call else row.msg, *_authors(row)]) + _not_run(row)
    return row.kind, "red" if row.kind in WARNINGS else "blue", text


def _describe_settle(row: CensusRow) -> str:
    text = f"{row.plugin} {row.event} {duration(row.self_ms)}"
    if row.failed_open:
        text += " FAILED OPEN"
    elif row.refused:
        text += " refused"
    if row.reason:
        text += f": {row.reason}"
    if row.shadow:
        if row.tool_use_id:
            text += f" [{row.tool_use_id}]"
        if row.summary:
            text += f" `{row.summary}`"
        text += f" in shadow {_would(row)}".rstrip()
    return text


def line_printer() -> Callable[[CensusRow, bytes], None]:
    """Return a function that prints a record as one line.

    A terminal gets the time of day, under a line for each date. A pipe gets whole timestamps, and no colour.
    """
    is_terminal = sys.stdout.isatty()
    last_date = None
    out = common.console()

    def show(row: CensusRow, line: bytes) -> None:
        nonlocal last_date
        label, style, text = _describe(row)
        if not is_terminal:
            time = row.time.astimezone().isoformat(timespec="milliseconds")
            print(printable(f"{time} {row.dispatch or '-'} {label} {text}"))
            return
        local = row.time.astimezone()
        if local.date() != last_date:
            last_date = local.date()
            out.print(str(last_date), style="bold")
        body = plain(text, "bold red" if row.failed_open else "")
        if row.kind == "dispatch" or row.failed_open:
            body.append(plain(f" {row.dispatch}", "not bold dim default"))
        head = Text.assemble((f"{local:%H:%M:%S} ", "dim"), plain(f"{label:10} ", style))
        for number, part in enumerate(body.wrap(out, max(20, out.width - head.cell_len))):
            part.rstrip()
            out.print(Text.assemble(" " * head.cell_len if number else head, part))

    return show


def _notes(settle: CensusRow) -> list[str]:
    flags = {"failed open": settle.failed_open, "refused": settle.refused, "in shadow": settle.shadow}
    return [note for note in (*(name for name in flags if flags[name]), _would(settle), settle.reason) if note]


def draw_dispatch(rows: Sequence[CensusRow]) -> None:
    """Draw the records of one dispatch as an onion, and list who changed it and who did not run."""
    out = common.console()
    whole = next((row for row in rows if row.kind == "dispatch"), None)
    first = whole or rows[0]
    about = [first.event, first.tool, first.tool_use_id, first.session and f"session {first.session}"]
    out.print(
        plain(" ".join(filter(None, about)), "bold"), plain(f"{first.time.astimezone():%Y-%m-%d %H:%M:%S}", "dim")
    )
    # Hooks settle from the inside out. One that ran again, in a retry, is drawn again at its own depth.
    settles = [row for row in reversed(rows) if row.kind == "settle"]
    depths: dict[object, int] = {}
    layers = [
        onion.Layer(
            f"{row.plugin}.{row.hook}",
            str(row.tier),
            str(row.outcome),
            row.self_ms,
            _notes(row),
            depths.setdefault((row.plugin, row.hook), len(depths)) if row.event == first.event else 0,
        )
        for row in sorted(settles, key=lambda row: row.event == first.event)  # command hooks run beside the chain
    ]
    if whole and whole.core_ran:
        layers.append(onion.Layer("engine", "core", "ran", None, depth=len(depths)))
    ending = plain(whole.msg, "bold red" if whole.refused else "bold") if whole else Text("it has no dispatch record")
    onion.draw(out, layers, ending)
    if whole is None:
        return
    for said in _authors(whole):
        out.print(plain(said))
    for link in whole.not_run:
        out.print(plain(f"not run: {link.plugin}.{link.hook} ({link.tier}): {link.reason}", "yellow"))


def _histogram(columns: list[int]) -> Text:
    levels = (math.ceil(count * (len(_COLUMNS) - 1) / max(columns)) for count in columns)
    return Text.assemble(("[", "dim"), ("".join(_COLUMNS[level] for level in levels), "cyan"), ("]", "dim"))


def _hook_table(hooks: list[dict[str, Any]]) -> Table:
    """Return a table of each hook's outcomes and self times, with the shadows last."""
    table = Table("hook", box=None, pad_edge=False, header_style="dim")
    table.columns[0].overflow = "fold"
    for heading in ("p50", "p95", "p99", "µs  ms  s ", "budget"):
        table.add_column(heading, justify="right", no_wrap=True)
    for hook in sorted(hooks, key=lambda hook: hook["shadow"]):
        outcomes = sorted(hook["outcomes"].items(), key=lambda item: -item[1])
        counts = Text(", ").join(plain(f"{count:,} {name}", OUTCOME_STYLES.get(name, "")) for name, count in outcomes)
        if hook["refused"]:
            counts.append(f"\n  {hook['refused']:,} refused")
        for would, count in hook["would"].items():
            counts.append(Text.assemble("\n  ", plain(f"{count:,} would {would}", "yellow")))
        if hook["near_budget"]:
            counts.append(f"\n  {hook['near_budget']:,} past {NEAR_BUDGET:.0%} of budget", "red")
        share = hook["max_budget_share"]
        table.add_row(
            Text.assemble(
                plain(f"{hook['plugin']}.{hook['hook']}", "bold"),
                plain(f" {hook['event']}"),
                (" in shadow" if hook["shadow"] else "", "yellow"),
                "\n  ",
                counts,
            ),
            *(duration(hook[f"p{rank}_ms"]) for rank in (50, 95, 99)),
            _histogram(hook["histogram"]),
            Text(f"{share:.0%}" if share >= 0.01 else "<1%", "red" if share >= NEAR_BUDGET else ""),
        )
    return table


def show_stats(summary: dict[str, Any]) -> None:
    out = common.console()
    hooks = summary["hooks"]
    if summary["damaged"] or summary["lost"]:
        out.print(
            "Incomplete: {damaged:,} lines are damaged, and {lost:,} records were lost.".format_map(summary),
            style="bold red",
        )
    failed = [hook for hook in hooks if hook["failed_open"]]
    out.print("Failed open" if failed else "No gating hook failed open.", style="bold red" if failed else "bold green")
    for hook in failed:
        out.print(
            plain(f"  {hook['plugin']}.{hook['hook']} on {hook['event']}: {hook['failed_open']:,} of {hook['count']:,}")
        )
    if hooks:
        out.print()
        out.print(_hook_table(hooks))
    out.print("\n{records:,} records, {dispatches:,} dispatches, {restarts:,} worker restarts".format_map(summary))
    for incident in summary["incidents"]:
        out.print(
            plain(f"  {incident['kind']}: {incident['count']:,} ({incident['plugin'] or 'nobody blamed'})", "red")
        )
