"""`api.http.fetch`. Redirects are followed here, one at a time, so that each is judged against the grant."""

import codecs
import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import anyio

from hookfold.host.base.api_errors import ApiFailure, Hindered, is_shortage
from hookfold.host.base.http_client import (
    BodyTooLarge,
    UnreadableBody,
    UnusableProxy,
    client_for,
    import_httpx,
    read_body,
)
from hookfold.protocol.limits import TierLimits

if TYPE_CHECKING:
    import httpx

_MAX_REDIRECTS = 10
#: Decoding a large body with one of these takes minutes.
_SLOW_CHARSETS = ("punycode", "idna")


def host_and_port(url: "str | httpx.URL") -> tuple[str, int]:
    """Return the host and port that a request to this URL would reach. Raise ApiFailure if it is not a web URL."""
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


async def fetch(
    e: dict[str, Any], timeout_ms: float, limits: TierLimits, authorise: Callable[[str, int], None]
) -> dict[str, Any]:
    """Make the request that `e` describes. `authorise` is given each host and port first, and raises to refuse it."""
    await import_httpx()
    import httpx

    authorise(*host_and_port(e["url"]))
    if "host" in httpx.Headers(e.get("headers") or {}):
        raise ApiFailure("the Host header cannot be set, since it could name a host that was not granted")
    try:
        with anyio.move_on_after(timeout_ms / 1000):
            return await _follow_redirects(e, limits.value_bytes // 4, authorise)
    except UnusableProxy as error:
        raise ConnectionError(str(error)) from None
    except httpx.HTTPError as error:
        kind = Hindered if is_shortage(error) else ConnectionError
        raise kind(f"{type(error).__name__}: {error}") from None
    raise TimeoutError(f"no whole answer within {timeout_ms:g}ms")


async def _follow_redirects(e: dict[str, Any], max_bytes: int, authorise: Callable[[str, int], None]) -> dict[str, Any]:
    from http.cookiejar import CookieJar

    import httpx

    cookies = CookieJar()  # one for each call, so that no cookie passes from one plugin to another
    url = httpx.URL(e["url"])
    request = None
    for _ in range(_MAX_REDIRECTS + 1):
        async with client_for(url, cookies=cookies) as client:  # each host may need another proxy
            if request is None:
                method = e.get("method") or "GET"
                request = client.build_request(method, url, headers=e.get("headers"), content=e.get("body"))
            async with contextlib.aclosing(await client.send(request, stream=True)) as response:
                if response.next_request is None:
                    return await _as_result(response, max_bytes)
        request = response.next_request
        url = request.url
        authorise(*host_and_port(url))
    raise ApiFailure(f"over the limit of {_MAX_REDIRECTS} redirects")


async def _as_result(response: "httpx.Response", max_bytes: int) -> dict[str, Any]:
    try:
        body = await read_body(response, max_bytes)
    except BodyTooLarge:
        raise ApiFailure(f"the response is over {max_bytes:,} bytes, a quarter of the limit value_mb") from None
    except UnreadableBody as error:
        raise ApiFailure(str(error)) from None
    charset = codecs.lookup(response.encoding or "utf-8").name
    if charset in _SLOW_CHARSETS:
        raise ApiFailure(f"the response has a charset that is not supported: {charset}")
    return {"status": response.status_code, "headers": dict(response.headers), "text": body.decode(charset, "replace")}
