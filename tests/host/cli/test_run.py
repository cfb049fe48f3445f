import functools
import json
import os

import pytest
from support import EXAMPLES, hookfold

from hookfold.host.blocking import open_host
from hookfold.host.simulation.dry_cores import DEFAULT_CHUNKS, default_result, least
from hookfold.host.testing import open_kit
from hookfold.protocol.catalogue import CATALOGUE

LINE = '{"event": "tool.call", "input": {"tool": "Bash", "command": "é"}}\n'


@pytest.mark.slow
def test_a_few_events_are_drawn_and_many_are_summed_up():
    few = hookfold("run", "-", "--plugin", EXAMPLES / "guard", input=LINE)
    assert "╭ guard" in few.stdout
    assert "1 event: 1 answered" in few.stdout
    many = hookfold("run", "-", "--plugin", EXAMPLES / "guard", input=LINE * 21)
    assert "╭" not in many.stdout
    assert "21 passed" in many.stdout


def test_a_file_with_a_bom_crlf_and_blank_lines_reads_as_a_clean_one(lab):
    path = lab.folder / "events.jsonl"
    path.write_text(f"{LINE}\n  \n{LINE.strip()}", encoding="utf-8-sig", newline="\r\n")
    rows = [json.loads(line) for line in hookfold("run", path, "--json").stdout.splitlines()]
    assert [row["trace"][0]["received"]["command"] for row in rows] == ["é", "é"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "why"),
    [
        (b"{oops", "not JSON"),
        (b"[" * 100_000, "each line must be"),
        (b'{"event": "tool.call", "inptu": {}}', "did you mean 'input'"),
        (b'{"event": "tool.cal"}', "did you mean 'tool.call'"),
        (b'{"event": "tool.call", "input": {"tool": "\\ud800"}}', "lone surrogate"),
        (b'{"event": "tool.call", "input": {"tool": "T", "n": 1%s}}' % (b"0" * 30), "beyond 64 bits"),
        (b'{"event": "\xe9"}', "not UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_line_gets_one_message_and_the_others_still_run(lab, line, why):
    path = lab.folder / "é.jsonl"
    path.write_bytes(LINE.encode() + line + b"\n" + LINE.encode())
    done = hookfold("run", path, "--json")
    (message,) = done.stderr.splitlines()
    assert (done.returncode, message.startswith(f"{path}, line 2: "), why in message) == (1, True, True)
    assert [json.loads(row)["line"] for row in done.stdout.splitlines()] == [1, 3]


@pytest.mark.slow
@pytest.mark.parametrize(("source", "status"), [("def (", 1), ("fail='closed'\ndef (", 2)])
def test_a_plugin_that_does_not_load_gets_one_message_and_a_failing_exit(lab, source, status):
    done = hookfold("run", "-", "--plugin", lab.write("p.py", source), input=LINE)
    assert (done.returncode, done.stderr.count("syntax error"), "Traceback" in done.stderr) == (status, 1, False)


def test_a_terminal_that_cannot_show_the_onion_gets_no_traceback():
    done = hookfold("run", EXAMPLES / "events.jsonl", env={**os.environ, "PYTHONIOENCODING": "ascii"})
    assert (done.returncode, done.stderr) == (0, "")


def test_the_stand_in_core_has_a_valid_answer_for_every_event():
    lines = [json.dumps({"event": name, "input": least(spec.input)}) for name, spec in CATALOGUE.items()]
    done = hookfold("run", "-", "--json", input="\n".join(lines))
    assert (done.returncode, done.stderr, len(done.stdout.splitlines())) == (0, "", len(CATALOGUE))


@pytest.mark.slow
def test_a_tool_call_ends_as_in_the_kits_call_tool_and_a_shadow_says_what_it_would_do(lab):
    calls = [{"tool": "Bash", "command": command} for command in ("ls", "git reset --hard", "$X")]
    lines = "\n".join(json.dumps({"event": "tool.call", "input": call}) for call in calls)
    plugins = f'["shell-guard@builtin", "{lab.hook("p", "return dict(deny=e.command)")}"]'
    config = lab.write("c.toml", f'[plugins]\nuser = {plugins}\n[plugin.p]\nmode = "shadow"')
    rows = [
        json.loads(row) for row in hookfold("run", "-", "--config", config, "--json", input=lines).stdout.splitlines()
    ]
    with open_kit("shell-guard@builtin") as kit:
        assert [row["result"] for row in rows] == [kit.call_tool(call).result for call in calls]
    assert [row["check"]["decision"] for row in rows] == ["allow", "deny", "ask"]
    assert rows[0]["would"] == [{"plugin": "p", "event": "tool.call", "would": "refuse", "refusal": "ls"}]


SPY = """
import json

def seen(e, next):
    about = {"session": next.session, "cwd": next.cwd, "root": next.root, "origin": next.origin.tier}
    return "seen " + json.dumps([next.event, dict(e), about])

def register(on, options):
    async def spy(api, e, next):
        print(seen(e, next))
        return await next(e)

    on("classic.*")(spy)
    on("session.*")(spy)
    on("tool.*")(spy)

    @on("turn.step")
    async def step(api, e, next):
        print(seen(e, next))
        async for chunk in next(e):
            yield chunk
"""
#: One event of each sort that the engine completes or routes in a way of its own.
EACH_SORT = [
    ("session.start", {}),
    ("classic.UserPromptSubmit", {"prompt": "hello"}),
    ("tool.register", {"name": "T", "description": "a tool"}),
    ("turn.step", least(CATALOGUE["turn.step"].input)),
    ("tool.call", {"tool": "Bash", "tool_use_id": "call-1", "command": "ls"}),
    ("session.end", {"reason": "done"}),
]


def test_hooks_get_the_same_input_as_in_a_host(lab):
    def seen(messages):
        return [json.loads(text.partition("seen ")[2]) for text in messages if "seen " in text]

    async def chunks(e):
        for chunk in DEFAULT_CHUNKS:
            yield chunk

    spy, where = lab.plugin("spy", SPY), {"session": "s1", "cwd": str(lab.project / "src")}
    files = {"census": lab.census, "data_dir": lab.folder / "data"}
    with open_host(user=[spy], cwd=lab.project, on_census=lab.live.append, **files) as host:
        for event, e in EACH_SORT:
            core = functools.partial(default_result, CATALOGUE[event])
            if event == "tool.call":
                host.call_tool(e, run=core, **where)
            elif event == "turn.step":
                with host.stream(event, e, chunks, **where) as stream:
                    list(stream)
            else:
                host.dispatch(event, e, core, **where)
    in_a_host = seen(lab.logs())
    lines = "\n".join(json.dumps({"event": event, "input": e, **where}) for event, e in EACH_SORT)
    done = hookfold("run", "-", "--plugin", spy, "--json", input=lines, cwd=lab.project)

    assert done.returncode == 0, done.stderr
    assert seen(done.stderr.splitlines()) == in_a_host
    inputs = {event: e for event, e, _ in in_a_host}
    assert inputs.keys() >= {*dict(EACH_SORT), "classic.PreToolUse", "tool.check", "classic.PostToolUse"}
    assert inputs["classic.UserPromptSubmit"]["session_id"] == "s1"
    assert inputs["tool.register"]["provider"] == {"plugin": "engine", "tier": "core"}
