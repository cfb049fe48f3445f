"""Gives an MCP tool back its real name, which a CLI has changed.

In `mcp__SERVER__TOOL`, some CLIs turn every character but letters and digits into `_`. If a name is then too long, or
the same as another, it is cut and gets a hash. Hooks are told nothing else. The server's name is in the CLI's settings,
but the tool's is known only to the server. So the names that hookfold's own hooks and tables mention are tried: a call
is judged under each of them that the CLI would have changed into what it sent.
"""

import re
from collections.abc import Callable, Iterable

#: What is no literal text in a regex or a glob.
_PATTERN_SYNTAX = re.compile(r"\\[A-Za-z]|\[[^]]*]|\.?[*+?]|[\^$(){}|:]")


def with_underscores(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]", "_", name)


def real_names(
    sent: str, servers: Iterable[str], mentioned: Iterable[str], is_hashed_form: Callable[[str, str], bool]
) -> list[str]:
    """Return the names under which to judge a call. There are several only if hooks spell the tool in several ways."""
    # A regex such as `mcp__db__drop-table$|Bash` has a whole name in it.
    mentioned = sorted({name for text in mentioned for name in (text, re.split(r"[$|)]", text)[0])})
    whole = [name for name in mentioned if _becomes(name, sent, is_hashed_form)]
    spellings: list[dict[int, str]] = [dict(enumerate(name)) for name in whole]
    for wanted in filter(None, (_characters_wanted(text, sent) for text in mentioned if text not in whole)):
        agreeing = (one for one in spellings if all(one.get(at, given) == given for at, given in wanted.items()))
        if (spelling := next(agreeing, None)) is None:
            spellings.append(wanted)
        else:
            spelling.update(wanted)
    prefixes = (f"mcp__{server}__" for server in servers)
    prefix = max((one for one in prefixes if sent.startswith(with_underscores(one))), key=len, default="")
    usual = dict(enumerate(prefix + sent[len(prefix) :]))
    patterned = ["".join((usual | spelling).values()) for spelling in spellings[len(whole) :]]
    return [*whole, *patterned] or ["".join(usual.values())]


def _becomes(name: str, sent: str, is_hashed_form: Callable[[str, str], bool]) -> bool:
    """Return whether the CLI could send this real name as `sent`."""
    if with_underscores(name) == sent:
        return not _PATTERN_SYNTAX.search(name)
    return is_hashed_form(name, sent)


def _characters_wanted(pattern: str, sent: str) -> dict[int, str]:
    """Return, by position, how a prefix or a regex spells the parts of `sent` that it names."""
    pieces = [piece.replace("\\", "") for piece in _PATTERN_SYNTAX.split(pattern)]
    if len(pieces) == 1 and not pattern.endswith(("_", "-")):
        return {}  # It is another tool's whole name.
    wanted: dict[int, str] = {}
    for piece in pieces:
        is_telling = re.search(r"[\W_]", piece.removeprefix("mcp__").strip("_"))
        if is_telling and (at := sent.find(with_underscores(piece))) >= 0:
            wanted.update(enumerate(piece, at))
    return wanted
