"""Ordinary Python means in a confined worker what it means in CPython."""

import sys
from pathlib import Path

import pytest
from RestrictedPython import transformer

from hookfold.sandbox.analysis import names

REGISTER = """
def register(on, options):
    @on("tool.call", {"tool": "%d"})
    async def hook(api, e, next):
        return {"result": repr(%s)}
"""


@pytest.mark.parametrize("file", ["programs.txt", "library.txt"])
async def test_programs_give_the_same_answer_as_under_plain_cpython(lab, file):
    programs = Path(__file__).with_name(file).read_text().split("\n---\n")
    expected, plugins = [], []
    for number, program in enumerate(programs):
        names = {"__name__": "__main__"}
        exec(compile(program, "program", "exec", dont_inherit=True), names)
        expected.append({"result": repr(await names["main"]() if "main" in names else names["answer"])})
        source = program + REGISTER % (number, "await main()" if "main" in names else "answer")
        plugins.append(lab.write(f"program{number}.py", source))
    async with lab.open(user=plugins) as host:
        assert [plugin.error for plugin in host.plugins if plugin.error] == []
        assert [(await lab.call(host, tool=str(number))).result for number in range(len(programs))] == expected
    assert len(programs) > 5


async def test_siblings_are_imported_in_every_spelling_and_errors_show_their_file(lab):
    source = """
        import util
        from util import _one
        from . import deep
        from .deep import fail

        def register(on, options):
            print("loaded", util.VALUE, _one(), deep.util is util, sep="|")
            on("tool.call", lambda api, e, next: fail())
    """
    plugin = lab.plugin("p", source, util="VALUE = 2\ndef _one(): return 1", deep="import util\ndef fail():\n    [][0]")
    settled = await lab.once(plugin)
    assert lab.logs() == ["p: loaded|2|1|True"]
    assert settled.trace[0].reason == "IndexError: list index out of range at deep.py:3"


async def test_on_and_catch_raise_once_register_has_returned(lab):
    source = """
        def register(on, options):
            first = on("tool.call", {"tool": "Bash"}, lambda api, e, next: on("prompt.submit", print))
            on("tool.call", lambda api, e, next: first.catch(print))
    """
    settled = await lab.once(lab.plugin("p", source))
    assert ["only while `register` runs" in entry.reason for entry in settled.trace[:2]] == [True, True]


async def test_a_flood_of_prints_is_cut_off_by_name(lab):
    await lab.once(lab.hook("p", "for _ in range(50_000): print('x' * 100)\nreturn await next(e)"))
    assert len(lab.logs()) < 2000
    assert "log_kb" in lab.logs()[-1]


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs the syntax of Python 3.12")
async def test_type_parameters_and_aliases_are_erased(lab):
    top = "type Row = dict[str, int]\nclass Box[T]:\n    pass\ndef first[T: int, *Ts](items: list[T]) -> T:\n    return items[0]"
    assert (
        await lab.once(lab.hook("p", "return {'result': first([isinstance(Box[Row](), Box)])}", top=top))
    ).result == {"result": True}


def test_every_attribute_that_restrictedpython_refuses_is_refused():
    assert set(names.INSPECT_ATTRIBUTES.split()) >= transformer.INSPECT_ATTRIBUTES
