"""Connects Claude Code by a mod in its skills folder, which it loads without any setting."""

import hashlib
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from hookfold.host.agents.claude import messages
from hookfold.host.agents.connection import (
    Agent,
    Changes,
    Connection,
    client_argv,
    effective,
    text_of,
    unusable,
)
from hookfold.host.agents.hook_settings import TIMEOUT_SECONDS

_MOD = Path(__file__).with_name("mod.js")
_MANIFEST = {"name": "hookfold", "version": "1.0.0", "description": "Sends events to your hookfold plugins"}
_QUERY_SECONDS = 60
#: The hash of the mod that hookfold 0.2.0 wrote, with `START = []`.
_FORMAT_1_SHA256 = "664d145a58a2da1f59669b0670f28430b12971d0f2383e6739266daa462aae3b"


class Claude(Connection):
    """Claude Code's folder for this user. A command makes one, and uses it for a moment.

    hookfold owns the three files of the mod, and edits no other. `doctor` compares them with what `install` would
    write, so any change to `mod.js` makes every user install again.
    """

    name = messages.NAME
    title = "Claude Code"
    TRIED_VERSION = "2.1.358"

    def __init__(self) -> None:
        super().__init__(Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude"))
        self._mod = self.folder / "skills/hookfold"
        self._code = self._mod / "hooks/register.js"

    def _files(self) -> Changes:
        """Return the mod's files, with the command that starts the service filled in."""
        code = _MOD.read_text(encoding="utf-8").replace("START = []", f"START = {json.dumps(client_argv('start'))}")
        return {
            self._code: code,
            self._mod / "hooks/hooks.json": json.dumps({"modules": ["./register.js"]}) + "\n",
            self._mod / ".claude-plugin/plugin.json": json.dumps(_MANIFEST, indent=2) + "\n",
        }

    def installing(self) -> Changes:
        is_taken = self._mod.is_dir() and any(path.is_file() for path in self._mod.rglob("*"))
        if is_taken and not (self.is_present() or self.is_recorded):
            raise unusable(self._mod, "something else is there; move it away")
        return self._files()

    def uninstalling(self) -> Changes:
        return dict.fromkeys(self._files()) if self.is_present() or self.is_recorded else {}

    def is_present(self) -> bool:
        return (text_of(self._code) or "").startswith("// hookfold's mod")

    def is_outdated(self) -> bool:
        before, start, after = (text_of(self._code) or "").partition(f"START = {json.dumps(client_argv('start'))}")
        is_format_1 = hashlib.sha256(f"{before}START = []{after}".encode()).hexdigest() == _FORMAT_1_SHA256
        return bool(start) and is_format_1 and list(effective(self._files())) == [self._code]

    def problems(self, cwd: Path) -> list[str]:
        if effective(self._files()) and not self.is_outdated():
            return [f"the mod in {self._mod} is missing, edited or another installation's; {self.reinstall()}"]
        return [*self._switched_off(), *self._refused_by_claude()]

    def _switched_off(self) -> list[str]:
        """Return the problem with Claude Code's settings, if they turn off this mod or all hooks."""
        file = self.folder / "settings.json"
        try:
            settings = json.loads((text_of(file) or "").encode().strip() or b"{}")
            if settings.get("enabledPlugins", {}).get("hookfold@skills-dir") is False:
                return ["the mod is turned off; run `claude plugin enable hookfold@skills-dir`"]
        except (ValueError, AttributeError, RecursionError):
            return []  # Claude Code says so itself, and goes on without that file
        if settings.get("disableAllHooks"):
            return [f"hooks are turned off; remove `disableAllHooks` from {file}"]
        return []

    def _refused_by_claude(self) -> list[str]:
        """Ask Claude Code to validate the mod, since it says nothing in a session of one that does not load.

        An old version passes the folder without reading the code, so the output must name one of the mod's hooks.
        """
        if not (program := shutil.which("claude")):
            return []
        with tempfile.TemporaryDirectory() as scratch:
            environment = {**os.environ, "CLAUDE_CONFIG_DIR": scratch, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
            argv = [program, "plugin", "validate", str(self._mod)]
            done = subprocess.run(
                argv, env=environment, stdin=subprocess.DEVNULL, capture_output=True, timeout=_QUERY_SECONDS
            )
        if done.returncode or b"tool.call" not in done.stdout:
            return [f"this Claude Code does not load the mod; upgrade it, and see `claude plugin validate {self._mod}`"]
        return []

    def probe(self, message: bytes) -> bytes:
        """Start the service as the mod does, and then send the message through the thin client."""
        done = subprocess.run(client_argv("start"), capture_output=True, timeout=_QUERY_SECONDS)
        if done.returncode:
            raise OSError(done.stderr.decode(errors="replace").strip().rpartition("\n")[2])
        argv = client_argv(self.name, "gate")
        return subprocess.run(argv, input=message, capture_output=True, timeout=TIMEOUT_SECONDS).stdout


AGENT = Agent(messages, Claude)
