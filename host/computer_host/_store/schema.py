"""The file format.

A row of `nodes` or `entries` is true from revision `born` until just before revision `died`.
A branch has rows only for what it has changed: see view.py.
Once a format is released, a change here needs a new FORMAT_VERSION and a step in migrate.py.
"""

import os
import re
import sqlite3
import time
from typing import Final

from computer_protocol.tree import FIXED, FIXED_PLACES, WORKSPACE, Kind, Revision

from .._common.errors import StoreError

APPLICATION_ID: Final = int.from_bytes(b"cmpd")
FORMAT_VERSION: Final = 3
LIVE: Final = Revision((1 << 47) - 1)  # `died`, for a row that has not.

_TABLES = f"""
CREATE TABLE meta (
    branch INTEGER NOT NULL, key TEXT, value, PRIMARY KEY (key, branch)
) WITHOUT ROWID;

-- Main is 0. One with no name is deleted: see deletion.py.
CREATE TABLE branches (
    id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT UNIQUE, parent INTEGER, base INTEGER NOT NULL,
    deleted_name TEXT,            -- for as long as it can be restored
    deleted_ns INTEGER,           -- for as long as it has revisions
    deleted_at INTEGER            -- its parent's newest revision at that time
);
CREATE INDEX branches_base ON branches (parent, base);

-- A point that has a second parent, or that changes which merges are undone: see graph.py.
CREATE TABLE ancestry (
    branch INTEGER NOT NULL, revision INTEGER NOT NULL, turn INTEGER NOT NULL,
    source INTEGER, source_revision INTEGER, source_turn INTEGER,
    undone TEXT,                  -- JSON: a list of ancestry.Undone
    PRIMARY KEY (branch, revision, turn)
) WITHOUT ROWID;
CREATE INDEX ancestry_source ON ancestry (source, source_revision, source_turn);
CREATE INDEX ancestry_undone ON ancestry (branch, revision, turn) WHERE undone NOT NULL;

CREATE TABLE revisions (
    branch INTEGER NOT NULL,
    revision INTEGER NOT NULL,
    nonce BLOB NOT NULL,          -- tells this history from that of a restored backup
    time_ns INTEGER NOT NULL,
    kind TEXT NOT NULL,           -- what made it: see publish.Cause
    summary TEXT NOT NULL,
    step TEXT,                    -- shared by the revisions of one command or transfer
    exit_code INTEGER,
    files INTEGER NOT NULL,       -- live nodes, without the four fixed directories
    bytes INTEGER NOT NULL,       -- the sum of their sizes
    next_id INTEGER NOT NULL,     -- the next node id that the host will mint
    requests TEXT,                -- JSON: the servers that its command asked for
    shared_with TEXT,             -- JSON: other steps, whose changes may be in it too
    PRIMARY KEY (branch, revision)
) WITHOUT ROWID;
CREATE INDEX revisions_step ON revisions (branch, step) WHERE step IS NOT NULL;

-- Collected revisions, from `first` on, whose rows in `nodes` and `entries` are yet to be deleted.
CREATE TABLE gaps (
    branch INTEGER NOT NULL,
    kept_before INTEGER NOT NULL, first INTEGER NOT NULL, kept_after INTEGER NOT NULL,
    PRIMARY KEY (branch, first)
) WITHOUT ROWID;

CREATE TABLE nodes (
    branch INTEGER NOT NULL, id INTEGER NOT NULL, born INTEGER NOT NULL, died INTEGER NOT NULL,
    kind INTEGER NOT NULL, mode INTEGER NOT NULL, mtime_ns INTEGER NOT NULL,
    size INTEGER NOT NULL, links INTEGER NOT NULL, content BLOB NOT NULL,
    uid INTEGER NOT NULL DEFAULT 0, gid INTEGER NOT NULL DEFAULT 0
);
CREATE UNIQUE INDEX nodes_id ON nodes (branch, id, died);
CREATE INDEX nodes_born ON nodes (branch, born);
CREATE INDEX nodes_died ON nodes (branch, died, born) WHERE died < {LIVE};

-- `died` comes before `name` so that listing a directory never walks over its history.
CREATE TABLE entries (
    branch INTEGER NOT NULL, parent INTEGER NOT NULL, died INTEGER NOT NULL, name BLOB NOT NULL,
    born INTEGER NOT NULL, node INTEGER NOT NULL,
    PRIMARY KEY (branch, parent, died, name)
) WITHOUT ROWID;
CREATE INDEX entries_node ON entries (branch, node, died);
CREATE INDEX entries_born ON entries (branch, born);
CREATE INDEX entries_died ON entries (branch, died, born) WHERE died < {LIVE};

CREATE TABLE chunks (
    id INTEGER PRIMARY KEY, hash BLOB NOT NULL UNIQUE, size INTEGER NOT NULL, data BLOB NOT NULL
);
-- An owner is a node, or the negated id of a conflict or its part. `runs` counts the unbroken runs
-- of its versions that use the chunk, on all branches, so a version costs only what sets it apart.
CREATE TABLE uses (
    chunk INTEGER, owner INTEGER, runs INTEGER NOT NULL, PRIMARY KEY (chunk, owner)
) WITHOUT ROWID;

-- A reader, writer or replica that needs every revision from `floor` on.
CREATE TABLE leases (
    branch INTEGER NOT NULL,
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    floor INTEGER NOT NULL,
    expires_ns INTEGER NOT NULL,
    incarnation TEXT,             -- this column and the rest are for replicas,
    holder TEXT,                  -- but this one may name a process that has the branch open
    first_id INTEGER,
    sequence INTEGER NOT NULL DEFAULT 0,
    answer BLOB,
    UNIQUE (branch, incarnation)
);
-- Chunks that a lease's next commit may use. Lease 0 holds those that collection is to look at.
CREATE TABLE pins (chunk INTEGER, lease INTEGER, PRIMARY KEY (lease, chunk)) WITHOUT ROWID;
CREATE INDEX pins_chunk ON pins (chunk);

-- A directory that was merged into another.
CREATE TABLE aliases (
    branch INTEGER NOT NULL, id INTEGER NOT NULL, target INTEGER NOT NULL, born INTEGER NOT NULL,
    PRIMARY KEY (branch, id)
) WITHOUT ROWID;

CREATE TABLE conflicts (
    branch INTEGER NOT NULL,
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    revision INTEGER NOT NULL, kind TEXT NOT NULL,
    path BLOB NOT NULL, other_path BLOB,   -- absolute
    token BLOB,
    node_kind INTEGER NOT NULL, mode INTEGER NOT NULL, mtime_ns INTEGER NOT NULL,
    size INTEGER NOT NULL, content BLOB NOT NULL,
    node INTEGER NOT NULL DEFAULT 0,       -- what stood at `path` then
    uid INTEGER NOT NULL DEFAULT 0, gid INTEGER NOT NULL DEFAULT 0,
    UNIQUE (branch, token)
);
CREATE INDEX conflicts_revision ON conflicts (branch, revision);
-- A file that lost along with others, by what its path adds to the conflict's. Kind 0 is a removal.
-- With no suffix, it is the version that both sides started from.
CREATE TABLE conflict_parts (
    id INTEGER PRIMARY KEY, conflict INTEGER NOT NULL, suffix BLOB,
    node_kind INTEGER NOT NULL, mode INTEGER NOT NULL, mtime_ns INTEGER NOT NULL,
    size INTEGER NOT NULL, content BLOB NOT NULL,
    uid INTEGER NOT NULL DEFAULT 0, gid INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX conflict_parts_conflict ON conflict_parts (conflict, suffix);

CREATE TABLE snapshots (
    branch INTEGER NOT NULL, name TEXT, revision INTEGER NOT NULL, time_ns INTEGER NOT NULL,
    PRIMARY KEY (branch, name)
) WITHOUT ROWID;
CREATE INDEX snapshots_revision ON snapshots (branch, revision);

-- State that layers above the tree keep in the same file.
CREATE TABLE records (
    branch INTEGER NOT NULL, space TEXT NOT NULL, key TEXT NOT NULL, value BLOB NOT NULL,
    PRIMARY KEY (branch, space, key)
);
"""


