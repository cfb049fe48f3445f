"""Allowing once: the codes that come with refusals, and the calls that the person has allowed with them.

A refusal makes an *offer*, whose code goes to the person alone. Their prompt `allow CODE` turns it into a *grant*,
which the next call with the same tool, folder and input uses up. Both are kept only in memory, and for ten minutes.
"""

import hashlib
import json
import re
import secrets
import time
from typing import NamedTuple

from hookfold.host.agents.dialect import AgentMessage
from hookfold.host.base.tool_event import tool_arguments
from hookfold.host.base.values import LiftKey

VALID_SECONDS = 600.0
_MAX_OFFERS_PER_SESSION = 100
#: Without those that are easily misread. A code begins with a letter and has a digit, so it is never a word.
_LETTERS, _DIGITS = "abcdefghjkmnpqrstuvwxyz", "23456789"
_PROMPT = re.compile(r"allow\s+((?=[a-z]*\d)[a-z\d]{4,8})", re.IGNORECASE | re.ASCII)

#: The hooks that are lifted, each with the position of its call in the message. A patch is one call for each file.
Lifted = frozenset[tuple[int, LiftKey]]


class Permit(NamedTuple):
    """An offer or a grant."""

    #: Stands for the session, the folder, the tool and its input.
    call: bytes
    lifted: Lifted
    #: The call's command or path, masked.
    subject: str
    since: float

    @property
    def is_valid(self) -> bool:
        return time.time() - self.since <= VALID_SECONDS  # The monotonic clock stops while a laptop sleeps.


def code_in(prompt: str) -> str | None:
    """Return the code, if the prompt is `allow CODE` and nothing else."""
    found = _PROMPT.fullmatch(prompt.strip())
    return found and found[1].lower()


def _identity(message: AgentMessage) -> bytes:
    calls = [[e["tool"], {**tool_arguments(e), "description": None}] for e in message.calls]
    return hashlib.sha256(json.dumps([message.session, message.cwd, calls], sort_keys=True).encode()).digest()


def _new_code() -> str:
    rest = "".join(secrets.choice(_LETTERS + _DIGITS) for _ in range(4))
    return secrets.choice(_LETTERS) + secrets.choice(_DIGITS) + rest


class Approvals:
    """The offers and grants of every session. The message handler has one for the service's life.

    They outlast a session's end, since a headless run ends after each prompt and is resumed under the same id.
    """

    def __init__(self) -> None:
        #: By session and then by code, oldest first.
        self._offers: dict[str, dict[str, Permit]] = {}
        self._grants: dict[bytes, Permit] = {}

    def offer(self, message: AgentMessage, lifted: Lifted, subject: str) -> str:
        """Return the code that would lift these refusals of the message's call. A repeated call keeps its code."""
        self._forget_expired()
        offers = self._offers.setdefault(message.session, {})
        offer = Permit(_identity(message), lifted, subject, time.time())
        same = (code for code, earlier in offers.items() if (earlier.call, earlier.lifted) == (offer.call, lifted))
        code = next(same, None) or _new_code()
        offers.pop(code, None)
        offers[code] = offer
        if len(offers) > _MAX_OFFERS_PER_SESSION:
            del offers[next(iter(offers))]
        return code

    def offered(self, session: str, code: str) -> Permit | None:
        self._forget_expired()
        return self._offers.get(session, {}).get(code)

    def grant(self, session: str, code: str, offer: Permit) -> None:
        """Use a code up. What was already granted for the same call stays, so that several refusals can be lifted."""
        self._offers.get(session, {}).pop(code, None)
        earlier = self._grants.get(offer.call)
        lifted = offer.lifted | earlier.lifted if earlier else offer.lifted
        self._grants[offer.call] = offer._replace(lifted=lifted, since=time.time())

    def take(self, message: AgentMessage) -> Permit | None:
        """Remove and return the grant for the message's call, so that no twin of that call can use it too."""
        grant = self._grants.pop(_identity(message), None) if self._grants else None
        return grant if grant and grant.is_valid else None

    def put_back(self, grant: Permit) -> None:
        """Keep a grant whose call was refused after all, by another hook."""
        self._grants.setdefault(grant.call, grant)

    def _forget_expired(self) -> None:
        self._grants = {call: grant for call, grant in self._grants.items() if grant.is_valid}
        valid = {
            session: {code: offer for code, offer in offers.items() if offer.is_valid}
            for session, offers in self._offers.items()
        }
        self._offers = {session: offers for session, offers in valid.items() if offers}
