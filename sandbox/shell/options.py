"""Splits a program's arguments into options and operands, as getopt does, but accepting any option."""

from collections.abc import Container, Sequence

from hookfold.sandbox.shell.marks import GUESS, MANY

Options = list[tuple[str, str]]


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


def split_options(
    words: Sequence[str], valued: Container[str] = (), *, attached: Container[str] = (), in_order: bool = False
) -> tuple[Options, list[str]]:
    """Return the options, each with its value or "", and the operands.

    A `valued` option takes the rest of its word, or else the next word. An `attached` one takes only the rest of its
    word. With `in_order`, the first operand ends the options.
    """
    options: Options = []
    operands: list[str] = []
    rest = iter(words)
    for word in rest:
        if word == "--":
            operands += rest
        elif word[:1] != "-" or word == "-":
            operands.append(word)
            if in_order:
                operands += rest
        elif word[1] == "-":
            name, equals, value = word.partition("=")
            options.append((name, next(rest, "") if name in valued and not equals else value))
        else:
            for index in range(1, len(word)):
                name = "-" + word[index]
                if name in valued or name in attached:
                    options.append((name, word[index + 1 :] or (next(rest, "") if name in valued else "")))
                    break
                if word[index] not in (GUESS, MANY):
                    options.append((name, ""))
    return options, operands
