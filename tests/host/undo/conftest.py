"""A project with `undo@builtin`, whose tools really run. Every command here is the test's own."""

import contextlib
import json
import os
import stat
import subprocess

import anyio
import pytest
from click.testing import CliRunner

from hookfold.host.cli.undo import command

GIT = {"GIT_CONFIG_GLOBAL": "/dev/null", "GIT_CONFIG_NOSYSTEM": "1", "PATH": os.defpath}
GIT |= {f"GIT_{who}_{what}": "a@example.com" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}


class Project:
    def __init__(self, lab):
        self.lab = lab
        self.root = lab.project
        self.data = lab.folder / "data"
        self.told = []
        self.host = None

    def sh(self, text):
        subprocess.run(["bash", "-ec", text], cwd=self.root, env=GIT, check=True, capture_output=True)

    async def tool(self, e):
        if e["tool"] == "Write":
            (path := self.root / e["file_path"]).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(e["content"])
        else:
            await anyio.run_process(["bash", "-c", e["command"]], cwd=self.root, env=GIT, check=False)
        return {"result": ""}

    @contextlib.asynccontextmanager
    async def open(self, *more, options=None, **arguments):
        arguments |= {"user": [*more, "undo@builtin"], "plugin_settings": {"undo": {"options": options or {}}}}
        cores = {"ui.toast": lambda e: self.told.append(e["text"])}
        async with self.lab.open(run=self.tool, cores=cores, **arguments) as self.host:
            yield self
        assert not self.lab.records("failure") or self.told

    async def call(self, call, **arguments):
        e = {"tool": "Bash", "command": call} if isinstance(call, str) else call
        return (await self.host.call_tool(e, **arguments)).result

    def undo(self, *arguments, code=0):
        with contextlib.chdir(self.root):
            done = CliRunner().invoke(
                command, ["--data-dir", str(self.data), "--yes", *arguments], catch_exceptions=False
            )
        assert code in (None, done.exit_code), done.output
        return done

    def listed(self):
        return [json.loads(line) for line in self.undo("--list", "--json").stdout.splitlines()]

    def files(self):
        """Return each listed call's changes, the newest call first."""
        return [{file["path"]: file["change"] for file in call["files"]} for call in self.listed()]

    def state(self):
        """Return all that is in the project but its own `.git`: each path's mode, and its bytes or its target."""
        found = {}
        for folder, folders, files in os.walk(self.root):
            for name in [*folders, *files]:
                path = os.path.join(folder, name)
                if (inner := os.path.relpath(path, self.root)) == ".git":
                    folders[:] = [one for one in folders if one != ".git"]
                    continue
                mode = os.lstat(path).st_mode
                found[inner] = mode, None
                if stat.S_ISLNK(mode):
                    found[inner] = mode, os.readlink(path)
                elif stat.S_ISREG(mode):
                    with open(path, "rb") as file:
                        found[inner] = mode, file.read()
        return found


@pytest.fixture
def project(lab):
    return Project(lab)
