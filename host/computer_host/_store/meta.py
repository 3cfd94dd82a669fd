"""The file's settings and counters, and each branch's."""

from typing import Any

from .transaction import MAIN, Transaction

_WHOLE_FILE = ("id_ranges", "retention", "max_history", "trail", "settings", "quota")


def get(db: Transaction, key: str, default: Any = None) -> Any:
    query = "SELECT value FROM meta WHERE branch = ? AND key = ?"
    row = db.execute(query, (_owner(db, key), key)).fetchone()
    return row[0] if row else default


def put(db: Transaction, key: str, value: float | str | bytes) -> None:
    db.execute("INSERT OR REPLACE INTO meta VALUES (?, ?, ?)", (_owner(db, key), key, value))


def _owner(db: Transaction, key: str) -> int:
    return MAIN if key in _WHOLE_FILE else db.branch
