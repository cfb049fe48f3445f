"""The event catalogue. `docs/reference/events.md` is generated from it."""

from typing import Any

from msgspec.structs import replace

from hookfold.protocol.events import EventSpec
from hookfold.protocol.shapes import ANY, BOOL, INT, MAP, SELF, STR, Shape, choice, list_of, record, union

_STRINGS = list_of(STR)
_PROVIDER = record(plugin=STR, tier=STR)
_DECISION = choice("allow", "ask", "deny")
_VALUE = record(value=ANY)
_MS = Shape("number", minimum=0, maximum=2**40)
_ID = union(STR, INT)
_BLOCKS = list_of(record(name=STR, text=STR))
_SECTION = record(id=STR, text=STR, scope=choice("shared", "session"))

# fmt: off
_ENGINE = [
    EventSpec("tool.call", record(tool=STR, tool_use_id_=STR, agent_id_=STR),
              record(result=ANY, context_=_STRINGS, is_error_=BOOL, messages_=_STRINGS, stop_=STR),
              ("tool", "tool_use_id", "agent_id"), "deny", True, runs_tool=True, guards_tool=True,
              hides_errors=True,
              about="A tool is called. Its arguments are flat fields; one whose name collides goes under `shadowed`."),
    EventSpec("tool.check", record(tool=STR, input=MAP, tool_use_id_=STR, agent_id_=STR, ceiling_=_DECISION),
              record(decision=_DECISION, reason_=STR, rule_=ANY),
              ("tool", "input", "tool_use_id", "agent_id", "ceiling"), "decision",
              decides=True, users_only_tighten=True, guards_tool=True, managed_decision_stands=True,
              ask_yields_to_denial=True,
              about="May the final call run? A `user` hook may only tighten the decision, unless it holds `approve`."),
    EventSpec("tool.describe", record(tool=STR, description=STR, provider_=_PROVIDER), record(description=STR),
              ("tool", "provider"), about="A tool's description is about to be shown to the model."),
    EventSpec("tool.list", MAP, record(value=list_of(record(name=STR, description=STR, provider_=_PROVIDER))),
              (), "deny", about="The tools on offer are listed."),
    EventSpec("tool.register", record(name=STR, description=STR, input_schema_=MAP, provider_=_PROVIDER), _VALUE,
              ("name", "provider"), "deny", True, stamps_provider=True,
              about="A tool is added. The host stamps `provider`."),
    EventSpec("prompt.submit", record(text=STR, context_=_STRINGS), record(text=STR, context_=_STRINGS), (), "drop",
              answer_is_screened=True, about="The user submits a prompt."),
    EventSpec("prompt.mention", record(mention=STR, path=STR), record(type=STR, context_=_STRINGS), (), "deny",
              about="An `@`-mention is read into the prompt. No `tool.call` guard sees this read."),
    EventSpec("prompt.section", record(name=STR, text=STR), record(text=STR), ("name",),
              about="One section of the system prompt is built."),
    EventSpec("prompt.compose", record(model_=STR), record(sections=list_of(_SECTION)), orders_sections=True,
              about="The system prompt is put together, shared sections first."),
    EventSpec("turn.step", record(model=STR, turn_id_=_ID, index_=INT, effort_=ANY), ANY,
              ("turn_id", "index"), side_effect=True, streams=True, about="The model is asked for one response."),
    EventSpec("turn.start", record(turn_id=_ID, agent_id_=STR, text=STR), MAP, ("turn_id", "agent_id"),
              yields_to_embedder=True, about="The agent begins work on a prompt."),
    EventSpec("turn.complete",
              record(turn_id=_ID, agent_id_=STR, answer=STR, reason=choice("answer", "aborted", "refusal", "error"),
                     duration_ms_=_MS, usage_=MAP),
              record(text_=STR), ("turn_id", "agent_id"), yields_to_embedder=True,
              about="A turn has ended. A `text` in the result is shown under the answer."),
    EventSpec("prompt.command", record(command=STR, args_=STR), record(text_=STR, context_=_STRINGS), ("command",),
              "deny", True, yields_to_embedder=True, about="A slash command is run."),
    EventSpec("prompt.context", record(blocks=_BLOCKS), record(blocks=_BLOCKS), yields_to_embedder=True,
              about="The blocks of context that open a conversation are put together, such as project instructions."),
    EventSpec("session.compact", record(trigger=STR, messages=list_of(ANY), instructions_=STR),
              record(messages=list_of(ANY)), ("trigger",), "skip", True, yields_to_embedder=True,
              about="The conversation is shortened. The result has the messages that are kept."),
    EventSpec("agent.spawn", record(prompt=STR, subagent_type_=STR, model_=STR, cwd_=STR, tool_use_id_=STR),
              record(agent_id_=STR, model_=STR), ("tool_use_id",), "deny", True, about="A subagent is started."),
    EventSpec("session.start", record(cwd_=STR), MAP, session="starts",
              about="A session begins. A plugin hears it again after its worker is replaced or it is reloaded."),
    EventSpec("session.end", record(reason_=STR), MAP, session="ends", about="A session ends."),
    EventSpec("session.append", record(content=ANY, role_=STR, uuid_=STR), record(content=ANY), ("role", "uuid"),
              side_effect=True, answer_is_screened=True, is_always_stored=True,
              about="A row is added to the transcript. It can be rewritten, but not refused or kept from core."),
    EventSpec("ui.render", record(component=STR, props=MAP),
              record(type=STR, props_=MAP, children_=list_of(union(STR, SELF))), ("component",),
              about="A component is drawn. An outer hook hides the inner tree unless it embeds it."),
    EventSpec("ui.message", record(text=STR), MAP, side_effect=True, about="A message is shown to the user."),
    EventSpec("settings.read", record(source_=STR, key_=STR), _VALUE, (), "deny", about="A setting is read."),
    EventSpec("plugin.register", record(name=STR, tier=STR, uses=MAP, permissions=MAP, version_=STR),
              record(allow=choice(True)), ("name", "tier", "version", "uses", "permissions"), "refuse", decides=True,
              about="A plugin asks to be admitted. None of its code has run; `uses` is its inventory."),
    EventSpec("engine.create", record(plugins=_STRINGS), record(nouns=_STRINGS), ("plugins",), shapes_load=True,
              about="The nouns of `api` are listed, at each load. A managed hook may withhold some."),
]
# fmt: on


