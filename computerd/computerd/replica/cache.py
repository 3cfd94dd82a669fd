"""Bytes on the daemon's disk: fetched chunks, and writes that the host does not have yet.

Both are appended to segments, which are files with no name. The cache forgets whole segments,
oldest first, but one lasts while any write buffer refers to it, so eviction never loses a write.

What must stay for long, such as an ephemeral file, would keep a whole segment and its descriptor.
So it goes in regions of one more nameless file, each of which is freed by itself.
"""

import contextlib
import errno
import os
import tempfile
import threading
from collections import defaultdict, deque
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from computer_protocol.limits import KIB, MIB

from ..linux import punch_hole

T = TypeVar("T")

_BLOCK = 4 * KIB
_LARGEST_SEGMENT = 64 * MIB
_MOST_CHUNKS = 100_000
# While the disk is full, fetched chunks go to a ring of segments in memory.
_MEMORY_SEGMENT, _MEMORY_SEGMENTS = 16 * MIB, 4


class Segment:
    __slots__ = ("fd", "hashes", "size")

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self.size = 0
        self.hashes: list[bytes] = []

    def write(self, data: bytes, offset: int) -> None:
        if os.pwrite(self.fd, data, offset) < len(data):
            raise OSError(errno.ENOSPC, "No space left on the daemon's cache disk")

    def __del__(self) -> None:
        os.close(self.fd)


class Region(Segment):
    """`room` bytes of a space, from `start`. Offsets are the space's, and so is `size`."""

    __slots__ = ("room", "space", "start")

    def __init__(self, space: "Space", start: int, room: int) -> None:
        self.space, self.fd = space, space.file.fd
        self.start = self.size = start
        self.room = room

    def append(self, data: bytes) -> tuple[Segment, int]:
        self.write(data, offset := self.size)
        self.size += len(data)
        return self, offset

    def read(self) -> bytes:
        return os.pread(self.fd, self.size - self.start, self.start)

    def __del__(self) -> None:
        if self.room:
            punch_hole(self.fd, self.start, self.room)
            self.space.free[self.room].append(self.start)


class Space:
    """A sparse file, given out in powers of two so that what is freed can be used again."""

    def __init__(self, directory: str) -> None:
        self.file = Segment(nameless_file(directory))
        self.free: dict[int, list[int]] = defaultdict(list)

    def region(self, size: int) -> Region:
        room = max(_BLOCK, 1 << (size - 1).bit_length())
        if free := self.free[room]:
            return Region(self, free.pop(), room)
        self.file.size += room
        return Region(self, self.file.size - room, room)

    def store(self, data: bytes) -> Region:
        (region := self.region(len(data))).append(data)
        return region


class Slice(NamedTuple):
    segment: Segment
    offset: int
    size: int

    def read(self) -> bytes:
        return os.pread(self.segment.fd, self.size, self.offset)


class Cache:
    """Safe to use from several threads."""

    def __init__(self, directory: str, capacity: int) -> None:
        self.capacity = capacity
        self.chunks: dict[bytes, Slice] = {}
        self.space = Space(directory)
        self._directory = directory
        self._segment_size = min(_LARGEST_SEGMENT, capacity // 8)
        self._segments: deque[Segment] = deque()
        self._lock = threading.Lock()
        self._current = self._new_segment()
        self._in_memory: deque[Segment] = deque()
        self._detour = 0  # How many more bytes go to memory before the disk is tried again.

    def append(self, data: bytes) -> tuple[Segment, int]:
        """Write `data`, and return where."""
        return self.making_room(self._append, data)

    def making_room(self, write: Callable[[bytes], T], data: bytes) -> T:
        """On a full disk, cached chunks make way for a second try."""
        try:
            return write(data)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
        self.clear_disk()
        return write(data)

    def clear_disk(self) -> None:
        """Give back the space that cached chunks take, and keep off the disk for a while."""
        with self._lock:
            self._detour = _MEMORY_SEGMENT * _MEMORY_SEGMENTS
            while self._segments:
                self._forget(self._segments.popleft())
            if self._current.size:
                self._current = self._new_segment()

    def add(self, chunks: dict[bytes, bytes]) -> dict[bytes, Slice]:
        """Cache chunks in one write: in memory if the disk is full, so that reading still works."""
        if self._detour <= 0:
            with contextlib.suppress(OSError):
                segment, offset = self.append(b"".join(chunks.values()))
                added = {}
                for chunk_hash, data in chunks.items():
                    added[chunk_hash] = Slice(segment, offset, len(data))
                    offset += len(data)
                self.index(segment, added)
                return added
        return {each: self._add_in_memory(each, data) for each, data in chunks.items()}

    def index(self, segment: Segment, chunks: dict[bytes, Slice]) -> None:
        """Note that bytes which are already written, and will not change, are these chunks."""
        if isinstance(
            segment, Region
        ):  # There may be one for each file: too many to keep count of.
            return
        with self._lock:
            if not segment.hashes:
                self._segments.append(segment)
                while len(self._segments) > 1 and (
                    sum(each.size for each in self._segments) > self.capacity
                    or len(self.chunks) > _MOST_CHUNKS
                ):
                    self._forget(self._segments.popleft())
            segment.hashes += chunks
            self.chunks.update(chunks)

    def _append(self, data: bytes) -> tuple[Segment, int]:
        with self._lock:
            segment = self._current
            if _is_full(segment, self._segment_size):
                segment = self._current = self._new_segment()
            offset = segment.size
            segment.size += len(data)
        segment.write(data, offset)
        return segment, offset

    def _add_in_memory(self, chunk_hash: bytes, data: bytes) -> Slice:
        with self._lock:
            ring = self._in_memory
            if not ring or _is_full(ring[-1], _MEMORY_SEGMENT):
                ring.append(Segment(os.memfd_create("chunks")))
                if len(ring) > _MEMORY_SEGMENTS:
                    self._forget(ring.popleft())
            segment = ring[-1]
            segment.write(data, segment.size)
            where = self.chunks[chunk_hash] = Slice(segment, segment.size, len(data))
            segment.hashes.append(chunk_hash)
            segment.size += len(data)
            self._detour -= len(data)
        return where

    def _forget(self, segment: Segment) -> None:
        for chunk_hash in segment.hashes:
            if (where := self.chunks.get(chunk_hash)) and where.segment is segment:
                del self.chunks[chunk_hash]
        segment.hashes = []

    def _new_segment(self) -> Segment:
        return Segment(nameless_file(self._directory))


def nameless_file(directory: str) -> int:
    with tempfile.TemporaryFile(dir=directory, buffering=0) as file:
        return os.dup(file.fileno())


def _is_full(segment: Segment, size: int) -> bool:
    return segment.size >= size or len(segment.hashes) > _MOST_CHUNKS // 8
