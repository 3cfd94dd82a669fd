"""Stores a stream of files in batches. The next batch is read and hashed while one is committed."""

import asyncio
import errno
import os
import time
from bisect import bisect
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, Protocol

from computer_protocol import content, limits, units
from computer_protocol.chunking import Chunk, compress, cut, hash_of
from computer_protocol.tree import NO_NODE, Kind, Node, NodeId, Place, clamp_time

from .._common.authors import new_step_id
from .._files import journals, operations
from .._files.ingest import BATCH, StagedChunks, check_size
from .._files.paths import PathArg, fail, resolve, shown
from .._store.edit import Edit
from .._store.publish import Cause
from .._store.store import Store
from .._store.view import View
from .common import Names, ProgressHandler, Tally, Transfer, worker

_BATCH_FILES = 2000
# Hashes are random, so each commit rewrites pages from all over their index. As that grows, so
# do the batches: by their first size after each of these counts of files.
_GROW_AFTER = (20_000, 40_000, 80_000)
# A writer in another process tries for the lock every 0.1 s, and would seldom find it free.
_PAUSE, _PAUSE_EVERY = 0.11, 1.0


class Arrival(NamedTuple):
    """Something to store at `names` under the destination.

    `data` is a link's target, a small file's bytes, or a file's blocks and lengths of holes. A
    hard link has none, and names an earlier arrival in `same_as`. One that `only_replaces` is
    dropped unless something has its name. If the top is a database, each of its journals has no
    names either, and a `suffix`. Only a system keeps the `owner` and `group`.
    """

    names: Names
    kind: Kind
    mode: int
    mtime_ns: int
    data: bytes | Iterable[bytes | int] = b""
    same_as: Names | None = None
    only_replaces: bool = False
    suffix: bytes = b""
    owner: int = 0
    group: int = 0


class Source(Protocol):
    name: str

    def arrivals(self, tally: Tally) -> Iterator[Arrival]:
        """The top, with no names, and then what is under it. This runs in the worker thread."""


@dataclass
class _Batch:
    """Arrivals with their content and size, their chunks, and those of a file still to come."""

    arrivals: list[tuple[Arrival, bytes, int]] = field(default_factory=list)
    chunks: dict[bytes, Chunk] = field(default_factory=dict)
    ahead: list[Chunk] = field(default_factory=list)
    placed: list[tuple[int, bool]] = field(default_factory=list)  # (size, whether it was new)
    bytes_seen: int = 0
    weight: int = 0


async def upload(
    store: Store,
    source: Source,
    path: PathArg,
    progress: ProgressHandler | None,
    step: str | None = None,
    *,
    confined: bool = True,
    check: Callable[[Edit], None] | None = None,
) -> Transfer:
    """`step` is the key for the upload's revisions in the log. `check` may refuse each of them."""
    tally = Tally(progress)
    cause = Cause("write", f"upload {source.name} {os.fsdecode(path)}", step or new_step_id())
    # Fail before the long part.
    await store.read(lambda db: resolve(View(db, confined=confined), path))
    batches = in_batches(source.arrivals(tally))
    place = partial(_place, path, confined, check, set())
    async with StagedChunks(store) as staging, worker(batches.close) as start:
        coming = start(next, batches, None)
        pause_at = time.monotonic() + _PAUSE_EVERY
        while batch := await coming:
            coming = start(next, batches, None)
            if time.monotonic() > pause_at:
                await asyncio.sleep(_PAUSE)
                pause_at = time.monotonic() + _PAUSE_EVERY
            if batch.arrivals:
                try:
                    await store.edit(partial(place, batch), cause, batch.chunks)
                except OSError as error:
                    error.filename = error.filename or os.fspath(path)
                    raise
            if batch.ahead:
                await staging.store(batch.ahead)
            for size, copied in batch.placed:
                tally.count(size, copied)
            tally.bytes_seen += batch.bytes_seen
            await tally.report()
    return tally.result()