def call_spec(name: str, parameters: Shape = MAP, *, side_effect: bool = True) -> EventSpec:
    """Return the event that an `api` call raises. The order of its fields is the order of the call's parameters."""
    return EventSpec(name, parameters, _VALUE, refusal="deny", side_effect=side_effect)


def _read(name: str, /, **parameters: Shape) -> EventSpec:
    return call_spec(name, record(**parameters), side_effect=False)


def _write(name: str, /, **parameters: Shape) -> EventSpec:
    return call_spec(name, record(**parameters))


def _with(*specs: EventSpec, **traits: Any) -> list[EventSpec]:
    return [replace(spec, **traits) for spec in specs]


def _table(noun: str) -> list[EventSpec]:
    """Return the calls of a key-value noun: `store` or `state`."""
    return [
        _read(f"{noun}.get", key=STR, default_=ANY),
        _write(f"{noun}.set", key=STR, value=ANY),
        _write(f"{noun}.delete", key=STR),
        _read(f"{noun}.keys"),
        _write(f"{noun}.incr", key=STR, by_=Shape("number")),
    ]


_CALLS = [
    *_with(
        _read("fs.read", path=STR, binary_=BOOL, errors_=choice("strict", "replace", "ignore", "backslashreplace")),
        _write("fs.write", path=STR, text=STR),
        _write("fs.append", path=STR, text=STR),
        _read("fs.list", path=STR),
        _read("fs.exists", path=STR),
        _read("fs.stat", path=STR),
        _read("hookfold.links", changes=list_of(ANY), listed=MAP, sought_=_STRINGS),
        is_private=True,
        pace="quick",
    ),
    *_with(
        _write("hookfold.keep", summary_=STR, paths_=list_of(ANY), anything_=BOOL),
        _write("hookfold.conclude"),
        _write("process.run", argv=_STRINGS, cwd_=STR, stdin_=STR, timeout_ms_=_MS),
        _write(
            "http.fetch",
            url=STR,
            method_=STR,
            headers_=Shape("map", items=STR),
            body_=union(STR, Shape("bytes")),
            timeout_ms_=_MS,
        ),
        is_private=True,
    ),
    *_with(
        _read("env.get", name=STR),
        _write("env.set", name=STR, value=STR),
        *_table("store"),
        *_table("state"),
        is_private=True,
        pace="quick",
    ),
    _read("clock.now"),
    *_with(_read("clock.sleep", ms=_MS), pace="wait"),
    *_with(_write("clock.after", ms=_MS), pace="quick", timer="once"),
    *_with(_write("clock.every", ms=_MS), pace="quick", timer="repeats"),
    *_with(
        _write("ui.toast", text=STR),
        _write("ui.log", text=STR),
        _write("ui.status", text_=STR),
        pace="quick",
        is_notice=True,
    ),
    _write("ui.ask", question=STR, options_=_STRINGS),
    _write("model.complete", prompt_=STR, model_=STR),
]

