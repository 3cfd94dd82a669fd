"""Reads a file into chunks, at a cost that follows what has changed in it.

The file is compared with its last version, extent by extent. An extent that still matches is kept
as it is, so it is not cut, copied to the cache or uploaded again. Only the ranges between are.

The comparison itself cannot be skipped: Linux does not tell an unprivileged process where a file
was written, so an append and an append with an overwrite look alike. But for a large file that
only grows it can wait until commands are running again, which keeps a pause short.
"""

import os
from collections.abc import Iterator
from typing import NamedTuple

from computer_protocol import limits
from computer_protocol.chunking import cut, hash_of
from computer_protocol.content import HOLE, Extent, chunks_of, extents, pack
from computer_protocol.local_files import holds, read_blocks, starts_with

from ..replica.cache import Cache, Slice
from ..replica.upload import Upload
from .disk import DiskNode

_MOST_SMALL_EXTENTS = 32  # At the end of a file that grows a little at a time.
_LARGE = 8 * limits.MIB  # A smaller file can be compared in a few milliseconds.
_MOST_DEFERRED = 64
_APPENDS_TO_TRUST = 8


class FileCopy(NamedTuple):
    """A file as it was read. The chunks that the host may lack are copied, as it may change."""

    content: bytes
    size: int
    fresh: dict[bytes, Slice]

    def freeze(self) -> "FileCopy":
        return self

    def confirm(self, content: bytes) -> bool:
        return False  # Nothing is read while a commit is in flight.

    async def seal(self, upload: Upload) -> bytes:
        for chunk_hash, where in self.fresh.items():
            await upload.add(chunk_hash, where.read())
        return self.content


EMPTY = FileCopy(b"", 0, {})


class Reader:
    """Reads the workspace's files, and remembers what it has assumed about them."""

    def __init__(self, cache: Cache) -> None:
        self.may_defer = True
        self._cache = cache
        self._deferred: dict[DiskNode, tuple[int, int]] = {}  # A descriptor, and a length.

    def read(self, node: DiskNode | None, fd: int, size: int) -> FileCopy:
        if node is None:
            return read_file(fd, size, EMPTY, self._cache)
        last = _last_copy(node)
        grown = size > last.size or (size == last.size and node in self._deferred)
        is_log = grown and last.size >= _LARGE and not node.overwritten
        if is_log and self.may_defer and len(self._deferred) < _MOST_DEFERRED:
            copy = read_file(fd, size, last, self._cache, assumed=last.size)
            self._forget(node)
            self._deferred[node] = os.dup(fd), last.size
        else:
            copy = read_file(fd, size, last, self._cache)
            self._forget(node)
        if last.size >= _LARGE and copy.content != last.content:
            appended = grown and _is_appended(last.content, copy.content)
            node.overwritten = max(0, node.overwritten - 1) if appended else _APPENDS_TO_TRUST
        return copy

    def check_deferred(self) -> list[DiskNode]:
        """Returns the files that did more than grow, and must be read again."""
        wrong = []
        for node, (fd, length) in list(self._deferred.items()):
            try:
                right = not node.places or starts_with(fd, _last_copy(node).content, length)
            except OSError:
                right = False
            if not right:
                node.overwritten = _APPENDS_TO_TRUST
                wrong.append(node)
            self._forget(node)
        return wrong

    def _forget(self, node: DiskNode) -> None:
        if node in self._deferred:
            os.close(self._deferred.pop(node)[0])


def _last_copy(node: DiskNode) -> FileCopy:
    if isinstance(node.unsaved, FileCopy):
        return node.unsaved
    return FileCopy(node.content, node.size, {}) if node.content else EMPTY


def read_file(fd: int, size: int, last: FileCopy, cache: Cache, assumed: int = 0) -> FileCopy:
    """Read a file whose last version was `last`.

    The bytes before `assumed` are taken to be unchanged, except for the first extent, where a
    file keeps its header. The caller must check the rest later, with `starts_with`.
    """
    known = chunks_of(last.content) if last.content else {}
    parts: list[Extent] = []
    fresh: dict[bytes, Slice] = {}

    def read_range(start: int, end: int) -> None:
        for part in _parts(fd, start, end):
            if isinstance(part, int):
                parts.append((HOLE, part))
                continue
            parts.append((chunk_hash := hash_of(part), len(part)))
            if chunk_hash not in known and chunk_hash not in fresh:
                where = cache.chunks.get(chunk_hash)
                fresh[chunk_hash] = where or Slice(*cache.append(part), len(part))

    changed_from = offset = 0
    for extent in _reusable(last.content, size):
        end = offset + extent[1]
        if (offset and end <= assumed) or holds(fd, offset, extent):
            read_range(changed_from, offset)
            parts.append(extent)
            changed_from = end
        offset = end
    read_range(changed_from, size)
    if last.fresh:
        fresh |= {each: last.fresh[each] for each, _ in parts if each in last.fresh}
    return FileCopy(pack(parts), sum(length for _, length in parts), fresh)


def _is_appended(last: bytes, content: bytes) -> bool:
    """Whether `content` is `last` with more at the end, as far as their extents can tell."""
    size = sum(length for _, length in extents(content))
    return content.startswith(pack(_reusable(last, size)[:-1]))


def _reusable(content: bytes, size: int) -> list[Extent]:
    """The extents that a version of `size` bytes may keep, if they still match."""
    kept: list[Extent] = []
    total = 0
    for extent in extents(content):
        if total + extent[1] > size:
            return kept
        kept.append(extent)
        total += extent[1]
    if total == size:
        return kept
    # It has grown. A short append becomes an extent of its own, so that it costs its own size.
    # Once those add up to a chunk, the end is cut again as a new file's would be.
    whole, tail = len(kept), size - total
    while whole and kept[whole - 1][1] < limits.MIN_CHUNK:
        whole -= 1
        tail += kept[whole][1]
    if tail >= limits.MIN_CHUNK:
        return kept[: max(0, whole - 1)]
    return kept if whole and len(kept) - whole < _MOST_SMALL_EXTENTS else kept[:whole]


def _parts(fd: int, start: int, end: int) -> Iterator[bytes | int]:
    """Chunks, and the lengths of holes."""
    if end - start > limits.MIN_CHUNK:
        yield from filter(None, cut(read_blocks(fd, start, end)))
    elif end > start and (data := os.pread(fd, end - start, start)):
        yield data
