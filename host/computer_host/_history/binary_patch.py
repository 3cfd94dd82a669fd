"""The body of git's binary patch: a compressed file, or a recipe that makes it from another."""

import base64
import zlib
from collections.abc import Iterator

from computer_protocol.chunking import cut, hash_of

_ROW_LENGTHS = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"  # For 1 to 52 bytes.
_ROW = len(_ROW_LENGTHS)
_BLOCK = 1024 * _ROW
_LONGEST_INSERT = 127
_COPY = b"\xff"  # Four bytes of offset follow, and then three of length.


def binary_hunk(source: bytes, target: bytes) -> Iterator[bytes]:
    """What turns one into the other."""
    delta = _delta(source, target) if source else None
    data = delta or target
    yield b"%s %d\n" % (b"delta" if delta else b"literal", len(data))
    packed = zlib.compress(data, zlib.Z_BEST_SPEED)
    for start in range(0, len(packed), _BLOCK):
        block = packed[start : start + _BLOCK]
        text = base64.b85encode(block, pad=True)  # Five letters for each four bytes.
        yield b"".join(
            b"%c%s\n"
            % (
                _ROW_LENGTHS[min(len(block) - at, _ROW) - 1],
                text[at // 4 * 5 : (at + _ROW) // 4 * 5],
            )
            for at in range(0, len(block), _ROW)
        )
    yield b"\n"


def _delta(source: bytes, target: bytes) -> bytes | None:
    """Copies of the chunks that the source has, and the rest spelled out. None if it has none."""
    offsets = {hash_of(chunk): offset for offset, chunk in _chunks(source)}
    delta = bytearray(_number(len(source)) + _number(len(target)))
    is_useful = False
    for _, chunk in _chunks(target):
        if (offset := offsets.get(hash_of(chunk))) is not None:
            delta += _COPY + offset.to_bytes(4, "little") + len(chunk).to_bytes(3, "little")
            is_useful = True
            continue
        for start in range(0, len(chunk), _LONGEST_INSERT):
            part = chunk[start : start + _LONGEST_INSERT]
            delta += bytes([len(part)]) + part
    return bytes(delta) if is_useful else None


def _chunks(data: bytes) -> Iterator[tuple[int, bytes]]:
    offset = 0
    for chunk in cut(data[start : start + (4 << 20)] for start in range(0, len(data), 4 << 20)):
        assert isinstance(chunk, bytes)
        yield offset, chunk
        offset += len(chunk)


def _number(value: int) -> bytes:
    """Seven bits to a byte, lowest first. The eighth says that more follow."""
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _number(value >> 7)
