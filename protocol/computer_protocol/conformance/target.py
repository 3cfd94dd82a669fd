"""The daemon under test: where it is, and how to reach its routes."""

import asyncio
import contextlib
import io
from http.client import HTTPResponse
from ssl import SSLContext, create_default_context
from types import SimpleNamespace
from typing import Any, cast
from urllib.parse import urlsplit

from websockets.asyncio.client import ClientConnection, connect

from .. import limits
from ..handshake import authorization

_SCHEMES = ("ws", "wss", "http", "https")


class Target:
    """`url` is ws://HOST:PORT, wss://HOST:PORT or unix:/PATH. `authority` is a PEM file."""

    def __init__(self, url: str, secret: str, *, authority: str | None = None) -> None:
        self.url = url
        self.secret = secret
        self._socket = url.removeprefix("unix:") if url.startswith("unix:") else ""
        parts = urlsplit("ws://localhost" if self._socket else url)
        if parts.scheme not in _SCHEMES or not parts.hostname or parts.username:
            raise ValueError(f"{url!r} is not an address such as ws://HOST:PORT or unix:/PATH")
        self._tls: SSLContext | None = None
        if parts.scheme in ("wss", "https"):
            self._tls = create_default_context(cafile=authority)
        self._address = parts.hostname, parts.port or (443 if self._tls else 80)
        self._netloc = parts.netloc
        self._prefix = parts.path.rstrip("/").removesuffix("/api")

    async def dial(self, headers: dict[str, str] | None = None) -> ClientConnection:
        """Open /api, by default with the right secret."""
        options: dict[str, Any] = {"unix": True, "path": self._socket} if self._socket else {}
        return await connect(
            f"{'wss' if self._tls else 'ws'}://{self._netloc}{self._prefix}/api",
            additional_headers=authorization(self.secret) if headers is None else headers,
            ssl=self._tls,
            compression=None,
            max_size=limits.MAX_FRAME,
            ping_interval=None,
            open_timeout=None,
            close_timeout=2,
            proxy=None,
            **options,
        )

    async def get(self, path: str, headers: dict[str, str]) -> tuple[int, bytes]:
        """The status and body of a plain HTTP request."""
        reader, writer = await (
            asyncio.open_unix_connection(self._socket)
            if self._socket
            else asyncio.open_connection(*self._address, ssl=self._tls)
        )
        with contextlib.closing(writer):
            fields = {"Host": self._netloc, "Connection": "close", **headers}
            lines = [f"GET {self._prefix}{path} HTTP/1.1", *map(": ".join, fields.items())]
            writer.write("\r\n".join([*lines, "", ""]).encode())
            answer = io.BytesIO(await reader.read())
        response = HTTPResponse(cast(Any, SimpleNamespace(makefile=lambda mode: answer)))
        response.begin()
        return response.status, response.read()
