"""A small host. It holds the daemon to the protocol's standing rules while a check drives it."""

import asyncio
import contextlib
import os
import secrets
from collections.abc import Callable
from itertools import count
from typing import Any, TypeVar

from .. import codec, limits
from .. import messages as m
from ..chunking import compress, expand
from ..handshake import VERSIONS
from ..tree import WORKSPACE, NodeId, Revision
from .belief import Belief
from .run import Run
from .target import Target
from .tree import Proposed, Tree
from .verdict import NonconformanceError, require, same
from .wire import RefusedError, Wire

Answer = TypeVar("Answer", m.Pong, m.Synced, m.Activity)

SIGKILL = 9
_ID_RANGE = 1 << 36
_FREE_WAIT = 5.0  # For the daemon to notice that the last check's connection has gone.


class Host:
    """Serves one workspace. While `answering` is off, commits wait in `held` for the check."""

    welcome: m.Welcome
    wire: Wire

    def __init__(self, target: Target) -> None:
        self.target = target
        self.workspace = f"conformance-{secrets.token_hex(8)}"
        self.frame_size = limits.DEFAULT_FRAME_SIZE
        self.folders = [WORKSPACE]
        self.tree = Tree()
        self.heard: list[m.FromDaemon] = []
        self.stored: list[Proposed] = []
        self.held: list[Proposed] = []
        self.answering = True
        self.position = (Revision(0), b"")
        self.awaiting = "the connection"
        self._belief = Belief()
        self._has_joined = False
        self._granted = range(0)
        self._last_ack = m.Ack(0, [])
        self._proposed = Proposed()
        self._runs: dict[str, Run] = {}
        self._numbers = count(1)
        self._reader: asyncio.Task[None] | None = None
        self._updating = asyncio.Lock()
        self._changed = asyncio.Event()

    def hello(self) -> m.Hello:
        return m.Hello(list(VERSIONS), self.workspace, self.frame_size)

    async def greet(self, hello: m.Hello | None = None) -> m.Welcome:
        """Open a connection, and go as far as the Welcome."""
        self.awaiting, loop = "a Welcome", asyncio.get_running_loop()
        deadline = loop.time() + _FREE_WAIT
        while True:
            self.wire = Wire(await self.target.dial())
            await self.wire.send(hello or self.hello())
            try:
                if not isinstance(first := await self.wire.receive(), m.Welcome):
                    raise NonconformanceError(f"expected Welcome, got {type(first).__name__}")
                self.welcome = first
                return first
            except RefusedError:
                self.wire.cut()
                if loop.time() > deadline:
                    raise
            await asyncio.sleep(0.05)

    async def connect(self, *, afresh: bool = False) -> None:
        """Do the handshake. The replica goes on from where it was, unless it is new or `afresh`."""
        welcome = await self.greet()
        continuous, self._has_joined = self._has_joined and not afresh, True
        if continuous:
            self._belief.watched = set(welcome.watched)
        else:
            first = self._granted.stop or _ID_RANGE
            self._granted, self._belief = range(first, first + _ID_RANGE), Belief()
            self._last_ack = m.Ack(0, [])
        self._proposed, self.held = Proposed(), []
        ids = NodeId(self._granted[0]), NodeId(self._granted[-1])
        await self.wire.send(m.Resume(continuous, self._last_ack.sequence, *ids, self.folders))
        await self.update(listed=[] if continuous else [WORKSPACE])
        self._reader = asyncio.create_task(self._read(self.wire))
        self._reader.add_done_callback(self._notice_end)

    async def cut(self) -> None:
        if reader := self._reader:
            self._reader = None
            reader.cancel()
            await asyncio.gather(reader, return_exceptions=True)
        if hasattr(self, "wire"):
            self.wire.cut()

    def disown(self) -> None:
        """The daemon is no longer this workspace's, so there is nothing to tidy."""
        self._has_joined = False

    async def tidy(self) -> None:
        """Leave the daemon free for another workspace, however the check ended."""
        if not self._has_joined:
            return
        self.answering = True
        running = [run for run in self._runs.values() if not run.has_ended]
        if running or self.held or self._reader is None or self._reader.done():
            await self.cut()
            self._runs.clear()
            await self.connect()
        for run in running:
            await self.wire.send(m.Signal(run.id, SIGKILL))
            await self.finish(await self.attach(run.id, run.received))
        await self.barrier()

    async def until(self, condition: Callable[[], object], what: str) -> None:
        """Wait for the daemon. Raises whatever rule it breaks meanwhile."""
        assert self._reader
        self.awaiting = what
        while not condition():
            if self._reader.done():
                self._reader.result()
            self._changed.clear()
            await self._changed.wait()

    async def update(self, *, listed: list[NodeId] | None = None, ack: m.Ack | None = None) -> None:
        """Bring the replica to the tree as it now is."""
        async with self._updating:
            changes = self.changes(listed or [])
            await self.wire.send(changes, self.advance(listed or [], ack))

    def changes(self, listed: list[NodeId]) -> m.Changes:
        return self._belief.correct(self.tree, listed)

    def advance(self, listed: list[NodeId], ack: m.Ack | None) -> m.Advance:
        self.position = Revision(self.position[0] + 1), os.urandom(8)
        return m.Advance(*self.position, listed, m.Room(limits.MAX_ID, limits.MAX_ID), ack)

    async def ping(self) -> None:
        """Once this returns, the daemon has read all that was sent."""
        await self._ask(m.Ping, m.Pong)

    async def barrier(self) -> m.Outcome:
        return (await self._ask(m.Barrier, m.Synced)).outcome

    async def survey(self) -> list[m.Running]:
        return (await self._ask(m.Survey, m.Activity)).running

    async def _ask(self, question: Callable[[int], m.Message], kind: type[Answer]) -> Answer:
        await self.wire.send(question(number := next(self._numbers)))

        def answers() -> list[Answer]:
            return [each for each in self.heard if isinstance(each, kind) and each.id == number]

        await self.until(answers, f"the daemon's {kind.__name__}")
        return answers()[0]

    async def start(self, script: str = "", *, update: bool = True, **fields: Any) -> Run:
        """Start a shell script, and connect first if there is need. `fields` are Start's."""
        if self._reader is None:
            await self.connect()
        defaults: dict[str, Any] = {
            "id": secrets.token_hex(8),
            "argv": [b"sh", b"-ec", os.fsencode(script)],
            "cwd": b"",
            "env": {},
            "stdin": False,
            "terminal": None,
            "timeout": None,
            "port": 0,
        }
        start = m.Start(**defaults | fields)
        run = self._runs[start.id] = Run(start.id)
        if update:
            await self.update()
        await self.wire.send(start)
        return run

    async def attach(self, exec_id: str, offset: int) -> Run:
        run = self._runs[exec_id] = Run(exec_id, received=offset, credited=offset)
        await self.wire.send(m.Attach(exec_id, offset))
        return run

    async def finish(self, run: Run) -> Run:
        await self.until(lambda: run.has_ended, "an Exited")
        return run

    async def exited(self, run: Run) -> m.Exited:
        await self.finish(run)
        require(run.exited, f"the command failed to start: {run.failed}")
        assert run.exited
        return run.exited

    async def shell(self, script: str, **fields: Any) -> bytes:
        """The output of a script that must succeed, and be stored."""
        run = await self.start(script, **fields)
        exited = await self.exited(run)
        require(not exited.exit_code, f"`{script}` gave {exited.exit_code}: {run.stderr[:300]!r}")
        same(exited.outcome.error, "", "the outcome's error")
        return run.stdout

    async def ready(self, script: str, **fields: Any) -> Run:
        """Start a script, and wait for it to print "ready". A `read` in it waits for `go_on`."""
        await self.said(run := await self.start(script, stdin=True, **fields), b"ready\n")
        return run

    async def go_on(self, run: Run) -> None:
        """Give a script the line that it waits for, and wait for its end."""
        await self.wire.send(m.Input(run.id, 0, b"\n", True))
        await self.exited(run)

    async def said(self, run: Run, text: bytes) -> None:
        await self.until(lambda: text in run.stdout or run.has_ended, f"the output {text!r}")
        require(text in run.stdout, f"the command ended early: {run.stderr[:300]!r}")

    def store(self, proposed: Proposed) -> m.Ack:
        """Store a commit without telling the daemon."""
        assert proposed.commit
        sequence, last = proposed.commit.sequence, self._last_ack.sequence
        self._belief.forget(proposed.commit.forgotten)
        if sequence == last and self.stored:
            first = self.stored[-1]
            was_same = (first.nodes, first.entries) == (proposed.nodes, proposed.entries)
            require(was_same, f"commit {sequence} was sent again with other changes")
            return self._last_ack
        require(sequence > last, f"commit {sequence} came after commit {last}")
        aliases = self.tree.apply(proposed, self._granted)
        self._belief.hear(proposed)
        self.stored.append(proposed)
        self._last_ack = m.Ack(sequence, list(aliases.items()))
        return self._last_ack

    async def answer(self, proposed: Proposed) -> None:
        ack = self.store(proposed)
        await self.update(listed=[winner for _, winner in ack.aliases], ack=ack)

    async def _read(self, wire: Wire) -> None:
        while True:
            message = await wire.receive()
            await self._handle(message)
            if not isinstance(message, m.Output):
                self.heard.append(message)
            self._changed.set()

    def _notice_end(self, reader: "asyncio.Task[None]") -> None:
        if not reader.cancelled():
            reader.exception()  # `until` raises it, unless a newer connection has taken over.
        self._changed.set()

    async def _handle(self, message: m.FromDaemon) -> None:
        chunks = self.tree.chunks
        match message:
            case m.Started() | m.Failed() | m.Output() | m.Credit() | m.Exited():
                await self._follow(message)
            case m.List():
                await self.update(listed=list(dict.fromkeys(message.directories)))
            case m.Fetch():
                await self._serve(message.hashes)
            case m.Offer():
                await self.wire.send(m.Wanted([h for h in message.hashes if h not in chunks]))
            case m.Chunks():
                size = sum(chunk.size for chunk in message.chunks)
                require(size <= limits.MAX_FRAME_CONTENT, f"one frame's chunks hold {size} bytes")
                chunks.update((chunk.hash, expand(chunk)) for chunk in message.chunks)
            case m.Proposal():
                self._proposed.nodes += message.nodes
                self._proposed.entries += message.entries
            case m.Claim():
                self._proposed.claims.append(message)
            case m.Commit():
                require(not self.held, "a second commit came while one was in flight")
                require(message.floor <= self.position[0], "a commit's floor is in the future")
                proposed, self._proposed = self._proposed, Proposed()
                proposed.commit = message
                if self.answering:
                    await self.answer(proposed)
                else:
                    self.held.append(proposed)
            case m.Welcome():
                raise NonconformanceError("a second Welcome came")

    async def _follow(self, message: m.Started | m.Failed | m.Output | m.Credit | m.Exited) -> None:
        run = self._runs.get(message.id)
        require(run, f"{type(message).__name__} came for a command that was not asked about")
        assert run
        run.hear(message)
        if run.credits and run.received - run.credited >= limits.STREAM_WINDOW // 4:
            run.credited = run.received
            await self.wire.send(m.Credit(run.id, run.credited))

    async def _serve(self, hashes: list[bytes]) -> None:
        chunks = self.tree.chunks
        found = (compress(chunks[each], each) for each in hashes if each in chunks)
        for batch in codec.batches(found, lambda chunk: len(chunk.data), self.frame_size):
            await self.wire.send(m.Chunks(batch, []))
        if absent := [each for each in hashes if each not in chunks]:
            await self.wire.send(m.Chunks([], absent))

    async def quietly_for(self, seconds: float) -> None:
        """Give the daemon time to do something that it must not."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.until(lambda: False, "nothing")
