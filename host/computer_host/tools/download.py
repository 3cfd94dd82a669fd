"""One guarded GET. Each hop is checked, and connects to the very address that was checked."""

import asyncio
import functools
import ssl
import zlib
from collections.abc import Mapping
from dataclasses import dataclass

import httpx

from .._network.allowlist import Address, Allowlist, RefusedError, host_of, port_of, resolve
from .._network.substitution import Secrets, Substitution
from .display import count
from .reply import ToolError

_HEADERS = {"User-Agent": "computerd", "Accept": "*/*", "Accept-Encoding": "gzip"}
_CONNECT_TIMEOUT = 5.0


@dataclass(frozen=True)
class Download:
    url: str
    status: int
    reason: str
    content_type: str
    charset: str | None
    body: bytes
    cut: bool


async def download(
    text: str,
    allowlist: Allowlist,
    secrets: Secrets,
    headers: Mapping[str, str],
    *,
    redirects: int,
    max_bytes: int,
) -> Download:
    """`headers` go with the first request only, so no redirect carries a secret further."""
    url = allowlist.check_url(text)
    followed = 0
    while True:
        try:
            answer = await _get(url, allowlist, max_bytes, swap := secrets.for_url(url), headers)
        except (httpx.HTTPError, OSError, UnicodeError, zlib.error) as error:
            reason = str(error) or type(error).__name__
            raise ToolError(f"Could not fetch {url}: {_concealed(reason, swap)}") from None
        headers = {}
        if isinstance(answer, Download):
            return answer
        if followed == redirects:
            rule = (
                f"The limit is {count(redirects, 'redirect')}"
                if redirects
                else "It was not followed"
            )
            raise ToolError(f"{url} redirects to {answer[:2000]}\n{rule}.")
        followed += 1
        try:
            url = allowlist.check_url(answer, base=url)
        except RefusedError as error:
            raise ToolError(f"{url} redirects, but {error}") from None


async def _get(
    url: httpx.URL,
    allowlist: Allowlist,
    max_bytes: int,
    swap: Substitution | None,
    given: Mapping[str, str],
) -> Download | str:
    """The answer, or where it redirects to."""
    addresses = await resolve(url.raw_host.decode(), port_of(url))
    for address in addresses:
        allowlist.check_address(url, address)
    # A bare transport has no cookies, no redirects and no proxy, which would resolve names anew.
    async with httpx.AsyncHTTPTransport(verify=await asyncio.to_thread(_tls)) as transport:
        headers = httpx.Headers(_HEADERS)
        for name, value in given.items():
            headers[name] = swap.reveal(value.encode()).decode() if swap else value
        headers["Host"] = url.netloc.decode()
        response = await _send(transport, url, addresses, headers)
        try:
            if response.has_redirect_location:
                return _concealed(response.headers["location"], swap)
            body = await _body(response, max_bytes + 1)
        finally:
            await response.aclose()
    return Download(
        url=str(url),
        status=response.status_code,
        reason=_concealed(response.reason_phrase, swap)[:100],
        content_type=_concealed(response.headers.get("content-type", ""), swap)[:200],
        charset=response.charset_encoding,
        body=swap.conceal_part(body[:max_bytes], last=len(body) <= max_bytes)
        if swap
        else body[:max_bytes],
        cut=len(body) > max_bytes,
    )


async def _send(
    transport: httpx.AsyncHTTPTransport,
    url: httpx.URL,
    addresses: list[Address],
    headers: httpx.Headers,
) -> httpx.Response:
    first, *others = addresses
    request = httpx.Request(
        "GET",
        url.copy_with(host=str(first)),
        headers=headers,
        extensions={
            "sni_hostname": host_of(url),  # The certificate is checked against it too.
            "timeout": {"connect": _CONNECT_TIMEOUT if others else None},
        },
    )
    try:
        return await transport.handle_async_request(request)
    except (httpx.ConnectError, httpx.ConnectTimeout):
        if not others:
            raise
        return await _send(transport, url, others, headers)


async def _body(response: httpx.Response, limit: int) -> bytes:
    """Up to `limit` bytes. httpx would inflate each piece whole, however large it became."""
    coding = response.headers.get("content-encoding", "identity").lower()
    if coding not in ("identity", "gzip", "x-gzip", "deflate"):
        raise ToolError(f"The server compressed its answer with {coding[:50]}, unasked.")
    inflater = None if coding == "identity" else zlib.decompressobj(wbits=32 + zlib.MAX_WBITS)
    body = bytearray()
    async for piece in response.aiter_raw():
        body += inflater.decompress(piece, limit - len(body)) if inflater else piece
        if len(body) >= limit or (inflater and inflater.eof):
            break
    else:
        if inflater and body:
            raise ToolError("The server's compressed answer ended early.")
    return bytes(body[:limit])


def _concealed(text: str, swap: Substitution | None) -> str:
    return swap.conceal(text.encode()).decode() if swap else text


@functools.cache
def _tls() -> ssl.SSLContext:
    return httpx.create_ssl_context()
