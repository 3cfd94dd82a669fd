"""Gets chunks from the host, each asked for once, and checks them."""

import logging
from collections.abc import Collection, Iterable
from operator import attrgetter

from computer_protocol import limits
from computer_protocol.chunking import Chunk, expand
from computer_protocol.codec import batches
from computer_protocol.errors import ProtocolError
from computer_protocol.messages import Chunks, Fetch

from ..peer import LinkDownError, Peer, Uplink
from ..threads import run_in_thread
from .cache import Cache, Slice

log = logging.getLogger("computerd")

_CHECKED_ON_LOOP = 128 * limits.KIB
_WRITTEN_AT_ONCE, _CHUNKS_AT_ONCE = 512 * limits.KIB, 1024


class Fetcher:
    def __init__(self, uplink: Uplink, cache: Cache) -> None:
        self.cache = cache
        self.uplink = uplink
        # What each caller has been sent. Holding a slice keeps it, though the cache may evict it.
        self._awaited: dict[bytes, list[dict[bytes, Slice | None]]] = {}

    def prefetch(self, hashes: Iterable[bytes]) -> None:
        if peer := self.uplink.peer:
            _ask(peer, (each for each in hashes if each not in self.cache.chunks))

    async def chunks(self, hashes: Collection[bytes]) -> dict[bytes, Slice]:
        """Like `chunks_over`, but waits for the link for as long as it takes."""
        while True:
            try:
                return await self.chunks_over(await self.uplink.connected(), hashes)
            except LinkDownError:
                continue

    async def chunks_over(self, peer: Peer, hashes: Collection[bytes]) -> dict[bytes, Slice]:
        """Where these chunks are. One that the host lacks, or has damaged, is left out."""
        cached = self.cache.chunks
        found: dict[bytes, Slice | None] = {h: where for h in hashes if (where := cached.get(h))}
        missing = [each for each in dict.fromkeys(hashes) if each not in found]
        total = len(found) + len(missing)
        for each in missing:
            self._awaited.setdefault(each, []).append(found)
        try:
            _ask(peer, missing)
            await peer.until(lambda: len(found) == total)
        finally:
            for each in missing:
                if others := [f for f in self._awaited.pop(each, ()) if f is not found]:
                    self._awaited[each] = others
        return {each: where for each, where in found.items() if where}

    async def receive(self, peer: Peer, message: Chunks) -> None:
        if sum(chunk.size for chunk in message.chunks) <= _CHECKED_ON_LOOP:
            arrived = self._store(message.chunks)
        else:
            arrived = await run_in_thread(self._store, message.chunks)
        arrived.update(dict.fromkeys(message.absent))
        peer.asked_chunks.difference_update(arrived)
        for each in arrived.keys() & self._awaited.keys():
            for found in self._awaited[each]:
                found[each] = arrived[each]

    def _store(self, chunks: list[Chunk]) -> dict[bytes, Slice | None]:
        arrived: dict[bytes, Slice | None] = {}
        for batch in batches(chunks, attrgetter("size"), _WRITTEN_AT_ONCE, _CHUNKS_AT_ONCE):
            plain = {}
            for chunk in batch:
                where = arrived[chunk.hash] = self.cache.chunks.get(chunk.hash)
                if where is None:
                    try:
                        plain[chunk.hash] = expand(chunk)
                    except ProtocolError as error:
                        log.error("the host's copy is damaged: %s", error)
            if plain:
                arrived.update(self.cache.add(plain))
        return arrived


def _ask(peer: Peer, hashes: Iterable[bytes]) -> None:
    new = [each for each in dict.fromkeys(hashes) if each not in peer.asked_chunks]
    peer.asked_chunks.update(new)
    for start in range(0, len(new), limits.MAX_HASHES):
        peer.send(Fetch(new[start : start + limits.MAX_HASHES]))
