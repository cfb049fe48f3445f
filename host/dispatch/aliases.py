"""A call of a tool that has other names (`config/aliases.py`), as each hook hears it.

Within the host the call keeps its own form: the census, the embedder's check and the tool never see an alias. Such a
tool has routes of its own, in which each hook is linked once for every form that it must hear. On the way into a
segment the event is turned into that segment's form, and whatever comes out is turned back. So the order of the tiers,
and every managed rule, holds as it does for any other call.
"""

import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from hookfold.host.base.tool_event import tool_arguments, tool_event
from hookfold.host.base.values import Answer, Refusal, Sink, TraceEntry, Value
from hookfold.host.config.aliases import Author, ToolAlias
from hookfold.host.pool.loaded import LoadedPlugin
from hookfold.protocol.events import EventSpec
from hookfold.protocol.matchers import Equal, matches, parts
from hookfold.protocol.messages import Registration

#: An alias, or None for the tool's own form.
Form = ToolAlias | None
_Beneath = Callable[[Value, Mapping[str, str], Sink | None, str], Awaitable[Answer]]
_Rename = Callable[[Mapping[str, Any]], dict[str, Any]]


def tool_field(spec: EventSpec) -> str | None:
    """Return the field in which this event names the tool that is called, if it can be about a call."""
    if spec.command_event:
        return "tool_name"
    return "tool" if spec.guards_tool else None


def forms_to_hear(
    aliases: Sequence[ToolAlias], takes: Callable[[str], bool], hooks_author: Author, *, may_want_own: bool
) -> list[Form]:
    """Return the forms in which one hook hears a call. `takes` is its matcher, on a tool's name.

    It hears every alias that it takes. It hears the tool's own form as well, unless one of those can stand in for it.
    """
    heard: list[Form] = [alias for alias in aliases if takes(alias.name)]
    is_replaced = not may_want_own and any(alias and alias.speaks_for(hooks_author) for alias in heard)
    if not heard or (takes(aliases[0].tool) and not is_replaced):
        return [None, *heard]
    return heard


def author_of(plugin: LoadedPlugin) -> Author:
    """Return whose hooks these are. A plugin that the managed file requires counts as managed, whoever lists it."""
    return "managed" if plugin.listed.is_sealed else plugin.listed.listing.author


def forms_for_hook(
    plugin: LoadedPlugin, hook: Registration, spec: EventSpec, aliases: Sequence[ToolAlias]
) -> list[Form]:
    if not aliases or (field := tool_field(spec)) is None:
        return [None]
    fields = hook.matcher.fields if hook.matcher else {}
    wanted = fields.get(field)
    if fields.keys() - {field} or (wanted and not all(isinstance(part, Equal) for part in parts(wanted))):
        may_want_own = True  # it tests an argument or a regex, so only its worker can tell which form it takes
    else:
        may_want_own = wanted is None and _tests_for(plugin, field, aliases)
    author = author_of(plugin)
    return forms_to_hear(aliases, lambda name: not wanted or matches(wanted, name), author, may_want_own=may_want_own)


def _tests_for(plugin: LoadedPlugin, field: str, aliases: Sequence[ToolAlias]) -> bool:
    """Return whether the plugin's code or options name the tool outside its matchers, as `e.tool == ...` does."""
    tool = aliases[0].tool
    if any(alias.name == tool for alias in aliases):
        return False
    text = "\n".join([*plugin.source.texts.values(), plugin.listed.options.decode(errors="replace")])
    name = "mcp__" if tool.startswith("mcp__") else rf"{re.escape(tool)}\b"  # those are often told by their prefix
    in_matchers = sum(
        isinstance(part, Equal) and part.value == tool
        for hook in plugin.hooks
        if hook.matcher and field in hook.matcher.fields
        for part in parts(hook.matcher.fields[field])
    )
    return len(re.findall(name, text)) > in_matchers


def shown(spec: EventSpec, alias: ToolAlias, e: Mapping[str, Any]) -> dict[str, Any]:
    return _converted(spec, e, alias.name, alias.shown)


def _converted(spec: EventSpec, e: Mapping[str, Any], name: str, rename: _Rename) -> dict[str, Any]:
    if spec.runs_tool:
        ids = {key: e[key] for key in ("tool_use_id", "agent_id") if key in e}
        return tool_event(name, rename(tool_arguments(e))) | ids
    tool, arguments = ("tool_name", "tool_input") if spec.command_event else ("tool", "input")
    return with_renamed({**e, tool: name}, arguments, rename)


def with_renamed(data: Mapping[str, Any], field: str, rename: _Rename) -> dict[str, Any]:
    """Rename the arguments that one field holds, if it holds any."""
    return {**data, field: rename(data[field])} if isinstance(data.get(field), Mapping) else dict(data)


class Translation:
    """Stands between one segment that hears an alias and the rest of its dispatch, for as long as that segment runs."""

    def __init__(self, spec: EventSpec, alias: ToolAlias, e: Value, max_bytes: int) -> None:
        self._spec = spec
        self._alias = alias
        self._max_bytes = max_bytes
        self._own = e
        #: The event as the segment gets it.
        self.e = Value.of(shown(spec, alias, e.data), max_bytes)
        #: By id, the trace entries from beneath the segment, which are in the tool's own form already.
        self._from_beneath: dict[int, TraceEntry] = {}

    def beneath(self, descend: _Beneath) -> _Beneath:
        """Wrap what the segment's `next` runs."""

        async def translated(e: Value, bypass: Mapping[str, str], sink: Sink | None, path: str) -> Answer:
            answer = await descend(self._event_taken_back(e), bypass, sink, path)
            self._from_beneath |= {id(entry): entry for entry in answer.trace}
            return Answer(self._result(answer.value, self._alias.shown), answer.error, answer.trace)

        return translated

    def answer_taken_back(self, answer: Answer) -> Answer:
        """Turn the segment's answer back, with its trace, so that no change of form is taken for a hook's rewrite."""
        for entry in answer.trace:
            if id(entry) not in self._from_beneath:
                entry._received = entry._received and self._event_taken_back(entry._received)
                entry._returned = self._result(entry._returned, self._alias.taken_back)
        return Answer(self._result(answer.value, self._alias.taken_back), answer.error, answer.trace)

    def _event_taken_back(self, e: Value) -> Value:
        if e is self.e:
            return self._own
        if not (e.is_sound() and isinstance(e.data, dict)):  # in a trace, a worker may have put anything
            return e
        return Value.of(_converted(self._spec, e.data, self._alias.tool, self._alias.taken_back), self._max_bytes)

    def _result(self, result: Value | None, rename: _Rename) -> Value | None:
        """Convert a result. Only that of a `classic.*` event can hold arguments, in `updated_input`."""
        if result is None or isinstance(result, Refusal) or not (self._spec.command_event and result.is_sound()):
            return result
        if not isinstance(result.data, dict) or "updated_input" not in result.data:
            return result
        return Value.of(with_renamed(result.data, "updated_input", rename), self._max_bytes)
