"""Looks at the process of the CLI that ran a hook, for what its messages leave out, such as whether it is headless."""

import functools
import itertools
import os
import sys
import termios
from collections.abc import Iterable
from typing import NamedTuple

import psutil


class Caller(NamedTuple):
    """How a CLI was started. One that cannot be seen has no arguments, no variables and no terminal."""

    arguments: tuple[str, ...] = ()
    environment: dict[str, str] = {}
    has_terminal: bool = False

    @property
    def flags(self) -> frozenset[str]:
        return flags_in(self.arguments)

    def values_of(self, option: str) -> list[str]:
        """Return the value of each use of a long option, as `--option value` or `--option=value`."""
        joined = [
            argument.removeprefix(f"{option}=") for argument in self.arguments if argument.startswith(f"{option}=")
        ]
        return joined + [value for name, value in itertools.pairwise(self.arguments) if name == option]


@functools.lru_cache(maxsize=256)
def caller_of(pid: str, session: str) -> Caller:
    """Return the process with this id. `session` tells it from an earlier one that had the same id."""
    try:
        process = psutil.Process(int(pid))
        return Caller(tuple(process.cmdline()), process.environ(), _has_terminal(process))
    except (psutil.Error, OSError, ValueError, termios.error):
        return Caller()


def flags_in(arguments: Iterable[str]) -> frozenset[str]:
    """Return the options among a command's arguments, without their values. `-yp` is both `-y` and `-p`."""
    flags = set()
    for argument in arguments:
        name = argument.partition("=")[0]
        if name == "--":
            break
        if name.startswith("--"):
            flags.add(name)
        elif name.startswith("-") and name[1:].isalpha():
            flags.update(f"-{letter}" for letter in name[1:])
    return frozenset(flags)


def _has_terminal(process: psutil.Process) -> bool:
    """Return whether its stdin and stdout are terminals or, without /proc, whether its terminal reads single keys."""
    if sys.platform == "linux":
        streams = [os.readlink(f"/proc/{process.pid}/fd/{number}") for number in (0, 1)]
        return all(stream.startswith(("/dev/pts/", "/dev/tty", "/dev/console")) for stream in streams)
    if (name := process.terminal()) is None:
        return False
    terminal = os.open(name, os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK)
    try:
        return not termios.tcgetattr(terminal)[3] & termios.ICANON
    finally:
        os.close(terminal)
