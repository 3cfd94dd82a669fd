"""The port that commands use as their HTTP proxy. Each connection is carried to the host."""

import logging
import os
import secrets
import shutil
import socket
import tempfile
from collections.abc import Awaitable, Callable

import trio

from computer_protocol import limits
from computer_protocol import messages as m

from ..peer import Bell, Peer
from .tunnel import Tunnel

log = logging.getLogger("computerd")

_PROXY = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY", "COMPUTER_PROXY")
_AUTHORITIES = (
    *("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT"),
    *("NODE_EXTRA_CA_CERTS", "CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE"),
)
_LOCAL = "localhost,127.0.0.1,::1,0.0.0.0"


class ProxyPort:
    """`relay` runs a tunnel to its end, and lets the host attach to it meanwhile."""

    def __init__(
        self, cache_dir: str, nursery: trio.Nursery, relay: Callable[[Tunnel], Awaitable[None]]
    ) -> None:
        self._cache_dir = cache_dir
        self._nursery = nursery
        self._relay = relay
        self._folder = ""
        self._port = 0
        self._peer: Peer | None = None  # The latest that asked for a proxy.
        self._open: set[Tunnel] = set()
        self._bell = Bell()

    def listen(self, peer: Peer, message: m.Listen) -> None:
        """Raises OSError if it cannot."""
        self._folder = self._folder or tempfile.mkdtemp(
            prefix="computerd-proxy-", dir=self._cache_dir
        )
        files = {"authorities.pem": message.authorities, "preload.js": message.node_preload}
        for name, content in files.items():
            with tempfile.NamedTemporaryFile(dir=self._folder, delete=False) as file:
                file.write(content)
            os.chmod(file.name, 0o444)
            os.replace(file.name, os.path.join(self._folder, name))
        os.chmod(self._folder, 0o755)  # A command may change to another user.
        if not self._port:
            server = socket.create_server(("127.0.0.1", 0), backlog=socket.SOMAXCONN)
            self._port = server.getsockname()[1]
            listener = trio.SocketListener(trio.socket.from_stdlib_socket(server))
            self._nursery.start_soon(self._accept_forever, listener)
        self._peer = peer
        for tunnel in self._open:  # Word of some may have been lost with the last connection.
            peer.send(m.Opened(tunnel.channel.id))

    def environment(self, peer: Peer, command: str) -> dict[bytes, bytes]:
        """The command's id is the user name, which tells the host who is asking."""
        if peer is not self._peer:
            return {}
        env = dict.fromkeys(_PROXY, f"http://{command}:-@127.0.0.1:{self._port}")
        env |= dict.fromkeys(_AUTHORITIES, f"{self._folder}/authorities.pem")
        env |= {
            "no_proxy": _LOCAL,
            "NO_PROXY": _LOCAL,
            "GIT_HTTP_PROXY_AUTHMETHOD": "basic",  # Or git would keep its name to itself.
            "NODE_OPTIONS": f'--require "{self._folder}/preload.js"',
        }
        return {os.fsencode(name): os.fsencode(value) for name, value in env.items()}

    def close(self) -> None:
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)

    async def _accept_forever(self, listener: trio.SocketListener) -> None:
        while True:
            await self._bell.until(lambda: len(self._open) < limits.MAX_PROXY_CONNECTIONS)
            try:
                stream = await listener.accept()
            except OSError as error:  # Out of descriptors, for now.
                log.warning("could not accept a connection to the proxy: %s", error.strerror)
                await trio.sleep(1)
                continue
            self._open.add(tunnel := Tunnel(secrets.token_hex(12), stream))
            self._nursery.start_soon(self._carry, tunnel)

    async def _carry(self, tunnel: Tunnel) -> None:
        assert self._peer
        self._peer.send(m.Opened(tunnel.channel.id))
        await self._relay(tunnel)
        self._open.remove(tunnel)
        self._bell.ring()
