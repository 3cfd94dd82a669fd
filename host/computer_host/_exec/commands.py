"""Starts a command on a backend, and follows it to its result."""

import asyncio
import dataclasses
import logging
from collections.abc import Sequence
from typing import Any, TypeAlias

from .._common.errors import BackendError, StoreError
from .._common.results import Conflict, ExecResult, Skipped
from .._files.paths import PathArg
from .._store import conflicts
from .._store.publish import record_exit
from .._store.store import Store
from .._store.view import Transaction, read_head
from ..fs.filesystem import FileSystem
from .backend import Backend, Ending, Execution, Request, Runner
from .process import OutputLog, Process

Command: TypeAlias = str | Sequence[PathArg]

log = logging.getLogger("computer_host")


class Commands:
    """One workspace's runners, and the commands that are running on them."""

    def __init__(self, store: Store, fs: FileSystem, backends: Sequence[Backend]) -> None:
        self._store = store
        self._runners = {backend.id: backend.create_runner(store, fs) for backend in backends}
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
        runners = list(self._runners.values())
        if len(runners) > 1:  # Each must store its changes before the others can be shown them.
            await _all([runner.sync() for runner in runners])
        return tuple(
            each for skipped in await _all([r.sync() for r in runners]) for each in skipped
        )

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


async def settle(store: Store, exec_id: str, execution: Execution, ending: Ending) -> Ending:
    """Log a command's exit code, and add to its ending what only the store knows."""
    before, code = execution.revision_before, ending.exit_code

    def aftermath(db: Transaction) -> tuple[int, list[Conflict]]:
        head = read_head(db).revision
        return head, conflicts.between(db, before, head) if head > before else []

    if ending.revision_after is not None:
        return ending
    after, arisen = await store.read(aftermath)
    if after > before and code is not None:
        try:
            await store.write(lambda db: record_exit(db, exec_id, before, code), durable=False)
        except StoreError as error:  # The log is the poorer, but the result stands.
            log.warning("could not log a command's exit code: %s", error)
    return dataclasses.replace(ending, revision_after=after, conflicts=tuple(arisen))


async def _all(jobs: list[Any]) -> list[Any]:
    """Like gather, but every job has ended before the first error is raised."""
    outcomes = await asyncio.gather(*jobs, return_exceptions=True)
    for outcome in outcomes:
        if isinstance(outcome, BaseException):
            raise outcome
    return outcomes
