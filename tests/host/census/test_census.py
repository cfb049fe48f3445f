"""The census as it is written."""

import fcntl
import json
import logging
import os
import subprocess
import sys

import pytest
from census_cli import census
from support import LS, PASS, gather, until

from hookfold.host import ConfigError
from hookfold.host.census import writer
from hookfold.host.runtime.host import internals_of

NASTY = 'line\n{"kind": "settle"}\x1b[2J\x9b2J\u2028\u202e[bold red]x'


async def test_records_have_the_promised_fields_and_no_contents(lab):
    async with lab.open(user=[lab.hook("guard"), lab.hook("other", on='"tool.call", {"tool": "Read"}')]) as host:
        settled = await host.dispatch(
            "tool.call", {**LS, "command": "SECRET", "tool_use_id": "t1"}, core=lab.core, session="s"
        )
        await host.dispatch("session.end", {}, core=lambda e: {})
    records = lab.written()
    assert records == lab.live
    assert [(record["seq"], record["kind"]) for record in records] == list(
        enumerate(["open", "worker", "load", "load", "settle", "dispatch", "close"], 1)
    )
    _, _, load, _, settle, dispatch, _ = records
    assert all(record.keys() >= {"v", "time", "run", "msg"} for record in records)
    assert len(load["hash"]) == 64
    assert (
        settle.items()
        >= {
            "dispatch": settled.id,
            "plugin": "guard",
            "hook": "hook",
            "tier": "user",
            "event": "tool.call",
            "outcome": "passed",
            "refused": False,
        }.items()
    )
    assert settle["msg"].startswith("hooks module guard tool.call settled in ")
    assert 0 <= settle["self_ms"] <= settle["total_ms"]
    assert (
        dispatch.items()
        >= {
            "session": "s",
            "origin": {"plugin": "engine", "tier": "core"},
            "tool": "Bash",
            "tool_use_id": "t1",
            "core_ran": True,
        }.items()
    )
    assert dispatch["not_run"] == [{"plugin": "other", "hook": "hook", "tier": "user", "reason": "its matcher missed"}]
    assert "SECRET" not in lab.census.read_text()
    assert lab.census.stat().st_mode & 0o777 == 0o600


async def test_by_default_it_goes_to_the_state_folder_and_has_contents_only_if_asked(lab):
    await lab.once(lab.hook("p"), config=lab.write("c.toml", "[census]\ncontents = true"), census=None)
    last = json.loads(census("tail", "--json", "--kind", "dispatch").stdout)
    assert (last["input"], last["result"]) == (LS, {"result": "ran ls"})


async def test_a_plugins_text_stays_text(lab):
    async with lab.open(user=[lab.hook("p", "print(e.command)\nraise ValueError(e.command)")]) as host:
        await host.dispatch("tool.call", {"tool": NASTY, "command": NASTY}, core=lab.core, session=NASTY)
    views = [
        ["tail"],
        ["tail", "--json"],
        ["stats"],
        ["tail", "--dispatch", lab.records("dispatch")[0]["dispatch"]],
        ["check", "--expect", "p:tool.call"],
    ]
    for text in (lab.census.read_text(), *(census(*view, lab.census).stdout for view in views)):
        assert text and text.replace("\n", "").isprintable()
    assert len(lab.written()) == len(lab.live) == len(census("tail", lab.census).stdout.splitlines())
    assert "[bold red]x" in census("tail", lab.census).stdout


async def test_a_torn_last_line_hides_nothing_else(lab):
    lab.census.write_text('{"v":1,"ti')
    await lab.once(lab.hook("p"))
    assert lab.census.stat().st_mode & 0o777 == 0o600
    done = census("tail", "--json", lab.census)
    assert [json.loads(line) for line in done.stdout.splitlines()] == lab.live
    assert "line 1 is skipped" in done.stderr
    assert census("check", lab.census).returncode == 1


