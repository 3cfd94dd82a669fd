"""Every command that this daemon has been asked to run, so that none runs twice."""

import errno
import os
import signal
import time
from collections.abc import Collection
from functools import partial
from typing import TypeAlias

import trio

from computer_protocol import limits
from computer_protocol import messages as m
from computer_protocol.errors import ProtocolError
from computer_protocol.tree import NodeId

from ..config import Config
from ..folders import Folders
from ..peer import Bell, Peer
from ..processes import descendants, signal_descendants, status_of
from ..projection import Projection
from ..writers import Writer, process_name
from .channel import Channel
from .command import GRACE, Command
from .lasting import listening
from .login import Login
from .network.gateway import Gateway
from .spawn import Spawner
from .tunnel import Tunnel, connect_to_port

AboutCommand: TypeAlias = m.Start | m.Attach | m.Input | m.Credit | m.Signal | m.Resize

_MOST_FORWARDED = 512
_REMEMBERED = 4096
_REMEMBERED_OUTPUT = 32 * limits.MIB


class Registry:
    def __init__(
        self,
        projection: Projection,
        folders: Folders,
        spawner: Spawner,
        nursery: trio.Nursery,
        config: Config,
    ) -> None:
        self.projection = projection
        self._sync = projection.sync
        self._folders = folders
        self._spawner = spawner
        self._login = Login(config, spawner)
        self._writers = projection.writers
        self._nursery = nursery
        self._root = os.fsencode(config.mount_point)
        self._env = config.command_env
        self.network = Gateway(config, self._sync.uplink, self._writers, nursery, self._relay)
        self._running: dict[str, Command] = {}
        self._tunnels: dict[str, Tunnel] = {}
        self._forwarded = 0
        self._finished: dict[str, Channel] = {}
        self._with_output: dict[str, Channel] = {}
        self._output_kept = 0
        self._stopping = False
        self._one_finished = Bell()
        self.one_started = Bell()

    def running(self) -> int:
        return len(self._running)

    async def survey(self) -> list[m.Running]:
        """Every running command, and whatever else has files open for writing."""
        held = await self._sync.open_files()
        files: dict[Writer, set[NodeId]] = {each.writer: set() for each in self._running.values()}
        files |= {each: set() for each in self._writers.running}  # Tool calls too.
        for writer, node_id in held:
            files.setdefault(writer.credited(), set()).add(node_id)
        most = limits.MAX_FRAME_ITEMS
        return [m.Running(writer.named(), sorted(ids)[:most]) for writer, ids in files.items()][
            :most
        ]

    async def listening(self) -> list[m.Listening]:
        ports = await trio.to_thread.run_sync(listening, descendants())
        return [
            m.Listening(port, process_name(status_of(pid)), self._writers.command_of(pid).id)
            for port, pid in sorted(ports.items())[: limits.MAX_FRAME_ITEMS]
        ]

    def handle(self, peer: Peer, message: AboutCommand) -> None:
        if tunnel := self._tunnels.get(message.id):
            tunnel.handle(peer, message)
            return
        command = self._running.get(message.id)
        channel = command.channel if command else self._finished.get(message.id)
        match message:
            case m.Start() | m.Attach() if channel:
                channel.attach(peer, message.offset if isinstance(message, m.Attach) else 0)
            case m.Start() if self._stopping:
                peer.send(m.Failed(message.id, errno.ESHUTDOWN, "the daemon is stopping"))
            case m.Start() if message.port and self._forwarded >= _MOST_FORWARDED:
                reason = f"{_MOST_FORWARDED} forwarded connections are open already"
                peer.send(m.Failed(message.id, errno.EMFILE, reason))
            case m.Start() if message.port:
                connect = partial(connect_to_port, message.port)
                tunnel = self._tunnels[message.id] = Tunnel(message.id, connect)
                self._forwarded += 1
                tunnel.handle(peer, message)
                self._nursery.start_soon(self._forward, tunnel)
            case m.Start():
                _check(message)
                command = self._running[message.id] = Command(message, self._writers, self._login)
                self.one_started.ring()
                command.channel.attach(peer, 0)
                self._nursery.start_soon(self._run, command, peer)
            case m.Attach():
                peer.send(m.Failed(message.id, errno.ESRCH, "no such command"))
            case m.Credit() if channel:
                channel.credit(message.offset)
            case m.Input() if command:
                command.channel.receive(message)
                command.writer.prompted_at = time.monotonic()
            case m.Signal() if command and message.grace:
                command.stop(message)
            case m.Signal() if command:
                command.signal(message.number)
            case m.Resize() if command:
                command.resize(message.terminal)

    def commands(self) -> list[Command]:
        return list(self._running.values())

    def signal_all(self, number: int) -> None:
        for command in self._running.values():
            command.signal(number)

    def detach_all(self) -> None:
        for command in self._running.values():
            command.channel.detach()
        for tunnel in self._tunnels.values():
            tunnel.detach()

    def forget_all(self) -> None:
        self._finished, self._with_output, self._output_kept = {}, {}, 0

    async def stop(self, spared: Collection[int]) -> None:
        """End every command, and whatever commands left running."""
        self._stopping = True
        for number in (signal.SIGTERM, signal.SIGKILL):
            if number == signal.SIGKILL:  # A second SIGTERM would cut a trap short.
                self.signal_all(number)
            signal_descendants(number, spared)
            with trio.move_on_after(GRACE):
                while signal_descendants(0 if number == signal.SIGTERM else number, spared):
                    await trio.sleep(0.005)

    async def all_finished(self) -> None:
        await self._one_finished.until(lambda: not self._running)

    async def _relay(self, tunnel: Tunnel) -> None:
        self._tunnels[tunnel.channel.id] = tunnel
        await tunnel.run()
        del self._tunnels[tunnel.channel.id]

    async def _forward(self, tunnel: Tunnel) -> None:
        await self._relay(tunnel)
        self._forwarded -= 1

    async def _run(self, command: Command, peer: Peer) -> None:
        for each in self.commands() if command.is_ready.is_set() else ():
            await each.is_ready.wait()
        env = {**self._env, **command.defaults}
        for name, value in (await self.network.environment(peer, command.channel.id)).items():
            is_list = name in (b"JAVA_TOOL_OPTIONS", b"NODE_OPTIONS") and name in env
            env[name] = b"%s %s" % (value, env[name]) if is_list else value
        await command.run(self._sync, self._folders, self._spawner, self._nursery, self._root, env)
        channel = command.channel
        del self._running[channel.id]
        self._one_finished.ring()
        self._finished[channel.id] = self._with_output[channel.id] = channel
        self._output_kept += channel.kept
        if len(self._finished) > _REMEMBERED:
            del self._finished[next(iter(self._finished))]
        while self._output_kept > _REMEMBERED_OUTPUT or len(self._with_output) > _REMEMBERED:
            oldest = self._with_output.pop(next(iter(self._with_output)))
            self._output_kept -= oldest.kept
            oldest.drop_log()


def _check(start: m.Start) -> None:
    variables = start.defaults | start.env
    strings = (*start.argv, start.cwd, *variables, *variables.values())
    if not start.argv or any(0 in each for each in strings):
        raise ProtocolError("a command is empty, or has a NUL byte in it")
