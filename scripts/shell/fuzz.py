"""Feeds the shell parser noise and hostile text, and shows how its time and memory grow. Nothing is executed.

python -m scripts.shell.fuzz --seed 1 --texts 100000
"""

import argparse
import random
import time
import tracemalloc
from collections.abc import Iterator

from hookfold.sandbox.shell import parse
from hookfold.sandbox.shell.builtins import BUILTINS
from hookfold.sandbox.shell.programs.wrappers import WRAPPERS
from hookfold.sandbox.shell.simple import RESERVED
from scripts.shell.grammar import mutated, script

LIMIT = 256 * 1024
_TOKENS = [
    *" \t\n;&|()<>'\"\\$`{}[]#=~!*?-,:+@%/.01a\0\x01é²٣\ud800\ufdd0\ufdd1\ufdd4",
    *("$(", "${", "$((", "))", "<<", "<<<", "<<E", "$'", "$@", "${a[", "a=(", "a=", "..", "{}", "''", '""', ";;", ">&"),
    *("--", "-c", "-i", "-I", "-v", "-exec", "\\\n", "\\U", "\\x", "f()", "99999999999"),
    *(f" {word} " for word in [*RESERVED, *BUILTINS, *WRAPPERS, "sh", "eval", "trap", "find", "echo", "rm", "cp", "."]),
    *[" "] * 30,
]
#: A beginning, something to repeat and an end. `№` is the number of the repeat.
HOSTILE = [
    *(("", unit, "") for unit in ("a|", "a;", "a&&", "a\n", "(", "((", "$(", "${a:-", "$((", "{ ", '"', "`", "\\\n")),
    *(
        ("", unit, "a")
        for unit in ("a|", "a№|", "! ", "eval ", "env ", "sudo ", "xargs ", "a=1 ", "a№=1 ", ">a ", "<<E ")
    ),
    *(
        ("a ", unit, "")
        for unit in ("{a,b}", "{1..999} ", "{", "a[", "$a", "$(b)", "$(b№)", "~:", "$", "{a,", "'a'", "1")
    ),
    *(("", unit, "") for unit in ("cd a;", "cd a№||", "f№(){ a; };", "f(){ a№; };f;", "export a№=1;", "alias a№=b;")),
    *(("", unit, "") for unit in ("trap a 0;", "a=$((1));", "((a) );", "echo a>>f;", "echo a>f;sh f;", "readonly a№;")),
    *(("a=x;", unit, "b $a") for unit in ("a=$a$a;", "a+=$a;", 'a=("${a[@]}" "${a[@]}");', 'eval "a=$a$a";')),
    ("set a;", 'set -- "$@" "$@";', ""),
    ("", "for a in 1 2;do ", ""),
    ("for a in {1..999};do for b in {1..999};do ", "c;", "done;done"),
    ("while a;do ", "b№=1;break 2;", "done"),
    ("[[ ", "a #\n", "]]"),
    ("[[ ", "a -eq ", "]]"),
    ("case a in ", "a)b=№;;", "esac"),
    ("if a;then b;", "elif a;then b;", "fi"),
    ("cat <<E\n", "$a\\\n", "E"),
    ("cat <<E\n", "\\", "\nE"),
    ("\\\n$", "a", ""),
    ("a=", "~:", ""),
    ("a=(", "b ", ");c ${a[@]}"),
    ("((", "a+", "1))"),
    ("a " + "$((a " * 20, "(b);", ") )" * 20),
    ("".join(f"a $((b <<E{depth}\n" for depth in range(15)), "c ", "".join(f"\nE{14 - up}\n) )" for up in range(15))),
    ("a=", "b ", ""),
    ("a='b", " ", "'"),
    ("a='", "++ ", "'"),
    ("echo " + "a" * 8000 + "|{ ", "xargs -I{} b;", "}"),
    ("((", "a=", "1))"),
    ("set -", "a", ""),
    ("rm -", "r", ""),
    ("rm ", "a/", ""),
    ("cp ", "a ", "b"),
    ("a ${", "1", "}"),
    ("find . ", "-exec a {} \\; ", ""),
    ("find . -name '" + "a" * 4000 + "' -exec a ", "{}", " \\;"),
    ("echo " + "a" * 4000 + "|xargs -Ia b ", "a", ""),
    ("a=" + "a" * 8000 + ";", ": ${a%b};", ""),
    ("a=" + "a" * 8000 + ";", ": ${#a};", ""),
    ("HOME=" + "a" * 8000 + ";a=", "~:", ""),
    ("HOME=" + "a" * 8000 + ";b ", "a=~ ", ""),
    ("a=" + "a" * 8000 + ";b=", "$a", ""),
    ("a=(" + "a " * 4000 + ");", "((a));", ""),
    ("cd " + "a" * 8000 + ";", "b >c;", ""),
    ("cd " + "a" * 8000 + ";b ", ">c ", ""),
    ("f(){ " + "a " * 4000 + ";};", "f;", ""),
    ("f(){ a '" + "a" * 8000 + "';};", "f;", ""),
    ("{ ", "a;", "} " + ">a " * 2000),
    ("echo " + "a" * 8000 + "|{ ", "read a;", "}"),
    ("a=$(" + "".join(f"b{number};" for number in range(1000)) + ");c ", "$a", ""),
]


def hostile(shape: tuple[str, str, str], size: int) -> str:
    start, unit, end = shape
    repeats = (size - len(start) - len(end)) // len(unit.replace("№", "00000"))
    return start + "".join(unit.replace("№", f"{number:05}") for number in range(repeats)) + end


def noise(seed: int, count: int) -> Iterator[str]:
    chance = random.Random(seed)
    for number in range(count):
        if number % 8:
            yield "".join(chance.choices(_TOKENS, k=chance.randint(1, 14)))
        else:
            yield mutated(script(chance), chance)


def _seconds(text: str) -> float:
    start = time.process_time()
    parse(text, "/srv/app", "/home/user")
    return time.process_time() - start


def _megabytes(text: str) -> float:
    tracemalloc.start()
    parse(text, "/srv/app", "/home/user")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--texts", type=int, default=20_000)
    parser.add_argument("--memory", action="store_true", help="also trace memory, which is slow")
    options = parser.parse_args()
    slowest = max((_seconds(text), text) for text in noise(options.seed, options.texts))
    print(f"{options.texts} texts, and none raised. The slowest took {slowest[0] * 1000:.0f} ms")
    print("  64 KB  256 KB")
    for shape in HOSTILE:
        small, large = (_seconds(hostile(shape, size)) for size in (LIMIT // 4, LIMIT))
        memory = f"{_megabytes(hostile(shape, LIMIT)):5.0f} MB" if options.memory else ""
        print(f"{small:6.2f}s {large:6.2f}s {memory} {[part[:24] for part in shape]}", flush=True)


if __name__ == "__main__":
    main()
