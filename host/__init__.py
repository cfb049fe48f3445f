"""The embedder's library. What is listed here is public; the modules beneath it are not, unless the docs name them.

The imports below are the one table of public names. Type checkers and editors read them as they stand. At run time they
are skipped, and `__getattr__` reads them from this file and makes each at its first use, so that pytest and the command
line import the runtime only if they need it.
"""

import functools
import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hookfold.host.base.errors import ConfigError as ConfigError
    from hookfold.host.base.errors import HookFailed as HookFailed
    from hookfold.host.base.errors import HookfoldError as HookfoldError
    from hookfold.host.base.errors import HostClosed as HostClosed
    from hookfold.host.base.errors import InvalidEvent as InvalidEvent
    from hookfold.host.base.errors import LoadError as LoadError
    from hookfold.host.base.errors import NoCore as NoCore
    from hookfold.host.base.tool_event import tool_arguments as tool_arguments
    from hookfold.host.base.tool_event import tool_event as tool_event
    from hookfold.host.base.values import Settled as Settled
    from hookfold.host.base.values import TraceEntry as TraceEntry
    from hookfold.host.config.events import Event as Event
    from hookfold.host.plugins.plugin import PluginInfo as PluginInfo
    from hookfold.host.runtime.host import Host as Host
    from hookfold.host.runtime.opening import open_host as open_host
    from hookfold.host.runtime.status import HookInFlight as HookInFlight
    from hookfold.host.runtime.status import Status as Status
    from hookfold.host.runtime.status import WorkerInfo as WorkerInfo
    from hookfold.host.runtime.stream import Stream as Stream
    from hookfold.protocol.limits import Limits as Limits
else:  # a type checker that saw `__getattr__` would accept any name

    @functools.cache
    def _homes() -> dict[str, str]:
        """Return each public name with the module that defines it."""
        import ast

        with open(__file__, encoding="utf-8") as source:  # pytest's loader has no `get_source`
            tree = ast.parse(source.read())
        table = next(node for node in tree.body if isinstance(node, ast.If))
        return {alias.name: statement.module for statement in table.body for alias in statement.names}

    def __getattr__(name: str) -> object:
        if name == "__all__":
            return sorted(_homes())
        if name not in _homes():
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = getattr(importlib.import_module(_homes()[name]), name)
        globals()[name] = value
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *_homes()})
