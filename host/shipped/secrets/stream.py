"""Masks text that comes in pieces, to the same effect however it is cut."""

from .masker import Masker

#: How far the rules look behind a match.
CONTEXT = 8
#: Once more than this is held, it is searched again only when it has grown by an eighth. That keeps time linear.
SHORT = 256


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
