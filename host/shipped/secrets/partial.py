"""Rewrites a regex so that it also matches a text that ends too soon to tell.

A stream needs this to know what to hold back, and Python's `re` has no partial matching. For example, `ab{2}`
becomes `(?:a|END)(?:b{2}|b{0,2}+END)`, where END is the text's end. Only the syntax that the built-in rules use is
handled: no named groups, back-references, positive lookaheads or inline flags.
"""

import re

#: One piece of a regex: a negative lookahead, a lookbehind, grouping syntax, or an atom with its repeat.
PIECE = re.compile(
    r"""
    \(\?!(?P<ahead>[^()]*)\)
    | (?P<behind>\(\?<[=!][^()]*\))
    | (?P<syntax>\(\?[:>] | [()|?*+] | \{[\d,]+\})
    | (?P<atom>\[(?:\\.|[^\]\\])+\] | \\x\w\w | \\u\w{4} | \\. | .) (?: (?:\{(?P<least>\d+)[\d,]*\} | [?*+]) [?+]? )?
    """,
    re.VERBOSE,
)


def partial(regex: str) -> str:
    """Return the same regex, but with every piece also matching at the text's end.

    A match that reaches the end is undecided. Any other is a match of `regex`, whatever text follows.
    """
    return PIECE.sub(or_the_end, regex)


def or_the_end(piece: re.Match[str]) -> str:
    """Rewrite one piece. A lookahead that the text's end leaves undecided consumes the rest of the text."""
    if piece["syntax"]:
        return piece[0]
    if piece["ahead"]:
        return rf"(?>(?=(?:{partial(piece['ahead'])})\Z)(?s:.*+)|{piece[0]})"
    too_few = f"{piece['atom']}{{0,{piece['least']}}}+" if piece["least"] else ""
    return rf"(?:{piece[0]}|{too_few}\Z)"
