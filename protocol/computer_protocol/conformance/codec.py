"""The suite's own codec, on msgpack, so that a daemon's frames meet a second implementation."""

import msgpack
import msgspec

from ..messages import FromDaemon, Message
from ..tree import Record
from .verdict import NonconformanceError


def encode(message: Message) -> bytes:
    frame: bytes = msgpack.packb(message, default=_as_array)
    return frame


def decode(frame: bytes | str) -> FromDaemon:
    if isinstance(frame, str):
        raise NonconformanceError("the daemon sent a text frame, and messages are binary")
    try:
        # msgspec only checks the values' types and bounds here. It sees none of the frame.
        values = msgpack.unpackb(frame)
        message: FromDaemon = msgspec.convert(values, FromDaemon, builtin_types=[bytes])
    except (ValueError, msgspec.ValidationError) as error:
        raise NonconformanceError(f"the daemon sent a malformed message: {error!r}") from None
    return message


def _as_array(record: Record) -> list[object]:
    tag = [type(record).__name__.lower()] if isinstance(record, Message) else []
    return [*tag, *msgspec.structs.astuple(record)]
