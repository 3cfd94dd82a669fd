"""Drives one replica's syncer on asyncio, with the real store.

A single task does all of the syncer's work, which puts listings, changes and answers in one order.
"""

import asyncio
import contextlib
from collections import deque
from collections.abc import Awaitable, Callable

from computer_protocol import limits
from computer_protocol import messages as m
from computer_protocol.tree import NodeId, Revision

from .._store import chunks
from .._store.publish import Cause
from .._store.store import Store
from .._store.view import Transaction
from .syncer import Action, Actions, Compute, Ordered, Read, Send, Syncer, Write

_QUEUED_FRAMES = 4
_QUEUED_FETCHES = 64
_PUSH_DELAY = 0.02


class Stream:
    def __init__(
        self,
        store: Store,
        folders: list[NodeId],
        frame_size: int,
        send: Callable[[m.Message], Awaitable[None]],
        cause_of: Callable[[str], Cause],
    ) -> None:
        self.syncer = Syncer(store.quota, frame_size, cause_of, folders)
        self._store = store
        self._frame_size = frame_size
        self._send = send
        self._queue: asyncio.Queue[tuple[Ordered, int] | asyncio.Future[Revision]] = asyncio.Queue()
        self._room_in_queue = asyncio.Semaphore(_QUEUED_FRAMES)
        self._fetches: asyncio.Queue[m.Fetch] = asyncio.Queue(_QUEUED_FETCHES)

    async def submit(self, message: Ordered | m.Fetch, frame_size: int) -> None:
        """Queue a daemon's message. Waiting here is what holds a fast daemon back."""
        if isinstance(message, m.Fetch):
            return await self._fetches.put(message)
        for _ in _slots(frame_size):
            await self._room_in_queue.acquire()
        return self._queue.put_nowait((message, frame_size))

    def catch_up(self, sent: "asyncio.Future[Revision]") -> None:
        """Bring the replica to the head, and then give `sent` that revision."""
        self._queue.put_nowait(sent)

    async def run(self) -> None:
        while True:
            item = await self._queue.get()
            if isinstance(item, asyncio.Future):
                await self.drive(self.syncer.push())
                if not item.done():
                    item.set_result(self.syncer.revision)
            else:
                await self.drive(self.syncer.receive(*item))
                for _ in _slots(item[1]):
                    self._room_in_queue.release()

    async def push_forever(self) -> None:
        """Send other writers' changes as they come, a short window's worth at a time."""
        newest = Revision(0)
        while True:
            if self.syncer.is_behind(newest):
                self.catch_up(sent := asyncio.get_running_loop().create_future())
                await sent
            newest = await self._store.wait_beyond(self.syncer.revision)
            await asyncio.sleep(_PUSH_DELAY)

    async def drive(self, actions: Actions) -> None:
        with contextlib.suppress(StopIteration):
            action = next(actions)
            while True:
                try:
                    result = await self._perform(action)
                except BaseException as error:  # Cancellation too, so that its spans end here.
                    action = actions.throw(error)
                else:
                    action = actions.send(result)

    async def serve_fetches(self) -> None:
        while True:
            hashes = deque((await self._fetches.get()).hashes)
            while hashes:
                await self._send(await self._next_chunks(hashes))

    async def _next_chunks(self, hashes: deque[bytes]) -> m.Chunks:
        def read(db: Transaction) -> m.Chunks:
            reply, size = m.Chunks([], []), 0
            while hashes and size < self._frame_size:
                chunk_hash = hashes.popleft()
                chunk = chunks.get(db, chunk_hash)
                if chunk and len(chunk.data) <= chunk.size <= limits.MAX_CHUNK:
                    reply.chunks.append(chunk)
                    size += len(chunk.data)
                else:
                    reply.absent.append(chunk_hash)
            return reply

        return await self._store.read(read)

    async def _perform(self, action: Action) -> object:
        match action:
            case Read(work):
                result = await self._store.read(work)
                self._store.announce(self.syncer.revision)  # It may have read a newer one.
                return result
            case Write(work, durable):
                return await self._store.write(work, durable=durable)
            case Compute(work):
                await asyncio.to_thread(work)
            case Send(message):
                await self._send(message)
        return None


def _slots(frame_size: int) -> range:
    """A frame far over the usual size takes more of the queue, and the largest take all of it."""
    return range(min(_QUEUED_FRAMES, 1 + frame_size // (2 * limits.DEFAULT_FRAME_SIZE)))