async def replace_tree(
    store: Store, arrivals: Iterator[Arrival], path: PathArg, cause: Cause
) -> None:
    """Put a tree in the place of whatever is at `path`, in one revision."""
    whole, batches = _Batch(), in_batches(arrivals)

    def replace(edit: Edit) -> None:
        edit.confined = True
        operations.remove(edit, path, recursive=True, missing_ok=True)
        _place(path, True, None, set(), whole, edit)

    async with StagedChunks(store) as staging, worker(batches.close) as start:
        while batch := await start(next, batches, None):
            whole.arrivals += batch.arrivals
            await staging.add([*batch.chunks.values(), *batch.ahead])
        await store.edit(replace, cause, staging.held)


def in_batches(
    arrivals: Iterator[Arrival], seal: Callable[[bytes, bytes], Chunk] = compress
) -> Generator[_Batch, None, None]:
    """`seal` makes a chunk of some bytes and their hash."""
    batch = _Batch()
    for count, arrival in enumerate(arrivals):
        scale = 1 + bisect(_GROW_AFTER, count)
        data = arrival.data
        if isinstance(data, bytes) and (arrival.kind is not Kind.FILE or not data):
            packed, size = data, len(data)
        else:
            extents, size = [], 0
            for piece in [data] if isinstance(data, bytes) else cut(data):
                if isinstance(piece, int):
                    extent = content.HOLE, piece
                else:
                    extent = hash_of(piece), len(piece)
                    batch.ahead.append(seal(piece, extent[0]))
                    batch.weight += len(piece)
                extents.append(extent)
                size += extent[1]
                batch.bytes_seen += extent[1]
                if batch.weight >= BATCH * scale:
                    check_size(size, b"/".join(arrival.names))  # It may be growing.
                    yield batch
                    batch = _Batch()
            packed = content.pack(extents)
            for chunk in batch.ahead:
                batch.chunks[chunk.hash] = chunk
            batch.ahead.clear()
        batch.arrivals.append((arrival, packed, size))
        if len(batch.arrivals) >= _BATCH_FILES * scale:
            yield batch
            batch = _Batch()
    yield batch


def _place(
    path: PathArg,
    confined: bool,
    check: Callable[[Edit], None] | None,
    companions: set[tuple[Names, bytes]],
    batch: _Batch,
    edit: Edit,
) -> None:
    """`companions` gathers the journals that have come, by their database's names and a suffix."""
    edit.confined = confined
    placer, databases = _Placer(edit, path), []
    batch.placed = []  # The store may run an edit twice.
    for arrival, packed, size in batch.arrivals:
        if arrival.only_replaces and not placer.has(arrival.names):
            continue
        names = arrival.names
        if arrival.suffix:
            journal = journals.path_of(resolve(edit, path), arrival.suffix)
            copied = _Placer(edit, journal).place(arrival, packed, size)
            companions.add((names, arrival.suffix))
        else:
            copied = placer.place(arrival, packed, size)
            if names and (main := units.main_of(names[-1])) != names[-1]:
                companions.add(((*names[:-1], main), names[-1][len(main) :]))
            elif arrival.kind is Kind.FILE:
                databases += placer.if_database(names, size)
        if arrival.kind is not Kind.DIRECTORY:
            batch.placed.append((size, copied))
    for names, place in databases:
        journals.drop(
            edit, place, [it for it in units.companions(b"") if (names, it) in companions]
        )
    if check:
        check(edit)


