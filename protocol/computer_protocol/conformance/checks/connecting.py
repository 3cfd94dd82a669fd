"""The routes, the secret and the handshake."""

import contextlib
import json

from websockets.exceptions import InvalidStatus

from ... import limits
from ... import messages as m
from ...handshake import VERSIONS, authorization
from .. import codec
from ..host import Host
from ..verdict import NonconformanceError, require, same
from ..wire import RefusedError, Wire


def _wrong_secrets(secret: str) -> dict[str, dict[str, str]]:
    return {
        "no secret": {},
        "an empty secret": {"Authorization": "Bearer"},
        "another secret": authorization("x" * len(secret) if secret[0] != "x" else "y"),
        "the start of the secret": authorization(secret[:-1]),
        "the secret and more": authorization(f"{secret}x"),
    }


async def _is_refused(wire: Wire, frame: bytes | str, what: str) -> None:
    try:
        await wire.socket.send(frame)
        with contextlib.suppress(RefusedError):
            while not isinstance(await wire.receive(), m.Welcome):
                pass
            raise NonconformanceError(f"{what} got a Welcome")
        await wire.socket.wait_closed()
    finally:
        wire.cut()


async def _opening_is_refused(host: Host, frame: bytes | str, what: str) -> None:
    host.awaiting = f"a Refusal of {what}, and the connection's end"
    await _is_refused(Wire(await host.target.dial()), frame, what)


async def health(host: Host) -> None:
    """/health answers 200 with no secret"""
    same((await host.target.get("/health", {}))[0], 200, "the status")


async def info(host: Host) -> None:
    """/info describes the daemon, and only to whoever has the secret"""
    for what, headers in _wrong_secrets(host.target.secret).items():
        same((await host.target.get("/info", headers))[0], 401, f"the status with {what}")
    status, body = await host.target.get("/info", authorization(host.target.secret))
    same(status, 200, "the status")
    require(host.target.secret.encode() not in body, "it gives the secret away")
    about = json.loads(body)
    welcome = await host.greet()
    require(welcome.version in about["protocol_versions"], "it omits the version that it speaks")
    same(about["projection"], welcome.projection, "the projection")
    same(about["mount_point"], welcome.mount_point, "the mount point")


async def secret(host: Host) -> None:
    """/api answers 401 to a wrong or missing secret"""
    for what, headers in _wrong_secrets(host.target.secret).items():
        try:
            socket = await host.target.dial(headers)
        except InvalidStatus as error:
            same(error.response.status_code, 401, f"the status with {what}")
        else:
            await socket.close()
            raise NonconformanceError(f"it accepted {what}")


async def welcome(host: Host) -> None:
    """Welcome names a common version, and claims no place in a new workspace"""
    got = await host.greet(m.Hello([0, *VERSIONS, 1 << 40], host.workspace, limits.MIN_FRAME_SIZE))
    require(got.version in VERSIONS, f"it chose version {got.version}")
    require(got.incarnation, "the incarnation is empty")
    require(got.mount_point.startswith("/"), "the mount point is not an absolute path")
    same((got.revision, got.nonce), (0, b""), "the revision and nonce")


async def version(host: Host) -> None:
    """a Hello with no common version is refused"""
    hello = m.Hello([1 << 40], host.workspace, host.frame_size)
    await _opening_is_refused(host, codec.encode(hello), "an unknown version")


async def bad_opening(host: Host) -> None:
    """a first frame that is not a Hello is refused"""
    frames: dict[str, bytes | str] = {
        "a Ping": codec.encode(m.Ping(1)),
        "a text frame": "hello",
        "an empty frame": b"",
        "half a Hello": codec.encode(host.hello())[:-2],
        "a Hello and more": codec.encode(host.hello()) + b"\0",
        "deep nesting": b"\x94\xa5hello" + b"\x91" * 100_000,
    }
    for what, frame in frames.items():
        await _opening_is_refused(host, frame, what)
    await host.connect()
    await host.ping()


async def bad_message(host: Host) -> None:
    """a malformed or misplaced message ends the connection, and not the daemon"""
    escape = codec.encode(m.Changes([], [], [])).replace(b"\x90", b"\x91\x93\x01\xc4\x02..\x02", 1)
    frames = {
        "an unknown tag": b"\x91\xa7unknown",
        "a daemon's message": codec.encode(m.Pong(1)),
        "a second Hello": codec.encode(host.hello()),
        "the name '..'": escape,
    }
    for what, frame in frames.items():
        await host.connect()
        host.awaiting = f"a Refusal of {what}"
        await host.wire.socket.send(frame)
        with contextlib.suppress(RefusedError):
            await host.until(lambda: False, host.awaiting)
        await host.cut()
    await host.connect()
    same(await host.shell("echo alive"), b"alive\n", "the output")


async def ping(host: Host) -> None:
    """a Ping gets a Pong with its id, though a commit is waiting for its answer"""
    await host.connect()
    await host.ping()
    host.answering = False
    await host.start("echo a > a")
    await host.until(lambda: host.held, "a Commit")
    await host.ping()


async def takeover(host: Host) -> None:
    """a new connection for the same workspace replaces the old one"""
    await host.connect()
    await host.ping()
    old = host.wire
    await host.connect()
    same(await host.shell("echo new"), b"new\n", "the output")
    host.awaiting = "the old connection's end"
    await old.socket.wait_closed()


async def one_workspace(host: Host) -> None:
    """another workspace is refused while this one is connected, or has a command running"""
    other = codec.encode(Host(host.target).hello())
    await host.connect()
    await host.ping()
    await _opening_is_refused(host, other, "a second workspace")
    await host.ready("echo ready; read line")
    await host.cut()
    await _opening_is_refused(host, other, "a second workspace, with a command running")
