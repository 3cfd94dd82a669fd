"""Turns a caller's data into chunks, in bounded memory and off the event loop."""

import asyncio
import contextlib
import errno
from collections.abc import AsyncIterable, AsyncIterator, Iterable
from typing import TypeAlias

from computer_protocol import content, limits
from computer_protocol.chunking import Chunk, Chunker, compress, hash_of

from .._store import chunks
from .._store.store import Lease, Store
from .paths import PathArg, fail

Bytes: TypeAlias = bytes | bytearray | memoryview
Data: TypeAlias = Bytes | Iterable[Bytes] | AsyncIterable[Bytes]

BATCH = 4 * limits.MIB


class StagedChunks(contextlib.AsyncExitStack):
    """Holds new chunks until an edit uses them: a batch in `held`, and the rest in the file."""

    def __init__(self, store: Store) -> None:
        super().__init__()
        self.held: dict[bytes, Chunk] = {}
        self._store = store
        self._size = 0
        self._lease: Lease | None = None

    async def make_room(self) -> None:
        if self._size >= BATCH:
            batch, self.held, self._size = list(self.held.values()), {}, 0
            await self.store(batch)

    async def add(self, new: Iterable[Chunk]) -> None:
        await self.make_room()
        for chunk in new:
            self.held[chunk.hash] = chunk
            self._size += len(chunk.data)

    async def store(self, batch: list[Chunk]) -> None:
        if self._lease is None:
            self._lease = await self.enter_async_context(self._store.lease())
        lease = self._lease.id
        await self._store.write(lambda db: chunks.stage(db, lease, batch), durable=False)


async def ingest(data: Data, staging: StagedChunks, path: PathArg) -> bytes:
    """Stage `data`, and return the content that describes it."""
    chunker = Chunker()
    extents: list[content.Extent] = []
    size = 0

    def seal(block: bytes, last: bool) -> list[Chunk]:
        pieces = chunker.feed(block) + (chunker.finish() if last else [])
        return [compress(piece, hash_of(piece)) for piece in pieces]

    async for block, last in _blocks(data):
        size += len(block)
        check_size(size, path)
        if size <= limits.MIN_CHUNK:
            sealed = seal(block, last)
        else:  # This block is hashed while the one before it is stored.
            sealing = asyncio.get_running_loop().run_in_executor(None, seal, block, last)
            await staging.make_room()
            sealed = await sealing
        extents += [(chunk.hash, chunk.size) for chunk in sealed]
        await staging.add(sealed)
    return content.pack(extents)


def check_size(size: int, path: PathArg) -> None:
    if size > limits.MAX_FILE_SIZE:
        raise fail(errno.EFBIG, path, f"A file may hold at most {limits.MAX_FILE_SIZE} bytes")


async def _blocks(data: Data) -> AsyncIterator[tuple[bytes, bool]]:
    """The data in blocks of BATCH bytes, and whether each is the last."""
    buffer = bytearray()
    async for part in _parts(data):
        if not isinstance(part, Bytes):
            raise TypeError(f"data must be bytes, or yield bytes, not {type(part).__name__}")
        rest = memoryview(bytes(part) if isinstance(part, memoryview) else part)
        while len(buffer) + len(rest) > BATCH:
            take = BATCH - len(buffer)
            yield bytes(buffer) + rest[:take], False
            buffer.clear()
            rest = rest[take:]
        buffer += rest
        rest.release()  # The caller may resize its bytearray for the next part.
    yield bytes(buffer), True


async def _parts(data: Data) -> AsyncIterator[object]:
    if isinstance(data, AsyncIterable):
        async for part in data:
            yield part
    elif isinstance(data, Iterable) and not isinstance(data, Bytes | str):
        for part in data:
            yield part
    else:
        yield data
