"""A commit is divided among its writers, and no revision on the way holds half of a unit."""

import contextlib
import sqlite3
from itertools import product

import pytest

from computer_host._store import schema
from computer_host._store.publish import Cause
from computer_host._store.store import Quota
from computer_host._store.transaction import Transaction
from computer_host._store.view import View, read_head
from computer_host._sync.ledger import Ledger, Proposed
from computer_host._sync.shares import Claimed
from computer_protocol import messages as m
from computer_protocol.content import digest
from computer_protocol.tree import CONTENT, NO_NODE, WORKSPACE, Kind
from tests.untrusted.hostile import chunk, entry, extents, folder, node

OLD, NEW = b"o" * 512, b"n" * 512
# What a commit does to a file: its bytes before and after.
CHANGES = {"added": (None, NEW), "written": (OLD, NEW), "removed": (OLD, None)}
UNITS = [(b"app.db", b"app.db-wal"), (b"data", b"data-journal"), (b"base", b"PG_VERSION")]


@pytest.fixture
def db(tmp_path):
    path = str(tmp_path / "ws.db")
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as connection:
        schema.prepare(connection, path)
        connection.execute("BEGIN")
        yield Transaction(connection)


def versions_on_the_way(db, files):
    """Store the changes to a folder's files in one commit, each by a writer of its own."""
    ledger = Ledger("mock", Quota(), 60)
    parent = ledger.resume(db, m.Welcome(3, "mock", "", "/", 0, b"", []))[0].first_id
    supplied = {each.hash: each for each in map(chunk, (OLD, NEW))}
    start, commit = [[folder(parent)], [entry(WORKSPACE, b"folder", parent)]], [[], []]
    claims = []
    for node_id, (name, (old, new)) in enumerate(files.items(), parent + 1):
        claims.append(Claimed((Cause("command", name.decode(), name.decode()),), [node_id]))
        nodes, entries = start if old else commit
        nodes.append(node(node_id, content=extents(old or new)))
        entries.append(entry(parent, name, node_id))
        if old and new:
            commit[0].append(node(node_id, Kind.FILE, extents(new), CONTENT, digest(extents(old))))
        elif old:
            commit[0].append(node(node_id, Kind.FILE, b"", 0, digest(extents(old))))
            commit[1].append(entry(parent, name, NO_NODE, node_id))
    ledger.store(db, m.Commit(1, 0, False, [], 0, []), Proposed(*start, supplied), [])
    first = read_head(db).revision
    ledger.store(db, m.Commit(2, 0, False, [], first, []), Proposed(*commit, supplied), claims)
    return [
        {name: view.node(each).content for name, each in view.children(parent).items()}
        for view in (View(db, each) for each in range(first, read_head(db).revision + 1))
    ]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("main_is", "other_is"), list(product(CHANGES, repeat=2)))
@pytest.mark.parametrize("names", UNITS, ids=lambda names: names[1].decode())
def test_a_unit_goes_from_one_version_to_the_next(db, names, main_is, other_is, order):
    files = dict(list(zip(names, (CHANGES[main_is], CHANGES[other_is]), strict=True))[::order])
    ends = [
        {name: extents(change[end]) for name, change in files.items() if change[end]}
        for end in (0, 1)
    ]
    assert versions_on_the_way(db, files) == ends


def test_files_that_are_no_unit_each_have_a_revision(db):
    files = {b"data": CHANGES["written"], b"notes": CHANGES["removed"]}
    _, between, _ = versions_on_the_way(db, files)
    assert between == {b"data": extents(NEW), b"notes": extents(OLD)}
