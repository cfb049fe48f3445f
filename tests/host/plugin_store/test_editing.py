"""The user's file, as people write and save it."""

import re

import pytest

LAYOUTS = {
    "empty": "",
    "only a comment": "# one",
    "tables": '# one\n[plugins] # two\nuser = [ # three\n  # four\n  "MINE", # five\n  # six\n]\n\n[plugin.mine]\nenabled = true # seven\n\n# eight\n[limits]\nhook_ms = 500',
    "no trailing comma": '[plugins]\nuser = [\n  "MINE" # one\n]\n',
    "inline": 'plugins = { user = ["MINE"] } # one\nplugin = { mine = { enabled = true } } # two\n',
    "inline without a list": "plugins = { watch = false }\nplugin = {}\n",
    "inline within": '[plugins]\nuser = ["MINE"]\n[plugin]\nmine = { enabled = true } # one\nnew = { options = { a = nan } }\n',
    "dotted": 'plugins.user = ["MINE"] # one\nplugin.mine.enabled = true # two\nlimits.hook_ms = 500\n',
    "dotted twice": 'plugins.watch = false\nplugin.new.options.a = 1 # one\nlimits.hook_ms = 500\nplugins.user = ["MINE"]\nplugin.mine.enabled = true\nplugin.new.options.b = 2\n',
    "dotted within": '[plugin]\nmine.enabled = true\nnew.options.a = 1 # one\n[plugins]\nuser = ["MINE"]\n',
    "out of order": '[plugin.new.options]\na = "# no comment" # one\n# two\n[plugins]\nuser = ["MINE"]\n[plugin.mine]\n[plugin.new.permissions]\nrun = []\n',
}  # fmt: skip


@pytest.mark.slow
@pytest.mark.parametrize(("mark", "end"), [("", "\n"), ("\ufeff", "\r\n")], ids=["unix", "windows"])
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_every_edit_keeps_comments_and_line_ends(user, layout, mark, end):
    user.save(mark + layout.replace("MINE", str(user.plugin("mine"))).replace("\n", end))
    mine = {"mine": "loaded"} if "MINE" in layout else {}
    source = user.plugin("new")
    for command, new in (
        (["add", source, "--yes"], {"new": "loaded"}),
        (["disable", "new"], {"new": "disabled"}),
        (["update", "--yes"], {"new": "disabled"}),
        (["remove", "new"], {}),
        *([(["remove", "mine"], {})] if mine else []),
    ):
        (source / "data").write_text(command[0])
        user.run("plugin", *command)
        text = user.file.read_bytes().decode()
        assert dict(user.states()) == ({} if "mine" in command else mine | new)
        assert re.findall(r"# (?!no)\w+", text) == re.findall(r"# (?!no)\w+", layout)
        assert text.startswith(mark)
        assert set(re.findall("\r?\n", text)) <= {end if "\n" in layout else "\n"}


def test_a_linked_file_keeps_its_link_its_mode_and_its_mixed_line_ends(user):
    real = user.lab.folder / "dotfiles.toml"
    real.write_bytes(saved := b"# one\r\n# two\n# three\r\n")
    real.chmod(0o640)
    user.file.parent.mkdir(parents=True)
    user.file.symlink_to(real)
    user.add(user.plugin("a"))
    assert (user.file.is_symlink(), real.stat().st_mode & 0o777, user.states()) == (True, 0o640, [("a", "loaded")])
    assert real.read_bytes().startswith(saved)


@pytest.mark.parametrize("text", ["[plugins", "[plugins]\nuser = 1", "format = 2"])
def test_a_file_that_cannot_be_read_is_left_as_it_is(user, text):
    user.save(text)
    assert str(user.file) in user.add(user.plugin("a"), status=2)
    assert (user.file.read_text(), user.copies()) == (text, [])
