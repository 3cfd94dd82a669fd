"""Share links that need no account: copies in a folder, served from the host."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Awaitable, Callable, MutableMapping
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import urlsplit

from . import loopback
from .asset import Asset, ShareError
from .folder import Folder

_Message: TypeAlias = MutableMapping[str, Any]


class LocalAssets:
    """Keeps shared files in `directory`, by default `<workspace file>-shares`.

    `base_url` is the address at which you have mounted `app`. Without one, links point at a
    server that has called `announce`, as `computer serve` does. If there is none, this process
    serves them itself on loopback, for as long as it lives. With `background` it starts another
    process for that, `background_pid`, which ends soon after the last link expires.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str] | None = None,
        *,
        base_url: str | None = None,
        background: bool = False,
    ) -> None:
        self.directory = None if directory is None else Path(directory).resolve()
        self.base_url = None if base_url is None else _checked(base_url)
        self.background_pid: int | None = None
        self._background = background

    async def put(self, asset: Asset, content: AsyncIterator[bytes]) -> str:
        folder = self._folder()
        link = await folder.keep(asset, content)
        base_url = self.base_url or await asyncio.to_thread(self._server_url, folder)
        return f"{base_url}/{link}"

    def announce(self, base_url: str) -> contextlib.AbstractContextManager[None]:
        """Inside this block, new links from any process point at `app`, mounted at `base_url`."""
        return loopback.announce(self._folder(), _checked(base_url))

    @property
    def app(self) -> "_App":
        """An ASGI app that serves the links. It needs no login: a link is its own credential."""
        return _App(self._folder())

    def _server_url(self, folder: Folder) -> str:
        if url := loopback.announced(folder):
            return url
        if not self._background:
            return loopback.serve_in_thread(folder)
        url, self.background_pid = loopback.serve_in_background(folder)
        return url

    def _folder(self) -> Folder:
        if self.directory is None:
            raise ShareError("this LocalAssets has no directory: pass one, or use ws.assets.store")
        return Folder(self.directory)


class _App:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder

    async def __call__(
        self,
        scope: _Message,
        receive: Callable[[], Awaitable[_Message]],
        send: Callable[[_Message], Awaitable[None]],
    ) -> None:
        if scope["type"] != "http":
            return
        answer = await asyncio.to_thread(
            self._folder.answer,
            scope["method"],
            scope["path"].removeprefix(scope.get("root_path", "")).removeprefix("/"),
            scope["query_string"].decode("latin-1"),
            dict(scope["headers"]).get(b"range", b"").decode("latin-1"),
        )
        hung_up = asyncio.create_task(_hang_up(receive))
        try:
            headers = [(name.lower().encode(), v.encode()) for name, v in answer.headers.items()]
            await send({"type": "http.response.start", "status": answer.status, "headers": headers})
            body = answer.body()
            while scope["method"] != "HEAD" and (piece := await asyncio.to_thread(next, body, b"")):
                await send({"type": "http.response.body", "body": piece, "more_body": True})
                if hung_up.done():  # Otherwise we would read the whole file for nobody.
                    break
            await send({"type": "http.response.body", "body": b""})
        finally:
            hung_up.cancel()
            answer.close()


async def _hang_up(receive: Callable[[], Awaitable[_Message]]) -> None:
    while (await receive())["type"] != "http.disconnect":
        await asyncio.sleep(0)


def _checked(base_url: str) -> str:
    parts = urlsplit(base_url)
    if parts.scheme not in ("http", "https") or not parts.netloc or parts.query or parts.fragment:
        raise ValueError(f"base_url must be like 'https://example.com/shares', not {base_url!r}")
    return base_url.rstrip("/")
