"""Drives the syncer on trio, with a real connection and real files.

The syncer decides, and does no I/O. One task, `run`, performs its actions in turn, so a capture and
a change never overlap. Everyone else asks it for a round, and waits: `flush` until commands'
changes are stored, and `visible` until the host's are shown.
"""

import contextlib
import logging
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import trio

from computer_protocol import limits
from computer_protocol import messages as m
from computer_protocol.tree import NodeId, Revision

from ..peer import Bell, LinkDownError, Peer
from ..writers import Writer
from .fetch import Fetcher
from .pending import PendingCommit
from .replica import Replica
from .syncer import (
    COMMIT_DELAY,
    Action,
    Capture,
    Captured,
    Change,
    ConnectionLostError,
    Seal,
    Send,
    Streamed,
    Syncer,
    Wait,
)
from .trail import Trail
from .upload import Frozen, Upload

log = logging.getLogger("computerd")

_MAKE_WAY_WAIT = 0.25


class WorkingTree:
    """The files as commands see them. `capture` and `change` never run at the same time."""

    lazy: bool  # See Syncer.
    # Paths that differ from the host's and cannot be put right, each with the reason.
    skipped: dict[bytes, str]

    @property
    def torn(self) -> bool:
        """Whether the last capture must not be committed: the disk was never in that state."""
        return False

    @property
    def unstored(self) -> bool:
        """Whether the last capture met a local change that it could not take."""
        return False

    @property
    def could_confuse_writers(self) -> bool:
        """Whether changes that are yet to be captured could be taken for a new command's."""
        return False

    def open_files(self) -> Iterable[tuple[Writer, NodeId]]:
        """Who has which file open for writing, by its id, as of the last flush."""
        return ()

    def is_captured(self) -> bool:
        """Whether every local change is already in the replica's journal."""
        return True

    async def capture(self, thorough: bool) -> bool:
        """Bring local changes into the journal. Returns False if more should follow at once."""
        return True

    async def change(self, work: Callable[[], None]) -> None:
        """Run `work`, which applies the host's changes through the replica's surface."""
        work()

    async def shown(self) -> None:
        """Wait until commands can see all that has been applied."""


