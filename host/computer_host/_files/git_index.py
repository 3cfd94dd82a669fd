"""Reads the paths in git's index: versions 2 to 4, split or whole, SHA-1 or SHA-256.

A command in the sandbox can write anything there, so git is never run on it, and time and memory
are bounded by the file's size. The format is in `man gitformat-index`.
"""

import struct
from collections.abc import Callable
from typing import Final

LARGEST_INDEX: Final = 256 << 20

_STAT_SIZE = 40
_EXTENDED = 0x4000
_NAME_LENGTH = 0xFFF


def tracked_paths(read: Callable[[bytes], bytes | None], hash_size: int) -> list[bytes]:
    """The sorted paths. `read` gives a file of the git directory. ValueError says what is wrong."""
    if (data := read(b"index")) is None:
        return []
    try:
        paths, link = _parse(data, hash_size)
        if any(link[:hash_size]):  # A split index holds only the changes to a shared one.
            shared = read(b"sharedindex." + link[:hash_size].hex().encode())
            if shared is None:
                raise ValueError("its shared index is missing")
            base, _ = _parse(shared, hash_size)
            deleted = _bitmap(link[hash_size:], len(base))
            paths += [path for position, path in enumerate(base) if not deleted(position)]
    except (struct.error, IndexError):
        raise ValueError("it is cut short") from None
    return sorted(paths)


def _parse(data: bytes, hash_size: int) -> tuple[list[bytes], bytes]:
    """The entries' paths, and the content of the extension that links to a shared index."""
    if len(data) >= LARGEST_INDEX:
        raise ValueError(f"it is over {LARGEST_INDEX >> 20} MiB")
    signature, version, count = struct.unpack_from(">4sII", data)
    if signature != b"DIRC" or version not in (2, 3, 4):
        raise ValueError("it is not an index of version 2, 3 or 4")
    paths, path, position, room = [], b"", 12, LARGEST_INDEX
    for _ in range(count):
        start = position + _STAT_SIZE + hash_size
        flags = data[start] << 8 | data[start + 1]
        start += 4 if flags & _EXTENDED else 2
        if version == 4:  # A path is the one before, less so many bytes, plus a suffix.
            dropped, start = _varint(data, start)
            end = data.find(0, start)
            path = path[: max(0, len(path) - dropped)] + data[start:end]
            position = end + 1
        else:
            end = data.find(0, start)
            path = data[start:end]
            position += (end - position + 8) & ~7
        room -= len(path)
        if end < 0 or room < 0 or min(len(path), _NAME_LENGTH) != flags & _NAME_LENGTH:
            raise ValueError("an entry is damaged")
        paths.append(path)
    if position + hash_size > len(data):
        raise ValueError("it is cut short")
    # Git writes `link` first, unless a table of entry offsets comes before it.
    for _ in range(2):
        if position + 8 + hash_size <= len(data):
            name, size = struct.unpack_from(">4sI", data, position)
            position += 8 + size
            if name == b"link":
                return paths, data[position - size : position]
    return paths, b""


def _varint(data: bytes, position: int) -> tuple[int, int]:
    value = data[position] & 0x7F
    while data[position] & 0x80:
        position += 1
        value = (value + 1) << 7 | data[position] & 0x7F
        if value > LARGEST_INDEX:
            raise ValueError("an entry is damaged")
    return value, position + 1


def _bitmap(data: bytes, bits: int) -> Callable[[int], bool]:
    """Tests the first `bits` bits of an EWAH bitmap: runs of equal words, then literal ones."""
    count = struct.unpack_from(">I", data, 4)[0] if data else 0
    words: list[int] = []
    position, needed = 8, bits // 64 + 1
    while position < 8 + 8 * count and len(words) < needed:
        (marker,) = struct.unpack_from(">Q", data, position)
        run, literals = marker >> 1 & 0xFFFFFFFF, marker >> 33
        words += [-(marker & 1)] * min(run, needed)
        words += struct.unpack_from(f">{min(literals, needed)}Q", data, position + 8)
        position += 8 + 8 * literals
    return lambda bit: bit // 64 < len(words) and bool(words[bit // 64] >> bit % 64 & 1)
