"""The exceptions that the host raises. Core's own exceptions pass through as they are."""


class HookfoldError(Exception):
    """The base of hookfold's own errors."""


class LoadError(HookfoldError):
    """A plugin that may not be left out did not load, or its worker cannot start."""


class ConfigError(LoadError):
    """A configuration file, a manifest or an argument of `open_host` is wrong."""


class InvalidEvent(HookfoldError, ValueError):
    """An event's name is unknown, or its input or core's result is not what the event declares."""


class NoCore(HookfoldError):
    """The chain reached core, and none was given."""


class HookFailed(HookfoldError):
    """A closed hook failed, on an event that has no refusal to answer with."""


class HostClosed(HookfoldError, RuntimeError):
    """The `async with open_host(...)` block has ended."""


class NotAnAnswer(TypeError):
    """The embedder's `ask` returned text in place of a bool. Even "no" would count as true, so it is refused."""
