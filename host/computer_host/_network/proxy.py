"""Serves one connection from a command, which is not trusted, as an HTTP proxy.

A CONNECT becomes a tunnel that we do not look into, unless it leads to a secret's host. There we
play the server, and pass on each request as we do a plain one.
"""

import asyncio
import base64
import contextlib
import ssl
import zlib
from collections.abc import Awaitable, Callable, Iterable, Iterator
from importlib.resources import files
from typing import Any

import h11
import httpx

from .._common.results import NetworkRequest
from .allowlist import RefusedError, host_of, parse_url, port_of
from .authority import Authority, host_trust
from .policy import Policy
from .streams import BLOCK, Http, Pipe, Socket, TlsServer
from .substitution import Substitution
from .upstream import Route

Headers = list[tuple[bytes, bytes]]
# Is told the id of the command, as far as the client says, and what it asked for.
Recorder = Callable[[str, NetworkRequest], Awaitable[None]]

_HEAD_WAIT = 60.0
_TLS_HANDSHAKE = b"\x16"
_HOP_BY_HOP = {
    *(b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization"),
    *(b"proxy-authenticate", b"te", b"trailer", b"upgrade", b"expect"),
}
_FAILURES = (OSError, h11.ProtocolError, zlib.error)


class Proxy:
    """One for each sandbox. Creating it reads files, so do that in a thread."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self._serving: dict[_Connection, asyncio.Task[Any] | None] = {}
        self.trust = host_trust()
        self.authority = Authority(self.trust)
        self.node_preload = files(__package__).joinpath("preload.js").read_bytes()

    async def serve(self, client: Pipe, record: Recorder) -> None:
        with contextlib.suppress(*_FAILURES), contextlib.closing(_Connection(self, record)) as each:
            self._serving[each] = asyncio.current_task()
            try:
                await each.serve(client)
            finally:
                del self._serving[each]

    def adopt(self, policy: Policy) -> None:
        """Obey another policy, and cut the connections that it would not have allowed."""
        self.policy = policy
        for connection, task in self._serving.items():
            try:
                if connection.route:
                    policy.check_host(connection.route.url)
                    for address in connection.route.addresses:
                        policy.check_address(connection.route.url, address)
            except RefusedError:
                if task:
                    task.cancel()


class _Connection:
    def __init__(self, proxy: Proxy, record: Recorder) -> None:
        self.route: Route | None = None  # The latest that was allowed.
        self._proxy = proxy
        self._record = record
        self._command = ""
        self._server: tuple[httpx.URL, Route, Socket, Http] | None = None

    async def serve(self, pipe: Pipe, inside: httpx.URL | None = None, early: bytes = b"") -> None:
        """`inside` is where the tunnel leads that this pipe came out of."""
        client = Http(pipe, h11.SERVER)
        if early:
            client.state.receive_data(early)
        while True:
            url = inside
            try:
                try:
                    request = await asyncio.wait_for(client.receive(), _HEAD_WAIT)
                except h11.RemoteProtocolError as error:
                    return await _answer(client, error.error_status_hint, "that is not HTTP/1.1")
                except TimeoutError:
                    return None
                if not isinstance(request, h11.Request):
                    return None
                self._command = self._command if inside else _command_of(request)
                if request.method == b"CONNECT" and not inside:
                    url = parse_url(f"https://{request.target.decode('latin-1')}")
                    return await self._tunnel(client, self._proxy.policy.tunnel_to(url))
                if inside and not request.target.startswith(b"/"):
                    raise RefusedError("a request in a tunnel must name only a path")
                url = inside or parse_url(request.target.decode("latin-1"))
                await self._forward(
                    client, request, url, request.target if inside else url.raw_path
                )
            except RefusedError as error:
                return await _answer(client, 403, str(error))
            except _FAILURES as error:
                if url is None:
                    raise
                return await _answer(client, 502, f"could not reach {host_of(url)}: {_why(error)}")
            if not client.start_next():
                return None

    def close(self) -> None:
        if self._server:
            self._server[2].close()
            self._server = None

    async def _route(self, url: httpx.URL) -> Route:
        """Decide, and put that on record before anything is sent."""
        refusal = ""
        try:
            self.route = await Route.find(url, self._proxy.policy)
            return self.route
        except RefusedError as error:
            refusal = str(error)
            raise
        finally:
            asked = NetworkRequest(host_of(url), port_of(url), not refusal, refusal)
            await self._record(self._command, asked)

    async def _tunnel(self, client: Http, url: httpx.URL) -> None:
        route, proxy = await self._route(url), self._proxy
        if not isinstance(await client.receive(), h11.EndOfMessage):
            raise RefusedError("a CONNECT has no body")
        established = h11.Response(status_code=200, headers=[], reason="Connected")
        if proxy.policy.secrets.for_url(url):
            await client.send(established)
            early = client.state.trailing_data[0] or await asyncio.wait_for(
                client.pipe.read(), _HEAD_WAIT
            )
            is_tls = early.startswith(_TLS_HANDSHAKE)
            url = url.copy_with(scheme="https" if is_tls else "http", port=port_of(url))
            if not is_tls:
                return await self.serve(client.pipe, url, early)
            context = await asyncio.to_thread(proxy.authority.context_for, host_of(url))
            await self.serve(tls := TlsServer(client.pipe, context, early), url)
            return await tls.finish()
        with contextlib.closing(await route.connect(proxy.trust, tunnel=True, tls=False)) as server:
            await client.send(established)
            await server.write(client.state.trailing_data[0])
            await _first_to_end(_copy(client.pipe, server), _copy(server, client.pipe))
            return await server.flush()

    async def _forward(
        self, client: Http, request: h11.Request, url: httpx.URL, path: bytes
    ) -> None:
        route, server = await self._server_for(
            origin := url.copy_with(raw_path=b"/", fragment=None)
        )
        swap = self._proxy.policy.secrets.for_url(url)
        # We give the name, or a server that hosts many sites could pass a secret to another.
        headers = [(b"Host", url.netloc), *_end_to_end(request, b"host")]
        if swap:  # We must be able to read the response, to take the secret out of it.
            headers = [(k, swap.reveal(v)) for k, v in headers if k.lower() != b"accept-encoding"]
            headers.append((b"Accept-Encoding", b"identity"))
        if route.proxy and url.scheme == "http":
            headers, path = headers + route.proxy_headers, str(origin).encode()[:-1] + path
        if client.state.they_are_waiting_for_100_continue:
            await client.send(h11.InformationalResponse(status_code=100, headers=[]))
        await server.send(h11.Request(method=request.method, target=path, headers=headers))
        # A server may answer before it has read the whole body.
        sending = asyncio.create_task(_pass_body(client, server))
        try:
            await asyncio.sleep(0)
            await _first_to_end(
                _pass_response(server, client, request, swap), _until_error(sending)
            )
        finally:
            sending.cancel()
        if not server.start_next():
            self.close()

    async def _server_for(self, origin: httpx.URL) -> tuple[Route, Http]:
        if self._server and (self._server[0] != origin or self._server[2].reader.at_eof()):
            self.close()
        if not self._server:
            route, tls = await self._route(origin), origin.scheme == "https"
            socket = await route.connect(self._proxy.trust, tunnel=tls, tls=tls)
            self._server = origin, route, socket, Http(socket, h11.CLIENT)
        return self._server[1], self._server[3]


async def _pass_body(client: Http, server: Http) -> None:
    while isinstance(event := await client.receive(), h11.Data):
        await server.send(event)
    await server.send(h11.EndOfMessage())


async def _pass_response(
    server: Http, client: Http, request: h11.Request, swap: Substitution | None
) -> None:
    while isinstance(response := await server.receive(), h11.InformationalResponse):
        pass
    if not isinstance(response, h11.Response):
        raise ConnectionResetError("it closed the connection")
    headers, reason, inflater = _end_to_end(response), response.reason, None
    if swap:
        if request.method != b"HEAD" and response.status_code not in (204, 304):
            inflater = _Inflater.of(response)
            headers = _end_to_end(response, b"content-length", b"content-encoding")
        headers = [(swap.conceal(k), swap.conceal(v)) for k, v in headers]
        reason = swap.conceal(reason)
    await client.send(
        h11.Response(status_code=response.status_code, headers=headers, reason=reason)
    )
    while isinstance(event := await server.receive(), h11.Data):
        for piece in inflater.feed(event.data) if inflater else [event.data]:
            await client.send(h11.Data(data=swap.conceal_part(bytes(piece)) if swap else piece))
    if inflater:
        inflater.finish()
    rest = swap.conceal_part(b"", last=True) if swap else b""
    await client.send(h11.Data(data=rest), h11.EndOfMessage())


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


def _end_to_end(message: h11.Request | h11.Response, *also: bytes) -> Headers:
    """Without the headers that are about one connection."""
    left_out = _HOP_BY_HOP.union(also)
    if any(name == b"transfer-encoding" for name, _ in message.headers):
        left_out.add(b"content-length")  # Servers differ on which of the two counts.
    return [(k, v) for k, v in message.headers.raw_items() if k.lower() not in left_out]


def _command_of(request: h11.Request) -> str:
    """The daemon gives each command a proxy address that has its id as the user name."""
    header = dict(request.headers).get(b"proxy-authorization", b"")
    with contextlib.suppress(ValueError):
        return base64.b64decode(header.partition(b" ")[2]).partition(b":")[0].decode()
    return ""


async def _answer(client: Http, status: int, text: str) -> None:
    """Many clients show only the status line of a failed CONNECT, so the text is there too."""
    if client.state.our_state in (h11.IDLE, h11.SEND_RESPONSE):
        line = " ".join(f"computerd: {text}".split()).encode("ascii", "replace")
        line = bytes(each for each in line if 32 <= each < 127)
        headers = [("Content-Type", "text/plain"), ("Connection", "close")]
        headers.append(("Content-Length", str(len(line) + 1)))
        await client.send(h11.Response(status_code=status, headers=headers, reason=line))
        await client.send(h11.Data(data=line + b"\n"), h11.EndOfMessage())


def _why(error: Exception) -> str:
    """h11's own words quote the line at fault, which may hold a secret."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({error.verify_message})"
    if isinstance(error, OSError):
        return error.strerror or str(error) or "it did not answer in time"
    return "the exchange was not valid HTTP/1.1"


async def _copy(source: Pipe, target: Pipe) -> None:
    while data := await source.read():
        await target.write(data)


async def _until_error(task: "asyncio.Task[None]") -> None:
    """A server that stops reading may still have an answer, so only the client's faults count."""
    with contextlib.suppress(OSError):
        await task
    await asyncio.Future()


async def _first_to_end(*jobs: Awaitable[None]) -> None:
    tasks: Iterable[asyncio.Future[None]] = [asyncio.ensure_future(job) for job in jobs]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    done.pop().result()
