"""One run of one command hook: its turn, its process or request, its verdict, and its settle record."""

import os
import tempfile
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from time import perf_counter

import anyio

from hookfold.host.base.api_errors import ApiFailure, Hindered, is_shortage
from hookfold.host.base.children import Ran
from hookfold.host.base.errors import HostClosed
from hookfold.host.command_hooks.conditions import Met
from hookfold.host.command_hooks.environment import argv_of, environment_of, previewed
from hookfold.host.command_hooks.http import post
from hookfold.host.command_hooks.matching import Match
from hookfold.host.command_hooks.process import Flood, HookProcess
from hookfold.host.command_hooks.replies import CommandFailed, decide
from hookfold.host.dispatch.dispatch import Dispatch
from hookfold.protocol import verdict
from hookfold.protocol.catalogue import CATALOGUE
from hookfold.protocol.decisions import Decision, merge
from hookfold.protocol.verdict import Fail, FailureCause, FailureKind, Verdict

#: What a shell exits with when it cannot run a program, and when it cannot find one.
_CANNOT_START = (126, 127)


def _can_enter(folder: str) -> bool:
    return os.path.isdir(folder) and os.access(folder, os.X_OK)


class CommandRun:
    """One run of one command hook, with its settle record. It outlives its dispatch if the hook is async."""

    #: Set if it refused for want of a turn or a descriptor, and so without having given its verdict.
    hindrance: str | None = None

    def __init__(self, dispatch: Dispatch, match: Match, name: str) -> None:
        self._dispatch = dispatch
        self._services = dispatch.services
        self._command = match.command
        self._met = match.met
        self._name = name
        self._spec = CATALOGUE[f"classic.{name}"]
        self._began = perf_counter()
        self._process: HookProcess | None = None
        self._exits = ExitStack()

    @property
    def _gates(self) -> bool:
        return self._spec.refusal is not None and not self._command.is_async

    async def perform(self, stdin: bytes) -> Decision:
        """Run the hook and return its decision. What an async hook says is kept for its session's next event."""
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
        if notes and self._dispatch.request.charged_plugin is None:
            self._services.late_notes.append((self._dispatch.request.session, notes))
        return {}

    def note_skipped(self) -> None:
        why = "a plugin kept it from hearing the event"
        self._note(
            "bypass", f"{self._command.file.path.name} {self._spec.name} skipped: {why}", reason=why, command=True
        )

    def _note_not_started(self) -> None:
        """Behind a CLI, make the hook fail closed. Its program is missing or mistyped, so it was never in force."""
        if self._command.file.must_start:
            self._command = self._command._replace(is_closed=True)

    async def _go_on(self) -> None:
        """Wait, in a task of the host's, for a hook that has put itself in the background."""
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
        """Wait for a turn, since each hook takes descriptors. Those that nobody waits for have turns of their own."""
        services, wait_ms = self._services, self._dispatch.chain.limits.wait_ms
        is_background = self._command.is_async or self._dispatch.request.charged_plugin is not None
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
        """Start the hook, or go on waiting for it. Return None if it has put itself in the background."""
        command, services = self._command, self._services
        if command.fault is not None:
            raise CommandFailed(f"it cannot be run: {command.fault}")
        if self._process is None:
            session = self._dispatch.request.session or services.census.run
            environment = environment_of(command, self._name, services.cwd, services.data_dir, session)
            if command.url:
                return await post(command, environment, stdin)
            project = str(services.cwd)
            cwd = next(filter(_can_enter, (self._dispatch.request.cwd or project, project)), None)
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
            self.hindrance = reason
        return spec.refuse(reason) if refuses else {}

    def _settle(self, outcome: str, *, refused: bool = False, **fields: object) -> None:
        ms = round((perf_counter() - self._began) * 1000, 3)
        msg = f"command hook {self._command.file.path.name} classic.{self._name} settled in {ms:.1f}ms"
        times = {"self_ms": ms, "total_ms": ms, "budget_ms": self._command.timeout_ms}
        self._note("settle", msg, outcome=outcome, refused=refused, command=True, **times, **fields)

    def _note(self, kind: str, msg: str, **fields: object) -> None:
        dispatch, command = self._dispatch, self._command
        tool_use_id = dispatch.e.data.get("tool_use_id")
        (
            dispatch.request.charged_plugin.budget.census if dispatch.request.charged_plugin else self._services.census
        ).note(
            kind,
            msg,
            dispatch=dispatch.id,
            plugin=command.file.path.name,
            hook=command.label,
            tier="prepend" if command.file.is_managed else "core",
            event=f"classic.{self._name}",
            session=dispatch.request.session,
            tool_use_id=tool_use_id[:200] if isinstance(tool_use_id, str) else None,
            **fields,
        )
