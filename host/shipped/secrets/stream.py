"""Masks a response that comes in chunks, to the same effect however it is cut."""

from collections.abc import Iterator

from hookfold.sandbox.types import Event, Result

from .masker import Masker

TEXT_FIELDS = {"text": "text", "thinking": "text", "input": "json"}
#: How far the rules look behind a match.
CONTEXT = 8
#: Once more than this is held, it is searched again only when it has grown by an eighth. That keeps time linear.
SHORT = 256


class Response:
    """Sorts chunks into parts, so that a secret is found even if other parts' chunks come between its halves."""

    def __init__(self, masker: Masker) -> None:
        self.masker = masker
        self.parts: dict[tuple[str, int | None], Part] = {}

    def feed(self, chunk: Event) -> Iterator[Result]:
        key, field = (chunk.kind, chunk.get("index")), TEXT_FIELDS.get(chunk.kind)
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
        """Gives what is held of the parts that this chunk ends, or of all."""
        for kind, index in [key for key in self.parts if chunk is None or ends(chunk, *key)]:
            if rest := self.parts.pop((kind, index)).feed("", is_last=True):
                yield {"kind": kind, TEXT_FIELDS[kind]: rest} | ({} if index is None else {"index": index})


def ends(chunk: Event, kind: str, index: int | None) -> bool:
    """Parts with an index may interleave. One without lasts until another begins."""
    if chunk.kind == "stop":
        return True
    if kind == "input":
        return bool(chunk.kind == "tool" and chunk.get("index") == index)
    return index is None and chunk.kind not in (kind, "engine")


class Part:
    """One part of a response: its text, its thinking, or one tool's input."""

    def __init__(self, masker: Masker, is_json: bool) -> None:
        self.masker, self.is_json = masker, is_json
        self.context = ""
        self.held: list[str] = []
        self.awaited = 0
        self.line: list[str] = []

    def feed(self, piece: str, is_last: bool = False) -> str:
        """Gives what can no longer turn out to be part of a secret."""
        self.held.append(piece)
        self.awaited -= len(piece)
        if self.awaited > 0 and not is_last:
            return ""
        clean = self.past_rules(is_last)
        return self.past_patterns(clean, is_last) if self.masker.patterns else clean

    def past_rules(self, is_last: bool) -> str:
        text = self.context + "".join(self.held)
        pieces, done, undecided = [], len(self.context), len(text)
        for found in (self.masker.regex if is_last else self.masker.stream_regex).finditer(text, done):
            if found.end() == len(text) and not is_last:
                undecided = found.start()
                break
            pieces += [text[done : found.start()], self.masker.replacement(found)]
            done = found.end()
        self.context, self.held = text[max(0, undecided - CONTEXT) : undecided], [text[undecided:]]
        size = len(text) - undecided
        self.awaited = size // 8 if size > SHORT else 0
        return "".join([*pieces, text[done:undecided]])

    def past_patterns(self, text: str, is_last: bool) -> str:
        """Nothing is known of the user's patterns, so they wait for the end of the line, or of the tool's input."""
        if is_last:
            whole = "".join([*self.line, text])
            return self.masker.json_lines(whole) if self.is_json else self.masker.lines(whole)
        if self.is_json or "\n" not in text:
            self.line.append(text)
            return ""
        end = text.rindex("\n") + 1
        whole, self.line = "".join([*self.line, text[:end]]), [text[end:]]
        return self.masker.lines(whole)
