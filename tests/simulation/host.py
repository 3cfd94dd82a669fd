"""The host: the real store and syncer, on a database in memory."""

import contextlib
import functools
import math
import sqlite3

from computer_host import StoreError
from computer_host._store import collect, leases, schema
from computer_host._store.edit import Edit
from computer_host._store.publish import Cause, publish
from computer_host._store.store import Quota, Store
from computer_host._store.transaction import Transaction
from computer_host._store.view import HEAD, View, read_head
from computer_host._sync.ledger import SupersededError
from computer_host._sync.syncer import Compute, Send, Syncer, Write
from computer_protocol import codec, limits
from computer_protocol import messages as m
from computer_protocol.chunking import compress, hash_of
from computer_protocol.content import HOLE, extents, pack
from computer_protocol.tree import WORKSPACE, Kind

from .checks import check_shares, check_stored_exactly, has_current_base

_LIFETIME = 1e6
_CAUSE = Cause("background", "simulated")


def _cause_of(command):
    return Cause("command", command, command) if command else _CAUSE


@functools.cache
def _database():
    db = sqlite3.connect(":memory:", isolation_level=None, cached_statements=512)
    schema._create(db)  # noqa: SLF001
    return db


@contextlib.contextmanager
def new_host():
    """An empty workspace. One connection serves every history, to keep its prepared statements."""
    db = _database()
    db.execute("BEGIN")
    try:
        yield Host(Transaction(db))
    finally:
        db.execute("ROLLBACK")


class Host:
    """One branch. It also stands in for the store, for the real merge to publish through."""

    quota = Quota()
    apply = Store.apply

    def __init__(self, db, every_chunk=None):
        self.db = db
        self.view = View(db)
        # For the checks, which must see what collection has taken.
        self.every_chunk = {} if every_chunk is None else every_chunk
        self._supplied = {}
        self.unstored = {}  # Who wrote, or brought out, each word that no commit has yet had.

    def on(self, branch):
        return Host(self.db.on(branch), self.every_chunk)

    def tree(self, revision=HEAD, top=WORKSPACE):
        view = View(self.db, revision)
        found = [(b"", view.node(top))]
        for path, node in found:
            if node.kind is Kind.DIRECTORY:
                found += [(path + b"/" + name, child) for name, child in view.listing(node.id)]
        return found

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

    def edit(self, work, *, confined=True):
        edit = Edit(self.view, read_head(self.db).next_id)
        edit.confined = confined
        work(edit)
        changed = list(edit.changed_nodes())
        publish(self.db, edit, _CAUSE, self._supplied)
        self._supplied = {}
        return changed

    def collect(self, *, wholly):
        """Keep nothing but what leases and snapshots need."""
        collect.Pass(self.db.branch, self.revision, 0).step(self.db, math.inf if wholly else 0)

    def expire(self, incarnation):
        self.db.execute("UPDATE leases SET expires_ns = 0 WHERE incarnation = ?", (incarnation,))
        leases.release_expired(self.db)

    def back_up(self):
        self.db.execute("SAVEPOINT backup")

    def go_back_to_backup(self):
        self.db.execute("ROLLBACK TO backup")


class Stream:
    """The host's end of one connection: it performs the real syncer's actions."""

    def __init__(self, host, connection, welcome, folders=(WORKSPACE,)):
        self.connection = connection
        self.rejecting = False
        self.uncontested = None  # The sequence of a commit that is not stale, and its revision.
        self._host = host
        self._syncer = Syncer(Quota(), limits.MIN_FRAME_SIZE, _cause_of, list(folders))
        self._commit = None  # The one that is being handled, with its changes.
        self._answering = None
        for _ in self._drive(self._syncer.open(welcome, _LIFETIME)):
            pass
        self.resume = codec.decode_from_host(connection.to_daemon.popleft())

    @property
    def has_work(self):
        return bool(self._answering or self.connection.to_host)

    def push(self):
        actions, self._answering = self._answering, None
        next(actions or self._drive(self._syncer.push()), None)

    def handle_next(self):
        if self._answering:
            self.push()
        if not self.connection.to_host:
            return
        syncer, frame = self._syncer, self.connection.to_host.popleft()
        message = codec.decode_from_daemon(frame)
        self._commit = (message, syncer.proposed) if isinstance(message, m.Commit) else None
        floor = syncer.lease.floor
        if isinstance(message, m.Synced):
            syncer.raise_floor(message.outcome.floor)
        elif next(actions := self._drive(syncer.receive(message, len(frame))), False):
            self._answering = actions
        if syncer.lease.floor != floor:  # At the earliest moment that the store might write it.
            leases.renew(self._host.db, syncer.lease.id, _LIFETIME, syncer.lease.floor)

    def _drive(self, actions):
        """Pauses between storing a commit and answering it, where other writers may get in."""
        try:
            action = next(actions)
            while True:
                if isinstance(action, Send):
                    self.connection.send_to_daemon(action.message)
                    action = actions.send(None)
                elif isinstance(action, Compute):
                    action = actions.send(action.work())
                elif not (self._commit and isinstance(action, Write) and action.durable):
                    action = actions.send(action.work(self._host.db))
                elif self.rejecting:
                    self.rejecting = False
                    action = actions.throw(StoreError("the disk is full"))
                else:
                    action = actions.send(self._store(action.work, *self._commit))
                    yield True
        except StopIteration:
            pass
        except SupersededError:
            self.connection.drop()
            self.connection.to_host.clear()

    def _store(self, work, commit, proposed):
        revision = self._host.revision
        fresh = self.uncontested == (commit.sequence, revision) and all(
            has_current_base(self._host, change) for change in proposed.nodes
        )
        ack = work(self._host.db)
        check_shares(self._host, revision)
        if fresh:
            check_stored_exactly(self._host, proposed, revision)
        return ack
