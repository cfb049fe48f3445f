"""Reads the `hooks` of a `settings.json`. What cannot be honoured is reported by name."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, NamedTuple

import msgspec

from hookfold.host.base.errors import ConfigError
from hookfold.host.config.config import SettingsFile
from hookfold.host.config.manifest import convert, read_text
from hookfold.protocol.catalogue import CLASSIC_MATCHED_FIELDS
from hookfold.protocol.text import suggest

#: Each handler type, with the keys that it requires. Only `command` is run.
_HANDLER_TYPES = {
    "command": ("command",),
    "http": ("url",),
    "mcp_tool": ("server", "tool"),
    "prompt": ("prompt",),
    "agent": ("prompt",),
}
_MANAGED_ONLY = "allowManagedHooksOnly"
_RULE = re.compile(r"(?P<tool>[\w-]+)(\((?P<pattern>[^{\[]*)\))?")
_ALSO_COVERED = {"Edit": ("Write", "MultiEdit", "NotebookEdit"), "Read": ("Grep", "Glob")}
_PLAIN_NAMES = re.compile(r"[\w\s|,-]+")


class _Group(msgspec.Struct):
    hooks: list[dict[str, Any]]
    matcher: str | None = None


class _Handler(msgspec.Struct, rename={"is_async": "async", "on_failure": "onFailure", "condition": "if"}):
    type: str
    command: str = ""
    args: list[str] | None = None
    timeout: Annotated[float, msgspec.Meta(gt=0, le=1e9)] = 600
    is_async: bool = False
    on_failure: str | None = None
    condition: str | None = None
    shell: str | None = None


class Command(NamedTuple):
    """`args` is None for a shell command. `condition` is its `if`."""

    file: SettingsFile
    matcher: frozenset[str] | re.Pattern[str] | None
    command: str
    args: tuple[str, ...] | None
    timeout_ms: float
    is_async: bool
    is_closed: bool
    condition: str | None
    shell: str

    def matches(self, subject: str) -> bool:
        if isinstance(self.matcher, frozenset):
            return subject in self.matcher
        return self.matcher is None or self.matcher.search(subject) is not None

    def may_meet_condition(self, e: Mapping[str, Any]) -> bool:
        """Errs towards running: the tool is the one named, and each literal part of the pattern is in its input."""
        if self.condition is None or not (rule := _RULE.fullmatch(self.condition.strip())):
            return True
        tool, text = str(e.get("tool_name")), json.dumps(e.get("tool_input"), ensure_ascii=False, default=str)
        is_named = tool.startswith(rule["tool"]) or tool in _ALSO_COVERED.get(rule["tool"], ())
        return is_named and all(
            word in text for word in re.findall(r"[\w-]+", (rule["pattern"] or "").removeprefix("domain:"))
        )


class Commands(NamedTuple):
    """`by_event` keeps the order of the configuration."""

    by_event: dict[str, list[Command]]
    warnings: list[str]
    is_managed_only: bool = False

    def with_users_from(self, earlier: "Commands") -> "Commands":
        """These managed ones, and the user's as they were."""
        by_event = {event: list(commands) for event, commands in self.by_event.items()}
        for event, commands in () if self.is_managed_only else earlier.by_event.items():
            if users := [command for command in commands if not command.file.is_managed]:
                by_event.setdefault(event, []).extend(users)
        return self._replace(by_event=by_event)


