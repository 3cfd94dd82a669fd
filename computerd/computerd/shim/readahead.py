"""Feeds chunks to the thread that writes files, fetching a window ahead of it."""

import contextlib
import errno
from collections.abc import Iterable, Iterator

from computer_protocol import limits
from computer_protocol.content import chunks_of
from computer_protocol.tree import Kind, Node

from ..peer import LinkDownError
from ..replica.cache import Slice
from ..replica.fetch import Fetcher
from ..threads import run_on_loop

_WINDOW = 8 * limits.MIB


class ChunkReadahead:
    def __init__(self, fetcher: Fetcher) -> None:
        self._fetcher = fetcher
        self._states: Iterable[Node] = ()
        self._order: list[tuple[bytes, int]] = []
        self._positions: dict[bytes, int] = {}
        self._window: dict[bytes, Slice] = {}

    @contextlib.contextmanager
    def expecting(self, states: Iterable[Node]) -> Iterator[None]:
        """`states` are the files that may be written, in the likely order."""
        self._states = states
        try:
            yield
        finally:
            self._states, self._order, self._positions, self._window = (), [], {}, {}

    def read(self, chunk_hash: bytes) -> bytes:
        where = self._window.get(chunk_hash) or self._fetcher.cache.chunks.get(chunk_hash)
        if where is None:
            self._window = run_on_loop(self._fetch, *self._windows_from(chunk_hash))
            if (where := self._window.get(chunk_hash)) is None:
                raise OSError(errno.EIO, "the host's copy of it is damaged")
        return where.read()

    def _windows_from(self, chunk_hash: bytes) -> tuple[list[bytes], list[bytes]]:
        if not self._order:
            sizes: dict[bytes, int] = {}
            for state in self._states:
                if state.kind is Kind.FILE:
                    sizes |= chunks_of(state.content)
            self._order = list(sizes.items())
            self._positions = {each: position for position, each in enumerate(sizes)}
        now, total = [chunk_hash], 0
        following: list[bytes] = []
        for position in range(
            self._positions.get(chunk_hash, len(self._order)) + 1, len(self._order)
        ):
            each, size = self._order[position]
            if (total := total + size) > 2 * _WINDOW:
                break
            (now if total <= _WINDOW else following).append(each)
        return now, following

    async def _fetch(self, now: list[bytes], following: list[bytes]) -> dict[bytes, Slice]:
        fetcher = self._fetcher
        if (peer := fetcher.uplink.peer) is None:
            raise LinkDownError
        fetcher.prefetch(now + following)
        return await fetcher.chunks_over(peer, now)
