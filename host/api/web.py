"""`api.http.fetch`. Redirects are followed here, one at a time, so that each is judged against the grant."""

import codecs
import functools
import ssl
import zlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import anyio

from hookfold.host.base.api_errors import ApiFailure, Hindered, is_shortage
from hookfold.host.base.threads import in_thread
from hookfold.protocol.limits import TierLimits

if TYPE_CHECKING:
    import httpx

_MAX_REDIRECTS = 10
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


def host_and_port(url: "str | httpx.URL") -> tuple[str, int]:
    import httpx

    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL as error:
        raise ApiFailure(f"the URL is not valid: {error}") from None
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise ApiFailure("the URL must begin with http:// or https://, and name a host")
    if not 0 <= (parsed.port or 0) < 1 << 16:
        raise ApiFailure(f"the URL is not valid: there is no port {parsed.port}")
    return parsed.raw_host.decode().lower(), parsed.port or (443 if parsed.scheme == "https" else 80)


@functools.cache
def _certificates() -> ssl.SSLContext:
    import httpx

    return httpx.create_ssl_context()


async def fetch(
    e: dict[str, Any], timeout_ms: float, limits: TierLimits, authorise: Callable[[str, int], None]
) -> dict[str, Any]:
    certificates = await in_thread(_certificates)  # slow the first time, as is importing httpx
    import httpx

    authorise(*host_and_port(e["url"]))
    headers = httpx.Headers({"accept-encoding": "identity"})
    headers.update(e.get("headers") or {})
    if "host" in headers:
        raise ApiFailure("the Host header cannot be set, since it could name a host that was not granted")
    try:
        # A client for each call, so that no cookie passes from one plugin to another.
        async with httpx.AsyncClient(verify=certificates, timeout=None) as client:
            request = client.build_request(e.get("method") or "GET", e["url"], headers=headers, content=e.get("body"))
            with anyio.move_on_after(timeout_ms / 1000):
                for _ in range(_MAX_REDIRECTS + 1):
                    authorise(*host_and_port(request.url))
                    response = await client.send(request, stream=True)
                    try:
                        if response.next_request is None:
                            return await _read(response, limits.value_bytes // 4)
                    finally:
                        await response.aclose()
                    request = response.next_request
                raise ApiFailure(f"over the limit of {_MAX_REDIRECTS} redirects")
    except httpx.HTTPError as error:
        raise (Hindered if is_shortage(error) else ConnectionError)(f"{type(error).__name__}: {error}") from None
    raise TimeoutError(f"no whole answer within {timeout_ms:g}ms")


async def _read(response: "httpx.Response", max_bytes: int) -> dict[str, Any]:
    body = bytearray()
    with anyio.CancelScope() as reading:
        async for chunk in response.aiter_raw():  # httpx would inflate it with no limit
            if len(body) <= max_bytes:
                body += chunk
            else:
                reading.cancel()  # unlike `break`, this unwinds httpx's chain of generators
    coding = response.headers.get("content-encoding", "identity").lower()
    if body and coding not in ("identity", "gzip", "deflate"):
        raise ApiFailure(f"the response has a Content-Encoding that is not supported: {coding}")
    if coding != "identity" and len(body) <= max_bytes:
        body[:] = await in_thread(zlib.decompressobj(_GZIP_OR_ZLIB).decompress, body, max_bytes + 1)
    if len(body) > max_bytes:
        raise ApiFailure(f"the response is over {max_bytes:,} bytes, a quarter of the limit value_mb")
    if (charset := codecs.lookup(response.encoding or "utf-8").name) in ("punycode", "idna"):  # they take minutes
        raise ApiFailure(f"the response has a charset that is not supported: {charset}")
    return {"status": response.status_code, "headers": dict(response.headers), "text": body.decode(charset, "replace")}
