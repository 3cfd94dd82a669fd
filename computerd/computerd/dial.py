"""Dials the host, for a daemon that the host cannot or need not reach."""

import logging
import random
import ssl
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import trio
from websockets.exceptions import InvalidStatus, WebSocketException

from computer_protocol import limits
from computer_protocol.handshake import authorization

from .config import UNIX_SCHEME, Config, ConfigError
from .websocket import CLOSE_WAIT, PING_EVERY, PING_WAIT, Socket, widen

try:  # The library's client, as it knows proxies and redirects.
    from websockets.trio.client import connect
except ImportError:
    raise ConfigError(
        "COMPUTER_HOST_URL needs websockets 17 or later: pip install -U websockets"
    ) from None

log = logging.getLogger("computerd")

_FIRST_DELAY, _LONGEST_DELAY = 0.05, 2.0
_STEADY = 5.0  # A connection that lasted this long was no refusal.


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """websockets calls it an internal error when a send fails while frames are being taken in.

    They are lost with the connection, like any others in flight, and the host sends them again.
    """
    error = record.exc_info[1] if record.exc_info else None
    return not (isinstance(error, EOFError) and str(error) == "stream of frames ended")


_socket_log = logging.getLogger("websockets.computerd")
_socket_log.addFilter(_is_worth_logging)

_SETTINGS: dict[str, Any] = {
    "compression": None,
    "max_size": limits.MAX_FRAME,
    "max_queue": 4,
    "ping_interval": PING_EVERY,
    "ping_timeout": PING_WAIT,
    "close_timeout": CLOSE_WAIT,
    "logger": _socket_log,
}


async def dial_forever(config: Config, serve: Callable[[Socket], Awaitable[None]]) -> None:
    """A refusal is not final either: the host may come to expect this daemon later."""
    url, options = (
        config.host_url,
        {"additional_headers": authorization(config.secret), **_SETTINGS},
    )
    if url.startswith(UNIX_SCHEME):
        options |= {"unix": True, "path": url.removeprefix(UNIX_SCHEME)}
        url = "ws://host/ws"
    elif url.startswith("wss:"):
        options["ssl"] = _trust(config.tls_ca)
    delay, reported = _FIRST_DELAY, ""
    while True:
        began = trio.current_time()
        try:
            async with connect(url, user_agent_header=None, **options) as connection:
                reported = ""
                _move_whole_frames(connection.stream)
                await serve(connection)
        except* Exception as errors:
            if (trouble := _explain(errors)) != reported:
                log.warning("cannot reach the host, and will keep trying: %s", reported := trouble)
        if trio.current_time() - began > _STEADY:
            delay = _FIRST_DELAY
        await trio.sleep(delay * random.uniform(0.75, 1.25))
        delay = min(delay * 1.5, _LONGEST_DELAY)


def _move_whole_frames(stream: trio.abc.Stream) -> None:
    """websockets has no setting for how much it reads at once. A test guards this seam."""
    widen(stream)
    if isinstance(stream, trio.SocketStream):
        read = partial(stream.receive_some, limits.DEFAULT_FRAME_SIZE)
        stream.receive_some = read  # type: ignore[method-assign]


def _trust(authority: str) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=authority or None)
    except OSError as error:
        raise ConfigError(f"cannot load COMPUTER_TLS_CA {authority}: {error.strerror}") from None


def _explain(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    match error:
        case InvalidStatus() if error.response.status_code in (401, 403):
            return "it refused the secret, or has no endpoint at that path"
        case OSError() | trio.BrokenResourceError() if error.__cause__:
            return _explain(error.__cause__)
        case OSError() | WebSocketException():
            return str(error)
    return repr(error)