#: The events of command hooks, each with the input field that its matcher tests, if it has one.
CLASSIC_MATCHED_FIELDS: dict[str, str | None] = {
    name: field
    for field, names in {
        "tool_name": "PreToolUse PostToolUse PostToolUseFailure PermissionRequest PermissionDenied",
        "source": "SessionStart ConfigChange",
        "reason": "SessionEnd",
        "trigger": "Setup PreCompact PostCompact",
        "agent_type": "SubagentStart SubagentStop",
        "notification_type": "Notification",
        "command_name": "UserPromptExpansion",
        "load_reason": "InstructionsLoaded",
        "mcp_server_name": "Elicitation ElicitationResult",
        "error": "StopFailure",
        "file_path": "FileChanged",
        None: "UserPromptSubmit Stop PostToolBatch TeammateIdle TaskCreated TaskCompleted WorktreeCreate "
        "WorktreeRemove CwdChanged DirectoryAdded MessageDisplay",
    }.items()
    for name in names.split()
}
_CLASSIC_BLOCKING = (
    "PreToolUse PostToolUse PostToolUseFailure PostToolBatch PermissionRequest UserPromptSubmit UserPromptExpansion "
    "Stop SubagentStop TeammateIdle TaskCreated TaskCompleted ConfigChange PreCompact Elicitation ElicitationResult "
    "WorktreeCreate"
)
_CLASSIC = [
    EventSpec(
        f"classic.{name}",
        record(tool_name=STR, tool_input=MAP) if field == "tool_name" else MAP,
        record(
            decision_=_DECISION,
            reason_=STR,
            updated_input_=MAP,
            updated_output_=ANY,
            context_=_STRINGS,
            messages_=_STRINGS,
            stop_=STR,
        ),
        ("hook_event_name", "session_id", "tool_name", "tool_use_id"),
        "decision" if name in _CLASSIC_BLOCKING.split() else None,
        side_effect=True,
        decides=True,
        managed_decision_stands=True,
        refusal_prolongs=name in ("Stop", "SubagentStop", "TeammateIdle", "TaskCompleted"),
        command_event=name,
    )
    for name, field in CLASSIC_MATCHED_FIELDS.items()
]

CATALOGUE: dict[str, EventSpec] = {spec.name: spec for spec in (*_ENGINE, *_CALLS, *_CLASSIC)}

#: Calls that the embedder serves, and that need an `engine = [...]` grant.
ENGINE_CALLS = frozenset({"tool.call", "tool.list", "tool.register", "agent.spawn", "settings.read", "model.complete"})
API_CALLS = frozenset(spec.name for spec in _CALLS) | ENGINE_CALLS
#: The calls that take further fields besides their listed parameters.
OPEN_ENDED_CALLS = frozenset({"tool.call", "agent.spawn", "model.complete"})
#: The calls that take `json=` in place of their `body`. The worker turns the one into the other.
JSON_CALLS = frozenset({"http.fetch"})
API_NOUNS = frozenset(name.partition(".")[0] for name in API_CALLS)
#: The nouns that no plugin may provide.
RESERVED_NOUNS = frozenset(name.partition(".")[0] for name in CATALOGUE)
#: The events on which a call can be refused after the `tool.call` chain, and before the tool.
BEFORE_THE_TOOL = ("classic.PreToolUse", "tool.check")


def spec_of(name: str) -> EventSpec:
    """Return the event of this name. One that is not in the catalogue is taken for a call that a plugin provides."""
    return CATALOGUE.get(name) or call_spec(name)
