"""These run the real CLIs, offline. `python3 scripts/dev.py agents` installs them and names their folder."""

import os

import pytest
import scripted_cli
from conformance.world import PREFIX, User

collect_ignore_glob = [] if PREFIX else ["*.py"]


@pytest.fixture(autouse=True)
def runnable(request):
    cli = getattr(request.node, "callspec", None) and request.node.callspec.params.get("cli")
    if cli in os.environ.get("HOOKFOLD_SKIPPED_AGENTS", "").split():
        pytest.skip(f"{cli} needs a newer Node")


class Agent(User):
    def run(self, cli, *steps, **arguments):
        outcome = scripted_cli.run(cli, prefix=PREFIX, home=self.path, project=self.project, steps=steps, **arguments)
        assert outcome.exit_code != scripted_cli.TIMED_OUT
        return outcome


@pytest.fixture
def agent(tmp_path):
    made = Agent(tmp_path.resolve())
    yield made
    made.close()
