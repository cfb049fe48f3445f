import json
import os

import pytest
from support import EXAMPLES, hookfold

from hookfold.host.simulation.dry_cores import least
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
