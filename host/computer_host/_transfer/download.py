"""Hands one revision's files to a sink. The next batch is read while one is written."""

import os
from collections.abc import AsyncIterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import Protocol

from computer_protocol import units
from computer_protocol.tree import Kind, NodeId, Revision

from .._files import journals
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


@dataclass(frozen=True)
class Chosen:
    """What a download takes from a revision: `top`, and what `rules` leave of all under it.

    If that is a database, `journals` has those that hold its latest rows, by suffix.
    """

    store: Store
    revision: Revision
    top: Item
    rules: Ignore
    journals: dict[bytes, Item]

    @classmethod
    def of(cls, store: Store, view: View, path: PathArg, rules: Ignore) -> "Chosen":
        found, node = existing(view, path)
        if rules.obeys_git and node.kind is Kind.DIRECTORY:
            rules = rules.at(StoredFiles(view), os.fsencode(shown(found.names)))
        beside = {
            suffix: Item([*found.names[:-1], found.names[-1] + suffix], each)
            for suffix, each in journals.of(view, found).items()
            if not units.is_scratch(suffix)
        }
        return cls(store, view.ref, Item(found.names, node), rules, beside)

    async def batches(self) -> AsyncIterator[list[Item]]:
        yield [self.top]
        if self.top.node.kind is Kind.DIRECTORY:
            async for items in walk(self.store, self.revision, self.top, self.rules):
                yield items


async def download(
    chosen: Chosen, sink: Sink, outside_links: bool, progress: ProgressHandler | None
) -> Transfer:
    tally = Tally(progress)
    feeder = _Feeder(sink, tally, len(chosen.top.names), outside_links)
    if tally.wants_totals:
        async for items in chosen.batches():
            for item in items:
                if item.node.kind is not Kind.DIRECTORY and not feeder.refuses(item):
                    tally.expect(item.node.size if item.node.kind is Kind.FILE else 0)
    async with worker(sink.close) as start:
        writing = None
        async for items in chosen.batches():
            async for parts in contents(chosen.store, items):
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
