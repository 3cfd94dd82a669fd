"""Hands one revision's files to a sink. The next batch is read while one is written."""

import os
from collections.abc import AsyncIterator, Callable
from enum import Enum, auto
from functools import partial
from typing import Protocol

from computer_protocol.tree import Kind, NodeId, Revision

from .._files.generated import StoredFiles
from .._files.ignore import Ignore
from .._files.paths import PathArg, existing, shown
from .._files.walk import Item, Part, contents, walk
from .._store.store import Store
from .._store.view import View
from . import common
from .common import Names, ProgressHandler, Tally, Transfer, points_outside, worker

WITHOUT_SETID = 0o1777


class Fate(Enum):
    """What became of a file. For one that was skipped, the value says why."""

    COPIED = auto()
    UNCHANGED = auto()
    OWN_FILE = common.OWN_FILE
    OUTSIDE_LINK = common.OUTSIDE_LINK
    NAME_TAKEN = "this disk takes it for a name already there, such as one in another case"


class Sink(Protocol):
    """Takes the top, with no names, and then what is under it. It runs in the worker thread."""

    def begin(self, names: Names, item: Item, same_as: Names | None) -> Fate:
        """Make a directory, link or hard link, or get ready for a file's content."""

    def write(self, data: bytes | int, last: bool) -> None: ...

    def finish(self) -> None: ...

    def close(self) -> None:
        """Let go of everything, and remove whatever is half written."""


async def chosen(
    store: Store, revision: Revision, path: PathArg, ignore: Ignore, confined: bool
) -> tuple[Item, Callable[[], AsyncIterator[list[Item]]]]:
    """The top of a download, and a function that walks all of it, from the top on."""
    view = partial(View, revision=revision, confined=confined)
    found, node = await store.read(lambda db: existing(view(db), path))
    top, rules = Item(found.names, node), ignore
    if ignore.obeys_git and node.kind is Kind.DIRECTORY:
        start = os.fsencode(shown(top.names))
        rules = await store.read(lambda db: ignore.at(StoredFiles(view(db)), start))

    async def batches() -> AsyncIterator[list[Item]]:
        yield [top]
        if node.kind is Kind.DIRECTORY:
            async for items in walk(store, revision, top, rules):
                yield items

    return top, batches


async def download(
    store: Store,
    revision: Revision,
    path: PathArg,
    sink: Sink,
    ignore: Ignore,
    outside_links: bool,
    progress: ProgressHandler | None,
    confined: bool = True,
) -> Transfer:
    top, batches = await chosen(store, revision, path, ignore, confined)
    tally = Tally(progress)
    feeder = _Feeder(sink, tally, len(top.names), outside_links)
    if tally.wants_totals:
        async for items in batches():
            for item in items:
                if item.node.kind is not Kind.DIRECTORY and not feeder.refuses(item):
                    tally.expect(item.node.size if item.node.kind is Kind.FILE else 0)
    async with worker(sink.close) as start:
        writing = None
        async for items in batches():
            async for parts in contents(store, items):
                if writing:
                    await writing
                    await tally.report()
                writing = start(feeder.feed, parts)
        assert writing
        await writing
        await start(sink.finish)
    await tally.report()
    return tally.result()


class _Feeder:
    def __init__(self, sink: Sink, tally: Tally, depth: int, outside_links: bool) -> None:
        self._sink = sink
        self._tally = tally
        self._depth = depth
        self._outside_links = outside_links
        self._linked: dict[NodeId, bytes] = {}  # Node -> its first path, if it has others.
        self._item: Item | None = None
        self._skipped: Names | None = None  # The last thing skipped, which may be a directory.

    def refuses(self, item: Item) -> bool:
        return (
            item.node.kind is Kind.SYMLINK
            and not self._outside_links
            and points_outside(item.node.content, len(item.names) - self._depth - 1)
        )

    def feed(self, parts: list[Part]) -> None:
        for item, data, last in parts:
            if item is not self._item:
                self._item = item
                self._begin(item)
            if not item.unwanted:
                self._sink.write(data, last)
                self._tally.bytes_seen += data if isinstance(data, int) else len(data)

    def _begin(self, item: Item) -> None:
        names, node = tuple(item.names[self._depth :]), item.node
        is_file = node.kind is Kind.FILE
        first = self._linked.get(node.id)
        if self._skipped and names[: len(self._skipped)] == self._skipped:
            item.unwanted = True
            self._tally.bytes_seen += node.size if is_file else 0
            return
        if self.refuses(item):
            fate = Fate.OUTSIDE_LINK
        else:
            same_as = tuple(first.split(b"/")) if first else None
            fate = self._sink.begin(names, item, same_as)
        item.unwanted = not (is_file and fate is Fate.COPIED and not first)
        if isinstance(fate.value, str):
            self._skipped = names
            self._tally.skip(shown(item.names), fate.value)
        elif node.kind is not Kind.DIRECTORY:
            self._tally.count(0 if first else node.size, fate is Fate.COPIED)
            if is_file and node.links > 1 and not first:
                self._linked[node.id] = b"/".join(names)
        if is_file and item.unwanted:
            self._tally.bytes_seen += node.size
