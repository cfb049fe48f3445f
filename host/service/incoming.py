"""A message from a CLI, together with all that is needed to answer it."""

from typing import NamedTuple

from hookfold.host.agents.dialect import AgentMessage, Dialect
from hookfold.host.base.values import Json
from hookfold.host.service.sessions import Session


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

    def refusal(self, reason: str) -> Json:
        return self.dialect.refuse(self.payload, reason)
