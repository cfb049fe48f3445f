"""Carries a framework's control-flow exceptions past the hooks, which may catch any `Exception` that core raises."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from inspect import isawaitable
from typing import Any


class _Carrier(BaseException):
    def __init__(self, error: Exception) -> None:
        self.error = error


@dataclass(frozen=True)
class ControlFlow:
    includes: Callable[[Exception], bool]

    @contextmanager
    def hiding(self) -> Iterator[None]:
        """Goes inside core."""
        try:
            yield
        except Exception as error:
            if self.includes(error) or (isinstance(error, ExceptionGroup) and error.subgroup(self.includes)):
                raise _Carrier(error) from None
            raise

    def hidden(self, function: Callable[..., Any]) -> Callable[..., Any]:
        async def call(*arguments: Any) -> Any:
            with self.hiding():
                result = function(*arguments)
                return await result if isawaitable(result) else result

        return call

    @contextmanager
    def restoring(self) -> Iterator[None]:
        """Goes around the dispatch."""
        try:
            yield
        except _Carrier as carrier:
            raise carrier.error from carrier.error.__cause__
