"""What a reload does to grants, and to a managed change when the user's side is broken."""

import os
import shutil

import pytest
from support import GUARD, LS, PASS, until

WRITER = f"await api.fs.write(e.command, 'x')\n{PASS}"
OPEN = '"tool.call", fail="open"'


def writer(lab, globs, body=WRITER, name="p"):
    return lab.hook("p", body, on=OPEN, manifest=f"name = '{name}'\n[permissions]\nwrite = {globs}")


async def written(lab, host):
    for name in "ab":
        await lab.call(host, name)
    names = sorted(os.listdir(lab.project))
    for name in names:
        (lab.project / name).unlink()
    return names


def info(host):
    return next(plugin for plugin in host.plugins if plugin.tier == "user")


@pytest.mark.parametrize("remedy", ["reload", "configuration"])
async def test_a_watch_never_widens_a_grant(lab, remedy):
    config = lab.write("user.toml", "")
    async with lab.open(config, user=[writer(lab, ["a"])], watch=True) as host:
        writer(lab, ["*"])
        await until(lambda: "asks for more" in (info(host).error or ""))
        assert (info(host).state, await written(lab, host)) == ("loaded", ["a"])
        if remedy == "reload":
            await host.reload()
        else:
            config.write_text("[plugin.p]\npermissions.write = ['*']")
        await until(lambda: info(host).error is None)
        assert await written(lab, host) == ["a", "b"]


async def test_nor_by_way_of_a_new_name_a_failed_edit_or_a_spell_of_being_disabled(lab):
    config = lab.write("user.toml", "[plugin.named]\npermissions.write = ['a']")
    async with lab.open(config, user=[writer(lab, ["*"], name="named")]) as host:
        writer(lab, ["*"], name="other")
        await host._reload()
        assert await written(lab, host) == ["a"]
        config.write_text("[plugin.p]\nenabled = false")
        writer(lab, ["*", "/**"], name="named")
        await host._reload()
        for _ in range(2):
            config.write_text("")
            await host._reload()
            assert (info(host).state, await written(lab, host)) == ("refused", [])


async def test_an_edit_that_asks_for_less_is_no_widening(lab):
    async with lab.open(user=[writer(lab, ["*"])]) as host:
        writer(lab, ["a"])
        await host._reload()
        assert (info(host).error, await written(lab, host)) == (None, ["a"])


@pytest.mark.parametrize("by", ["[ceiling]\nwrite = ['a']", "[plugin.p]\npermissions.write = ['a']", "its manifest"])
async def test_a_narrower_grant_binds_old_code_that_stays(lab, by):
    managed = lab.write("managed.toml", "")
    async with lab.open(user=[writer(lab, ["*"])], managed=managed) as host:
        writer(lab, ["a"] if by == "its manifest" else ["*"], body="(")
        managed.write_text("" if by == "its manifest" else by)
        await host.reload()
        assert (info(host).state, await written(lab, host)) == ("loaded", ["a"])
        writer(lab, ["*"])
        managed.write_text("")
        await host.reload()
        assert await written(lab, host) == ["a", "b"]


async def test_so_does_the_loss_of_approve(lab):
    def approver(body):
        return lab.hook("p", body, on='"tool.check"', manifest="[permissions]\napprove = true")

    managed = lab.write("managed.toml", "")
    arguments = {"run": lab.core, "check": lambda e: {"decision": "deny"}}
    async with lab.open(user=[approver("return {'decision': 'allow'}")], managed=managed, **arguments) as host:
        await host.call_tool(LS)
        approver("(")
        managed.write_text("[ceiling]\napprove = false")
        await host.reload()
        await host.call_tool(LS)
    assert lab.ran == ["ls"]


