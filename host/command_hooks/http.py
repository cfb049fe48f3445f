"""Runs an `http` handler: the event is POSTed, and the reply is read as a command's stdout is."""

import re
from collections.abc import Mapping

import anyio

from hookfold.host.base.children import Ran
from hookfold.host.base.http_client import (
    BodyTooLarge,
    UnreadableBody,
    UnusableProxy,
    client_for,
    import_httpx,
    read_body,
)
from hookfold.host.command_hooks.process import MAX_OUTPUT_BYTES, Flood
from hookfold.host.command_hooks.replies import CommandFailed
from hookfold.host.config.handlers import Command

_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)\}|\$([A-Za-z_]\w*)")
#: An event that is meant for this machine is never handed to a proxy.
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")


def _headers(command: Command, environment: Mapping[str, str]) -> dict[bytes, bytes]:
    """Return the handler's headers, with the variables that it may use filled in, and the others left empty."""

    def value(variable: re.Match[str]) -> str:
        name = variable[1] or variable[2]
        return environment.get(name, "") if name in command.header_variables else ""

    headers = {b"content-type": b"application/json"}
    for name, text in command.headers:
        one_line = re.sub("[\r\n\0]", "", _VARIABLE.sub(value, text)).strip()
        headers[name.lower().encode()] = one_line.encode(errors="replace")
    return headers


async def post(command: Command, environment: Mapping[str, str], event: bytes) -> Ran:
    """Send the event, and return the reply as if a command had printed it and exited with 0."""
    await import_httpx()
    import httpx

    try:
        url = httpx.URL(command.url)
        with anyio.move_on_after(command.timeout_ms / 1000):
            async with (
                client_for(url, may_use_proxy=url.host not in _THIS_MACHINE) as client,
                client.stream("POST", url, content=event, headers=_headers(command, environment)) as reply,
            ):
                if not reply.is_success:
                    raise CommandFailed(f"it answered with status {reply.status_code}")
                body = await read_body(reply, MAX_OUTPUT_BYTES)
                return Ran(0, body.decode(errors="replace"), "")
    except BodyTooLarge:
        raise Flood from None
    except (UnreadableBody, UnusableProxy) as error:
        raise CommandFailed(str(error)) from None
    except (httpx.HTTPError, httpx.InvalidURL) as error:  # its text may quote a header, so only its kind is told
        raise CommandFailed(f"the request failed ({type(error).__name__})") from error
    raise TimeoutError(f"it did not answer within {command.timeout_ms:g}ms")
