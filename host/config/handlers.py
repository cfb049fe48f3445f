"""One handler in a `settings.json`: what it says, and whether it can be run."""

import fnmatch
import itertools
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, NamedTuple
from urllib.parse import urlsplit

import msgspec

from hookfold.host.base.errors import ConfigError
from hookfold.host.config.config import SettingsFile
from hookfold.host.config.manifest import convert
from hookfold.host.config.matchers import Matcher
from hookfold.protocol.text import printable, suggest

#: Each handler type, with the keys that it requires.
_TYPES = {
    "command": ("command",),
    "http": ("url",),
    "mcp_tool": ("server", "tool"),
    "prompt": ("prompt",),
    "agent": ("prompt",),
}
_DEFAULT_SECONDS = {"SessionEnd": 1.5, "MessageDisplay": 10, "UserPromptSubmit": 30}
#: In a settings file these change nothing that a hook does.
_HARMLESS = ("statusMessage", "once")


class _HandlerFields(msgspec.Struct, rename="camel"):
    """A handler as it is written in the file."""

    type: str
    command: str = ""
    args: list[str] | None = None
    shell: str | None = None
    url: str = ""
    headers: dict[str, str] = {}
    allowed_env_vars: list[str] = []
    timeout: Annotated[float, msgspec.Meta(gt=0, le=1e9)] | None = None
    is_async: bool = msgspec.field(default=False, name="async")
    async_rewake: bool = False
    on_failure: str | None = None
    condition: str | None = msgspec.field(default=None, name="if")


class Surroundings(NamedTuple):
    """What the settings files say about all their handlers. A list that is None sets no limit."""

    env: Mapping[str, str] = {}
    urls: tuple[str, ...] | None = None
    header_variables: tuple[str, ...] | None = None


class Command(NamedTuple):
    """A handler that is ready to run, with all that its group and the settings files say about it.

    `args` is None for a shell command, and `url` is set for an `http` handler. `condition` is its `if`.
    """

    file: SettingsFile
    matcher: Matcher | None
    command: str = ""
    args: tuple[str, ...] | None = None
    timeout_ms: float = 0
    is_async: bool = False
    is_closed: bool = False
    condition: str | None = None
    shell: str = "/bin/sh"
    url: str = ""
    headers: tuple[tuple[str, str], ...] = ()
    header_variables: tuple[str, ...] = ()
    env: Mapping[str, str] = {}
    plugin_root: Path | None = None
    #: Why it cannot run, if it stands in for a guard that may not be passed over.
    fault: str | None = None

    def matches(self, subject: str) -> bool:
        return self.matcher is None or self.matcher.matches(subject)

    @property
    def text(self) -> str:
        """All that it runs."""
        if self.url:  # the rest of an address may hold a secret
            return f"POST {urlsplit(self.url).netloc.rpartition('@')[2]}"
        return self.command if self.args is None else shlex.join([self.command, *self.args])

    @property
    def label(self) -> str:
        """The start of its text, for records and notices. No word is cut, so that a secret can still be masked."""
        words = self.text.split()
        ends = itertools.accumulate(len(word) + 1 for word in words)
        return printable(" ".join(words[: max(1, sum(end <= 81 for end in ends))])) or "a handler that cannot run"

    def identity(self) -> object:
        """Return a key that is equal for two listings of one handler, which then runs only once."""
        request = self.url, self.headers, self.header_variables
        return self.command, self.args, self.shell, self.condition, self.plugin_root, self.fault, request


class Unsupported(Exception):
    """The handler is well formed, and cannot be run here."""


def read_handler(blank: Command, event: str, fields: object, around: Surroundings, where: str) -> Command:
    """Return `blank`, which has what the file and the group say, filled in from a handler's own fields.

    Raise ConfigError if the handler is malformed, and Unsupported if it is sound but cannot be run here.
    """
    handler = convert(fields, _HandlerFields, where)
    if handler.type not in _TYPES:
        raise ConfigError(f"{where}: there is no `type` {handler.type!r}{suggest(handler.type, _TYPES)}")
    for key in _TYPES[handler.type]:
        if not convert(fields, dict[str, Any], where).get(key):
            raise ConfigError(f"{where}: a hook of type {handler.type} needs `{key}`")
    common = blank._replace(
        timeout_ms=(handler.timeout or _DEFAULT_SECONDS.get(event, 600)) * 1000,
        is_closed=blank.file.is_closed or handler.on_failure == "block",
        condition=handler.condition or None,
        env=around.env,
    )
    if handler.type == "http":
        return _request(common, handler, around, where)
    if handler.type != "command":
        raise Unsupported(f"the type `{handler.type}` is not supported")
    if handler.args is None and handler.shell == "powershell":
        raise Unsupported(f"the `shell` {handler.shell!r} is not supported")
    if handler.args is None and handler.shell not in (None, "bash"):
        raise ConfigError(f"{where}: there is no `shell` {handler.shell!r}; give 'bash', or leave it out")
    if blank.plugin_root and any("${user_config." in part for part in (handler.command, *(handler.args or ()))):
        raise Unsupported("a plugin's `user_config` is not supported")
    return common._replace(
        command=handler.command,
        args=None if handler.args is None else tuple(handler.args),
        is_async=handler.is_async or handler.async_rewake,
        shell="bash" if handler.shell == "bash" else "/bin/sh",
    )


def ignored_keys(fields: Mapping[str, Any]) -> list[str]:
    """Return the keys of a handler that hookfold does not act on, and that deserve a warning."""
    return [key for key in fields if key not in (*_HandlerFields.__struct_encode_fields__, *_HARMLESS)]


def _request(common: Command, handler: _HandlerFields, around: Surroundings, where: str) -> Command:
    """Return an `http` handler, held to the URLs and the variables that the settings allow."""
    try:
        parts = urlsplit(handler.url)
        is_valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise ConfigError(f"{where}: `url` must be an http:// or https:// address")
    if around.urls is not None and not any(fits(handler.url, pattern) for pattern in around.urls):
        raise Unsupported("its `url` is not in `allowedHttpHookUrls`")
    allowed = handler.allowed_env_vars if around.header_variables is None else around.header_variables
    return common._replace(
        url=handler.url,
        headers=tuple(handler.headers.items()),
        header_variables=tuple(name for name in handler.allowed_env_vars if name in allowed),
    )


def fits(text: str, pattern: str) -> bool:
    """Return whether the text fits a pattern in which only `*` is special."""
    return fnmatch.fnmatchcase(text, pattern.replace("[", "[[]").replace("?", "[?]"))
