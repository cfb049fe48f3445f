"""`parse` never raises, and its work is bounded. `scripts/shell/fuzz.py` measures time and memory."""

import pytest

from hookfold.sandbox.shell import parse
from scripts.shell.fuzz import HOSTILE, hostile, noise

KINDS = {"syntax", "name", "code", "limit", "state", "file", "split", "recursion", "fork"}
LONG = "a" * 8000


def kinds(text):
    return {reason.partition(":")[0] for reason in parse(text, "/srv/app", "/home/user").unknown}


@pytest.mark.slow
def test_noise_gives_only_the_stated_kinds():
    assert {"syntax", "name", "code"} <= set().union(*map(kinds, noise(0, 3000))) <= KINDS


@pytest.mark.slow
def test_hostile_shapes_give_only_the_stated_kinds():
    assert {"limit"} <= set().union(*(kinds(hostile(shape, 400)) for shape in HOSTILE)) <= KINDS


@pytest.mark.parametrize(
    "text",
    [
        pytest.param("a=x;" + "a=$a$a;" * 60, id="a value doubles"),
        pytest.param("set a;" + 'set -- "$@" "$@";' * 60, id="the arguments double"),
        pytest.param("a " + "{1..999} " * 200, id="braces"),
        pytest.param("(" * 40_000, id="parentheses are read twice"),
        pytest.param(f"a={LONG};b=" + "$a" * 2000, id="a long value is repeated"),
        pytest.param(f"cd {LONG};b " + ">c " * 2000, id="a long folder is repeated"),
        pytest.param(f"find . -name {LONG} -exec a " + "{}" * 2000 + " \\;", id="what find finds is repeated"),
    ],
)
def test_growth_is_cut_short(text):
    assert kinds(text) == {"limit"}


def test_xargs_does_not_multiply_its_input():
    command = parse(f"echo {LONG} | xargs -Ia b " + "a" * 2000).commands[-1]
    assert (command.name, command.outline) == ("b", ["*" * 2000])
