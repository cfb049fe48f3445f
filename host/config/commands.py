"""Reads the `hooks` of a `settings.json`, or of a Claude Code plugin. What cannot be honoured is reported by name.

A malformed entry in a managed file is an error. In a user's file it costs only that entry: it is left out with a
warning, and is listed in `missing_guards` if it could have refused something.
"""

import contextlib
import difflib
import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from hookfold.host.base.errors import ConfigError
from hookfold.host.config.config import SettingsFile
from hookfold.host.config.handlers import Command, Surroundings, Unsupported, ignored_keys, read_handler
from hookfold.host.config.manifest import convert, read_text
from hookfold.host.config.matchers import read_matcher
from hookfold.protocol.catalogue import CATALOGUE, CLASSIC_MATCHED_FIELDS
from hookfold.protocol.text import suggest

_MANAGED_ONLY, _DISABLED = "allowManagedHooksOnly", "disableAllHooks"
_LISTS = {"allowedHttpHookUrls": "urls", "httpHookAllowedEnvVars": "header_variables"}


class Commands(NamedTuple):
    """The command hooks of one load. Within each event, `by_event` keeps the order of the configuration."""

    by_event: dict[str, list[Command]]
    warnings: list[str]
    #: Those of the warnings that tell of a hook which could have refused, and is left out.
    missing_guards: list[str]
    is_managed_only: bool = False

    def with_users_from(self, earlier: "Commands") -> "Commands":
        """Return these commands with the user's from an earlier load added, unless the policy forbids."""
        by_event = {event: list(commands) for event, commands in self.by_event.items()}
        if not self.is_managed_only:
            for event, commands in earlier.by_event.items():
                if users := [command for command in commands if not command.file.is_managed]:
                    by_event.setdefault(event, []).extend(users)
        return self._replace(by_event=by_event)


def read_settings(files: Iterable[SettingsFile], *, managed_only: bool = False) -> Commands:
    """Read the command hooks of these files. The managed ones come first, since they may rule out the others."""
    files = list(files)
    commands = Commands({}, [], [])
    managed = [_SettingsReader.of(file, commands) for file in files if file.is_managed]
    ruled_out = [reader.flag(_MANAGED_ONLY) for reader in managed]
    is_off = _are_disabled(managed)
    commands = commands._replace(is_managed_only=managed_only or is_off or any(ruled_out))
    users = []
    for file in files:
        if file.is_managed:
            continue
        if commands.is_managed_only:
            commands.warnings.append(f"{file.path} is not read: the managed policy allows only its own command hooks")
        else:
            users.append(_SettingsReader.of(file, commands))
    # Nothing in a user's file reaches a managed hook, and where both set a variable the managed value stands.
    policy = _surroundings(managed, Surroundings())
    everyones = _surroundings(users, policy)
    if not is_off:
        for reader in managed:
            reader.read_hooks(policy)
    if not _are_disabled(users):
        for reader in users:
            reader.read_hooks(everyones._replace(env={**everyones.env, **policy.env}))
    return commands


def _are_disabled(readers: list["_SettingsReader"]) -> bool:
    """Return whether `disableAllHooks` is set in these files. The last that gives it, either way, decides."""
    for reader in reversed(readers):
        if (is_off := reader.flag(_DISABLED)) is not None:
            if is_off:
                whose = "no command hook" if reader.file.is_managed else "none of the user's command hooks"
                reader.commands.warnings.append(f"{reader.file.path}: `{_DISABLED}` is set, so {whose} will run")
            return is_off
    return False


def _surroundings(readers: list["_SettingsReader"], around: Surroundings) -> Surroundings:
    for reader in readers:
        around = reader.added_to(around)
    return around


def could_refuse(event: str, handler: object = None) -> bool:
    """Return whether a hook on this event could stop anything. An unknown event counts as the closest known one."""
    if isinstance(handler, dict) and handler.get("async") is True:
        return False
    if event not in CLASSIC_MATCHED_FIELDS:
        known = {name.lower(): name for name in CLASSIC_MATCHED_FIELDS}
        if not (meant := difflib.get_close_matches(event[:100].lower(), known, n=1)):
            return False
        event = known[meant[0]]
    spec = CATALOGUE[f"classic.{event}"]
    return spec.refusal is not None and not spec.refusal_prolongs


