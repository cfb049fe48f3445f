"""A closed host starts nothing, and a forked child leaves its parent's alone."""

import json
import subprocess
import sys

import anyio
import pytest
from support import GUARD, LS, PASS, gather, linux_only, on_both_loops, until

from hookfold.host import HostClosed

pytestmark = pytest.mark.real_launch

FORKS = """
import asyncio, os, sys
from hookfold.host import HostClosed, blocking, open_host

LS, arguments = {"tool": "Bash", "command": "ls"}, {"user": [sys.argv[1]], "census": sys.argv[2], "run": lambda e: {"result": 1}}

def fork(uses):
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    for use in uses:
        try:
            use()
        except HostClosed:
            continue
        os._exit(9)
    sys.exit(7)  # through the block's own exit

def with_blocking():
    with blocking.open_host(**arguments) as host:
        host.call_tool(LS)
        code = fork([lambda: host.call_tool(LS), host.reload, host.status, lambda: host.workers])
        print(code, host.call_tool({**LS, "command": "rm", "tool_use_id": "after"}).result, host.workers[0].restarts)

async def with_async():
    async with open_host(**arguments) as host:
        await host.call_tool(LS)
        code = fork([lambda: host.call_tool(LS).send(None), lambda: host.reload().send(None), host.status])
        print(code, (await host.call_tool({**LS, "command": "rm", "tool_use_id": "after"})).result, host.workers[0].restarts)

async def in_asyncio():
    try:
        await with_async()
    except SystemExit as leaving:  # a child that closed the loop would take the parent's readers out of their epoll
        os._exit(leaving.code)

with_blocking() if sys.argv[3] == "blocking" else asyncio.run(in_asyncio())
"""


@pytest.mark.parametrize("at", ["command hook", "check", "ask", "hook"])
@on_both_loops
async def test_no_step_of_the_tool_path_begins_after_the_block(lab, at):
    hosts, begun, ended = [], [], anyio.Event()

    def step(name, result):
        async def run(*arguments):
            begun.append(name)
            if name == at:
                await ended.wait()
            return result

        return run

    wait = "touch in; until [ -e out ]; do sleep 0.01; done" if at == "command hook" else "true"
    hooks = {"PreToolUse": [{"hooks": [{"type": "command", "command": wait}]}]}
    served = {"check": step("check", {"decision": "ask"}), "ask": step("ask", True), "run": step("run", {"result": 1})}
    user = [lab.hook("p", f"await api.ui.ask('?')\n{PASS}", on='"tool.check", fail="open"')] if at == "hook" else []

    async def owner():
        settings = [lab.write("s.json", json.dumps({"hooks": hooks}))]
        async with lab.open(user=user, settings=settings, cores={"ui.ask": step("hook", None)}, **served) as host:
            hosts.append(host)
            await until(lambda: at in begun or (lab.project / "in").exists())
        before = list(begun)
        ended.set()
        (lab.project / "out").touch()
        return before

    async def guest():
        with pytest.raises(HostClosed):
            await (await until(lambda: hosts))[0].call_tool(LS)

    before, _ = await gather(owner(), guest())
    assert begun == before


async def test_a_call_that_nobody_awaits_starts_no_tool_while_the_host_winds_down(lab):
    ending = anyio.Event()

    async def check(e):
        await ending.wait()
        return {"decision": "allow"}

    plugin = lab.hook("p", f"api.tool.call(tool='Bash')\n{PASS}", on='"ui.message"', manifest="[permissions]\nengine = ['tool.call']")  # fmt: skip
    async with lab.open(user=[plugin], run=lab.core, check=check) as host:
        await host.dispatch("ui.message", {"text": ""}, core=lambda e: {})
        ending.set()
    assert lab.ran == []


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["blocking", "async"])
def test_a_forked_child_is_refused_at_once_and_its_exit_leaves_the_parent_whole(lab, kind):
    argv = [sys.executable, "-c", FORKS, lab.hook("guard", GUARD), lab.census, kind]
    done = subprocess.run(argv, capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.returncode) == ("7 {'deny': 'guarded'} 0\n", 0), done.stderr
    written = lab.written()
    assert [record["seq"] for record in written] == list(range(1, len(written) + 1))
    assert written[-2]["tool_use_id"] == "after"


@pytest.mark.slow
@linux_only
def test_a_child_keeps_no_lock_on_the_census(lab):
    code = """if True:
        import fcntl, os, sys, time
        from hookfold.host.blocking import open_host
        with open_host(user=[sys.argv[1]], census=sys.argv[2]) as host, open(sys.argv[2]) as other:
            fcntl.flock(other, fcntl.LOCK_EX)
            host.dispatch("tool.call", {"tool": "T"}, core=lambda e: {"result": 1})
            while f"-> FLOCK  ADVISORY  WRITE {os.getpid()} " not in open("/proc/locks").read():
                time.sleep(0.005)
            stay, leave = os.pipe()
            if not os.fork():
                os.close(leave)
                os._exit(len(os.read(stay, 1)))
            fcntl.flock(other, fcntl.LOCK_UN)
            host.dispatch("tool.call", {"tool": "T", "tool_use_id": "after"}, core=lambda e: {"result": 1})
    """
    subprocess.run([sys.executable, "-c", code, lab.hook("p"), lab.census], check=True, timeout=60)
    assert lab.written()[-2]["tool_use_id"] == "after"


@pytest.mark.parametrize("steps", [1, 3, 10, 30])
async def test_a_reload_that_races_the_end_of_the_block_ends_or_says_that_the_host_closed(lab, steps):
    endings = []

    async def reload():
        try:
            endings.append(await host.reload())
        except HostClosed:
            endings.append(None)

    async with (
        anyio.create_task_group() as tasks,
        lab.open(user=[lab.hook("a", on='"tool.call", fail="closed"')]) as host,
    ):
        lab.hook("a", on='"tool.call", fail="closed"', top="# edited")
        tasks.start_soon(reload)
        for _ in range(steps):
            await anyio.sleep(0.0003)
    assert endings == [None]
