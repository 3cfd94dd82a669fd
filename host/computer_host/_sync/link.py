"""One connection to a daemon: the handshake, and sorting what arrives."""

import asyncio
import contextlib
from collections.abc import Callable
from itertools import count
from typing import Any, Protocol, TypeAlias

from msgspec.structs import replace

from computer_protocol import codec, limits
from computer_protocol import messages as m
from computer_protocol.errors import ProtocolError
from computer_protocol.handshake import MISMATCH, REBUILD, VERSIONS, choose_version
from computer_protocol.tree import HOME, WORKSPACE

from .._common.errors import BackendError, LinkDownError
from .._store.publish import Cause
from .._store.store import Lease, Store
from .stream import Stream
from .syncer import Ordered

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
    def cause_of(self, command: str) -> Cause: ...


class Link:
    welcome: m.Welcome

    def __init__(
        self,
        transport: Transport,
        store: Store,
        listener: Listener,
        frame_size: int,
        keep_home: bool,
    ) -> None:
        self._tree = Stream(store, WORKSPACE, frame_size, self.send, listener.cause_of)
        self._home = None
        if keep_home:
            self._home = Stream(store, HOME, frame_size, self._send_home, listener.cause_of)
        self._streams = [self._tree, *filter(None, [self._home])]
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
    def leases(self) -> list[Lease]:
        return [stream.syncer.lease for stream in self._streams]

    async def greet(self, lease_lifetime: float) -> None:
        hello = m.Hello(list(VERSIONS), self._store.workspace_id, self._frame_size)
        await self.send(hello)
        welcome = _welcome_in((await self._receive())[0])
        choose_version([welcome.version])
        self.welcome = welcome
        if home := self._home:
            await self._send_home(hello)
            answer, _ = await self._receive()
            if not isinstance(answer, m.Home):
                raise ProtocolError(f"expected the home's welcome, and got {type(answer).__name__}")
            # The incarnation names a replica's lease, and this replica needs one of its own.
            second = _welcome_in(codec.decode_from_daemon(answer.frame))
            second = replace(second, incarnation=f"{welcome.incarnation} home")
            await home.drive(home.syncer.open(second, lease_lifetime))
        await self._tree.drive(self._tree.syncer.open(welcome, lease_lifetime))
        if welcome.projection == "fuse":  # The shim fetches everything.
            await self._tree.drive(self._tree.syncer.offer_trail())

    async def run(self, stall_timeout: float) -> None:
        """Serve the connection until it fails, and raise why."""
        jobs = [self._read(), self._watch_for_stall(stall_timeout)]
        for stream in self._streams:
            jobs += [stream.run(), stream.push_forever(), stream.serve_fetches()]
        tasks = [asyncio.create_task(job) for job in jobs]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        errors = [error for task in done if (error := task.exception())]
        if breach := next((each for each in errors if isinstance(each, ProtocolError)), None):
            for stream in self._streams:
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

    async def catch_up(self) -> int:
        """Send the daemon all that is stored, prove that it is alive, and return the revision."""
        expected = [self._expect(int) for _ in self._streams]
        try:
            for stream, (_, sent) in zip(self._streams, expected, strict=True):
                stream.catch_up(sent)
            await self._ask(m.Ping, m.Pong)
            revisions: list[int] = [await sent for _, sent in expected]
            return revisions[0]
        finally:
            for number, _ in expected:
                self._forget(number)

    async def barrier(self) -> m.Outcome:
        synced: m.Synced = await self._ask(m.Barrier, m.Synced)
        return synced.outcome

    async def survey(self) -> list[m.Running]:
        activity: m.Activity = await self._ask(m.Survey, m.Activity)
        return activity.running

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
                self._tree.syncer.raise_floor(message.outcome.floor)
            match message:
                case m.Started():  # A revision in the future would hide what the command does.
                    revision = min(message.revision, self._tree.syncer.revision)
                    self._listener.hear(m.Started(message.id, revision, message.input_offset))
                case m.Failed() | m.Output() | m.Credit() | m.Exited():
                    self._listener.hear(message)
                case m.Pong() | m.Synced() | m.Activity():
                    expected = self._expected.get(message.id) is type(message)
                    if expected and not self._waiting[message.id].done():
                        self._waiting[message.id].set_result(message)
                case m.Opened() | m.Resolve():
                    self._listener.accept(message)
                case m.Home():
                    await self._read_home(message.frame)
                case m.Welcome() | m.Refusal():
                    raise ProtocolError("got a second welcome")
                case _:
                    await self._tree.submit(message, size)

    async def _read_home(self, frame: bytes) -> None:
        message = codec.decode_from_daemon(frame)
        if self._home and isinstance(message, m.Synced):
            self._home.syncer.raise_floor(message.outcome.floor)
        elif self._home and isinstance(message, Ordered | m.Fetch):
            await self._home.submit(message, len(frame))
        else:
            raise ProtocolError(f"got an unexpected {type(message).__name__} for the home")

    async def _send_home(self, message: m.Message) -> None:
        await self.send(m.Home(codec.encode(message)))

    async def _watch_for_stall(self, timeout: float) -> None:
        """Counts pings, not seconds, so that a pause of this process is not blamed on the link."""
        while self._silent_pings <= _SILENT_PINGS:
            await asyncio.sleep(timeout / (_SILENT_PINGS + 1))
            self._silent_pings += 1
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(timeout / _SILENT_PINGS):
                    await self.send(m.Ping(0))
                # A daemon that takes what is sent is not to blame while the store holds us up.
                self._silent_pings *= self._listening
        raise LinkDownError(f"the daemon was silent for {timeout:g} s")


def _welcome_in(message: m.FromDaemon) -> m.Welcome:
    if not isinstance(message, m.Welcome):
        raise ProtocolError(f"expected a welcome, and got {type(message).__name__}")
    return message
