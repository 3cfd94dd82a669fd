"""The host's side of sync on one connection, as a state machine with no I/O.

Each event is a method that yields actions. A driver performs each action and resumes the method
with its result, or throws in what it raised. It takes one event to its end before the next.
stream.py is the driver for asyncio and the real store, and the simulation is the other.

    Event              The syncer
    open               Takes up the replica's lease, and says whether the replica may resume.
    push, List         Sends what has changed, with any listing that was asked for.
    Offer, Chunks      Gathers a commit's content. A large commit's is staged in the store.
    Proposal, Claim    Gathers a commit's changes, and who made them.
    Commit             Stores what was gathered and answers, or rejects it. Then it gathers anew.
    Trail              Keeps it, to offer to the next daemon.

A daemon sends a whole commit without waiting. So if something fails on the way, as on a full disk,
the syncer notes why, ignores the rest of the content, and rejects the commit when it ends.
"""

import contextlib
from collections.abc import Callable, Generator, Iterable
from typing import Any, NamedTuple, TypeAlias, TypeVar

from msgspec.structs import replace

from computer_protocol import limits
from computer_protocol import messages as m
from computer_protocol.chunking import Chunk, expand
from computer_protocol.errors import ProtocolError
from computer_protocol.tree import NodeId, Revision

from .._common.errors import StoreError
from .._common.tracing import span
from .._store import chunks, trail
from .._store.publish import Cause
from .._store.store import Lease, Quota
from .._store.view import Transaction
from .feed import Feed
from .ledger import Ledger, Proposed
from .shares import BETWEEN_COMMANDS, Claimed

_HELD_BYTES = 4 * limits.MIB  # Of chunks in memory. More are staged in the store.
_CHUNK_OVERHEAD = 200
_CLAIM_WEIGHT = 16  # The memory that a claim or a writer takes, against a node's id.
_CHECKED_IN_LINE = 64 * limits.KIB


class Read(NamedTuple):
    work: Callable[[Transaction], object]


class Write(NamedTuple):
    work: Callable[[Transaction], object]
    durable: bool = False


class Compute(NamedTuple):
    """Work that is too slow for an event loop."""

    work: Callable[[], None]


class Send(NamedTuple):
    message: m.Message


T = TypeVar("T")
Action: TypeAlias = Read | Write | Compute | Send
Actions: TypeAlias = Generator[Action, Any, None]
Ordered: TypeAlias = m.List | m.Offer | m.Chunks | m.Proposal | m.Claim | m.Commit | m.Trail


