"""Finds the local work that a download would overwrite."""

import errno
import os
import stat
from collections.abc import Iterator
from functools import cache, partial

from computer_protocol import units
from computer_protocol.chunking import cut, hash_of
from computer_protocol.local_files import has_content, read_blocks
from computer_protocol.tree import Kind, Node

from .._files.journals import may_have_journals
from .._files.paths import PathArg, joined
from .._files.walk import Item
from .._history import path_log
from .._store import chunks
from .._store.view import HEAD, Transaction, View
from .common import OwnFiles, opened, worker
from .download import Chosen
from .local_sink import spellings

_MOST_NAMED = 10
_MOST_STEPS = 100  # How far back a file's history is searched for the local version.


async def local_edits(chosen: Chosen, local: PathArg) -> list[str]:
    """The local files that hold neither the version to download nor another that is kept."""
    store, top = chosen.store, chosen.top
    if os.path.islink(local):  # A download refuses it.
        return []
    if top.node.kind is Kind.DIRECTORY and not os.path.exists(local):
        return []
    edited = partial(_edited, os.fsencode(local), len(top.names), OwnFiles())
    found = []
    async with worker() as start:
        async for items in chosen.batches():
            found += await start(store.database.read_blocking, partial(edited, items))
    return list(dict.fromkeys(found))


def refusal(edits: list[str]) -> FileExistsError:
    named = ", ".join(edits[:_MOST_NAMED])
    if len(edits) > _MOST_NAMED:
        named += f" and {len(edits) - _MOST_NAMED:,} more"
    advice = "Pull to merge with them, or force the download"
    return FileExistsError(errno.EEXIST, f"This would overwrite local edits to {named}. {advice}")


def _edited(
    local: bytes, depth: int, own: OwnFiles, items: list[Item], db: Transaction
) -> list[str]:
    names_in = cache(lambda directory: set(os.listdir(directory)))

    def is_listed(path: bytes) -> bool:
        """A disk that ignores case also finds other spellings, which a download skips."""
        directory, name = os.path.split(path)
        return not names_in(directory).isdisjoint(spellings(name))

    found = []
    for name, item in _reached(local, depth, items):
        try:
            status = os.lstat(name)
            if (
                item.node.kind is Kind.DIRECTORY
                or not stat.S_ISREG(status.st_mode)
                or status in own
            ):
                continue
            with opened(name) as file:
                is_edited = not _is_kept(db, item, file, status)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except PermissionError:
            found.append(os.fsdecode(name))
            continue
        if is_edited and (len(item.names) == depth or is_listed(name)):
            found.append(os.fsdecode(name))
    return found


def _reached(local: bytes, depth: int, items: list[Item]) -> Iterator[tuple[bytes, Item]]:
    """Each item with its local path. A database also replaces or removes the journals there."""
    for item in items:
        yield (path := os.path.join(local, *item.names[depth:])), item
        if item.node.kind is Kind.FILE and may_have_journals(path, item.node.size):
            for suffix in units.companions(b""):
                is_there = os.path.isfile(path + suffix) and os.path.getsize(path + suffix)
                if is_there and not units.is_scratch(suffix):
                    names = [*item.names[:-1], item.names[-1] + suffix]
                    yield path + suffix, Item(names, item.node)


def _is_kept(db: Transaction, item: Item, descriptor: int, status: os.stat_result) -> bool:
    def holds(node: Node | None) -> bool:
        if node is None or (node.kind, node.size) != (Kind.FILE, status.st_size):
            return False
        return has_content(descriptor, node.content)

    if holds(item.node):
        return True
    # The usual case is a copy that is merely out of date, and its chunks tell that quickly.
    if status.st_size and status.st_mtime_ns <= item.node.mtime_ns:
        pieces = cut(read_blocks(descriptor, 0, status.st_size))
        if all(isinstance(each, int) or chunks.get(db, hash_of(each)) for each in pieces):
            return True
    return any(map(holds, _versions(db, joined(item.names))))


def _versions(db: Transaction, path: bytes) -> Iterator[Node | None]:
    yield View(db).at(path)
    for step in path_log.steps_of(db, path, HEAD, _MOST_STEPS):
        for revision in step.revision, step.revision_before:
            if revision is not None:
                yield View(db, revision).at(path)