def _is_near_hooks(key: str) -> bool:
    return key != "hooks" and bool(difflib.get_close_matches(key[:100].lower(), ["hooks"], cutoff=0.8))


def _plugin_root(path: Path) -> Path | None:
    """Return the folder of the Claude Code plugin that this file belongs to, if it belongs to one."""
    path = path.absolute()
    if path.parts[-2:] == ("hooks", "hooks.json"):
        return path.parents[1]
    if "settings" in path.name:  # a plugin's own repository has settings too
        return None
    return next((folder for folder in path.parents[:2] if os.path.isfile(folder / ".claude-plugin/plugin.json")), None)


def _refuse_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Build a JSON object, and refuse a repeated key that would silently lose hooks or a policy."""
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table and (key in ("hooks", _MANAGED_ONLY) or key in CLASSIC_MATCHED_FIELDS):
            raise ValueError(f"the key {key!r} is given twice; merge the two")
        table[key] = value
    return table


@dataclass
class _SettingsReader:
    """One parsed settings file, which adds its handlers and warnings to the shared `commands`.

    `read_settings` makes one for each file. It first asks them all for the settings that apply across files, and then
    has each read its hooks.
    """

    file: SettingsFile
    commands: Commands
    settings: dict[str, Any]
    plugin_root: Path | None

    @classmethod
    def of(cls, file: SettingsFile, commands: Commands) -> "_SettingsReader":
        try:
            settings = json.loads(read_text(file.path, str(file.path)), object_pairs_hook=_refuse_repeated_keys)
        except (ValueError, RecursionError) as error:
            raise ConfigError(f"{file.path}: it is not valid JSON: {error}") from None
        return cls(file, commands, convert(settings, dict[str, Any], str(file.path)), _plugin_root(file.path))

    @contextlib.contextmanager
    def _entry(self, *, could_refuse: bool = False) -> Iterator[None]:
        """Read one entry within this block. A malformed one costs a user's file only itself."""
        try:
            yield
        except ConfigError as error:
            if self.file.is_managed:
                raise
            self._leave_out(f"{error}; it is left out", could_refuse=could_refuse)

    def _leave_out(self, why: str, *, could_refuse: bool) -> None:
        """Report a hook that will not run. In a managed file that fails closed, that is an error."""
        if self.file.is_managed and self.file.is_closed:
            raise ConfigError(f"{why}; with fail = 'closed', a managed hook may not be left out")
        self.commands.warnings.append(why)
        if could_refuse and self.file.fail != "open":
            self.commands.missing_guards.append(why)

    def _setting(self, key: str, kind: Any) -> Any:
        """Return a top-level setting. A plugin's file has no say in these, unless the policy lists it."""
        if self.settings.get(key) is not None and (self.plugin_root is None or self.file.is_managed):
            with self._entry():
                return convert(self.settings[key], kind, f"{self.file.path}: {key}")
        return None

    def flag(self, key: str) -> bool | None:
        flag: bool | None = self._setting(key, bool)
        return flag

    def added_to(self, around: Surroundings) -> Surroundings:
        """Return the surroundings with this file's `env` and its lists for `http` handlers added."""
        env = dict(around.env)
        for name, value in (self._setting("env", dict[str, Any]) or {}).items():
            with self._entry():
                text = value if isinstance(value, str) else json.dumps(value)
                if not isinstance(value, str | int | float) or not name or "=" in name or not _fits_env(name + text):
                    raise ConfigError(f"{self.file.path}: env: {name!r} cannot be an environment variable")
                env[name] = text
        lists: dict[str, Any] = {
            field: (*(getattr(around, field) or ()), *listed)
            for key, field in _LISTS.items()
            if (listed := self._setting(key, list[str])) is not None
        }
        return around._replace(env=env, **lists)

    def read_hooks(self, around: Surroundings) -> None:
        path = self.file.path
        hooks = self.settings.get("hooks")
        if hooks is None and (near := next((key for key in self.settings if _is_near_hooks(key)), None)):
            self._leave_out(f"{path}: `{near}` is not read; did you mean 'hooks'?", could_refuse=True)
        for event in sorted(self.settings.keys() & CLASSIC_MATCHED_FIELDS):
            misplaced = ConfigError(f'{path}: `{event}` must be inside "hooks": {{...}}')
            if not hooks:  # nothing else in the file would run, so the whole file is wrong
                raise misplaced
            with self._entry(could_refuse=could_refuse(event)):
                raise misplaced
        for event, groups in convert({} if hooks is None else hooks, dict[str, Any], f"{path}: hooks").items():
            where = f"{path}: hooks.{event}"
            if event not in CLASSIC_MATCHED_FIELDS:
                why = f"{where} is not run: there is no such event{suggest(event, CLASSIC_MATCHED_FIELDS)}"
                self._leave_out(why, could_refuse=could_refuse(event))
                continue
            with self._entry(could_refuse=could_refuse(event)):
                for index, group in enumerate(convert(groups, list[Any], where)):
                    with self._entry(could_refuse=could_refuse(event)):
                        self._read_group(event, group, around, f"{where}[{index}]")

    def _read_group(self, event: str, group: object, around: Surroundings, where: str) -> None:
        """Read one `matcher` and the handlers beneath it."""
        table = convert(group, dict[str, Any], where)
        warn = self.commands.warnings.append
        if not isinstance(table.get("hooks"), list):
            raise ConfigError(f"{where}: a group needs `hooks`, a list of handlers")
        text = table.get("matcher")
        if text is not None:
            text = convert(text, str, f"{where}: `matcher`")
        if CLASSIC_MATCHED_FIELDS[event] is None and text and text.strip() not in ("", "*"):
            warn(f"{where}: `matcher` means nothing on {event}, and is ignored")
            text = None
        try:
            blank = Command(self.file, read_matcher(text), plugin_root=self.plugin_root)
        except ValueError as error:
            raise ConfigError(f"{where}: {error}") from None
        for key in table:
            if key not in ("hooks", "matcher"):
                warn(f"{where}: `{key}` is not supported, and is ignored")
        for index, fields in enumerate(table["hooks"]):
            with self._entry(could_refuse=could_refuse(event, fields)):
                self._read_handler(blank, event, fields, around, f"{where}.hooks[{index}]")

    def _read_handler(self, blank: Command, event: str, fields: Any, around: Surroundings, where: str) -> None:
        warn = self.commands.warnings.append
        try:
            command = read_handler(blank, event, fields, around, where)
        except Unsupported as why:
            # That is no mistake, since the CLI may run it. So it stops calls only where the user asked for that.
            is_missed = self.file.is_closed and could_refuse(event, fields)
            self._leave_out(f"{where} is not run: {why}", could_refuse=is_missed)
            self._stand_in(blank, event, fields, str(why))
            return
        except ConfigError as error:
            self._stand_in(blank, event, fields, str(error))
            raise
        if command.condition is not None and CLASSIC_MATCHED_FIELDS[event] != "tool_name":
            why_not = f"{where} is not run: `if` never holds on {event}, which has no tool"
            self._leave_out(why_not, could_refuse=could_refuse(event, fields))
            return
        for key in ignored_keys(fields):
            warn(f"{where}: `{key}` is not supported, and is ignored")
        if self.plugin_root is None and "CLAUDE_PLUGIN_ROOT" in " ".join((command.command, *(command.args or ()))):
            warn(f"{where}: CLAUDE_PLUGIN_ROOT is set only for a plugin's hooks/hooks.json")
        self.commands.by_event.setdefault(event, []).append(command)

    def _stand_in(self, blank: Command, event: str, fields: object, why: str) -> None:
        """Add a handler that always fails, in place of one that cannot run and has `"onFailure": "block"`."""
        if isinstance(fields, dict) and fields.get("onFailure") == "block":
            rule = fields.get("if") if isinstance(fields.get("if"), str) else None
            if not rule or CLASSIC_MATCHED_FIELDS[event] == "tool_name":
                stand_in = blank._replace(is_closed=True, condition=rule or None, fault=why)
                self.commands.by_event.setdefault(event, []).append(stand_in)


def _fits_env(text: str) -> bool:
    try:
        return b"\0" not in text.encode()
    except UnicodeError:
        return False
