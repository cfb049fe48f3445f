"""Workers are forked from a template, which learns nothing of them and whose loss costs nothing."""

import os
import signal
from pathlib import Path

import psutil
import pytest
from support import (
    GUARD,
    LS,
    PASS,
    QUICK_HEARTBEAT,
    WEDGE,
    is_gone,
    kill_worker,
    linux_only,
    on_both_loops,
    template_of,
    until,
)

from hookfold.host import Limits
from hookfold.host.pool import process

pytestmark = [linux_only, pytest.mark.real_launch]


def memory_holds(pid, text):
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            start, end = (int(address, 16) for address in line.split()[0].split("-"))
            if line.split()[1].startswith("rw") and text.encode() in os.pread(memory.fileno(), end - start, start):
                return True
    return False


async def test_the_template_has_one_thread_and_never_holds_a_source_an_option_or_an_event(lab):
    secrets = [f"{kind}-{'7f3a' * 8}" for kind in ("source", "option", "event")]
    plugin = lab.plugin("p", f"kept = [{secrets[0]!r}]\ndef register(on, options):\n    on('tool.call', lambda api, e, next: kept.append([e, options]) or next(e))")  # fmt: skip
    async with lab.open(user=[plugin], plugin_settings={"p": {"options": {"key": secrets[1]}}}) as host:
        await lab.call(host, secrets[2])
        template = template_of(host)
        assert [memory_holds(host.workers[0].pid, secret) for secret in secrets] == [True] * 3
        assert [memory_holds(template.pid, secret) for secret in secrets] == [False] * 3
        assert (template.ppid(), template.num_threads()) == (os.getpid(), 1)
        assert not any("trio" in mapped.path for mapped in template.memory_maps())


async def test_a_worker_holds_nothing_of_the_templates_or_of_a_siblings(lab):
    async with lab.open(user=[lab.hook(name) for name in "abc"], isolation="plugin") as host:
        pids = [template_of(host).pid, *(worker.pid for worker in host.workers)]
        held = [[os.readlink(link) for link in Path(f"/proc/{pid}/fd").iterdir()] for pid in pids]
        channels = [name for names in held for name in names if name.startswith(("socket", "pipe"))]
        assert len(channels[-6:]) == len(set(channels[-6:]) - set(held[0])) == 6
        assert [len(names) for names in held[1:]] == [5] * 3  # stdin, stdout, stderr, its pipe and its page


@on_both_loops
async def test_losing_the_template_blames_nobody_and_repeats_nothing(lab):
    async def core(e):
        old.extend(worker.pid for worker in host.workers)
        template_of(host).kill()
        await until(lambda: len(lab.records("crash")) == 2)
        return await lab.core(e)

    old, counter = [], lab.hook("counter", "count = await api.state.incr('n')\nawait next(e)\nreturn {'result': count}")
    async with lab.open(user=[counter], append=[lab.hook("guard", GUARD)]) as host:
        assert (await host.dispatch("tool.call", LS, core=core)).result == {"result": 1}
        assert all(map(is_gone, old))
    assert (lab.ran, lab.blamed(), lab.settles(event="tool.call")) == (["ls"], set(), [("counter", "returned"), ("guard", "passed")])  # fmt: skip
    assert "template was killed by signal 9" in lab.records("crash")[0]["msg"]


@pytest.mark.slow
@pytest.mark.parametrize("body", [PASS, WEDGE], ids=["to fork", "to kill"])
async def test_a_template_that_has_stopped_is_replaced(lab, monkeypatch, body):
    monkeypatch.setattr(process, "_MIN_PATIENCE_MS", 1_500)
    limits = Limits(heartbeat_ms=QUICK_HEARTBEAT.heartbeat_ms, load_ms=1_500)
    async with lab.open(user=[lab.hook("p", body), lab.hook("guard", GUARD)], limits=limits) as host:
        (template := template_of(host)).send_signal(signal.SIGSTOP)
        if body == PASS:
            await kill_worker(host, "p")
        assert (await lab.call(host, "rm")).result == {"deny": "guarded"}
        assert is_gone(template.pid)


async def test_a_host_with_no_plugin_starts_no_process(lab):
    before = psutil.Process().children()
    async with lab.open():
        assert psutil.Process().children() == before
