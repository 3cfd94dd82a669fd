"""Where connections come from, and the HTTP routes: /health, /info and /api."""

import contextlib
import json
import logging
import os
import secrets
import socket
import ssl
import stat
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from typing import Any

import trio
from websockets.http11 import Request, Response
from websockets.server import ServerProtocol

from computer_protocol.handshake import is_authorized

from .config import NOWHERE, Config, ConfigError
from .session import Sessions
from .stdio import serve_stdio
from .websocket import serve

log = logging.getLogger("computerd")


class _Door(trio.abc.Listener[trio.SocketStream]):
    """A sandbox's way in: the host passes each connection over an inherited socket."""

    def __init__(self, fd: int, on_close: Callable[[], None]) -> None:
        self.socket = socket.socket(fileno=fd)
        self._on_close = on_close

    async def accept(self) -> trio.SocketStream:
        await trio.lowlevel.wait_readable(self.socket)
        fds: list[int] = []
        with contextlib.suppress(OSError):
            _, fds, _, _ = socket.recv_fds(self.socket, 1, 1)
        if not fds:
            self._on_close()
            await trio.sleep_forever()
        os.set_inheritable(fds[0], False)
        return trio.SocketStream(trio.socket.socket(fileno=fds[0]))

    async def aclose(self) -> None:
        self.socket.close()


async def listen(
    config: Config,
    sessions: Sessions,
    info: Callable[[], dict[str, object]],
    on_host_gone: Callable[[], None],
) -> None:
    """Take connections from the host, and make them to it, as the settings say."""
    async with trio.open_nursery() as nursery:
        if config.listen != NOWHERE or config.stdio:
            nursery.start_soon(_serve, config, sessions, info, on_host_gone)
        if config.host_url and not config.stdio:
            from .dial import dial_forever

            nursery.start_soon(dial_forever, config, sessions.serve)
        if config.tethered and not config.stdio:
            nursery.start_soon(_watch_tether, on_host_gone)
        if config.host_timeout:
            nursery.start_soon(_watch_absence, config.host_timeout, info, on_host_gone)


async def _watch_tether(on_host_gone: Callable[[], None]) -> None:
    with contextlib.suppress(OSError):  # A plain file cannot be waited on, and has ended anyway.
        await trio.lowlevel.wait_readable(0)
        while os.read(0, 4096):
            await trio.lowlevel.wait_readable(0)
    on_host_gone()


async def _watch_absence(
    timeout: float, info: Callable[[], dict[str, object]], on_host_gone: Callable[[], None]
) -> None:
    last_seen = trio.current_time()
    while trio.current_time() - last_seen < timeout:
        await trio.sleep(min(1.0, timeout / 10))
        if info()["connected"]:
            last_seen = trio.current_time()
    log.warning("stopping, as there has been no host for %g s", timeout)
    on_host_gone()


async def _serve(
    config: Config,
    sessions: Sessions,
    info: Callable[[], dict[str, object]],
    on_host_gone: Callable[[], None],
) -> None:
    secret = config.secret or secrets.token_urlsafe(32)

    def route(protocol: ServerProtocol, request: Request) -> Response:
        path = request.path.partition("?")[0]
        if path == "/health":
            return protocol.reject(HTTPStatus.OK, "ok\n")
        if path not in ("/api", "/info"):
            return protocol.reject(HTTPStatus.NOT_FOUND, "not found\n")
        if not is_authorized(request.headers.get_all("Authorization"), secret):
            response = protocol.reject(HTTPStatus.UNAUTHORIZED, "wrong or missing secret\n")
            response.headers["WWW-Authenticate"] = "Bearer"
            return response
        if path == "/api":
            return protocol.accept(request)
        response = protocol.reject(HTTPStatus.OK, json.dumps(info()) + "\n")
        del response.headers["Content-Type"]
        response.headers["Content-Type"] = "application/json"
        return response

    if config.stdio:
        answer = partial(serve, route=route, handle=sessions.serve, tls=None, keep_alive=False)
        await serve_stdio(answer, on_host_gone)
        return
    tls = _load_certificate(config) if config.tls_cert else None
    listeners: list[Any]
    if config.sandbox_fd:
        listeners = [_Door(config.sandbox_fd, on_host_gone)]
    else:
        listeners = await _open_listeners(config)
    if not config.secret:
        print(f"RPC_CLIENT_SECRET={secret}", flush=True)
    answer = partial(
        serve, route=route, handle=sessions.serve, tls=tls, keep_alive=not config.sandbox_fd
    )
    await trio.serve_listeners(answer, listeners)


def _load_certificate(config: Config) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(config.tls_cert, config.tls_key or None, password="")
    except OSError as error:
        malformed = isinstance(error, ssl.SSLError)
        reason = "they are not a matching, unencrypted PEM pair" if malformed else error.strerror
        raise ConfigError(f"cannot load COMPUTER_TLS_CERT and its key: {reason}") from None
    return context


async def _open_listeners(config: Config) -> list[trio.SocketListener]:
    host = config.listen or None
    if not config.secret or (config.host_url and not host):
        host = "127.0.0.1"
    try:
        if config.socket:
            listeners = [await _open_unix(config.socket)]
        else:
            listeners = await trio.open_tcp_listeners(config.port, host=host)
    except OSError as error:
        where = config.socket or f"{host or ''}:{config.port}"
        raise ConfigError(f"cannot listen on {where}: {error.strerror or error}") from None
    for listener in listeners:
        address = listener.socket.getsockname()
        log.info("listening on %s", config.socket or f"{address[0]}:{address[1]}")
    return listeners


async def _open_unix(path: str) -> trio.SocketListener:
    with contextlib.suppress(FileNotFoundError):
        if stat.S_ISSOCK(os.lstat(path).st_mode):
            os.unlink(path)
    listener = trio.socket.socket(socket.AF_UNIX)
    await listener.bind(path)
    os.chmod(path, 0o666)  # The secret guards it, and the host's user may not be ours.
    listener.listen()
    return trio.SocketListener(listener)
