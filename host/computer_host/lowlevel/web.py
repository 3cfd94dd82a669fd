"""GET requests within an allowlist. Each hop connects to the very address that was checked."""

import asyncio
import functools
import ssl
import zlib
from collections.abc import Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass

import httpx

from .._common.errors import ComputerError
from .._common.secret import Secret, checked_secrets, placeholder
from .._network.allowlist import Address, Allowlist, RefusedError, host_of, port_of, resolve
from .._network.substitution import Secrets, Substitution

__all__ = ["Allowlist", "Download", "Downloader"]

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


class Downloader:
    """The arguments are those of `tools.FetchPolicy`. `placeholders` maps each to its hosts."""

    def __init__(
        self, allow: Sequence[str], private_networks: Sequence[str], secrets: Mapping[str, Secret]
    ) -> None:
        self._allowlist = Allowlist(allow, private_networks)
        self._secrets = Secrets(checked_secrets(secrets))
        self.placeholders = {placeholder(name): each.hosts for name, each in secrets.items()}

    async def get(
        self, text: str, headers: Mapping[str, str], *, redirects: int, max_bytes: int
    ) -> Download:
        """`headers` go with the first request only, so no redirect carries a secret further."""
        url, followed = self._allowlist.check_url(text), 0
        while True:
            swap = self._secrets.for_url(url)
            try:
                answer = await self._hop(url, {} if followed else headers, swap, max_bytes)
            except (httpx.HTTPError, OSError, UnicodeError, zlib.error) as error:
                reason = _concealed(str(error) or type(error).__name__, swap)
                raise ComputerError(f"Could not fetch {url}: {reason}") from None
            if isinstance(answer, Download):
                return answer
            if followed == redirects:
                limit = f"The limit is {redirects} redirect{'s' if redirects > 1 else ''}"
                rule = limit if redirects else "It was not followed"
                raise ComputerError(f"{url} redirects to {answer[:2000]}\n{rule}.")
            followed += 1
            try:
                url = self._allowlist.check_url(answer, base=url)
            except RefusedError as error:
                raise ComputerError(f"{url} redirects, but {error}") from None

    async def _hop(
        self, url: httpx.URL, given: Mapping[str, str], swap: Substitution | None, max_bytes: int
    ) -> Download | str:
        """The answer, or where it redirects to."""
        addresses = await resolve(url.raw_host.decode(), port_of(url))
        for address in addresses:
            self._allowlist.check_address(url, address)
        headers = httpx.Headers(_HEADERS)
        for name, value in given.items():
            headers[name] = swap.reveal(value.encode()).decode() if swap else value
        headers["Host"] = url.netloc.decode()
        # A client would keep cookies, follow redirects and use a proxy, which would look the name
        # up again and might get another address. A bare transport does none of that.
        transport = httpx.AsyncHTTPTransport(verify=await asyncio.to_thread(_tls))
        async with transport, aclosing(await _send(transport, url, addresses, headers)) as response:
            if response.has_redirect_location:
                return _concealed(response.headers["location"], swap)
            body = await _body(response, max_bytes + 1)
        body, cut = body[:max_bytes], len(body) > max_bytes
        return Download(
            url=str(url),
            status=response.status_code,
            reason=_concealed(response.reason_phrase, swap)[:100],
            content_type=_concealed(response.headers.get("content-type", ""), swap)[:200],
            charset=response.charset_encoding,
            body=swap.conceal_part(body, last=not cut) if swap else body,
            cut=cut,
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
        raise ComputerError(f"The server compressed its answer with {coding[:50]}, unasked.")
    inflater = None if coding == "identity" else zlib.decompressobj(wbits=32 + zlib.MAX_WBITS)
    body = bytearray()
    async for piece in response.aiter_raw():
        body += inflater.decompress(piece, limit - len(body)) if inflater else piece
        if len(body) >= limit or (inflater and inflater.eof):
            break
    else:
        if inflater and body:
            raise ComputerError("The server's compressed answer ended early.")
    return bytes(body[:limit])


def _concealed(text: str, swap: Substitution | None) -> str:
    return swap.conceal(text.encode()).decode() if swap else text


@functools.cache
def _tls() -> ssl.SSLContext:
    return httpx.create_ssl_context()
