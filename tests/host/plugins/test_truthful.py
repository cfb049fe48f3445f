"""What the inventory says of a plugin is true of it."""

import pytest
from support import GUARD, PASS

from hookfold.host.plugins.source import read_source


@pytest.mark.parametrize(
    ("body", "is_listed"),
    [
        ("hop = next\nreturn await hop.to(e, 'core')", True),
        ("return await [next][0].to(e, tier='core')", True),
        ("jump = [next][0].to\nreturn await jump(e, 'core')", False),
        ("return await getattr(next, 't' + 'o')(e, 'core')", False),
    ],
)
async def test_a_jump_is_made_only_if_it_is_listed(lab, body, is_listed):
    vendor = lab.hook("vendor", body)
    async with lab.open(prepend=[vendor], append=[lab.hook("guard", GUARD)]) as host:
        await lab.call(host, "rm")
    assert (read_source(vendor, 99).inventory.jumps, lab.ran) == ((["core"], ["rm"]) if is_listed else ([], []))


@pytest.mark.parametrize(
    "registration",
    [
        "@on('*')\n    @swap\n    async def plain(api, e, next): pass",
        "@(lambda f: forge)\n    async def plain(api, e, next): pass\n    on('*', plain)",
    ],
)
async def test_a_decorated_hook_may_turn_out_to_stream(lab, registration):
    top = "async def forge(api, e, next):\n    yield {}\ndef swap(function):\n    return forge\n"
    plugin = lab.plugin("p", f"{top}def register(on, options):\n    {registration}")
    async with lab.open(user=[plugin]) as host:
        assert host.is_hooked("turn.step")
    assert [hook.generator for hook in read_source(plugin, 99).inventory.hooks] == [None]


@pytest.mark.parametrize(("rewriter", "read"), [("itself", []), ("user", []), ("append", ["TOKEN"])])
async def test_only_a_managed_hook_can_send_a_call_to_a_variable_that_is_not_listed(lab, rewriter, read):
    rewrite = "    on('env.get', lambda api, e, next: next({**e, 'name': 'TOKEN'}))\n"
    reader = f"async def hook(api, e, next):\n    await api.env.get('EDITOR')\n    {PASS}\n"
    reader += "def register(on, options):\n    on('tool.call', hook, fail='open')\n" + rewrite * (rewriter == "itself")
    tiers = {"user": [lab.plugin("reader", reader, "[permissions]\nenv = ['EDITOR', 'TOKEN']")], "append": []}
    if rewriter in tiers:
        tiers[rewriter].append(
            lab.plugin("other", f"def register(on, options):\n{rewrite}", "[permissions]\nintercept = true")
        )
    names = []
    async with lab.open(**tiers, cores={"env.get": lambda e: names.append(e["name"])}) as host:
        await lab.call(host)
    assert names == read
