"""Whatever a daemon proposes, it is refused or leaves a sound tree."""

import sqlite3

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from computer_host._store import schema
from computer_host._store.check import check, check_tree
from computer_host._store.publish import Cause
from computer_host._store.store import Quota
from computer_host._store.transaction import Transaction
from computer_host._store.view import read_head
from computer_host._sync.feed import Feed
from computer_host._sync.ledger import Ledger, Proposed
from computer_host._sync.shares import Claimed
from computer_protocol import limits
from computer_protocol import messages as m
from computer_protocol.content import digest
from computer_protocol.errors import ProtocolError
from computer_protocol.tree import CONTENT, MODE, NEW, STRAY, WORKSPACE, Kind
from tests.untrusted.hostile import chunk, entry, extents, folder, node

CONTENTS = [b"", extents(b"one"), extents(b"two")]
NAMES = st.sampled_from([b"a", b"b", b"c", b"a-wal", b"PG_VERSION", b".git"])
# Nodes by number: the root, four directories, two files, and two that a commit may make.
DIRECTORIES, ANY = st.integers(0, 4), st.integers(0, 8)
entries = st.lists(
    st.tuples(DIRECTORIES, NAMES, st.none() | st.integers(1, 6), st.none() | ANY),
    max_size=5,
    unique_by=lambda each: each[:2],
)
edits = st.lists(
    st.tuples(
        ANY,
        st.sampled_from([0, MODE, CONTENT, STRAY, STRAY | NEW]),
        st.sampled_from(CONTENTS),
        st.sampled_from(CONTENTS),
    ),
    max_size=2,
)


@pytest.fixture(scope="module")
def db(tmp_path_factory):
    path = str(tmp_path_factory.mktemp("commits") / "ws.db")
    db = sqlite3.connect(path, isolation_level=None)
    schema.prepare(db, path)
    yield Transaction(db)
    db.close()


@settings(max_examples=150, deadline=None, database=None)
@given(
    st.lists(
        st.tuples(edits, entries, st.booleans(), st.text("xyz", max_size=9)), min_size=1, max_size=5
    )
)
def test_any_commits(db, commits):
    db.execute("BEGIN")
    try:
        play(db, commits)
        assert check(db) == []
    finally:
        db.connection.rollback()


def play(db, commits):
    ledger, feed = Ledger("mock", Quota(), 60), Feed(Quota(), limits.MIN_FRAME_SIZE)
    first = ledger.resume(db, m.Welcome(3, "mock", "", "/", 0, b"", []))[0].first_id
    supplied = {each.hash: each for each in map(chunk, (b"one", b"two"))}

    def store(sequence, nodes, entries, yielding, writers=()):
        behind = [m.Behind(ids[n], b"a", ord(each) % 4) for n, each in enumerate(writers[:3])]
        proposed, commit = (
            Proposed(nodes, entries, supplied),
            m.Commit(sequence, 0, yielding, [], len(writers) % 4, behind),
        )
        claims = [
            Claimed((Cause("command", name, name),), [node_id])
            for node_id, name in zip(ids, writers, strict=False)
        ]
        before = read_head(db).revision
        ack = ledger.store(db, commit, proposed, claims)
        for revision in range(before + 1, read_head(db).revision):
            assert list(check_tree(db, revision)) == []
        feed.read(db, answer=(proposed, ack))

    ids = [WORKSPACE, *range(first, first + 6)]
    places = [(0, b"a"), (1, b"a"), (0, b"b"), (3, b"a"), (0, b"c"), (1, b"b")]
    store(
        1,
        [*map(folder, ids[1:5]), *(node(each, content=CONTENTS[1]) for each in ids[5:])],
        [entry(ids[at], name, each) for (at, name), each in zip(places, ids[1:], strict=True)],
        False,
    )
    for sequence, (edits, entries, yielding, writers) in enumerate(commits, 2):
        ids[7:] = first + 10 * sequence, first + 10 * sequence + 1
        named = {new for *_, new in entries}
        nodes = [make(ids[n]) for n, make in ((7, folder), (8, node)) if n in named]
        for n, changed, content, base in edits:
            is_file = n > 4 or changed & STRAY
            kind, content = (Kind.FILE, content) if is_file else (Kind.DIRECTORY, b"")
            nodes.append(node(ids[n], kind, content, changed, digest(base)))
        changes = [
            entry(ids[at], name, *(0 if n is None else ids[n] for n in (new, old)))
            for at, name, old, new in entries
        ]
        db.execute("SAVEPOINT one")
        try:
            store(sequence, nodes, changes, yielding, writers)
        except ProtocolError:
            db.execute("ROLLBACK TO one")
