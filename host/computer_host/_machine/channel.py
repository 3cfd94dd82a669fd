"""One connection between a guest and the owner. It carries one request, with all that follows."""

import asyncio
import contextlib
from dataclasses import dataclass
from typing import Any, TypeAlias

from .._common.errors import BackendError, ComputerError, StoreError, SyncError
from .._common.frames import Message, frame, read_frame

# Raise this when a message changes. A guest does not join an owner with another.
VERSION = 2
UP = "up"

Options: TypeAlias = dict[str, Any]

_DEFAULT: Options = {"backend": "sandbox"}
_ERRORS = (SyncError, StoreError, ValueError, BackendError)


@dataclass(frozen=True)
class Machine:
    """What an owner says of itself. `owner` is its subcommand, and `token` tells it from the next.

    `projection` is empty while it has no daemon running.
    """

    token: str
    owner: str
    pid: int
    since: float
    options: Options
    description: str
    is_offline: bool
    projection: str
    commands: list[str]

    @property
    def name(self) -> str:
        return process_name(self.owner, self.pid)

    def admits(self, options: Options) -> bool:
        """Whether a call with these backend options may join. See `shared.py`."""
        same = (self.options or _DEFAULT) == (options or _DEFAULT)
        return same or (not options and self.owner == UP)


def process_name(subcommand: str, pid: int) -> str:
    return f"`computer {subcommand}` (process {pid})"


class Channel:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    def fileno(self) -> int:
        descriptor: int = self._writer.get_extra_info("socket").fileno()
        return descriptor

    async def send(self, message: Message, data: bytes = b"") -> None:
        """Waits while the other side is not reading. If that has gone, `receive` says so."""
        if not self._writer.is_closing():
            self._writer.write(frame(message, data))
            with contextlib.suppress(ConnectionError):
                await self._writer.drain()

    async def send_error(self, error: ComputerError | OSError | ValueError) -> None:
        if isinstance(error, OSError) and error.errno:
            await self.send(
                {"error": "OSError", "why": [error.errno, error.strerror, error.filename]}
            )
        else:
            kind = next((each for each in _ERRORS if isinstance(error, each)), BackendError)
            await self.send({"error": kind.__name__, "why": [str(error)]})

    async def receive(self) -> tuple[Message, bytes]:
        """Raises EOFError once the other side has gone, and any error that it sends."""
        try:
            message, data = await read_frame(self._reader)
        except ConnectionError:
            raise EOFError from None
        if "error" in message:
            kinds = {each.__name__: each for each in (OSError, *_ERRORS)}
            raise kinds[message["error"]](*message["why"])
        return message, data

    def close(self) -> None:
        self._writer.close()
