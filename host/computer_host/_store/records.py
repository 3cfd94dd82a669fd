"""Durable state, outside the tree, for the layers that stand on a workspace."""

import sqlite3
from collections.abc import Callable, Mapping

from .store import Store


class Records:
    """Bytes by key, in one named space of the workspace file.

    Commands cannot see records, and they have no history, so a restore leaves them as they are.
    """

    def __init__(self, store: Callable[[], Store], space: str) -> None:
        self._store = store
        self._space = space

    async def get(self, key: str) -> bytes | None:
        return await self._store().read(lambda db: self._get(db, key))

    async def items(self, prefix: str = "") -> list[tuple[str, bytes]]:
        """The records whose keys start with `prefix`, sorted by key."""
        query = (
            "SELECT key, value FROM records WHERE space = ? AND key >= ? AND key < ? ORDER BY key"
        )
        bounds = (self._space, prefix, prefix + "\U0010ffff")
        return await self._store().read(lambda db: db.execute(query, bounds).fetchall())

    async def update(
        self,
        changes: Mapping[str, bytes | None],
        *,
        expect: Mapping[str, bytes | None] | None = None,
    ) -> bool:
        """Set some keys and delete others (with None), all at once and durably.

        Does nothing, and returns False, unless each key in `expect` has the value given there.
        """

        def apply(db: sqlite3.Connection) -> bool:
            if any(self._get(db, key) != value for key, value in (expect or {}).items()):
                return False
            for key, value in changes.items():
                db.execute("DELETE FROM records WHERE space = ? AND key = ?", (self._space, key))
                if value is not None:
                    db.execute("INSERT INTO records VALUES (?, ?, ?)", (self._space, key, value))
            return True

        return await self._store().write(apply)

    def _get(self, db: sqlite3.Connection, key: str) -> bytes | None:
        query = "SELECT value FROM records WHERE space = ? AND key = ?"
        row = db.execute(query, (self._space, key)).fetchone()
        return row[0] if row else None
