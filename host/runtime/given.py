"""Checks of what `open_host` is given. Each raises a `ConfigError` that names the argument."""

import inspect
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

from hookfold.host.base.arguments import expect, expect_functions, expect_list, expect_map, expect_path
from hookfold.host.base.errors import ConfigError
from hookfold.host.base.startup import working_folder
from hookfold.host.config.data_folder import data_folder
from hookfold.host.config.events import catalogue_with
from hookfold.host.config.files import Isolation, StrPath, absolute, absolute_all
from hookfold.protocol.events import EventSpec
from hookfold.protocol.limits import Limits
from hookfold.protocol.text import suggest


def check_functions(**functions: object) -> None:
    expect_functions(ConfigError, **functions)
    if inspect.iscoroutinefunction(functions["on_census"]):
        raise ConfigError("on_census must be a plain function, since it is not awaited")


def check_settings(limits: object, isolation: object, fail: object, **flags: object) -> None:
    expect("limits", limits, Limits | None, "a hookfold.host.Limits", ConfigError)
    for name, flag in flags.items():
        expect(name, flag, bool | None, "True or False", ConfigError)
    if fail not in ("open", "closed"):
        raise ConfigError(f"fail must be 'open' or 'closed', not {fail!r}")
    if isolation is not None and isolation not in get_args(Isolation):
        raise ConfigError(f"isolation must be {' or '.join(map(repr, get_args(Isolation)))}, not {isolation!r}")


def plugin_settings(given: object) -> Mapping[str, Any]:
    return expect_map("plugin_settings", given, "tables, by plugin", ConfigError)


def tools(given: object) -> Mapping[str, Any]:
    return expect_map("tools", given, "tables, by tool", ConfigError)


def catalogue(events: object) -> Mapping[str, EventSpec]:
    return catalogue_with(expect_list("events", events, "hookfold.host.Event", ConfigError))


def data_dir(given: StrPath | None) -> Path:
    if (folder := path("data_dir", given)) is None:
        return absolute(data_folder())
    if os.path.isfile(folder):
        raise ConfigError(f"data_dir is not a folder: {folder}")
    return folder


def path(name: str, given: StrPath | None) -> Path | None:
    if given is None:
        return None
    expect_path(name, given, ConfigError)
    return absolute(given)


def paths(name: str, given: Sequence[StrPath] | StrPath) -> list[Path]:
    listed = [given] if isinstance(given, str | os.PathLike) else expect_list(name, given, "paths", ConfigError)
    for position, item in enumerate(listed):
        expect_path(f"{name}[{position}]", item, ConfigError)
    return absolute_all(listed)


def cores(given: object, events: Mapping[str, EventSpec]) -> Mapping[str, Any]:
    by_event = expect_map("cores", given, "functions, by event", ConfigError)
    for event, core in by_event.items():
        if event not in events:
            raise ConfigError(f"cores names no event {event!r}{suggest(event, events)}")
        expect_functions(ConfigError, **{f"cores[{event!r}]": core})
    return by_event


def passthrough(given: Any) -> tuple[type[BaseException], ...]:
    kinds = [given] if isinstance(given, type) else expect_list("passthrough", given, "exception classes", ConfigError)
    for kind in kinds:
        if not (isinstance(kind, type) and issubclass(kind, BaseException)):
            raise ConfigError(f"passthrough must be a list of exception classes, and {kind!r} is not one")
    return tuple(kinds)


def cwd(given: StrPath | None) -> Path:
    """Return the root. One that is given must exist; the process's own folder, the default, need not."""
    if (folder := path("cwd", given)) is None:
        return working_folder()
    if not os.path.isdir(folder):
        raise ConfigError(f"cwd is not a folder: {folder}")
    return Path(os.path.realpath(folder))
