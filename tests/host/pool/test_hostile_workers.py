import runpy
import sys
from pathlib import Path

import pytest
from support import linux_only

from hookfold.host import Limits, LoadError
from hookfold.host.pool import launch

FAKE = Path(__file__).with_name("fake_worker.py")
SINS = runpy.run_path(FAKE)["SINS"].keys() - {"unlisted call"}
LIMITS = Limits(heartbeat_ms=60)


@pytest.fixture
def misbehave(monkeypatch):
    def install(sin):
        monkeypatch.setattr(launch, "command", lambda module, *both: [sys.executable, "-I", FAKE, *map(str, both), sin])

    return install


@pytest.mark.slow
@pytest.mark.parametrize("sin", sorted(SINS))
async def test_the_host_ends_the_worker_and_its_closed_hook_refuses(lab, misbehave, monkeypatch, sin):
    monkeypatch.setattr(
        "hookfold.host.dispatch.replay.log.MAX_LOSSES", dict.fromkeys(("own_step", "explained", "unexplained"), 1)
    )
    misbehave(sin)
    async with lab.open(user=[lab.hook("p")], limits=LIMITS, violations=True) as host:
        settled = await lab.call(host, "x" * 1_000_000)
    assert settled.result["deny"].startswith("p failed closed: ")
    assert lab.ran == []
    assert lab.settles() == [("p", "rejected")]
    assert not lab.logs()


async def test_a_call_that_is_not_in_the_inventory_is_denied(lab, misbehave):
    misbehave("unlisted call")
    assert "not in the plugin's inventory" in (await lab.once(lab.hook("p"))).result["deny"]
    assert not (lab.folder / "data").exists()


async def test_a_hook_that_is_not_in_the_inventory_refuses_the_plugin(lab, misbehave):
    misbehave("unlisted hook")
    async with lab.open(user=[lab.hook("p")]) as host:
        assert "not in its inventory" in host.plugins[0].error


async def test_a_worker_of_another_version_is_refused(lab, misbehave):
    misbehave("newer version")
    with pytest.raises(LoadError, match="speaks version"):
        await lab.once(lab.hook("p"))


@linux_only
async def test_without_seccomp_a_plugin_loads_only_if_the_host_is_told_to_and_it_says_so(lab, misbehave):
    misbehave("no seccomp")
    with pytest.raises(LoadError, match=r"seccomp is missing .*require_sandbox"):
        await lab.once(lab.hook("p"))
    async with lab.open(user=[lab.hook("p")], require_sandbox=False, violations=True) as host:
        assert host.workers[0].missing_layers == {"seccomp": "ENOSYS"}
    assert "without seccomp" in lab.records("worker")[0]["msg"]
