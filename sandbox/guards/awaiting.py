"""A forgotten `await` must fail loudly: a coroutine is true, so `if is_safe(e):` would pass everything.

So a plugin's `async def` gives a `Pending`, which can be awaited and nothing else.
"""

import functools
import inspect
from collections.abc import Callable, Generator
from types import CoroutineType
from typing import Any, NoReturn

from hookfold.sandbox.guards.attributes import Exposed


class Pending(Exposed):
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
    """The innermost decorator of every `async def`."""
    if inspect.isasyncgenfunction(function):
        return function

    @functools.wraps(function)
    def start(*arguments: Any, **keywords: Any) -> Pending:
        return Pending(function(*arguments, **keywords))

    return start


_START = must_be_awaited(len).__code__


def undecorated(function: Any) -> Any:
    """The worker never forgets to await a hook, so it can save the wrapper's time."""
    is_wrapped = inspect.isfunction(function) and function.__code__ is _START
    return function.__wrapped__ if is_wrapped else function


def discarded(value: object) -> object:
    """An `api` call may be thrown away, since it has started. A plugin's own has not."""
    if type(value) is Pending:
        value._not_awaited()
    return value


def tested(value: object) -> object:
    """For where no method of a value is called, as with `is` or `match`."""
    if isinstance(value, Exposed) and (refuse := getattr(type(value), "_not_awaited", None)):
        refuse(value)
    return value
