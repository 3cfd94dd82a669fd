"""The daemon's real sessions and sync loop, on a socket whose far end is the test."""

import contextlib
import math
import stat
from types import SimpleNamespace

import trio
import trio.testing
from websockets.exceptions import ConnectionClosed

from computer_protocol import codec, limits
from computer_protocol import messages as m
from computer_protocol.handshake import VERSIONS
from computer_protocol.tree import WORKSPACE
from computerd.fuse.inodes import Inode, Inodes
from computerd.fuse.misses import Misses
from computerd.fuse.prefetch import Prefetcher
from computerd.fuse.rules import Rules
from computerd.peer import Uplink
from computerd.replica.cache import Cache
from computerd.replica.fetch import Fetcher
from computerd.replica.replica import Replica
from computerd.replica.sync import Sync, WorkingTree
from computerd.replica.tree import Tree
from computerd.session import Sessions

MISS_TIMEOUT = 30
ROOM = m.Room(limits.GIB, 10**6)


class Files(WorkingTree):
    """As under FUSE, with no kernel to tell."""

    lazy = True

    def __init__(self):
        self.skipped = {}

    async def change(self, work):
        work()

    async def shown(self):
        pass


class Host:
    """One connection. It has no buffer, so a host that does not read holds the daemon back."""

    def __init__(self):
        self._to_daemon, incoming = trio.open_memory_channel(math.inf)
        outgoing, self._from_daemon = trio.open_memory_channel(0)

        async def recv():
            with contextlib.suppress(trio.EndOfChannel):
                return await incoming.receive()
            raise ConnectionClosed(None, None)

        self.socket = SimpleNamespace(send=outgoing.send, recv=recv)

    def send(self, message):
        self._to_daemon.send_nowait(codec.encode(message))

    async def receive(self, kind):
        """The next message of this kind."""
        while True:
            if isinstance(got := codec.decode_from_daemon(await self._from_daemon.receive()), kind):
                return got

    def advance(self, revision, listed=(), ack=None):
        self.send(m.Advance(revision, bytes([revision]) * 8, list(listed), ROOM, ack))

    def acknowledge(self, commit):
        self.advance(commit.sequence + 1, ack=m.Ack(commit.sequence, []))

    def hang_up(self):
        self._to_daemon.close()


class Daemon:
    def __init__(self, nursery, folder):
        self.tree = Tree(Inode, lambda: self.sync.soon())
        replica, cache = Replica(self.tree, Inodes(self.tree)), Cache(str(folder), limits.MIB)
        self.sync = Sync(replica, Files(), Fetcher(Uplink(), cache))
        self.misses = Misses(self.sync, Prefetcher(self.sync), MISS_TIMEOUT)
        commands = SimpleNamespace(forget_all=lambda: None, detach_all=lambda: None)
        folders = SimpleNamespace(want=list)
        self.sessions = Sessions(self.sync, folders, commands, "fuse", "/workspace", None, None)
        self._rules, self._nursery = Rules(replica, cache), nursery
        nursery.start_soon(self.sync.run)

    async def connect(self, stored=0):
        """`stored` is the sequence number of the last commit that the host has."""
        self._nursery.start_soon(self.sessions.serve, (host := Host()).socket)
        host.send(m.Hello(list(VERSIONS), "workspace", limits.DEFAULT_FRAME_SIZE))
        resumes = bool((await host.receive(m.Welcome)).nonce)
        host.send(m.Resume(resumes, stored, 1 << 36, 1 << 37))
        if not resumes:
            host.advance(1, listed=[WORKSPACE])
        await trio.testing.wait_all_tasks_blocked()
        return host

    def mkdir(self, name):
        self._rules.create(self.tree.root, name.encode(), stat.S_IFDIR | 0o755, 0, 0)
