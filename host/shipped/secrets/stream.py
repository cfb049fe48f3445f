"""Masks a model's response that comes in chunks, wherever the chunks are cut.

A secret can be split between chunks, and what has been passed on cannot be taken back. So each part of the response
holds back the end of its text for as long as that could still be the start of a secret, and passes on the rest at once.
The finder tells which is which: a match that reaches the end of the text is undecided. When the part ends, what is
still held is masked as a whole text is.

The user's own patterns cannot be matched in part, so text waits for the end of its line before they are applied.
"""

from collections.abc import Iterator

from hookfold.sandbox.types import Event, Result

from .finder import CONTEXT
from .masker import Masker, with_masks

TEXT_FIELDS = {"text": "text", "thinking": "text", "input": "json"}
#: Once more than this is held, it is searched again only when it has grown by an eighth. That keeps time linear.
SHORT = 256


class Response:
    """One streamed response, for as long as its hook runs.

    It sorts chunks into parts, so that a secret is found even if other parts' chunks come between its halves.
    """

    def __init__(self, masker: Masker) -> None:
        self.masker = masker
        self.parts: dict[tuple[str, int | None], Part] = {}

    def feed(self, chunk: Event) -> Iterator[Result]:
        """Take one chunk, and yield the chunks that can now be passed on."""
        key = (chunk.kind, chunk.get("index"))
        field = TEXT_FIELDS.get(chunk.kind)
        if field is None:
            yield from self.finish(chunk)
            yield self.masker.fields(chunk)
            return
        if key not in self.parts:
            yield from self.finish(chunk)
            self.parts[key] = Part(self.masker, is_json=field == "json")
        clean = self.parts[key].feed(chunk[field])
        if clean == chunk[field]:
            yield chunk
        elif clean:
            yield chunk | {field: clean}

    def finish(self, chunk: Event | None = None) -> Iterator[Result]:
        """Yield the text still held by the parts that this chunk ends. With no chunk, end every part."""
        for kind, index in [key for key in self.parts if chunk is None or ends(chunk, *key)]:
            if rest := self.parts.pop((kind, index)).feed("", is_last=True):
                yield {"kind": kind, TEXT_FIELDS[kind]: rest} | ({} if index is None else {"index": index})


def ends(chunk: Event, kind: str, index: int | None) -> bool:
    """Return whether this chunk ends a part.

    Parts with an index may interleave; one without lasts until another begins.
    """
    if chunk.kind == "stop":
        return True
    if kind == "input":
        return bool(chunk.kind == "tool" and chunk.get("index") == index)
    return index is None and chunk.kind not in (kind, "engine")


class Part:
    """One part of a response: its text, its thinking, or one tool's input."""

    def __init__(self, masker: Masker, is_json: bool) -> None:
        self.masker = masker
        self.is_json = is_json
        #: The last few characters before what is held, for the rules to look behind at.
        self.context = ""
        #: The text that may yet turn out to be part of a secret.
        self.held: list[str] = []
        #: How many more characters must come before that is searched again.
        self.awaited = 0
        #: The text that has passed the rules, and waits for the user's patterns.
        self.line: list[str] = []

    def feed(self, piece: str, is_last: bool = False) -> str:
        """Take more text, and return, masked, all that can no longer turn out to be the start of a secret."""
        self.held.append(piece)
        self.awaited -= len(piece)
        if self.awaited > 0 and not is_last:
            return ""
        clean = self.past_rules(is_last)
        return self.past_patterns(clean, is_last) if self.masker.patterns else clean

    def past_rules(self, is_last: bool) -> str:
        """Apply the built-in rules to what is held. Return the decided text, and keep the rest."""
        text = self.context + "".join(self.held)
        done = len(self.context)
        secrets = list(self.masker.finder.secrets(text, done, may_go_on=not is_last))
        undecided = len(text) if is_last else secrets.pop().start
        self.context = text[max(0, undecided - CONTEXT) : undecided]
        self.held = [text[undecided:]]
        size = len(text) - undecided
        self.awaited = size // 8 if size > SHORT else 0
        return with_masks(text, secrets, done, undecided)

    def past_patterns(self, text: str, is_last: bool) -> str:
        """Apply the user's patterns to each complete line, or to a tool's input once it is whole. Keep the rest."""
        if is_last:
            whole = "".join([*self.line, text])
            return self.masker.json_lines(whole) if self.is_json else self.masker.lines(whole)
        if self.is_json or "\n" not in text:
            self.line.append(text)
            return ""
        end = text.rindex("\n") + 1
        whole = "".join([*self.line, text[:end]])
        self.line = [text[end:]]
        return self.masker.lines(whole)
