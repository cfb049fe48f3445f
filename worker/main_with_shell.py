"""The entry point of the service's template. Nearly all its workers need the shell parser, so they share one copy."""

import hookfold.sandbox.shell  # noqa: F401
from hookfold.worker.main import main

__all__ = ["main"]
