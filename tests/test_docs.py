"""The code in the README and the docs runs, and what they list is what exists."""

import os
import re
import shutil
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
from scripts import events_page

PAGES = [ROOT / "README.md", ROOT / "SECURITY.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    found = [
        (page, code)
        for page in PAGES
        if page.stem != "tutorial"  # its steps build on one another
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
    if "jq " in code:
        if not shutil.which("jq"):
            pytest.skip("needs jq")
        code = f"hookfold run examples/events.jsonl --plugin examples/policy --census census.jsonl >&2\n{code}"
    assert run(lab, "sh", "-ec", code)


@pytest.mark.parametrize("code", blocks("toml"))
def test_toml(code):
    assert convert(tomllib.loads(code), Manifest if code.startswith("# plugin.toml") else File, "the page")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, _, anchor in (
        link.partition("#") for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text())
    ):
        path = page.parent / target if target else page
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.M) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


def test_the_events_page_is_up_to_date():
    assert events_page.PAGE.read_text() == events_page.page(), "run scripts/events_page.py"


def test_the_changelog_begins_with_this_version():
    assert re.findall(r"^## (.*)", (ROOT / "CHANGELOG.md").read_text(), re.M)[0] == VERSION


def test_every_limit_and_module_is_listed():
    limits = dict(re.findall(r"^\| `(\w+)` \| ([\d,]+) \|", (ROOT / "docs/configuration.md").read_text(), re.M))
    assert limits == {name: f"{getattr(Limits(), name):,}" for name in Limits.__struct_fields__}
    assert [module for module in MODULES if f"`{module}`" not in (ROOT / "docs/language.md").read_text()] == []


@pytest.mark.slow
def test_the_tutorial(tmp_path):
    home = Home(tmp_path.resolve())
    try:
        assert "claude: ok (plugins: no-publish)" in home.follow_tutorial("claude")
    finally:
        home.close()


def test_the_table_of_what_each_cli_can_do_is_the_conformance_table():
    assert conformance_page.PAGE.read_text() == conformance_page.page()
