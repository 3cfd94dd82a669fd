"""Sends a commit's chunks: small ones unasked, and large ones only if the host lacks them."""

from collections.abc import Collection
from itertools import starmap
from typing import Protocol

import trio

from computer_protocol import limits
from computer_protocol.chunking import Chunk, compress
from computer_protocol.codec import batches
from computer_protocol.messages import Chunks, Offer

from ..peer import Peer
from ..threads import run_in_thread
from .cache import Slice
from .fetch import Fetcher

_SMALL_BATCH = 256 * limits.KIB
_LARGE_BATCH = 4 * limits.MIB
_TIME_SLICE = 0.0005


class Frozen(Protocol):
    """A file's content at the instant that a commit began."""

    async def seal(self, upload: "Upload") -> bytes:
        """Give `upload` the chunks that the host may lack, and return the extents."""


class Upload:
    def __init__(self, peer: Peer, fetcher: Fetcher) -> None:
        self.cache = fetcher.cache
        self.met_damage = False
        self._peer = peer
        self._fetcher = fetcher
        self._seen: set[bytes] = set()
        self._small: list[Chunk] = []
        self._large: dict[bytes, bytes] = {}
        self._offered: dict[bytes, bytes] = {}
        self._small_size = self._large_size = 0
        self._yield_at = 0.0

    async def add(self, chunk_hash: bytes, data: bytes) -> None:
        if chunk_hash not in self._seen:
            self._seen.add(chunk_hash)
            if len(data) <= limits.INLINE_CHUNK:
                self._small.append(compress(data, chunk_hash))
                self._small_size += len(data)
                if self._small_size >= _SMALL_BATCH:
                    await self._send_small()
            else:
                self._large[chunk_hash] = data
                self._large_size += len(data)
                if self._large_size >= _LARGE_BATCH:
                    await self._send_large()
        if trio.current_time() > self._yield_at:  # The same loop may be serving the mount.
            await trio.lowlevel.checkpoint()
            self._yield_at = trio.current_time() + _TIME_SLICE

    async def base_chunks(self, hashes: Collection[bytes]) -> dict[bytes, Slice]:
        """Older chunks that new content is built from. One that is damaged is left out."""
        found = await self._fetcher.chunks_over(self._peer, hashes)
        self.met_damage |= len(found) < len(hashes)
        return found

    async def finish(self) -> None:
        await self._send_small()
        while self._large or self._offered:
            await self._send_large()

    async def _send_small(self) -> None:
        chunks, self._small, self._small_size = self._small, [], 0
        await self._send(chunks)

    async def _send_large(self) -> None:
        """Offer one batch and send the one before, so that neither side waits for the other."""
        large, self._offered, self._large, self._large_size = self._offered, self._large, {}, 0
        if self._offered:
            self._peer.send(Offer(list(self._offered)))
        if large:
            wanted = large.keys() & await self._peer.wanted()
            in_order = [(data, key) for key, data in large.items() if key in wanted]
            await self._send(await run_in_thread(list, starmap(compress, in_order)))

    async def _send(self, chunks: list[Chunk]) -> None:
        for batch in batches(chunks, lambda chunk: len(chunk.data) + 48, self._peer.frame_size):
            self._peer.send(Chunks(batch, []))
            await self._peer.drain()
