"""What came of a call's tool, and how the census says so."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hookfold.host.base.tool_event import telling_argument, tool_arguments
from hookfold.host.census.masking import excerpt
from hookfold.host.census.records import CallVerdict

_MAX_ARGUMENTS_SHOWN = 10


@dataclass(slots=True)
class ToolRun:
    """What is known of one call's tool. The tool path fills it in, and behind a CLI so does the service."""

    #: Whether an agent CLI runs the tool. To reach core then means only that the call was let through.
    is_elsewhere: bool = False
    #: Whether the call is only another reading of one that has a record of its own.
    is_spare: bool = False
    #: Whether that CLI has said that the tool ran.
    has_run: bool = False
    #: Whether the person, or the agent's own rules, said no.
    was_declined: bool = False
    #: The call as it reached the tool.
    e: Mapping[str, Any] | None = None

    def verdict(self, *, has_reached_core: bool, is_cancelled: bool) -> CallVerdict:
        if self.has_run or (has_reached_core and not self.is_elsewhere):
            return "ran"
        if self.was_declined:
            return "declined"
        if has_reached_core:
            return "unknown"
        return "declined" if is_cancelled else "refused"


def summary_of(arguments: object) -> str | None:
    """Return a call's command or path, or else its simple arguments. The census masks and cuts it later."""
    if not isinstance(arguments, dict):
        return None
    if isinstance(telling := telling_argument(arguments), str):
        return excerpt("summary", telling)
    simple = {
        name: excerpt("summary", value) if isinstance(value, str) else value
        for name, value in list(tool_arguments(arguments).items())[:_MAX_ARGUMENTS_SHOWN]
        if isinstance(value, str | int | float)
    }
    return excerpt("summary", json.dumps(simple, ensure_ascii=False)) if simple else ""
