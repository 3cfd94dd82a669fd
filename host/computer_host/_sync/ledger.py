"""A replica's standing in the file: whether it may resume, and storing its commits once each.

Theory of operation. A connection may be cut after a commit is stored, and before its answer
arrives. The replica then sends it again, and merging it twice would undo what others did between.
So the replica's lease holds the number of its last commit and the answer to it, which are written
in the commit's own transaction. A repeat gets that answer, and changes nothing.

An old connection may also still be at work when a new one opens. So the lease names its holder,
and only the newest connection can store anything.
"""

import errno
import secrets
from dataclasses import dataclass, field
from functools import partial

import msgspec

from computer_protocol.chunking import Chunk
from computer_protocol.errors import ProtocolError
from computer_protocol.messages import Ack, Claim, Commit, Resume, Room, Welcome
from computer_protocol.tree import WORKSPACE, EntryChange, NodeChange, NodeId

from .._common.errors import ComputerError, StoreFullError
from .._files.operations import touch
from .._store import chunks, conflicts, leases
from .._store.edit import Edit
from .._store.publish import Cause, publish
from .._store.revisions import nonce_of
from .._store.store import Quota, over_quota
from .._store.view import Head, Transaction, View, read_head
from .admit import admit
from .contests import find_contests, give_way, take_back
from .merge import merge, resolve_alias
from .merge_budget import MeteredEdit
from .shares import Claimed, pooled, shares


class SupersededError(ComputerError):
    """The replica's lease has expired, or a newer connection has taken it."""


@dataclass
class Proposed:
    """The parts of a commit that have arrived so far."""

    nodes: list[NodeChange] = field(default_factory=list)
    entries: list[EntryChange] = field(default_factory=list)
    chunks: dict[bytes, Chunk] = field(default_factory=dict)  # Those that are not staged.
    claims: list[Claim] = field(default_factory=list)
    chunk_bytes: int = 0
    change_bytes: int = 0
    claim_items: int = 0
    failure: str = ""  # Why it cannot be stored.
    is_disk_full: bool = False

    def fail(self, error: Exception) -> None:
        reason = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
        self.failure = reason.encode(errors="backslashreplace").decode()
        self.is_disk_full = isinstance(error, StoreFullError)


