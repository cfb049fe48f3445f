"""The fixture `hookfold`. pytest imports this in every project that has hookfold installed."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from hookfold.host.testing import Kit


@pytest.fixture
def hookfold() -> Iterator[Callable[..., "Kit"]]:
    """Give a function that opens a kit, as `hookfold.host.testing.open_kit` does. The kits close when the test ends."""
    from hookfold.host.testing import open_kit

    with contextlib.ExitStack() as kits:

        def open_one(*user: Any, **arguments: Any) -> "Kit":
            return kits.enter_context(open_kit(*user, **arguments))

        yield open_one
