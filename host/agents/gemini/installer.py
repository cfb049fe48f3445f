"""Connects Gemini CLI by command hooks, for one user or for all.

A user's hooks are written twice: into settings.json, and into an extension, whose hooks run in an untrusted folder too.
Gemini CLI runs only one of two hooks that have the same name and command. The name ends in random digits, since a
project can disable any hook whose name it knows.
"""

import json
import re
import secrets
import shlex
from pathlib import Path

from hookfold.host.agents.connection import Agent, Changes, SystemConnection, effective, text_of, unusable
from hookfold.host.agents.dialect import MessageKind
from hookfold.host.agents.gemini import messages
from hookfold.host.agents.gemini.session_file import GeminiSession
from hookfold.host.agents.gemini.switches import EXTENSION, Switches, insecure_part, system_file, user_folder
from hookfold.host.agents.hook_settings import TIMEOUT_SECONDS, CommandHookConnection, format_1_command
from hookfold.host.base.values import Json

_SURROUNDINGS = Path(__file__).with_name("surroundings.py")
_HOOK_NAME = re.compile(r"hookfold-[0-9a-f]{12}")
#: With these, the hook's bash reads no start-up file, whose greeting would spoil the reply, and takes no options.
_PLAIN_SHELL = {"BASH_ENV": "", "SHLVL": "1", "SHELLOPTS": ""}
#: Stands for `_SHELLS_PID` until the rest of a command is escaped. No path holds it.
_PID = "\0"
#: Gemini CLI's pid, or nothing if another program runs the hook. Gemini CLI itself would expand a plain `$PPID`.
_SHELLS_PID = "${GEMINI_SESSION_ID:+${PPID%x}}"
_MANIFEST = {"name": EXTENSION, "version": "1.0.0", "description": "Sends events to your hookfold plugins"}
_SWITCH = ("hooksConfig", "enabled")
_OPEN_CHANNELS = [
    "compression and other side requests pass no hook, and get GEMINI.md and `!` commands' output unmasked",
    "commands that you type after `!`, and `!{...}` in custom commands, run unjudged",
    "no hook sees MCP servers' instructions or their tools' descriptions",
]


def _escaped(command: str) -> str:
    """Return a command whose quoted `$NAME` Gemini CLI leaves alone. It expands those even within quotes."""
    return command.replace("$", "$''")


class _GeminiHooks(CommandHookConnection):
    """What a user's settings and the system's have in common: the handlers, and the switches that stop them."""

    name = messages.NAME
    title = "Gemini CLI"
    TRIED_VERSION = "0.72.0"
    SWITCH_FILES = ("trustedFolders.json", "extensions")
    events = messages.EVENTS
    allows_comments = True
    _hook_name = ""

    def hook_name(self) -> str:
        """Return the name that hookfold's hooks have in the file, or else a new one."""
        if not self._hook_name:
            names = [str(entry.handler.get("name")) for entry in self.entries(self.read()) if entry.is_ours]
            self._hook_name = next(filter(_HOOK_NAME.fullmatch, names), f"hookfold-{secrets.token_hex(6)}")
        return self._hook_name

    def handler(self, kind: MessageKind) -> Json:
        handler = super().handler(kind)
        command = _escaped(handler["command"]).replace(_PID, _SHELLS_PID)
        timeout = TIMEOUT_SECONDS * 1000
        return {"name": self.hook_name(), **handler, "command": command, "timeout": timeout, "env": _PLAIN_SHELL}

    def gate_command(self, kind: MessageKind) -> str:
        """Have `surroundings.py` add to a prompt and a call. It adds only the pid to a call that names no plan."""
        if kind not in ("prompt", "before"):
            return super().gate_command(kind)
        argv = self.client_argv(self.name, "gate")
        command = f'{shlex.join([*argv[:3], str(_SURROUNDINGS), kind])} "{_PID}" {shlex.join(argv[3:])}'
        if kind == "prompt" or not (quick := self.quick_client_command()):
            return command
        return f"""{quick} '{{"pid": "'{_PID}'"}}' '.md"' {command}"""

    def _switched_off(self, cwd: Path, *, has_extension: bool) -> list[str]:
        """Return the switches that leave this folder with no way in."""
        switches = Switches(cwd)
        found = switches.against_hooks("hookfold" if self.is_outdated() else self.hook_name())
        cause = switches.against_settings(self.events, self.file)
        if cause and not has_extension:
            found.append(f"the hooks in {self.file} do not run, since {cause}; run `hookfold install {self.name}`")
        elif cause and (against_extension := switches.against_extension()):
            found.append(f"hookfold's hooks do not run, since {cause}, and {against_extension}; undo either")
        return found


