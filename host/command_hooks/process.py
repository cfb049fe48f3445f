"""What a command hook's process may do that other children may not: leave jobs running, and go to the background."""

import re
from collections.abc import Mapping, Sequence

from hookfold.host.base.children import ChildProcess, Ran, TooMuchOutput
from hookfold.protocol.limits import MB

MAX_OUTPUT_BYTES = 64 * MB
#: A hook that begins its output with `{"async": true}` asks not to be waited for.
_GOES_ASYNC = re.compile(rb'\s*\{\s*("asyncTimeout"\s*:\s*\d+\s*,\s*)?"async"\s*:\s*true\s*(,[^{}\n]*)?\}')


class Flood(Exception):
    """There is too much output to read a decision from."""

    def __str__(self) -> str:
        return f"its output is over {MAX_OUTPUT_BYTES // MB} MB"


class HookProcess:
    """The process of one run of a command hook. Making one starts it, and whoever made it must close it."""

    def __init__(self, argv: Sequence[str], cwd: str, environment: Mapping[str, str], stdin: bytes) -> None:
        self._is_in_background = False
        self._child = ChildProcess(
            argv, cwd=cwd, environment=environment, stdin=stdin, max_bytes=MAX_OUTPUT_BYTES, leaves_jobs_running=True
        )

    async def finish(self, timeout_ms: float) -> Ran | None:
        """Wait for the hook to end. Return None if it goes to the background; a second call then waits for its end."""
        try:
            return await self._child.finish(timeout_ms, pause_if=self._take_async_request)
        except TooMuchOutput:
            raise Flood from None

    def close(self) -> None:
        self._child.close()

    def _take_async_request(self, stdout: bytearray) -> bool:
        """Cut the hook's request to go to the background out of its output. Return whether there was one."""
        if self._is_in_background or not (request := _GOES_ASYNC.match(bytes(stdout[:200]))):
            return False
        del stdout[: request.end()]
        self._is_in_background = True
        return True
