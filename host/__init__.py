"""The embedder's library. What is listed here is public; the modules beneath it are not, unless the docs name them."""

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
from hookfold.host.host import Host
from hookfold.host.opening import open_host
from hookfold.host.plugins.plugin import PluginInfo
from hookfold.host.status import HookInFlight, Status, WorkerInfo
from hookfold.host.stream import Stream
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
