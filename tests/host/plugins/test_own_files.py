"""A plugin's sub-folders and data."""

import pytest
from support import until

NAMES = """
import json
import rules.git.flags
from rules import words
from rules.git import FLAGS

def register(on, options):
    on("tool.call", lambda api, e, next: {"result": [rules.git.flags.F, words.W, FLAGS, json.dumps(1), words.FILE]})
"""
FILES = {
    "rules/words": "W = 'w'\nFILE = __file__",
    "rules/git/__init__": "from .flags import F\nfrom ..words import W\nFLAGS = F + W",
    "rules/git/flags": "F = 'f'",
    "json/data": "",
}
READER = """
try:
    return {"result": await api.fs.read(posixpath.join(posixpath.dirname(__file__), e.command), **e.how)}
except (ApiError, Denied, TypeError, ValueError) as error:
    return {"deny": str(error)}
"""


async def test_a_plugin_imports_from_its_sub_folders_and_is_reloaded_when_they_change(lab):
    plugin = lab.plugin("p", NAMES, **FILES)
    async with lab.open(user=[plugin], watch=True) as host:
        assert (await lab.call(host)).result["result"] == ["f", "w", "fw", "1", str(plugin / "rules/words.py")]
        lab.write("plugins/p/rules/git/flags.py", "F = 'g'")
        await until(lambda: len(lab.records("load", plugin="p")) == 2)
        while (await lab.call(host)).result["result"][2] != "gw":
            pass


@pytest.mark.parametrize(
    ("line", "files", "message"),
    [
        ("from .. import other", {}, "leads out of the plugin's folder"),
        ("from rules import absent", {"rules/words": ""}, "no file rules/absent.py"),
        ("import rules.words", {"rules/words": "import os"}, "rules/words.py:1: the module `os`"),
        ("import rules._stop_", {"rules/_stop_": ""}, "reserved for the sandbox's guards"),
        ("from pathlib import Path", {}, "use PurePosixPath"),
    ],
)
async def test_an_import_that_cannot_be_met_is_refused_by_name(lab, line, files, message):
    async with lab.open(user=[lab.plugin("p", f"{line}\ndef register(on, options): pass", **files)]) as host:
        assert message in host.plugins[-1].error


async def test_a_plugin_reads_its_own_data_as_bytes_or_as_damaged_text_and_nothing_beyond(lab):
    plugin = lab.hook("p", READER, top="import posixpath")
    (plugin / "words.txt").write_bytes(b"caf\xe9")
    (plugin / "link.txt").symlink_to(lab.write("private.txt", "private"))
    async with lab.open(user=[plugin]) as host:

        async def read(name, **how):
            return (await lab.call(host, name, how=how)).result

        assert await read("words.txt", binary=True) == {"result": b"caf\xe9"}
        assert await read("words.txt", errors="replace") == {"result": "caf\ufffd"}
        assert 'pass errors="replace" or binary=True' in (await read("words.txt"))["deny"]
        assert "errors" in (await read("words.txt", errors="surrogateescape"))["deny"]
        assert "is for text" in (await read("words.txt", binary=True, errors="ignore"))["deny"]
        for name in ("link.txt", "../../private.txt"):
            assert "read" in (await read(name))["deny"]