async def test_rotation_bounds_the_total_and_is_no_gap(lab):
    async with lab.open(lab.write("c.toml", "[census]\nmax_mb = 0.02"), user=[lab.hook("p")]) as host:
        for _ in range(200):
            await lab.call(host)
    files = list(lab.folder.glob("census.jsonl*"))
    assert len(files) == writer.FILES
    assert sum(file.stat().st_size for file in files) <= 0.02 * 2**20
    assert census("check", lab.census, "--expect", "p:tool.call").returncode == 0


async def test_a_stalled_disk_stalls_no_dispatch_and_what_is_lost_is_reported(lab, monkeypatch):
    monkeypatch.setattr(writer, "MAX_QUEUED_BYTES", 20_000)
    with lab.census.open("a") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        async with lab.open(user=[lab.hook("p")]) as host:
            for _ in range(100):
                await lab.call(host)
            assert lab.census.read_text() == ""
            fcntl.flock(held, fcntl.LOCK_UN)
            [queue] = internals_of(host).census.writers
            await until(lambda: host.status().census_lost and not queue.is_backed_up)
            await lab.call(host)
    lost = [record for record in lab.written() if record["kind"] == "lost"]
    assert len(lab.written()) - len(lost) + sum(record["count"] for record in lost) == len(lab.live)
    assert lab.written()[-1]["seq"] == lab.live[-1]["seq"]
    gap, total = census("check", "--strict", lab.census).stdout.splitlines()
    assert gap.startswith("gap") and "too slow" in gap and total.endswith("problems: 1")


FULL_DISK = """
import logging, resource, sys, threading, trio
from hookfold.host import open_host

async def main():
    failed = threading.Event()
    logging.getLogger("hookfold").addFilter(lambda record: failed.set())
    async with open_host(user=[sys.argv[1]], census=sys.argv[2]) as host:
        for limit in (3000, resource.RLIM_INFINITY):
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
            for _ in range(50):
                await host.dispatch("tool.call", {"tool": "T"}, core=lambda e: {"result": 1})
            await trio.to_thread.run_sync(failed.wait)

trio.run(main)
"""


def test_a_full_disk_stops_no_dispatch_and_leaves_no_torn_line(lab):
    subprocess.run([sys.executable, "-c", FULL_DISK, lab.hook("p"), lab.census], check=True, timeout=60)
    records = lab.written()
    lost = [record["count"] for record in records if record["kind"] == "lost"]
    assert lost and len(records) - len(lost) + sum(lost) == records[-1]["seq"] == 204


async def test_a_census_that_cannot_be_opened_is_an_error(lab):
    with pytest.raises(ConfigError, match="census cannot be written"):
        await lab.once(census=lab.project)


async def test_warnings_reach_logging_and_a_broken_listener_costs_nothing(lab, caplog):
    lab.live = type("Broken", (list,), {"append": lambda self, record: 1 / 0})()
    with caplog.at_level(logging.WARNING, "hookfold"):
        assert (await lab.once(lab.hook("p", "raise KeyError"))).result == {"result": "ran ls"}
    assert any(message.startswith("hook failed: p: KeyError") for message in caplog.messages)


async def test_status_shows_workers_plugins_and_hooks_in_flight(lab):
    async def core(e):
        statuses.append(host.status())
        return {"result": 1}

    statuses = []
    async with lab.open(user=[lab.hook("p", PASS)]) as host:
        (settled,) = await gather(host.dispatch("tool.call", LS, core=core))
        assert host.status().in_flight == []
    (worker,), (hook,) = statuses[0].workers, statuses[0].in_flight
    assert (
        worker.plugins,
        worker.restarts,
        worker.pid != os.getpid(),
        worker.memory_mb > 1,
        "rlimits" in worker.layers,
    ) == (["p"], 0, True, True, True)
    assert (hook.dispatch, hook.plugin, statuses[0].plugins[0].state) == (settled.id, "p", "loaded")
