"""Whether a census is whole, and who refused what, in one file or several."""

import json
import re
import subprocess
import sys

import pytest
import trio
from census_cli import census
from support import LS, PASS, until

from hookfold.host.testing import open_kit

RM = {**LS, "command": "rm"}


def tail(*arguments):
    return [json.loads(line) for line in census("tail", "--json", *arguments).stdout.splitlines()]


def status(*arguments):
    return census("check", *arguments).returncode


async def test_every_edit_removal_and_insertion_is_placed_and_copies_are_not(lab):
    await lab.once(lab.hook("guard"))
    text, run = lab.census.read_text(), lab.live[0]["run"]
    lines, bare = text.splitlines(True), re.sub(r',"chain":"\w+"', "", text)
    for at, line in enumerate(lines):
        for changed in ([line.replace('"msg":"', '"msg":"x')], [], [line, line], [bare.splitlines(True)[at]]):
            lab.census.write_text("".join(lines[:at] + changed + lines[at + 1 :]))
            done = census("check", "--strict", lab.census)
            if changed or at < len(lines) - 1:  # with no close, it passes for this live process's
                assert done.returncode == 1 and re.search(rf"census.jsonl, line \d+: in run {run}", done.stdout)
    lab.census.write_text(text + lines[-1].replace(f'"seq":{len(lines)}', f'"seq":{len(lines) + 1}'))
    assert "after the run's close" in census("check", lab.census).stdout
    lab.census.write_text("\ufeff" + text, newline="\r\n")
    assert status("--strict", lab.census) == 0
    lab.census.write_text(bare)
    assert (status(lab.census), status("--strict", lab.census)) == (0, 1)


async def test_a_run_that_is_split_or_copied_is_read_once_and_checked_across_the_cut(lab):
    await lab.once(lab.hook("guard"))
    lines = lab.census.read_text().splitlines(True)
    for cut in range(1, len(lines)):
        parts = lab.write("late", "".join(lines[cut:])), lab.write("early", "".join(lines[:cut]))
        for files in (parts, (*parts, lab.census)):
            assert tail(*files) == lab.live
            assert status("--strict", "--expect", "guard:tool.call", *files) == 0
        lab.write("late", "".join(lines[cut:]).replace('"msg":"', '"msg":"x', 1))
        assert status(*parts) == status(*parts, lab.census) == 1


async def test_strict_spares_a_live_host_whose_open_is_gone_but_not_a_dead_one(lab):
    async with lab.open(lab.write("c.toml", "[census]\nmax_mb = 0.02"), user=[lab.hook("p")]) as host:
        for _ in range(40):
            await lab.call(host)
        await until(lambda: lab.census.exists() and lab.live[-1]["chain"] in lab.census.read_text())
        assert (tail(lab.census, "--kind", "open"), status("--strict", *lab.folder.glob("census.jsonl*"))) == ([], 0)
    killed = lab.folder / "killed"
    code = """
import os, sys, time
from hookfold.host.blocking import open_host
def tool(e):
    while '"core_ran":true' not in open(sys.argv[1]).read():
        time.sleep(0.01)
    os._exit(0)
with open_host(user=sys.argv[2:], census=sys.argv[1]) as host:
    host.call_tool({"tool": "T", "tool_use_id": "cut"}, run=tool)
"""
    await trio.to_thread.run_sync(
        lambda: subprocess.run([sys.executable, "-c", code, killed, lab.hook("p")], timeout=60)
    )
    assert (status(killed), status("--strict", killed)) == (0, 1)
    assert [record["tool_use_id"] for record in tail(killed, lab.census, "--unfinished")] == ["cut"]


async def test_a_refusal_is_one_line_and_a_shadow_is_no_guard(lab):
    guard = lab.hook(
        "guard",
        "return {'decision': 'deny', 'reason': 'not today'} if 'rm' in e.input.command else await next(e)",
        on='"tool.check"',
    )
    trial = lab.hook("trial", "return {'deny': 'never'}")
    async with lab.open(user=[trial, guard], plugin_settings={"trial": {"mode": "shadow"}}) as host:
        await host.call_tool(RM, run=lab.core)
        await lab.call(host)
        await until(lambda: len(lab.records("settle", would="refuse")) == 2)
    (line,) = census("tail", lab.census, "--refused").stdout.splitlines()
    assert "tool.call" in line and "refused by guard: not today" in line
    assert census("tail", lab.census, "--would").stdout.count("in shadow would refuse: never") == 2
    assert "2 would refuse" in census("stats", lab.census).stdout
    assert "(it is in shadow)" in census("check", lab.census, "--expect", "trial:tool.call").stdout


async def test_an_overridden_verdict_does_not_count_but_a_retry_that_passed_does(lab):
    once = "seen.append(1)\nreturn {'decision': 'ask'} if len(seen) == 1 else await next(e)"
    guard = lab.hook("guard", once, on='"tool.check"', top="seen = []")
    for then, expected in (("{'decision': 'allow'}", 1), ("await next(e)", 0)):
        outer = lab.hook("outer", f"await next(e)\nreturn {then}", on='"tool.check"')
        async with lab.open(prepend=[outer], user=[guard], census=(file := lab.folder / str(expected))) as host:
            assert "result" in (await host.call_tool(RM, run=lab.core)).result
        assert status(file, "--expect", "guard:tool.check") == expected


