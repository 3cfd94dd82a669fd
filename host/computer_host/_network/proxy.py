"""Serves one connection from a command, which is not trusted.

It is made to an HTTP proxy, or straight to a server. The latter, like a CONNECT, becomes a tunnel
that we do not look into, unless it leads to a secret's host. There we play the server, and pass on
each request as we do a plain one.
"""

import asyncio
import base64
import contextlib
import ssl
import zlib
from collections.abc import Awaitable, Callable, Iterator
from importlib.resources import files
from typing import Any, Protocol

import h11
import httpx

from computer_protocol.messages import Listen

from .._common.results import NetworkRequest
from .allowlist import RefusedError, host_of, parse_url, port_of
from .authority import Authority
from .exchange import Exchange, hops_left
from .names import Names
from .policy import Policy
from .streams import Http, Pipe, Resumed, Socket, Tls, splice
from .trust import as_keystore, as_pem, host_trust
from .upstream import Route, authority_of

_HEAD_WAIT = 60.0
_TLS_HANDSHAKE = b"\x16"
_FAILURES = (OSError, h11.ProtocolError, zlib.error)


class Recorder(Protocol):
    """`command` is an id, as far as the client or the daemon says."""

    async def record(self, command: str, request: NetworkRequest) -> None: ...
    async def tell(self, command: str, text: str) -> None: ...


class Proxy:
    """One for each sandbox. Creating it reads files, so do that in a thread.

    A client whose pipe is not finished when it has been served is to be reset.
    """

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self._serving: dict[_Connection, asyncio.Task[Any] | None] = {}
        self._names = Names()
        self.trust, trusted = host_trust()
        self.authority = Authority()
        trusted.insert(0, self.authority.certificate)
        preload = files(__package__).joinpath("preload.js").read_bytes()
        self._files = as_pem(trusted), as_keystore(trusted), preload

    def listen(self) -> Listen:
        return Listen(*self._files, self.policy.loopback_servers(), proxy=True)

    def address_of(self, name: str) -> str | None:
        """A made-up one, if the name is allowed. Nothing is looked up."""
        policy = self.policy
        return self._names.address_of(name, policy.hosts) if policy.allows_name(name) else None

    async def serve(self, client: Pipe, recorder: Recorder) -> None:
        """As an HTTP proxy."""
        with self._connection(recorder, "") as connection:
            await connection.serve(client)

    async def carry(
        self,
        server: tuple[str, int],
        accept: Callable[[], Awaitable[Pipe]],
        recorder: Recorder,
        command: str,
    ) -> None:
        """For a client that is connecting to `server`. It waits, until we `accept` it."""
        host = self._names.host_at(server[0], self.policy.hosts)
        with self._connection(recorder, command) as connection:
            await connection.carry(authority_of(host, server[1]), accept)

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

    @contextlib.contextmanager
    def _connection(self, recorder: Recorder, command: str) -> Iterator["_Connection"]:
        connection = _Connection(self, recorder, command)
        self._serving[connection] = asyncio.current_task()
        try:
            with contextlib.suppress(RefusedError, *_FAILURES):
                yield connection
        finally:
            del self._serving[connection]
            connection.close(reset=True)


