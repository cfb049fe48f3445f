import gc

import pytest
from hypothesis import settings
from support import Lab

gc.set_threshold(50_000)  # the frameworks that the tests import make each collection slow
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def private_state(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "xdg-state"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "xdg-data"))
    # For a pytest that a test starts: these take seconds to import.
    monkeypatch.setenv("PYTEST_ADDOPTS", "-p no:langsmith_plugin -p no:hypothesispytest")


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path.resolve())


@pytest.fixture(params=["auto", "tier", "plugin"])
def each_isolation(request, lab):
    lab.isolation = request.param
