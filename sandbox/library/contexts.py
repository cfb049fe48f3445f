"""Safe versions of the parts of `contextlib` that would call a method of any object, or let a stopped plugin go on."""

import contextlib
from collections.abc import Callable
from types import AsyncGeneratorType, GeneratorType
from typing import Any

from hookfold.sandbox.errors import Stopped
from hookfold.sandbox.guards.attributes import read


class suppress:
    """A `contextlib.suppress` that never swallows `Stopped`."""

    def __init__(self, *kinds: type[BaseException]) -> None:
        self._kinds = kinds

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> bool:
        return kind is not None and kind is not Stopped and issubclass(kind, self._kinds)


class _Manager:
    """Wraps a real context manager, to hide that it is also a decorator, which copies any object's attributes."""

    def __init__(self, real: Any) -> None:
        self._real = real

    def __enter__(self) -> Any:
        return self._real.__enter__()

    def __exit__(self, *details: Any) -> Any:
        return self._real.__exit__(*details)


class _AsyncManager:
    def __init__(self, real: Any) -> None:
        self._real = real

    def __aenter__(self) -> Any:
        return self._real.__aenter__()

    def __aexit__(self, *details: Any) -> Any:
        return self._real.__aexit__(*details)


def _of_kind(kind: type, complaint: str) -> Callable[[Any], Any]:
    """Return a function that passes a generator of exactly this type through, and raises for anything else."""

    def checked(generator: Any) -> Any:
        if type(generator) is not kind:
            raise TypeError(complaint)
        return generator

    return checked


_manage = contextlib.contextmanager(_of_kind(GeneratorType, "contextmanager needs a `def` that yields"))
_manage_async = contextlib.asynccontextmanager(
    _of_kind(AsyncGeneratorType, "asynccontextmanager needs an `async def` that yields")
)


def contextmanager(function: Callable[..., Any], /) -> Callable[..., _Manager]:
    return lambda *arguments, **keywords: _Manager(_manage(function(*arguments, **keywords)))


def asynccontextmanager(function: Callable[..., Any], /) -> Callable[..., _AsyncManager]:
    return lambda *arguments, **keywords: _AsyncManager(_manage_async(function(*arguments, **keywords)))


class closing:
    """A `contextlib.closing` that reads `close` through the attribute guard."""

    def __init__(self, thing: object) -> None:
        self._thing = thing

    def __enter__(self) -> object:
        return self._thing

    def __exit__(self, *_: object) -> None:
        read(self._thing, "close")()


class aclosing:
    """A `contextlib.aclosing` that reads `aclose` through the attribute guard."""

    def __init__(self, thing: object) -> None:
        self._thing = thing

    async def __aenter__(self) -> object:
        return self._thing

    async def __aexit__(self, *_: object) -> None:
        await read(self._thing, "aclose")()
