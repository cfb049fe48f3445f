"""`plugin.toml`, and the reading that all of hookfold's TOML files share."""

import io
import json
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import msgspec.inspect

from hookfold.host.base.absence import why_unreadable
from hookfold.host.base.errors import ConfigError
from hookfold.protocol.catalogue import ENGINE_CALLS
from hookfold.protocol.text import suggest

T = TypeVar("T")

#: The version of `plugin.toml`, `hookfold.toml` and the managed file. A file with no `format` key has this one.
FORMAT = 1
MAX_FILE_BYTES = 1 << 20
#: The options that the host fills in, for a plugin that declares them as lists.
OWN_FILES = "hookfold_files"
LINKS = "hookfold_links"
RULES = "hookfold_rules"
UNDO_STORE = "hookfold_undo"

_OPTION_TYPES: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("string", "str"), (str,)),
    **dict.fromkeys(("integer", "int"), (int,)),
    **dict.fromkeys(("number", "float"), (int, float)),
    **dict.fromkeys(("boolean", "bool"), (bool,)),
    **dict.fromkeys(("list", "array"), (list, tuple)),
    **dict.fromkeys(("table", "map", "dict"), (dict,)),
}


class Table(msgspec.Struct, forbid_unknown_fields=True):
    """A table in which an unknown key is an error."""


class Permissions(Table):
    """A `[permissions]` table: what a plugin's `api` calls may reach, and which special powers it has."""

    read: list[str] = []
    write: list[str] = []
    run: list[str] = []
    hosts: list[str] = []
    env: list[str] = []
    engine: list[str] = []
    approve: bool = False
    intercept: bool = False

    def __post_init__(self) -> None:
        for call in self.engine:
            if call not in ENGINE_CALLS:
                raise ValueError(f"`engine` has no call {call!r}{suggest(call, ENGINE_CALLS)}")
        for host in self.hosts:
            if "/" in host:
                raise ValueError(f"`hosts` takes a host or host:port, not the URL {host!r}")

    def granted(self) -> dict[str, Any]:
        """Return the keys that grant something, with their values."""
        return {name: value for name, value in msgspec.structs.asdict(self).items() if value}


class Option(Table):
    """The declaration of one option in a manifest."""

    type: str | None = None
    default: Any = None
    required: bool = False
    description: str = ""

    def __post_init__(self) -> None:
        if self.type is not None and self.type not in _OPTION_TYPES:
            raise ValueError(f"there is no option type {self.type!r}{suggest(self.type, _OPTION_TYPES)}")
        if self.default is not None and not self.accepts(self.default):
            raise ValueError(f"the default {self.default!r} is not of type {self.type}")

    def accepts(self, value: object) -> bool:
        return self.type is None or type(value) in _OPTION_TYPES[self.type]


class Manifest(Table):
    """A plugin's `plugin.toml`. A plugin that has none gets these defaults."""

    format: int = FORMAT
    name: str | None = None
    version: str | None = None
    description: str = ""
    dependencies: list[str] = []
    options: dict[str, Option] = {}
    permissions: Permissions = msgspec.field(default_factory=Permissions)

    @property
    def filled_by_host(self) -> list[str]:
        """The options that the plugin declares and whose values the host supplies."""
        filled = (OWN_FILES, LINKS, RULES, UNDO_STORE)
        return [name for name in filled if name in self.options and self.options[name].accepts([])]

    def resolve_options(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Return the given options with the defaults added. Raise ConfigError with every problem.

        A plugin that declares no options takes whatever it is given.
        """
        problems = []
        given = {**given, **{name: [] for name in self.filled_by_host}}  # known only once every plugin has been read
        if not self.options:
            return given
        for key, value in given.items():
            if key not in self.options:
                problems.append(f"there is no option {key!r}{suggest(key, self.options)}")
            elif not self.options[key].accepts(value):
                problems.append(
                    f"the option {key!r} must be of type {self.options[key].type}, not {type(value).__name__}"
                )
        resolved = {key: option.default for key, option in self.options.items() if option.default is not None}
        resolved.update(given)
        for key, option in self.options.items():
            if option.required and key not in resolved:
                problems.append(f"the option {key!r} is required; set it under [plugin.{self.name}.options]")
        if problems:
            raise ConfigError("; ".join(problems))
        return resolved


def _config_error(where: str, problem: str) -> ConfigError:
    return ConfigError(f"{where}: {problem}" if where else problem)


def read_text(path: Path, where: str) -> str:
    """Return a configuration file's text. `where` names the file in errors, here and in the functions below."""
    return decoded(read_bytes(path, where), where)


def read_bytes(path: Path, where: str) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise _config_error(where, why_unreadable(path, error)) from None
    if len(data) > MAX_FILE_BYTES:
        raise _config_error(where, "it is over the limit of 1 MB for a configuration file")
    return data


def decoded(data: bytes, where: str) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
    except UnicodeError as error:
        raise _config_error(where, f"it is not UTF-8 text; save it as UTF-8 ({error})") from None


def parse_toml(data: bytes, kind: type[T], where: str) -> T:
    """Parse a TOML file's bytes into `kind`. A file of another `format` is refused before its keys are judged."""
    try:
        table = tomllib.loads(decoded(data, where))
    except (ValueError, RecursionError) as error:
        raise _config_error(where, f"it is not valid TOML: {error}") from None
    if table.get("format", FORMAT) != FORMAT:
        raise _config_error(where, f"it has format {table['format']!r}, and this hookfold reads format {FORMAT}")
    return convert(table, kind, where)


def convert(table: object, kind: type[T], where: str) -> T:
    """Check parsed TOML or JSON against `kind`. A ConfigError names the key, and what could stand there instead."""
    try:
        return msgspec.convert(table, kind)
    except msgspec.ValidationError as error:
        problem = re.sub(r"`\$\.?", "`", str(error)).replace("Object contains unknown field", "unknown key")
        info = msgspec.inspect.type_info(kind)
        if unknown := re.match("unknown key `(.*?)`", problem):
            problem += suggest(unknown[1], _keys(info))
        else:
            place = re.search(r" - at `\$([^`]*)`$", str(error))
            steps = re.findall(r"\[[^]]*\]|[^.[]+", place[1]) if place else []
            if choices := [json.dumps(choice) for choice in _choices(info, steps)]:
                *others, last = choices
                problem += f"; it is {', '.join(others)} or {last}" if others else f"; it is {last}"
        raise _config_error(where, problem) from None


def _choices(info: object, steps: list[str]) -> list[object]:
    """Return the values allowed at the end of a path of keys and `[index]` steps, if that key is a choice."""
    match info:
        case msgspec.inspect.UnionType():
            return [choice for option in info.types for choice in _choices(option, steps)]
        case msgspec.inspect.Metadata():
            return _choices(info.type, steps)
        case msgspec.inspect.LiteralType() if not steps:
            return list(info.values)
        case msgspec.inspect.StructType() if steps:
            fields = {field.encode_name: field.type for field in info.fields}
            return _choices(fields.get(steps[0]), steps[1:])
        case msgspec.inspect.DictType() if steps:
            return _choices(info.value_type, steps[1:])
        case msgspec.inspect.ListType() if steps:
            return _choices(info.item_type, steps[1:])
    return []


def _keys(info: object) -> set[str]:
    """Return the keys of a table, and of the tables within it."""
    match info:
        case msgspec.inspect.StructType():
            return {key for field in info.fields for key in (field.encode_name, *_keys(field.type))}
        case msgspec.inspect.DictType():
            return _keys(info.value_type)
        case msgspec.inspect.UnionType():
            return {key for option in info.types for key in _keys(option)}
    return set()
