"""Runs the command hooks that match an event, all at once, and gives each run its settle record."""

import os
import tempfile
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, nullcontext, suppress
from pathlib import Path
from time import perf_counter
from typing import Any

import anyio
import msgspec

from hookfold.host.base.api_errors import ApiFailure, Hindered, is_shortage
from hookfold.host.base.children import run_child
from hookfold.host.base.decision import Decision, is_final, merge, with_reason_of
from hookfold.host.base.errors import HostClosed
from hookfold.host.base.folders import as_text
from hookfold.host.base.values import Answer, Value
from hookfold.host.config.commands import Command
from hookfold.host.dispatch.dispatch import Dispatch
from hookfold.host.dispatch.state import checked_input
from hookfold.host.pool.services import Services
from hookfold.host.tools.decisions import CommandFailed, decide
from hookfold.host.tools.view import View
from hookfold.protocol import verdict
from hookfold.protocol.catalogue import CATALOGUE, CLASSIC_MATCHED_FIELDS
from hookfold.protocol.events import MANAGED
from hookfold.protocol.text import printable
from hookfold.protocol.verdict import Fail, FailureKind, Ground, Verdict


def stdin_object(
    services: Services, name: str, e: Mapping[str, Any], session: str | None, cwd: str | None
) -> Mapping[str, Any]:
    return {
        "session_id": session or services.census.run,
        "cwd": as_text(services.cwd),
        "transcript_path": "",
        "permission_mode": "default",
        **e,
        **({} if cwd is None else {"cwd": as_text(cwd)}),
        "hook_event_name": name,
    }


async def run_event(dispatch: Dispatch) -> Answer:
    """Managed commands run first, out of every plugin's reach. The others are the chain's core."""
    managed = await run_commands(dispatch, dispatch.e.data, View(), managed=True)
    if not is_final(managed):
        answer = await run_chain(dispatch, managed, View())
    elif managed.get("decision") == "deny":
        answer = dispatch.refuse_unheard("", "a managed command hook blocked it")
    else:
        answer = Answer(Value.of({}, 1))
    if managed and answer.value is not None:
        rewrites = {key: managed.get(key) for key in ("updated_input", "updated_output")}
        merged = merge([managed, answer.value.data, rewrites])
        if merged.get("decision") == "ask" == (own := merge([managed, dispatch.managed_decision])).get("decision"):
            merged = with_reason_of(merged, own)
        return Answer(Value.of(merged, dispatch.chain.limits.frame_bytes), None, answer.trace)
    return answer


async def run_chain(dispatch: Dispatch, managed: Decision, view: View) -> Answer:
    """Nobody after the managed commands sees an output that they replaced."""
    if managed.get("updated_output") is not None:
        e = {**dispatch.e.data, "tool_response": managed["updated_output"]}
        dispatch.e = checked_input(dispatch.chain, dispatch.spec, e)
    dispatch.core = dispatch.core or (lambda e: run_commands(dispatch, e, view, managed=False))
    return await dispatch.run()


async def run_commands(dispatch: Dispatch, e: Mapping[str, Any], view: View, *, managed: bool) -> Decision:
    name = e["hook_event_name"]
    if not managed and dispatch.origin.tier in MANAGED:
        return {}
    matches = _matching(dispatch.chain.commands.get(name, []), name, e, view, managed)
    if not (commands := [command for command, _ in matches]):
        return {}
    dispatch.services.require_open()
    stdins = {heard: msgspec.json.encode(view.shown(e, heard)) + b"\n" for heard in {heard for _, heard in matches}}
    decisions: list[Decision] = [{} for _ in commands]

    async def run_one(position: int) -> None:
        with suppress(HostClosed):  # raised below, outside the task group
            decision = await _Run(dispatch, commands[position], name).perform(stdins[matches[position][1]])
            if "updated_output" in decision:
                decision["updated_output"] = view.taken_back(decision["updated_output"], e.get("tool_response"))
            decisions[position] = {} if commands[position].is_async else decision

    async with anyio.create_task_group() as tasks:
        for position, command in enumerate(commands):
            if command.is_async:
                dispatch.services.spawn(run_one, position)
            else:
                tasks.start_soon(run_one, position)
    dispatch.services.require_open()
    for command, made in reversed([*zip(commands, decisions, strict=True)]):  # the first is the one that stands
        if is_final(made):
            dispatch.refused_within = command.file.path.name
        elif made.get("decision") == "ask":
            dispatch.asked_within = command.file.path.name
    files = [
        command.file.path.name for command, made in zip(commands, decisions, strict=True) if "updated_input" in made
    ]
    dispatch.rewritten_within = tuple(dict.fromkeys([*dispatch.rewritten_within, *files[-1:]]))
    rewriters = [_label(command) for command, made in zip(commands, decisions, strict=True) if "updated_input" in made]
    if len(rewriters) > 1:
        msg = f"{len(rewriters)} command hooks rewrote one {name} input, and the last stands: {'; '.join(rewriters)}"
        dispatch.services.census.note("warning", msg, dispatch=dispatch.id, event=f"classic.{name}")
    return merge(decisions)


