"""These run the real CLIs, offline. `python3 scripts/dev.py agents` installs them and names their folder."""

import os
import shutil
from pathlib import Path

import pytest
import scripted_cli
from homes import Home

PREFIX = os.environ.get("HOOKFOLD_AGENTS")
collect_ignore_glob = [] if PREFIX else ["*.py"]


class Agent(Home):
    def __init__(self, folder):
        folders = [Path(PREFIX, "node_modules/.bin"), Path(shutil.which("node")).parent, os.defpath]
        super().__init__(folder, os.pathsep.join(map(str, folders)))

    def run(self, cli, *steps, **arguments):
        outcome = scripted_cli.run(cli, prefix=PREFIX, home=self.path, project=self.project, steps=steps, **arguments)
        assert outcome.exit_code != scripted_cli.TIMED_OUT
        return outcome


@pytest.fixture
def agent(tmp_path):
    made = Agent(tmp_path.resolve() / "it's a $HOME")
    yield made
    made.close()
