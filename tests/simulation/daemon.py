"""A daemon: the real replica and syncer, whose actions are performed when a history says.

A `lazy` one syncs as FUSE does, and any other as the shim does.
"""

import math
import tempfile

from msgspec.structs import replace

from computer_host._store import chunks
from computer_protocol import codec, limits
from computer_protocol import messages as m
from computer_protocol.chunking import compress, expand
from computerd.fuse.inodes import Inode, Inodes
from computerd.replica.cache import Cache
from computerd.replica.life import Life
from computerd.replica.replica import Replica
from computerd.replica.syncer import (
    Capture,
    Captured,
    Change,
    ConnectionLostError,
    Seal,
    Send,
    Syncer,
    Wait,
)
from computerd.replica.tree import Tree

from .host import Stream
from .network import Connection

_FRAME_SIZE = limits.MIN_FRAME_SIZE * 2


def finish(coroutine):
    """Run a coroutine that has nothing to wait for."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value
    raise AssertionError("it waited")


class Daemon:
    def __init__(self, host, incarnation, *, lazy, ephemeral=()):
        self.ephemeral = list(ephemeral)
        self.host, self.incarnation, self.lazy = host, incarnation, lazy
        self.tree = Tree(Inode, lambda: self.syncer.commit_soon())
        self.inodes = Inodes(self.tree)
        self.replica = Replica(self.tree, self.inodes)
        self.syncer = Syncer(self.replica, lazy, lambda: self._now)
        self.cache = Cache(tempfile.gettempdir(), limits.MIB)
        self.stream = None
        self.older_streams = []
        self.has_lease = False
        self.unsaved_words, self.sent_words = set(), set()
        self.orphans = set()  # Open when continuity was lost, so no lease holds their content.
        self.met_ephemeral = set()  # Directories that are, or were, near an ephemeral path.
        self.slow = False  # Whether the next round's work on the disk lets other things happen.
        self._now = 0.0
        self._uncontested_at = None  # The revision under the last commit, if it can meet no other.
        self._task = self._drive()

    @property
    def connected(self):
        return bool(self.stream and self.stream.connection.up)

    @property
    def busy(self):
        return self.syncer.in_round

    def connect(self):
        if self.connected:
            return
        if self.stream and self.stream.connection.to_host:
            self.older_streams.append(self.stream)
        syncer = self.syncer
        standing = *syncer.position, syncer.watched()
        welcome = m.Welcome(3, self.incarnation, "fuse", "/workspace", *standing)
        self.stream = Stream(self.host, Connection(syncer.disconnect), welcome)
        if not self.stream.resume.continuous:
            assert not (self.has_lease and syncer.has_joined), "continuity was lost for no reason"
        syncer.connect(replace(self.stream.resume, ephemeral=self.ephemeral), _FRAME_SIZE)
        self.has_lease = True

    def disconnect(self):
        if self.stream:
            self.stream.connection.drop()

    def receive_next(self):
        """Take frames up to the end of one update or rejection."""
        while self.connected and self.stream.connection.to_daemon:
            message = codec.decode_from_host(self.stream.connection.to_daemon.popleft())
            if isinstance(message, m.Chunks):
                for chunk in message.chunks:
                    expand(chunk)
                continue
            if isinstance(message, m.Advance) and message.ack:
                self.sent_words = set()
            self.syncer.receive(message)
            if not isinstance(message, m.Changes | m.Partial):
                return

    def ask_for(self, directories, extra, likely=(), name=None):
        """With a name, every directory that is not empty counts as huge."""
        for directory in directories if self.connected else ():
            fields = [directory], list(likely), extra, 0
            asked = m.Lookup(*fields, name, 0) if name else m.List(*fields)
            for request in self.syncer.ask_for(asked):
                self.stream.connection.send_to_host(request)

    def report_floor(self):
        """What a barrier says when there is nothing to commit."""
        if self.connected and not self.busy:
            self.replica.sweep()
            outcome = m.Outcome(self.replica.floor(), [], "")
            self.stream.connection.send_to_host(m.Synced(0, outcome))

    def run(self, reason="flush"):
        """Let the syncer go on to its next wait. If it is idle, it is first given a reason."""
        syncer = self.syncer
        if self.connected and not self.busy:
            if reason in ("flush", "command"):
                syncer.request(flush=reason == "flush")
            elif reason == "timer" and syncer.due < math.inf:
                self._now = max(self._now, syncer.due)
        next(self._task)

    def _drive(self):
        action = next(actions := self.syncer.run())
        while True:
            try:
                action = actions.send((yield from self._perform(action, self.stream)))
            except ConnectionLostError as error:
                action = actions.throw(error)
            if self.replica.in_flight is None or isinstance(action, Seal):  # It was abandoned.
                self.unsaved_words |= self.sent_words
                self.sent_words = set()

    def _perform(self, action, stream):
        match action:
            case Wait():
                yield
            case Capture(thorough) if self.slow:
                self.slow = False
                yield
                self.syncer.commit_soon()
                return Captured.PART if thorough else Captured.TORN
            case Capture():
                return Captured.ALL
            case Change(work):
                if self.slow:
                    yield
                work()
                if getattr(work, "func", None) == self.replica.restart:
                    self.orphans.update(self.tree.nameless())
            case Seal(commit):
                yield from self._seal(commit, stream)
            case Send(messages):
                for message in messages:
                    if isinstance(message, m.List):  # Trees here are tiny, so ask for few extras.
                        message = m.List(message.directories, message.likely, 4, 0)
                    elif isinstance(message, m.Commit) and self._uncontested_at is not None:
                        stream.uncontested = message.sequence, self._uncontested_at
                    stream.connection.send_to_host(message)
        return None

    def _seal(self, commit, stream):
        self.sent_words, self.unsaved_words = self.unsaved_words, set()
        out_of_sight = any(node.links or node.life is Life.REMOVED for node in self.tree.nameless())
        contested = self.replica.backlog or out_of_sight
        self._uncontested_at = None if contested else self.replica.revision
        yield  # Sealing takes time, in which files change and directories are listed.
        upload = _Upload(self, stream.connection)
        for node, frozen in commit.frozen.items():
            commit.fill(node, finish(frozen.seal(upload)))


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
            raise ConnectionLostError
        found = filter(None, (chunks.get(self._host.db, each) for each in hashes))
        return self.cache.add({chunk.hash: expand(chunk) for chunk in found})
