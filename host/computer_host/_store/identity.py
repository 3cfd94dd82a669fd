"""Reads a branch's id for a process that has no other use for the store."""

import contextlib
import os
import sqlite3

from . import connections, location, meta
from .transaction import Transaction, branch_named


def id_while_open(path: str, branch: str) -> str | None:
    """None unless some program has the workspace open. Opening it is what explains a fault."""
    if not os.path.exists(f"{path}-shm"):
        return None
    with (
        contextlib.suppress(sqlite3.Error, OSError, UnicodeError),
        location.opening(path),
        connections.connect_to_read(path) as db,
    ):
        if (found := branch_named(Transaction(db), branch)) is not None:
            return str(meta.get(Transaction(db, found), "workspace"))
    return None
