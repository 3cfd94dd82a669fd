"""Starts a command on a backend, and follows it to its result."""

import asyncio
from collections.abc import Sequence
from typing import Any, TypeAlias

from computer_protocol import messages as m

from .._common.errors import BackendError
from .._common.results import ExecResult, Skipped
from .._files.paths import PathArg
from .._store.store import Store
from ..fs.filesystem import FileSystem
from .backend import Backend, Execution, Request, Runner
from .machine.rendezvous import Address
from .process import OutputLog, Process
from .settle import settle

Command: TypeAlias = str | Sequence[PathArg]


class Commands:
    """One workspace's runners, and the commands that are running on them."""

    def __init__(self, store: Store, fs: FileSystem, backends: Sequence[Backend]) -> None:
        self._store = store
        shared = next((backend for backend in backends if backend._is_shared), None)
        self._runners = {
            each.id: each._create_guest(store, fs)
            if each is shared
            else each.create_runner(store, fs)
            for each in backends
        }
        self._address = Address.of(store.path, store.branch, store.workspace_id)
        self._is_guest = shared is not None
        self._running: dict[str, Process] = {}
        self._feeding: set[asyncio.Task[None]] = set()

    def runner(self, backend: str | None) -> Runner:
        if not self._runners:
            raise BackendError("this workspace has no backends, so it cannot run commands")
        if backend is None:
            return next(iter(self._runners.values()))
        if backend not in self._runners:
            known = ", ".join(map(repr, self._runners))
            raise BackendError(f"there is no backend {backend!r}; this workspace has {known}")
        return self._runners[backend]

    async def start(
        self, backend: str | None, request: Request, output: OutputLog, stdin: bytes | None
    ) -> Process:
        execution = await self.runner(backend).start(request, output)
        if stdin:  # It may be more than the command will read, so nothing waits for it.
            feeding = asyncio.create_task(execution.write(bytes(stdin), True))
            self._feeding.add(feeding)
            feeding.add_done_callback(self._feeding.discard)
        return self._follow(request.id, execution, output, bool(request.terminal))

    async def attach(self, exec_id: str, backend: str | None, output: OutputLog) -> Process:
        if exec_id in self._running:
            return self._running[exec_id]
        for runner in self._runners.values() if backend is None else [self.runner(backend)]:
            if execution := await runner.attach(exec_id, output):
                return self._follow(exec_id, execution, output)
        raise BackendError(f"no running daemon knows the command {exec_id!r}")

    async def ready(self) -> None:
        await _all([runner.ready() for runner in self._runners.values()])

    async def sync(self) -> tuple[Skipped, ...]:
        syncs = [runner.sync for runner in self._runners.values()]
        if not self._is_guest and self._address.may_be_served():
            from .machine.guest import sync_machine

            syncs.append(lambda: sync_machine(self._address))
        if len(syncs) > 1:  # Each must store its changes before the others can be shown them.
            await _all([sync() for sync in syncs])
        return tuple(each for skipped in await _all([sync() for sync in syncs]) for each in skipped)

    async def activity(self) -> list[m.Running]:
        surveys = [runner.activity() for runner in self._runners.values()]
        if not self._is_guest and self._address.may_be_served():
            from .machine.guest import survey_machine

            surveys.append(survey_machine(self._address))
        return [each for running in await _all(surveys) for each in running]

    async def close(self) -> None:
        try:
            await _all([runner.close() for runner in self._runners.values()])
        finally:
            results = [process.wait() for process in self._running.values()]
            await asyncio.gather(*results, return_exceptions=True)

    def _follow(
        self, exec_id: str, execution: Execution, output: OutputLog, is_terminal: bool = False
    ) -> Process:
        result = asyncio.create_task(self._result(exec_id, execution, output))
        process = self._running[exec_id] = Process(exec_id, output, execution, result, is_terminal)
        return process

    async def _result(self, exec_id: str, execution: Execution, output: OutputLog) -> ExecResult:
        try:
            ending = await settle(self._store, exec_id, execution, await execution.wait())
        finally:
            self._running.pop(exec_id, None)
        return execution.result(exec_id, ending, output)


async def _all(jobs: list[Any]) -> list[Any]:
    """Like gather, but every job has ended before the first error is raised."""
    outcomes = await asyncio.gather(*jobs, return_exceptions=True)
    for outcome in outcomes:
        if isinstance(outcome, BaseException):
            raise outcome
    return outcomes
