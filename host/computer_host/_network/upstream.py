"""Reaches a server: at the very address that was checked, or through the host's own proxy."""

import asyncio
import base64
import socket
import ssl
import urllib.request
from dataclasses import dataclass
from typing import Self

import h11
import httpx

from .allowlist import Address, host_of, port_of, resolve
from .policy import Policy
from .streams import BLOCK, Http, Socket

_EACH_ADDRESS, _CONNECTING = 5.0, 30.0


@dataclass(frozen=True)
class Route:
    url: httpx.URL
    addresses: list[Address]
    proxy: httpx.URL | None

    @classmethod
    async def find(cls, url: httpx.URL, policy: Policy) -> Self:
        """Raises RefusedError, or an OSError. A name that is not allowed is never looked up."""
        policy.check_host(url)
        proxy = await asyncio.to_thread(_hosts_proxy, url)
        try:
            addresses = await resolve(host_of(url), port_of(url))
        except (socket.gaierror, UnicodeError) as error:
            if not proxy:  # Behind one, a host may have no DNS of its own.
                raise OSError(f"its name does not resolve ({error})") from None
            addresses = []
        for address in addresses:
            policy.check_address(url, address)
        return cls(url, addresses, proxy)

    @property
    def proxy_headers(self) -> list[tuple[bytes, bytes]]:
        if not (self.proxy and self.proxy.userinfo):
            return []
        token = base64.b64encode(f"{self.proxy.username}:{self.proxy.password}".encode())
        return [(b"Proxy-Authorization", b"Basic " + token)]

    async def connect(self, trust: ssl.SSLContext, *, tunnel: bool, tls: bool) -> Socket:
        """Without `tunnel`, this may be the proxy, for plain requests that name their server."""
        async with asyncio.timeout(_CONNECTING):
            server = await self._open(trust)
            try:
                if self.proxy and tunnel:
                    await self._ask_for_tunnel(server)
                if tls:
                    await server.writer.start_tls(trust, server_hostname=host_of(self.url))
            except BaseException:
                server.close()
                raise
        return server

    async def _open(self, trust: ssl.SSLContext) -> Socket:
        if proxy := self.proxy:
            if proxy.scheme not in ("http", "https"):
                raise OSError(f"the host's own proxy is {proxy.scheme}, and only HTTP is supported")
            tls = trust if proxy.scheme == "https" else None
            opening = asyncio.open_connection(proxy.host, port_of(proxy), ssl=tls, limit=BLOCK)
            return Socket(*await opening)
        for address in self.addresses:
            is_last = address == self.addresses[-1]
            try:
                opening = asyncio.open_connection(str(address), port_of(self.url), limit=BLOCK)
                return Socket(*await asyncio.wait_for(opening, None if is_last else _EACH_ADDRESS))
            except OSError:
                if is_last:
                    raise
        raise OSError("its name has no address")

    async def _ask_for_tunnel(self, server: Socket) -> None:
        host, http = host_of(self.url), Http(server, h11.CLIENT)
        target = f"{f'[{host}]' if ':' in host else host}:{port_of(self.url)}".encode()
        headers = [(b"Host", target), *self.proxy_headers]
        await http.send(h11.Request(method="CONNECT", target=target, headers=headers))
        await http.send(h11.EndOfMessage())
        if not 200 <= (status := getattr(await http.receive(), "status_code", 0)) < 300:
            raise OSError(f"the host's own proxy answered {status}")
        server.early = http.state.trailing_data[0]


def _hosts_proxy(url: httpx.URL) -> httpx.URL | None:
    proxies = urllib.request.getproxies()
    address = proxies.get(url.scheme) or proxies.get("all")
    if not address or urllib.request.proxy_bypass(f"{host_of(url)}:{port_of(url)}"):
        return None
    try:
        return httpx.URL(address if "://" in address else f"http://{address}")
    except httpx.InvalidURL:  # It may hold a password, so it is not quoted.
        raise OSError("the host's own proxy setting is not a URL") from None
