"""Reads a whole tree of one revision, depth first and by name, a bounded batch at a time."""

from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, TypeAlias

from computer_protocol.content import HOLE, extents
from computer_protocol.tree import Kind, Node, Revision

from .._common.errors import StoreError
from .._store import chunks
from .._store.revisions import require_kept
from .._store.store import Store
from .._store.view import Transaction, View
from .ingest import BATCH
from .paths import shown

GeneratedHandler: TypeAlias = Callable[[str], object]  # Is told of each generated path left out.

_PAGE = 2000


class Selector(Protocol):
    """Chooses among the entries of one directory."""

    def select(self, name: bytes, is_directory: bool) -> "tuple[bool, Selector | None]":
        """Whether the entry is wanted, and the selector for what is under it, if any is."""


@dataclass(slots=True)
class Item:
    """A node and its path from the root. Set `unwanted` to be given no more of its content."""

    names: list[bytes]
    node: Node
    unwanted: bool = False


class Part(NamedTuple):
    """Some of an item's content: bytes, or the length of a hole. Each item has a last part."""

    item: Item
    data: bytes | int
    last: bool


@dataclass
class _Level:
    directory: Item
    selector: Selector
    page: deque[tuple[bytes, Node]] = field(default_factory=deque)
    after: bytes | None = b""  # The next page starts after this name. None when there is none.


async def walk(
    store: Store, revision: Revision, top: Item, selector: Selector
) -> AsyncIterator[list[Item]]:
    """The chosen items under the directory `top`. Links are not followed."""
    levels = [_Level(top, selector)]

    def advance(db: Transaction) -> list[Item]:
        require_kept(db, revision)  # Where no lease could be written, it may have been collected.
        items = []
        for _ in range(_PAGE):
            if not levels:
                break
            level = levels[-1]
            if level.page:
                name, node = level.page.popleft()
                is_directory = node.kind is Kind.DIRECTORY
                wanted, inner = level.selector.select(name, is_directory)
                item = Item([*level.directory.names, name], node)
                if wanted:
                    items.append(item)
                if inner and is_directory:
                    levels.append(_Level(item, inner))
            elif level.after is None:
                levels.pop()
            else:
                view = View(db, revision)
                level.page.extend(view.page(level.directory.node.id, level.after, _PAGE))
                level.after = level.page[-1][0] if len(level.page) == _PAGE else None
        return items

    while levels:
        if items := await store.read(advance):
            yield items


async def contents(store: Store, items: list[Item]) -> AsyncIterator[list[Part]]:
    """The items' parts in order, about BATCH bytes at a time."""
    todo = _extents(items)

    def advance(db: Transaction) -> list[Part]:
        parts, size = [], 0
        for item, chunk_hash, length, last in todo:
            if chunk_hash == HOLE:
                parts.append(Part(item, length or b"", last))
                continue
            try:
                parts.append(Part(item, chunks.read(db, chunk_hash), last))
            except StoreError as error:
                raise StoreError(f"cannot read {shown(item.names)}: {error}") from None
            size += length
            if size >= BATCH:
                break
        return parts

    while parts := await store.read(advance):
        yield parts


def _extents(items: list[Item]) -> Iterator[tuple[Item, bytes, int, bool]]:
    for item in items:
        left = item.node.size
        if item.node.kind is not Kind.FILE or not left:
            yield item, HOLE, 0, True
            continue
        for chunk_hash, length in extents(item.node.content):
            if item.unwanted:
                yield item, HOLE, 0, True
                break
            left -= length
            yield item, chunk_hash, length, not left