def read_settings(files: Iterable[SettingsFile], *, managed_only: bool = False) -> Commands:
    """The managed files come first, since one of them may rule out the others."""
    commands = Commands({}, [], managed_only)
    for file in files:
        if commands.is_managed_only and not file.is_managed:
            commands.warnings.append(f"{file.path} is not read: the managed policy allows only its own command hooks")
            continue
        try:
            settings = json.loads(read_text(file.path, str(file.path)), object_pairs_hook=_without_repeats)
        except (ValueError, RecursionError) as error:
            raise ConfigError(f"{file.path}: it is not valid JSON: {error}") from None
        hooks = convert(settings, dict[str, Any], str(file.path)).get("hooks")
        if file.is_managed and convert(settings.get(_MANAGED_ONLY), bool | None, f"{file.path}: {_MANAGED_ONLY}"):  # type: ignore[arg-type]
            commands = commands._replace(is_managed_only=True)
        if misplaced := sorted(settings.keys() & CLASSIC_MATCHED_FIELDS):
            raise ConfigError(f'{file.path}: `{misplaced[0]}` must be inside "hooks": {{...}}')
        for event, groups in convert({} if hooks is None else hooks, dict[str, Any], f"{file.path}: hooks").items():
            where = f"{file.path}: hooks.{event}"
            if event not in CLASSIC_MATCHED_FIELDS:
                _leave_out(
                    commands,
                    file,
                    f"{where} is not run: there is no such event{suggest(event, CLASSIC_MATCHED_FIELDS)}",
                )
                continue
            for index, group in enumerate(convert(groups, list[dict[str, Any]], where)):
                _read_group(commands, file, event, group, f"{where}[{index}]")
    return commands


def _leave_out(commands: Commands, file: SettingsFile, why: str) -> None:
    if file.is_managed and file.is_closed:
        raise ConfigError(f"{why}; with fail = 'closed', a managed hook may not be left out")
    commands.warnings.append(why)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """With an event given twice, JSON would keep the second list of hooks and silently lose the first."""
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table and (key in ("hooks", _MANAGED_ONLY) or key in CLASSIC_MATCHED_FIELDS):
            raise ValueError(f"the key {key!r} is given twice; merge the two")
        table[key] = value
    return table


def _read_group(commands: Commands, file: SettingsFile, event: str, table: dict[str, Any], where: str) -> None:
    group = convert(table, _Group, where)
    matcher = _matcher(group.matcher, where)
    commands.warnings.extend(
        f"{where}: `{key}` is not supported, and is ignored" for key in table if key not in ("hooks", "matcher")
    )
    if matcher is not None and CLASSIC_MATCHED_FIELDS[event] is None:
        commands.warnings.append(f"{where}: `matcher` means nothing on {event}, and is ignored")
        matcher = None
    for index, fields in enumerate(group.hooks):
        place = f"{where}.hooks[{index}]"
        handler = convert(fields, _Handler, place)
        if handler.type not in _HANDLER_TYPES:
            raise ConfigError(f"{place}: there is no `type` {handler.type!r}{suggest(handler.type, _HANDLER_TYPES)}")
        for key in _HANDLER_TYPES[handler.type]:
            if not fields.get(key):
                raise ConfigError(f"{place}: a hook of type {handler.type} needs `{key}`")
        if handler.type != "command":
            _leave_out(commands, file, f"{place} is not run: the type `{handler.type}` is not supported")
            continue
        if handler.shell not in (None, "bash"):
            _leave_out(commands, file, f"{place} is not run: the `shell` {handler.shell!r} is not supported")
            continue
        ignored = [key for key in fields if key not in _Handler.__struct_encode_fields__]
        commands.warnings.extend(f"{place}: `{key}` is not supported, and is ignored" for key in ignored)
        if handler.condition is not None:
            commands.warnings.append(f"{place}: `if` is only roughly tested, so the hook cannot allow or rewrite")
        commands.by_event.setdefault(event, []).append(
            Command(
                file,
                matcher,
                handler.command,
                None if handler.args is None else tuple(handler.args),
                handler.timeout * 1000,
                handler.is_async,
                file.is_closed or handler.on_failure == "block",
                handler.condition,
                handler.shell or "/bin/sh",
            )
        )


def _matcher(text: str | None, where: str) -> frozenset[str] | re.Pattern[str] | None:
    if text is None or text.strip() in ("", "*"):
        return None
    if _PLAIN_NAMES.fullmatch(text):
        return frozenset(name.strip() for name in re.split("[|,]", text))
    try:
        return re.compile(text)
    except (re.error, RecursionError, OverflowError) as error:
        raise ConfigError(f"{where}: `matcher` is not a valid regex: {error}") from None
