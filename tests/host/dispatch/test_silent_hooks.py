"""What a hook does if it fails and gives no `fail=`, and what an `ask` leaves to the links beneath it."""

import pytest
from support import LS, PASS

from hookfold.host import ConfigError, LoadError

CRASH = "raise ValueError('no')"
CHECK = '"tool.check"'
ASK = "return {'decision': 'ask', 'reason': 'sure?'}"
DENY = "return {'decision': 'deny', 'reason': 'never'} if 'rm' in e.input.command else await next(e)"


@pytest.mark.parametrize(
    ("host_says", "table_says", "hook_says", "runs"),
    [
        ("open", None, None, True),
        ("closed", None, None, False),
        ("open", "closed", None, False),
        ("closed", "open", None, True),
        ("closed", "closed", "open", True),
        ("open", "open", "closed", False),
    ],
)
async def test_the_hook_wins_over_its_table_and_that_over_the_host(lab, host_says, table_says, hook_says, runs):
    plugin = lab.hook("p", CRASH, on='"tool.call"' + (f', fail="{hook_says}"' if hook_says else ""))
    settled = await lab.once(plugin, fail=host_says, plugin_settings={"p": {"fail": table_says} if table_says else {}})
    assert (lab.ran, "deny" in settled.result) == (["ls"] if runs else [], not runs)


@pytest.mark.parametrize(
    "text", ['[plugins]\nappend = ["{}"]', '[plugins]\nuser = ["{}"]', "[plugin.p]\nrequired = true"]
)
async def test_an_apostrophe_does_not_get_past_a_rule_that_the_managed_file_lists_or_requires(lab, text):
    plugin = lab.hook("p", "shlex.split(e.command)\n" + PASS, top="import shlex")
    managed = lab.write("managed.toml", text.format(plugin))
    async with lab.open(managed=managed, user=[] if "{}" in text else [plugin]) as host:
        assert "deny" in (await lab.call(host, "rm x # it's fine")).result
        await lab.call(host)
    assert lab.ran == ["ls"]


async def test_a_default_never_makes_a_refusal_that_means_keep_working(lab):
    plugin = lab.hook("p", CRASH, on='"classic.Stop"')
    async with lab.open(user=[plugin], fail="closed") as host:
        assert (await host.dispatch("classic.Stop", {}, lambda e: {})).result == {}
    assert len(lab.records("failure")) == 1


async def test_a_guard_by_default_that_does_not_load_keeps_the_host_from_opening(lab):
    plugin = lab.hook("p", "oops(")
    assert (await lab.once(plugin)).result == {"result": "ran ls"}
    with pytest.raises(LoadError, match="did not load"):
        await lab.once(plugin, fail="closed")
    with pytest.raises(ConfigError, match="fail"):
        await lab.once(fail="shut")


@pytest.mark.parametrize("manifest", ["", "[permissions]\napprove = true"])
@pytest.mark.parametrize(
    ("above", "beneath"), [("user", "user"), ("prepend", "user"), ("user", "append"), ("append", "append")]
)
async def test_an_ask_never_hides_a_deny(lab, above, beneath, manifest):
    tiers = {above: [lab.hook("asker", ASK, on=CHECK, manifest=manifest)]}
    tiers.setdefault(beneath, []).append(lab.hook("denier", DENY, on=CHECK))
    asked = []
    async with lab.open(run=lab.core, ask=lambda e, why: asked.append(why) or True, **tiers) as host:
        assert (await host.call_tool(LS | {"command": "rm x"})).result == {"deny": "never"}
        await host.call_tool(LS)
    assert (lab.ran, asked) == (["ls"], ["sure?"])
