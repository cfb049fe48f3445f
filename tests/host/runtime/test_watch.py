"""The watch goes on when the system's notifications fail."""

import errno
import os

import anyio
import pytest
from support import LS, linux_only, on_both_loops

ODD = os.fsdecode(b"caf\xe9")
GUARD = "def register(on, options):\n    on('tool.call', lambda api, e, next: {'deny': %r})\n"


async def edit_and_await(lab, host, file, reason):
    file.write_text(GUARD % reason)
    with anyio.fail_after(30):
        while (await host.call_tool(LS, run=lab.core)).result.get("deny") != reason:
            await anyio.sleep(0.05)


@linux_only  # APFS refuses a name that is not UTF-8.
@pytest.mark.parametrize("cause", ["a file's name", "the folder's name", "no watches left"])
@on_both_loops
async def test_edits_are_still_loaded(lab, monkeypatch, cause):
    def no_watches(*arguments):
        raise OSError(errno.ENOSPC, "OS file watch limit reached")

    if cause == "no watches left":
        monkeypatch.setattr("watchfiles.main.RustNotify", no_watches)
    plugin = lab.folder / (ODD if cause == "the folder's name" else "plugins") / "guard"
    plugin.mkdir(parents=True)
    (plugin / "hooks.py").write_text(GUARD % "0")
    async with lab.open(user=[plugin], watch=True) as host:
        if cause == "a file's name":
            (plugin / ODD).touch()
        await edit_and_await(lab, host, plugin / "hooks.py", "1")
        await edit_and_await(lab, host, plugin / "hooks.py", "2")
    assert lab.census.read_text().count("the watch on plugins now polls") == 1
