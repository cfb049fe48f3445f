"""A machine with an /etc of its own, for `install --system`. The real /etc is never written."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import PATIENCE_SECONDS

#: These begin absent, whatever the real /etc has.
OWN_FOLDERS = {"claude-code", "codex", "gemini-cli", "github-copilot", "hookfold"}
ENTER = 'mount --rbind /etc "$0/real" && mount -o remount,bind,ro "$0/real" && mount --bind "$0/etc" /etc && exec "$@"'


class Machine:
    """Each command runs as root in a private mount namespace, where the folder `self.etc` is mounted on /etc.

    So a test reads and writes `machine.etc / "codex/requirements.toml"` from outside. A tmpfs on the CLI's folder
    alone would need that folder to be made in the real /etc. All else in `self.etc` links to a read-only view of that.
    The test is skipped where namespaces are not allowed.
    """

    def __init__(self, folder):
        self._folder = folder / "machine"
        self.etc = self._folder / "etc"
        for made in (self.etc, self._folder / "real"):
            made.mkdir(parents=True)
        for entry in Path("/etc").iterdir():
            if entry.name not in OWN_FOLDERS:
                target = entry.readlink() if entry.is_symlink() else self._folder / "real" / entry.name
                (self.etc / entry.name).symlink_to(target)
        if not shutil.which("unshare") or subprocess.run(self.argv("true"), capture_output=True).returncode:
            pytest.skip("`install --system` is tried only in a private mount namespace, which is not allowed here")

    def argv(self, *command):
        """Return the command line that runs a command on this machine. A service that it starts stays there."""
        as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
        unshare = [shutil.which("unshare"), *as_root, "--mount", "--propagation", "private"]
        return [*unshare, "sh", "-c", ENTER, str(self._folder), *map(str, command)]

    def run(self, home, *command, input=""):
        options = {"env": home.environment, "cwd": home.project, "timeout": 2 * PATIENCE_SECONDS}
        return subprocess.run(self.argv(*command), input=input, capture_output=True, text=True, **options)

    def hookfold(self, home, *arguments, code=0):
        done = self.run(home, sys.executable, "-m", "hookfold.host.cli", *arguments)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout + done.stderr

    def write(self, name, text):
        path = self.etc / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
        return path

    def snapshot(self):
        """Return the bytes and the mode of all that has been put into /etc."""
        tops = [self.etc / name for name in OWN_FOLDERS if (self.etc / name).exists()]
        paths = [path for top in tops for path in (top, *top.rglob("*"))]
        return {path: (path.is_file() and path.read_bytes(), path.stat().st_mode) for path in paths}
