"""A file's unsaved writes, as pieces laid over the content that the host has.

A write never reads what it covers, and freezing for a commit copies only the list of pieces.
Sealing then hashes the extents that were written to, and keeps the rest as they are.
"""

import os
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from operator import itemgetter
from typing import NamedTuple, Self, TypeAlias, cast

from computer_protocol import content as extents
from computer_protocol import limits
from computer_protocol.chunking import cut, hash_of
from computer_protocol.content import HOLE, Extent, Layout

from ..threads import run_in_thread
from .cache import Cache, Region, Segment, Slice, Space
from .upload import Upload

# (source, offset, length), where the source is a segment, or a chunk's hash, or HOLE.
Span: TypeAlias = tuple[Segment | bytes, int, int]
# A piece's start, end and offset, and its region's start and room.
PieceRow: TypeAlias = tuple[int, int, int, int, int]

_EMPTY = Layout(b"")
_BLOCK = 2 * limits.MIB
_LARGEST_REGION = 64 * limits.MIB
_start, _end = itemgetter(0), itemgetter(1)


class Piece(NamedTuple):
    """The file's bytes from `start` to `end` are at `offset` in `segment`."""

    start: int
    end: int
    segment: Segment
    offset: int
    generation: int


class Overlay:
    """`visible` is how much of the base survived truncation. What lies beyond is a hole."""

    __slots__ = ("base", "pieces", "resend", "size", "visible")

    def __init__(
        self, base: Layout, visible: int, size: int, pieces: list[Piece], resend: bool
    ) -> None:
        self.base = base
        self.visible = visible
        self.size = size
        self.pieces = pieces
        self.resend = resend

    def spans(self, start: int, end: int) -> Iterator[Span]:
        end = min(end, self.size)
        pieces = self.pieces
        index = bisect_right(pieces, start, key=_end)
        while start < end:
            piece = pieces[index] if index < len(pieces) else None
            if piece and piece.start <= start:
                stop = min(end, piece.end)
                yield piece.segment, piece.offset + start - piece.start, stop - start
                index += 1
            else:
                stop = min(end, piece.start) if piece else end
                yield from self.base.cover(start, min(stop, self.visible))
                if stop > self.visible:
                    yield HOLE, 0, stop - max(start, self.visible)
            start = stop

    async def seal(self, upload: Upload) -> bytes:
        pieces = self.pieces
        if len(pieces) == 1 and pieces[0].end - pieces[0].start == self.size <= limits.MIN_CHUNK:
            where = Slice(pieces[0].segment, pieces[0].offset, self.size)
            chunk_hash = hash_of(data := where.read())
            upload.cache.index(where.segment, {chunk_hash: where})
            await upload.add(chunk_hash, data)
            return extents.pack([(chunk_hash, self.size)])
        sealed: list[Extent] = []
        position = 0
        for start, extent in self._untouched():
            sealed += await self._rechunk(position, start, upload)
            sealed.append(extent)
            position = start + extent[1]
        return extents.pack(sealed + await self._rechunk(position, self.size, upload))

    def _untouched(self) -> Iterator[tuple[int, Extent]]:
        """The base's chunks that can stay, each with its offset."""
        pieces, index = self.pieces, 0
        for start, extent in zip(
            self.base.starts, () if self.resend else self.base.extents, strict=False
        ):
            end = start + extent[1]
            # A file's last chunk ended only because the file did, so it is cut again if that grew.
            if end > self.visible or end == self.base.size < self.size:
                return
            while index < len(pieces) and pieces[index].end <= start:
                index += 1
            if extent[0] != HOLE and (index == len(pieces) or pieces[index].start >= end):
                yield start, extent

    async def _rechunk(self, start: int, end: int, upload: Upload) -> list[Extent]:
        if start == end:
            return []
        spans = list(self.spans(start, end))
        needed = {source for source, _, _ in spans if isinstance(source, bytes)} - {HOLE}
        chunks = cut(_blocks(spans, await upload.base_chunks(needed)))
        sealed: list[Extent] = []
        position = start

        def next_batch() -> list[tuple[bytes, bytes]]:
            nonlocal position
            batch, stop = [], position + _BLOCK
            for part in chunks:
                if isinstance(part, int):
                    sealed.append((HOLE, part))
                else:
                    sealed.append((chunk_hash := hash_of(part), len(part)))
                    self._keep_cached(upload.cache, chunk_hash, part, position)
                    batch.append((chunk_hash, part))
                position += sealed[-1][1]
                if position >= stop:
                    break
            return batch

        while position < end:
            small = end - position <= limits.MIN_CHUNK
            for chunk in next_batch() if small else await run_in_thread(next_batch):
                await upload.add(*chunk)
        return sealed

    def _keep_cached(self, cache: Cache, chunk_hash: bytes, data: bytes, position: int) -> None:
        source, offset, length = next(self.spans(position, position + len(data)))
        if length == len(data) and isinstance(source, Segment):
            cache.index(source, {chunk_hash: Slice(source, offset, length)})
        elif chunk_hash not in cache.chunks:
            cache.add({chunk_hash: data})


