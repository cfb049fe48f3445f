import concurrent.futures
import threading

import pytest
from support import EXAMPLES, LS, PASS, wait_until

from hookfold.host import HostClosed, LoadError
from hookfold.host.blocking import open_host


def test_core_runs_in_each_callers_own_thread(lab):
    together = threading.Barrier(4, timeout=60)

    def core(e):
        together.wait()
        return {"result": threading.get_ident()}

    with open_host(user=[EXAMPLES / "guard"]) as host, concurrent.futures.ThreadPoolExecutor(4) as threads:
        calls = [
            threads.submit(lambda: (host.call_tool(LS, run=core).result["result"], threading.get_ident()))
            for _ in range(4)
        ]
        assert all(ran_in == caller for ran_in, caller in (call.result() for call in calls))
        assert host.dispatch("tool.call", {**LS, "command": "rm -rf x"}, core).result == {
            "deny": "rm -rf is not allowed"
        }
        assert [plugin.name for plugin in host.plugins] == host.workers[0].plugins == ["guard"]
    with pytest.raises(HostClosed):
        host.dispatch("tool.call", LS, core)


@pytest.mark.parametrize("error", [OSError(), KeyboardInterrupt()], ids=repr)
def test_cores_exception_comes_out_as_itself_and_the_hook_settles(lab, error):
    def core(e):
        raise error

    with open_host(user=[lab.hook("p")], on_census=lab.live.append) as host:
        with pytest.raises(type(error)) as raised:
            host.dispatch("tool.call", LS, core)
        wait_until(lab.settles)
    assert (raised.value, lab.settles()) == (error, [("p", "rejected")])


def test_a_core_may_dispatch_and_that_counts_as_re_entry(lab):
    def spawn(e):
        return {"agent_id": host.dispatch("tool.call", LS, lambda e: {"result": "inner"}).result["result"]}

    plugin = lab.hook(
        "p",
        f"print((await api.agent.spawn('go')).agent_id)\n{PASS}",
        manifest="[permissions]\nengine = ['agent.spawn']",
    )
    with open_host(user=[plugin], cores={"agent.spawn": spawn}, on_census=lab.live.append) as host:
        host.dispatch("tool.call", LS, lambda e: {"result": "outer"})
    assert lab.logs() == ["p: inner"]


def test_a_stream_gives_each_chunk_before_the_next_is_made_and_closes_its_core(lab):
    read, closed = [], []

    def model(e):
        try:
            for number in range(3):
                yield {"kind": "text", "text": f"{number} "}
                wait_until(lambda: len(read) > number)  # noqa: B023
            yield {"kind": "result", "value": "whole"}
        finally:
            closed.append(True)

    with open_host(user=[EXAMPLES / "stream-redactor"]) as host:
        with host.stream("turn.step", {"model": "m"}, model) as stream:
            for chunk in stream:
                read.append(chunk["text"])
        assert (read, stream.result, stream.trace[0].plugin) == (["0 ", "1 ", "2 "], "whole", "stream-redactor")
        with host.stream("turn.step", {"model": "m"}, model) as stream:
            next(stream)
        assert closed == [True, True]


def test_a_load_error_comes_out_as_itself(lab):
    with pytest.raises(LoadError, match="no plugin at"), open_host(user=[lab.folder / "absent"]):
        pass


def test_a_streams_core_may_exit_or_stall_without_costing_the_host():
    released = threading.Event()

    def exits(e):
        raise SystemExit
        yield

    def stalls(e):
        yield {"kind": "stop"}
        released.wait()

    with open_host() as host:
        with pytest.raises(SystemExit), host.stream("turn.step", {"model": "m"}, exits) as stream:
            next(stream)
        with host.stream("turn.step", {"model": "m"}, stalls) as stream:
            assert next(stream) == {"kind": "stop"}
        released.set()


def test_a_dispatched_tool_call_meets_a_shipped_guard_and_the_prompt_runs_in_the_callers_thread(lab):
    ran, asked_in = [], []

    def core(e):
        ran.append(e["command"])
        return {"result": "ran"}

    def decline(e, reason):
        asked_in.append(threading.get_ident())
        return False

    asker = lab.hook("asker", "return {'decision': 'ask'}", on='"tool.check", {"input": {"command": "pwd"}}')
    with open_host(user=["shell-guard@builtin", asker], cwd=lab.project, ask=decline) as host:
        assert "did not approve" in host.dispatch("tool.call", {**LS, "command": "pwd"}, core).result["deny"]
        assert asked_in == [threading.get_ident()]
        assert "deny" in host.dispatch("tool.call", {**LS, "command": "git reset --hard"}, core).result
        assert host.dispatch("tool.call", LS, core).result == {"result": "ran"}
    assert ran == ["ls"]
