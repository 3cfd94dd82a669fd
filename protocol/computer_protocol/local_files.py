"""Reads a file on a local disk as content: its data and its holes.

The host and the daemon both do this, and share no other package. The core does not import it.
"""

import errno
import os
import sys
from collections.abc import Iterator

from . import limits
from .chunking import hash_of
from .content import HOLE, Extent, extents, size_of

_BLOCK = 2 * limits.MIB


def read_blocks(fd: int, start: int, end: int) -> Iterator[bytes | int]:
    """The data from `start` to `end` in blocks, and the length of each hole between them."""
    while start < end:
        data_start, data_end = _next_data(fd, start, end)
        if data_start > start:
            yield data_start - start
        start = data_start
        while start < data_end:
            if not (block := os.pread(fd, min(_BLOCK, data_end - start), start)):
                return  # The file has shrunk.
            start += len(block)
            yield block


def _next_data(fd: int, start: int, end: int) -> tuple[int, int]:
    if sys.platform != "linux":  # On macOS, SEEK_DATA can skip data, which would be read as zeros.
        return start, end
    try:
        data_start = min(end, os.lseek(fd, start, os.SEEK_DATA))
        return data_start, min(end, os.lseek(fd, data_start, os.SEEK_HOLE))
    except OSError as error:  # ENXIO: only a hole is left. Else the filesystem cannot tell.
        return end if error.errno == errno.ENXIO else start, end


def has_content(fd: int, content: bytes) -> bool:
    """Whether a file holds exactly these bytes, however they were chunked."""
    return starts_with(fd, content) and os.fstat(fd).st_size == size_of(content)


def starts_with(fd: int, content: bytes, length: int = limits.MAX_FILE_SIZE) -> bool:
    """Whether the file holds each extent of `content` that lies within its first `length` bytes."""
    offset = 0
    for extent in extents(content):
        if offset + extent[1] > length:
            break
        if not holds(fd, offset, extent):
            return False
        offset += extent[1]
    return True


def holds(fd: int, offset: int, extent: Extent) -> bool:
    chunk_hash, size = extent
    if chunk_hash != HOLE:
        return hash_of(os.pread(fd, size, offset)) == chunk_hash
    blocks = read_blocks(fd, offset, offset + size)
    return all(isinstance(block, int) or block == bytes(len(block)) for block in blocks)