class WriteBuffer(Overlay):
    __slots__ = ("_generation", "_least_size", "_written")

    def __init__(self, content: bytes, size: int) -> None:
        super().__init__(Layout(content) if content else _EMPTY, size, size, [], False)
        self._generation = 0
        self._least_size = size  # Since the last freeze.
        self._written = False

    def write(self, cache: Cache, start: int, data: bytes) -> None:
        pieces, end, generation = self.pieces, start + len(data), self._generation
        first = bisect_right(pieces, start, key=_end)
        if first < len(pieces):
            piece = pieces[first]
            if piece.generation == generation and piece.start <= start and end <= piece.end:
                piece.segment.write(data, piece.offset + start - piece.start)  # It is not frozen.
                return
        segment, offset = self._append(cache, data)
        new = [Piece(start, end, segment, offset, generation)]
        last = bisect_right(pieces, end - 1, lo=first, key=_start)
        if first < last:
            head, tail = pieces[first], pieces[last - 1]
            if head.start < start:
                new.insert(0, head._replace(end=start))
            if tail.end > end:
                new.append(tail._replace(start=end, offset=tail.offset + end - tail.start))
        elif first:
            before = pieces[first - 1]
            adjoins = before.end == start and before.offset + start - before.start == offset
            if adjoins and before.segment is segment and before.generation == generation:
                new = [Piece(before.start, end, segment, before.offset, generation)]
                first -= 1
        pieces[first:last] = new
        self.size = max(self.size, end)
        self._written = True

    def truncate(self, size: int) -> None:
        pieces = self.pieces
        del pieces[bisect_right(pieces, size - 1, key=_start) :]
        if pieces and pieces[-1].end > size:
            pieces[-1] = pieces[-1]._replace(end=size)
        self.size = size
        self.visible = min(self.visible, size)
        self._least_size = min(self._least_size, size)
        self._written = True

    def allocated(self) -> int:
        """How many bytes are not in holes."""
        return sum(length for source, _, length in self.spans(0, self.size) if source != HOLE)

    def freeze(self) -> Overlay:
        self._generation += 1
        self._least_size, self._written = self.size, False
        return Overlay(self.base, self.visible, self.size, self.pieces.copy(), self.resend)

    def confirm(self, content: bytes) -> bool:
        if self._written:
            self.base, self.visible, self.resend = Layout(content), self._least_size, False
            self.pieces = [piece for piece in self.pieces if piece.generation == self._generation]
        return self._written

    def _append(self, cache: Cache, data: bytes) -> tuple[Segment, int]:
        return cache.append(data)


class LocalBuffer(WriteBuffer):
    """All of a file's content, in regions of its own.

    It `is_kept` while the file has an ephemeral name, even if it is also stored under another.
    """

    __slots__ = ("_region", "is_kept")

    def __init__(self) -> None:
        super().__init__(b"", 0)
        self.is_kept = True
        self._region: Region | None = None  # The one that is being filled.

    @classmethod
    def copy_of(cls, spans: Iterable[Span], chunks: Mapping[bytes, Slice], cache: Cache) -> Self:
        copy = cls()
        for block in _blocks(spans, chunks):
            if isinstance(block, int):
                copy.truncate(copy.size + block)
            else:
                copy.write(cache, copy.size, block)
        copy.truncate(copy.size)  # So that even an empty file counts as written.
        return copy

    @classmethod
    def from_rows(cls, rows: list[PieceRow], size: int, space: Space) -> Self:
        regions = {start: Region(space, start, room) for start, room in {row[3:] for row in rows}}
        buffer = cls()
        buffer.pieces = [
            Piece(start, end, regions[at], offset, 0) for start, end, offset, at, _ in rows
        ]
        buffer.size = size
        return buffer

    def rows(self) -> list[PieceRow]:
        return [(p.start, p.end, p.offset, r.start, r.room) for p, r in self._in_regions()]

    def leave_on_disk(self) -> None:
        """Give up the regions without freeing them, as `from_rows` will want them."""
        for _, region in self._in_regions():
            region.room = 0

    def truncate(self, size: int) -> None:
        if size < self.size:
            self._region = None
        super().truncate(size)

    def confirm(self, content: bytes) -> bool:
        return self.is_kept or super().confirm(content)

    def _in_regions(self) -> Iterator[tuple[Piece, Region]]:
        return ((piece, cast(Region, piece.segment)) for piece in self.pieces)

    def _append(self, cache: Cache, data: bytes) -> tuple[Segment, int]:
        region = self._region
        if region is None or region.size + len(data) > region.start + region.room:
            room = max(len(data), min(self.size, _LARGEST_REGION))
            region = self._region = cache.space.region(room)
        return cache.making_room(region.append, data)


def _blocks(spans: Iterable[Span], base_chunks: Mapping[bytes, Slice]) -> Iterator[bytes | int]:
    for source, offset, length in spans:
        if not isinstance(source, Segment):
            if source not in base_chunks:
                yield length
                continue
            where = base_chunks[source]
            source, offset = where.segment, where.offset + offset
        for start in range(offset, offset + length, _BLOCK):
            yield os.pread(source.fd, min(_BLOCK, offset + length - start), start)
