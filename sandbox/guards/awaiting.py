"""Makes a forgotten `await` fail loudly.

A coroutine is true, so `if is_safe(e):` would pass everything. A plugin's `async def` therefore returns a `Pending`,
which can be awaited and nothing else.
"""

import functools
import inspect
from collections.abc import Callable, Generator
from types import CoroutineType
from typing import Any, NoReturn

from hookfold.sandbox.guards.attributes import Exposed


class Pending(Exposed):
    """A plugin's coroutine that has not been awaited. Testing, comparing, indexing or formatting it raises."""

    __slots__ = ("_coroutine",)

    def __init__(self, coroutine: "CoroutineType[Any, Any, Any]") -> None:
        self._coroutine = coroutine

    def __await__(self) -> Generator[Any, Any, Any]:
        return self._coroutine.__await__()

    def _not_awaited(self, *_: object) -> NoReturn:
        name = self._coroutine.__name__
        raise TypeError(f"{name}() is async, and was used without `await`; write `await {name}(...)`")

    __bool__ = __contains__ = __getitem__ = __iter__ = __len__ = __str__ = __format__ = _not_awaited

    def other_attribute(self, name: str) -> NoReturn:
        self._not_awaited()

    def __eq__(self, other: object) -> bool:
        return self is other if type(other) is Pending else self._not_awaited()

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"<{self._coroutine.__name__}(), not awaited>"


def must_be_awaited(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap an `async def` so that it returns a `Pending`. The policy makes this its innermost decorator."""
    if inspect.isasyncgenfunction(function):
        return function

    @functools.wraps(function)
    def start(*arguments: Any, **keywords: Any) -> Pending:
        return Pending(function(*arguments, **keywords))

    return start


#: The code that all such wrappers share, by which one is recognised.
_START = must_be_awaited(len).__code__


def undecorated(function: Any) -> Any:
    """Return the function beneath `must_be_awaited`. The worker always awaits a hook, so it can skip the wrapper."""
    is_wrapped = inspect.isfunction(function) and function.__code__ is _START
    return function.__wrapped__ if is_wrapped else function


def discarded(value: object) -> object:
    """Raise if a value that is thrown away is a `Pending`, which would never run. An `api` call runs anyway."""
    if type(value) is Pending:
        value._not_awaited()
    return value


def tested(value: object) -> object:
    """Raise if the value should have been awaited. This is for `is` and `match`, which call none of its methods."""
    if isinstance(value, Exposed) and (refuse := getattr(type(value), "_not_awaited", None)):
        refuse(value)
    return value