class OldFormatError(Exception):
    """The file has to be migrated first."""


def prepare(db: sqlite3.Connection, path: str) -> None:
    """Turn an empty file into a workspace. Refuse, untouched, a file that is something else."""
    # SQLite takes a one-byte file for an empty database, and would write over it.
    if os.path.getsize(path) == 1:
        raise StoreError(f"{path} is not a workspace file")
    if is_blank(db, path):
        db.execute("PRAGMA page_size = 8192")
        db.execute("PRAGMA auto_vacuum = INCREMENTAL")
        db.execute("BEGIN IMMEDIATE")
        if is_blank(db, path):  # Another process may have come first.
            _create(db)
        db.execute("COMMIT")
    _use_wal(db)


def is_blank(db: sqlite3.Connection, path: str) -> bool:
    application, version, objects = db.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
        "FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if application == version == objects == 0:
        return True
    if application != APPLICATION_ID:
        raise StoreError(f"{path} is not a workspace file: it is another program's database")
    if 1 <= version < FORMAT_VERSION:
        raise OldFormatError
    if version != FORMAT_VERSION:
        raise StoreError(
            f"{path} has format version {version}, and this release of computerd reads "
            f"version {FORMAT_VERSION}: upgrade computerd"
        )
    return False


def create_tables(db: sqlite3.Connection) -> None:
    """Those that are not there, and their indexes."""
    for statement in _TABLES.split(";\n"):  # executescript() would end the transaction.
        db.execute(re.sub("(CREATE (UNIQUE INDEX|INDEX|TABLE))", r"\1 IF NOT EXISTS", statement))


