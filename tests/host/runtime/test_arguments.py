"""A wrong argument is named, before any worker starts."""

import asyncio
import inspect

import pytest
from support import LS

from hookfold.host import ConfigError, Event, InvalidEvent, blocking, open_host, tool_arguments, tool_event
from hookfold.host.testing import Inline, open_kit

PUBLIC = [name for name in inspect.signature(open_host).parameters if not name.startswith("_")]
WRONG = [
    *((name, 1.5) for name in PUBLIC),
    ("user", [None]),
    ("user", None),
    ("append", [b"bytes"]),
    ("settings", [""]),
    ("census", "a\0b"),
    ("cwd", "/nowhere/at/all"),
    ("cores", ["tool.call"]),
    ("cores", {"tool.call": "text"}),
    ("cores", {1: print}),
    ("plugin_settings", {"p": ["required"]}),
    ("plugin_settings", ["p"]),
    ("events", Event("a.b")),
    ("events", ["a.b"]),
    ("isolation", "process"),
    ("watch", "false"),
    ("on_census", asyncio.sleep),
    ("data_dir", __file__),
    ("cwd", "x" * 5_000),
    ("user", ["\ud800"]),
]


def test_the_blocking_open_host_has_every_parameter_of_the_async_one():
    theirs, ours = (inspect.signature(function).parameters for function in (open_host, blocking.open_host))
    assert list(ours) == list(theirs)
    assert [(one.kind, one.default) for one in ours.values()] == [(one.kind, one.default) for one in theirs.values()]


@pytest.mark.parametrize(("name", "value"), WRONG, ids=lambda value: ascii(getattr(value, "__name__", value))[:30])
def test_open_host(lab, name, value):
    arguments = {"user": [lab.hook("p")], "census": lab.census, "on_census": lab.live.append, name: value}
    with pytest.raises(ConfigError, match=rf"\b{name}\b"), blocking.open_host(**arguments):
        pass
    assert (lab.live, lab.census.exists()) == ([], False)


@pytest.mark.parametrize(
    "field", [{"name": 1}, {"input": 1}, {"result": int}, {"pinned": 1}, {"pinned": [1]}, {"refusal": True}, {"streams": "no"}], ids=repr
)  # fmt: skip
async def test_a_declared_event(lab, field):
    with pytest.raises(ConfigError, match=f"`{next(iter(field))}`"):
        await lab.once(events=[Event(**{"name": "a.b", **field})])


def test_the_hosts_methods(lab):
    with blocking.open_host(user=[lab.hook("p", "print('heard')")], on_census=lab.live.append) as host:
        calls = {
            "core": lambda: host.dispatch("tool.call", LS, core={"result": 1}),
            "session": lambda: host.dispatch("tool.call", LS, session=1),
            "origin": lambda: host.dispatch("tool.call", LS, origin=1),
            "event": lambda: host.is_hooked(None),
            **{
                name: lambda name=name: host.call_tool(LS, **{name: "text"})
                for name in ("run", "check", "ask", "command_input")
            },
            "tool": lambda: tool_event(None, {}),
            "arguments": lambda: tool_event("Bash", "ls"),
            "tool_use_id": lambda: tool_event("Bash", {}, tool_use_id=1),
            "e": lambda: tool_arguments(None),
        }
        for name, call in calls.items():
            with pytest.raises(TypeError, match=f"^{name} must be"):
                call()
        with pytest.raises(TypeError, match=r"^core must be"), host.stream("turn.step", {"model": "m"}, core=[]):
            pass
        with pytest.raises(InvalidEvent, match="there is no event"):
            host.dispatch(LS, "tool.call")
        assert (host.is_hooked("tool.call"), host.is_hooked("turn.step"), host.limits.value_mb) == (True, False, 32)
    assert lab.logs() == []


@pytest.mark.parametrize(
    ("arguments", "name"),
    [({"cores": ["ui.ask"]}, "cores"), ({"user": 1}, "user"), ({"user": Inline("p", None)}, "source"), ({"cwd": 1}, "cwd"), ({"user": [Inline("p", "")] * 2}, "name")],
)  # fmt: skip
def test_the_kit(arguments, name):
    with pytest.raises(ConfigError, match=name), open_kit(**arguments):
        pass
