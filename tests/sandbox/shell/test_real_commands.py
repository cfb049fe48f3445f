"""Real commands are read as shfmt and `bash -n` read them. They are only parsed."""

import random
import shutil

import pytest
from support import SHARED, needs_shared_data

from hookfold.sandbox.shell import parse
from scripts.shell.compare import SECOND_LINE, commands_in, verdict

pytestmark = needs_shared_data


@pytest.fixture(scope="module")
def commands():
    return commands_in(SHARED / "data/shell-commands.jsonl")


@pytest.mark.skipif(not shutil.which("shfmt"), reason="needs shfmt")
@pytest.mark.parametrize("ending", ["", SECOND_LINE])
def test_a_sample_agrees_with_shfmt_and_bash(commands, ending):
    verdicts = {command: verdict(command + ending) for command in random.Random(0).sample(commands, 60)}
    assert {text: found for text, found in verdicts.items() if found not in ("same words", "refused, as by bash")} == {}


@pytest.mark.slow
def test_a_second_line_is_never_lost_and_few_commands_are_unknown(commands):
    scripts = {command: parse(command + SECOND_LINE) for command in commands if not command.endswith("\\")}
    known = {command: script for command, script in scripts.items() if not script.unknown}
    assert len(known) > 0.95 * len(scripts)
    lost = [
        text
        for text, script in known.items()
        if ("rm", ["-rf", "x"]) not in [(c.name, c.args) for c in script.commands]
    ]
    assert lost == []
