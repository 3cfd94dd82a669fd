"""Reads loose and packed objects from untrusted files. See `man gitformat-pack`.

Whatever the files hold, a read ends, and takes bounded memory. Its caller checks the result's hash.
"""

import struct
import zlib
from bisect import bisect_left
from collections.abc import Callable
from typing import Final, TypeAlias

from .objects import KINDS, Object

LARGEST_OBJECT: Final = 1 << 30

Ranges: TypeAlias = Callable[[int, int], bytes]  # A file's bytes from one offset to another.

_OFFSET_DELTA, _ID_DELTA = 6, 7
_LONGEST_CHAIN = 10_000  # Git makes none over 4,095.
_FANOUT, _IDS = 8, 8 + 256 * 4
_BLOCK = 64 << 10
_CACHED_BYTES = 32 << 20


def read_loose(read: Ranges) -> Object:
    header, _, data = _inflate(read, 0, LARGEST_OBJECT + 32).partition(b"\0")
    return header.partition(b" ")[0], data


class Pack:
    """Damage raises ValueError, IndexError, struct.error or zlib.error."""

    def __init__(self, index: Ranges, data: Ranges, hash_size: int) -> None:
        self._index, self._data, self._hash_size = index, data, hash_size
        if index(0, _FANOUT) != b"\xfftOc\0\0\0\2":
            raise ValueError("a pack's index is not of version 2")
        self._fanout = (0, *struct.unpack(">256I", index(_FANOUT, _IDS)))
        self._cache: dict[int, Object] = {}
        self._cached = 0

    def offset(self, raw_id: bytes) -> int | None:
        size, count = self._hash_size, self._fanout[-1]

        def id_at(position: int) -> bytes:
            return self._index(_IDS + position * size, _IDS + (position + 1) * size)

        low, high = self._fanout[raw_id[0] : raw_id[0] + 2]
        position = bisect_left(range(high), raw_id, low, key=id_at)
        if position >= high or id_at(position) != raw_id:
            return None
        offsets = _IDS + count * (size + 4)  # After the ids come their checksums.
        offset = int.from_bytes(self._index(offsets + 4 * position, offsets + 4 * position + 4))
        if offset >> 31:  # It is the number of a wider one.
            start = offsets + 4 * count + 8 * (offset & 0x7FFFFFFF)
            offset = int.from_bytes(self._index(start, start + 8))
        return offset

    def read(self, offset: int) -> Object:
        chain: list[tuple[int, int, int]] = []  # Deltas: each one's offset, data and size.
        while not (found := self._cache.get(offset)):
            number, size, start, base = self._header(offset)
            if number in KINDS:
                found = self._keep(offset, KINDS[number], _inflate(self._data, start, size))
                break
            if base is None or len(chain) > _LONGEST_CHAIN:
                raise ValueError("a delta has no base")
            chain.append((offset, start, size))
            offset = base
        for offset, start, size in reversed(chain):
            data = _patched(found[1], _inflate(self._data, start, size))
            found = self._keep(offset, found[0], data)
        return found

    def _header(self, offset: int) -> tuple[int, int, int, int | None]:
        """An entry's kind and size, where its data starts, and for a delta, its base's offset."""
        header = self._data(offset, offset + 64)
        number, size, position, base = header[0] >> 4 & 7, header[0] & 15, 1, None
        if header[0] & 0x80:
            more, position = _varint(header, 1)
            size |= more << 4
        if number == _ID_DELTA:
            base = self.offset(header[position : position + self._hash_size])
            position += self._hash_size
        elif number == _OFFSET_DELTA:
            distance = header[position] & 0x7F
            while header[position] & 0x80:
                position += 1
                distance = (distance + 1) << 7 | header[position] & 0x7F
            base, position = offset - distance if distance < offset else None, position + 1
        return number, size, offset + position, base

    def _keep(self, offset: int, kind: bytes, data: bytes) -> Object:
        """Neighbouring versions of a file share most of their chain."""
        self._cached += len(data)
        if self._cached > _CACHED_BYTES:
            self._cache, self._cached = {}, len(data)
        self._cache[offset] = kind, data
        return kind, data


def _inflate(read: Ranges, start: int, most: int) -> bytes:
    stream, parts, room = zlib.decompressobj(), [], min(most, LARGEST_OBJECT + 32) + 1
    step = min(_BLOCK, most + 64)
    while not stream.eof:
        if not (block := read(start, start + step)):
            raise ValueError("it is cut short")
        parts.append(stream.decompress(block, room))
        start, room, step = start + len(block), room - len(parts[-1]), _BLOCK
        if not room:
            raise ValueError(f"it is larger than it says, or than {LARGEST_OBJECT >> 30} GiB")
    return b"".join(parts)


def _patched(base: bytes, delta: bytes) -> bytes:
    """A delta is two sizes, and then orders to copy from the base or to insert."""
    size, position = _varint(delta, _varint(delta, 0)[1])
    result = bytearray()
    while position < len(delta):
        order, position = delta[position], position + 1
        if order & 0x80:
            fields = 0  # Four bytes of offset and three of length, each there only if not zero.
            for bit in range(7):
                if order >> bit & 1:
                    fields, position = fields | delta[position] << 8 * bit, position + 1
            start = fields & 0xFFFFFFFF
            result += base[start : start + (fields >> 32 or 0x10000)]
        else:
            result += delta[position : position + order]
            position += order
        if len(result) > min(size, LARGEST_OBJECT):
            raise ValueError(f"it is larger than it says, or than {LARGEST_OBJECT >> 30} GiB")
    return bytes(result)


def _varint(data: bytes, position: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte, position = data[position], position + 1
        value |= (byte & 0x7F) << shift
        if not byte & 0x80:
            return value, position
    raise ValueError("a size is too long")
