"""Takes secrets out of what a WebSocket's server sends (RFC 6455, section 5)."""

import struct

from .streams import Pipe
from .substitution import Substitution

_LAST, _RESERVED, _CONTROL, _MASKED = 0x80, 0x70, 0x08, 0x80
_LONGEST_CONTROL = 125
_LONGEST_PIECE = 1 << 20  # A longer frame is passed on as several.


class ConcealedFrames:
    """A server's pipe, after a handshake in which no extension was offered."""

    def __init__(self, pipe: Pipe, swap: Substitution) -> None:
        self._pipe, self._swap = pipe, swap
        self._unread = bytearray()
        self._kind = self._left = 0  # Of the frame that is being passed on.

    async def read(self) -> bytes:
        if not self._left:
            if not self._unread:
                self._unread += await self._pipe.read()
            if not self._unread:
                return b""
            self._kind, size = await self._take(2)
            is_too_long = self._kind & _CONTROL and size > _LONGEST_CONTROL
            if self._kind & _RESERVED or size & _MASKED or is_too_long:
                raise OSError("its frame is encoded, so a secret in it would go unseen")
            width = {126: 2, 127: 8}.get(size)
            self._left = int.from_bytes(await self._take(width)) if width else size
        payload = await self._take(min(self._left, _LONGEST_PIECE))
        self._left -= len(payload)
        if self._kind & _CONTROL:
            return _frame(self._kind, self._swap.conceal(payload)[:_LONGEST_CONTROL])
        kind = self._kind & ~_LAST if self._left else self._kind
        self._kind &= _LAST  # The rest continues it.
        return _frame(kind, self._swap.conceal_part(payload, last=bool(kind & _LAST)))

    async def write(self, data: bytes) -> None:
        await self._pipe.write(data)

    async def finish(self) -> None:
        await self._pipe.finish()

    async def _take(self, size: int) -> bytes:
        while len(self._unread) < size:
            if not (data := await self._pipe.read()):
                raise ConnectionResetError("it closed the connection within a frame")
            self._unread += data
        taken = bytes(self._unread[:size])
        del self._unread[:size]
        return taken


def _frame(kind: int, payload: bytes) -> bytes:
    if (size := len(payload)) < 126:
        return bytes([kind, size]) + payload
    if size < 1 << 16:
        return struct.pack("!BBH", kind, 126, size) + payload
    return struct.pack("!BBQ", kind, 127, size) + payload
