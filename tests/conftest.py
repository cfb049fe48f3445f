import contextlib
import gc
import signal

import pytest
from hypothesis import settings
from preloading import Preloader
from support import Lab

from hookfold.host.pool import launch

gc.set_threshold(50_000)  # the frameworks that the tests import make each collection slow
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# A shell starts a background job with SIGINT ignored, and every child inherits that. Several tests press Ctrl-C.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def private_state(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "xdg-state"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "xdg-data"))
    # For a pytest that a test starts: these take seconds to import.
    monkeypatch.setenv("PYTEST_ADDOPTS", "-p no:langsmith_plugin -p no:hypothesispytest")


@pytest.fixture(scope="session")
def preloader():
    with contextlib.closing(Preloader()) as made:
        yield made


@pytest.fixture(autouse=True)
def preloaded_templates(request, monkeypatch, preloader):
    if not request.node.get_closest_marker("real_launch"):
        monkeypatch.setattr(launch, "spawn", preloader.spawn)


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path.resolve())


@pytest.fixture(params=["auto", "tier", "plugin"])
def each_isolation(request, lab):
    lab.isolation = request.param
