"""Puts text that is on its way to the model through `session.append`, where `secrets` masks it.

That is the text of a `text` message, and whatever hooks themselves say: context, the reasons for refusals, and the
commands in notices. A hook above `secrets`, or a command hook, would otherwise speak past it. Only `secrets` and
managed plugins hear these words, so that no plugin can rewrite another's. Text that cannot be judged is replaced by a
line that says so.
"""

import hashlib
from typing import NamedTuple

import anyio.to_thread

from hookfold.host.agents import notices
from hookfold.host.agents.dialect import Unable, as_text
from hookfold.host.base.errors import HookfoldError
from hookfold.host.dispatch.authors import result_rewriters, rewriters
from hookfold.host.dispatch.request import Audience
from hookfold.host.runtime.host import Host, internals_of
from hookfold.host.service.incoming import Incoming
from hookfold.protocol.limits import MB

_MAX_REMEMBERED = 50_000
_MAX_REMEMBERED_CHARACTERS = 16 * MB


class Judged(NamedTuple):
    """What the model may read of one text, and who changed it. `failure` is why it is withheld, if it is."""

    text: str
    changed_by: list[str]
    failure: str | None = None


def withheld(cause: str) -> str:
    """Return what the model reads in place of a text that could not be judged."""
    return f"[hookfold: this text is withheld, since {cause}]"


class TextJudge:
    """Judges the texts of one project, which owns it. It remembers its answers for as long as the chain is the same."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._chain: object = None
        #: By a digest of the session and the text, least recently used first. None stands for the text itself.
        self._answers: dict[bytes, str | None] = {}
        self._characters = 0

    async def from_hooks(self, incoming: Incoming, texts: list[str]) -> list[str]:
        """Return what the model may read of these words of hooks'."""
        return [(await self.masked(incoming, text)).text for text in texts]

    async def masked(self, incoming: Incoming, text: str) -> Judged:
        """Put one text to `secrets` and the managed plugins alone."""
        maskers = internals_of(self._host).maskers()
        if not maskers:
            return Judged(text, [])
        return await self._judge(incoming, text, Audience(maskers, "only secrets and managed plugins hear this text"))

    async def require_nothing_to_mask(self, incoming: Incoming) -> None:
        """Raise `Unable` if a hook would change any of a message's `unmaskable` text. It is first judged as one."""
        texts = incoming.message.unmaskable
        if (read_more := incoming.message.read_unmaskable) and internals_of(self._host).maskers():
            texts = texts | await anyio.to_thread.run_sync(read_more)
        whole = ["\n".join(texts.values())]
        if not texts or await self.from_hooks(incoming, whole) == whole:
            return
        judged = await self.from_hooks(incoming, list(texts.values()))
        if remedies := [remedy for remedy, text in zip(texts, judged, strict=True) if text != texts[remedy]]:
            what = "prompt" if incoming.message.kind == "prompt" else "call"
            raise Unable(
                f"a hook changed text that goes with this {what} (to mask a secret, perhaps), which this CLI would "
                f"send unchanged; {'; and '.join(remedies)}"
            )

    async def from_cli(self, incoming: Incoming) -> list[str]:
        """Return what the model may read of a message's texts, and tell the person of any that is newly changed."""
        if not self._host.is_hooked("session.append"):
            return incoming.message.texts
        chain = internals_of(self._host).chain_identity()
        if chain != self._chain:
            self._chain = chain
            self._answers = {}
            self._characters = 0
        shown = []
        for text in incoming.message.texts:
            key = hashlib.sha256(f"{incoming.message.session}\0{text}".encode()).digest()
            if key in self._answers:
                answer = self._answers[key] = self._answers.pop(key)
                shown.append(text if answer is None else answer)
                continue
            judged = await self._judge(incoming, text)
            shown.append(judged.text)
            if judged.failure is not None:
                incoming.session.report(f"text for the model was withheld: {judged.failure}")
                continue
            if judged.text != text:
                incoming.session.report(notices.change(judged.changed_by, text, judged.text, "text for the model"))
            if chain == self._chain:
                self._remember(key, None if judged.text == text else judged.text)
        return shown

    def _remember(self, key: bytes, answer: str | None) -> None:
        self._characters += len(answer or "") - len(self._answers.get(key) or "")
        self._answers[key] = answer
        while len(self._answers) > _MAX_REMEMBERED or self._characters > _MAX_REMEMBERED_CHARACTERS:
            self._characters -= len(self._answers.pop(next(iter(self._answers))) or "")

    async def _judge(self, incoming: Incoming, text: str, audience: Audience | None = None) -> Judged:
        internals, message = internals_of(self._host), incoming.message
        try:
            ended = await internals.submit(
                internals.request(
                    "session.append",
                    {"content": text, "role": "user"},
                    lambda e: {"content": e["content"]},
                    message.session,
                    incoming.dialect.NAME,
                    message.cwd,
                    audience=audience,
                )
            )
            content = ended.settled().result["content"]
        except HookfoldError as error:
            # The error may quote the text, so it is left to the census.
            cause = f"a hook on session.append could not judge it ({type(error).__name__})"
            return Judged(withheld(cause), [], f"{cause}; `hookfold census tail` says more")
        return Judged(as_text(content), list(dict.fromkeys([*rewriters(ended), *result_rewriters(ended)])))
