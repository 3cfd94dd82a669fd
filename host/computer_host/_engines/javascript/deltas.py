"""Heaps as stored: a delta is the exclusive or of two heaps, over the ranges where they differ.

A cell touches many places but few bytes of each, so its delta is mostly zeros and compresses to
little. The delta from an empty heap is a whole one.
"""

import struct
from collections.abc import Iterator

import zstandard

FORMAT = 1

_SPANS = (65_536, 4096, 512)  # Most of a heap is unchanged, and is passed over in long spans.
_LONGEST_RANGE = 1 << 20
_RANGE = struct.Struct("<II")  # A start and a length.


def advance(saved: bytearray, live: memoryview) -> tuple[bytes, int]:
    """Make `saved` equal to `live`. Gives the delta, and its size before compression."""
    compressor = zstandard.ZstdCompressor(level=1, write_checksum=True).compressobj()
    parts: list[bytes] = []
    size = 0
    for start, end in _ranges(saved, live):
        change = _xor(saved[start:end], live[start:end])
        parts += map(compressor.compress, (_RANGE.pack(start, end - start), change))
        saved[start:end] = live[start:end]
        size += end - start
    return b"".join([*parts, compressor.flush()]), size


def apply(saved: bytearray, delta: bytes) -> None:
    data = memoryview(zstandard.ZstdDecompressor().decompressobj().decompress(delta))
    while data:
        start, length = _RANGE.unpack_from(data)
        change, data = data[_RANGE.size :][:length], data[_RANGE.size + length :]
        saved[start : start + length] = _xor(saved[start : start + length], change)


def _ranges(saved: bytearray, live: memoryview) -> list[list[int]]:
    """What differs within `saved`, and then all that the heap has grown by."""
    ranges: list[list[int]] = []
    for start in _differences(saved, live, 0, len(saved), _SPANS):
        if ranges and ranges[-1][1] == start and start % _LONGEST_RANGE:
            ranges[-1][1] += _SPANS[-1]
        else:
            ranges.append([start, start + _SPANS[-1]])
    growth = range(len(saved), len(live), _LONGEST_RANGE)
    return ranges + [[start, min(start + _LONGEST_RANGE, len(live))] for start in growth]


def _differences(
    saved: bytearray, live: memoryview, start: int, end: int, spans: tuple[int, ...]
) -> Iterator[int]:
    span, finer = spans[0], spans[1:]
    for at in range(start, end, span):
        if not saved.startswith(live[at : at + span], at):
            yield from _differences(saved, live, at, at + span, finer) if finer else [at]


def _xor(old: bytearray, new: memoryview) -> bytes | memoryview:
    """`old` is empty for a range that the heap has grown by."""
    if not old:
        return new
    both = int.from_bytes(old, "little") ^ int.from_bytes(new, "little")
    return both.to_bytes(len(new), "little")
