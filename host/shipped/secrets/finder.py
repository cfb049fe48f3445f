"""Finds the secrets in a text.

One regex looks for the rules' starts. For speed it looks for each by its rarest character, so most of a text is passed
over without a comparison. Where there is a start, the rules that begin there are tried in their order. Their regexes
are compiled only then, since most texts need few of them.
"""

import re
from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache
from typing import NamedTuple

from .partial import partial
from .rules import BREAKS, Rule
from .values import Candidate

#: How far the rules look behind a match.
CONTEXT = 160
#: The characters of ordinary code and prose, commonest first. Any other is rarer than all of these.
COMMON = " etsrnaiolfdcpumh_.g:-b=y/wv"
#: Once a text has had this many, the slower regex that rules out most of them is worth compiling.
MANY_STARTS = 20_000
WORD_START = re.compile(f"(?<![A-Za-z0-9])|{'|'.join(f'(?<={before})' for before in BREAKS)}", re.ASCII)
#: A token has at least this many more characters after the rarest of its prefix, unless the text ends first.
GOES_ON = r"(?![\w.+/=~:-]{0,11}+[^\w.+/=~:-])"


class Secret(NamedTuple):
    """Where a secret is, and its rule's name. In a stream, an empty name says that the text from `start` must wait."""

    start: int
    end: int
    name: str
    #: Where the match ends, which may be after the secret.
    after: int


def has_label(rule: Rule) -> bool:
    """Return whether the rule's regex has a group, so that its start is a label and not part of the secret."""
    return re.search(r"(?<!\\)\((?!\?)", rule.rest) is not None


def rarest(start: str) -> int:
    return max(range(len(start)), key=lambda at: COMMON.find(start[at]) % (len(COMMON) + 1))


def any_start(rules: list[Rule], *, with_rest: bool = False) -> str:
    """Return a regex that matches from the rarest character of any rule's start to that start's end.

    `with_rest`, it does so only where the rest of the rule matches too. That regex takes long to compile.
    """
    branches: dict[str, dict[tuple[str, str], dict[str, None]]] = {}
    for rule in rules:
        guard = "" if has_label(rule) or rule.name == "private-key" else GOES_ON
        rest = f"(?={rule.rest})" if with_rest else ""
        for start in rule.starts.split():
            at = rarest(start)
            choice = f"{re.escape(start[at + 1 :])}(?<={re.escape(start)})"
            if with_rest and guard:  # It begins a word, or follows an escape such as \u001b.
                choice += f"(?<![A-Za-z0-9]{{6}}{re.escape(start)})"
            branches.setdefault(start[at], {}).setdefault((guard, rest), {})[choice] = None
    guarded = {
        anchor: "|".join(f"{guard}(?:{'|'.join(choices)}){rest}" for (guard, rest), choices in by_guard.items())
        for anchor, by_guard in branches.items()
    }
    order = sorted(guarded, key=lambda anchor: COMMON.find(anchor) % (len(COMMON) + 1))
    return "|".join(f"{re.escape(anchor)}(?:{guarded[anchor]})" for anchor in order) or "(?!)"


@lru_cache(maxsize=64)
def passes(test: Callable[[Candidate], bool], earlier: str, label: str, value: str) -> bool:
    """Test a match. Logs and tables repeat themselves, so the latest answers are kept."""
    return test(Candidate(earlier, label, value))


class Finder:
    """The rules, indexed by their starts. A `Masker` has one, and it keeps no state but compiled regexes."""

    def __init__(self, rules: list[Rule]) -> None:
        self.rules = rules
        self.any_start = re.compile(any_start(rules), re.ASCII)
        self.by_head: dict[str, list[tuple[str, Rule, bool]]] = {}
        for rule in rules:
            is_labelled = has_label(rule)
            for start in rule.starts.split():
                self.by_head.setdefault(start[:2], []).append((start, rule, is_labelled))
        starts = {start: rarest(start) for rule in rules for start in rule.starts.split()}
        #: By their rarest character: the starts, each with how much it has before that, the most first.
        self.by_anchor: dict[str, list[tuple[str, int]]] = {}
        for start, before in sorted(starts.items(), key=lambda pair: -pair[1]):
            self.by_anchor.setdefault(start[before], []).append((start, before))
        self.by_tail: dict[str, list[tuple[str, int]]] = {}
        self.unfinished = {start[:end] for start in starts for end in range(1, len(start))}
        self.longest = max(map(len, starts), default=0)
        self.compiled: dict[tuple[str, bool], re.Pattern[str]] = {}

    @cached_property
    def any_match(self) -> re.Pattern[str]:
        return re.compile(any_start(self.rules, with_rest=True), re.ASCII)

    def starts_with(self, tail: str) -> list[tuple[str, int]]:
        """Return the starts that may be where `any_start` has matched this text: `key` may be part of `tskey-`."""
        if tail not in self.by_tail:
            near = self.by_anchor[tail[0]]
            self.by_tail[tail] = [
                (one, at) for one, at in near if one.startswith(tail, at) or tail.startswith(one[at:])
            ]
        return self.by_tail[tail]

    def secrets(self, text: str, done: int = 0, *, may_go_on: bool = False) -> Iterator[Secret]:
        """Yield the secrets that begin at `done` or later. With `may_go_on`, end with the part that must wait."""
        search = self.any_start.search
        position = done
        undecided = len(text)
        tries = 0
        while found := search(text, position):
            tries += 1
            if tries == MANY_STARTS and not may_go_on:
                search = self.any_match.search
            anchor = found.start()
            position = anchor + 1
            secret = None
            for start, before in self.starts_with(found[0]):
                if secret is None and anchor - before >= done and text.startswith(start, anchor - before):
                    secret = self.secret_at(text, anchor - before, may_go_on)
            if secret is not None and not secret.name:
                undecided = secret.start
                break
            if secret is not None:
                yield secret
                position = done = secret.after
        if may_go_on:
            earliest = max(done, undecided - self.longest)
            waiting = [at for at in range(earliest, undecided) if text[at:undecided] in self.unfinished]
            yield Secret(min(waiting, default=undecided), len(text), "", len(text))

    def secret_at(self, text: str, at: int, may_go_on: bool, *, only_tokens: bool = False) -> Secret | None:
        """Try the rules that begin at this place."""
        for start, rule, is_labelled in self.by_head.get(text[at : at + 2], ()):
            if not text.startswith(start, at):
                if may_go_on and len(text) - at < len(start) and start.startswith(text[at:]):
                    return Secret(at, at, "", at)
                continue
            if is_labelled and only_tokens:
                continue
            if not (is_labelled or start[0] == "-" or WORD_START.match(text, at)):
                continue
            if (found := self.regex(rule.rest, may_go_on).match(text, at + len(start))) is None:
                continue
            if may_go_on and found.end() == len(text):
                return Secret(at, at, "", at)
            begin, end = found.span(1) if is_labelled else (at, found.end())
            value = text[begin:end]
            if passes(rule.test, text[max(0, at - CONTEXT) : at], text[at:begin], value):
                token = self.secret_at(value, 0, False, only_tokens=True) if is_labelled else None
                is_token = token is not None and token.end == len(value)  # GH_TOKEN=ghp_... is named for its format
                return Secret(begin, end, token.name if token and is_token else rule.name, found.end())
        return None

    def regex(self, source: str, may_go_on: bool) -> re.Pattern[str]:
        key = (source, may_go_on)
        if key not in self.compiled:
            self.compiled[key] = re.compile(partial(source) if may_go_on else source, re.ASCII)
        return self.compiled[key]
