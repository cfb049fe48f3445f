"""Command hooks hear a tool by the names, and in the shapes, that Claude Code gives it."""

import json
import shlex

import pytest
from support import PASS

from hookfold.host import InvalidEvent
from hookfold.host.command_hooks.view import View

MCP = {"tool_aliases": ["mcp__notes__add"], "response_as_blocks": True}
IMAGE = {"type": "image", "data": "AA==", "mimeType": "image/png"}


def text(words):
    return [{"type": "text", "text": words}]


async def test_a_hook_hears_the_name_that_it_matched_and_a_plugin_the_bare_one(lab):
    def group(matcher, command):
        return {"matcher": matcher, "hooks": [{"type": "command", "command": command}]}

    reply = {"hookSpecificOutput": {"hookEventName": "PostToolUse", "updatedMCPToolOutput": text("masked")}}
    hooks = {
        "PreToolUse": [
            group("mcp__notes__.*", "cat > long"),
            group("add", "cat > bare"),
            *(group(matcher, "cat >> twice") for matcher in ("*", "mcp__notes__.*")),
            group("mcp__x__.*", "exit 2"),
        ],
        "PostToolUse": [group("mcp__notes__add", f"cat > after; echo {shlex.quote(json.dumps(reply))}")],
    }
    plugin = lab.hook("p", f"print(e.tool_name, 'tool_aliases' in e, e.get('tool_response'))\n{PASS}", on='"classic.*"')
    async with lab.open(settings=[lab.write("s.json", json.dumps({"hooks": hooks}))], user=[plugin]) as host:
        settled = await host.call_tool({"tool": "add"}, run=lambda e: {"result": "secret"}, command_input=MCP)
        with pytest.raises(InvalidEvent, match="list of names"):
            await host.call_tool({"tool": "add"}, run=lab.core, command_input={"tool_aliases": "add"})
    long, bare, after = (json.loads((lab.project / name).read_text()) for name in ("long", "bare", "after"))
    assert (long["tool_name"], bare["tool_name"], after["tool_response"]) == ("mcp__notes__add", "add", text("secret"))
    assert json.loads((lab.project / "twice").read_text()) == long
    assert not MCP.keys() & long.keys()
    assert (settled.result, lab.logs()) == ({"result": "masked"}, ["p: add False None", "p: add False secret"])


@pytest.mark.parametrize(
    ("result", "blocks", "back"),
    [
        ("1", text("1"), "1"),
        ({"a": 1}, text('{"a":1}'), {"a": 1}),
        ({"content": [IMAGE], "structuredContent": 1}, [IMAGE, *text("1")], {"content": [IMAGE, *text("1")]}),
        ({"content": [], "structuredContent": {"a": 1}}, text('{"a":1}'), {"content": text('{"a":1}')}),
    ],
)
def test_a_result_becomes_blocks_and_is_taken_back(result, blocks, back):
    view = View(as_blocks=True)
    assert view.shown({"tool_response": result}, None) == {"tool_response": blocks}
    assert view.taken_back(blocks, result) == back