def _matching(
    commands: list[Command], name: str, e: Mapping[str, Any], view: View, managed: bool
) -> list[tuple[Command, str]]:
    """Each with the name that it matched. A command that several files list runs once."""
    subject = str(e.get(CLASSIC_MATCHED_FIELDS[name] or "") or "")
    subject = os.path.basename(subject) if name == "FileChanged" else subject
    first_files: dict[object, object] = {}
    return [
        (command, heard)
        for command in commands
        if command.file.is_managed == managed
        for heard in [
            name
            for name in (subject, *view.aliases)
            if command.matches(name) and command.may_meet_condition({**e, "tool_name": name})
        ][:1]
        if first_files.setdefault(command[2:], command.file) == command.file
    ]


def _can_enter(folder: str) -> bool:
    return os.path.isdir(folder) and os.access(folder, os.X_OK)


def _label(command: Command) -> str:
    return printable(" ".join((command.command, *(command.args or ())))[:80])


class _Run:
    def __init__(self, dispatch: Dispatch, command: Command, name: str) -> None:
        self._services, self._dispatch, self._command, self._name = dispatch.services, dispatch, command, name
        self._spec = CATALOGUE[f"classic.{name}"]
        self._gates = self._spec.refusal is not None and not command.is_async
        self._began = perf_counter()

    async def perform(self, stdin: bytes) -> Decision:
        command = self._command
        try:
            async with self._turn():
                decision = await self._decision(stdin)
        except (CommandFailed, ApiFailure, OSError, ValueError) as error:
            ground = Ground.HINDERED if isinstance(error, Hindered) or is_shortage(error) else Ground.OWN_FAULT
            return self._fail(str(error), "timeout" if isinstance(error, TimeoutError) else "throw", ground)
        except BaseException:
            self._settle("rejected", reason="the dispatch was cancelled")
            raise
        if command.condition is not None:  # it was only roughly tested
            decision.pop("updated_input", None)
            if decision.get("decision") == "allow":
                del decision["decision"]
        self._settle("returned" if decision else "passed", refused=decision.get("decision") == "deny")
        return decision

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        """Each takes descriptors, so only so many run at once. Those that nobody waits for have turns of their own."""
        services, wait_ms = self._services, self._dispatch.chain.limits.wait_ms
        is_background = self._command.is_async or self._dispatch.payer is not None
        turns = services.background_commands if is_background else services.commands
        with anyio.move_on_after(wait_ms / 1000) as waiting:
            await turns.acquire()
        if waiting.cancelled_caught:
            raise Hindered(f"too many command hooks are running, and the limit wait_ms of {wait_ms:g}ms has passed")
        try:
            if not self._command.is_async:
                services.require_open()
            self._began = perf_counter()
            yield
        finally:
            turns.release()

    async def _decision(self, stdin: bytes) -> Decision:
        command, project = self._command, str(self._services.cwd)
        if command.args is None:
            argv = [command.shell, "-c", command.command]
        else:
            argv = [part.replace("${CLAUDE_PROJECT_DIR}", project) for part in (command.command, *command.args)]
        cwd = next(filter(_can_enter, (self._dispatch.cwd or project, project)), None)
        # A guard still runs if the project has been deleted, but in no folder that holds anything else.
        with nullcontext(cwd) if cwd else tempfile.TemporaryDirectory(prefix="hookfold-") as folder:
            ran = await run_child(
                argv,
                cwd=Path(folder),
                environment={**os.environ, "CLAUDE_PROJECT_DIR": project},
                stdin=stdin,
                timeout_ms=command.timeout_ms,
                max_bytes=self._dispatch.chain.limits.value_bytes // 4,
            )
        return decide(self._name, ran, blocks=self._gates)

    def _fail(self, why: str, kind: FailureKind, ground: Ground) -> Decision:
        spec, plugin = self._spec, self._command.file.path.name
        fail: Fail = "closed" if self._command.is_closed else None
        # One that cannot block has nobody to raise to either.
        stands = verdict.verdict(spec, fail, ground) if self._gates else Verdict.BENEATH
        outcome, refuses = verdict.outcome(stands, kind, called=False), stands is Verdict.REFUSE
        self._settle(outcome, refused=refuses, reason=why, failed_open=self._gates and not refuses)
        msg = f"hook failed: {plugin}: {why} ({spec.name}; {verdict.consequence(outcome, called=False, fail=fail)})"
        self._note("failure", msg, error=kind, outcome=outcome)
        reason = verdict.reason(f"a command hook in {plugin}", fail, why)
        if refuses and ground is Ground.HINDERED:
            self._dispatch.command_hindrance = reason
        return spec.refuse(reason) if refuses else {}

    def _settle(self, outcome: str, *, refused: bool = False, **fields: object) -> None:
        ms = round((perf_counter() - self._began) * 1000, 3)
        msg = f"command hook {self._command.file.path.name} classic.{self._name} settled in {ms:.1f}ms"
        times = {"self_ms": ms, "total_ms": ms, "budget_ms": self._command.timeout_ms}
        self._note("settle", msg, outcome=outcome, refused=refused, command=True, **times, **fields)

    def _note(self, kind: str, msg: str, **fields: object) -> None:
        dispatch, command = self._dispatch, self._command
        tool_use_id = dispatch.e.data.get("tool_use_id")
        (dispatch.payer.budget.census if dispatch.payer else self._services.census).note(
            kind,
            msg,
            dispatch=dispatch.id,
            plugin=command.file.path.name,
            hook=_label(command),
            tier="prepend" if command.file.is_managed else "core",
            event=f"classic.{self._name}",
            session=dispatch.session,
            tool_use_id=tool_use_id[:200] if isinstance(tool_use_id, str) else None,
            **fields,
        )
