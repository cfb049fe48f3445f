"""Each cell of the conformance table is what happens behind the real CLI. `conformance/__init__.py` has the plan."""

import contextlib
import functools
import re
import tempfile
import traceback
from pathlib import Path

import pytest
from conformance.clis import COLUMNS
from conformance.scenarios import runs_of
from conformance.table import OPEN, play
from conformance.world import World

#: Under `--dist=loadgroup`, the cells of one run go to one process, and so share it.
CELLS = [
    pytest.param(cli, run, one.name, id=f"{cli}-{one.name}", marks=pytest.mark.xdist_group(f"{cli}-{run}"))
    for cli, column in COLUMNS.items()
    for run, group in runs_of(column).items()
    for one in group
]


@functools.cache
def played(cli, run):
    """Return the verdicts of a run and, if a cell is open, `doctor`'s warnings."""
    column = COLUMNS[cli]
    group = runs_of(column)[run]
    # pytest's own folders have paths that are too long for the sockets of some CLIs.
    with tempfile.TemporaryDirectory(prefix="hf-", ignore_cleanup_errors=True) as folder:
        with contextlib.closing(World(Path(folder).resolve(), column)) as world:
            try:
                verdicts = play(world, group)
                is_warned = any(column.cell(one.name).warning for one in group)
                return verdicts, world.doctor()[1]["warnings"] if is_warned else []
            except Exception:
                failure = f"the whole run failed:\n{traceback.format_exc()}\n{world.output}"
                return {one.name: failure for one in group}, []


@pytest.mark.parametrize(("cli", "run", "scenario"), CELLS)
def test_cell(cli, run, scenario):
    verdicts, warnings = played(cli, run)
    cell = COLUMNS[cli].cell(scenario)
    if verdicts[scenario] != cell.verdict:
        pytest.fail(f"the table says {cell.verdict!r}, but this was found: {verdicts[scenario]}", pytrace=False)
    if cell.verdict == OPEN and cell.warning:
        assert any(re.search(cell.warning, warning) for warning in warnings), warnings
