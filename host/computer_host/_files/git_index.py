"""Reads and writes git's index: versions 2 to 4, split or whole, SHA-1 or SHA-256.

A command in the sandbox can write anything there, so git is never run on it, and time and memory
are bounded by the file's size. The format is in `man gitformat-index`.
"""

import contextlib
import hashlib
import struct
from collections.abc import Callable, Iterable
from typing import Final, NamedTuple, TypeAlias

LARGEST_INDEX: Final = 256 << 20

Reader: TypeAlias = Callable[[bytes], bytes | None]  # Gives a file of the git directory.

_STAT_SIZE = 40
_MODE = slice(24, 28)
_EXTENDED = 0x4000
_STAGE_SHIFT = 12
_NAME_LENGTH = 0xFFF


class IndexEntry(NamedTuple):
    """`stat` has the mode, amid times and sizes that git caches. `flags` lacks a path's length."""

    path: bytes
    stat: bytes
    id: bytes
    flags: int = 0
    more_flags: bytes = b""

    @classmethod
    def new(cls, path: bytes, mode: int, object_id: bytes) -> "IndexEntry":
        """With no cached times, so git will compare the file's content."""
        return cls(path, bytes(24) + mode.to_bytes(4) + bytes(12), object_id)

    @property
    def mode(self) -> int:
        return int.from_bytes(self.stat[_MODE])

    @property
    def stage(self) -> int:
        """Not 0 for one of the versions of a path that is in conflict."""
        return self.flags >> _STAGE_SHIFT & 3

    @property
    def meaning(self) -> tuple[bytes, bytes, bytes, int, bytes]:
        """All but what `git status` refreshes."""
        return self.path, self.stat[_MODE], self.id, self.flags, self.more_flags


def read_index(read: Reader, hash_size: int) -> list[IndexEntry]:
    """The entries, in order. ValueError says what is wrong."""
    if (data := read(b"index")) is None:
        return []
    try:
        entries, link = _parse(data, hash_size)
        if not any(link[:hash_size]):
            return entries
        # A split index holds only the changes to a shared one: first replacements, with no paths.
        shared = read(b"sharedindex." + link[:hash_size].hex().encode())
        if shared is None:
            raise ValueError("its shared index is missing")
        base, _ = _parse(shared, hash_size)
        is_deleted, rest = _bitmap(link[hash_size:], len(base))
        is_replaced, _ = _bitmap(rest, len(base))
        entries.reverse()
        for position, entry in enumerate(base):
            if is_replaced(position):
                base[position] = entries.pop()._replace(path=entry.path)
        entries += [entry for position, entry in enumerate(base) if not is_deleted(position)]
    except (struct.error, IndexError):
        raise ValueError("it is cut short") from None
    return sorted(entries, key=_order)


def write_index(entries: Iterable[IndexEntry], hash_size: int) -> bytes:
    """A whole index with none of the optional caches, which git rebuilds."""
    ordered = sorted(entries, key=_order)
    version = 3 if any(entry.more_flags for entry in ordered) else 2
    parts = [struct.pack(">4sII", b"DIRC", version, len(ordered))]
    for path, stat, object_id, flags, more_flags in ordered:
        length = min(len(path), _NAME_LENGTH)
        record = stat + object_id + (flags | length).to_bytes(2) + more_flags + path
        parts.append(record + bytes(8 - len(record) % 8))
    if any(entry.path.endswith(b"/") for entry in ordered):  # A sparse index must say that it is.
        parts.append(b"sdir" + bytes(4))
    data = b"".join(parts)
    return data + digest(data, hash_size)


def same_staged(one: bytes, other: bytes, shared: Reader = lambda name: None) -> bool:
    """Whether two index files differ at most in what git caches.

    `shared` gives either side's `sharedindex.*` files, which are named by their content.
    """

    def staged(index: bytes, hash_size: int) -> list[object]:
        entries = read_index(lambda name: index if name == b"index" else shared(name), hash_size)
        return [each.meaning for each in entries]

    for hash_size in 20, 32:  # An index does not say which, and makes sense with only one.
        with contextlib.suppress(ValueError):
            return one == other or staged(one, hash_size) == staged(other, hash_size)
    return False


def digest(data: bytes, hash_size: int) -> bytes:
    name = "sha1" if hash_size == 20 else "sha256"
    return hashlib.new(name, data, usedforsecurity=False).digest()


def _order(entry: IndexEntry) -> tuple[bytes, int]:
    return entry.path, entry.stage


def _parse(data: bytes, hash_size: int) -> tuple[list[IndexEntry], bytes]:
    """The entries, and the content of the extension that links to a shared index."""
    if len(data) >= LARGEST_INDEX:
        raise ValueError(f"it is over {LARGEST_INDEX >> 20} MiB")
    signature, version, count = struct.unpack_from(">4sII", data)
    if signature != b"DIRC" or version not in (2, 3, 4):
        raise ValueError("it is not an index of version 2, 3 or 4")
    fixed = struct.Struct(f">{_STAT_SIZE}s{hash_size}sH")
    entries, path, position, room = [], b"", 12, LARGEST_INDEX
    for _ in range(count):
        stat, object_id, flags = fixed.unpack_from(data, position)
        start, more_flags = position + fixed.size, b""
        if flags & _EXTENDED:
            start, more_flags = start + 2, data[start : start + 2]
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
        entries.append(IndexEntry(path, stat, object_id, flags & ~_NAME_LENGTH, more_flags))
    if position + hash_size > len(data):
        raise ValueError("it is cut short")
    # Git writes `link` first, unless a table of entry offsets comes before it.
    for _ in range(2):
        if position + 8 + hash_size <= len(data):
            name, size = struct.unpack_from(">4sI", data, position)
            position += 8 + size
            if name == b"link":
                return entries, data[position - size : position]
    return entries, b""


def _varint(data: bytes, position: int) -> tuple[int, int]:
    value = data[position] & 0x7F
    while data[position] & 0x80:
        position += 1
        value = (value + 1) << 7 | data[position] & 0x7F
        if value > LARGEST_INDEX:
            raise ValueError("an entry is damaged")
    return value, position + 1


def _bitmap(data: bytes, bits: int) -> tuple[Callable[[int], bool], bytes]:
    """Tests the first `bits` bits of an EWAH bitmap, and gives the data after it.

    The format is runs of equal words, each followed by literal ones.
    """
    count = struct.unpack_from(">I", data, 4)[0] if data else 0
    words: list[int] = []
    position, needed = 8, bits // 64 + 1
    while position < 8 + 8 * count and len(words) < needed:
        (marker,) = struct.unpack_from(">Q", data, position)
        run, literals = marker >> 1 & 0xFFFFFFFF, marker >> 33
        words += [-(marker & 1)] * min(run, needed)
        words += struct.unpack_from(f">{min(literals, needed)}Q", data, position + 8)
        position += 8 + 8 * literals

    def is_set(bit: int) -> bool:
        return bit // 64 < len(words) and bool(words[bit // 64] >> bit % 64 & 1)

    return is_set, data[12 + 8 * count :]
