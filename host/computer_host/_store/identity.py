"""Reads what a command needs of the file, for a process that has no other use for the store."""

import contextlib
import os
import sqlite3
from typing import NamedTuple

from computer_protocol.tree import ROOT

from .._common.errors import StoreError
from .._common.root import SYSTEM_FOLDER
from . import connections, location, meta, schema, settings
from .transaction import Transaction, branch_named
from .view import View


class Identity(NamedTuple):
    workspace_id: str
    settings: str | None
    has_system: bool


def peek(path: str, branch: str) -> Identity | None:
    """None if anything is amiss. Opening the workspace is what creates, upgrades or explains."""
    if not os.path.isfile(path):
        return None
    with (
        contextlib.suppress(
            sqlite3.Error, OSError, UnicodeError, StoreError, schema.OldFormatError
        ),
        location.opening(path),
        connections.connect_to_read(path) as db,
    ):
        if schema.is_blank(db, path) or (found := branch_named(Transaction(db), branch)) is None:
            return None
        on_branch = Transaction(db, found)
        has_system = bool(View(on_branch).child(ROOT, SYSTEM_FOLDER))
        return Identity(str(meta.get(on_branch, "workspace")), settings.read(on_branch), has_system)
    return None
