"""A process that confines itself as a worker does, and prints its layers. A command asks it what a host would find."""

import json
import os
import sys
from typing import NoReturn

from hookfold.sandbox.kernel import confine


def main() -> NoReturn:
    """The process's arguments are `memory_mb`, and its parent's pid."""
    os.write(1, json.dumps(confine(int(sys.argv[1]) << 20, int(sys.argv[2]))).encode())
    os._exit(0)
