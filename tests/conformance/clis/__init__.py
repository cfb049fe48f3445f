"""The table's columns. Each CLI that hookfold connects must have a file here, with its `COLUMN`."""

import importlib

from hookfold.host.agents.registry import AGENTS

COLUMNS = {name: importlib.import_module(f"{__name__}.{name}").COLUMN for name in AGENTS}
