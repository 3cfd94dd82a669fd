"""Reaches a server: at the very address that was checked, or through the host's own proxy."""

import asyncio
import base64
import itertools
import os
import socket
import ssl
import urllib.request
from dataclasses import dataclass
from typing import Self

import h11
import httpx

from .allowlist import Address, host_of, port_of, resolve
from .policy import Policy, is_loopback
from .streams import Http, Pipe, Socket, Tls

_HEAD_START, _CONNECTING = 0.25, 30.0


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

    async def connect(
        self, trust: ssl.SSLContext, *, tunnel: bool, tls: bool
    ) -> tuple[Socket, Pipe]:
        """Without `tunnel`, this may be the proxy, for plain requests that name their server."""
        proxy = self.proxy
        if proxy and proxy.scheme not in ("http", "https"):
            raise OSError(f"the host's own proxy is {proxy.scheme}, and only HTTP is supported")
        async with asyncio.timeout(_CONNECTING):
            port = port_of(proxy or self.url)
            addresses = await _addresses_of(proxy) if proxy else self.addresses
            pipe: Pipe = (connected := Socket(await _race(addresses, port)))
            try:
                if proxy and proxy.scheme == "https":
                    pipe = await Tls(pipe, trust, host_of(proxy)).shake_hands()
                if proxy and tunnel:
                    pipe = await self._ask_for_tunnel(pipe)
                if tls:
                    pipe = await Tls(pipe, trust, host_of(self.url)).shake_hands()
            except BaseException:
                connected.close()
                raise
        return connected, pipe

    async def _ask_for_tunnel(self, pipe: Pipe) -> Pipe:
        http, target = Http(pipe, h11.CLIENT), authority_of(host_of(self.url), port_of(self.url))
        headers = [(b"Host", target.encode()), *self.proxy_headers]
        request = h11.Request(method="CONNECT", target=target, headers=headers)
        await http.send(request, h11.EndOfMessage())
        while isinstance(response := await http.receive(), h11.InformationalResponse):
            pass
        if not 200 <= (status := getattr(response, "status_code", 0)) < 300:
            raise OSError(f"the host's own proxy answered {status}")
        return http.rest()


def authority_of(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


async def _addresses_of(proxy: httpx.URL) -> list[Address]:
    try:
        return await resolve(host_of(proxy), port_of(proxy))
    except socket.gaierror as error:
        raise OSError(f"the host's own proxy does not resolve ({error})") from None


async def _race(addresses: list[Address], port: int) -> socket.socket:
    """The first to answer, as in RFC 8305. The families take turns, each with a head start."""
    first = [each for each in addresses if each.version == addresses[0].version]
    pairs = itertools.zip_longest(first, [each for each in addresses if each not in first])
    waiting = [each for pair in pairs for each in pair if each is not None]
    running: set[asyncio.Task[socket.socket]] = set()
    failure: BaseException = OSError("its name has no address")
    try:
        while waiting or running:
            if waiting:
                running.add(asyncio.create_task(_connect(waiting.pop(0), port)))
            patience = _HEAD_START if waiting else None
            done, _ = await asyncio.wait(running, timeout=patience, return_when="FIRST_COMPLETED")
            for task in done:
                running.remove(task)
                if not (error := task.exception()):
                    return task.result()
                # A server's own refusal says more than a family that the host lacks.
                failure = failure if isinstance(failure, ConnectionRefusedError) else error
        raise failure
    finally:
        for task in running:
            if not task.cancel() and not task.exception():
                task.result().close()


async def _connect(address: Address, port: int) -> socket.socket:
    made = socket.socket(socket.AF_INET if address.version == 4 else socket.AF_INET6)
    try:
        made.setblocking(False)
        made.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        await asyncio.get_running_loop().sock_connect(made, (str(address), port))
    except BaseException as error:
        made.close()
        if isinstance(error, OSError) and error.errno:  # asyncio's own words give the address.
            error.strerror = os.strerror(error.errno)
        raise
    return made


def _hosts_proxy(url: httpx.URL) -> httpx.URL | None:
    proxies = urllib.request.getproxies()
    address = proxies.get(url.scheme) or proxies.get("all")
    if not address or is_loopback(host_of(url)):
        return None
    if urllib.request.proxy_bypass(f"{host_of(url)}:{port_of(url)}"):
        return None
    try:
        return httpx.URL(address if "://" in address else f"http://{address}")
    except httpx.InvalidURL:  # It may hold a password, so it is not quoted.
        raise OSError("the host's own proxy setting is not a URL") from None
