"""Runs guests' commands on this process's daemon."""

import asyncio
import contextlib
import dataclasses
import hmac
import os
import secrets
import time

from .._common.errors import BackendError, ComputerError, SyncError
from .._common.frames import Message
from .._common.results import Stream
from .._exec.backend import Backend, MachineExecution, Request
from .._exec.commands import settle
from .._exec.daemon_runner import DaemonRunner
from .._exec.process import OutputLog
from .._store.store import Store
from .channel import UP, VERSION, Channel, Machine, Options
from .rendezvous import Rendezvous

_FAREWELL = 2.0  # How long guests get to read their commands' results once the daemon has stopped.


class Owner:
    """`dismissed` is set when `computer down` has stopped the daemon of `computer up`."""

    def __init__(
        self,
        place: Rendezvous,
        store: Store,
        runner: DaemonRunner,
        name: str,
        options: Options,
        backend: Backend,
    ) -> None:
        self.dismissed = asyncio.Event()
        # The commands of guests that cannot carry on without us, such as `computer exec`.
        self.dependants: set[asyncio.Task[None]] = set()
        self._place = place
        self._store = store
        self._runner = runner
        self._machine = Machine(
            secrets.token_hex(8),
            name,
            os.getpid(),
            time.time(),
            options,
            backend.description,
            backend.is_offline,
            "",
            [],
        )
        self._server: asyncio.Server | None = None
        self._serving: set[asyncio.Task[None]] = set()

    @property
    def machine(self) -> Machine:
        session = self._runner.session
        if session is None or session.error or session.welcome is None:
            return self._machine
        commands = [each.cause.summary for each in session.commands.values()]
        return dataclasses.replace(
            self._machine, projection=session.welcome.projection, commands=commands
        )

    async def listen(self) -> None:
        self._server = await asyncio.start_unix_server(self._accept, self._place.file("socket"))

    def stop_listening(self) -> None:
        if self._server:
            self._server.close()

    async def close(self) -> None:
        """Call this once the runner is closed, so that every guest's command has its result."""
        if self._serving:
            await asyncio.wait(self._serving, timeout=_FAREWELL)
        for task in self._serving:
            task.cancel()
        await asyncio.gather(*self._serving, return_exceptions=True)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._serving.add(task := asyncio.create_task(self._serve(Channel(reader, writer))))
        task.add_done_callback(self._serving.discard)
        task.add_done_callback(self.dependants.discard)

    async def _serve(self, channel: Channel) -> None:
        with contextlib.closing(channel), contextlib.suppress(EOFError):
            try:
                await self._answer(channel, (await channel.receive())[0])
            except (ComputerError, OSError, ValueError) as error:
                await channel.send_error(error)

    async def _answer(self, channel: Channel, request: Message) -> None:
        # A sandbox that was shown /tmp can reach the socket, but not read the workspace's id.
        if not hmac.compare_digest(str(request.get("workspace")), self._place.workspace_id):
            raise BackendError("this is another workspace's machine")
        if request["version"] != VERSION:
            raise BackendError(f"{self._machine.name} is another release of computerd: stop it")
        match request["call"]:
            case _ if request.get("token", self._machine.token) != self._machine.token:
                await channel.send({"replaced": True})
            case "describe":
                await channel.send(dataclasses.asdict(self.machine))
            case "ready":
                await self._runner.ready()
                await channel.send({})
            case "sync":
                skipped = await self._runner.sync()
                await channel.send({"skipped": [dataclasses.asdict(each) for each in skipped]})
            case "stop":
                await self._stop(channel, request["force"])
            case _:
                await self._run(channel, request)

    async def _stop(self, channel: Channel, force: bool) -> None:
        try:
            await self._runner.sync()
        except SyncError as error:
            if not force:
                advice = "The machine is still up. Fix that, or lose them with --force"
                raise SyncError(f"{error}. {advice}") from None
        if is_up := self._machine.owner == UP:
            self.stop_listening()
            # Only our exit closes this copy, which tells the guest that we have let go of the file.
            os.dup(channel.fileno())
        try:
            with contextlib.suppress(*[SyncError] * force):
                await self._runner.stop()
        finally:
            if is_up:
                self.dismissed.set()
        await channel.send({})

    async def _run(self, channel: Channel, request: Message) -> None:
        output = _Relay(channel)
        if request["call"] == "connect":
            execution = await self._runner.connect(request["port"], output)
        else:
            if request["dependant"] and (task := asyncio.current_task()):
                self.dependants.add(task)
            fields = request["request"].items()  # JSON has turned its tuples into lists.
            given = {name: tuple(v) if isinstance(v, list) else v for name, v in fields}
            execution = await self._runner.start(Request(**given), output)  # type: ignore[arg-type]
        await channel.send(
            {"revision": execution.revision_before, "incarnation": self._runner.incarnation}
        )
        waiting = asyncio.create_task(execution.wait())
        obeying = asyncio.create_task(_obey(channel, execution))
        try:
            await asyncio.wait([waiting, obeying], return_when=asyncio.FIRST_COMPLETED)
            if waiting.done():
                ending = waiting.result()
                if request["call"] == "start":
                    ending = await settle(self._store, request["request"]["id"], execution, ending)
                await channel.send(
                    {"ending": dataclasses.asdict(ending), "dropped": output.dropped}
                )
                # If we hung up first, a guest that is still sending input would get a reset
                # connection in place of the result that it has not read yet.
                await obeying
        finally:
            obeying.cancel()
            if waiting.cancel():  # The guest has gone, and its command goes with it.
                execution.abandon()


class _Relay(OutputLog):
    """Passes output on and keeps none. A guest that reads slowly slows its own command down."""

    def __init__(self, channel: Channel) -> None:
        super().__init__(0)
        self.dropped = 0
        self._channel = channel

    async def add(self, stream: Stream, data: bytes) -> None:
        dropped, self.dropped = self.dropped, 0
        await self._channel.send({"stream": stream, "dropped": dropped}, data)

    def skip(self, size: int) -> None:
        self.dropped += size


async def _obey(channel: Channel, execution: MachineExecution) -> None:
    """Do what the guest asks to its command, until it hangs up."""

    async def write(data: bytes, last: bool) -> None:
        await execution.write(data, last)
        await channel.send({"written": True})

    writing = None
    try:
        while True:
            message, data = await channel.receive()
            if "signal" in message:
                await execution.signal(message["signal"])
            elif "size" in message:
                await execution.resize(*message["size"])
            elif "step" in message:
                await execution.begin_step(message["step"])
            else:  # This waits while the command is not reading, and signals must still get by.
                writing = asyncio.create_task(write(data, message["last"]))
    except EOFError:
        pass
    finally:
        if writing:
            writing.cancel()
