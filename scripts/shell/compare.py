"""Compares the shell parser's reading of real commands with shfmt's and `bash -n`'s. Nothing is executed.

python -m scripts.shell.compare COMMANDS.jsonl
"""

import argparse
import json
import re
import subprocess
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple

from hookfold.sandbox.shell import parse, tree
from hookfold.sandbox.shell.marks import unflagged
from hookfold.sandbox.shell.simple import DECLARING
from hookfold.sandbox.shell.syntax import Reader

#: One-liners hide the faults that a newline brings out.
SECOND_LINE = "\nrm -rf x && ls"
#: To shfmt these are syntax, not commands.
_NOT_CALLS = DECLARING | {"let"}
#: A command's words, with None for each that holds an expansion.
Words = tuple[str | None, ...]


def commands_in(file: Path) -> list[str]:
    return [json.loads(line)["input"]["command"] for line in file.read_text().splitlines()]


def ours(text: str) -> Counter[Words] | None:
    try:
        return Counter(_our_calls(list(Reader(text, 0).lines())))
    except tree.Unreadable:
        return None


def _our_calls(node: object) -> Iterator[Words]:
    if isinstance(node, tree.Simple) and node.words and _our_word(node.words[0]) not in _NOT_CALLS:
        yield tuple(map(_our_word, node.words))
    for child in astuple(node) if isinstance(node, Struct) else node if isinstance(node, list | tuple) else ():
        yield from _our_calls(child)


def _our_word(word: tree.Word) -> str | None:
    if isinstance(word, str):
        return unflagged(word)
    if isinstance(word, list) and all(isinstance(part, str | tree.Quoted) for part in word):
        return unflagged("".join(part if isinstance(part, str) else part.text for part in word))
    return None


def shfmts(text: str) -> Counter[Words] | None:
    done = subprocess.run(["shfmt", "-ln=bash", "--to-json"], input=text.encode(), capture_output=True, timeout=20)
    return None if done.returncode else Counter(_their_calls(json.loads(done.stdout)))


def _their_calls(node: Any) -> Iterator[Words]:
    if isinstance(node, dict) and node.get("Type") == "CallExpr" and node.get("Args"):
        words = tuple(_their_word(word["Parts"], r"\\(?:\n|(.))") for word in node["Args"])
        if words[0] not in _NOT_CALLS:
            yield words
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from _their_calls(child)


def _their_word(parts: list[Any], escape: str) -> str | None:
    pieces: list[str | None] = []
    for part in parts:
        value = part.get("Value", "")
        if part["Type"] == "Lit":
            pieces.append(re.sub(escape, r"\1", value))
        elif part["Type"] == "SglQuoted":
            pieces.append(_c_string(value) if part.get("Dollar") else value)
        elif part["Type"] == "DblQuoted":
            pieces.append(_their_word(part.get("Parts", []), r'\\(?:\n|([$`"\\]))'))
        else:
            pieces.append(None)
    return None if None in pieces else "".join(map(str, pieces))


def _c_string(text: str) -> str | None:
    """shfmt leaves the escapes in, so this says nothing of how they are decoded."""
    return _our_word(Reader(f"$'{text}'", 0).word())


def bash_accepts(text: str) -> bool:
    return (
        subprocess.run(["bash", "--norc", "-n"], input=text.encode(), capture_output=True, timeout=20).returncode == 0
    )


def verdict(text: str) -> str:
    """Those in capitals are faults."""
    read = ours(text)
    if not bash_accepts(text):
        return "refused, as by bash" if parse(text).unknown else "ACCEPTED, THOUGH BASH REFUSES"
    if read is None:
        return "refused, though bash accepts"
    if (reference := shfmts(text)) is None:
        return "shfmt alone refuses"
    return "same words" if read == reference else "OTHER WORDS"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("commands", type=Path)
    commands = commands_in(parser.parse_args().commands)
    for ending in ("", SECOND_LINE):
        counts = Counter[str]()
        for command in commands:
            counts[found := verdict(command + ending)] += 1
            if found not in ("same words", "refused, as by bash"):
                print(f"{found}: {command + ending!r}", flush=True)
        print("with a second line:" if ending else "as they are:", dict(counts), flush=True)


if __name__ == "__main__":
    main()
