"""The `Connection` for a CLI that keeps command hooks in a JSON file of this form.

`{"hooks": {EVENT: [{"matcher": ..., "hooks": [HANDLER, ...]}, ...]}}`
"""

import re
import shlex
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from hookfold.host.agents.connection import EACH_USER, Changes, Connection, client_argv, text_of, unusable
from hookfold.host.agents.dialect import MessageKind
from hookfold.host.agents.json_text import JsonPath, JsonText
from hookfold.host.base.values import Json

#: How long the CLI is told to wait for a hook. The client gives up, and refuses, before this.
TIMEOUT_SECONDS = 600
#: The messages that are refused if hookfold cannot judge them.
GATING_KINDS = ("prompt", "before", "after", "text")
#: The client's `KEEP_WORKING`.
_KEEP_WORKING = 77
_OUR_COMMAND = re.compile(rf"service/client\.py.*(hookfold/service|{EACH_USER})", re.DOTALL)
_FORMAT_1_REFUSAL = (
    "hookfold is no longer where it was installed. Run hookfold install {} again, or take its hooks out of this CLI."
)


def format_1_command(cli: str, *, is_gating: bool) -> str:
    """Return the command that hookfold 0.2.0 would have written for this installation."""
    if not is_gating:
        return f"{shlex.join(client_argv(cli, 'tell'))} || true"
    refusal = shlex.join(["sh", "-c", f"echo {_FORMAT_1_REFUSAL.format(cli)} >&2; exit 2"])
    return f"{shlex.join(client_argv(cli, 'gate'))} || {refusal}"


class _MatcherGroup(msgspec.Struct):
    hooks: list[dict[str, Any]] = []


class HookEntry(NamedTuple):
    """One handler in the file, hookfold's or not, and its place there."""

    event: str
    group: int
    position: int
    handler: Json

    @property
    def path(self) -> JsonPath:
        return "hooks", self.event, self.group, "hooks", self.position

    @property
    def is_ours(self) -> bool:
        return _OUR_COMMAND.search(str(self.handler.get("command"))) is not None


