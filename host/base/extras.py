"""The message for an optional dependency that is not installed."""

import contextlib
import importlib.util
import os
import shlex
import sys
from collections.abc import Iterator


@contextlib.contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import within the block into advice to install this extra of hookfold's."""
    try:
        yield
    except ModuleNotFoundError as error:
        message = f"this needs the extra `{extra}` (there is no module {error.name}); run: {_command_to_add(extra)}"
        raise ModuleNotFoundError(message, name=error.name) from None


def _command_to_add(extra: str) -> str:
    """Return the command that adds an extra here. It names the extra's own packages, since hookfold is on no index."""
    from importlib import metadata

    required = (text.partition(";") for text in metadata.requires("hookfold") or ())
    packages = [name.strip() for name, _, marker in required if extra in marker.replace("'", '"').split('"')]
    if os.path.exists(os.path.join(sys.prefix, "pipx_metadata.json")):
        return shlex.join(["pipx", "inject", os.path.basename(sys.prefix), *packages])
    if importlib.util.find_spec("pip") is None:
        return shlex.join(["uv", "pip", "install", "--python", sys.executable, *packages])
    return shlex.join([sys.executable, "-m", "pip", "install", *packages])
