"""Reads an archive of any compression once, from start to end."""

import bz2
import gzip
import hashlib
import io
import lzma
import re
import tarfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any, Final

import zstandard

from computer_protocol import limits

from .image import check_bytes

_BLOCK: Final = limits.MIB
_LARGEST_READ: Final = 16 * limits.MIB  # tarfile reads an extended header whole, whatever its size.
_OPENERS: Final[dict[bytes, Any]] = {
    rb"\x1f\x8b\x08": gzip.open,
    rb"BZh\d(1AY&SY|\x17rE8P\x90)": bz2.open,
    rb"\xfd7zXZ\0": lzma.open,
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": lambda file: (
        zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True, closefd=False)
    ),
}


def decompressed(file: IO[bytes]) -> IO[bytes]:
    """The same file, if it is not compressed. Its first bytes decide, as they do for Docker."""
    file.seek(0)
    start = file.read(16)
    file.seek(0)
    opener = next((each for magic, each in _OPENERS.items() if re.match(magic, start)), None)
    return opener(file) if opener else file


def blocks_of(plain: IO[bytes]) -> Iterator[bytes]:
    size = 0
    try:
        while block := plain.read(_BLOCK):
            check_bytes(size := size + len(block))
            yield block
    except zstandard.ZstdError as error:
        raise EOFError(error) from None  # As gzip does.


class Stream(io.BufferedIOBase):
    """A file's plain bytes, which a thread decompresses and hashes a block ahead of the reader.

    It can seek forward, and back by one tar header. `padding` is so many zeros after the end.
    """

    def __init__(self, file: IO[bytes], algorithm: str = "sha256", padding: int = 0) -> None:
        self._hasher = hashlib.new(algorithm)
        self._blocks = self._hashed(decompressed(file), padding)
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="computer-layer")
        self._coming = self._thread.submit(next, self._blocks, b"")
        self._buffer, self._start, self._position = b"", 0, 0

    @property
    def digest(self) -> str:
        """Once all of it has been read."""
        return f"{self._hasher.name}:{self._hasher.hexdigest()}"

    def read(self, size: int | None = -1, /) -> bytes:
        if size is None or not 0 <= size <= _LARGEST_READ:
            raise tarfile.ReadError("a header is too large")
        while self._position + size > self._start + len(self._buffer) and self._advance():
            pass
        offset = self._position - self._start
        data = self._buffer[offset : offset + size]
        self._position += len(data)
        return data

    def seek(self, position: int, whence: int = 0, /) -> int:
        if whence or position < self._start:
            raise tarfile.ReadError("a header points backwards")
        self._position = position
        return position

    def tell(self) -> int:
        return self._position

    def close(self) -> None:
        self._thread.shutdown()

    def _advance(self) -> bool:
        if block := self._coming.result():
            self._coming = self._thread.submit(next, self._blocks, b"")
            used = min(max(0, self._position - tarfile.BLOCKSIZE - self._start), len(self._buffer))
            self._buffer, self._start = self._buffer[used:] + block, self._start + used
        return bool(block)

    def _hashed(self, plain: IO[bytes], padding: int) -> Iterator[bytes]:
        for block in blocks_of(plain):
            self._hasher.update(block)
            yield block
        yield bytes(padding)