async def test_a_simulated_run_counts_only_if_all_are(lab):
    def simulate():
        with open_kit(user=[lab.hook("guard", "1 / 0")], census=lab.folder / "simulated") as kit:
            kit.call_tool(LS)

    await trio.to_thread.run_sync(simulate)
    await lab.once(lab.hook("guard"))
    assert status(lab.folder / "simulated", "--expect", "guard:tool.call") == 1
    assert (
        "held: 1\n"
        in (done := census("check", lab.folder / "simulated", lab.census, "--expect", "guard:tool.call")).stdout
    )
    assert done.returncode == 0


async def test_settles_that_share_a_hash_are_each_covered_by_it(lab):
    await lab.once(*(lab.hook(name) for name in "abc"))
    lines = lab.census.read_text().splitlines(True)
    first, second, last = (at for at, line in enumerate(lines) if '"kind":"settle"' in line)
    assert ["chain" in lines[at] for at in (first, second, last)] == [False, False, True]

    def exit_code(*edited):
        return status(lab.write("edited.jsonl", "".join(edited)))

    assert exit_code(*lines) == 0
    assert exit_code(*lines[:first], lines[first].replace("passed", "kept"), *lines[second:]) == 1
    assert exit_code(*lines[:last], lines[last].replace('"chain"', '"other"'), *lines[last + 1 :]) == 1


def without_runs(lab, text, *runs):
    return lab.write(
        "cut.jsonl", "".join(line for line in text.splitlines(True) if json.loads(line)["run"] not in runs)
    )


async def test_a_run_that_is_removed_from_between_two_others_is_noticed_also_beside_a_long_one(lab):
    async with lab.open(user=[lab.hook("p")]) as long:
        await until(lab.census.read_text)
        for _ in range(7):
            await lab.once()
            await lab.call(long)
    text, runs = lab.census.read_text(), [record["run"] for record in lab.records("open")]
    assert status("--strict", lab.census) == status("--strict", without_runs(lab, text, runs[0])) == 0
    for removed in [*([run] for run in runs[1:-1]), runs[1:-1]]:
        done = census("check", "--strict", without_runs(lab, text, *removed))
        assert done.returncode == 1 and f"follows run {removed[-1]}, which is missing" in done.stdout


async def test_rotation_and_hosts_that_open_together_raise_no_alarm(lab):
    config = lab.write("c.toml", "[census]\nmax_mb = 0.008")
    for _ in range(12):
        async with trio.open_nursery() as tasks:
            for _ in range(3):
                tasks.start_soon(lambda: lab.once(config=config))
        assert status("--strict", lab.census) == 0
    assert lab.live[0]["run"] not in {record["run"] for record in tail(lab.census, "--all")}


async def test_a_check_of_nothing_is_no_pass(lab):
    assert status(lab.write("empty", "")) == 1
    async with lab.open(user=[lab.hook("guard")]):
        pass
    assert (status(lab.census), status(lab.census, "--since", "2999-01-01")) == (0, 1)
    assert "nothing to check" in census("check", lab.census, "--expect", "guard:tool.call").stdout
    await lab.once(lab.hook("guard", "return {'deny': 'no'}"))
    assert status(lab.census, "--expect", "guard:tool.call") == 0


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (PASS, 0),
        ("return {'decision': 'deny'}", 0),
        ("return {}", 1),
        ("return await next(e | {'tool_input': {}})", 1),
        (None, 1),
    ],
)
async def test_a_command_hook_that_did_not_hear_a_call_that_ran_is_reported(lab, body, expected):
    hooks = {"PreToolUse": [{"matcher": "Bash", "hooks": [{"type": "command", "command": "true"}]}]}
    settings = [lab.write("settings.json", json.dumps({"hooks": hooks}))]
    plugin = lab.hook("mine", body or PASS, on='"classic.PreToolUse", {"tool_input": {"command": "rm"}}')
    async with lab.open(user=[plugin], settings=settings, run=lab.core) as host:
        for call in (LS, RM, {**RM, "tool": "Other"}):
            await host.call_tool(call)
    if body is None:
        await lab.once(plugin)
    assert status(lab.census, "--expect", "settings.json:classic.PreToolUse") == expected


async def test_a_removed_run_is_noticed_after_one_whose_start_is_gone_and_before_one_with_a_second_file(lab):
    await lab.once(lab.hook("p"))
    await lab.once()
    await lab.once(config=lab.write("c.toml", "census.path = 'own.jsonl'"), managed=lab.write("managed.toml", ""))
    lab.write("cut.jsonl.3", "")
    text, (_, second, _) = lab.census.read_text(), [record["run"] for record in lab.records("open")]
    for kept in (text, text.split("\n", 2)[2]):
        assert (status("--strict", without_runs(lab, kept)), status("--strict", without_runs(lab, kept, second))) == (
            0,
            1,
        )
