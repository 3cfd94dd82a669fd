"""Asks the host for what a command is likely to want next.

The guess is a walk: along the trail that earlier commands left, from a file or directory that is on
it, and otherwise through the tree, depth first and in listing order, as `grep -r` and `tar` go.
Each file that a command does read earns the right to ask for more, so one that reads a single
file pays for little else, and one that reads a tree soon stops waiting for the link.
"""

import contextlib
from collections.abc import Iterable, Iterator
from itertools import chain, islice

import trio

from computer_protocol import limits
from computer_protocol.content import HOLE, extents
from computer_protocol.messages import List, Lookup
from computer_protocol.tree import Kind, NodeId

from ..peer import Bell, LinkDownError, Peer
from ..replica.sync import Sync
from ..replica.tree import DIRECTORY
from .inodes import Inode

_STREAK = 1.0  # After a longer pause, guessing starts small again.
_FEWEST_ENTRIES, _MOST_ENTRIES = 16, 16_384
_FEWEST_BYTES, _MOST_BYTES = 64 * limits.KIB, 32 * limits.MIB
_HEAD = 4 * limits.MIB  # The rest of a larger file is asked for only as it is read.
_FILE_COST, _ENTRY_COST, _DIRECTORY_COST = 2 * limits.KIB, 256, 32 * limits.KIB
_REWARD = 16
_TRAIL_BYTES = limits.MIB  # The credit that a walk along the trail starts with.
_MOST_READERS = 64
_LISTED_AT_ONCE = 2048  # In a directory with more entries, names are looked up one by one.
_ENTRY_TIME = 12e-6  # About what it takes to list one.


