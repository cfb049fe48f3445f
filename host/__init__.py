"""The embedder's library. What is listed here is public; the modules beneath it are not, unless the docs name them."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hookfold.host.base.errors import (
        ConfigError,
        HookFailed,
        HookfoldError,
        HostClosed,
        InvalidEvent,
        LoadError,
        NoCore,
    )
    from hookfold.host.base.tool_event import tool_arguments, tool_event
    from hookfold.host.base.values import Settled, TraceEntry
    from hookfold.host.config.events import Event
    from hookfold.host.plugins.plugin import PluginInfo
    from hookfold.host.runtime.host import Host
    from hookfold.host.runtime.opening import open_host
    from hookfold.host.runtime.status import HookInFlight, Status, WorkerInfo
    from hookfold.host.runtime.stream import Stream
    from hookfold.protocol.limits import Limits

__all__ = [
    "ConfigError",
    "Event",
    "HookFailed",
    "HookInFlight",
    "HookfoldError",
    "Host",
    "HostClosed",
    "InvalidEvent",
    "Limits",
    "LoadError",
    "NoCore",
    "PluginInfo",
    "Settled",
    "Status",
    "Stream",
    "TraceEntry",
    "WorkerInfo",
    "open_host",
    "tool_arguments",
    "tool_event",
]

_NAMES = {
    "hookfold.host.base.errors": "ConfigError HookFailed HookfoldError HostClosed InvalidEvent LoadError NoCore",
    "hookfold.host.base.tool_event": "tool_arguments tool_event",
    "hookfold.host.base.values": "Settled TraceEntry",
    "hookfold.host.config.events": "Event",
    "hookfold.host.plugins.plugin": "PluginInfo",
    "hookfold.host.runtime.host": "Host",
    "hookfold.host.runtime.opening": "open_host",
    "hookfold.host.runtime.status": "HookInFlight Status WorkerInfo",
    "hookfold.host.runtime.stream": "Stream",
    "hookfold.protocol.limits": "Limits",
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names.split()}

if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> object:
        """At first use, so that pytest and the command line import the runtime only if they need it."""
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module(_HOMES[name]), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
