"""Writes each generated page: `python3 scripts/dev.py pages`."""

import importlib
import sys
from pathlib import Path

from scripts.pages import commands, events, picture

sys.path.append(str(Path(__file__).resolve().parents[2] / "tests"))
for module in (commands, events, picture, importlib.import_module("conformance.page")):
    module.PAGE.write_text(module.page(), encoding="utf-8")