class Prefetcher:
    """Places along the walk are counted in bytes, with a fixed cost for each file."""

    def __init__(self, sync: Sync) -> None:
        self.planned: dict[Inode, int] = {}  # The files asked for, and where each ends.
        self._sync = sync
        self._most = min(_MOST_BYTES, sync.fetcher.cache.capacity // 4)
        self._walk: Iterator[Inode] | None = None
        self._asked = self._reached = self._credit = 0
        self._on_trail = False
        self._runs: dict[Inode, tuple[int, int]] = {}  # Where a file is being read in order.
        self._entries = 0
        self._last_listing = self._last_file = -_STREAK
        self._bell = Bell()
        self._waited: dict[int, tuple[float, int]] = {}  # See `_most_entries`.

    async def run(self) -> None:
        while True:
            await self._bell.until(self._is_due)
            if directory := self._advance():
                with contextlib.suppress(LinkDownError):
                    await (self._list_trail if self._on_trail else self._guess_at)(directory)

    async def load(self, directory: Inode, name: bytes | None = None) -> None:
        """List a directory, and with it some that follow. Waits for as long as the link is down.

        If only one name is needed, a huge directory may be left with only that.
        """
        sync, now = self._sync, trio.current_time()
        in_streak, self._last_listing = now - self._last_listing < _STREAK, now
        walking = self._asked > _HEAD and now - self._last_file < _STREAK and not self._on_trail
        entries = min(_MOST_ENTRIES, self._entries * 4) if in_streak else _FEWEST_ENTRIES
        entries = self._entries = _MOST_ENTRIES if walking else entries
        if directory.id in sync.trail.positions and not (
            walking or (self._on_trail and self._walk)
        ):
            self._begin(directory)
        while self._is_held(directory) and not (
            directory.knows(name) if name else directory.is_whole
        ):
            with contextlib.suppress(LinkDownError):
                peer = await self._current_peer()
                likely = self._unlisted(_after(directory)) if entries > _FEWEST_ENTRIES else []
                fields = [directory.id], likely, entries, entries * _ENTRY_COST
                if name:
                    with self._most_entries(directory) as most:
                        await sync.fetch_listing(peer, Lookup(*fields, name, most))
                else:
                    await sync.fetch_listing(peer, List(*fields))

    def missed(self, node: Inode) -> None:
        """A read has to wait. If no guess foresaw that, the walk begins again from this file."""
        if node not in self.planned:
            self._begin(node)

    def opened(self, node: Inode) -> None:
        """Call for a file that is in `planned`."""
        if (end := self.planned[node]) > self._reached:
            # If the command skipped many planned files to reach this one, the guess was poor, and
            # fetching further would be waste. So then the file's size earns nothing.
            size, advance, self._reached = min(node.size, _HEAD), end - self._reached, end
            self._earn(size if advance < 4 * (size + _FEWEST_BYTES) or self._on_trail else 0)

    def read_ahead(self, node: Inode, offset: int) -> None:
        """The longer a file has been read in order, the further. A mapped library seldom is."""
        start, last = self._runs.pop(node, (offset, offset))
        if not -limits.MIB <= offset - last <= 2 * limits.MIB:
            start = offset
        if len(self._runs) >= _MOST_READERS:
            self._runs.clear()
        self._runs[node] = start, offset
        length = min(self._most // 2, max(4 * (offset - start), limits.MIB // 2))
        ahead = node.extents().cover(offset, offset + length)
        self._sync.fetcher.prefetch(each for each, _, _ in ahead if each != HOLE)

    def _begin(self, node: Inode) -> None:
        position = self._sync.trail.positions.get(node.id)
        self._on_trail = position is not None
        self._walk = _walk_from(node) if position is None else self._along_trail(position)
        self.planned, self._asked, self._reached = {node: 0}, 0, 0
        self._credit //= 4  # The last guess was wrong.
        self._earn(min(node.size, _FEWEST_BYTES))
        self._credit = max(self._credit, _TRAIL_BYTES if self._on_trail else _FEWEST_BYTES)
        self._bell.ring()

    def _along_trail(self, start: int) -> Iterator[Inode]:
        """As `_walk_from`. The tree is asked for each node only once those before it are listed."""
        nodes = self._sync.replica.tree.nodes
        for node_id in self._sync.trail.nodes[start:]:
            if (node := nodes.get(node_id)) and (
                self._is_unlisted(node) or (node.kind is Kind.FILE and node.size)
            ):
                yield node

    async def _list_trail(self, directory: Inode) -> None:
        """List it, with the directories that come next on the trail, unless huge."""
        peer = await self._current_peer()
        trail, nodes = self._sync.trail, self._sync.replica.tree.nodes
        start = trail.positions.get(directory.id, 0)
        ahead = filter(None, map(nodes.get, trail.nodes[start:]))
        wanted = self._unlisted(ahead)[: max(1, self._credit // _DIRECTORY_COST)]
        if directory.id in wanted:
            held = len(nodes)
            peer.send(Lookup(wanted, [], 0, 0, b"-", _LISTED_AT_ONCE))  # Any name will do.
            await peer.until(lambda: not self._is_unlisted(directory))
            self._credit -= max(0, len(nodes) - held) * _ENTRY_COST

    async def _guess_at(self, directory: Inode) -> None:
        """Ask for it only as a likely one, so that the host leaves it out if it is too large."""
        peer = await self._current_peer()
        entries = min(_MOST_ENTRIES, max(_FEWEST_ENTRIES, self._credit // (2 * _ENTRY_COST)))
        self._credit -= entries * _ENTRY_COST
        if self._is_unlisted(directory):
            likely, updates = self._unlisted(chain([directory], _after(directory))), peer.updates
            peer.send(List([], likely, entries, entries * _ENTRY_COST))
            await peer.until(lambda: peer.updates > updates)

    async def _current_peer(self) -> Peer:
        peer = await self._sync.uplink.connected()
        await peer.until(lambda: self._sync.syncer.is_current)
        return peer

    @contextlib.contextmanager
    def _most_entries(self, directory: Inode) -> Iterator[int]:
        """How many entries are worth listing: as many as would take the time already spent waiting.

        The host has to count them, so the offer is repeated only once it has doubled.
        """
        waited, offered = self._waited.pop(directory.id, (0.0, 0))
        most, start = _LISTED_AT_ONCE + int(waited / _ENTRY_TIME), trio.current_time()
        if is_due := most >= 2 * offered or not directory.loaded:
            offered = most
        yield most if is_due else 0
        if directory.looked_up:
            self._waited[directory.id] = waited + trio.current_time() - start, offered

    def _is_held(self, node: Inode) -> bool:
        return self._sync.replica.tree.nodes.get(node.id) is node and node.links > 0

    def _is_unlisted(self, node: Inode) -> bool:
        return node.kind is DIRECTORY and not node.loaded and self._is_held(node)

    def _unlisted(self, nodes: Iterable[Inode]) -> list[NodeId]:
        return [node.id for node in islice(filter(self._is_unlisted, nodes), limits.MAX_HASHES)]

    def _earn(self, size: int) -> None:
        now = trio.current_time()
        earned = self._credit + _REWARD * (_FILE_COST + size)
        self._credit = min(self._most, earned) if now - self._last_file < _STREAK else _FEWEST_BYTES
        self._last_file = now
        if self._is_due():
            self._bell.ring()

    def _allowance(self) -> int:
        return min(self._credit, self._most - (self._asked - self._reached))

    def _is_due(self) -> bool:
        """The further ahead it is, the larger the batch that it waits to have room for."""
        return self._walk is not None and self._allowance() > (self._asked - self._reached) // 8

    def _advance(self) -> Inode | None:
        """Ask for the next files, as far as any directory that must be listed first."""
        assert self._walk
        self.planned = {node: end for node, end in self.planned.items() if end >= self._reached}
        allowance, hashes, spent = self._allowance(), [], 0
        unlisted = None
        for node in self._walk:
            if node.kind is DIRECTORY:
                unlisted = node
                break
            stop = spent + min(allowance, _HEAD)  # The last file may overdraw, to be whole.
            for chunk_hash, size in extents(node.content):
                if chunk_hash != HOLE:
                    hashes.append(chunk_hash)
                if (spent := spent + min(size, limits.MAX_CHUNK)) >= stop:
                    break
            spent += _FILE_COST
            self.planned[node] = self._asked + spent
            if spent >= allowance:
                break
        else:
            self._walk = None
        self._asked += spent
        self._credit -= spent
        self._sync.fetcher.prefetch(hashes)
        return unlisted


def _after(node: Inode) -> Iterator[Inode]:
    """The later entries of the node's directory, then those of the one above, and so on."""
    for child in (node, *node.ancestors()):
        if child.places:  # The tree may have changed since the last one was given.
            siblings = list(child.places[0][0].children.values())
            yield from siblings[siblings.index(child) + 1 :]


def _walk_from(start: Inode) -> Iterator[Inode]:
    """The files that follow. A directory that is not listed is given too, before it is entered."""
    for top in _after(start):
        todo = [top]
        while todo:
            node = todo.pop()
            if not node.id:
                continue
            if node.kind is DIRECTORY:
                if not node.loaded:
                    yield node
                todo += reversed(node.children.values())
            elif node.kind is Kind.FILE and node.size:
                yield node
