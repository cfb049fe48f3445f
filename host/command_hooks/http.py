"""An `http` handler: the event is POSTed, and the reply is read as a command's stdout is."""

import functools
import re
import ssl
from collections.abc import Mapping
from urllib.parse import urlsplit

import anyio

from hookfold.host.base.children import Ran
from hookfold.host.base.threads import in_thread
from hookfold.host.command_hooks.process import MAX_OUTPUT_BYTES, Flood
from hookfold.host.command_hooks.replies import CommandFailed
from hookfold.host.config.handlers import Command

_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)\}|\$([A-Za-z_]\w*)")


@functools.cache
def _trust(is_tls: bool) -> ssl.SSLContext:
    """Loading httpx and the certificates is slow, so this runs in a thread."""
    import httpx

    return httpx.create_ssl_context() if is_tls else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def _headers(command: Command, environment: Mapping[str, str]) -> dict[str, bytes]:
    def value(variable: re.Match[str]) -> str:
        name = variable[1] or variable[2]
        return environment.get(name, "") if name in command.header_variables else ""

    return {"content-type": b"application/json"} | {
        name.lower(): re.sub("[\r\n\0]", "", _VARIABLE.sub(value, text)).strip().encode(errors="replace")
        for name, text in command.headers
    }


async def post(command: Command, environment: Mapping[str, str], event: bytes) -> Ran:
    address, body = urlsplit(command.url), bytearray()
    trust = await in_thread(_trust, address.scheme == "https")
    import httpx

    headers = [(name.encode(), value) for name, value in _headers(command, environment).items()]
    may_use_proxy = address.hostname not in ("localhost", "127.0.0.1", "::1")
    try:
        with anyio.move_on_after(command.timeout_ms / 1000):
            async with (
                httpx.AsyncClient(
                    verify=trust, trust_env=may_use_proxy, timeout=None, follow_redirects=False
                ) as client,
                client.stream("POST", command.url, content=event, headers=headers) as reply,
            ):
                if not reply.is_success:
                    raise CommandFailed(f"it answered with status {reply.status_code}")
                async for chunk in reply.aiter_bytes():
                    body += chunk
                    if len(body) > MAX_OUTPUT_BYTES:
                        raise Flood
                return Ran(0, body.decode(errors="replace"), "")
    except (httpx.HTTPError, httpx.InvalidURL, ImportError) as error:  # its text may quote a header
        raise CommandFailed(f"the request failed ({type(error).__name__})") from error
    raise TimeoutError(f"it did not answer within {command.timeout_ms:g}ms")
