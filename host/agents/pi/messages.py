"""The `Dialect` of pi, whose other end is hookfold's own `extension.js`.

An installed extension outlives an upgrade, so these messages are a stored format. Their `format` is 1.
"""

import contextlib
import json
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import msgspec

from hookfold.host.agents import mcp_names
from hookfold.host.agents.dialect import USUAL_EVENTS, AgentMessage, CallOutcome, MessageKind, add_usual_classic
from hookfold.host.agents.instructions import start_of
from hookfold.host.agents.pi.calls import arguments_to_run, common_calls
from hookfold.host.base.values import Json

NAME = "pi"
CAN_ASK = True
WRAPS_TOOL = False
RELAYS_TURNS = False
SHOWS_REFUSALS = True
RAISES = USUAL_EVENTS
TOOL_ALIASES: dict[str, Json] = {}

#: Why a session began, as command hooks know it.
_SOURCES = {"new": "clear", "resume": "resume", "fork": "resume", "reload": "resume"}
#: An MCP tool's name that was too long, or the same as another's.
_HASHED = re.compile(r"(.*)_[0-9a-f]{8}")


def parse(payload: Json) -> AgentMessage:
    if payload["format"] != 1:
        raise ValueError("the extension is from a later hookfold")
    kind = msgspec.convert(payload["kind"], MessageKind)
    message = AgentMessage(kind, payload["session_id"], payload["cwd"], payload["cwd"])
    message.text = payload.get("text") or ""
    message.texts = payload.get("texts") or []
    message.is_typed = bool(payload.get("is_typed"))
    message.is_error = bool(payload.get("is_error"))
    message.has_run = payload.get("has_run", True)
    message.can_ask = bool(payload.get("can_ask"))
    add_usual_classic(message, payload | {"source": _SOURCES.get(payload.get("source", ""))})
    if kind in ("before", "after"):
        message.calls = _calls(payload)
        message.keys = [payload["call"]]
        if payload["tool"].startswith("mcp__"):
            message.respelled = partial(_under_real_names, payload)
    return message


def _calls(payload: Json) -> list[Json]:
    return common_calls(payload["tool"], payload["input"], payload["cwd"], payload["home"], payload["call"])


def _under_real_names(payload: Json, mentioned: frozenset[str]) -> list[Json]:
    [call] = _calls(payload)
    names = mcp_names.real_names(payload["tool"], _mcp_servers(payload), mentioned, _is_hashed_form)
    return [call | {"tool": name} for name in names]


def _is_hashed_form(name: str, sent: str) -> bool:
    hashed = _HASHED.fullmatch(sent)
    return hashed is not None and mcp_names.with_underscores(name).startswith(hashed[1])


def _mcp_servers(payload: Json) -> Iterator[str]:
    """Yield the servers' names. The user's folder is the one that holds the session's file, if it has one."""
    parents = Path(payload.get("transcript_path") or "/").parents
    own = next((folder.parent for folder in parents if folder.name == "sessions"), Path(payload["home"], ".pi/agent"))
    for folder in (own, Path(payload["cwd"], ".pi")):
        with contextlib.suppress(ValueError, LookupError, TypeError):
            yield from json.loads(start_of(folder / "mcp.json"))["mcpServers"]


def refuse(payload: Json, reason: str) -> Json:
    return {"refuse": reason if reason.strip() else "(empty)"}


def keep_working(payload: Json, reason: str) -> Json:
    return refuse(payload, reason)


def submit(payload: Json, text: str, context: list[str]) -> Json:
    return {"text": text, "context": context}


def proceed(payload: Json, calls: list[Json], ask: str | None) -> tuple[Json, str]:
    """Tell the extension to run the call. `run` is null for the call as it came."""
    arguments = arguments_to_run(payload["tool"], calls)
    return {"run": None if arguments == payload["input"] else arguments, "ask": ask}, payload["call"]


def conclude(payload: Json, outcome: CallOutcome) -> Json:
    if payload["kind"] == "before":
        return refuse(payload, "\n\n".join([outcome.text, *outcome.context]))
    if outcome.run is not None:
        return {"context": outcome.context}
    return {"result": outcome.text or "(no output)", "is_error": outcome.is_error, "context": outcome.context}


def add_context(payload: Json, context: list[str]) -> Json:
    return {"context": context}


def show_texts(payload: Json, texts: list[str]) -> Json:
    return {"texts": texts}


def is_question(reply: Json) -> bool:
    return bool(reply.get("ask"))


def notify(reply: Json, notices: list[str]) -> Json:
    return {**reply, "notices": notices}
