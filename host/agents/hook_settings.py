"""hookfold's entries among a CLI's command hooks. Codex and Gemini CLI keep them in the same form."""

import re
import shlex
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from hookfold.host.agents.connection import Changes, Connection, client_argv, text_of, unusable
from hookfold.host.agents.dialect import Json, MessageKind
from hookfold.host.agents.json_text import JsonText

#: The client gives up, and refuses, before this.
TIMEOUT_SECONDS = 600
_OUR_COMMAND = re.compile(r"service/client\.py.*hookfold/service", re.DOTALL)
_MISSING_CLIENT = (
    "hookfold is no longer where it was installed. Run hookfold install {} again, or take its hooks out of this CLI."
)


class _MatcherGroup(msgspec.Struct):
    hooks: list[dict[str, Any]] = []


class HookEntry(NamedTuple):
    event: str
    group: int
    position: int
    handler: Json

    @property
    def route(self) -> tuple[str | int, ...]:
        return "hooks", self.event, self.group, "hooks", self.position

    @property
    def is_ours(self) -> bool:
        return _OUR_COMMAND.search(str(self.handler.get("command"))) is not None


class CommandHookConnection(Connection):
    events: Mapping[str, MessageKind]
    allows_comments: bool
    file: Path

    def handler(self, kind: MessageKind) -> Json:
        """If the client cannot even start, what gates is refused; but a refused `Stop` would mean "go on"."""
        if kind not in ("prompt", "before", "after"):
            return {"type": "command", "command": f"{shlex.join(client_argv(self.name, 'tell'))} || true"}
        refusal = shlex.join(["sh", "-c", f"echo {_MISSING_CLIENT.format(self.name)} >&2; exit 2"])
        return {"type": "command", "command": f"{shlex.join(client_argv(self.name, 'gate'))} || {refusal}"}

    def read(self) -> JsonText:
        text = text_of(self.file) or ""
        try:
            document = JsonText(text if text.strip() else "{}\n", allows_comments=self.allows_comments)
            hooks = msgspec.convert(document.value, dict[str, Any]).get("hooks", {})
            for event in self.events.keys() & msgspec.convert(hooks, dict[str, Any]):
                msgspec.convert(hooks[event], list[_MatcherGroup])
        except (ValueError, RecursionError) as error:
            raise unusable(self.file, error) from None
        return document

    def entries(self, document: JsonText) -> Iterator[HookEntry]:
        for event in self.events:
            for group, listed in enumerate(document.value.get("hooks", {}).get(event, ())):
                yield from (HookEntry(event, group, *found) for found in enumerate(listed.get("hooks", ())))

    def with_ours(self) -> JsonText:
        """Appended, or replaced where they stand, since Codex knows a hook by its position."""
        document, text = self.read(), text_of(self.file)
        if not self.is_present():
            self.before.present = ["hooks", *document.value["hooks"]] if "hooks" in document.value else []
            self.before.endings = {str(self.file): text} if text is not None and not text.strip() else {}
        if "hooks" not in document.value:
            document.add((), "hooks", {})
        for event, kind in self.events.items():
            ours = [entry for entry in self.entries(document) if entry.event == event and entry.is_ours]
            if ours and ours[0].handler != self.handler(kind):
                document.replace(ours[0].route, self.handler(kind))
            elif not ours:
                if event not in document.value["hooks"]:
                    document.add(["hooks"], event, [])
                document.add(["hooks", event], None, {"hooks": [self.handler(kind)]})
        return document

    def without_ours(self) -> JsonText:
        document = self.read()
        for entry in reversed([entry for entry in self.entries(document) if entry.is_ours]):
            hooks = document.value["hooks"]
            if len(hooks[entry.event][entry.group]["hooks"]) > 1:
                depth = 5
            elif len(hooks[entry.event]) > 1 or entry.event in self.before.present:
                depth = 3
            else:
                depth = 2 if len(hooks) > 1 or "hooks" in self.before.present else 1
            document.remove(entry.route[:depth])
        return document

    def installing(self) -> Changes:
        return {self.file: self.with_ours().text}

    def uninstalling(self) -> Changes:
        if not self.is_present():
            return {}
        document = self.without_ours()
        return {self.file: self.restored(self.file, document.text, is_empty=document.text.strip() == "{}")}

    def is_present(self) -> bool:
        return any(entry.is_ours for entry in self.entries(self.read()))

    def problems(self) -> list[str]:
        document = self.read()
        ours = [entry for entry in self.entries(document) if entry.is_ours]
        found = [(entry.event, entry.handler) for entry in ours]
        if found != [(event, self.handler(kind)) for event, kind in self.events.items()]:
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
        ours = [entry for entry in self.entries(self.read()) if entry.is_ours and self.events[entry.event] == "before"]
        command = ours[0].handler["command"] if ours else self.handler("before")["command"]
        done = subprocess.run(["sh", "-c", command], input=message, capture_output=True, timeout=TIMEOUT_SECONDS)
        if done.returncode:
            raise OSError(done.stderr.decode(errors="replace").strip())
        return done.stdout