class CommandHookConnection(Connection):
    """Gives each event one handler that runs the thin client. A command makes one, and uses it for a moment.

    A subclass sets the attributes below. It extends `handler` with the CLI's own fields, such as a timeout, and
    `problems` with the CLI's switches.
    """

    #: The events to hook, by the CLI's names for them.
    events: Mapping[str, MessageKind]
    #: Whether the CLI accepts comments in the file.
    allows_comments: bool
    #: The JSON file that holds the hooks. The subclass's `__init__` sets it.
    file: Path

    def format_1(self) -> dict[str, Json]:
        """Return the handler that hookfold 0.2.0 gave each event, if it knew this CLI. It must never change."""
        return {}

    def handler(self, kind: MessageKind) -> Json:
        """Return hookfold's handler for one kind of message.

        If the client cannot even start, a gating hook exits 2, which refuses. Any other succeeds, since to refuse the
        end of a turn would tell the agent to go on; it exits 2 only if the client says that a hook refused.
        """
        if kind in GATING_KINDS:
            return {"type": "command", "command": f"{self.gate_command(kind)} || {self._refusal()}"}
        argv = self.client_argv(self.name, "tell")
        if kind in ("turn_end", "classic"):
            script = f'"$@"; test $? -ne {_KEEP_WORKING}'
            return {"type": "command", "command": f"{shlex.join(['/bin/sh', '-c', script, 'sh', *argv])} || exit 2"}
        return {"type": "command", "command": f"{shlex.join(argv)} || true"}

    def gate_command(self, kind: MessageKind) -> str:
        """Return the command that has a message judged. Those that come with every call take the quick client."""
        command = shlex.join(self.client_argv(self.name, "gate"))
        quick = self.quick_client_command() if kind != "prompt" else ""
        return f"{quick} '' '' {command}" if quick else command

    def _refusal(self) -> str:
        """Return a command, for any shell, that exits 2.

        If hookfold is gone, it also says how to disconnect, since `hookfold uninstall` is then gone too.
        """
        gone = (
            f"hookfold has been moved or removed, so this is refused. If you still have it, {self.reinstall()}. "
            f"To disconnect it by hand, {self.by_hand()}."
        )
        python, _, _, client, _ = self.client_argv()
        script = 'test -x "$0" && test -f "$1" || { printf "%s" "$2"; printf "%s" "$2" >&2; }; exit 2'
        return shlex.join(["sh", "-c", script, python, client, gone])

    def by_hand(self) -> str:
        """Return how to disconnect without hookfold, as the end of a sentence."""
        return f"edit {self.file}: under `hooks`, delete each entry whose command names service/client.py"

    def _known_events(self) -> list[str]:
        """Return the events that hookfold hooks, and those that it once did."""
        return list(dict.fromkeys([*self.events, *self.format_1()]))

    def read(self) -> JsonText:
        """Parse the file, and check the shape of the events that hookfold uses. An absent or blank file is `{}`."""
        text = text_of(self.file) or ""
        try:
            document = JsonText(text if text.strip() else "{}\n", allows_comments=self.allows_comments)
            hooks = msgspec.convert(document.value, dict[str, Any]).get("hooks", {})
            for event in msgspec.convert(hooks, dict[str, Any]).keys() & self._known_events():
                msgspec.convert(hooks[event], list[_MatcherGroup])
        except (ValueError, RecursionError) as error:
            raise unusable(self.file, error) from None
        return document

    def entries(self, document: JsonText) -> Iterator[HookEntry]:
        """Yield every handler on the events that hookfold uses, in the order of `events`."""
        for event in self._known_events():
            for group, listed in enumerate(document.value.get("hooks", {}).get(event, ())):
                yield from (HookEntry(event, group, *found) for found in enumerate(listed.get("hooks", ())))

    def with_ours(self) -> JsonText:
        """Return the file with hookfold's handlers in it.

        Each is appended, or replaced where it stands, since a CLI may know a hook by its position.
        """
        document = self.read()
        text = text_of(self.file)
        if not self.is_present():
            self.before.present = ["hooks", *document.value["hooks"]] if "hooks" in document.value else []
            self.before.endings = {str(self.file): text} if text is not None and not text.strip() else {}
        else:  # The user may have a list of their own for an event that is hooked only now.
            hooked = {entry.event for entry in self.entries(document) if entry.is_ours}
            added = [event for event in document.value["hooks"] if event not in hooked]
            self.before.present = list(dict.fromkeys([*self.before.present, *added]))
        if "hooks" not in document.value:
            document.add((), "hooks", {})
        for event, kind in self.events.items():
            ours = [entry for entry in self.entries(document) if entry.event == event and entry.is_ours]
            if ours and ours[0].handler != self.handler(kind):
                document.replace(ours[0].path, self.handler(kind))
            elif not ours:
                if event not in document.value["hooks"]:
                    document.add(["hooks"], event, [])
                document.add(["hooks", event], None, {"hooks": [self.handler(kind)]})
        for entry in reversed(list(self.entries(document))):
            if entry.is_ours and entry.event not in self.events:
                document.remove(self._path_to_remove(entry, document.value["hooks"]))
        return document

    def without_ours(self) -> JsonText:
        """Return the file without hookfold's handlers. The last goes first, so that the others keep their places."""
        document = self.read()
        for entry in reversed([entry for entry in self.entries(document) if entry.is_ours]):
            document.remove(self._path_to_remove(entry, document.value["hooks"]))
        return document

    def _path_to_remove(self, entry: HookEntry, hooks: Json) -> JsonPath:
        """Return the outermost value that holds only this entry, short of any map or list that the user had before."""
        if len(hooks[entry.event][entry.group]["hooks"]) > 1:
            return entry.path
        if len(hooks[entry.event]) > 1 or entry.event in self.before.present:
            return "hooks", entry.event, entry.group
        if len(hooks) > 1 or "hooks" in self.before.present:
            return "hooks", entry.event
        return ("hooks",)

    def installing(self) -> Changes:
        return {self.file: self.with_ours().text}

    def uninstalling(self) -> Changes:
        if not self.is_present():
            return {}
        document = self.without_ours()
        return {self.file: self.restored(self.file, document.text, is_empty=document.text.strip() == "{}")}

    def is_present(self) -> bool:
        return any(entry.is_ours for entry in self.entries(self.read()))

    def _format_2(self) -> dict[str, Json]:
        return {event: self.handler(kind) for event, kind in self.events.items()}

    def _holds(self, handlers: dict[str, Json]) -> bool:
        """Return whether hookfold's handlers in the file are exactly these, one for each event."""
        ours = [entry for entry in self.entries(self.read()) if entry.is_ours]
        return len(ours) == len(handlers) and {entry.event: entry.handler for entry in ours} == handlers

    def is_outdated(self) -> bool:
        return bool(self.format_1()) and self._holds(self.format_1())

    def problems(self, cwd: Path) -> list[str]:
        document = self.read()
        ours = [entry for entry in self.entries(document) if entry.is_ours]
        if not (self._holds(self._format_2()) or self.is_outdated()):
            return [
                f"hookfold's hooks in {self.file} are missing, edited or another installation's; {self.reinstall()}"
            ]
        narrowed = [
            one.event
            for one in ours
            if document.value["hooks"][one.event][one.group].get("matcher", "") not in ("", "*")
        ]
        return [f"a matcher in {self.file} keeps some {event} events from hookfold; remove it" for event in narrowed]

    def probe(self, message: bytes) -> bytes:
        ours = [
            entry for entry in self.entries(self.read()) if entry.is_ours and self.events.get(entry.event) == "before"
        ]
        command = ours[0].handler["command"] if ours else self.handler("before")["command"]
        done = subprocess.run(["sh", "-c", command], input=message, capture_output=True, timeout=TIMEOUT_SECONDS)
        if done.returncode:
            raise OSError(done.stderr.decode(errors="replace").strip())
        return done.stdout
