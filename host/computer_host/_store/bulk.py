"""Statements that take many rows at once.

`executemany` gives up the GIL and takes it back for every row. While another thread is busy
reading or hashing, those hand-overs cost more than the rows do.
"""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from .transaction import Transaction

_SIZES = (128, 16, 1)  # Few, so that the statements stay in SQLite's cache.


def execute(
    db: Transaction, query: str, rows: Iterable[Sequence[object]]
) -> Iterator[sqlite3.Cursor]:
    """Run `query` on each group of rows, which go where it has `{rows}`, as after VALUES."""
    rows = iter(rows)
    while group := list(islice(rows, _SIZES[0])):
        row = f"({','.join('?' * len(group[0]))})"
        for size in _SIZES:
            while len(group) >= size:
                values = list(chain.from_iterable(group[:size]))
                del group[:size]
                yield db.execute(query.format(rows=",".join([row] * size)), values)


def write(db: Transaction, query: str, rows: Iterable[Sequence[object]]) -> int:
    """Returns how many rows that changed."""
    return sum(cursor.rowcount for cursor in execute(db, query, rows))
