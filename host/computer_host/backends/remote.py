"""Runs commands in a computerd that something else started."""

import asyncio
import os
from ssl import SSLCertVerificationError, SSLContext, SSLError
from typing import Any, Unpack
from urllib.parse import SplitResult, urlsplit

from websockets.asyncio.server import Server

from computer_protocol.handshake import check_secret

from .._common.durations import Duration, seconds
from .._common.errors import BackendError, LinkDownError
from .._common.options import typed
from .._exec.daemon import Daemon, Site, Tuning
from .._exec.spec import Spec
from .._sync.endpoint import Endpoint
from .._sync.link import Transport
from .._sync.websocket import dial
from .daemon import DaemonBackend, Shared

_SCHEMES = {"ws": "ws", "wss": "wss", "http": "ws", "https": "wss"}
_CLAIM_WAIT = 0.9  # Less than a session allows for any one try, so that ours is the error shown.


class RemoteBackend(DaemonBackend):
    """The daemon outlives the workspace, and so do its commands. Either side may dial.

    - With `url`, the host dials the daemon: `ws://HOST:PORT`, `wss://...` or `unix:/PATH`.
    - With `listen`, such as `ws://0.0.0.0:9000/ws`, the host serves that address from the
      backend's first use, and the daemon dials it.
    - With neither, route a WebSocket to `endpoint` in an ASGI app on the workspace's event loop.

    `ssl` says whom to trust when dialling, or holds the certificate when listening.

    It also takes `id`, `network`, `env` and the other options in `Shared`.
    """

    _can_close_network = False

    def __init__(
        self,
        url: str | None = None,
        *,
        secret: str,
        listen: str | None = None,
        ssl: SSLContext | None = None,
        connect_timeout: Duration = 30,
        **shared: Unpack[Shared],
    ) -> None:
        wait = seconds(connect_timeout, "connect_timeout")
        spec = Spec("remote", {"url": url, "listen": listen, "secret": secret})
        super().__init__(spec, shared, Tuning(start_timeout=wait, reconnect_timeout=wait))
        check_secret(typed(secret, "secret", str, "a string"))
        typed(url, "url", str | None, "a string")
        typed(listen, "listen", str | None, "a string")
        typed(ssl, "ssl", SSLContext | None, "an SSLContext")
        if url is not None and listen is not None:
            raise ValueError("give a url to dial or an address to listen on, not both")
        self._target = None if url is None else _parse(url, "/api")
        self._address = None if listen is None else _parse(listen, "/ws")
        scheme = getattr(self._target or self._address, "scheme", None)
        if ssl and scheme != "wss":
            raise ValueError("ssl= is for a wss:// address")
        if self._address and (scheme == "unix" or (scheme == "wss" and not ssl)):
            raise ValueError("listen must be a ws:// address, or a wss:// one with ssl=")
        self._secret = secret
        self._ssl = ssl
        self._endpoint = Endpoint(secret)

    @property
    def endpoint(self) -> Endpoint:
        """The ASGI app that the daemon dials."""
        if self._target:
            raise ValueError("a RemoteBackend with a url dials out, and has no endpoint")
        return self._endpoint

    async def _launch(self, spec: Spec, site: Site) -> Daemon:
        if self._target:
            return _Dialled(self._target, self._secret, self._ssl)
        if not (address := self._address):
            return _Dialling(self._endpoint, None)
        port = address.port or (443 if self._ssl else 80)
        try:
            server = await self._endpoint.serve(
                address.path, host=address.hostname, port=port, ssl=self._ssl
            )
        except OSError as error:
            raise BackendError(f"cannot listen on {address.netloc}: {error.strerror}") from None
        return _Dialling(self._endpoint, server)


def _parse(url: str, default_path: str) -> SplitResult:
    if url.startswith("unix:") and len(url) > len("unix:"):
        return SplitResult("unix", "", url.removeprefix("unix:"), "", "")
    try:
        parts = urlsplit(url)
        is_sound = parts.scheme in _SCHEMES and parts.hostname and parts.port != 0
    except ValueError:
        is_sound = False
    if "@" in url.partition("//")[2].partition("/")[0]:
        raise ValueError("an address cannot hold a user or a password: use secret=")
    if not is_sound:
        raise ValueError(f"{url!r} is not an address such as ws://HOST:PORT or unix:/PATH")
    path = default_path if parts.path in ("", "/") else parts.path
    return parts._replace(scheme=_SCHEMES[parts.scheme], path=path, fragment="")


class _Dialled(Daemon):
    owned = False

    def __init__(self, target: SplitResult, secret: str, ssl: SSLContext | None) -> None:
        self._target = target
        self._secret = secret
        self._options: dict[str, Any] = {"ssl": ssl} if ssl else {}

    async def connect(self) -> Transport:
        where = self._target.netloc or self._target.path
        try:
            if self._target.scheme == "unix":
                return await dial("ws://localhost/api", self._secret, unix=True, path=where)
            return await dial(self._target.geturl(), self._secret, **self._options)
        except SSLCertVerificationError as error:
            raise BackendError(
                f"the certificate of {where} is not trusted: {error.verify_message}"
            ) from None
        except OSError as error:
            if isinstance(error, SSLError) or not error.errno or error.errno < 0:
                reason = str(error) or "the connection closed"
            else:
                reason = os.strerror(error.errno)
            raise LinkDownError(f"{where}: {reason}") from None


class _Dialling(Daemon):
    owned = False

    def __init__(self, endpoint: Endpoint, server: Server | None) -> None:
        self._endpoint = endpoint
        self._server = server

    async def connect(self) -> Transport:
        try:
            async with asyncio.timeout(_CLAIM_WAIT):
                return await self._endpoint.claim()
        except TimeoutError:
            if self._endpoint.refused:
                raise LinkDownError("a daemon has dialled in, but with the wrong secret") from None
            raise LinkDownError("none has dialled in; check its COMPUTER_HOST_URL") from None

    async def stop(self) -> None:
        if self._server:
            self._server.close()
            await self._server.wait_closed()
