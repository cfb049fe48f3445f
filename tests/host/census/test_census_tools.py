"""`hookfold census`, on a census that real hosts wrote."""

import contextlib
import json
import subprocess
import sys

import pytest
import trio
from census_cli import census
from support import HOOKFOLD, LS, PASS, hookfold, until, wait_until

GUARD = """
    if e.command == "bug":
        1 / 0
    if e.command == "slow":
        await api.clock.sleep(90)
    return {"deny": "no"} if e.command == "rm" else await next(e)
"""


@pytest.fixture
def story(lab):
    """One dispatch for each thing that can become of a guard, by command."""

    async def tell():
        jumper = lab.hook("jumper", "return await next.to(e, 'core')", on='"tool.call", {"command": "jump"}')
        plugins = [lab.hook("outer", PASS), lab.hook("guard", GUARD, on='"tool.call", {"tool": "Bash"}')]
        async with lab.open(user=plugins, prepend=[jumper]) as host:
            calls = {
                name: {**LS, "command": name, "tool_use_id": f"t-{name}"}
                for name in ("ls", "rm", "bug", "slow", "jump")
            }
            calls["read"] = {"tool": "Read"}
            return {
                name: (await host.dispatch("tool.call", e, core=lab.core, session=name)).id for name, e in calls.items()
            }

    return trio.run(tell)


def tail(lab, *options):
    return [json.loads(line) for line in census("tail", "--json", lab.census, *options).stdout.splitlines()]


def test_filters(lab, story):
    assert [(record["plugin"], record["dispatch"]) for record in tail(lab, "--failed-open")] == [
        ("guard", story["bug"])
    ]
    assert [record["kind"] for record in tail(lab, "--tool-use-id", "t-rm")] == ["settle", "settle", "dispatch"]
    assert [
        record["session"] for record in tail(lab, "--plugin", "guard", "--outcome", "returned", "--event", "tool.*")
    ] == ["rm"]
    assert {record["dispatch"] for record in tail(lab, "--session", "jump", "--since", "1h")} == {story["jump"]}
    assert tail(lab, "--until", "2001-01-01") == []
    assert tail(lab, "-n", "2") == lab.live[-2:]
    assert census("tail", lab.census, "--since", "soon").returncode == 2
    assert census("tail", lab.folder / "absent").returncode == 2


def test_a_dispatch_is_drawn_from_the_outside_in(lab, story):
    lines = census("tail", lab.census, "--dispatch", story["bug"]).stdout.splitlines()
    assert [line.partition("╭ ")[2].split()[:3] for line in lines if "╭" in line] == [
        ["outer.hook", "user", "passed"],
        ["guard.hook", "user", "skipped"],
        ["engine", "core", "ran"],
    ]
    assert "not run: jumper.hook (prepend): its matcher missed" in lines


def test_stats_put_fail_opens_first(lab, story):
    guard = json.loads(census("stats", "--json", lab.census).stdout)["hooks"][0]
    assert (guard["plugin"], guard["failed_open"], guard["refused"]) == ("guard", 1, 1)
    assert guard["outcomes"] == {"passed": 2, "returned": 1, "skipped": 1}
    times = sorted(record["self_ms"] for record in lab.records("settle", plugin="guard"))
    assert (guard["p50_ms"], guard["p99_ms"]) == pytest.approx((times[1], times[3]), rel=0.02, abs=0.001)
    assert (sum(guard["histogram"]), guard["max_budget_share"]) == (4, pytest.approx(times[3] / 10_000, abs=1e-4))
    assert census("stats", lab.census).stdout.startswith("Failed open\n  guard.hook on tool.call: 1 of 4")


def test_expect_lists_the_dispatches_that_ran_without_the_guards_verdict(lab, story):
    assert census("check", lab.census).returncode == 0
    done = census("check", lab.census, "--expect", "guard:tool.call")
    listed = [line.split()[1] for line in done.stdout.splitlines() if line.startswith("unguarded")]
    assert (done.returncode, listed) == (1, [story["bug"], story["jump"]])
    assert census("check", lab.census, "--expect", "jumper:tool.call").returncode == 0
    assert census("check", lab.census, "--expect", "gaurd:prompt.submit").returncode == 1


async def test_expect_catches_a_guard_that_did_not_load(lab):
    await lab.once(lab.hook("guard", top="1 / 0"))
    assert "its plugin did not load" in census("check", lab.census, "--expect", "guard:tool.call").stdout


@pytest.mark.parametrize(("lost", "why"), [(0, "record 1 is missing"), (7, "record 8 is missing")])
def test_check_finds_a_gap(lab, story, lost, why):
    lines = lab.census.read_text().splitlines(keepends=True)
    lab.census.write_text("".join(lines[:lost] + lines[lost + 1 :]))
    done = census("check", lab.census)
    assert (done.returncode, why in done.stdout) == (1, True)


WRITER = """
import sys, trio
from hookfold.host import open_host

async def main():
    async with open_host(sys.argv[1]) as host:
        for _ in sys.stdin:
            for _ in range(25):
                await host.dispatch("tool.call", {"tool": "T"}, core=lambda e: {"result": 1})

trio.run(main)
"""


