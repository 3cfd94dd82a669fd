"""Reaches a server inside a sandbox from a loopback port on the host."""

import asyncio
import contextlib
import logging
import socket
import struct
from collections.abc import Generator
from typing import Any, Self

from computer_protocol import limits

from .._common.errors import ComputerError
from .._common.linux_numbers import SIGKILL
from .._common.results import Output
from .._common.tasks import Tasks
from .channel import Channel
from .machine_runner import MachineRunner
from .output import OutputLog

log = logging.getLogger("computer_host")

_LOOPBACK = "127.0.0.1"


class Forward:
    """Await it, or use it with `async with`. `port` is then the port on the host.

    It lasts until it or its workspace is closed, and keeps the backend from stopping as idle.
    """

    def __init__(self, runner: MachineRunner, remote_port: int, local_port: int) -> None:
        for name, value, least in (("port", remote_port, 1), ("local_port", local_port, 0)):
            if type(value) is not int or not least <= value <= 65_535:
                raise ValueError(f"{name} must be a number from {least} to 65535, not {value!r}")
        self.port = local_port
        self.remote_port = remote_port
        self._runner = runner
        self._server: asyncio.Server | None = None
        self._connections = Tasks()

    def __repr__(self) -> str:
        return f"Forward({_LOOPBACK}:{self.port} -> {self.remote_port})"

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        if self._server is None:
            await self._runner.ready()
            self._server = await asyncio.start_server(
                self._accept, _LOOPBACK, self.port, limit=limits.MAX_STREAM_DATA
            )
            self.port = self._server.sockets[0].getsockname()[1]
            self._runner.forwards.add(self.close)
            self._runner.forwards_changed()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    @property
    def url(self) -> str:
        return f"http://{_LOOPBACK}:{self.port}"

    async def close(self) -> None:
        """Stop listening, and cut the connections that are open."""
        if server := self._server:
            self._server = None
            self._runner.forwards.discard(self.close)
            self._runner.forwards_changed()
            server.close()
            await self._connections.cancel()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        accepted = self._connections.spawn(relay(self._runner, self.remote_port, reader, writer))
        accepted.add_done_callback(lambda _: _reset(writer))  # It may be cancelled unstarted.


async def relay(
    runner: MachineRunner, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    """Carry one connection to a port of the machine, and close it."""

    async def deliver(output: Output) -> None:
        if output.stream == "stderr":  # The server has finished sending.
            return writer.write_eof()
        writer.write(output.data)
        return await writer.drain()

    with contextlib.ExitStack() as stack:
        stack.callback(_reset, writer)
        try:
            tunnel = await runner.connect(port, OutputLog(0, deliver))
        except ComputerError as error:
            log.warning("could not reach port %d of the machine: %s", port, error)
            return
        stack.callback(tunnel.abandon)
        stack.callback(asyncio.create_task(_feed(reader, tunnel)).cancel)
        with contextlib.suppress(OSError):  # The client has gone.
            if (await tunnel.wait()).status == "completed":
                writer.close()


def _reset(writer: asyncio.StreamWriter) -> None:
    """Unless it was closed in good order, this tells the client that what it got is not whole."""
    if not writer.is_closing():
        linger = struct.pack("ii", 1, 0)
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
        writer.transport.abort()


async def _feed(reader: asyncio.StreamReader, tunnel: Channel) -> None:
    try:
        while data := await reader.read(limits.MAX_STREAM_DATA):
            await tunnel.write(data, False)
        await tunnel.write(b"", True)
    except OSError:
        await tunnel.signal(SIGKILL)
