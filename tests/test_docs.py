"""The code in the README and the docs runs, and what they list is what exists."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from conformance import page as conformance_page
from homes import Home
from support import EXAMPLES, ROOT

from hookfold.host import Limits
from hookfold.host.base.version import VERSION
from hookfold.host.config.files import File
from hookfold.host.config.manifest import Manifest, convert
from hookfold.host.testing import Inline, open_kit
from hookfold.sandbox.analysis.offered import MODULES
from scripts.pages import commands, events, picture

MANUAL = sorted((ROOT / "docs").rglob("*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), *MANUAL]


def blocks(language):
    found = [
        (page, code)
        for page in PAGES
        if page.stem != "first-guard"  # its steps build on one another
        for code in re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)
    ]
    return [pytest.param(code, id=f"{page.stem}-{number}") for number, (page, code) in enumerate(found)]


def run(lab, *argv):
    (lab.project / "examples").symlink_to(EXAMPLES)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        argv,
        cwd=lab.project,
        env={**os.environ, "PATH": path, "HOME": str(lab.folder), "XDG_CONFIG_HOME": str(lab.folder / "config")},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("code", blocks("python"))
def test_python(lab, code):
    if "\ndef test_" in code:
        assert " passed" in run(lab, sys.executable, "-m", "pytest", lab.write("project/test_page.py", code))
    elif re.search("^def register", code, re.M):
        with open_kit(prepend=Inline("page", code)) as kit:
            for tool in ("Bash", "Edit"):
                kit.call_tool({"tool": tool, "command": "ls", "file_path": "a"})
            kit.dispatch("prompt.submit", {"text": "hi"})
            kit.stream("turn.step", {"model": "m"})
        assert [record["msg"] for record in kit.census if record["kind"] == "failure"] == []
    else:
        assert run(lab, sys.executable, "-c", code)


@pytest.mark.slow
@pytest.mark.parametrize("code", blocks("sh"))
def test_shell(lab, code):
    assert run(lab, "sh", "-ec", code)


@pytest.mark.parametrize("code", blocks("toml"))
def test_toml(code):
    assert convert(tomllib.loads(code), Manifest if code.startswith("# plugin.toml") else File, "the page")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_lead_somewhere(page):
    for target, _, anchor in (
        link.partition("#") for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text())
    ):
        path = page.parent / target if target else page
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.M) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


def test_the_index_lists_every_page():
    index = (ROOT / "docs/index.md").read_text()
    assert [page.name for page in MANUAL if f"({page.relative_to(ROOT / 'docs')})" not in index] == ["index.md"]


def test_each_file_that_the_source_or_the_manual_names_is_there():
    sources = [
        file for top in ("host", "worker", "sandbox", "protocol", "scripts") for file in (ROOT / top).rglob("*.py")
    ]
    named = {name for file in sources for name in re.findall(r"\bdocs/[\w/-]+\.md", file.read_text())}
    named |= {
        name
        for page in PAGES
        for name in re.findall(r"`((?:host|worker|sandbox|protocol|scripts|tests)/[\w/]+\.py)`", page.read_text())
    }
    assert len(named) > 20 and [name for name in named if not (ROOT / name).exists()] == []


@pytest.mark.parametrize("module", [commands, events, conformance_page], ids=lambda module: module.PAGE.stem)
def test_a_generated_page_is_up_to_date(module):
    assert module.PAGE.read_text() == module.page(), "run scripts/dev.py pages"


@pytest.mark.slow
def test_the_picture_shows_what_hookfold_prints():
    def without_ids(text):
        return re.sub(r"(?<=allow )\w{6}<|\b[0-9a-f]{6}\b|\d\d:\d\d:\d\d", "", text)

    assert without_ids(picture.PAGE.read_text()) == without_ids(picture.page()), "run scripts/dev.py pages"


async def test_each_rule_to_copy_stops_and_passes_its_examples(lab):
    text = (ROOT / "docs/guides/rules-to-copy.md").read_text()
    config = lab.write("rules.toml", "\n".join(re.findall(r"^```toml\n(.*?)^```", text, re.M | re.S)))
    examples = re.findall(r"# stops: (.*?)    passes: (.*)", text)
    async with lab.open(config, run=lab.core) as host:
        for command in (command for pair in examples for command in pair):
            await host.call_tool({"tool": "Bash", "command": command}, session=command)
    assert len(examples) == 7 and lab.ran == [passes for _, passes in examples]


def test_the_changelog_begins_with_this_version():
    assert re.findall(r"^## (.*)", (ROOT / "CHANGELOG.md").read_text(), re.M)[0] == VERSION


def test_every_limit_and_module_is_listed():
    limits = dict(
        re.findall(r"^\| `(\w+)` \| ([\d,]+) \|", (ROOT / "docs/reference/configuration.md").read_text(), re.M)
    )
    assert limits == {name: f"{getattr(Limits(), name):,}" for name in Limits.__struct_fields__}
    assert [
        module for module in MODULES if f"`{module}`" not in (ROOT / "docs/reference/language.md").read_text()
    ] == []


@pytest.mark.slow
def test_the_tutorial(tmp_path):
    home = Home(tmp_path.resolve())
    try:
        assert "claude: ok (plugins: no-publish)" in home.follow_tutorial("claude")
    finally:
        home.close()
