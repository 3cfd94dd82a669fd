"""A guest's connection to a keeper: its questions, and the commands that it follows."""

import asyncio
import contextlib
import logging
import socket
import time
from collections.abc import Callable
from itertools import count
from typing import Self

from msgspec.structs import replace

from computer_protocol import limits
from computer_protocol import messages as m

from ..._common import tracing
from ..._common.errors import BackendError, LinkDownError
from ..backend import Ending
from ..channel import Channel
from ..output import OutputLog
from . import messages as k
from . import orders, spawning, wire
from .rendezvous import Address

_CLAIM_WAIT = 60.0
_KEEPER_GONE = "the machine's keeper has gone"

_decode = wire.decoder(k.FromKeeper)


class Connection:
    """`hear` is given what the keeper says of the machine as a whole."""

    def __init__(self, hear: Callable[[k.Serving | k.Offering | k.Advanced], None]) -> None:
        self.closed = asyncio.Event()
        self.has_served = False
        self.was_stopped = False
        self.wire = wire.Wire(_decode, self._receive)
        self.commands: dict[str, GuestCommand] = {}
        self._hear = hear
        self._numbers = count(1)
        self._waiting: dict[int, asyncio.Future[k.Answer]] = {}
        self._refusal = ""

    @property
    def is_open(self) -> bool:
        return not self.closed.is_set()

    async def greet(self, sock: socket.socket, address: Address) -> Self:
        await self.wire.open(sock)
        self.wire.post(m.Hello([k.VERSION], address.workspace_id, limits.DEFAULT_FRAME_SIZE))
        return self

    async def ask(self, question: Callable[[int], k.Question]) -> k.Answer:
        """Raises the keeper's error, or LinkDownError if the machine stopped first."""
        number = next(self._numbers)
        answer: asyncio.Future[k.Answer] = asyncio.get_running_loop().create_future()
        self._waiting[number] = answer
        try:
            if not self.is_open:
                raise self._end_error()
            self.wire.post(question(number))
            if failure := (await answer).failure:
                raise failure.error()
            return answer.result()
        finally:
            del self._waiting[number]

    def close(self) -> None:
        if self.is_open:
            self.closed.set()
            self.wire.close()
            for answer in self._waiting.values():
                if not answer.done():
                    answer.set_exception(self._end_error())
            for command in self.commands.values():
                command.end()
            self.commands.clear()

    def _end_error(self) -> Exception:
        return BackendError(self._refusal) if self._refusal else LinkDownError(_KEEPER_GONE)

    def _receive(self, message: k.FromKeeper | None) -> None:
        match message:
            case m.Started() | m.Output() | m.Credit() | k.Shown():
                if command := self.commands.get(message.id):
                    command.hear(message)
            case k.Ended():
                if command := self.commands.pop(message.id, None):
                    command.last_word = message
                    command.end(message.output_size)
            case k.Answer():
                if (answer := self._waiting.get(message.id)) and not answer.done():
                    answer.set_result(message)
            case k.Logged():
                logging.getLogger(message.logger).log(message.level, "%s", message.text)
            case k.Traced():
                tracing.record(message.name, message.attributes, message.began_ns, message.ended_ns)
            case k.Serving() | k.Offering() | k.Advanced():
                self._hear(message)
            case m.Refusal():
                self._refusal = message.reason
                self.close()
            case k.Stopped():
                self.was_stopped = True
                self.close()
            case None:
                self.close()


class GuestCommand(Channel):
    """`start` is None for one that is being attached to."""

    def __init__(
        self, connection: Connection, exec_id: str, start: m.Start | None, output: OutputLog
    ) -> None:
        super().__init__(exec_id, start, output)
        self.last_word: k.Ended | None = None
        self.has_started = False
        self._connection = connection
        self._link = connection.wire

    def hear(self, message: m.Message) -> None:
        self.has_started = True
        super().hear(message)

    async def wait(self) -> Ending:
        await self.drain()
        if self.last_word and self.last_word.ending:
            return replace(self.last_word.ending, restarted=self.restarted)
        if self.last_word and self.last_word.failure:
            raise self.last_word.failure.error()
        if not (self._start and self._start.port):
            notice = f"computer: the command was lost, as {_KEEPER_GONE}\n"
            await self._output.add("stderr", notice.encode())
        return Ending("lost", None)

    async def begin_step(self, summary: str) -> None:
        with contextlib.suppress(LinkDownError):
            await self._connection.ask(lambda number: k.Step(number, self.id, summary))


async def join(
    address: Address,
    question: Callable[[int], k.Join],
    hear: Callable[[k.Serving | k.Offering | k.Advanced], None],
) -> tuple[Connection, k.Answer]:
    """Join the branch's machine, and start a keeper for it if it has none."""
    # Between its last answer and its release, a keeper holds the lock and accepts nobody. So may a
    # rival call, which has the lock and is about to listen. Both pass, so we try again.
    deadline = time.monotonic() + _CLAIM_WAIT
    while True:
        is_ours = False
        if not (sock := address.connect()) and (claim := address.claim()):
            sock, is_ours = orders.place(claim), True
        if sock:
            connection = await Connection(hear).greet(sock, address)
            try:
                return connection, await connection.ask(question)
            except LinkDownError:  # It was stopping, and the next is ours to start.
                if is_ours and not connection.was_stopped:
                    raise BackendError(f"{_KEEPER_GONE}: see {spawning.log_path()}") from None
                deadline = time.monotonic() + _CLAIM_WAIT
            except BaseException:
                connection.close()
                raise
        elif time.monotonic() > deadline:
            raise BackendError(f"a process holds {address.file('lock')}, and serves no machine")
        await asyncio.sleep(0.005)


async def ask_once(address: Address, question: Callable[[int], k.Question]) -> k.Answer | None:
    """Ask without joining, and so without keeping the machine. None if there is no machine."""
    if not (sock := address.connect()):
        return None
    connection = await Connection(lambda _: None).greet(sock, address)
    try:
        return await connection.ask(question)
    except LinkDownError:
        return None
    finally:
        connection.close()
