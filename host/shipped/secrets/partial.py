"""Python's `re` cannot say that a text ended too soon to tell, so a stream is searched with a regex that can."""

import re

PIECE = re.compile(
    r"""
    \(\?!(?P<ahead>[^()]*)\)
    | (?P<behind>\(\?<[=!][^()]*\))
    | (?P<syntax>\(\?[:>] | [()|?*+] | \{[\d,]+\})
    | (?P<atom>\[(?:\\.|[^\]\\])+\] | \\x\w\w | \\. | .) (?: (?:\{(?P<least>\d+)[\d,]*\} | [?*+]) [?+]? )?
    """,
    re.VERBOSE,
)


def partial(regex: str) -> str:
    """The same regex, but every piece also matches at the text's end.

    A match that reaches the end is undecided. Any other is a match of `regex`, whatever text follows.
    """
    return PIECE.sub(or_the_end, regex)


def or_the_end(piece: re.Match[str]) -> str:
    if piece["syntax"]:
        return piece[0]
    if piece["ahead"]:
        return rf"(?>(?=(?:{partial(piece['ahead'])})\Z)(?s:.*+)|{piece[0]})"
    too_few = f"{piece['atom']}{{0,{piece['least']}}}+" if piece["least"] else ""
    return rf"(?:{piece[0]}|{too_few}\Z)"
