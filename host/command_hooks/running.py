"""Runs the command hooks that match an event, all at once, and gives each run its settle record."""

import os
import tempfile
from collections.abc import AsyncIterator, Mapping
from contextlib import ExitStack, asynccontextmanager, suppress
from time import perf_counter
from typing import Any

import anyio
import msgspec

from hookfold.host.base.api_errors import ApiFailure, Hindered, is_shortage
from hookfold.host.base.children import Ran
from hookfold.host.base.errors import HostClosed
from hookfold.host.base.folders import as_text
from hookfold.host.base.values import Answer, Value
from hookfold.host.command_hooks.conditions import Met
from hookfold.host.command_hooks.environment import argv_of, environment_of, previewed
from hookfold.host.command_hooks.http import post
from hookfold.host.command_hooks.matching import Match, matching
from hookfold.host.command_hooks.process import Flood, HookProcess
from hookfold.host.command_hooks.replies import CommandFailed, decide
from hookfold.host.command_hooks.view import View
from hookfold.host.dispatch.dispatch import Dispatch
from hookfold.host.dispatch.state import checked_input
from hookfold.host.pool.services import Services
from hookfold.protocol import verdict
from hookfold.protocol.catalogue import CATALOGUE
from hookfold.protocol.decisions import Decision, is_final, merge, with_reason_of
from hookfold.protocol.events import MANAGED
from hookfold.protocol.verdict import Fail, FailureCause, FailureKind, Verdict

#: What a shell exits with when it cannot run a program, and when it cannot find one.
_CANNOT_START = (126, 127)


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


def late_notes(dispatch: Dispatch) -> Decision:
    """What async hooks have said in this session since it was last asked. A plugin's own call does not take it."""
    waiting = dispatch.services.late_notes
    if not waiting or dispatch.charged_plugin is not None:
        return {}
    own = [entry for entry in waiting if entry[0] == dispatch.session]
    for entry in own:
        waiting.remove(entry)
    return merge(notes for _, notes in own)


async def run_commands(dispatch: Dispatch, e: Mapping[str, Any], view: View, *, managed: bool) -> Decision:
    name, root = e["hook_event_name"], str(dispatch.services.cwd)
    if not managed and dispatch.origin.tier in MANAGED:
        return {}
    late = late_notes(dispatch) if name == "UserPromptSubmit" and not managed else {}
    listed = [command for command in dispatch.chain.commands.get(name, ()) if command.file.is_managed == managed]
    if not listed or not (matches := await matching(listed, e, view.aliases, dispatch.cwd or root, root)):
        return late
    dispatch.services.require_open()
    commands, names = [match.command for match in matches], {match.heard for match in matches}
    stdins = {heard: msgspec.json.encode(view.shown(e, heard)) + b"\n" for heard in names}
    decisions: list[Decision] = [{} for _ in commands]

    async def run_one(position: int) -> None:
        with suppress(HostClosed):  # raised below, outside the task group
            decision = await _Run(dispatch, matches[position], name).perform(stdins[matches[position].heard])
            if "updated_output" in decision:
                decision["updated_output"] = view.taken_back(decision["updated_output"], e.get("tool_response"))
            decisions[position] = decision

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
    for command, made in zip(commands, decisions, strict=True):
        if "updated_output" in made:
            dispatch.result_rewritten_within = (command.file.path.name,)
    rewriters = [command.label for command, made in zip(commands, decisions, strict=True) if "updated_input" in made]
    if len(rewriters) > 1:
        msg = f"{len(rewriters)} command hooks rewrote one {name} input, and the last stands: {'; '.join(rewriters)}"
        dispatch.services.census.note("warning", msg, dispatch=dispatch.id, event=f"classic.{name}")
    return merge([late, *decisions])


def _can_enter(folder: str) -> bool:
    return os.path.isdir(folder) and os.access(folder, os.X_OK)


