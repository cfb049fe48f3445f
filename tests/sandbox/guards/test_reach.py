import json
import sys
from pathlib import Path

import pytest
from support import LS

from hookfold.host.pool import launch

TOP = """
import contextlib, csv, datetime, difflib, enum, hashlib, hmac, io, ipaddress, json, os.path, pathlib, re, time, tomllib, uuid
from urllib import parse

Risk, Can = enum.Enum("Risk", "LOW"), enum.Flag("Can", "READ")

@contextlib.contextmanager
def managed():
    yield

@contextlib.asynccontextmanager
async def awaited():
    yield
"""
HOOK = """
    errors = []
    for attempt in (lambda: e.nope, lambda: json.loads("{"), lambda: re.compile("("), lambda: tomllib.loads("["), next, b"\\xff".decode):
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
    path, address = pathlib.PurePath("/a/b"), ipaddress.ip_interface("10.0.0.1/8")
    made += [path, pathlib.PureWindowsPath("C:/a"), address, ipaddress.ip_interface("::1/64"), time.gmtime()]
    made += [io.StringIO(), csv.reader([]), csv.writer(io.StringIO()), csv.DictReader(["a"])]
    made += [csv.DictWriter(io.StringIO(), []), enum.auto(), Risk.LOW, Can.READ, tomllib.loads("a = 00:00:01")]
    made += [contextlib.ExitStack(), contextlib.AsyncExitStack(), contextlib.suppress(), contextlib.nullcontext()]
    made += [contextlib.closing(1), contextlib.aclosing(1), managed, managed(), awaited, awaited()]
    made += [hmac.new(b"k", b"", "sha256"), uuid.uuid4()]
    made += [type(thing) for thing in made]
    print(errors, made, api.clock.after(1, len))
    return {"result": len(errors)}
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("e", "expected"), [(LS, []), ({**LS, "leak": True}, ["leak[]", "leak[]"])], ids=["clean", "control"]
)
async def test_nothing_reachable_is_a_module_a_frame_or_an_unlisted_callable(lab, monkeypatch, e, expected):
    real, walker = launch.command, Path(__file__).with_name("reach.py")
    monkeypatch.setattr(launch, "command", lambda *arguments: [sys.executable, "-I", walker, *real(*arguments)[6:8]])
    plugin = lab.hook("p", HOOK, top=TOP)
    async with lab.open(user=[plugin], require_sandbox=False) as host:
        assert (await host.dispatch("tool.call", e)).result == {"result": 8}
    reached, problems = json.loads(lab.logs()[0].removeprefix("p: "))
    assert reached > 900
    assert problems == expected
