"""One command: the barrier before it, its process, and the barrier after."""

import contextlib
import errno
import fcntl
import math
import os
import shlex
import signal
import struct
import termios
from collections.abc import Mapping
from functools import partial
from typing import Literal

import trio

from computer_protocol import limits
from computer_protocol import messages as m

from ..folders import Folders
from ..processes import Family
from ..replica.sync import Sync
from ..writers import Writer, Writers
from .channel import Channel
from .hooks import Hooks
from .lasting import stop_gently, until_ready
from .login import PATIENCE, Login
from .memory import MemoryWatch
from .spawn import Launch, ProgramError, Spawner, check_account

GRACE = 1.0  # Between SIGTERM and SIGKILL.
_END_OF_FILE = b"\x04"


class Command:
    def __init__(self, start: m.Start, writers: Writers, login: Login) -> None:
        self.channel = Channel(start.id)
        title = start.agent.title if start.agent else _title(start.argv)
        self.writer = Writer(start.id, title, start.background)
        self._hooks: Hooks | None = None
        self._writers = writers
        self._login = login
        self._notice = b""
        self.exited = trio.Event()
        self._start = start
        self.defaults = start.defaults
        self.family: Family | None = None
        self._code = 0
        self._status: Literal["completed", "timed_out", "killed"] = "completed"
        self._early_signals: list[int] = []
        self._outputs: dict[int, int] = {}  # Open descriptor -> stream.
        self._input = -1
        self._signalled: set[int] = set()
        self._drained = False
        self._memory = MemoryWatch()
        self._stop: m.Signal | None = None
        self._is_ending = trio.Event()
        self.is_ready = trio.Event()  # Until then, other commands wait.
        if start.role != "service":
            self.is_ready.set()

    async def run(
        self,
        sync: Sync,
        folders: Folders,
        spawner: Spawner,
        nursery: trio.Nursery,
        root: bytes,
        env: Mapping[bytes, bytes],
    ) -> None:
        start, channel = self._start, self.channel
        try:
            env = await folders.prepare(env, self.writer)
            revision = sync.syncer.position[0]
            self._writers.running[self.writer] = None
            await spawner.prepare(self.writer)
            if start.agent:
                self._hooks = Hooks(start.agent, self.writer, self._writers, sync, root)
                env = {**env, **self._hooks.variables}
            await self._spawn(spawner, os.path.join(root, start.cwd) if start.cwd else root, env)
        except ProgramError as error:  # As a shell reports it.
            missing = error.errno == errno.ENOENT
            reason = "command not found" if missing else str(error.strerror)
            if start.role != "command":
                self._leave()
                await channel.end(m.Failed(start.id, errno.ENOEXEC, reason))
                return
            channel.begin(revision)
            channel.write(2, b"%s: %s\n" % (start.argv[0][:4096], reason.encode()))
            self._code = 127 if missing else 126
        except OSError as error:
            self._leave()
            await channel.end(m.Failed(start.id, error.errno or errno.EIO, str(error.strerror)))
            return
        else:
            channel.begin(revision)
            if self._notice:
                channel.write(2, self._notice)
            async with trio.open_nursery() as beside:
                if self._hooks:
                    beside.start_soon(self._hooks.listen)
                await self._supervise(nursery)
                beside.cancel_scope.cancel()
            if self._code and (notice := self._memory.notice()):
                channel.write(2, notice)
        finally:
            self.exited.set()
            self.is_ready.set()
            self.writer.has_exited = True
        outcome = await sync.barrier()
        self._leave()
        self.writer.background = True  # Whatever it has left running.
        await channel.end(m.Exited(start.id, self._status, self._code, channel.size, outcome))

    def signal(self, number: int) -> None:
        if self.exited.is_set():
            return
        if not self.family:
            self._early_signals.append(number)
            return
        self._signalled.add(number)
        self.family.signal(number)

    def stop(self, how: m.Signal) -> None:
        self._stop = self._stop or how
        self._is_ending.set()

    def stop_for(self, reason: str) -> None:
        """Kill it, and tell it why."""
        if not self.exited.is_set() and signal.SIGKILL not in self._signalled:
            self.channel.write(2, f"computerd: {reason}\n".encode())
        self.signal(signal.SIGKILL)

    def resize(self, terminal: m.Terminal) -> None:
        if self._start.terminal and self._outputs:
            _set_size(next(iter(self._outputs)), terminal)

    def _leave(self) -> None:
        self._writers.running.pop(self.writer, None)
        if self._hooks:
            self._hooks.close()

    async def _spawn(self, spawner: Spawner, cwd: bytes, base_env: Mapping[bytes, bytes]) -> None:
        start = self._start
        if start.account:
            check_account(start.account)
        env = {**base_env, b"PWD": cwd, **({b"TERM": b"xterm-256color"} if start.terminal else {})}
        env = await self._log_in(env, cwd)
        theirs: list[int] = []
        try:
            stdio = self._open_terminal(theirs) if start.terminal else self._open_pipes(theirs)
            if start.account and start.account.user:  # Or it could not open /dev/stdout.
                for fd in theirs if start.stdin or start.terminal else theirs[1:]:
                    os.fchown(fd, start.account.user, start.account.group)
            launch = Launch(start.argv, cwd, env | start.env, stdio, start.account)
            pid = await spawner.spawn(launch, self._on_exit)
            self.family = Family(pid)
            self._writers.adopt(pid, self.writer)
            self._memory.offer(pid)
        except OSError:
            for fd in {*self._outputs, self._input} - {-1}:
                os.close(fd)
            self._outputs.clear()
            raise
        finally:
            for fd in theirs:
                os.close(fd)

    async def _log_in(self, env: dict[bytes, bytes], cwd: bytes) -> dict[bytes, bytes]:
        """The profile sees the caller's variables too."""
        home, env = env.get(b"HOME", b""), env | self._start.env
        adopt = partial(self._writers.adopt, command=self.writer)
        try:
            return dict(await self._login.environment(home, env, cwd, self._start.account, adopt))
        except TimeoutError as error:
            why = f"it took over {PATIENCE:g} s, and is left out until it is changed"
            self._notice = os.fsencode(f"computerd: {error}: {why}\n")
            return env

    def _open_pipes(self, theirs: list[int]) -> tuple[int, int, int]:
        if self._start.stdin:
            read, self._input = os.pipe()
            os.set_blocking(self._input, False)
        else:
            read = os.open(os.devnull, os.O_RDONLY)
        theirs.append(read)
        for stream in (1, 2):
            read, write = os.pipe()
            os.set_blocking(read, False)
            self._outputs[read] = stream
            theirs.append(write)
        return theirs[0], theirs[1], theirs[2]

    def _open_terminal(self, theirs: list[int]) -> bytes:
        assert self._start.terminal
        master, slave = os.openpty()
        theirs.append(slave)
        self._outputs[master] = 1
        self._input = os.dup(master)
        os.set_blocking(master, False)
        _set_size(master, self._start.terminal)
        self.writer.foreground = self._foreground
        return os.fsencode(os.ttyname(slave))

    def _foreground(self) -> int:
        for master in list(self._outputs):
            with contextlib.suppress(OSError):
                return os.tcgetpgrp(master)
        return 0

    def _on_exit(self, status: int) -> None:
        code = os.waitstatus_to_exitcode(status)
        self._code = 128 - code if code < 0 else code
        if self._status == "completed" and (code < 0 or self._code - 128 in self._signalled):
            self._status = "killed"
        self.exited.set()
        self._is_ending.set()
        self.channel.bell.ring()

    async def _supervise(self, nursery: trio.Nursery) -> None:
        assert self.family
        for number in self._early_signals:
            self.signal(number)
        for fd in self._outputs:  # These outlive the command if a background child has its pipes.
            nursery.start_soon(self._read, fd)
        feeding = trio.CancelScope()
        if self._input >= 0:
            nursery.start_soon(self._feed, feeding)
        if not self.is_ready.is_set():
            nursery.start_soon(self._get_ready, self.family)
        with trio.move_on_after(math.inf if self._start.timeout is None else self._start.timeout):
            await self._is_ending.wait()
        if not self.exited.is_set():
            if self._stop:
                self._signalled.add(self._stop.number)
                with trio.move_on_after(self._stop.grace):
                    await stop_gently(self.family, self._stop.number)
            else:
                self._status = "timed_out"
                self.family.signal(signal.SIGTERM)
                await self.family.outlast(GRACE, 0)
            self._signalled.add(signal.SIGKILL)
            self.family.signal(signal.SIGKILL)
        await self.exited.wait()
        if signal.SIGKILL in self._signalled:  # So that nothing writes after the barrier.
            await self.family.outlast(GRACE, signal.SIGKILL)
        feeding.cancel()
        self._drain()

    async def _get_ready(self, family: Family) -> None:
        await until_ready(family)
        self.is_ready.set()

    async def _read(self, fd: int) -> None:
        while True:
            await self.channel.room(unless=lambda: self._drained)
            await trio.lowlevel.wait_readable(fd)
            if self._read_once(fd) == 0:
                del self._outputs[fd]
                os.close(fd)
                return

    def _read_once(self, fd: int) -> int | None:
        """How many bytes there were: 0 at the end, and None if there are none yet."""
        try:
            data = os.read(fd, limits.MAX_STREAM_DATA)
        except BlockingIOError:
            return None
        except OSError:  # A terminal that nobody has open.
            return 0
        # A terminal puts a carriage return before each newline.
        self.writer.printed += len(data) - (data.count(b"\n") if self._start.terminal else 0)
        if data and not self._drained:
            self.channel.write(self._outputs[fd], data)
        return len(data)

    def _drain(self) -> None:
        """Take what the pipes hold now. What background children write later is discarded."""
        for fd in self._outputs:
            left = limits.MIB  # No pipe holds more.
            while left > 0 and (size := self._read_once(fd)):
                left -= size
        self._drained = True
        self.channel.bell.ring()

    async def _feed(self, scope: trio.CancelScope) -> None:
        channel, mid_line = self.channel, False
        with scope:
            while self._start.stdin:
                await channel.bell.until(lambda: channel.input)
                if not (data := channel.input.popleft()):
                    break
                await self._write(data)
                channel.used_input(len(data))
                mid_line = not data.endswith((b"\n", b"\r"))
            if self._start.terminal:  # In the middle of a line, the first only ends the line.
                await self._write(_END_OF_FILE * (1 + mid_line))
        channel.input.clear()
        os.close(self._input)

    async def _write(self, data: bytes) -> None:
        with contextlib.suppress(OSError):  # Nobody is reading.
            while data:
                await trio.lowlevel.wait_writable(self._input)
                with contextlib.suppress(BlockingIOError):
                    data = data[os.write(self._input, data) :]


def _title(argv: list[bytes]) -> str:
    words = [each[: limits.MAX_TEXT].decode(errors="replace") for each in argv[:100]]
    return words[2] if len(words) == 3 and words[:2] == ["bash", "-c"] else shlex.join(words)


def _set_size(fd: int, terminal: m.Terminal) -> None:
    fcntl.ioctl(fd, termios.TIOCSWINSZ, struct.pack("HHHH", terminal.rows, terminal.columns, 0, 0))