class Syncer:
    """`cause_of` says how the log describes a running command's changes, given its id.

    `folders` are those that the daemon is to show.
    """

    lease: Lease  # These three are known once `open` has ended.
    _ledger: Ledger
    _staged: int  # The weight of the chunks that wait for a commit.

    def __init__(
        self, quota: Quota, frame_size: int, cause_of: Callable[[str], Cause], folders: list[NodeId]
    ) -> None:
        self.proposed = Proposed()
        self.is_disk_full = False  # That is why the latest commit was rejected.
        self._folders = folders
        self._quota = quota
        self._cause_of = cause_of
        self._feed = Feed(quota, frame_size, folders[0])
        files = min(quota.files, quota.bytes, limits.MAX_COMMIT_CHANGES)
        self._most_staged = 2 * quota.bytes + _CHUNK_OVERHEAD * files + _HELD_BYTES

    @property
    def revision(self) -> Revision:
        """The newest that the replica has been sent."""
        return self._feed.revision or Revision(0)

    def is_behind(self, revision: Revision) -> bool:
        return self._feed.revision is None or self._feed.revision < revision

    def raise_floor(self, floor: Revision) -> None:
        self.lease.floor = max(self.lease.floor, min(floor, self.revision))

    def open(self, welcome: m.Welcome, lifetime: float, ephemeral: Iterable[bytes] = ()) -> Actions:
        ledger = self._ledger = Ledger(welcome.incarnation, self._quota, lifetime)
        resume, lease = yield Write(lambda db: ledger.resume(db, welcome), durable=True)
        self.lease = Lease(lease.id, lease.floor, lifetime)
        # Staged chunks outlive a connection, so reconnecting must not renew the allowance for them.
        count, size = yield Read(lambda db: chunks.staged(db, lease.id))
        self._staged = size + _CHUNK_OVERHEAD * count
        if resume.continuous:
            self._feed.resume(welcome.revision, welcome.watched)
        yield Send(replace(resume, folders=self._folders, ephemeral=list(ephemeral)))

    def offer_trail(self) -> Actions:
        yield Send(m.Trail((yield Read(trail.read))))

    def push(
        self, request: m.List | None = None, answer: tuple[Proposed, m.Ack] | None = None
    ) -> Actions:
        messages = yield Read(lambda db: self._feed.read(db, request=request, answer=answer))
        self._ledger.allow(self._feed.room)
        for message in messages:
            yield Send(message)

    def receive(self, message: Ordered, size: int) -> Actions:
        match message:
            case m.List():
                yield from self.push(request=message)
            case m.Offer():
                wanted = yield from self._stage(chunks.pin, message.hashes)
                yield Send(m.Wanted(wanted or []))
            case m.Chunks():
                yield from self._add_chunks(message.chunks)
            case m.Proposal() | m.Claim():
                self._add_changes(message, size)
            case m.Commit():
                yield from self._commit(message)
            case m.Trail():
                with contextlib.suppress(StoreError):
                    yield Write(lambda db: trail.write(db, message.nodes))

    def discard_staged(self) -> Actions:
        """Let go of the chunks of a commit that will not be stored."""
        with contextlib.suppress(StoreError):
            yield Write(lambda db: chunks.unpin(db, self.lease.id))
            self._staged = 0

    def _stage(
        self, work: Callable[[Transaction, int, list[T]], object], items: list[T]
    ) -> Generator[Action, Any, Any]:
        if not self.proposed.failure:
            try:
                return (yield Write(lambda db: work(db, self._ledger.lease(db).id, items)))
            except StoreError as error:
                self.proposed.fail(error)
        return None

    def _add_chunks(self, received: list[Chunk]) -> Actions:
        proposed, size = self.proposed, sum(chunk.size for chunk in received)
        if size > limits.MAX_FRAME_CONTENT:
            raise ProtocolError(
                f"one frame's chunks expand to {size} bytes, "
                f"which is over the limit, {limits.MAX_FRAME_CONTENT}"
            )
        self._staged += (weight := size + _CHUNK_OVERHEAD * len(received))
        if self._staged > self._most_staged:
            proposed.failure = "the commit's content is far over the workspace's quota"
        if proposed.failure:
            return
        if weight <= _CHECKED_IN_LINE:
            _verify(received)
        else:
            yield Compute(lambda: _verify(received))
        proposed.chunks.update((chunk.hash, chunk) for chunk in received)
        proposed.chunk_bytes += sum(len(chunk.data) + _CHUNK_OVERHEAD for chunk in received)
        if proposed.chunk_bytes >= _HELD_BYTES:
            batch, proposed.chunks, proposed.chunk_bytes = list(proposed.chunks.values()), {}, 0
            yield from self._stage(chunks.stage, batch)

    def _add_changes(self, message: m.Proposal | m.Claim, size: int) -> None:
        proposed = self.proposed
        if isinstance(message, m.Claim):
            proposed.claims.append(message)
            proposed.claim_items += _CLAIM_WEIGHT * (1 + len(message.writers)) + len(message.nodes)
        else:
            proposed.nodes += message.nodes
            proposed.entries += message.entries
        proposed.change_bytes += size
        if (
            proposed.change_bytes > limits.MAX_COMMIT_BYTES
            or len(proposed.nodes) + len(proposed.entries) > limits.MAX_COMMIT_CHANGES
            or proposed.claim_items > 2 * limits.MAX_COMMIT_CHANGES
        ):
            raise ProtocolError(
                f"a commit may hold {limits.MAX_COMMIT_CHANGES} changes "
                f"in {limits.MAX_COMMIT_BYTES} bytes, and no more"
            )

    def _commit(self, commit: m.Commit) -> Actions:
        proposed, self.proposed = self.proposed, Proposed()
        claims = [
            Claimed(tuple(map(self._step_of, claim.writers)) or (BETWEEN_COMMANDS,), claim.nodes)
            for claim in proposed.claims
        ]
        self._feed.forget(commit.forgotten)
        ack = self._ledger.answered(commit.sequence)
        if not (ack or proposed.failure):
            try:
                with span("computer.commit", {"computer.changed_nodes": len(proposed.nodes)}):
                    ack = yield Write(
                        lambda db: self._ledger.store(db, commit, proposed, claims), durable=True
                    )
            except (StoreError, OSError) as error:
                proposed.fail(error)
            else:
                self._staged = 0
                self.raise_floor(commit.floor)
        self.is_disk_full = not ack and proposed.is_disk_full
        if ack:
            yield from self.push(answer=(proposed, ack))
        else:
            yield from self.discard_staged()  # It may be what fills the disk.
            yield Send(m.Rejection(commit.sequence, proposed.failure[: limits.MAX_TEXT]))

    def _step_of(self, writer: m.Writer) -> Cause:
        """All that a command's processes change after it has ended is one more step."""
        if writer.call:
            agent, slash, _ = writer.id.partition("/")
            if slash and self._cause_of(agent).step:
                return Cause(writer.call, writer.title, writer.id)
        cause = self._cause_of(writer.id)
        if writer.id and cause.step is None:
            return Cause("background", writer.title, f"{writer.id}/after")
        return cause


def _verify(received: list[Chunk]) -> None:
    for chunk in received:
        expand(chunk)
