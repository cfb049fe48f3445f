"""Lays out a home that hookfold 0.2.0 set up, from the files in tests/data/home-0.2.0.

Whatever depends on a path is worked out here by a frozen copy of 0.2.0's formula. None of it may come from today's code,
or a change to that code would change the expectation too.
"""

import base64
import hashlib
import json
import os
import re
import shlex
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

from support import ROOT

import hookfold.host

#: Those that 0.2.0 could connect.
CLIS = ["claude", "codex", "gemini"]
RECORDED = ROOT / "tests/data/home-0.2.0"
PACKAGE = Path(hookfold.host.__file__).parents[1]
PYTHON = Path(sys.prefix, "bin/python") if sys.prefix != sys.base_prefix else Path(sys.executable)


def sha256(text):
    return hashlib.sha256(os.fsencode(text)).hexdigest()


def fill(text, values):
    return re.sub(r"@([A-Z0-9_]+)@", lambda found: str(values[found[1]]), text)


def fill_settings(text, values, cli):
    """Fill in a CLI's settings, in which each path is a word of a shell command inside a JSON string."""

    def word(found):
        quoted = shlex.quote(fill(found[0], values))
        return json.dumps(quoted.replace("$", "$''") if cli == "gemini" else quoted, ensure_ascii=False)[1:-1]

    return re.sub(r"@[A-Z]+@\S*", word, text)


def codex_hashes(settings):
    """Yield the placeholder and the hash by which Codex trusts each hook in these settings."""
    for event, groups in json.loads(settings)["hooks"].items():
        name = re.sub(r"(?<!^)(?=[A-Z])", "_", event).lower()
        identity = {"event_name": name, "hooks": [groups[0]["hooks"][0] | {"async": False}]}
        text = json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
        yield f"{name.upper()}_HASH", sha256(text)


def lay_out(home, python=PYTHON, package=PACKAGE):
    """Write the recorded files, as 0.2.0 would have written them for this home and this installation."""
    values = {
        "HOME": home.path,
        "PROJECT": home.project,
        "PYTHON": python,
        "PACKAGE": package,
        "PROJECT_BASE64": base64.b64encode(os.fsencode(home.project)).decode(),
        "TRUST_KEY": sha256(home.project / ".hookfold/hookfold.toml"),
        **{f"{cli.upper()}_KEY": sha256(home.path / f".{cli}")[:12] for cli in CLIS},
    }
    codex, gemini = RECORDED / "home/dot-codex/hooks.json", RECORDED / "home/dot-gemini/settings.json"
    settings = {
        codex: fill_settings(codex.read_text(), values, "codex"),
        gemini: fill_settings(gemini.read_text(), values, "gemini"),
    }
    values.update(codex_hashes(settings[codex]))
    home.service.mkdir(0o700, parents=True)
    for top, folder in (("home", home.path), ("project", home.project)):
        for file in filter(Path.is_file, (RECORDED / top).rglob("*")):
            name = fill(file.relative_to(RECORDED / top).as_posix(), values).replace("dot-", ".")
            path, text = folder / name.removesuffix(".txt"), settings.get(file) or fill(file.read_text(), values)
            path.parent.mkdir(parents=True, exist_ok=True)
            if path.suffix == ".sql":
                with closing(sqlite3.connect(path.with_suffix(""))) as database:
                    database.executescript(text)
            else:
                path.write_text(text)
