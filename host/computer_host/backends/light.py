"""What the backends with no container share: a command runs in a worker process."""

import asyncio
import errno
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

from .._common.durations import Duration, seconds
from .._common.errors import BackendError
from .._common.linux_numbers import SIGKILL
from .._common.options import checked_env, typed
from .._common.results import Status
from .._common.tasks import Tasks
from .._engines.worker import Worker, WorkerLost, checked_memory
from .._exec.backend import Backend, Ending, Execution, Request, Runner
from .._exec.output import OutputLog
from .._exec.system import check_backend, system_state
from .._files import paths
from .._store.store import Store
from ..fs.filesystem import FileSystem
from .command_files import CommandFiles

_MOST_IDLE_WORKERS = 2
_LARGEST_INPUT = 32 << 20
_HARMLESS_SIGNALS = (17, 18, 23, 28)  # CHLD, CONT, URG and WINCH end no process.


class LightBackend(Backend):
    """`id` is by default the engine's name. `timeout` is for commands that give none of their own,
    and `memory` is in bytes.
    """

    _execution: ClassVar[type["WorkerExecution"]]
    _usual_description: ClassVar[str]

    def __init__(
        self,
        *,
        id: str | None = None,
        description: str | None = None,
        timeout: Duration = 60.0,
        memory: int = 256 << 20,
        env: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(
            id=self._execution.engine if id is None else id,
            description=self._usual_description if description is None else description,
        )
        self.is_offline = True
        self.timeout = seconds(timeout, "timeout")
        self.memory = checked_memory(typed(memory, "memory", int, "a number of bytes"))
        self.env = checked_env(env)

    async def open_runner(self, store: Store, fs: FileSystem, may_join: bool) -> Runner:
        return _Runner(self, store, fs)


class WorkerExecution(Execution):
    """One command. Set `reusable` once the worker is known to be waiting for another."""

    engine: ClassVar[str]  # Its package under `_engines`, which is also the name of its extra.

    def __init__(
        self, settings: LightBackend, store: Store, request: Request, output: OutputLog, cwd: str
    ) -> None:
        self.request = replace(request, env={**settings.env, **request.env})
        self.output = output
        self.cwd = cwd
        self.memory = settings.memory
        self.timeout = settings.timeout if request.timeout is None else request.timeout
        self.stdin = bytearray()
        self.stdin_ended = asyncio.Event()
        if not request.stdin:
            self.stdin_ended.set()
        self.reusable = False
        self._id = settings.id
        self._files = CommandFiles(store, request)
        self._file_calls = Tasks()
        self._signal = 0
        self._running: asyncio.Task[Ending] | None = None
        self.finished: asyncio.Task[Ending]
        self.prepare()

    def prepare(self) -> None:
        """Refuse a request that cannot run, before anything starts."""

    @abstractmethod
    async def run(self, worker: Worker) -> Ending:
        """Raises TimeoutError when the command's time is up."""

    async def file_call(self, operation: str, arguments: list[Any]) -> Any:
        """An operation that has begun is finished, even if the command is stopped meanwhile."""
        return await asyncio.shield(self._file_calls.spawn(self._files.call(operation, arguments)))

    async def supervise(self, worker: Worker) -> Ending:
        self._running = asyncio.create_task(self.run(worker))
        if self._signal:
            self._running.cancel()
        try:
            await asyncio.wait([self._running])
            if self._running.cancelled():
                return Ending("killed", 128 + self._signal)
            return self._running.result()
        except TimeoutError:
            return await self.stopped("timed_out", f"stopped after {self.timeout:g} s")
        except WorkerLost as loss:
            if loss.out_of_memory:
                limit = f"the limit is {self.memory >> 20} MiB"
                return await self.stopped("killed", f"out of memory: {limit}")
            return await self.stopped("killed", str(loss))
        finally:
            await asyncio.gather(*self._file_calls, return_exceptions=True)

    async def stopped(self, status: Status, reason: str) -> Ending:
        await self.output.add("stderr", f"{self._id}: {reason.rstrip()}\n".encode(errors="replace"))
        return Ending(status, 128 + SIGKILL)

    async def wait(self) -> Ending:
        return await self.finished

    async def write(self, data: bytes, last: bool) -> None:
        if self.stdin_ended.is_set():
            return
        if len(self.stdin) + len(data) > _LARGEST_INPUT:
            await self.stopped("killed", f"its input may be at most {_LARGEST_INPUT >> 20} MiB")
            await self.signal(SIGKILL)
            return
        self.stdin += data
        if last:
            self.stdin_ended.set()

    async def signal(self, number: int) -> None:
        if not self._signal and number not in _HARMLESS_SIGNALS:
            self._signal = number
            if self._running:
                self._running.cancel()

    async def resize(self, rows: int, columns: int) -> None:
        raise BackendError("this command has no terminal")


class _Runner(Runner):
    def __init__(self, settings: LightBackend, store: Store, fs: FileSystem) -> None:
        self._settings = settings
        self._store = store
        self._fs = fs
        self._idle: list[Worker] = []
        self._running: set[WorkerExecution] = set()
        self._closed = False

    async def ready(self) -> None:
        await self._give_back(await self._take())

    async def start(self, request: Request, output: OutputLog) -> Execution:
        if request.terminal:
            raise BackendError(f"the backend {self._settings.id!r} has no terminal: leave out pty")
        check_backend(self._settings.id, await system_state(self._store))
        if request.user:
            raise BackendError(f"the backend {self._settings.id!r} has no users: leave out user")
        directory = await self._fs.stat("." if request.cwd is None else request.cwd)
        if directory.kind != "directory":
            raise paths.fail(errno.ENOTDIR, directory.path)
        execution = self._settings._execution(
            self._settings, self._store, request, output, directory.path
        )
        execution.revision_before = await self._store.revision()
        worker = await self._take()
        self._running.add(execution)
        execution.finished = asyncio.create_task(self._finish(execution, worker))
        return execution

    async def close(self) -> None:
        self._closed = True
        running = list(self._running)
        for execution in running:
            await execution.signal(SIGKILL)
        await asyncio.gather(*(execution.finished for execution in running), return_exceptions=True)
        while self._idle:
            await self._idle.pop().close()

    async def _finish(self, execution: WorkerExecution, worker: Worker) -> Ending:
        try:
            return await execution.supervise(worker)
        finally:
            await (self._give_back(worker) if execution.reusable else worker.close())
            self._running.discard(execution)

    async def _take(self) -> Worker:
        while self._idle:
            if (worker := self._idle.pop()).alive:
                return worker
            await worker.close()
        worker = await Worker.start(self._settings._execution.engine)
        if self._closed:
            await worker.close()
            raise BackendError("the workspace was closed")
        return worker

    async def _give_back(self, worker: Worker) -> None:
        if self._closed or len(self._idle) >= _MOST_IDLE_WORKERS:
            await worker.close()
        else:
            self._idle.append(worker)
