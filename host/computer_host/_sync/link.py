"""One connection to a daemon: the handshake, and sorting what arrives.

Theory of operation. One task reads every frame. What is about a command goes to the `Listener`, an
answer goes to whoever asked, and the rest is sync, which is queued for the `Stream`. The reader
waits only for room in that queue, and that is what slows a daemon that sends faster than we store.

A link is never mended. When any of its tasks fails, all stop and every waiter gets LinkDownError.
The session then makes a new one.
"""

import asyncio
import contextlib
from collections.abc import Callable
from itertools import count
from typing import Any, Protocol, TypeAlias

from computer_protocol import codec, limits
from computer_protocol import messages as m
from computer_protocol.errors import ProtocolError
from computer_protocol.handshake import MISMATCH, REBUILD, VERSIONS, choose_version
from computer_protocol.tree import NodeId, Revision

from .._common.errors import BackendError, LinkDownError
from .._common.tasks import running
from .._store.publish import Cause
from .._store.store import Lease, Store
from .stream import Stream

AboutCommand: TypeAlias = m.Started | m.Failed | m.Output | m.Credit | m.Exited

_MESSAGES_PER_YIELD = 256
_SILENT_PINGS = 4
_CLOSE_WAIT = 2.0


class Transport(Protocol):
    """A WebSocket. `send` and `recv` raise an OSError once it is closed."""

    async def send(self, frame: bytes) -> None: ...
    async def recv(self) -> bytes | str: ...
    async def close(self) -> None: ...


class Listener(Protocol):
    """Whoever keeps track of the daemon's commands."""

    def hear(self, message: AboutCommand) -> None: ...
    def accept(self, asked: m.Opened | m.Resolve) -> None: ...
    async def mark(self, prompt: m.Prompted) -> None: ...
    def cause_of(self, command: str) -> Cause: ...


