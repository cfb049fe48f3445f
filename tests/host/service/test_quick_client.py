"""`client.pl` answers by itself only if the service has said `{}`. In every other case the thin client takes over."""

import contextlib
import json
import os
import socket
import subprocess
import threading
from pathlib import Path

import pytest
from homes import Home
from support import PATIENCE_SECONDS, ROOT

from hookfold.host.agents import connection
from hookfold.host.agents.registry import AGENTS
from hookfold.host.service import client

pytestmark = pytest.mark.skipif(not os.access(connection.PERL, os.X_OK), reason="needs Perl")
QUICK = ROOT / "host/service/client.pl"
#: Stands in for the thin client, and shows what it was given.
SHOW = "/bin/sh", "-c", 'printf "handed over [%.5s] " "$0"; cat'
OK = b"HTTP/1.1 200 \r\ncontent-length: 2\r\n\r\n{}"


def quick(folder, message, script=QUICK, unless="", **options):
    argv = [connection.PERL, "-ft", "-C0", script, folder, "codex", "", unless, *SHOW]
    done = subprocess.run(argv, input=message, capture_output=True, timeout=PATIENCE_SECONDS, **options)
    assert (done.returncode, done.stderr) == (0, b"")
    return done.stdout


@contextlib.contextmanager
def listening(folder, response):
    """Yield the requests that a stand-in for the service gets. With no response, it takes none."""
    requests = []

    def answer():
        with contextlib.suppress(OSError), listener.accept()[0] as connected:
            requests.append(connected.recv(1 << 16))
            connected.sendall(response)

    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(client.address(str(folder)))
        listener.listen()
        if response is not None:
            threading.Thread(target=answer, daemon=True).start()
        yield requests


@pytest.fixture
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("q")  # It is private, and its path is short enough for a socket.


@pytest.mark.parametrize(
    ("response", "printed"),
    [
        (OK, b"{}"),
        (OK[:-1], b"handed over [hook-] "),
        (OK + b"x", b"handed over [hook-] "),
        (b"", b"handed over [hook-] "),
        (b"HTTP/1.1 202 \r\ncontent-length: 2\r\n\r\n{}", b"handed over [hook-] "),
        (b"HTTP/1.1 503 \r\ncontent-length: 0\r\n\r\n", b"handed over [/bin/] {\xff}"),
    ],
)
def test_only_a_whole_empty_reply_is_printed(folder, response, printed):
    with listening(folder, response) as requests:
        assert quick(folder, b"{\xff}") == printed
    assert requests[0].endswith(b"\r\n\r\n{\xff}")


def test_it_sends_nothing_to_a_socket_that_others_could_have_made_or_that_is_not_for_it(folder):
    with listening(folder, OK) as requests:
        assert quick(folder, b"{mine}", unless="mine") == b"handed over [/bin/] {mine}"
        folder.chmod(0o755)
        assert quick(folder, b"{}") == b"handed over [/bin/] {}"
        assert requests == []


def test_with_a_dead_socket_the_whole_message_is_handed_over(folder):
    with listening(folder, None):
        pass
    message = b"{%s}" % (b"x" * 3_000_000)
    assert quick(folder, message) == b"handed over [/bin/] " + message


def test_it_does_not_wait_for_ever(folder):
    hasty = folder / "hasty.pl"
    hasty.write_text(QUICK.read_text().replace("alarm 30", "alarm 1"))
    with listening(folder, None):
        assert quick(folder, b"{}", hasty) == b"handed over [hook-] "


def test_perls_own_variables_have_no_effect(folder):
    (folder / "Mine.pm").write_text('print "{}"; exit;')
    environment = {"PERL5OPT": "-MMine", "PERL5LIB": str(folder), "PERL_UNICODE": "SDA", "PERLIO": ":utf8"}
    with listening(folder, OK) as requests:
        assert quick(folder, "{é}".encode(), env=environment) == b"{}"
    assert requests[0].endswith("Length: 4\r\n\r\n{é}".encode())


def test_with_the_real_service_a_plain_call_needs_no_python_and_a_refused_one_is_judged_once(tmp_path_factory):
    with contextlib.closing(Home(tmp_path_factory.mktemp("h"))) as home:
        home.use()
        home.hookfold("install", "codex")
        assert home.hook("codex", "PreToolUse-Bash", tool_input={"command": "STOP"})["decision"] == "block"
        assert home.hook("codex", "PreToolUse-Bash", tool_input={"command": "STOP 2"})["decision"] == "block"
        assert Path(client.address(str(home.service))).parent == home.service, "the path is too long for this test"
        for name in ("PreToolUse-Bash", "PostToolUse-Bash"):
            assert quick(home.service, json.dumps(home.payload("codex", name)).encode()) == b"{}"
        assert len(home.census("dispatch", event="tool.call")) == 3


@pytest.mark.parametrize("cli", ["codex", "gemini", "copilot"])
def test_without_perl_the_thin_client_is_installed_alone(home, monkeypatch, cli):
    def written():
        return "".join(text or "" for text in AGENTS[cli].connection().installing().values())

    assert "client.pl" in written()
    monkeypatch.setattr(connection, "PERL", "/no/perl")
    assert "client.pl" not in written() and "client.py" in written()
