import pytest
from homes import Home

from hookfold.host.agents.connection import effective
from hookfold.host.agents.registry import AGENTS
from hookfold.host.service import control


@pytest.fixture
def home(tmp_path, monkeypatch):
    """This process lives in it too."""
    made = Home(tmp_path.resolve() / "it's a dir")
    for name in (
        "XDG_STATE_HOME",
        "XDG_DATA_HOME",
        "XDG_CONFIG_HOME",
        "CODEX_HOME",
        "CLAUDE_CONFIG_DIR",
        "GEMINI_CLI_HOME",
        "COPILOT_HOME",
        "PI_CODING_AGENT_DIR",
    ):
        monkeypatch.delenv(name, raising=False)
    for name, value in made.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(made.project)
    yield made
    made.close()


@pytest.fixture
def connected(home):
    home.use()
    for agent in AGENTS.values():
        connection = agent.connection()
        connection.install(effective(connection.installing()))
    control.record_environment()
    return home
