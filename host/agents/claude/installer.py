"""Connects Claude Code by a mod: in the user's skills folder, or in a marketplace that managed settings name."""

import hashlib
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from hookfold.host.agents.claude import messages, switches
from hookfold.host.agents.claude.session_file import ClaudeSession
from hookfold.host.agents.connection import Agent, Changes, SystemConnection, effective, text_of, unusable
from hookfold.host.agents.own_files import ScriptConnection

_MOD = Path(__file__).with_name("mod.js")
_MANIFEST = {"name": "hookfold", "version": "1.0.0", "description": "Sends events to your hookfold plugins"}
_QUERY_SECONDS = 60
#: The hash of the mod that hookfold 0.2.0 wrote, with `START = []`.
_FORMAT_1_SHA256 = "664d145a58a2da1f59669b0670f28430b12971d0f2383e6739266daa462aae3b"
_STAYS_OPEN = "images and PDFs reach the model unread, and no guard judges a `!command` that you type"


class _ModConnection(ScriptConnection):
    """One copy of the mod. A command makes one, and uses it for a moment."""

    name = messages.NAME
    title = "Claude Code"
    TRIED_VERSION = "2.1.358"
    SWITCH_FILES = ("settings.json", "settings.local.json")

    def __init__(self, folder: Path, mod: str) -> None:
        super().__init__(folder)
        self.place = self.folder / mod
        self._code = self.place / "hooks/register.js"
        self._texts = self.place / "hooks/texts.js"

    def by_hand(self) -> str:
        return f"delete the folder {self.place}"

    def files(self) -> Changes:
        """Return the mod's files. What it imports comes first."""
        return {
            self._texts: _MOD.with_name("texts.js").read_text(encoding="utf-8"),
            self._code: self.filled_in(_MOD),
            self.place / "hooks/hooks.json": json.dumps({"modules": ["./register.js"]}) + "\n",
            self.place / ".claude-plugin/plugin.json": _as_file(_MANIFEST),
        }

    def is_present(self) -> bool:
        return (text_of(self._code) or "").startswith("// hookfold's mod")

    def problems(self, cwd: Path) -> list[str]:
        return super().problems(cwd) or self._refused_by_claude()

    def warnings(self, cwd: Path) -> list[str]:
        return [_STAYS_OPEN]

    def _refused_by_claude(self) -> list[str]:
        """Ask Claude Code to validate the mod, since it says nothing in a session of one that does not load.

        An old version passes the folder without reading the code, so the output must name one of the mod's hooks.
        """
        if not (program := shutil.which("claude")):
            return []
        with tempfile.TemporaryDirectory() as scratch:
            environment = {**os.environ, "CLAUDE_CONFIG_DIR": scratch, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
            argv = [program, "plugin", "validate", str(self.place)]
            done = subprocess.run(
                argv, env=environment, stdin=subprocess.DEVNULL, capture_output=True, timeout=_QUERY_SECONDS
            )
        if done.returncode or b"tool.call" not in done.stdout:
            return [
                f"this Claude Code does not load the mod; upgrade it, and see `claude plugin validate {self.place}`"
            ]
        return []


class Claude(_ModConnection):
    """The mod in a user's skills folder, which Claude Code loads without any setting.

    A project's settings can turn it off, as they can whatever else a user installs.
    """

    def __init__(self) -> None:
        super().__init__(Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude"), "skills/hookfold")

    def is_outdated(self) -> bool:
        before, start, after = (text_of(self._code) or "").partition(self.start_line())
        is_format_1 = hashlib.sha256(f"{before}START = []{after}".encode()).hexdigest() == _FORMAT_1_SHA256
        return bool(start) and is_format_1 and effective(self.files()).keys() <= {self._code, self._texts}

    def problems(self, cwd: Path) -> list[str]:
        switched_off = switches.against_users_mod("hookfold@skills-dir", self.folder / "settings.json", cwd)
        return [*super().problems(cwd), *switched_off]

    def warnings(self, cwd: Path) -> list[str]:
        flags = "`--bare`, `--safe-mode` and `--setting-sources` without `user` start it without hookfold"
        return [*switches.hidden_from_users_mod(), *super().warnings(cwd), flags]


class SystemClaude(SystemConnection, _ModConnection):
    """The mod for every user: a marketplace that holds it, and a drop-in file of managed settings that turns it on.

    Of two mods with one name, Claude Code loads only the managed one, so a user's own copy judges nothing twice.
    """

    _PLUGIN = "hookfold@hookfold"

    def __init__(self) -> None:
        super().__init__(switches.managed_folder(), "hookfold/mod")
        self._marketplace = self.place.parent
        self._settings = self.folder / "managed-settings.d/hookfold.json"

    def by_hand(self) -> str:
        return f"delete {self._settings} and the folder {self._marketplace}, as root"

    def files(self) -> Changes:
        """Return the mod's files and then the settings, so that these never name a mod that is not there."""
        listing = {
            "name": "hookfold",
            "owner": {"name": "hookfold"},
            "plugins": [{"name": "hookfold", "source": "./mod"}],
        }
        settings = {
            "extraKnownMarketplaces": {"hookfold": {"source": {"source": "directory", "path": str(self._marketplace)}}},
            "enabledPlugins": {self._PLUGIN: True},
        }
        return super().files() | {
            self._marketplace / ".claude-plugin/marketplace.json": _as_file(listing),
            self._settings: _as_file(settings),
        }

    def installing(self) -> Changes:
        if self._settings.exists() and not (self.is_present() or self.is_recorded):
            raise unusable(self._settings, "something else is there; move it away")
        return super().installing()

    def problems(self, cwd: Path) -> list[str]:
        return [*super().problems(cwd), *switches.against_managed_mod(self._PLUGIN)]


def _as_file(value: object) -> str:
    return json.dumps(value, indent=2) + "\n"


AGENT = Agent(messages, Claude, ClaudeSession, SystemClaude)
