"""Keeps Chromium to the hosts that a browser may reach.

Chromium is given a proxy that refuses everything, and is told to bypass it for these hosts. So the
list holds for whatever opens a connection: redirects, subresources, workers and WebSockets.
Playwright's own request interception misses several of those.
"""

import asyncio
import contextlib
import re
from collections.abc import Iterable
from typing import Final

import httpx

from ..lowlevel.web import Allowlist

# Chromium's list cannot hold a scheme or a path, and would read a `;` as the start of another rule.
_HOST: Final = re.compile(
    r"(?i)((\*\.(?=.*[a-z]))?[\w-]+(\.[\w-]+)*|\[[0-9a-f:]+\])(:(?P<port>\d{1,5}))?"
)


class Confinement:
    def __init__(self, hosts: Iterable[str]) -> None:
        if isinstance(hosts, str):
            raise TypeError(f"allow must be a list of hosts, such as [{hosts!r}]")
        self._hosts = [host.strip() for host in hosts]
        if not self._hosts:
            raise ValueError("allow must name at least one host")
        for host in self._hosts:
            if not (found := _HOST.fullmatch(host)) or not 0 < int(found["port"] or 1) < 1 << 16:
                raise ValueError(
                    f"{host!r} is not a host such as example.com, *.example.com or 127.0.0.1:8000"
                )
        self._allowlist = Allowlist(self._hosts)

    def __str__(self) -> str:
        return ", ".join(self._hosts)

    def allows(self, text: str) -> bool:
        try:
            url = httpx.URL(text)
        except (httpx.InvalidURL, ValueError):
            return False
        return url.scheme in ("http", "https") and self._allowlist.allows(url)

    def chromium_flags(self, refuser: asyncio.Server) -> list[str]:
        direct = [
            f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
            for host, port in self._allowlist.servers()
        ]
        return [
            f"--proxy-server=http://127.0.0.1:{refuser.sockets[0].getsockname()[1]}",
            # The first rule withdraws the exception that Chromium makes for local addresses.
            f"--proxy-bypass-list={';'.join(['<-loopback>', *direct])}",
            "--webrtc-ip-handling-policy=disable_non_proxied_udp",
            "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
        ]


async def start_refuser() -> asyncio.Server:
    """A proxy that forwards nothing."""

    async def refuse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError):
            await asyncio.wait_for(reader.read(1 << 16), 5)
            writer.write(
                b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
            )

    return await asyncio.start_server(refuse, "127.0.0.1", 0)
