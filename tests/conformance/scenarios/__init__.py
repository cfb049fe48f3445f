"""The table's rows. Importing this adds them to `SCENARIOS`, in the order in which the docs show them."""

import importlib

from conformance.table import ABSENT, SCENARIOS

for _name in ("hooks", "tools", "channels", "connection", "terminal", "records"):
    importlib.import_module(f"{__name__}.{_name}")


def runs_of(column):
    """Return the scenarios that apply to a CLI, by the name of the run that plays them."""
    runs = {}
    for scenario in SCENARIOS.values():
        cell = column.cell(scenario.name)
        if cell.verdict != ABSENT:
            runs.setdefault(scenario.name if cell.is_alone else scenario.run.__name__, []).append(scenario)
    return runs