class _Placer:
    """Puts arrivals into an edit. Under the destination it follows no symlink."""

    def __init__(self, edit: Edit, path: PathArg) -> None:
        self._edit = edit
        self._path = path
        self._top = resolve(edit, path)
        self._directories: dict[Names, NodeId] = {}
        if self._top.node and self._top.node.kind is Kind.DIRECTORY:
            self._directories[()] = self._top.node.id

    def has(self, names: Names) -> bool:
        found = self._directories.get((), NO_NODE)
        for name in names:
            found = found and self._edit.child(found, name)
        return bool(found) and self._edit[found].kind is Kind.FILE

    def if_database(self, names: Names, size: int) -> list[tuple[Names, Place]]:
        """A file that has been put, with its place, if it may have journals."""
        if not journals.may_have_journals((names or self._top.names)[-1], size):
            return []
        if names:
            return [(names, (self._directories[names[:-1]], names[-1]))]
        return [(names, resolve(self._edit, self._path).place)]

    def place(self, arrival: Arrival, packed: bytes, size: int) -> bool:
        """Returns whether that changed anything."""
        edit, names, kind = self._edit, arrival.names, arrival.kind
        fields = (kind, arrival.mode, clamp_time(arrival.mtime_ns), size, packed)
        if not names:
            return self._place_top(*fields)
        if len(self._top.names) + len(names) > limits.MAX_DEPTH + 1:
            raise self._fail(errno.ENAMETOOLONG, names)
        parent = self._directories.get(names[:-1]) or self._directory(names[:-1])
        twin = self._twin(arrival.same_as) if arrival.same_as else NO_NODE
        if old_id := edit.child(parent, names[-1]):
            old = edit[old_id]
            if old_id == twin or (not twin and _state(old) == fields):
                return False
            if not twin and old.kind is kind and (kind is Kind.DIRECTORY or _is_lone_file(old)):
                self._update(old_id, *fields)
                return True
            if old.kind is Kind.DIRECTORY:
                raise self._fail(errno.EISDIR, names)
            if old.kind is Kind.FILE and kind is Kind.DIRECTORY:
                raise self._fail(errno.ENOTDIR, names)
            operations.remove_tree(edit, parent, names[-1])
        edit.link(parent, names[-1], twin or edit.create(*fields))
        return True

    def _place_top(self, kind: Kind, mode: int, mtime_ns: int, size: int, packed: bytes) -> bool:
        fields = (kind, mode, mtime_ns, size, packed)
        if kind is Kind.FILE:
            operations.writable(self._edit, self._path)
        if (old := self._top.node) is None:
            self._directories[()] = self._edit.create(*fields)
            operations.attach(self._edit, self._top, self._directories[()])
            return True
        if old.kind is not kind:
            raise fail(errno.ENOTDIR, self._path)
        if kind is Kind.DIRECTORY or _state(old) == fields:
            return False
        self._update(old.id, *fields)
        return True

    def _update(
        self, node_id: NodeId, kind: Kind, mode: int, mtime_ns: int, size: int, packed: bytes
    ) -> None:
        self._edit.update(node_id, mode=mode, mtime_ns=mtime_ns, size=size, content=packed)

    def _directory(self, names: Names) -> NodeId:
        """The id of a directory, which is made if an archive left it out."""
        if not (directory := self._directories.get(())):
            raise fail(errno.ENOENT, self._path, "The destination was removed during the upload")
        for depth, name in enumerate(names, 1):
            parent, directory = directory, self._edit.child(directory, name)
            if not directory:
                directory = operations.new_directory(self._edit)
                self._edit.link(parent, name, directory)
            elif self._edit[directory].kind is not Kind.DIRECTORY:
                raise self._fail(errno.ENOTDIR, names[:depth])
        self._directories[names] = directory
        return directory

    def _twin(self, names: Names) -> NodeId:
        parent = self._directories.get(names[:-1]) or self._directory(names[:-1])
        node = self._edit.node(self._edit.child(parent, names[-1]))
        if node is None or node.kind is Kind.DIRECTORY:
            raise self._fail(errno.ENOENT, names)
        if node.links >= limits.MAX_LINKS:
            raise self._fail(errno.EMLINK, names)
        return node.id

    def _fail(self, code: int, names: Names) -> OSError:
        return fail(code, shown([*self._top.names, *names]))


def _state(node: Node) -> tuple[Kind, int, int, int, bytes]:
    """All that an upload sets. A file that it replaces keeps its owner."""
    return node.kind, node.mode, node.mtime_ns, node.size, node.content


def _is_lone_file(node: Node) -> bool:
    """Whether it may change in place: its other names would change with it."""
    return node.kind is Kind.FILE and node.links == 1
