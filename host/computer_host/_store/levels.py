"""Lets look-ups on a deeply nested branch pass over the ancestors that have nothing to say.

Each look-up would ask every branch up to main. Once those have cost as much as reading all the
ancestors' own rows would, that is done. So a few look-ups cost what they did, and many cost what
the branches have changed.
"""

from collections import defaultdict
from typing import Final, TypeAlias

from computer_protocol.tree import NodeId

from .rows import ENTRIES_BY_NODE
from .transaction import Transaction

# What is sought: a node's versions, its names or its children, or one name in a directory.
Key: TypeAlias = tuple[NodeId, int | bytes]
VERSIONS: Final = 0
NAMES: Final = 1
CHILDREN: Final = 2

_FEWEST_LEVELS: Final = 3
_FIRST_TRY: Final = 128  # Steps from a branch to its parent.
_ROWS_IN_A_STEP: Final = 8
_MOST_ROWS: Final = 200_000


class Levels:
    """`branches` are the ancestors between a branch and main, as they stood when it was made."""

    def __init__(self, branches: list[Transaction]) -> None:
        self._branches = branches
        self._steps, self._next_try = 0, _FIRST_TRY if len(branches) >= _FEWEST_LEVELS else 0
        self._index: dict[Key, list[int]] | None = None

    def next(self, level: int, key: Key) -> int:
        """From `level` on, the first of `branches` that may have such rows, or else their count."""
        if self._index is not None:
            for each in self._index.get(key, ()):
                if each >= level:
                    return each
            return len(self._branches)
        self._steps += 1
        if self._steps == self._next_try:
            most = self._steps * _ROWS_IN_A_STEP
            self._next_try *= 2 if most < _MOST_ROWS else 0
            self._index = self._read() if self._has_fewer_rows(most) else None
        return level

    def _has_fewer_rows(self, most: int) -> bool:
        for table in "nodes", "entries":
            query = f"SELECT count(*) FROM (SELECT 1 FROM {table} WHERE branch = ? LIMIT ?)"
            for db in self._branches:
                if (most := most - db.execute(query, (db.branch, most)).fetchone()[0]) <= 0:
                    return False
        return True

    def _read(self) -> dict[Key, list[int]]:
        # Both copies of each entry's key, so that a look-up still meets one that is damaged.
        entries = (
            "SELECT parent, name, node FROM entries INDEXED BY sqlite_autoindex_entries_1"
            f" WHERE branch = ?1 UNION SELECT parent, name, node FROM {ENTRIES_BY_NODE}"
        ).replace("@branch", "?1")
        nodes = "SELECT id FROM nodes INDEXED BY nodes_id WHERE branch = ?"
        index: dict[Key, list[int]] = defaultdict(list)
        for level, db in enumerate(self._branches):
            keys: set[Key] = {(each, VERSIONS) for (each,) in db.execute(nodes, (db.branch,))}
            for parent, name, node_id in db.execute(entries, (db.branch,)):
                keys.update(((parent, name), (parent, CHILDREN), (node_id, NAMES)))
            for key in keys:
                index[key].append(level)
        return index
