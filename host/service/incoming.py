"""A message from a CLI, together with all that is needed to answer it."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from hookfold.host.agents import hook_shell
from hookfold.host.agents.dialect import AgentMessage, Dialect
from hookfold.host.base.values import Json
from hookfold.host.service.sessions import Session


class Stdout(NamedTuple):
    """The way by which one reply reaches the CLI. To ask about it costs the client a run of its shell."""

    #: Gives one of the answers of `agents/hook_shell.py`.
    state: Callable[[], Awaitable[str]]

    async def is_clean(self) -> bool:
        """Return whether a refusal goes by stdout, so that the CLI reads what stands beside it."""
        return await self.state() == hook_shell.CLEAN

    async def why_spoiled(self) -> str | None:
        """Return why the CLI would ignore any reply but a refusal, with the remedy, or None if it would not."""
        state = await self.state()
        if state in (hook_shell.CLEAN, hook_shell.QUIET):
            return None
        return (
            f"{state.partition(' ')[2]}, so the CLI would ignore hookfold's reply. Have the shell's start-up files "
            "(such as $BASH_ENV, .bashrc, .profile or .zshenv) print only when it is interactive"
        )


def is_refusal(reply: Json) -> bool:
    """Return whether the thin client takes this reply for a refusal, which holds whatever else is on stdout."""
    return reply.get("decision") in ("block", "deny")


class Incoming(NamedTuple):
    """One message that the service has received. It lasts until the reply is made."""

    dialect: Dialect
    #: As the CLI sent it. Only the dialect reads this.
    payload: Json
    #: As the dialect parsed it.
    message: AgentMessage
    #: In bytes, which count against the limit on parked calls.
    size: int
    session: Session
    stdout: Stdout

    def refusal(self, reason: str) -> Json:
        return self.dialect.refuse(self.payload, reason)