class Link:
    welcome: m.Welcome

    def __init__(
        self,
        transport: Transport,
        store: Store,
        listener: Listener,
        frame_size: int,
        folders: list[NodeId],
        ephemeral: list[bytes],
    ) -> None:
        self._stream = Stream(store, folders, frame_size, self.send, listener.cause_of)
        self._ephemeral = ephemeral
        self._transport = transport
        self._store = store
        self._listener = listener
        self._frame_size = frame_size
        self._numbers = count(1)
        self._waiting: dict[int, asyncio.Future[Any]] = {}
        self._expected: dict[int, type] = {}
        self._silent_pings = 0
        self._listening = False
        self._down = False

    @property
    def lease(self) -> Lease:
        return self._stream.syncer.lease

    @property
    def is_disk_full(self) -> bool:
        return self._stream.syncer.is_disk_full

    async def greet(self, lease_lifetime: float) -> None:
        await self.send(m.Hello(list(VERSIONS), self._store.workspace_id, self._frame_size))
        welcome, _ = await self._receive()
        if not isinstance(welcome, m.Welcome):
            raise ProtocolError(f"expected a welcome, and got {type(welcome).__name__}")
        choose_version([welcome.version])
        self.welcome = welcome
        await self._stream.drive(self._stream.syncer.open(welcome, lease_lifetime, self._ephemeral))
        if welcome.projection == "fuse":  # The shim fetches everything.
            await self._stream.drive(self._stream.syncer.offer_trail())

    async def run(self, stall_timeout: float) -> None:
        """Serve the connection until it fails, and raise why."""
        stream = self._stream
        parts = [self._read(), self._watch_for_stall(stall_timeout)]
        parts += [stream.run(), stream.push_forever(), stream.serve_fetches()]
        async with running(*parts) as tasks:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        errors = [error for task in done if (error := task.exception())]
        if breach := next((each for each in errors if isinstance(each, ProtocolError)), None):
            await stream.drive(stream.syncer.discard_staged())
        raise breach or errors[0]

    async def close(self, refusal: str = "") -> None:
        with contextlib.suppress(OSError):  # TimeoutError is one.
            async with asyncio.timeout(_CLOSE_WAIT):
                if refusal:
                    await self.send(m.Refusal(refusal[: limits.MAX_TEXT]))
        self._down = True
        for future in self._waiting.values():
            if not future.done():
                future.set_exception(LinkDownError("the connection closed"))
                future.exception()  # Its waiter may have gone.
        await self._transport.close()

    async def send(self, message: m.Message) -> None:
        try:
            await self._transport.send(codec.encode(message))
        except OSError as error:
            raise LinkDownError(str(error)) from error

    async def catch_up(self) -> Revision:
        """Send the daemon all that is stored, prove that it is alive, and return the revision."""
        number, sent = self._expect(int)
        try:
            self._stream.catch_up(sent)
            await self._ask(m.Ping, m.Pong)
            revision: Revision = await sent
            return revision
        finally:
            self._forget(number)

    async def barrier(self) -> m.Outcome:
        synced: m.Synced = await self._ask(m.Barrier, m.Synced)
        return synced.outcome

    async def survey(self) -> list[m.Running]:
        activity: m.Activity = await self._ask(m.Survey, m.Activity)
        return activity.running

    async def listening(self) -> list[m.Listening]:
        activity: m.Activity = await self._ask(lambda number: m.Survey(number, True), m.Activity)
        return activity.listening

    async def _ask(self, question: Callable[[int], m.Message], answer: type) -> Any:
        number, future = self._expect(answer)
        try:
            await self.send(question(number))
            return await future
        finally:
            self._forget(number)

    def _expect(self, answer: type) -> tuple[int, "asyncio.Future[Any]"]:
        if self._down:
            raise LinkDownError("the connection closed")
        number = next(self._numbers)
        self._waiting[number] = asyncio.get_running_loop().create_future()
        self._expected[number] = answer
        return number, self._waiting[number]

    def _forget(self, number: int) -> None:
        del self._waiting[number], self._expected[number]

    async def _receive(self) -> tuple[m.FromDaemon, int]:
        self._listening = True
        try:
            frame = await self._transport.recv()
        except OSError as error:
            raise LinkDownError(str(error)) from error
        self._listening, self._silent_pings = False, 0
        message = codec.decode_from_daemon(frame)
        if isinstance(message, m.Refusal):
            reason = message.reason
            if reason.startswith(MISMATCH):  # An older daemon has other advice.
                reason = f"{reason.partition(';')[0]}; {REBUILD}"
            raise BackendError(f"the daemon refused: {reason}")
        return message, len(frame)

    async def _read(self) -> None:
        for number in count(1):
            if not number % _MESSAGES_PER_YIELD:  # Reading frames that have arrived never yields.
                await asyncio.sleep(0)
            message, size = await self._receive()
            if isinstance(message, m.Exited | m.Synced):
                self._stream.syncer.raise_floor(message.outcome.floor)
            match message:
                case m.Started():  # A revision in the future would hide what the command does.
                    revision = min(message.revision, self._stream.syncer.revision)
                    self._listener.hear(m.Started(message.id, revision, message.input_offset))
                case m.Failed() | m.Output() | m.Credit() | m.Exited():
                    self._listener.hear(message)
                case m.Pong() | m.Synced() | m.Activity():
                    expected = self._expected.get(message.id) is type(message)
                    if expected and not self._waiting[message.id].done():
                        self._waiting[message.id].set_result(message)
                case m.Opened() | m.Resolve():
                    self._listener.accept(message)
                case m.Prompted():  # Before we read on, so that no later commit comes first.
                    await self._listener.mark(message)
                case m.Welcome() | m.Refusal():
                    raise ProtocolError("got a second welcome")
                case _:
                    await self._stream.submit(message, size)

    async def _watch_for_stall(self, timeout: float) -> None:
        """Counts pings, not seconds, so that a pause of this process is not blamed on the link."""
        while self._silent_pings <= _SILENT_PINGS:
            await asyncio.sleep(timeout / (_SILENT_PINGS + 1))
            self._silent_pings += 1
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(timeout / _SILENT_PINGS):
                    await self.send(m.Ping(0))
                # A daemon that takes what is sent is not to blame while the store holds us up.
                if not self._listening:
                    self._silent_pings = 0
        raise LinkDownError(f"the daemon was silent for {timeout:g} s")
