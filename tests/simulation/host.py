"""The host: the real store, ledger and feed, called in the order that sync/stream.py calls them."""

import contextlib
import functools
import math
import sqlite3

from computer_host._store import chunks, collect, leases, schema
from computer_host._store.edit import Edit
from computer_host._store.publish import Cause, publish
from computer_host._store.store import Quota
from computer_host._store.view import View, read_head
from computer_host._sync.feed import Feed
from computer_host._sync.ledger import Ledger, Proposed, SupersededError
from computer_protocol import codec, limits
from computer_protocol import messages as m
from computer_protocol.chunking import compress, expand, hash_of
from computer_protocol.content import HOLE, extents, pack
from computer_protocol.tree import Kind

from .checks import check_stored_exactly, has_current_base

_LIFETIME = 1e6
_CAUSE = Cause("background", "simulated")


@functools.cache
def _database():
    db = sqlite3.connect(":memory:", isolation_level=None, cached_statements=512)
    schema._create(db)
    return db


@contextlib.contextmanager
def new_host():
    """An empty workspace. One connection serves every history, to keep its prepared statements."""
    db = _database()
    db.execute("BEGIN")
    try:
        yield Host(db)
    finally:
        db.execute("ROLLBACK")


class Host:
    def __init__(self, db):
        self.db = db
        self.view = View(db)
        self.every_chunk = {}  # For the checks, which must see what collection has taken.
        self._supplied = {}

    @property
    def revision(self):
        return read_head(self.db).revision

    def content(self, data):
        """Extents for the next edit to use."""
        if not data:
            return b""
        self.every_chunk[chunk_hash := hash_of(data)] = data
        self._supplied[chunk_hash] = compress(data, chunk_hash)
        return pack([(chunk_hash, len(data))])

    def data(self, kind, content):
        if kind != Kind.FILE:
            return content
        return b"".join(
            bytes(size) if chunk_hash == HOLE else self.every_chunk[chunk_hash]
            for chunk_hash, size in extents(content)
        )

    def edit(self, work):
        edit = Edit(self.view, read_head(self.db).next_id)
        work(edit)
        changed = list(edit.changed_nodes())
        publish(self.db, edit, _CAUSE, self._supplied)
        self._supplied = {}
        return changed

    def collect(self, *, wholly):
        """Keep nothing but what leases and snapshots need."""
        collect.Pass(self.revision, 0).step(self.db, math.inf if wholly else 0)

    def expire(self, incarnation):
        self.db.execute("UPDATE leases SET expires_ns = 0 WHERE incarnation = ?", (incarnation,))
        leases.release_expired(self.db)

    def back_up(self):
        self.db.execute("SAVEPOINT backup")

    def go_back_to_backup(self):
        self.db.execute("ROLLBACK TO backup")


class Stream:
    """The host's end of one connection."""

    def __init__(self, host, connection, welcome):
        self.connection = connection
        self.rejecting = False
        self.uncontested = None  # The sequence of a commit that is not stale, and its revision.
        self._host, self._db = host, host.db
        self._ledger = Ledger(welcome.incarnation, Quota(), _LIFETIME)
        self.resume, self._lease = self._ledger.resume(host.db, welcome)
        standing = (welcome.revision, welcome.watched) if self.resume.continuous else (None, ())
        self.feed = Feed(Quota(), limits.MIN_FRAME_SIZE, *standing)
        self._proposed = Proposed()
        self._answer = None  # Other writers may get in between storing a commit and answering it.

    @property
    def has_work(self):
        return bool(self._answer or self.connection.to_host)

    def push(self):
        answer, self._answer = self._answer, None
        with self._until_superseded():
            self._update(answer=answer)

    def handle_next(self):
        if self._answer:
            self.push()
        if not self.connection.to_host:
            return
        with self._until_superseded():
            match message := codec.decode_from_daemon(self.connection.to_host.popleft()):
                case m.List():
                    self._update(request=message)
                case m.Chunks():
                    for chunk in message.chunks:
                        self._host.every_chunk[chunk.hash] = expand(chunk)
                        self._proposed.chunks[chunk.hash] = chunk
                case m.Proposal():
                    self._proposed.nodes += message.nodes
                    self._proposed.entries += message.entries
                case m.Commit():
                    self._commit(message)
                case m.Synced():
                    self._raise_floor(message.outcome.floor)

    @contextlib.contextmanager
    def _until_superseded(self):
        try:
            yield
        except SupersededError:
            self.connection.cut()
            self.connection.to_host.clear()

    def _commit(self, commit):
        proposed, self._proposed = self._proposed, Proposed()
        self.feed.forget(commit.forgotten)
        if ack := self._ledger.answered(commit.sequence):
            self._update(answer=(proposed, ack))
        elif self.rejecting:
            self.rejecting = False
            chunks.unpin(self._db, self._lease.id)
            self.connection.send_to_daemon(m.Rejection(commit.sequence, "the disk is full"))
        else:
            revision = self._host.revision
            fresh = self.uncontested == (commit.sequence, revision) and all(
                has_current_base(self._host, change) for change in proposed.nodes
            )
            ack = self._ledger.store(self._db, commit, proposed, _CAUSE)
            if fresh:
                check_stored_exactly(self._host, proposed, revision)
            self._raise_floor(commit.floor)
            self._answer = proposed, ack

    def _raise_floor(self, floor):
        leases.renew(self._db, self._lease.id, _LIFETIME, min(floor, self.feed.revision or 0))

    def _update(self, **due):
        messages = self.feed.read(self._db, **due)
        self._ledger.allow(self.feed.room)
        for message in messages:
            self.connection.send_to_daemon(message)
