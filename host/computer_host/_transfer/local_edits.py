"""Finds the local work that a download would overwrite."""

import asyncio
import os
import stat
from collections.abc import Iterator
from functools import partial

from computer_protocol.chunking import cut, hash_of
from computer_protocol.local_files import has_content, read_blocks
from computer_protocol.tree import Kind

from .._files.ignore import Ignore
from .._files.paths import PathArg
from .._files.walk import Item
from .._store import chunks
from .._store.store import Store
from .._store.view import Transaction
from .common import OwnFiles
from .download import chosen


async def local_edits(
    store: Store, revision: int, path: PathArg, local: PathArg, ignore: Ignore
) -> list[str]:
    """The local files that differ, and are newer or hold what the workspace has never had.

    Times alone would miss a file that was edited here first and in the workspace afterwards.
    """
    top, batches = await chosen(store, revision, path, ignore)
    differing = partial(_differing, os.fsencode(local), len(top.names), OwnFiles())
    found = []
    async for items in batches():
        for name, hashes in await asyncio.to_thread(list, differing(items)):
            if hashes is None or not await store.read(partial(_are_stored, hashes)):
                found.append(name)
    return found


def _differing(
    local: bytes, depth: int, own: OwnFiles, items: list[Item]
) -> Iterator[tuple[str, list[bytes] | None]]:
    """Each file with the hashes of its chunks, or with None if it is the newer."""
    for item in items:
        name, node = os.path.join(local, *item.names[depth:]), item.node
        try:
            status = os.lstat(name)
            if node.kind is Kind.DIRECTORY or not stat.S_ISREG(status.st_mode) or status in own:
                continue
            descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except PermissionError:
            yield os.fsdecode(name), None
            continue
        try:
            is_alike = node.kind is Kind.FILE and status.st_size == node.size
            if is_alike and has_content(descriptor, node.content):
                continue
            if status.st_mtime_ns > node.mtime_ns:
                yield os.fsdecode(name), None
            else:
                pieces = cut(read_blocks(descriptor, 0, status.st_size))
                yield os.fsdecode(name), [hash_of(p) for p in pieces if not isinstance(p, int)]
        finally:
            os.close(descriptor)


def _are_stored(hashes: list[bytes], db: Transaction) -> bool:
    return all(chunks.get(db, each) for each in hashes)
