"""A mock daemon that sends the real host whatever a test likes."""

import asyncio
import contextlib
import itertools
import tempfile

from websockets.asyncio.server import unix_serve
from websockets.exceptions import ConnectionClosed

from computer_protocol import codec
from computer_protocol import messages as m
from computer_protocol.chunking import compress, hash_of
from computer_protocol.content import pack
from computer_protocol.tree import NEW, EntryChange, Kind, NodeChange

SECRET = "a-secret-for-tests"


def chunk(data):
    return compress(data, hash_of(data))


def extents(data):
    return pack([(hash_of(data), len(data))])


def node(node_id, kind=Kind.FILE, content=b"", changed=NEW, base=b""):
    links = 2 if kind is Kind.DIRECTORY else 1
    return NodeChange(node_id, kind, changed, base, 0o644, 0, content, links)


def folder(node_id):
    return node(node_id, Kind.DIRECTORY)


def entry(parent, name, new, old=0):
    return EntryChange(parent, name, old, new)


class Peer:
    """One connection. It answers pings, and runs each command as one that does nothing."""

    def __init__(self, socket, position):
        self.socket = socket
        self.position = position
        self.heard = asyncio.Queue()
        self.refusal = None
        self.runs_commands = True
        self.ended = asyncio.Event()

    async def serve(self, on_ready):
        with contextlib.suppress(ConnectionClosed):
            await self.socket.recv()
            await self.send(m.Welcome(3, "mock", "mock", "/workspace", *self.position, []))
            self.resume = codec.decode_from_host(await self.socket.recv())
            self.ids = itertools.count(self.resume.first_id)
            self.sequences = itertools.count(self.resume.sequence + 1)
            on_ready(self)
            async for frame in self.socket:
                await self._hear(codec.decode_from_host(frame))
        self.ended.set()
        self.heard.put_nowait(None)

    async def _hear(self, message):
        outcome = m.Outcome(0, [], "")
        match message:
            case m.Ping():
                await self.send(m.Pong(message.id))
            case m.Barrier():
                await self.send(m.Synced(message.id, outcome))
            case m.Start() if self.runs_commands:
                await self.send(m.Started(message.id, 0, 0))
                await self.send(m.Exited(message.id, "completed", 0, 0, outcome))
            case m.Refusal():
                self.refusal = message.reason
            case m.Advance() if not message.ack:
                self.position = message.revision, message.nonce
            case m.Advance() | m.Rejection() | m.Start():
                self.heard.put_nowait(message)

    async def send(self, *messages):
        """Send messages or raw frames, for as long as the host listens."""
        with contextlib.suppress(ConnectionClosed):
            for each in messages:
                await self.socket.send(codec.encode(each) if isinstance(each, m.Message) else each)

    async def commit(self, nodes=(), entries=(), chunks=()):
        """Returns the host's answer, or None if it hung up."""
        await self.send(m.Chunks(list(chunks), []))
        await self.send(*(m.Proposal(some, []) for some in codec.batches(nodes, lambda _: 0, 1)))
        await self.send(*(m.Proposal([], some) for some in codec.batches(entries, lambda _: 0, 1)))
        await self.send(m.Commit(next(self.sequences), 0, False, []))
        return await self.heard.get()

    async def refused(self):
        """Why the host hung up."""
        await asyncio.wait_for(self.ended.wait(), 60)
        return self.refusal


class Hostile:
    """Use with `async with`. `peers` gives each connection once its handshake is done."""

    async def __aenter__(self):
        self._folder = tempfile.TemporaryDirectory(prefix="mock-")
        self.url = f"unix:{self._folder.name}/socket"
        self.peers = asyncio.Queue()
        self._last = None
        self._server = await unix_serve(
            self._serve, self.url[5:], compression=None, max_size=None, close_timeout=0.1
        )
        return self

    async def __aexit__(self, *exception):
        self._server.close()
        await self._server.wait_closed()
        self._folder.cleanup()

    async def _serve(self, socket):
        self._last = Peer(socket, self._last.position if self._last else (0, b""))
        await self._last.serve(self.peers.put_nowait)
