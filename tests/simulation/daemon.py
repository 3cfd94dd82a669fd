"""A daemon: the real replica, driven as replica/sync.py drives it, with a generator for a task.

A `lazy` one applies each update as it arrives, as FUSE does. Another lets updates pile up, and
lists every directory that it hears of, as the shim does.
"""

import contextlib
import tempfile
from collections import deque

from msgspec.structs import replace

from computer_host._store import chunks
from computer_protocol import codec, limits
from computer_protocol import messages as m
from computer_protocol.chunking import compress, expand
from computer_protocol.tree import Kind
from computerd.fuse.inodes import Inode, Inodes
from computerd.replica.cache import Cache
from computerd.replica.replica import Replica, Update
from computerd.replica.tree import Tree

from .host import Stream
from .network import Connection, LinkDownError


def finish(coroutine):
    """Run a coroutine that has nothing to wait for."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value
    raise AssertionError("it waited")


class Daemon:
    def __init__(self, host, incarnation, *, lazy):
        self.host, self.incarnation, self.lazy = host, incarnation, lazy
        self.tree = Tree(Inode)
        self.inodes = Inodes(self.tree)
        self.replica = Replica(self.tree, self.inodes)
        self.cache = Cache(tempfile.gettempdir(), limits.MIB)
        self.stream = None
        self.older_streams = []
        self.has_lease = False
        self.unsaved_words, self.sent_words = set(), set()
        self.orphans = set()  # Open when continuity was lost, so no lease holds their content.
        self.busy = False
        self.position = (0, b"")
        self.inbox = deque()
        self._acknowledged = 0
        self._task = iter(())

    @property
    def connected(self):
        return bool(self.stream and self.stream.connection.up)

    @property
    def is_current(self):
        return bool(self.position[1]) and not self.inbox

    def connect(self):
        if self.connected:
            return
        if self.stream and self.stream.connection.to_host:
            self.older_streams.append(self.stream)
        arriving = (item.advance.listed for item in self.inbox if isinstance(item, Update))
        watched = list(self.replica.watched.union(*arriving))
        welcome = m.Welcome(1, self.incarnation, "fuse", "/workspace", *self.position, watched)
        self.stream = Stream(self.host, Connection(), welcome)
        self._changes, self._asked, self._rejected = [], set(), False
        if not self.stream.resume.continuous:
            assert not (self.has_lease and self.position[1]), "continuity was lost for no reason"
            self.inbox.append(self.stream.resume)
            self.position = (0, b"")
        self.has_lease = True

    def disconnect(self):
        if self.stream:
            self.stream.connection.cut()

    def receive_next(self):
        """Take frames up to the end of one update or rejection."""
        while self.connected and self.stream.connection.to_daemon:
            match message := codec.decode_from_host(self.stream.connection.to_daemon.popleft()):
                case m.Chunks():
                    for chunk in message.chunks:
                        expand(chunk)
                case m.Changes():
                    self._changes.append(message)
                case m.Rejection():
                    self._rejected = True
                    return
                case m.Advance():
                    self._receive(Update(self._changes, message))
                    self._changes = []
                    return

    def ask_for(self, directories, extra, likely=()):
        if self.connected and (new := [each for each in directories if each not in self._asked]):
            self._asked.update(new)
            self.replica.forgotten.difference_update(new)
            self.stream.connection.send_to_host(m.List(new, list(likely), extra, 0))

    def report_floor(self):
        """What a barrier does when there is nothing to commit."""
        if self.connected and not self.busy:
            self.replica.sweep()
            outcome = m.Outcome(self.replica.floor(), [], "")
            self.stream.connection.send_to_host(m.Synced(0, outcome))

    def run(self, *, commit=True):
        """Let the sync loop go on to its next wait."""
        if not self.busy and self.connected:
            self.busy, self._task = True, self._step(self.stream, commit)
        try:
            next(self._task)
        except (StopIteration, LinkDownError):
            self.busy = False

    def _receive(self, update):
        advance = update.advance
        self._asked.difference_update(advance.listed)
        self.inbox.append(update)
        self.position = advance.revision, advance.nonce
        if advance.ack:
            self._acknowledged, self.sent_words = advance.ack.sequence, set()
        if self.lazy and self._ingest():
            self.replica.apply()

    def _step(self, stream, commit):
        replica = self.replica
        yield from self._catch_up(stream)
        if commit or replica.yielding:
            if not (yield from self._commit(stream)):
                return
            replica.yielding = False
            yield from self._catch_up(stream, always=bool(replica.backlog or self.tree.loose))

    def _catch_up(self, stream, always=False):
        yield from _until(stream, lambda: self.position[1])
        for _ in range(sum(isinstance(item, m.Resume) for item in self.inbox)):
            self._ingest()
            self.replica.restart(self.inbox.popleft())
            self.orphans |= self.tree.loose.keys()
        pending = self._ingest() or always
        while (unlisted := self.unlisted()) or pending:
            if not unlisted:
                self.replica.apply()
                pending = False
                continue
            if not stream.connection.up:
                raise LinkDownError
            self.ask_for(unlisted[:1], 4, unlisted[1:])
            yield from _until(stream, lambda: unlisted[0] not in self._asked)
            pending = self._ingest()

    def unlisted(self):
        if self.lazy:
            return []
        backlog = self.replica.backlog
        return [
            key
            for key, state in backlog.states.items()
            if state and state.kind is Kind.DIRECTORY
            if key not in self.tree.nodes and key not in backlog.listed
        ]

    def _ingest(self):
        moved = False
        while self.inbox and isinstance(self.inbox[0], Update):
            self.replica.ingest(self.inbox.popleft())
            moved = True
        return moved

    def _commit(self, stream):
        """Returns whether all that was dirty is stored."""
        begun = self.replica.cut("")
        self.sent_words, self.unsaved_words = self.unsaved_words, set()
        if begun is None:
            self.sent_words = set()
            return True
        cut, commit = begun
        self._acknowledged = -1
        out_of_sight = any(node.links or node.gone for node in self.tree.loose)
        if not (self.replica.backlog or out_of_sight):
            stream.uncontested = commit.sequence, self.replica.revision
        try:
            yield  # Sealing takes time, in which files change and directories are listed.
            upload = _Upload(self, stream.connection)
            for node, frozen in cut.frozen.items():
                cut.fill(node, finish(frozen.seal(upload)))
        except LinkDownError:
            self._abandon()
            raise
        while True:
            with contextlib.suppress(LinkDownError):
                return (yield from self._propose(stream, cut, commit))
            if self._acknowledged == commit.sequence:
                raise LinkDownError
            while not self.connected:
                yield
            stream = self.stream
            if not (stream.resume.continuous and stream.resume.sequence == commit.sequence):
                self._abandon()
                raise LinkDownError
            commit = replace(commit, forgotten=[])

    def _propose(self, stream, cut, commit):
        for message in (*cut.proposals(limits.MIN_FRAME_SIZE * 2), commit):
            stream.connection.send_to_host(message)
        self._rejected = False
        yield from _until(stream, lambda: self._acknowledged == commit.sequence or self._rejected)
        if self._acknowledged != commit.sequence:
            self._abandon()
        return self._acknowledged == commit.sequence

    def _abandon(self):
        self.replica.abandon()
        self.unsaved_words |= self.sent_words
        self.sent_words = set()


class _Upload:
    def __init__(self, daemon, connection):
        self.cache = daemon.cache
        self._host, self._connection = daemon.host, connection

    async def add(self, chunk_hash, data):
        self._host.every_chunk[chunk_hash] = data
        self._connection.send_to_host(m.Chunks([compress(data, chunk_hash)], []))

    async def base_chunks(self, hashes):
        """Asks the host every time, as a daemon whose cache has been evicted must."""
        if not self._connection.up:
            raise LinkDownError
        found = filter(None, (chunks.get(self._host.db, each) for each in hashes))
        return self.cache.add({chunk.hash: expand(chunk) for chunk in found})


def _until(stream, condition):
    while not condition():
        if not stream.connection.up:
            raise LinkDownError
        yield
