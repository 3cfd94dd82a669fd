"""Frames between the host's own processes: each is a JSON object and some bytes."""

import json
import struct
from asyncio import StreamReader
from typing import Any, TypeAlias

Message: TypeAlias = dict[str, Any]

HEADER = struct.Struct(">II")


def frame(message: Message | bytes, data: bytes = b"") -> bytes:
    text = message if isinstance(message, bytes) else json.dumps(message).encode()
    return b"".join((HEADER.pack(len(text), len(data)), text, data))


async def read_frame(reader: StreamReader) -> tuple[Message, bytes]:
    """Raises EOFError if the stream ends first."""
    text_size, data_size = HEADER.unpack(await reader.readexactly(HEADER.size))
    return json.loads(await reader.readexactly(text_size)), await reader.readexactly(data_size)