class Gemini(_GeminiHooks):
    """Gemini CLI's folder for this user. A command makes one, and uses it for a moment."""

    def __init__(self) -> None:
        super().__init__(user_folder())
        self.file = self.folder / "settings.json"
        self._extension = self.folder / "extensions" / EXTENSION
        self._manifest = self._extension / "gemini-extension.json"
        self._hooks = self._extension / "hooks/hooks.json"

    def format_1(self) -> dict[str, Json]:
        def handler(is_gating: bool) -> Json:
            command = _escaped(format_1_command(self.name, is_gating=is_gating))
            return {"name": "hookfold", "type": "command", "command": command, "timeout": 600_000}

        gates = dict.fromkeys(("BeforeAgent", "BeforeTool", "AfterTool"), handler(is_gating=True))
        return gates | dict.fromkeys(("SessionStart", "AfterAgent", "SessionEnd"), handler(is_gating=False))

    def by_hand(self) -> str:
        return f"delete {self._extension}, and {super().by_hand()}"

    def _extension_files(self) -> Changes:
        hooks = {event: [{"hooks": [self.handler(kind)]}] for event, kind in self.events.items()}
        files = {self._hooks: {"hooks": hooks}, self._manifest: _MANIFEST}
        return {path: json.dumps(content, indent=2) + "\n" for path, content in files.items()}

    def _owns_extension(self) -> bool:
        is_described = _MANIFEST["description"] in (text_of(self._manifest) or "")
        return is_described or "service/client.py" in (text_of(self._hooks) or "")

    def has_sound_extension(self) -> bool:
        return not effective(self._extension_files())

    def installing(self) -> Changes:
        is_taken = self._manifest.exists() and str(self._manifest) not in self.before.absent
        if is_taken and not self._owns_extension():
            raise unusable(self._manifest, "it is another extension's; move that folder away")
        return super().installing() | self._extension_files()

    def uninstalling(self) -> Changes:
        changes = super().uninstalling()
        if self._owns_extension() or str(self._manifest) in self.before.absent:
            changes |= dict.fromkeys((self._manifest, self._hooks))
        return changes

    def problems(self, cwd: Path) -> list[str]:
        problems = super().problems(cwd)
        has_extension = self.has_sound_extension()
        if not (problems or has_extension or self.is_outdated()):
            problems.append(f"the extension in {self._extension} is missing or edited; {self.reinstall()}")
        return problems + self._switched_off(cwd, has_extension=has_extension)

    def warnings(self, cwd: Path) -> list[str]:
        switches = Switches(cwd)
        cause = switches.against_extension() if self.has_sound_extension() else "its extension is not installed"
        if not cause or switches.is_trusted is False:
            return list(_OPEN_CHANNELS)
        return [f"hookfold guards only the folders that you trust in Gemini CLI, since {cause}", *_OPEN_CHANNELS]


class SystemGemini(SystemConnection, _GeminiHooks):
    """Gemini CLI's system settings, which overrule a project's `hooksConfig.enabled`. A command makes one for a moment.

    There are no system extensions, so only a user's own `install` guards an untrusted folder.
    """

    def __init__(self) -> None:
        super().__init__(system_file().parent)
        self.file = self.folder / system_file().name

    def installing(self) -> Changes:
        document = self.with_ours()
        try:
            document.put(_SWITCH, True, self.before.replaced)
        except ValueError as error:
            raise unusable(self.file, error) from None
        return {self.file: document.text}

    def uninstalling(self) -> Changes:
        if not self.file.exists() or not (self.is_present() or self.is_recorded):
            return {}
        document = self.without_ours()
        document.take_back(_SWITCH, self.before.replaced)
        return {self.file: self.restored(self.file, document.text, is_empty=document.text.strip() == "{}")}

    def problems(self, cwd: Path) -> list[str]:
        problems = super().problems(cwd)
        if part := insecure_part(self.file):
            problems.append(f"Gemini CLI skips {self.file}; make {part} root's, and writable by root alone")
        return problems + self._switched_off(cwd, has_extension=Gemini().has_sound_extension())

    def warnings(self, cwd: Path) -> list[str]:
        if Gemini().has_sound_extension():
            return list(_OPEN_CHANNELS)
        return [
            "system hooks do not run in a folder that you do not trust; `hookfold install gemini` guards those too",
            *_OPEN_CHANNELS,
        ]


AGENT = Agent(messages, Gemini, GeminiSession, SystemGemini)