@pytest.mark.slow
def test_following_four_hosts_across_rotations_sees_every_record_once(lab):
    lab.hook("p")
    config = lab.write("c.toml", "[plugins]\nuser = ['plugins/p']\n[census]\npath = 'census.jsonl'\nmax_mb = 0.2")
    seen, twin = lab.folder / "seen", lab.folder / "twin.jsonl"
    trio.run(lambda: lab.once(census=twin))
    with contextlib.ExitStack() as stack:
        argv = [*HOOKFOLD, "census", "tail", "-f", "--all", "--json", lab.census, f"{lab.census}.1", twin]
        follower = stack.enter_context(subprocess.Popen(argv, stdout=stack.enter_context(seen.open("w"))))
        stack.callback(follower.kill)
        hosts = [
            stack.enter_context(
                subprocess.Popen([sys.executable, "-c", WRITER, config], stdin=subprocess.PIPE, bufsize=0)
            )
            for _ in range(4)
        ]
        for rounds in range(1, 9):  # each round fills more than one file
            for host in hosts:
                host.stdin.write(b"\n")
            wait_until(lambda: seen.read_text().count("\n") >= len(lab.live) + 4 * (3 + 50 * rounds))  # noqa: B023
        for host in hosts:
            host.stdin.close()
        wait_until(lambda: seen.read_text().count('"kind":"close"') == 5)
    records = [json.loads(line) for line in seen.read_text().splitlines()]
    by_run = {
        run: [record["seq"] for record in records if record["run"] == run]
        for run in {record["run"] for record in records} - {lab.live[0]["run"]}
    }
    assert len(by_run) == 4
    assert all(seqs == list(range(1, len(seqs) + 1)) and len(seqs) >= 404 for seqs in by_run.values())
    assert census("check", "--strict", *lab.folder.glob("census.jsonl*")).returncode == 0
    assert len(lab.written()) < len(records) / 8


def expect(lab, pair):
    done = census("check", lab.census, "--expect", pair)
    return done.returncode, done.stdout.count("gave no verdict")


async def test_a_cancellation_does_not_erase_a_fail_open(lab):
    async with lab.open(user=[lab.hook("guard", "1 / 0")]) as host:
        with trio.CancelScope() as scope:
            await host.dispatch("tool.call", LS, core=lambda e: scope.cancel() or trio.sleep_forever())
    assert "ZeroDivisionError" in tail(lab, "--failed-open")[0]["reason"]
    assert expect(lab, "guard:tool.call") == (1, 1)


async def test_a_retry_that_jumps_a_guard_which_refused_is_unguarded(lab):
    pushy = lab.hook("pushy", "await next(e)\nreturn await next.to(e, 'core')")
    await lab.once(lab.hook("guard", "return {'deny': 'no'}"), prepend=[pushy])
    assert expect(lab, "guard:tool.call") == (1, 1)


async def test_on_the_tool_path_a_check_that_was_not_reached_and_a_failed_command_are_unguarded(lab):
    settings = lab.write("s.json", '{"hooks": {"PreToolUse": [{"hooks": [{"type": "command", "command": "exit 1"}]}]}}')
    lenient = lab.hook("lenient", "return {'decision': 'allow'}", on='"tool.check"')
    async with lab.open(prepend=[lenient], user=[lab.hook("guard", on='"tool.check"')], settings=[settings]) as host:
        settled = await host.call_tool(LS, run=lab.core)
    assert expect(lab, "guard:tool.check") == expect(lab, "s.json:classic.PreToolUse") == (1, 1)
    assert "not run: guard.hook" in census("tail", lab.census, "--dispatch", settled.id).stdout


async def test_a_slow_dispatch_whose_guards_settle_was_rotated_away_is_not_called_unguarded(lab):
    released = trio.Event()

    async def answer(e):
        await released.wait()
        return {"value": "yes"}

    outer = lab.hook("outer", "r = await next(e)\nif e.command == 'slow': await api.ui.ask('?')\nreturn r")
    async with lab.open(prepend=[outer], append=[lab.hook("guard")], cores={"ui.ask": answer}) as host:
        async with trio.open_nursery() as tasks:
            tasks.start_soon(lab.call, host, "slow")
            await until(lambda: lab.records("settle", plugin="guard"))
            await lab.call(host)
            released.set()
    lines = lab.census.read_text().splitlines(keepends=True)
    cut = next(at for at, line in enumerate(lines) if '"settle"' in line) + 1
    lab.write(f"{lab.census.name}.3", "".join(lines[cut:]))
    lab.census.write_text("")
    assert expect(lab, "guard:tool.call") == (0, 0)


async def test_rotation_exempts_no_whole_run_and_a_mistyped_event_fails(lab):
    await lab.once(lab.hook("guard"))
    assert (expect(lab, "guard:tool.call"), expect(lab, "guard:tool.cal")) == ((0, 0), (1, 0))
    lab.census.rename(f"{lab.census}.3")
    await lab.once(lab.hook("other"))
    assert expect(lab, "guard:tool.call") == (1, 1)


def test_old_damage_is_outside_the_window_and_stats_own_up_to_it(lab, story):
    lab.census.write_text("junk\n" + lab.census.read_text())
    assert (
        census("check", lab.census, "--since", json.loads(lab.census.read_text().splitlines()[-1])["time"]).returncode
        == 0
    )
    assert hookfold("census", "stats", "/dev/stdin", input=lab.census.read_text()).stdout.startswith(
        "Incomplete: 1 lines"
    )
