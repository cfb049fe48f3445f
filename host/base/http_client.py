"""The HTTP client of `api.http.fetch` and of `http` command hooks: httpx, with two of its jobs done here.

- The choice of a proxy. httpx sets up every proxy variable before its first request, so one entry that it cannot read
  breaks all requests, even those that need no proxy. Here only the variable that applies to a URL is used.
- The inflation of a body. httpx does that with no limit, so a small response could fill the host's memory.

httpx is slow to import, so it is imported only when a request is made.
"""

import contextlib
import functools
import ipaddress
import ssl
import zlib
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import anyio

from hookfold.host.base.threads import in_thread

if TYPE_CHECKING:
    from http.cookiejar import CookieJar

    import httpx

_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32
_RAW_DEFLATE = -zlib.MAX_WBITS
_DEFAULT_PORTS = {"http": 80, "https": 443}


class UnusableProxy(Exception):
    """The proxy that applies to a request cannot be used. The message leaves out its URL, which may hold a password."""


class UnreadableBody(Exception):
    """A response's body is damaged, or is in an encoding that is not supported."""


class BodyTooLarge(Exception):
    """A response's body is over the limit, as it was sent or once inflated."""


@functools.cache
def _tls_context(needs_certificates: bool) -> ssl.SSLContext:
    """Return the context for a client. Plain HTTP gets one that trusts nobody, and so costs no reading of files."""
    import httpx

    return httpx.create_ssl_context() if needs_certificates else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


async def import_httpx() -> None:
    """Import httpx in a thread, so that an `import httpx` after this does not hold up the loop."""
    await in_thread(_tls_context, False)


@contextlib.asynccontextmanager
async def client_for(
    url: "httpx.URL", *, may_use_proxy: bool = True, cookies: "CookieJar | None" = None
) -> AsyncIterator["httpx.AsyncClient"]:
    """Open a client for one request to `url`. It follows no redirect, and leaves the deadline to its caller."""
    import httpx

    context = await in_thread(_tls_context, url.scheme == "https")
    variable, proxy = proxy_for(url) if may_use_proxy else (None, None)
    headers = {"accept-encoding": "identity"}
    try:
        client = httpx.AsyncClient(
            verify=context, proxy=proxy, trust_env=False, timeout=None, headers=headers, cookies=cookies
        )
    except ImportError:
        raise UnusableProxy(f"{variable} names a SOCKS proxy, which needs: pip install 'httpx[socks]'") from None
    except (ValueError, httpx.InvalidURL):
        raise UnusableProxy(f"{variable} is not the URL of an http, https or socks5 proxy") from None
    async with client:
        yield client


def proxy_for(url: "httpx.URL") -> tuple[str, str] | tuple[None, None]:
    """Return the name of the variable that gives this URL a proxy, and that proxy."""
    from urllib.request import getproxies

    proxies = getproxies()
    exemptions = proxies.get("no", "").lower().replace(",", " ").split()
    if not any(_exempts(entry, url) for entry in exemptions):
        for scheme in (url.scheme, "all"):
            if proxy := proxies.get(scheme):
                return f"{scheme.upper()}_PROXY", proxy if "://" in proxy else f"http://{proxy}"
    return None, None


def _exempts(entry: str, url: "httpx.URL") -> bool:
    """Return whether one entry of NO_PROXY covers the URL. An entry that cannot be read covers nothing.

    An entry is `*`, an address or a range of them, a domain with all beneath it, or `.domain` or `*.domain` for only
    what is beneath it. A scheme or a port narrows it. No name is looked up, so a range covers only literal addresses.
    """
    host = url.raw_host.decode().lower().rstrip(".")
    with contextlib.suppress(ValueError):  # unless both are addresses
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    try:
        parts = urlsplit(entry if "://" in entry else f"all://{entry}")
        port = parts.port
    except ValueError:
        return False
    if parts.scheme not in ("all", url.scheme) or port not in (None, url.port or _DEFAULT_PORTS.get(url.scheme)):
        return False
    if parts.hostname == "*":
        return True
    domain = (parts.hostname or "").removeprefix("*").rstrip(".")
    return host == domain or (bool(domain) and host.endswith(f".{domain.removeprefix('.')}"))


async def read_body(response: "httpx.Response", max_bytes: int) -> bytes:
    """Read a streamed response, and inflate it if it is compressed. Raise BodyTooLarge or UnreadableBody."""
    received = bytearray()
    with anyio.CancelScope() as reading:
        async for chunk in response.aiter_raw():
            if len(received) <= max_bytes:
                received += chunk
            if len(received) > max_bytes:
                reading.cancel()  # unlike `break`, this unwinds httpx's chain of generators
    if len(received) > max_bytes:
        raise BodyTooLarge
    coding = response.headers.get("content-encoding", "identity").lower()
    if coding == "identity" or not received:
        return bytes(received)
    if coding not in ("gzip", "deflate"):
        raise UnreadableBody(f"the response has a Content-Encoding that is not supported: {coding}")
    return await in_thread(_inflate, received, coding, max_bytes)


def _inflate(data: bytearray, coding: str, max_bytes: int) -> bytes:
    # Some servers send `deflate` without the header that it should have.
    formats = (_GZIP_OR_ZLIB, _RAW_DEFLATE) if coding == "deflate" else (_GZIP_OR_ZLIB,)
    for window_bits in formats:
        inflater = zlib.decompressobj(window_bits)
        with contextlib.suppress(zlib.error):
            body = inflater.decompress(data, max_bytes + 1)
            if len(body) > max_bytes:
                raise BodyTooLarge
            if inflater.eof:
                return body
    raise UnreadableBody(f"the response's {coding} data is damaged or cut short")
