"""Durable state, outside the tree, for the layers that stand on a workspace."""

from collections.abc import Callable, Mapping

from .store import Store
from .transaction import Transaction
from .view import read_head

_ONE = "FROM records WHERE branch = @branch AND space = ? AND key = ?"


def get(db: Transaction, space: str, key: str) -> bytes | None:
    row = db.execute(f"SELECT value {_ONE}", (space, key)).fetchone()
    return row[0] if row else None


def put(db: Transaction, space: str, key: str, value: bytes | None) -> None:
    db.execute(f"DELETE {_ONE}", (space, key))
    if value is not None:
        db.execute("INSERT INTO records VALUES (@branch, ?, ?, ?)", (space, key, value))


class Records:
    """Bytes by key, in one named space of the workspace file.

    Commands cannot see records, and they have no history, so a restore leaves them as they are.
    """

    def __init__(self, store: Callable[[], Store], space: str) -> None:
        self._store = store
        self._space = space

    async def get(self, key: str) -> bytes | None:
        return await self._store().read(lambda db: get(db, self._space, key))

    async def items(self, prefix: str = "") -> list[tuple[str, bytes]]:
        """The records whose keys start with `prefix`, sorted by key."""
        query = (
            "SELECT key, value FROM records"
            " WHERE branch = @branch AND space = ? AND key >= ? AND key < ? ORDER BY key"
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

        def apply(db: Transaction) -> bool:
            read_head(db)  # It raises if the branch has been deleted.
            if any(get(db, self._space, key) != value for key, value in (expect or {}).items()):
                return False
            for key, value in changes.items():
                put(db, self._space, key, value)
            return True

        return await self._store().write(apply)
