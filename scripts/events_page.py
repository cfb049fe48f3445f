"""Writes docs/events.md from the catalogue. A test fails if the page is out of date."""

from pathlib import Path

from hookfold.protocol.catalogue import API_CALLS, CATALOGUE, CLASSIC_MATCHED_FIELDS
from hookfold.protocol.events import EventSpec
from hookfold.protocol.shapes import describe

PAGE = Path(__file__).resolve().parents[1] / "docs/events.md"
INTRODUCTION = """# Events

<!-- Written by scripts/events_page.py, from protocol/catalogue.py. -->

A field that ends in `?` is optional, and may be `None`. Fields that are not listed travel unchanged. A hook cannot
change or add a pinned field, and one that it drops is put back. An event with a refusal *gates*: a closed hook that
fails answers with that refusal. A refusal beside another answer, as in `{deny, result}`, is a wrong shape.

## Events of the agent
"""


def refusal(spec: EventSpec) -> str:
    if spec.refusal is None:
        return "none"
    return "`{decision: 'deny', reason}`" if spec.refusal == "decision" else f"`{{{spec.refusal}: reason}}`"


def section(spec: EventSpec) -> str:
    result = "a [stream](plugins.md#streams)" if spec.streams else f"`{describe(spec.result)}`"
    pinned = ", ".join(f"`{name}`" for name in spec.pinned) or "none"
    effect = " Core has a side effect." if spec.side_effect else ""
    return (
        f"\n### `{spec.name}`\n\n{spec.about}{effect}\n\n- Input: `{describe(spec.input)}`\n- Pinned: {pinned}\n"
        f"- Result: {result}\n- Refusal: {refusal(spec)}\n"
    )


def page() -> str:
    text = INTRODUCTION + "".join(section(spec) for spec in CATALOGUE.values() if spec.about)
    text += (
        "\n## Events of `api` calls\n\nEach has the result `{value}` and the refusal `{deny: reason}`, on which the "
    )
    text += "caller's call raises `Denied`.\n\n| Event | Input | Side effect |\n|---|---|---|\n"
    for spec in CATALOGUE.values():
        if spec.name in API_CALLS and not spec.about:
            text += f"| `{spec.name}` | `{describe(spec.input)}` | {'yes' if spec.side_effect else 'no'} |\n"
    example = CATALOGUE["classic.PreToolUse"]
    text += (
        "\n## Events of command hooks\n\nThe input is a [command hook's](command-hooks.md) stdin object, "
        f"with {', '.join(f'`{name}`' for name in example.pinned)} pinned.\nThe result is the merged decision:\n\n"
        f"`{describe(example.result)}`\n\n| Event | A command's matcher tests | Can block |\n|---|---|---|\n"
    )
    for name, field in CLASSIC_MATCHED_FIELDS.items():
        blocks = "yes" if CATALOGUE[f"classic.{name}"].refusal else "no"
        text += f"| `classic.{name}` | {f'`{field}`' if field else 'nothing'} | {blocks} |\n"
    return text


if __name__ == "__main__":
    PAGE.write_text(page())