class _Run:
    def __init__(self, dispatch: Dispatch, match: Match, name: str) -> None:
        self._services, self._dispatch, self._command, self._name = dispatch.services, dispatch, match.command, name
        self._spec, self._met = CATALOGUE[f"classic.{name}"], match.met
        self._began = perf_counter()
        self._process: HookProcess | None = None
        self._exits = ExitStack()

    @property
    def _gates(self) -> bool:
        return self._spec.refusal is not None and not self._command.is_async

    async def perform(self, stdin: bytes) -> Decision:
        try:
            async with self._turn():
                with self._exits:
                    if (ran := await self._ran(stdin)) is None:
                        held = self._exits.pop_all()
        except Flood as error:  # a refusal may be in there
            self._command = self._command._replace(is_closed=True)
            return self._fail(str(error), "throw", FailureCause.OWN_FAULT)
        except (CommandFailed, ApiFailure, OSError, ValueError) as error:
            if isinstance(error, FileNotFoundError | PermissionError):
                self._note_not_started()
            failure_cause = (
                FailureCause.HINDERED if isinstance(error, Hindered) or is_shortage(error) else FailureCause.OWN_FAULT
            )
            return self._fail(str(error), "timeout" if isinstance(error, TimeoutError) else "throw", failure_cause)
        except BaseException:
            self._settle("rejected", reason="the dispatch was cancelled")
            raise
        if ran is None:
            self._command, self._exits = self._command._replace(is_async=True), held
            if self._services.is_closed():
                held.close()
            else:
                self._services.spawn(self._go_on)
            return {}
        decision = self._conclude(ran)
        if not self._command.is_async:
            return decision
        notes: Decision = {key: decision[key] for key in ("context", "messages") if key in decision}
        if notes and self._dispatch.charged_plugin is None:
            self._services.late_notes.append((self._dispatch.session, notes))
        return {}

    def _note_not_started(self) -> None:
        """Its program is missing or mistyped, so it was never in force. Behind a CLI, that refuses."""
        if self._command.file.must_start:
            self._command = self._command._replace(is_closed=True)

    async def _go_on(self) -> None:
        with self._exits, suppress(HostClosed):
            await self.perform(b"")

    def _conclude(self, ran: Ran) -> Decision:
        max_bytes = self._dispatch.chain.limits.value_bytes
        decision, fault = decide(self._name, ran, blocks=self._gates, max_bytes=max_bytes)
        if self._met is Met.MAYBE and decision.get("decision") == "allow":
            decision = {key: value for key, value in decision.items() if key not in ("decision", "reason")}
        if "context" in decision:
            decision["context"] = [previewed(text, self._services.data_dir) for text in decision["context"]]
        if fault is not None:
            if ran.exit_code in _CANNOT_START:
                self._note_not_started()
            return merge([decision, self._fail(fault, "throw", FailureCause.OWN_FAULT)])
        self._settle("returned" if decision else "passed", refused=decision.get("decision") == "deny")
        return decision

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        """Each takes descriptors, so only so many run at once. Those that nobody waits for have turns of their own."""
        services, wait_ms = self._services, self._dispatch.chain.limits.wait_ms
        is_background = self._command.is_async or self._dispatch.charged_plugin is not None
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

    async def _ran(self, stdin: bytes) -> Ran | None:
        """None if the hook has put itself in the background."""
        command, services = self._command, self._services
        if command.fault is not None:
            raise CommandFailed(f"it cannot be run: {command.fault}")
        if self._process is None:
            session = self._dispatch.session or services.census.run
            environment = environment_of(command, self._name, services.cwd, services.data_dir, session)
            if command.url:
                return await post(command, environment, stdin)
            project = str(services.cwd)
            cwd = next(filter(_can_enter, (self._dispatch.cwd or project, project)), None)
            # A guard still runs if the project has been deleted, but in no folder that holds anything else.
            cwd = cwd or self._exits.enter_context(tempfile.TemporaryDirectory(prefix="hookfold-"))
            self._process = HookProcess(argv_of(command, environment), cwd, environment, stdin)
            self._exits.callback(self._process.close)
        return await self._process.finish(command.timeout_ms)

    def _fail(self, why: str, kind: FailureKind, failure_cause: FailureCause) -> Decision:
        spec, plugin = self._spec, self._command.file.path.name
        fail: Fail = "closed" if self._command.is_closed else None
        # One that cannot block has nobody to raise to either.
        stands = verdict.verdict(spec, fail, failure_cause) if self._gates else Verdict.BENEATH
        outcome, refuses = verdict.outcome(stands, kind, called=False), stands is Verdict.REFUSE
        self._settle(outcome, refused=refuses, reason=why, failed_open=self._gates and not refuses)
        msg = f"hook failed: {plugin}: {why} ({spec.name}; {verdict.consequence(outcome, called=False, fail=fail)})"
        self._note("failure", msg, error=kind, outcome=outcome)
        reason = verdict.reason(f"a command hook in {plugin}", fail, why)
        if refuses and failure_cause is FailureCause.HINDERED:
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
        (dispatch.charged_plugin.budget.census if dispatch.charged_plugin else self._services.census).note(
            kind,
            msg,
            dispatch=dispatch.id,
            plugin=command.file.path.name,
            hook=command.label,
            tier="prepend" if command.file.is_managed else "core",
            event=f"classic.{self._name}",
            session=dispatch.session,
            tool_use_id=tool_use_id[:200] if isinstance(tool_use_id, str) else None,
            **fields,
        )
