import json
import os
import subprocess

import pytest
from click.testing import CliRunner

from hookfold.host.cli import main
from hookfold.host.config import config


class User:
    """Someone with an empty home."""

    def __init__(self, lab):
        self.lab, self.file = lab, config.users_file()

    def run(self, *arguments, status=0):
        done = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert done.exit_code == status, done.output
        return done.output

    def add(self, source, *options, status=0):
        return self.run("plugin", "add", "--yes", *options, "--", source, status=status)

    def rows(self):
        return json.loads(self.run("plugin", "list", "--json").splitlines()[0])

    def states(self):
        return [(row["name"], row["state"]) for row in self.rows()]

    def save(self, text):
        self.file.parent.mkdir(parents=True, exist_ok=True)
        self.file.write_bytes(text.encode())

    def copies(self):
        return sorted(self.lab.folder.glob("home/**/hookfold/plugins/*/[!.]*"))

    def plugin(self, name, manifest="", answer=None):
        return self.lab.hook(name, f"return {{'result': {answer or name!r}}}", manifest=manifest)

    def git(self, folder, *arguments):
        argv = ["git", "-C", folder, "-c", "user.name=a", "-c", "user.email=a@example.com", *arguments]
        return subprocess.run(argv, check=True, capture_output=True, text=True).stdout.strip()

    def publish(self, folder):
        for arguments in (["init"], ["add", "-A"], ["commit", "-m", "a version"]):
            self.git(folder, *arguments)
        return folder.as_uri()

    async def answer(self):
        """That of a real host on the user's file."""
        return (await self.lab.once(config=self.file)).result["result"]


@pytest.fixture
def user(lab, monkeypatch):
    monkeypatch.setenv("HOME", str(lab.folder / "home"))
    for kind in ("CONFIG", "DATA", "STATE"):
        monkeypatch.setenv(f"XDG_{kind}_HOME", str(lab.folder / "home" / kind.lower()))
    monkeypatch.setenv("TMPDIR", str(lab.folder))
    monkeypatch.setenv("GIT_CONFIG_SYSTEM", os.devnull)
    monkeypatch.setattr(config, "MANAGED_FILE", lab.folder / "managed.toml")
    monkeypatch.chdir(lab.project)
    return User(lab)
