"""A CLI is one folder and one entry in the registry."""

import re

import pytest
from support import ROOT

from hookfold.host.agents.dialect import Dialect
from hookfold.host.agents.registry import AGENTS

#: The list itself, and the guide to it.
MAY_NAME_ONE = {"agents/__init__.py", "agents/registry.py"}


@pytest.mark.parametrize("name", AGENTS)
def test_a_folder_has_the_whole_dialect_and_goes_by_one_name(home, name):
    dialect, connection, session_file, _ = AGENTS[name]
    members = {*Dialect.__annotations__, *(member for member in vars(Dialect) if not member.startswith("_"))}
    assert members >= {"NAME", "parse"}
    assert members - set(dir(dialect)) == set()
    assert dialect.NAME == connection().name == session_file.name == name


def test_no_front_end_names_a_cli_outside_its_folder():
    host = ROOT / "host"
    naming = {
        file.relative_to(host).as_posix()
        for folder in ("agents", "audit", "cli", "service", "simulation")
        for file in (host / folder).rglob("*.py")
        if file.parent.name not in AGENTS and re.search(rf"\b({'|'.join(AGENTS)})\b", file.read_text(), re.IGNORECASE)
    }
    assert naming == MAY_NAME_ONE
