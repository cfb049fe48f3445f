"""Runs generated scripts in real bash, and checks that the shell parser foresaw every command that was started.

python -m scripts.shell.differential --seed 1 --scripts 5000
"""

import argparse
import contextlib
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from hookfold.sandbox.shell import Command, parse
from scripts.shell.grammar import mutated, script

_TOOLS = ("bash", "cat", "env", "find", "nice", "nohup", "sh", "stdbuf", "timeout", "xargs")
#: What each does once it has recorded itself. `again` succeeds only twice, so that loops end.
_RECORDERS = {
    "ok": "",
    "no": "exit 1",
    "say": "echo 'x y'",
    "again": 'for n in 1 2; do [ -e "$log/../$n" ] || { : >"$log/../$n"; exit 0; }; done; exit 1',
}
_FOLDERS_DEEP = 24
_PATIENCE_SECONDS = 2
_NOBODY = 65534
#: The parser takes `cd` to succeed. The scripts test for failure only where the folder is `none`.
_CD_FAILED = re.compile(rb"(?:cd|pushd|popd): (?!none: )")


class Started(NamedTuple):
    cwd: str
    name: str
    args: list[str]


class Bash:
    """Bash in a folder of its own, with nothing on its PATH but recorders and harmless wrappers."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self.home = self.folder / "home"
        self.cwd = self.home / "d"
        self._programs, self._log = self.folder / "bin", self.folder / "run/log"
        self._folders = [self.home.joinpath(*"d" * depth) for depth in range(_FOLDERS_DEEP)]
        self._user = _NOBODY if os.getuid() == 0 else None
        for made in (self._programs, self._log.parent, self._log, *self._folders):
            made.mkdir()
            if self._user:
                os.chown(made, self._user, -1)
        self.folder.chmod(0o755)
        for tool in _TOOLS:
            if found := shutil.which(tool):
                (self._programs / tool).symlink_to(found)
        for name, rest in _RECORDERS.items():
            record = f"""log='{self._log}'; printf '%s\\0' "$PWD" {name} "$@" >"$log/$$" """
            (self._programs / name).write_text(f"#!/bin/sh\n{record}\n{rest}\n")
            (self._programs / name).chmod(0o755)

    def run(self, text: str) -> tuple[list[Started], bytes]:
        """What was started, and bash's complaints."""
        record = f"""builtin printf '%s\\0' "$(builtin pwd)" "$@" >|'{self._log}'/$BASHPID"""
        environment = {
            "PATH": str(self._programs),
            "HOME": str(self.home),
            "LC_ALL": "C.UTF-8",
            # A name that a mutation has made up is recorded too.
            "BASH_FUNC_command_not_found_handle%%": f"() {{ {record}; return 127; }}",
        }
        with subprocess.Popen(
            [self._programs / "bash", "--norc", "-c", "--", text],
            cwd=self.cwd,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            start_new_session=True,
            user=self._user,
        ) as bash:
            try:
                complaints = bash.communicate(timeout=_PATIENCE_SECONDS)[1]
            except subprocess.TimeoutExpired as late:
                complaints = late.stderr or b""
            finally:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(bash.pid, signal.SIGKILL)
        records = [os.fsdecode(file.read_bytes()).split("\0")[:-1] for file in self._log.iterdir()]
        for folder in (self._log, self._log.parent, *self._folders):
            for entry in os.scandir(folder):
                if entry.is_file():
                    os.unlink(entry)
        return [Started(words[0], words[1], words[2:]) for words in records if len(words) > 1], complaints

    def check(self, text: str, counts: Counter[str] | None = None) -> list[Started]:
        """The commands that bash started and the parser did not foresee."""
        counts = Counter() if counts is None else counts
        counts["scripts"] += 1
        read = parse(text, cwd=str(self.cwd), home=str(self.home))
        if read.unknown:  # nothing is promised, and it may call itself without end
            counts["unknown"] += 1
            return []
        started, complaints = self.run(text)
        if _CD_FAILED.search(complaints):
            counts["cd failed"] += 1
            return []
        missed = []
        for one in started:
            foreseen = [command for command in read.commands if _foresees(command, one)]
            counts["started"] += 1
            counts["known exactly"] += any(list(command.args) == one.args for command in foreseen)
            counts["known folder"] += any(command.cwd for command in foreseen)
            counts["arguments"] += len(one.args)
            counts["known arguments"] += max((sum(word is not None for word in c.args) for c in foreseen), default=0)
            if not foreseen:
                missed.append(one)
        return missed


def _foresees(command: Command, started: Started) -> bool:
    is_same_name = command.name == started.name
    return is_same_name and command.cwd in (None, started.cwd) and _may_become(command.args, started.args)


def _may_become(expected: Sequence[str | None], actual: list[str]) -> bool:
    """None stands for any number of words, and a glob for itself or for its matches."""
    reached = {0}
    for word in expected:
        if word is None:
            reached = set(range(min(reached, default=len(actual) + 1), len(actual) + 1))
            continue
        following = {at + 1 for at in reached if actual[at : at + 1] == [word]}
        if re.search(r"[*?\[]", word):
            for at in range(len(actual)):
                if (at in reached or at in following) and fnmatchcase(actual[at], word):
                    following.add(at + 1)
        reached = following
    return len(actual) in reached


@contextlib.contextmanager
def temporary_bash() -> Iterator[Bash]:
    with tempfile.TemporaryDirectory(prefix="shell") as folder:
        yield Bash(Path(folder))


def scripts(seed: int, count: int, *, mutate: bool) -> Iterator[str]:
    for number in range(count):
        chance = random.Random(f"{seed}/{number}/{mutate}")
        yield mutated(script(chance), chance) if mutate else script(chance)


def shrunk(bash: Bash, text: str) -> str:
    """A shorter script that still goes wrong. It cuts whole commands and words, and so makes no new paths."""
    for border in (r"(?<=\n)", r"(?<=[\n;])", r"(?<=[\n ])"):
        pieces = re.split(border, text)
        for at in reversed(range(len(pieces))):
            if bash.check("".join(fewer := pieces[:at] + pieces[at + 1 :])):
                pieces = fewer
        text = "".join(pieces)
    return text


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scripts", type=int, default=1000, help="how many as generated, and as many mutated")
    options = parser.parse_args()
    faults = 0
    with temporary_bash() as bash:
        for mutate in (False, True):
            counts = Counter[str]()
            for text in scripts(options.seed, options.scripts, mutate=mutate):
                if bash.check(text, counts):
                    faults += 1
                    short = shrunk(bash, text)
                    print(f"{short!r}\n    started {[tuple(one) for one in bash.check(short)[:2]]}", flush=True)
            print("mutated:" if mutate else "generated:", dict(counts), flush=True)
    print("faults:", faults)
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
