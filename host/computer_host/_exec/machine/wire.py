"""Typed messages over a unix socket: each is its length, and then MessagePack."""

import asyncio
import socket
import struct
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import msgpack
import msgspec

from computer_protocol import limits
from computer_protocol import messages as m

from ..._common.errors import LinkDownError
from .spawning import keep_from_children

T = TypeVar("T")

_LENGTH = struct.Struct(">I")
# A path that is not UTF-8 holds lone surrogates, which msgspec's own codec refuses.
_ODD_TEXT = "surrogatepass"


def encode(message: object) -> bytes:
    plain = msgspec.to_builtins(message, builtin_types=(bytes,), enc_hook=str)
    frame: bytes = msgpack.packb(plain, unicode_errors=_ODD_TEXT)
    return frame


def decoder(kinds: Any) -> Callable[[bytes], Any]:
    """Gives one of `kinds`, or raises ValueError."""
    # msgspec analyses a union anew at each call, but a struct's fields only once.
    holder: Any = msgspec.defstruct("Holder", [("message", kinds)])

    def decode(frame: bytes) -> Any:
        plain = msgpack.unpackb(frame, unicode_errors=_ODD_TEXT, strict_map_key=False)
        try:
            return msgspec.convert({"message": plain}, holder, builtin_types=(bytes,)).message
        except msgspec.ValidationError as error:
            raise ValueError(str(error)) from None

    return decode


class Wire(asyncio.Protocol, Generic[T]):
    """`hear` is called with each message, and at last with None.

    Sending never waits, so a suspended guest holds nobody up. Credit bounds what piles up for it.
    """

    _transport: asyncio.Transport

    def __init__(self, decode: Callable[[bytes], T], hear: Callable[[T | None], None]) -> None:
        self._decode = decode
        self._hear = hear
        self._unread = bytearray()

    async def open(self, sock: socket.socket) -> None:
        keep_from_children(sock)
        await asyncio.get_running_loop().create_unix_connection(lambda: self, sock=sock)

    @property
    def is_backed_up(self) -> bool:
        return self._transport.get_write_buffer_size() > limits.MIB

    def post(self, message: m.Message) -> bool:
        """False if the other side had already gone, and so has certainly not heard it."""
        if not self._transport.is_closing():
            frame = encode(message)
            self._transport.write(_LENGTH.pack(len(frame)) + frame)
        return not self._transport.is_closing()

    async def send(self, message: m.Message) -> None:
        if not self.post(message):
            raise LinkDownError("the connection closed")

    def close(self) -> None:
        self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.Transport)
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        unread = self._unread
        unread += data
        while len(unread) >= _LENGTH.size and not self._transport.is_closing():
            end = _LENGTH.size + _LENGTH.unpack_from(unread)[0]
            if end > limits.MAX_FRAME:
                return self.close()
            if len(unread) < end:
                break
            frame = bytes(unread[_LENGTH.size : end])
            del unread[:end]
            try:
                message = self._decode(frame)
            except (ValueError, TypeError):
                return self.close()
            self._hear(message)
        return None

    def connection_lost(self, exc: Exception | None) -> None:
        self._hear(None)
