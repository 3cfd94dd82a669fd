"""Stops new content a little short of a full disk.

Deleting takes room too: the write-ahead log must first be copied into the file. If content took
the last byte, neither a removal nor collection could run to make more.
"""

import os
import sqlite3
from typing import NamedTuple, TypeAlias

from .transaction import Transaction

_Db: TypeAlias = sqlite3.Connection | Transaction

_MARGIN = 8 << 20


class Usage(NamedTuple):
    """The size of the database, counting what is only in the log so far."""

    bytes: int
    used: int
    newest_chunk: int


def measure(db: _Db) -> Usage:
    (newest_chunk,) = db.execute("SELECT coalesce(max(id), 0) FROM chunks").fetchone()
    pages, free, page = (pragma(db, name) for name in ("page_count", "freelist_count", "page_size"))
    return Usage(pages * page, (pages - free) * page, newest_chunk)


def file_size(db: _Db) -> int:
    return pragma(db, "page_count") * pragma(db, "page_size")


def pragma(db: _Db, name: str) -> int:
    return int(db.execute(f"PRAGMA {name}").fetchone()[0])


def leaves_room(path: str, before: Usage, after: Usage) -> bool:
    """Whether a transaction that is about to commit may."""
    return after.newest_chunk <= before.newest_chunk or has_room(path, before, after)


def has_room(path: str, before: Usage, after: Usage) -> bool:
    try:
        disk, written = os.statvfs(path), os.path.getsize(path)
    except OSError:
        return True
    # What is new goes to the log, and later, with the rest of the log, to the file.
    needed = max(0, after.used - before.used) + max(0, after.bytes - written)
    total, free = disk.f_blocks * disk.f_frsize, disk.f_bavail * disk.f_frsize
    return not total or free >= needed + min(_MARGIN, total // 16)