class _Connection:
    def __init__(self, proxy: Proxy, recorder: Recorder, command: str) -> None:
        self.route: Route | None = None  # The latest that was allowed.
        self._proxy = proxy
        self._recorder = recorder
        self._command = command
        self._socket: Socket | None = None
        self._server: tuple[Route, Http] | None = None  # On that socket, if we speak HTTP there.

    async def carry(self, target: str, accept: Callable[[], Awaitable[Pipe]]) -> None:
        url = self._tunnel_to(target)
        try:
            server = await self._open_tunnel(url)
        except ConnectionRefusedError:  # The client is told just that.
            return
        except _FAILURES as error:
            await self._recorder.tell(self._command, _unreached(url, error))
            return
        await self._run_tunnel(await accept(), url, server)

    async def serve(self, pipe: Pipe, inside: httpx.URL | None = None) -> None:
        """`inside` is where the tunnel leads that this pipe came out of."""
        client = Http(pipe, h11.SERVER)
        while await self._serve_request(client, inside):
            if not client.start_next():
                self.close()
                await pipe.finish()
                return

    def close(self, *, reset: bool = False) -> None:
        if self._socket:
            self._socket.close(reset=reset)
        self._socket = self._server = None

    async def _serve_request(self, client: Http, inside: httpx.URL | None) -> bool:
        """False if the connection went on to carry something else, and that has ended."""
        try:
            async with asyncio.timeout(_HEAD_WAIT):
                request = await client.receive()
        except h11.RemoteProtocolError as error:
            return await _answer(client, None, error.error_status_hint, "that is not HTTP/1.1")
        except TimeoutError:
            return True
        if not isinstance(request, h11.Request):
            return True
        url, target = inside, request.target.decode("latin-1")
        self._command = self._command if inside else _command_of(request)
        try:
            if request.method == b"CONNECT" and not inside:
                await self._connect(client, url := self._tunnel_to(target))
                return False
            if inside and not (target.startswith("/") or target == "*"):
                raise RefusedError("a request in a tunnel must name only a path")
            if not inside and hops_left(request) == 0:
                return await _answer(client, request, 405, "this proxy only passes requests on")
            url = inside or parse_url(target)
            return await self._forward(client, request, url, inside is not None)
        except RefusedError as error:
            return await _answer(client, request, 403, str(error))
        except _FAILURES as error:
            if url is None or client.state.our_state is not h11.SEND_RESPONSE:
                raise
            if client.state.their_state is h11.ERROR:
                return await _answer(client, request, 400, "that is not HTTP/1.1")
            status = 504 if isinstance(error, TimeoutError) else 502
            return await _answer(client, request, status, _unreached(url, error))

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
            await self._recorder.record(self._command, asked)

    def _tunnel_to(self, target: str) -> httpx.URL:
        return self._proxy.policy.tunnel_to(parse_url(f"https://{target}"))

    async def _connect(self, client: Http, url: httpx.URL) -> None:
        server = await self._open_tunnel(url)
        if not isinstance(await client.receive(), h11.EndOfMessage):
            raise RefusedError("a CONNECT has no body")
        await client.send(h11.Response(status_code=200, headers=[], reason="Connected"))
        await self._run_tunnel(client.rest(), url, server)

    async def _open_tunnel(self, url: httpx.URL) -> Pipe | None:
        """None if we are to play the server."""
        self.close()
        route = await self._route(url)
        # A company's proxy seldom allows a CONNECT to port 80.
        if self._proxy.policy.secrets.for_url(url) or (route.proxy and port_of(url) == 80):
            return None
        self._socket, server = await route.connect(self._proxy.trust, tunnel=True, tls=False)
        return server

    async def _run_tunnel(self, client: Pipe, url: httpx.URL, server: Pipe | None) -> None:
        if server:
            await splice(client, server)
            return self.close()
        async with asyncio.timeout(_HEAD_WAIT):
            client = Resumed(client, early := await client.read())
            if is_tls := early.startswith(_TLS_HANDSHAKE):
                context = await asyncio.to_thread(self._proxy.authority.context_for, host_of(url))
                client = await Tls(client, context).shake_hands()
        url = url.copy_with(scheme="https" if is_tls else "http", port=port_of(url))
        return await self.serve(client, url)

    async def _forward(
        self, client: Http, request: h11.Request, url: httpx.URL, is_inside: bool
    ) -> bool:
        origin = url.copy_with(raw_path=b"/", fragment=None)
        if self._server and (self._server[0].url != origin or not self._is_still_open()):
            self.close()
        while True:
            is_reused = self._server is not None
            route, server = self._server = self._server or await self._open_server(origin)
            target = request.target if is_inside else url.raw_path
            extra = [] if is_inside else [(b"Via", request.http_version + b" computerd")]
            if route.proxy and url.scheme == "http":
                target, extra = str(origin).encode()[:-1] + target, extra + route.proxy_headers
            exchange = Exchange(client, request, url, self._proxy.policy.secrets.for_url(url))
            try:
                await exchange.run(server, target, extra)
                break
            except _FAILURES:
                if not is_reused or server.has_heard:
                    raise
                self.close()  # The server was closing it as we sent the request.
                if not exchange.can_repeat:  # Whether to try again is then for the client to say.
                    return True
        if switched := exchange.switched(server):
            await self._run_tunnel(client.rest(), url, switched)
            return False
        if not server.start_next():
            self.close()
        return True

    def _is_still_open(self) -> bool:
        assert self._socket and self._server
        return self._socket.is_quiet and not self._server[1].state.trailing_data[0]

    async def _open_server(self, origin: httpx.URL) -> tuple[Route, Http]:
        route, tls = await self._route(origin), origin.scheme == "https"
        self._socket, pipe = await route.connect(self._proxy.trust, tunnel=tls, tls=tls)
        return route, Http(pipe, h11.CLIENT)


def _command_of(request: h11.Request) -> str:
    """The daemon gives each command a proxy address that has its id as the user name."""
    header = dict(request.headers).get(b"proxy-authorization", b"")
    with contextlib.suppress(ValueError):
        return base64.b64decode(header.partition(b" ")[2]).partition(b":")[0].decode()
    return ""


async def _answer(client: Http, request: h11.Request | None, status: int, text: str) -> bool:
    """Many clients show only the status line of a failed CONNECT, so the text is there too."""
    line = " ".join(f"computerd: {text}".split()).encode("ascii", "replace")
    line = bytes(each for each in line if 32 <= each < 127)
    headers = [("Content-Type", "text/plain"), ("Connection", "close")]
    headers.append(("Content-Length", str(len(line) + 1)))
    body = b"" if request and request.method == b"HEAD" else line + b"\n"
    response = h11.Response(status_code=status, headers=headers, reason=line)
    await client.send(response, h11.Data(data=body), h11.EndOfMessage())
    return True


def _unreached(url: httpx.URL, error: Exception) -> str:
    return f"could not reach {host_of(url)}: {_why(error)}"


def _why(error: Exception) -> str:
    """h11's own words quote the line at fault, which may hold a secret."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({error.verify_message})"
    if isinstance(error, OSError):
        return error.strerror or str(error) or "it did not answer in time"
    return "the exchange was not valid HTTP/1.1"
