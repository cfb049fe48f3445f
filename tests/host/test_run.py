import json

import pytest
from support import EXAMPLES, hookfold

from hookfold.host.stand_ins import least
from hookfold.protocol.catalogue import CATALOGUE

LINE = '{"event": "tool.call", "input": {"tool": "Bash", "command": "é"}}\n'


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


@pytest.mark.parametrize(
    ("line", "status", "why"),
    [
        ("{", 2, "line 2"),
        ('{"event": "tool.call", "inptu": {}}', 2, "inptu"),
        ('{"event": "tool.cal"}', 1, "did you mean"),
    ],
)
def test_a_bad_line_is_named(line, status, why):
    done = hookfold("run", "-", "--json", input=LINE + line)
    assert (done.returncode, why in done.stderr, "Traceback" in done.stderr) == (status, True, False)


def test_the_stand_in_core_has_a_valid_answer_for_every_event():
    lines = [json.dumps({"event": name, "input": least(spec.input)}) for name, spec in CATALOGUE.items()]
    done = hookfold("run", "-", "--json", input="\n".join(lines))
    assert (done.returncode, done.stderr, len(done.stdout.splitlines())) == (0, "", len(CATALOGUE))
