"""One connection's ordered work: staging chunks, storing commits, and sending updates.

A single task does all of it, which is what puts listings, changes and answers in one order.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import TypeAlias

from computer_protocol import limits
from computer_protocol.chunking import Chunk, expand
from computer_protocol.errors import ProtocolError
from computer_protocol.messages import (
    Ack,
    Chunks,
    Commit,
    List,
    Message,
    Offer,
    Proposal,
    Rejection,
    Wanted,
)

from .._common.errors import StoreError
from .._common.tracing import span
from .._store import chunks
from .._store.publish import Cause
from .._store.store import Lease, Store
from .._store.view import Transaction
from .feed import Feed
from .ledger import Ledger, Proposed

Ordered: TypeAlias = List | Offer | Chunks | Proposal | Commit

_QUEUED_FRAMES = 4
_HELD_BYTES = 4 * limits.MIB
_CHUNK_OVERHEAD = 200
_CHECKED_ON_LOOP = 64 * limits.KIB
_PUSH_DELAY = 0.02


class Stream:
    _trouble: str  # Why the commit under way cannot be stored.
    _held: int
    _proposal_bytes: int

    def __init__(
        self,
        store: Store,
        lease: Lease,
        ledger: Ledger,
        feed: Feed,
        send: Callable[[Message], Awaitable[None]],
        cause_of: Callable[[str], Cause],
    ) -> None:
        self._store = store
        self._lease = lease
        self._ledger = ledger
        self._feed = feed
        self._send = send
        self._cause_of = cause_of
        self._queue: asyncio.Queue[tuple[Ordered, int] | asyncio.Future[int]] = asyncio.Queue()
        self._room_in_queue = asyncio.Semaphore(_QUEUED_FRAMES)
        self._staged = 0  # The weight of the chunks that wait for a commit.
        files = min(store.quota.files, store.quota.bytes, limits.MAX_COMMIT_CHANGES)
        self._most_staged = 2 * store.quota.bytes + _CHUNK_OVERHEAD * files + _HELD_BYTES
        self._begin_commit()

    async def submit(self, message: Ordered, frame_size: int) -> None:
        """Queue a daemon's message. Waiting here is what holds a fast daemon back."""
        for _ in _slots(frame_size):
            await self._room_in_queue.acquire()
        self._queue.put_nowait((message, frame_size))

    def catch_up(self, sent: "asyncio.Future[int]") -> None:
        """Bring the replica to the head, and then give `sent` that revision."""
        self._queue.put_nowait(sent)

    @property
    def revision(self) -> int:
        """The newest that the replica has been sent."""
        return self._feed.revision or 0

    def raise_floor(self, floor: int) -> None:
        self._lease.floor = max(self._lease.floor, min(floor, self.revision))

    async def discard_staged(self) -> None:
        """Let go of the chunks of a commit that will not be stored."""
        with contextlib.suppress(StoreError):
            await self._store.write(lambda db: chunks.unpin(db, self._lease.id), durable=False)
            self._staged = 0

    async def run(self) -> None:
        # An upload survives a cut, so reconnecting must not renew the allowance for it.
        self._staged = await self._store.read(self._weigh_staged)
        while True:
            item = await self._queue.get()
            if isinstance(item, asyncio.Future):
                revision = await self._update()
                if not item.done():
                    item.set_result(revision)
            else:
                await self._handle(*item)
                for _ in _slots(item[1]):
                    self._room_in_queue.release()

    async def push_forever(self) -> None:
        """Send other writers' changes as they come, a short window's worth at a time."""
        newest = 0
        while True:
            if self._feed.revision is None or self._feed.revision < newest:
                sent = asyncio.get_running_loop().create_future()
                self.catch_up(sent)
                await sent
            newest = await self._store.wait_beyond(self.revision)
            await asyncio.sleep(_PUSH_DELAY)

    async def _handle(self, message: Ordered, frame_size: int) -> None:
        match message:
            case List():
                await self._update(request=message)
            case Offer():
                await self._send(Wanted(await self._pin(message.hashes)))
            case Chunks():
                await self._receive(message.chunks)
            case Proposal():
                self._propose(message, frame_size)
            case Commit():
                await self._commit(message)

    async def _update(
        self, request: List | None = None, answer: tuple[Proposed, Ack] | None = None
    ) -> int:
        feed = self._feed
        messages = await self._store.read(lambda db: feed.read(db, request=request, answer=answer))
        assert feed.revision is not None
        self._store.announce(feed.revision)
        self._ledger.allow(feed.room)
        for message in messages:
            await self._send(message)
        return feed.revision

    async def _pin(self, hashes: list[bytes]) -> list[bytes]:
        if not self._trouble:
            try:
                return await self._store.write(
                    lambda db: chunks.pin(db, self._ledger.lease(db).id, hashes), durable=False
                )
            except StoreError as error:
                self._trouble = _reason(error)
        return []

    async def _receive(self, received: list[Chunk]) -> None:
        size = sum(chunk.size for chunk in received)
        if size > limits.MAX_FRAME_CONTENT:
            raise ProtocolError(
                f"one frame's chunks expand to {size} bytes, "
                f"which is over the limit, {limits.MAX_FRAME_CONTENT}"
            )
        self._staged += size + _CHUNK_OVERHEAD * len(received)
        if self._staged > self._most_staged:
            self._trouble = "the commit's content is far over the workspace's quota"
        if self._trouble:
            return
        if size + _CHUNK_OVERHEAD * len(received) <= _CHECKED_ON_LOOP:
            _verify(received)
        else:
            await asyncio.to_thread(_verify, received)
        self._proposed.chunks.update((chunk.hash, chunk) for chunk in received)
        self._held += sum(len(chunk.data) + _CHUNK_OVERHEAD for chunk in received)
        if self._held >= _HELD_BYTES:
            batch, self._proposed.chunks, self._held = list(self._proposed.chunks.values()), {}, 0
            try:
                await self._store.write(
                    lambda db: chunks.stage(db, self._ledger.lease(db).id, batch), durable=False
                )
            except StoreError as error:
                self._trouble = _reason(error)

    def _propose(self, proposal: Proposal, frame_size: int) -> None:
        proposed = self._proposed
        proposed.nodes += proposal.nodes
        proposed.entries += proposal.entries
        self._proposal_bytes += frame_size
        if (
            self._proposal_bytes > limits.MAX_COMMIT_BYTES
            or len(proposed.nodes) + len(proposed.entries) > limits.MAX_COMMIT_CHANGES
        ):
            raise ProtocolError(
                f"a commit may hold {limits.MAX_COMMIT_CHANGES} changes "
                f"in {limits.MAX_COMMIT_BYTES} bytes, and no more"
            )

    async def _commit(self, commit: Commit) -> None:
        proposed, trouble, cause = self._proposed, self._trouble, self._cause_of(commit.command)
        self._begin_commit()
        self._feed.forget(commit.forgotten)
        if ack := self._ledger.answered(commit.sequence):
            await self._update(answer=(proposed, ack))
            return
        if not trouble:
            try:
                with span("computer.commit", {"computer.changed_nodes": len(proposed.nodes)}):
                    ack = await self._store.write(
                        lambda db: self._ledger.store(db, commit, proposed, cause)
                    )
            except (StoreError, OSError) as error:
                trouble = _reason(error)
            else:
                self._staged = 0
                self.raise_floor(commit.floor)
                await self._update(answer=(proposed, ack))
                return
        await self.discard_staged()  # It may be what fills the disk.
        await self._send(Rejection(commit.sequence, trouble[: limits.MAX_TEXT]))

    def _weigh_staged(self, db: Transaction) -> int:
        count, size = chunks.staged(db, self._lease.id)
        return size + _CHUNK_OVERHEAD * count

    def _begin_commit(self) -> None:
        self._proposed = Proposed()
        self._trouble = ""
        self._held = self._proposal_bytes = 0


def _slots(frame_size: int) -> range:
    """A frame far over the usual size takes more of the queue, and the largest take all of it."""
    return range(min(_QUEUED_FRAMES, 1 + frame_size // (2 * limits.DEFAULT_FRAME_SIZE)))


def _verify(received: list[Chunk]) -> None:
    for chunk in received:
        expand(chunk)


def _reason(error: Exception) -> str:
    reason = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
    return reason.encode(errors="backslashreplace").decode()
