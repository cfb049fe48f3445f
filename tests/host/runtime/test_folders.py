"""Where hooks are told that the agent is, and which files are hookfold's own."""

import json
import os

import pytest
from support import LS, kill_worker, linux_only

from hookfold.host import InvalidEvent
from hookfold.host.config.config import MANAGED_FILE
from hookfold.host.testing import open_kit

WITNESS = """
def register(on, options):
    @on("*")
    async def where(api, e, next):
        if next.event != "engine.create":
            print(next.event, next.cwd)
        return await next(e)
"""
CALLER = """
def register(on, options):
    @on("tool.call", {"tool": "Bash"})
    async def nested(api, e, next):
        await api.tool.call({"tool": "Read"})
        return await next(e)

    @on("prompt.submit")
    async def fails(api, e, next):
        raise ValueError

    @fails.catch
    async def handler(api, e, next):
        return {"text": f"{next.cwd} {next.root} {next.home}"}

    @on("turn.step")
    async def streams(api, e, next):
        yield {"kind": "text", "text": next.cwd}
"""
REPORT = """printf '%s\\n' "$(pwd -P)" "$CLAUDE_PROJECT_DIR" "$(cat)" > """


def settings_that_report(lab):
    hook = {"hooks": [{"type": "command", "command": REPORT + str(lab.marker)}]}
    return lab.write("settings.json", json.dumps({"hooks": {"PostToolUse": [hook], "Stop": [hook]}}))


def reported(lab):
    folder, project, stdin = os.fsdecode(lab.marker.read_bytes()).splitlines()
    return folder, project, json.loads(stdin)["cwd"]


def test_hooks_handlers_and_command_hooks_get_the_cwd(lab):
    root, sub = str(lab.project), str(lab.project / "sub")
    os.mkdir(sub)
    (lab.folder / "link").symlink_to(sub)
    plugins = [lab.plugin("witness", WITNESS), lab.plugin("caller", CALLER, "permissions.engine = ['tool.call']")]
    with open_kit(plugins, cwd=root, home="/users/me", settings=[settings_that_report(lab)]) as kit:
        kit.census.clear()
        kit.call_tool(LS, cwd="sub", command_input={"cwd": "/elsewhere"})
        steps = ["tool.call", "classic.PreToolUse", "tool.check", "classic.PostToolUse"]
        assert sorted(kit.logs) == sorted(f"witness: {event} {sub}" for event in steps * 2)
        assert reported(lab) == (sub, root, sub)
        for given, cwd in {None: root, "sub/..": root, lab.folder / "link": sub, "/gone/": "/gone"}.items():
            assert kit.dispatch("prompt.submit", {"text": ""}, cwd=given).result["text"] == f"{cwd} {root} /users/me"
            assert kit.stream("turn.step", {"model": "m"}, cwd=given).text == cwd
            kit.host.dispatch("classic.Stop", {}, cwd=given)
            assert reported(lab) == (root if cwd == "/gone" else cwd, root, cwd)
        kit.core_saw.clear()
        for wrong, error in [(b"/", TypeError), ("", InvalidEvent), ("a\0", InvalidEvent), ("a" * 5000, InvalidEvent)]:
            with pytest.raises(error, match="cwd"):
                kit.call_tool(LS, cwd=wrong)
        assert kit.core_saw == []


@linux_only
async def test_the_cwd_outlasts_a_lost_worker_and_need_not_be_utf8(lab, monkeypatch):
    root = lab.project / os.fsdecode(b"r\xe9")
    (cwd := root / os.fsdecode(b"\xff")).mkdir(parents=True)
    monkeypatch.setenv("HOME", str(root))
    shown = f"{lab.project}/r\ufffd"
    source = """
    started = []

    def register(on, options):
        on("session.start", lambda api, e, next: started.append(next.cwd) or next(e))

        @on("tool.call", fail="closed")
        async def where(api, e, next):
            await next(e)
            return {"result": [*started, next.cwd, next.root, next.home]}
    """
    async with lab.open(user=[lab.plugin("p", source)], cwd=root, settings=[settings_that_report(lab)]) as host:

        async def run(e):
            await kill_worker(host, "p")
            return {"result": ""}

        await host.dispatch("session.start", {}, lambda e: {}, cwd="/first")
        settled = await host.call_tool(LS, run=run, cwd=cwd)
        assert settled.result["result"] == ["/first", f"{shown}/\ufffd", shown, shown]
        assert reported(lab) == (str(cwd), str(root), f"{shown}/\ufffd")
        await host.dispatch("classic.Stop", {})
        assert reported(lab) == (str(root), str(root), shown)


async def test_a_plugin_is_told_of_the_files_that_no_grant_reaches(lab, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(lab.folder / "config"))
    source = """
    def register(on, options):
        @on("tool.call")
        async def tell(api, e, next):
            for path in options.hookfold_files:
                try:
                    await api.fs.write(path, "")
                except Denied as denied:
                    assert "no grant reaches" in str(denied)
                else:
                    return {"deny": path}
            return {"result": options.hookfold_files}
    """
    told = lab.plugin("told", source, "options.hookfold_files = {type = 'list', required = true}")
    other = lab.hook("other", on='"prompt.submit"')
    (link := lab.folder / "link").symlink_to(other)
    text = "plugin.told.options.hookfold_files = 1\nplugins.user = ['plugins/told'{}]"
    config, settings = lab.write("hookfold.toml", text.format("")), lab.write("settings.json", "{}")
    expected = {config, settings, told, lab.folder / "data", lab.project / ".hookfold", lab.folder / "config/hookfold"}
    expected |= {MANAGED_FILE.parent, MANAGED_FILE.parent.resolve(), lab.folder / "xdg-data/hookfold"}
    expected |= {f"{lab.census}{ending}" for ending in ("", ".1", ".2", ".3")}
    async with lab.open(config, settings=[settings]) as host:
        assert (await lab.call(host)).result == {"result": sorted(map(str, expected))}
        config.write_text(text.format(", 'link'"))
        await host.reload()
        assert (await lab.call(host)).result == {"result": sorted(map(str, expected | {link, other}))}
        (other / ".#hooks.py").symlink_to("an editor's lock")
        (other / "hooks.py").write_text("def register(on, options): pass")
        await host.reload()
        assert [record["plugin"] for record in lab.records("load")] == ["told", "told", "other", "other"]
