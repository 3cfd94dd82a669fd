"""Passes one request to its server, and the response back, as RFC 9110 has an intermediary do."""

import asyncio
import zlib
from collections.abc import Iterable, Iterator

import h11
import httpx

from .streams import BLOCK, Http, Pipe, first_to_end
from .substitution import Substitution
from .websocket import ConcealedFrames

Headers = list[tuple[bytes, bytes]]
Head = h11.Request | h11.Response | h11.InformationalResponse

_HOP_BY_HOP = {
    *(b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization"),
    *(b"proxy-authenticate", b"te", b"upgrade"),
}
_FRAMING = {b"content-length", b"transfer-encoding"}
_IDEMPOTENT = (b"GET", b"HEAD", b"OPTIONS", b"TRACE", b"PUT", b"DELETE")
_SWITCHING = 101


class Exchange:
    """`swap` holds the secrets that may go to this `url`."""

    def __init__(
        self, client: Http, request: h11.Request, url: httpx.URL, swap: Substitution | None
    ) -> None:
        self._client, self._request, self._url, self._swap = client, request, url, swap
        self._has_body = any(name in _FRAMING and value != b"0" for name, value in request.headers)

    @property
    def can_repeat(self) -> bool:
        return self._request.method in _IDEMPOTENT and not self._has_body

    async def run(self, server: Http, target: bytes, extra: Headers) -> None:
        headers = self._request_headers() + extra
        await server.send(h11.Request(method=self._request.method, target=target, headers=headers))
        if self._has_body:  # A server may answer before it has read all of that.
            await first_to_end(self._pass_body_and_wait(server), self._pass_response(server))
        else:
            await self._pass_body(server)
            await self._pass_response(server)

    def switched(self, server: Http) -> Pipe | None:
        """The server's side, if the two now speak another protocol."""
        if server.state.their_state is not h11.SWITCHED_PROTOCOL:
            return None
        return ConcealedFrames(server.rest(), self._swap) if self._swap else server.rest()

    def _request_headers(self) -> Headers:
        request, swap = self._request, self._swap
        # We must be able to read the response, to take the secret out of it.
        unreadable = (b"accept-encoding", b"sec-websocket-extensions") if swap else ()
        headers = _end_to_end(request, b"host", *unreadable)
        if swap:
            headers = [(name, swap.reveal(value)) for name, value in headers]
            headers.append((b"Accept-Encoding", b"identity"))
        if (hops := hops_left(request)) is not None:
            headers = [each for each in headers if each[0].lower() != b"max-forwards"]
            headers.append((b"Max-Forwards", b"%d" % max(0, hops - 1)))
        if request.http_version == b"1.1" and b"upgrade" in _options(request, b"connection"):
            offers = [it for it in _options(request, b"upgrade") if not swap or it == b"websocket"]
            headers += _upgrade(offers)
        # We give the name, or a server that hosts many sites could pass a secret to another.
        return [(b"Host", self._url.netloc), *headers]

    async def _pass_body(self, server: Http) -> None:
        event = h11.EndOfMessage()
        while self._client.state.their_state is h11.SEND_BODY:
            if isinstance(event := await self._client.receive(), h11.Data):
                await server.send(event)
        await server.send(h11.EndOfMessage(headers=event.headers))

    async def _pass_body_and_wait(self, server: Http) -> None:
        await self._pass_body(server)
        await asyncio.Future()

    async def _pass_response(self, server: Http) -> None:
        client, swap = self._client, self._swap
        is_modern = self._request.http_version == b"1.1"
        while isinstance(response := await server.receive(), h11.InformationalResponse):
            headers = _end_to_end(response)
            if response.status_code == _SWITCHING:
                headers += _upgrade(_options(response, b"upgrade"))
            if is_modern:
                await client.send(self._concealed(response, headers))
            if response.status_code == _SWITCHING:
                return
        if not isinstance(response, h11.Response):
            raise ConnectionResetError("it closed the connection")
        headers, inflater = _end_to_end(response), None
        if swap and self._request.method != b"HEAD" and response.status_code not in (204, 304):
            inflater = _Inflater.of(response)
            headers = _end_to_end(response, b"content-length", b"content-encoding")
        await client.send(self._concealed(response, headers))
        while isinstance(event := await server.receive(), h11.Data):
            for piece in inflater.feed(event.data) if inflater else [event.data]:
                await client.send(h11.Data(data=swap.conceal_part(bytes(piece)) if swap else piece))
        if inflater:
            inflater.finish()
        rest = swap.conceal_part(b"", last=True) if swap else b""
        trailers = self._concealed_fields(event.headers.raw_items() if is_modern else [])
        await client.send(h11.Data(data=rest), h11.EndOfMessage(headers=trailers))

    def _concealed(
        self, response: h11.Response | h11.InformationalResponse, headers: Headers
    ) -> h11.Event:
        reason = self._swap.conceal(response.reason) if self._swap else response.reason
        headers = self._concealed_fields(headers)
        return type(response)(status_code=response.status_code, headers=headers, reason=reason)

    def _concealed_fields(self, fields: Iterable[tuple[bytes, bytes]]) -> Headers:
        swap = self._swap
        return [(swap.conceal(k), swap.conceal(v)) if swap else (k, v) for k, v in fields]


class _Inflater:
    """Some servers send what they have stored compressed, whatever was asked for."""

    def __init__(self) -> None:
        self._member: zlib._Decompress | None = None  # gzip may have several, one after another.

    @classmethod
    def of(cls, response: h11.Response) -> "_Inflater | None":
        coding = b",".join(v for name, v in response.headers if name == b"content-encoding").lower()
        if coding not in (b"", b"identity", b"gzip", b"x-gzip", b"deflate"):
            raise OSError("its answer is compressed, unasked, so a secret in it would go unseen")
        return None if coding in (b"", b"identity") else cls()

    def feed(self, data: bytes) -> Iterator[bytes]:
        piece = b""
        while data or (piece and self._member):
            member = self._member = self._member or zlib.decompressobj(wbits=32 + zlib.MAX_WBITS)
            yield (piece := member.decompress(data, BLOCK))
            data = member.unconsumed_tail
            if member.eof:
                data, self._member = member.unused_data, None

    def finish(self) -> None:
        if self._member:
            raise OSError("its compressed answer ended early")


def hops_left(request: h11.Request) -> int | None:
    """How many intermediaries may still pass it on, if it says."""
    given = dict(request.headers).get(b"max-forwards", b"")
    applies = request.method in (b"TRACE", b"OPTIONS") and given.isdigit() and len(given) < 10
    return int(given) if applies else None


def _end_to_end(message: Head, *also: bytes) -> Headers:
    """Without the headers that are about one connection."""
    left_out = _HOP_BY_HOP.union(also, set(_options(message, b"connection")) - _FRAMING)
    if any(name == b"transfer-encoding" for name, _ in message.headers):
        left_out.add(b"content-length")  # Servers differ on which of the two counts.
    return [(k, v) for k, v in message.headers.raw_items() if k.lower() not in left_out]


def _options(message: Head, name: bytes) -> list[bytes]:
    listed = b",".join(value for each, value in message.headers if each == name)
    return [option for each in listed.lower().split(b",") if (option := each.strip())]


def _upgrade(protocols: list[bytes]) -> Headers:
    return [(b"Connection", b"Upgrade"), (b"Upgrade", b", ".join(protocols))] if protocols else []
