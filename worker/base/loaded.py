"""A plugin in this worker, as the fold sees it."""

from collections.abc import Callable
from typing import Any, Protocol

from hookfold.protocol.allowance import LogAllowance
from hookfold.protocol.messages import Log, Registration
from hookfold.protocol.text import clip
from hookfold.worker.base.port import Port

Function = Callable[..., Any]


class Registered(Protocol):
    """One of a plugin's hooks, as a plan needs it. `loader.Hook` implements this."""

    registration: Registration
    function: Function | None
    handler: Function | None


class LoadedPlugin:
    """What the fold needs of a plugin: its hooks, timers, builtins and log. `loader.Plugin` fills it in."""

    api: object

    def __init__(self, port: Port, plugin_id: int) -> None:
        self.port = port
        self.id = plugin_id
        self.builtins: dict[str, Any] = {}
        self.hooks: list[Registered] = []
        #: By each timer's id, its callback and whether it repeats.
        self.timers: dict[int, tuple[Function, bool]] = {}
        self.last_timer = 0
        self._allowance = LogAllowance(port.limits.log_kb)

    def log(self, text: str) -> None:
        """Send a line to the census, unless the plugin has used up its allowance."""
        if (line := self._allowance.admit(clip(text))) is not None:
            self.port.send(Log(self.id, line))
