"""A call of a tool that has other names (`config/aliases.py`), as each hook hears it.

Within the host the call keeps its own form: the census, the embedder's check and the tool never see an alias. Such a
tool has routes of its own. On the way into a segment the event is turned into that segment's form, and whatever comes
out is turned back. So the order of the tiers, and every managed rule, holds as it does for any other call.

A hook whose matcher takes several forms must wrap the call only once, and yet lose no chance to refuse it. So it is
linked in two ways. It *wraps* the first form, in order of preference, that it matches. Before that it *screens* the
others: its `next` gives a stand-in and runs nothing, and only a refusal or a question counts.
"""

import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from hookfold.host.base.tool_event import tool_arguments, tool_event
from hookfold.host.base.values import Answer, Refusal, Sink, TraceEntry, Value, failure_cause_of
from hookfold.host.config.aliases import Author, ToolAlias
from hookfold.host.config.files import RULES_PLUGIN
from hookfold.host.pool.loaded import LoadedPlugin
from hookfold.protocol.decisions import with_reason_of
from hookfold.protocol.events import EventSpec
from hookfold.protocol.matchers import Equal, matches, parts
from hookfold.protocol.messages import Registration
from hookfold.protocol.verdict import FailureCause

#: An alias, or None for the tool's own form.
Form = ToolAlias | None
_Beneath = Callable[[Value, Mapping[str, str], Sink | None, str], Awaitable[Answer]]
_Rename = Callable[[Mapping[str, Any]], dict[str, Any]]


def tool_field(spec: EventSpec) -> str | None:
    """Return the field in which this event names the tool that is called, if it can be about a call."""
    if spec.command_event:
        return "tool_name"
    return "tool" if spec.guards_tool else None


class Hearing(NamedTuple):
    """One of the links that a hook has in a route."""

    alias: Form = None
    is_screening: bool = False
    #: How many of the links that follow are this hook's, in forms that it does not wrap once it has wrapped this one.
    fallbacks: int = 0
    #: Whether the hook has other links here. If so, each is a segment by itself.
    is_one_of_several: bool = False


def forms_to_hear(
    aliases: Sequence[ToolAlias], takes: Callable[[str], bool], hooks_author: Author, *, names_own: bool
) -> tuple[list[Form], list[Form]]:
    """Return the forms that a hook's matcher takes, the preferred one first; and those of them that it must judge.

    `takes` is its matcher, on a tool's name. `names_own` says that it seems to be written for the tool's own form.
    """
    taken = [alias for alias in aliases if takes(alias.name)]
    if not taken or not takes(aliases[0].tool):
        forms: list[Form] = [*taken] or [None]
        return forms, forms
    if names_own or not taken[0].speaks_for(hooks_author):
        return [None, *taken], [None, *taken]
    return [*taken, None], [*taken] if taken[0].is_authoritative else [*taken, None]


def author_of(plugin: LoadedPlugin) -> Author:
    """Return whose hooks these are. A plugin that the managed file requires counts as managed, whoever lists it."""
    return "managed" if plugin.listed.is_sealed else plugin.listed.listing.author


def hearings(plugin: LoadedPlugin, hook: Registration, spec: EventSpec, aliases: Sequence[ToolAlias]) -> list[Hearing]:
    """Return a hook's links in the route of a tool with these aliases, outermost first."""
    if not aliases or (field := tool_field(spec)) is None:
        return [Hearing()]
    wanted = hook.matcher.fields.get(field) if hook.matcher else None
    forms, judged = forms_to_hear(
        aliases,
        lambda name: not wanted or matches(wanted, name),  # a regex takes any name here, and its worker decides
        author_of(plugin),
        names_own=_tests_for(plugin, field, aliases),
    )
    screened = judged[1:] if spec.refusal and not plugin.is_shadow else []
    return [
        *(Hearing(form, is_screening=True, is_one_of_several=True) for form in screened),
        *(Hearing(form, False, len(forms) - 1 - at, len(forms) > 1) for at, form in enumerate(forms)),
    ]


def _tests_for(plugin: LoadedPlugin, field: str, aliases: Sequence[ToolAlias]) -> bool:
    """Return whether the plugin's code or options single the tool out beyond its matchers.

    That is by its name, as `e.tool == ...` does, or by an argument that only its own form has, as `"cmd" in e` does.
    """
    tool = aliases[0].tool
    if any(alias.name == tool for alias in aliases):
        return False
    if plugin.listed.listing.path == RULES_PLUGIN:  # A rule may name it by a glob.
        return True
    text = "\n".join([*plugin.source.texts.values(), plugin.listed.options.decode(errors="replace")])
    renamed = [] if plugin.listed.listing.is_shipped else [own for alias in aliases for own in alias.only_own_fields]
    if any(re.search(_asks_for(own), text) for own in renamed):
        return True
    name = "mcp__" if tool.startswith("mcp__") else rf"{re.escape(tool)}\b"  # those are often told by their prefix
    in_matchers = sum(
        isinstance(part, Equal) and part.value == tool
        for hook in plugin.hooks
        if hook.matcher and field in hook.matcher.fields
        for part in parts(hook.matcher.fields[field])
    )
    return len(re.findall(name, text)) > in_matchers


def _asks_for(argument: str) -> str:
    """Return a regex for source that asks whether an event has this argument."""
    quoted = rf"""["']{re.escape(argument)}["']"""
    return rf"{quoted}\s+(?:not\s+)?in\b|\.get\(\s*{quoted}"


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


class Screen:
    """What lies beneath a link that only screens a form, and the reading of that link's answer."""

    def __init__(self, spec: EventSpec, max_bytes: int) -> None:
        self._spec = spec
        self._max_bytes = max_bytes
        no_objection = {} if spec.command_event else {"decision": "allow"}
        self._stand_in = Value.of({"result": ""} if spec.runs_tool else no_objection, max_bytes)
        self._has_passed = False

    async def beneath(self, e: Value, bypass: Mapping[str, str], sink: Sink | None, path: str) -> Answer:
        self._has_passed = True
        return Answer(self._stand_in)

    def objection(self, answer: Answer) -> Literal["refuses", "asks"] | None:
        if answer.value is None:
            return "refuses"
        if self._has_passed and failure_cause_of(answer.value) is FailureCause.OWN_FAULT:
            return None  # it passed the call on, and then failed on the stand-in
        if self._spec.refusal_in(answer.value.data) is not None:
            return "refuses"
        return "asks" if self._spec.refusal == "decision" and answer.value.data.get("decision") == "ask" else None

    def with_question(self, question: Answer, beneath: Answer) -> Answer:
        """Add the screening link's question to what the rest of the chain answered, unless that is stricter."""
        assert question.value is not None
        if beneath.value is None or self._spec.refusal_in(beneath.value.data) is not None:
            return beneath
        asked = with_reason_of({**beneath.value.data, "decision": "ask"}, question.value.data)
        return Answer(Value.of(asked, self._max_bytes), None, question.trace + beneath.trace)
