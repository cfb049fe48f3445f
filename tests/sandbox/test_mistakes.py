"""What a plugin's author is told when a hook goes wrong."""

import json

import pytest
from support import LS, hookfold

from hookfold.host import LoadError
from hookfold.host.testing import Inline, open_kit

CLOSED = '"tool.call", fail="closed"'
HELPERS = """
async def is_safe(e):
    return False

async def insist(e):
    raise ValueError("not safe")

class Judge:
    async def is_safe(self, e):
        return False

    async def __aenter__(self):
        return self

    async def __aexit__(self, *details):
        return False

def first(items):
    return next(iter(items), None)
"""
FORGOTTEN = [
    "ok = True if is_safe(e) else False",
    "ok = is_safe(e)",
    "ok = not (not is_safe(e))",
    "ok = all(is_safe(part) for part in [e])",
    "ok = is_safe(e) != False",
    "ok = is_safe(e) is not False",
    "ok = is_safe(e) is not None",
    "answer = is_safe(e); ok = answer is not False",
    "ok = 'no' not in f'{is_safe(e)}'",
    "ok = Judge().is_safe(e)",
    "ok = (lambda: is_safe(e))()",
    "ok = is_safe(e) and True",
    "insist(e); ok = True",
    "e and insist(e); ok = True",
    "[insist(part) for part in [e]]; ok = True",
    "ok = is_safe(e) not in {False}",
    "ok = True\n    match is_safe(e):\n        case False: ok = False",
]
REMEMBERED = [
    "ok = not await is_safe(e)",
    "a, b = is_safe(e), Judge().is_safe(e); ok = a is not None and a in [b, a] and not await a and not await b",
    "async with Judge() as judge: ok = is_safe.__name__ == 'is_safe'",
    "ok = first(x for x in [True])",
]


def judged_by(lab, lines):
    cases = "".join(f"if e.command == '{number}':\n    {line}\n" for number, line in enumerate(lines))
    return lab.hook("guard", f"{cases}return await next(e) if ok else {{'deny': 'no'}}", on=CLOSED, top=HELPERS)


async def test_a_forgotten_await_fails_the_hook_however_the_answer_is_used(lab):
    async with lab.open(user=[judged_by(lab, FORGOTTEN + REMEMBERED)]) as host:
        results = [(await lab.call(host, str(number))).result for number in range(len(FORGOTTEN + REMEMBERED))]
    for line, result in zip(FORGOTTEN, results, strict=False):
        assert "is async, and was used without `await`" in result["deny"], line
    assert lab.ran == [str(len(FORGOTTEN) + number) for number in range(len(REMEMBERED))]


async def test_next_on_an_iterator_says_what_to_write(lab):
    lines = ["ok = next(iter([1]))", "ok = next((x for x in []), None)"]
    async with lab.open(user=[judged_by(lab, lines)]) as host:
        for number in "01":
            assert "def first(items)" in (await lab.call(host, number)).result["deny"]
    assert lab.ran == []


FAULTY = """
from rules.deep import look

def register(on, options):
    @on("tool.call", fail="closed")
    async def guard(api, e, next):
        return look(e, e.get("depth", 0))

    @guard.catch
    async def handler(api, e, next):
        return 1 / 0
"""
DEEP = "import json\ndef look(e, depth):\n    return look(e, depth - 1) if depth else json.loads('\x1b')\n"
FRAMES = [
    'hooks.py:6 in guard: return look(e, e.get("depth", 0))',
    "rules/deep.py:3 in look: return look(e, depth - 1) if depth else json.loads('\\x1b')",
]


@pytest.mark.slow
def test_a_failure_has_the_plugins_own_frames_in_the_census_the_kit_and_the_simulator(lab, capsys):
    plugin = lab.plugin("faulty", FAULTY, **{"rules/deep": DEEP})
    with open_kit(plugin) as kit:
        kit.dispatch("tool.call", LS)
        kit.dispatch("tool.call", LS | {"depth": 100})
    hook, handler, deep, _ = [record["traceback"] for record in kit.census if record["kind"] == "failure"]
    assert (hook, handler) == (FRAMES, ["hooks.py:10 in handler: return 1 / 0"])
    assert (len(deep), deep[0], deep[-1]) == (20, *FRAMES)
    assert kit.failures[0].splitlines()[1:] == [f"  {frame}" for frame in FRAMES]
    assert kit.failures[0] in capsys.readouterr().err
    events = lab.write("events.jsonl", 2 * (json.dumps({"event": "tool.call", "input": LS}) + "\n"))
    assert hookfold("run", events, "--plugin", plugin, "--census", lab.census).stderr.count(FRAMES[1]) == 1


def test_an_error_while_loading_names_its_callers():
    source = "def read():\n    return {}['x']\ndef register(on, options):\n    read()\n"
    with pytest.raises(LoadError, match=r"at hooks\.py:2, called from hooks\.py:4"), open_kit(Inline("p", source)):
        pass


@pytest.mark.parametrize(
    ("top", "message"),
    [
        ("import os", "`os` is not offered to plugins; use api.fs"),
        ("import os\nx = os.path.sep + os.getcwd()", "`os.getcwd` is not offered to plugins; use api.fs"),
        ("import os.path\nx = os.path.exists", "`os.path.exists` is not offered to plugins; use api.fs"),
        ("from os.path import expanduser", "use next.home"),
        ("from uuid import uuid1", "use uuid.uuid4"),
        ("import hmac\nhmac.new(b'k', b'', dict)", "the digest must be one of hashlib's"),
    ],
)
async def test_what_a_module_lacks_is_named_with_what_to_use(lab, top, message):
    with pytest.raises(LoadError, match=message):
        await lab.once(prepend=[lab.hook("p", top=top)])
