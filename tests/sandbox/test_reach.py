import json
import sys
from pathlib import Path

import pytest
from support import LS

from hookfold.host.pool import spawner

HOOK = """
    errors = []
    for attempt in (lambda: e.nope, lambda: json.loads("{"), lambda: re.compile("("), next, b"\\xff".decode):
        try:
            attempt()
        except Exception as error:
            errors.append(error)
    for call in (api.fs.read("/denied"), next(e)):
        try:
            await call
        except Exception as error:
            errors.append(error)
    del attempt
    made = [re.match("a", "a"), hashlib.md5(), datetime.datetime.now(), parse.urlsplit("a")]
    made += [difflib.SequenceMatcher(), (x for x in ())]
    print(errors, made, api.clock.after(1, len))
    return {"result": len(errors)}
"""


@pytest.mark.parametrize(
    ("e", "expected"), [(LS, []), ({**LS, "leak": True}, ["leak[]", "leak[]"])], ids=["clean", "control"]
)
async def test_nothing_reachable_is_a_module_a_frame_or_an_unlisted_callable(lab, monkeypatch, e, expected):
    real, walker = spawner.command, Path(__file__).with_name("reach.py")
    monkeypatch.setattr(spawner, "command", lambda *arguments: [sys.executable, "-I", walker, *real(*arguments)[6:8]])
    plugin = lab.hook("p", HOOK, top="import datetime, difflib, hashlib, json, re\nfrom urllib import parse")
    async with lab.open(user=[plugin], require_sandbox=False) as host:
        assert (await host.dispatch("tool.call", e)).result == {"result": 7}
    reached, problems = json.loads(lab.logs()[0].removeprefix("p: "))
    assert reached > 900
    assert problems == expected
