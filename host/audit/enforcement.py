"""Reports what a configuration enforces beside its plugins, and who could change the managed part."""

import os
import re
import shlex
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from hookfold.host.census.masking import masked, masked_data
from hookfold.host.config.commands import Commands, could_refuse
from hookfold.host.config.config import Config
from hookfold.host.config.handlers import Command
from hookfold.host.plugins.plugin import Plugin


def describe(config: Config, commands: Commands) -> dict[str, Any]:
    """Return the parts of the report that are about no one plugin, as `hookfold audit --json` prints them."""
    export = config.export
    return {
        "files": {
            "managed": config.managed_path and str(config.managed_path),
            "user": [str(path) for path in config.arguments.config],
            "project": config.project_path and str(config.project_path),
        },
        "managed_only": {
            "plugins": config.managed.plugins.managed_only,
            "command_hooks": config.managed.classic.managed_only,
        },
        "rules": [{"author": author, **_given(rule)} for author, rules in config.rules.items() for rule in rules],
        "tools": [
            {"tool": alias.tool, "as": alias.name, "author": alias.author}
            for aliases in config.tool_aliases.values()
            for alias in aliases
        ],
        "command_hooks": [_command_hook(event, one) for event, listed in commands.by_event.items() for one in listed],
        "census": {
            "paths": [settings.path for settings in config.census_files()],
            "contents": config.wants_contents(),
            "reasons": config.census.reasons,
            "summaries": config.census.summaries,
            "export": export
            and {
                "endpoint": export.endpoint and masked(export.endpoint),
                "headers": sorted(export.headers),
                "summaries": export.with_summaries,
                "managed": export.is_managed,
            },
        },
    }


def _given(rule: dict[str, Any]) -> dict[str, Any]:
    return {key: masked_data(value) for key, value in rule.items() if value}


def _command_hook(event: str, command: Command) -> dict[str, Any]:
    return {
        "event": event,
        "matcher": command.matcher and command.matcher.text,
        "if": command.condition and str(command.condition),
        "command": masked(command.text),
        "file": str(command.file.path),
        "managed": command.file.is_managed,
        "can_refuse": could_refuse(event) and not command.is_async,
        "fail": "closed" if command.is_closed else "open",
    }


def open_to_others(config: Config, plugins: Iterable[Plugin], commands: Commands) -> list[str]:
    """Return each way in which someone other than its owner, or root, could change the managed configuration."""
    if config.managed_path is None or not config.managed_path.is_file():
        return []
    owners = {0, config.managed_path.stat().st_uid}
    parts = [config.managed_path, *map(Path, config.managed.classic.settings)]
    for plugin in plugins:
        if plugin.listing.author == "managed" and not plugin.listing.is_shipped and plugin.pin is None:
            parts += [plugin.listing.path, *plugin.listing.path.rglob("*")]
    for command in (one for listed in commands.by_event.values() for one in listed if one.file.is_managed):
        parts += _programs(command)
    places = dict.fromkeys(place for part in parts for place in _way_to(part))
    return [fault for place in places if (fault := _fault(place, owners, is_part=place in parts))]


def _programs(command: Command) -> list[Path]:
    """Return the files that a command hook names and may run. One that it only writes to does not count."""
    text = re.sub(r">+\s*\S+", "", command.text)
    try:
        words = [part for word in shlex.split(text) for part in (word, *word.split())]  # also within `sh -c "..."`
    except ValueError:
        words = text.split()
    return [Path(word) for word in (word.rstrip(";") for word in words) if os.path.isabs(word) and os.path.isfile(word)]


def _way_to(path: Path) -> Iterator[Path]:
    """Yield a path and each folder above it, both as it is named and with its links followed."""
    for step in (path, *path.parents):
        real = Path(os.path.realpath(step))
        yield from (real, *real.parents)


def _fault(place: Path, owners: set[int], *, is_part: bool) -> str | None:
    try:
        found = place.stat()
    except OSError:  # If it is needed, the load says so.
        return None
    if found.st_uid not in owners:
        return f"{place} belongs to another user than the managed file does; give it to that file's owner"
    is_sticky = stat.S_ISDIR(found.st_mode) and found.st_mode & stat.S_ISVTX
    if found.st_mode & (stat.S_IWGRP | stat.S_IWOTH) and (is_part or not is_sticky):
        return f"others than its owner can write {place}; run: chmod go-w {shlex.quote(str(place))}"
    return None