class Sync:
    def __init__(self, replica: Replica[Any], files: WorkingTree, fetcher: Fetcher) -> None:
        self.replica = replica
        self.fetcher = fetcher
        self.uplink = fetcher.uplink
        self.trail = Trail()
        self.syncer = Syncer(replica, files.lazy, trio.current_time)
        self._files = files
        self._wake = Bell()
        self._timer = trio.CancelScope()
        self._damaged: dict[bytes, str] = {}

    @property
    def has_unsaved(self) -> bool:
        tree = self.replica.tree
        return bool(tree.dirty or tree.sent) or not self._files.is_captured()

    async def find_unsaved(self) -> bool:
        """`has_unsaved`, after a closer look. No host may connect meanwhile."""
        tree = self.replica.tree
        if not self.replica.watched:  # It shows no history yet, so there is nothing to compare.
            return bool(tree.dirty or tree.sent)
        if self.syncer.in_round:
            return self.has_unsaved
        # With no inotify, `has_unsaved` is always true, and no other workspace could ever connect.
        # So we scan, and go by what that finds.
        await self._files.capture(thorough=True)
        return bool(tree.dirty or tree.sent or self._files.unstored)

    @contextlib.contextmanager
    def connection(self, resume: m.Resume, frame_size: int) -> Iterator[Peer]:
        """Sync over a new connection, for as long as the block runs."""
        self.syncer.connect(resume, frame_size)
        self.uplink.set_peer(peer := Peer(self.uplink.bell, frame_size))
        self._wake.ring()
        try:
            yield peer
        finally:
            self.syncer.disconnect()
            self.uplink.set_peer(None)
            peer.close()
            self._wake.ring()

    async def receive(self, peer: Peer, message: Streamed | m.Chunks | m.Trail | m.Wanted) -> None:
        match message:
            case m.Chunks():
                await self.fetcher.receive(peer, message)
            case m.Trail():
                self.trail.resume(peer, message.nodes)
            case m.Wanted():
                peer.answers.append(message.hashes)
            case _:
                peer.updates += isinstance(message, m.Advance)
                if isinstance(message, m.Rejection):
                    log.warning("the host could not store a commit: %s", message.reason)
                self.syncer.receive(message)
                if self.syncer.in_round or self.syncer.is_behind():
                    self._wake.ring()
        self.uplink.bell.ring()

    def soon(self, delay: float = COMMIT_DELAY) -> None:
        """Commit within `delay`, or after a rejection, at the next retry."""
        self.syncer.commit_soon(delay)
        self._timer.deadline = self.syncer.due

    async def fetch_listing(self, peer: Peer, request: m.List) -> None:
        """Wait for the next answer about the request's one directory."""
        if peer.closed:
            raise LinkDownError
        for message in self.syncer.ask_for(request):
            peer.send(message)
        [directory] = request.directories
        await peer.until(lambda: not (peer.closed or self.syncer.is_listing(directory)))

    async def flush(self) -> m.Outcome:
        """Return once all that was changed before this call is stored, or the outcome says why not.

        That is its `error` if the host rejected the commit, and otherwise its `skipped` paths.
        """
        syncer = self.syncer
        if syncer.in_round or self.has_unsaved:
            error = await self._request(flush=True)
        else:
            error = syncer.error = ""
            if syncer.lazy:
                self.replica.sweep()
        problems = self._damaged | self._files.skipped
        skipped = [
            m.Skipped(path[: limits.MAX_TEXT], reason)
            for path, reason in sorted(problems.items())[: limits.MAX_SKIPPED]
        ]
        # In a round the floor is not known. The host only ever raises it, so 0 says nothing.
        return m.Outcome(Revision(0) if syncer.in_round else self.replica.floor(), skipped, error)

    async def barrier(self) -> m.Outcome:
        """A flush whose outcome the host will be told, so that damage is reported just once."""
        self.trail.report()
        outcome = await self.flush()
        for each in outcome.skipped:
            self._damaged.pop(each.path, None)
        return outcome

    async def make_way(self) -> None:
        """A command is about to start, so credit what others have done, unless that is slow."""
        if self._files.could_confuse_writers:
            with trio.move_on_after(_MAKE_WAY_WAIT):
                await self.flush()

    async def open_files(self) -> list[tuple[Writer, NodeId]]:
        await self.flush()
        return list(self._files.open_files())

    async def visible(self) -> None:
        """Return once commands can see every update that has arrived."""
        syncer, replica = self.syncer, self.replica
        applying = syncer.in_round and not syncer.lazy
        if applying or syncer.is_behind() or replica.backlog or replica.yielding:
            await self._request(flush=False)
        await self._files.shown()

    async def run(self) -> None:
        action = next(actions := self.syncer.run())
        while True:
            try:
                result = await self._perform(action)
            except LinkDownError:
                action = actions.throw(ConnectionLostError())
            else:
                action = actions.send(result)
            self.uplink.bell.ring()  # For requests, and for writers that wait for a commit.

    async def _request(self, flush: bool) -> str:
        request = self.syncer.request(flush)
        self._wake.ring()
        await self.uplink.bell.until(lambda: request.done)
        return request.error

    async def _perform(self, action: Action) -> Captured | None:
        peer = self.uplink.peer
        match action:
            case Wait(deadline):
                with trio.CancelScope(deadline=deadline) as self._timer:
                    await self._wake.wait()
            case Capture(thorough):
                complete = await self._files.capture(thorough)
                if self._files.torn:
                    return Captured.TORN
                return Captured.ALL if complete else Captured.PART
            case Change(work):
                await self._files.change(work)
            case Seal(commit):
                assert peer
                await self._seal(peer, commit)
            case Send(messages):
                assert peer
                for message in messages:
                    await peer.drain()
                    peer.send(message)
        return None

    async def _seal(self, peer: Peer, commit: PendingCommit[Any]) -> None:
        upload = Upload(peer, self.fetcher)
        frozen: Frozen
        for node, frozen in commit.frozen.items():
            commit.fill(node, await frozen.seal(upload))
            if upload.met_damage:
                upload.met_damage = False
                reason = "the host has lost part of the version that this was written over"
                path = node.path()[: limits.MAX_TEXT]
                self._damaged[path] = f"{reason}; that part now reads as zeros"
        await upload.finish()
