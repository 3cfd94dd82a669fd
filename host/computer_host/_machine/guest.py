"""Runs this process's commands on the daemon that another process owns."""

import asyncio
import contextlib
import dataclasses
import signal

from .._common.errors import BackendError
from .._common.frames import Message
from .._common.results import Conflict, NetworkRequest, Skipped
from .._exec.backend import Ending, MachineExecution, MachineRunner, Request
from .._exec.process import SIGKILL, OutputLog
from .channel import UP, VERSION, Channel, Machine
from .rendezvous import Rendezvous

_ANSWER_WAIT = 10.0
_GRACE, _KILL_WAIT = 1.0, 10.0


class NoOwnerError(BackendError):
    """Nobody took the request, so it can be made again elsewhere."""


class Guest(MachineRunner):
    def __init__(self, place: Rendezvous, machine: Machine, *, dependant: bool) -> None:
        super().__init__()
        self.machine = machine
        self._place = place
        self._dependant = dependant
        self._incarnation = ""
        self._running: set[_Command] = set()

    @property
    def incarnation(self) -> str:
        return self._incarnation

    async def ready(self) -> None:
        (await self._ask("ready"))[0].close()

    async def sync(self) -> tuple[Skipped, ...]:
        channel, answer = await self._ask("sync")
        channel.close()
        return _skipped(answer)

    async def start(self, request: Request, output: OutputLog) -> MachineExecution:
        asked = self._ask("start", request=dataclasses.asdict(request), dependant=self._dependant)
        return self._follow(*await asked, output, request)

    async def connect(self, port: int, output: OutputLog) -> MachineExecution:
        return self._follow(*await self._ask("connect", port=port), output, None)

    async def stop_machine(self, force: bool) -> None:
        channel, _ = await self._ask("stop", force=force)
        with contextlib.closing(channel), contextlib.suppress(EOFError):
            await channel.receive()

    async def close(self) -> None:
        """End this guest's commands as a daemon that stops would. The machine runs on."""
        for number, patience in (signal.SIGTERM, _GRACE), (SIGKILL, _KILL_WAIT):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(patience):
                    for command in list(self._running):
                        await command.signal(number)
                    for command in list(self._running):
                        await command.ended.wait()
        for command in self._running:
            command.abandon()

    async def _ask(self, call: str, **details: object) -> tuple[Channel, Message]:
        try:
            return await _ask(self._place, call, token=self.machine.token, **details)
        except EOFError:
            raise BackendError(f"the machine's owner, {self.machine.name}, has gone") from None

    def _follow(
        self, channel: Channel, answer: Message, output: OutputLog, request: Request | None
    ) -> MachineExecution:
        self._incarnation = answer["incarnation"]
        command = _Command(channel, answer["revision"], output, request, self.machine)
        self._running = {each for each in self._running if not each.ended.is_set()} | {command}
        return command


async def find_machine(place: Rendezvous) -> Machine | None:
    """Raises BackendError if there is an owner that cannot be used."""
    try:
        async with asyncio.timeout(_ANSWER_WAIT):
            channel, answer = await _ask(place, "describe")
    except (NoOwnerError, EOFError):
        return None
    except TimeoutError:
        raise BackendError("the machine's owner does not answer; it may be suspended") from None
    channel.close()
    return Machine(**answer)


async def _ask(place: Rendezvous, call: str, **details: object) -> tuple[Channel, Message]:
    try:
        channel = Channel(*await asyncio.open_unix_connection(place.file("socket")))
    except OSError as error:
        raise NoOwnerError(f"no machine is up: {error.strerror}") from None
    try:
        asking = {"version": VERSION, "workspace": place.workspace_id, "call": call}
        await channel.send(asking | details)
        answer, _ = await channel.receive()
        if "replaced" in answer:
            raise NoOwnerError("the machine has a new owner")
    except BaseException:
        channel.close()
        raise
    return channel, answer


class _Command(MachineExecution):
    """`request` is None for a connection to a port."""

    def __init__(
        self,
        channel: Channel,
        revision: int,
        output: OutputLog,
        request: Request | None,
        machine: Machine,
    ) -> None:
        self.revision_before = revision
        self.ended = asyncio.Event()
        self._channel = channel
        self._output = output
        self._request = request
        self._machine = machine
        self._input_closed = request is not None and not request.stdin
        self._writing = asyncio.Lock()
        self._written = asyncio.Event()
        self._written.set()

    async def wait(self) -> Ending:
        try:
            return await self._read()
        except EOFError:
            if self._request:
                advice = "" if self._machine.owner == UP else "; `computer up` gives one that stays"
                notice = f"the machine's owner, {self._machine.name}, has gone{advice}"
                await self._output.add("stderr", f"computer: {notice}\n".encode())
            return Ending("lost", None)
        finally:
            self.abandon()

    async def write(self, data: bytes, last: bool) -> None:
        async with self._writing:
            if self._input_closed:
                if data:
                    raise ValueError("the command's input is closed")
                return
            self._input_closed = last
            await self._written.wait()  # For a write whose caller was cancelled.
            if not self.ended.is_set():
                self._written.clear()
                await self._channel.send({"last": last}, data)
                await self._written.wait()

    async def signal(self, number: int) -> None:
        await self._channel.send({"signal": number})

    async def resize(self, rows: int, columns: int) -> None:
        if not (self._request and self._request.terminal):
            raise ValueError("the command has no terminal: start it with pty=True")
        await self._channel.send({"size": [rows, columns]})

    async def begin_step(self, summary: str) -> None:
        await self._channel.send({"step": summary})

    def abandon(self) -> None:
        self._channel.close()
        self.ended.set()
        self._written.set()

    async def _read(self) -> Ending:
        while True:
            message, data = await self._channel.receive()
            if message.get("dropped"):
                self._output.skip(message["dropped"])
            if "stream" in message:
                await self._output.add(message["stream"], data)
            elif ending := message.get("ending"):
                ending["requests"] = tuple(NetworkRequest(**each) for each in ending["requests"])
                ending["conflicts"] = tuple(Conflict(**each) for each in ending["conflicts"])
                return Ending(**ending | {"skipped": _skipped(ending), "restarted": self.restarted})
            else:
                self._written.set()


def _skipped(message: Message) -> tuple[Skipped, ...]:
    return tuple(Skipped(**each) for each in message["skipped"])