class Ledger:
    """For one connection. The methods that take `db` run in a write transaction."""

    def __init__(self, incarnation: str, quota: Quota, lifetime: float) -> None:
        self._incarnation = incarnation
        self._quota = quota
        self._lifetime = lifetime
        self._holder = secrets.token_hex(8)
        self._allowed = Room(0, 0)
        self._last_answer: Ack | None = None

    def resume(self, db: Transaction, welcome: Welcome) -> tuple[Resume, leases.ReplicaLease]:
        lease = leases.of_replica(db, self._incarnation)
        seen = nonce_of(db, welcome.revision)
        continuous = bool(lease and lease.floor <= welcome.revision and seen == welcome.nonce)
        continuous = continuous and not self._is_overrun(db)
        head = read_head(db) if continuous or not welcome.nonce else _mark_fresh_start(db)
        if not continuous:
            leases.grant_replica(db, self._incarnation, head.revision, self._lifetime)
        # From here on, a commit still on its way from an older connection is turned away.
        leases.hand_over(db, self._incarnation, self._holder)
        lease = self.lease(db)
        leases.renew(db, lease.id, self._lifetime)
        if lease.answer:
            self._last_answer = msgspec.msgpack.decode(lease.answer, type=Ack)
        self.allow(self._quota.room(head))
        last_id = NodeId(lease.first_id + leases.ID_RANGE - 1)
        return Resume(continuous, lease.sequence, lease.first_id, last_id), lease

    def lease(self, db: Transaction) -> leases.ReplicaLease:
        lease = leases.of_replica(db, self._incarnation)
        if lease is None or lease.holder != self._holder:
            raise SupersededError("the replica's lease has ended, or passed to another connection")
        return lease

    def answered(self, sequence: int) -> Ack | None:
        """The answer to a commit that was stored before this connection, and so is a repeat."""
        answer = self._last_answer
        return answer if answer and answer.sequence == sequence else None

    def allow(self, room: Room) -> None:
        """Note room that the replica was told of. It may use it though others take it first."""
        self._allowed = Room(
            max(self._allowed.bytes, room.bytes), max(self._allowed.files, room.files)
        )

    def store(
        self, db: Transaction, commit: Commit, proposed: Proposed, claims: list[Claimed]
    ) -> Ack:
        try:
            return self._store(db, commit, proposed, claims)
        except ProtocolError as error:
            # An honest replica may name what the bound on history took from under its lease.
            # It then reconnects and starts afresh, which keeps its unsaved files.
            if self._is_overrun(db):
                raise SupersededError(f"history was collected to keep its bound: {error}") from None
            raise

    def _is_overrun(self, db: Transaction) -> bool:
        lease = leases.of_replica(db, self._incarnation)
        return lease is not None and leases.is_overrun(db, lease.floor)

    def _store(
        self, db: Transaction, commit: Commit, proposed: Proposed, claims: list[Claimed]
    ) -> Ack:
        lease = self.lease(db)
        if commit.sequence <= lease.sequence:
            raise ProtocolError(f"commit {commit.sequence} comes after commit {lease.sequence}")
        before = read_head(db)
        edit = MeteredEdit(View(db), len(proposed.nodes) + len(proposed.entries))
        granted = range(lease.first_id, lease.first_id + leases.ID_RANGE)
        admit(edit, proposed.nodes, proposed.entries, granted, leases.highest_used(db, granted))
        contests = find_contests(db, commit, proposed.nodes, proposed.entries, proposed.chunks)
        set_aside = merge(
            edit,
            proposed.nodes,
            proposed.entries,
            yielding=commit.yielding,
            earlier=partial(conflicts.version_with, db),
        )
        edit.next_id = before.next_id
        claims = pooled(claims, give_way(edit, contests, set_aside))
        # A winner may itself have been merged since, and the feed must list the one that is left.
        aliases = [(loser, resolve_alias(edit, loser)) for loser in edit.aliases]
        try:
            after = _publish_shares(db, edit, claims, proposed.chunks)
        except chunks.MissingChunkError as error:
            raise ProtocolError(str(error)) from None
        ack = Ack(commit.sequence, aliases, after.revision)
        if set_aside or contests:
            correction = Edit(View(db), after.next_id)
            for place in set_aside:
                correction.drop(correction.unlink(*place))
            take_back(correction, contests)
            after = _publish_shares(db, correction, claims, {})
        self.allow(self._quota.room(before))
        if excess := over_quota(before, after, self._allowed):
            raise OSError(errno.ENOSPC, excess)
        leases.record_answer(db, lease.id, commit.sequence, msgspec.msgpack.encode(ack))
        chunks.unpin(db, lease.id)
        self._allowed = Room(
            self._allowed.bytes - max(0, after.bytes - before.bytes),
            self._allowed.files - max(0, after.files - before.files),
        )
        return ack


def _publish_shares(
    db: Transaction, edit: Edit, claims: list[Claimed], supplied: dict[bytes, Chunk]
) -> Head:
    for share, cause in shares(db, edit, claims):
        share.next_id = edit.next_id
        head = publish(db, share, cause, supplied)
    return head


def _mark_fresh_start(db: Transaction) -> Head:
    """Publish a revision that changes nothing, for a replica that is starting afresh.

    A replica may resume if the file has its lease and the revision that it last saw. Say that this
    one saw no new revision, and the file was then restored from a backup that holds its old lease.
    It would pass both tests, and resume with the wrong ids and sequence number. No backup has this
    revision, so having seen it, the replica fails the second test there, as it should.
    """
    edit = Edit(View(db))
    touch(edit, WORKSPACE)
    return publish(db, edit, Cause("background", "a daemon lost its place, and started afresh"), {})
