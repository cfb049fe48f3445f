"""Writes the conformance table into docs/reference/clis.md."""

import itertools
import re

from support import ROOT

from conformance.clis import COLUMNS
from conformance.scenarios import SCENARIOS
from conformance.table import ABSENT, HOLDS, OPEN, REFUSED
from hookfold.host.agents.registry import AGENTS

PAGE = ROOT / "docs/reference/clis.md"
WORDS = {HOLDS: "yes", REFUSED: "refused", OPEN: "**open**", ABSENT: "n/a"}
_TABLE = re.compile(r"^\| Scenario \|.*\n(?:\|.*\n)*", re.M)


def table():
    connections = [AGENTS[name].connection() for name in COLUMNS]
    rows = [["Scenario", *(f"{one.title} {one.TRIED_VERSION}" for one in connections)]]
    for heading, group in itertools.groupby(SCENARIOS.values(), lambda scenario: scenario.section):
        rows.append([f"**{heading}**", *[""] * len(COLUMNS)])
        for scenario in group:
            cells = [column.cell(scenario.name) for column in COLUMNS.values()]
            rows.append([scenario.title, *(": ".join(filter(None, [WORDS[one.verdict], one.note])) for one in cells)])
    lines = [f"| {' | '.join(row)} |\n" for row in rows]
    return "".join([lines[0], "|---" * len(rows[0]) + "|\n", *lines[1:]])


def page():
    text, count = _TABLE.subn(lambda found: table(), PAGE.read_text())
    assert count == 1
    return text
