"""Draws one dispatch as an onion: each link inside the one before, with its outcome and self time."""

from collections.abc import Sequence
from typing import NamedTuple

from rich.console import Console
from rich.text import Text

from hookfold.host.cli.common import OUTCOME_STYLES, bar, duration, plain

_MAX_DEPTH = 8
_BAR_WIDTH = 10
_MAX_NAME = 24


class Layer(NamedTuple):
    """One link to draw.

    `ms` is None if it is not known. Each of `notes` gets a line of its own. `depth` defaults to its position.
    """

    name: str
    tier: str
    outcome: str
    ms: float | None
    notes: Sequence[str] = ()
    depth: int | None = None


def draw(out: Console, layers: Sequence[Layer], ending: Text) -> None:
    """Draw the layers, outermost first, and close them with the line `ending`."""
    slowest = max((layer.ms or 0 for layer in layers), default=0) or 1
    depths = [min(at if layer.depth is None else layer.depth, _MAX_DEPTH) for at, layer in enumerate(layers)]
    names = [plain(layer.name, "bold") for layer in layers]
    width = max(
        (2 * depth + min(name.cell_len, _MAX_NAME) for depth, name in zip(depths, names, strict=True)), default=0
    )
    for depth, name, layer in zip(depths, names, layers, strict=True):
        style = OUTCOME_STYLES.get(layer.outcome, "dim")
        name.truncate(width - 2 * depth, overflow="ellipsis", pad=True)
        line = Text.assemble(("│ " * depth + "╭ ", "dim"), name, plain(f"  {layer.tier:8}", "dim"))
        line.append(plain(f"{layer.outcome:9}", style))
        if layer.ms is not None:
            line.append(f"{duration(layer.ms):>7} ").append(bar(layer.ms / slowest, _BAR_WIDTH), style)
        out.print(line, no_wrap=True, overflow="ellipsis")
        for note in layer.notes:
            _print_beside(out, "│ " * (depth + 1), plain(note, "italic"))
    closing = "╰─" + "┴─" * depths[-1] if depths else ""
    _print_beside(out, f"{closing} ", ending, continuation=" " * (len(closing) + 1))


def _print_beside(out: Console, margin: str, text: Text, continuation: str | None = None) -> None:
    """Print wrapped text beside a margin. Lines after the first get `continuation` instead, if it is given."""
    for number, line in enumerate(text.wrap(out, max(20, out.width - len(margin)))):
        line.rstrip()
        out.print(Text.assemble((continuation if number and continuation else margin, "dim"), line))
