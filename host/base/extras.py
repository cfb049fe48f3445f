"""The message for an optional dependency that is not installed."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import within the block into advice to install this extra of hookfold's."""
    try:
        yield
    except ModuleNotFoundError as error:
        message = f"this needs the extra `{extra}` (there is no module {error.name}): pip install 'hookfold[{extra}]'"
        raise ModuleNotFoundError(message, name=error.name) from None
