"""A connection, as one branch sees it."""

import contextlib
import functools
import sqlite3
from collections.abc import Iterable, Iterator
from typing import Any, Final, NamedTuple

from computer_protocol.tree import Revision

from .._common.errors import StoreError

MAIN: Final = 0
_REVISION_BITS: Final = 48


class Origin(NamedTuple):
    """The branch that one was created from, and the revision of it that they share."""

    parent: int
    base: Revision


class Transaction:
    """What `Store.read` and `Store.write` give their work. Outside the store, only pass it on.

    In its SQL, `@branch` stands for the branch's id.

    Each branch numbers its revisions for itself. Where one of another branch is needed, as in a
    diff, `qualify` packs the two into one number, and `locate` takes that apart.
    """

    def __init__(self, connection: sqlite3.Connection, branch: int = MAIN) -> None:
        self.connection = connection
        self.branch = branch

    def execute(self, query: str, values: Any = ()) -> sqlite3.Cursor:
        return self.connection.execute(_bound(query, self.branch), values)

    def executemany(self, query: str, rows: Iterable[Any]) -> sqlite3.Cursor:
        return self.connection.executemany(_bound(query, self.branch), rows)

    def on(self, branch: int) -> "Transaction":
        """The same transaction, as another branch sees it."""
        if branch == self.branch:
            return self
        return Transaction(self.connection, branch)

    @contextlib.contextmanager
    def rolled_back(self) -> Iterator[None]:
        """What the block writes is undone at its end."""
        self.execute("SAVEPOINT trial")
        try:
            yield
        finally:
            if self.connection.in_transaction:  # After some errors, SQLite has undone it all.
                self.execute("ROLLBACK TO trial")
                self.execute("RELEASE trial")

    @functools.cached_property
    def origin(self) -> Origin | None:
        """None for main."""
        if self.branch == MAIN:
            return None
        query = "SELECT parent, base FROM branches WHERE id = ?"
        if (row := self.execute(query, (self.branch,)).fetchone()) is None:
            raise StoreError("the branch has been deleted")
        return Origin(*row)

    def require_branch(self) -> None:
        """A deleted branch keeps its rows for a time, but whoever had it open must not go on."""
        query = "SELECT 1 FROM branches WHERE id = @branch AND name NOT NULL"
        if self.branch != MAIN and not self.execute(query).fetchone():
            raise StoreError("the branch has been deleted")

    @property
    def first_revision(self) -> Revision:
        return self.origin.base if self.origin else Revision(0)

    def qualify(self, branch: int, revision: Revision) -> Revision:
        if branch == self.branch:
            return revision
        return Revision((branch + 1) << _REVISION_BITS | revision)

    def locate(self, revision: Revision) -> tuple["Transaction", Revision]:
        if not is_qualified(revision):
            return self, revision
        branch, number = divmod(revision, 1 << _REVISION_BITS)
        return self.on(branch - 1), Revision(number)


def branch_named(db: Transaction, name: str) -> int | None:
    query = "SELECT id FROM branches WHERE name = ?"
    row = db.execute(query, (name,)).fetchone() if name.isprintable() else None
    return row[0] if row else None


def is_qualified(revision: Revision) -> bool:
    return revision >> _REVISION_BITS > 0


@functools.lru_cache(4096)
def _bound(query: str, branch: int) -> str:
    return query.replace("@branch", str(branch))