def add_fixed(db: sqlite3.Connection) -> None:
    """Give main those fixed directories that it lacks, as if it had always had them."""
    parents = [parent for parent, _ in FIXED_PLACES.values()]
    db.executemany(
        "INSERT OR IGNORE INTO nodes (branch, id, born, died, kind, mode, mtime_ns, size, links,"
        f" content) VALUES (0, ?, 0, {LIVE}, ?, ?, ?, 0, ?, x'')",
        [(each, Kind.DIRECTORY, 0o755, time.time_ns(), 2 + parents.count(each)) for each in FIXED],
    )
    db.executemany(
        f"INSERT INTO entries VALUES (0, ?, {LIVE}, ?, 0, ?)",
        [(*place, node_id) for node_id, place in FIXED_PLACES.items()],
    )


def _create(db: sqlite3.Connection) -> None:
    create_tables(db)
    db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
    db.execute("INSERT INTO branches (id, name, base) VALUES (0, 'main', 0)")
    db.executemany(
        "INSERT INTO meta VALUES (0, ?, ?)",
        [("workspace", os.urandom(16).hex()), ("id_ranges", 1)],
    )
    db.execute(
        "INSERT INTO revisions (branch, revision, nonce, time_ns, kind, summary, files, bytes,"
        " next_id) VALUES (0, 0, ?, ?, 'create', 'new workspace', 0, 0, ?)",
        (os.urandom(8), time.time_ns(), WORKSPACE + 1),
    )
    add_fixed(db)


def _use_wal(db: sqlite3.Connection) -> None:
    # Changing the journal mode does not wait for a lock as other statements do.
    for attempts_left in reversed(range(500)):
        try:
            db.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or not attempts_left:
                raise
            time.sleep(0.01)