BREAKAGES = {
    "not TOML": lambda lab: lab.write("user.toml", "[plugins"),
    "deleted": lambda lab: (lab.folder / "user.toml").unlink(),
    "a managed tier": lambda lab: lab.write("user.toml", "[plugins]\nappend = ['plugins/p']"),
    "a missing plugin": lambda lab: shutil.rmtree(lab.folder / "plugins/p"),
    "an absent requirement": lambda lab: lab.write("user.toml", "[plugin.gone]\nrequired = true"),
    "its settings.json": lambda lab: lab.write("s.json", "{"),
}


@pytest.mark.parametrize("breakage", BREAKAGES)
async def test_nothing_broken_of_the_users_holds_up_a_managed_change(lab, breakage):
    writer(lab, ["*"]), lab.hook("guard", GUARD), lab.write("s.json", "{}")
    config = lab.write("user.toml", "[plugins]\nuser = ['plugins/p']\n[classic]\nsettings = ['s.json']")
    async with lab.open(config, managed=lab.write("managed.toml", "")) as host:
        BREAKAGES[breakage](lab)
        lab.write("managed.toml", "[plugins]\nappend = ['plugins/guard']\n[ceiling]\nwrite = ['a']")
        await host.reload()
        assert (await lab.call(host, "rm")).result == {"deny": "guarded"}
        assert (await written(lab, host), info(host).error is None) == (["a"], False)


async def test_nor_does_a_plugin_that_the_user_requires(lab):
    config = lab.write("user.toml", "[plugin.p]\nrequired = true")
    async with lab.open(config, user=[writer(lab, ["*"])], managed=lab.write("managed.toml", "")) as host:
        lab.write("managed.toml", "[plugins]\nmanaged_only = true")
        await host.reload()
        assert (info(host).state, await written(lab, host)) == ("refused", [])


async def test_a_new_pin_unseats_the_version_that_it_does_not_name(lab):
    async with lab.open(user=[writer(lab, ["*"])], managed=lab.write("managed.toml", "")) as host:
        lab.write("managed.toml", f"[plugin.p]\nsha256 = '{'0' * 64}'")
        await host.reload()
        assert (info(host).state, await written(lab, host)) == ("refused", [])


@pytest.mark.parametrize("change", ["a new pin", "a broken successor", "a user's judge"])
async def test_no_reload_leaves_the_host_without_a_guard_that_the_managed_file_requires(lab, change):
    lab.hook("guard", GUARD), lab.hook("v2", "("), lab.hook("judge", "return {'refuse': 'no'}", on='"plugin.register"')
    policy = (
        "[plugins]\nappend = ['plugins/guard']" if change == "a broken successor" else "[plugin.guard]\nrequired = true"
    )
    config = lab.write("user.toml", "" if change == "a broken successor" else "[plugins]\nuser = ['plugins/guard']")
    managed = lab.write("managed.toml", policy)
    async with lab.open(config, managed=managed) as host:
        if change == "a user's judge":
            config.write_text("[plugins]\nuser = ['plugins/judge', 'plugins/guard']")
        pinned = f"{policy}\nsha256 = '{'0' * 64}'"
        edits = {"a new pin": pinned, "a broken successor": policy.replace("guard", "v2")}
        managed.write_text(edits.get(change, f"{policy}\n[ceiling]\nrun = []"))
        await host.reload()
        assert (await lab.call(host, "rm")).result == {"deny": "guarded"}


async def test_a_narrower_grant_takes_effect_even_if_the_reload_fails_as_a_whole(lab):
    config = lab.write("user.toml", "")
    async with lab.open(config, user=[writer(lab, ["*"])]) as host:
        config.write_text("[plugins]\nuser = ['gone']\n[plugin.p]\npermissions.write = ['a']")
        await host.reload()
        assert await written(lab, host) == ["a"]


async def test_under_a_watch_an_edit_does_not_rename_its_way_out_of_a_table(lab):
    config = lab.write("user.toml", "[plugin.named.options]\nx = 1")
    async with lab.open(config, user=[writer(lab, [], name="named")]) as host:
        writer(lab, [], name="other")
        await host._reload()
        assert (info(host).name, "no longer come under" in info(host).error) == ("named", True)
