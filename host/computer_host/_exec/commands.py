"""Checks a caller's command, starts it on a backend, and makes its result."""

import asyncio
import logging
import os
import secrets
import shlex
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from .._common.durations import Duration, seconds
from .._common.errors import BackendError, StoreError, SyncError
from .._common.options import checked_env
from .._common.results import Conflict, ExecResult, Skipped
from .._files.paths import PathArg
from .._store import conflicts
from .._store.publish import record_exit
from .._store.store import Store
from .._store.view import Transaction, read_head
from ..fs.filesystem import FileSystem
from .backend import Backend, Execution, Request, Runner
from .process import OutputLog, Process, check_terminal_size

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
        before = execution.revision_before

        def aftermath(db: Transaction) -> tuple[int, list[Conflict]]:
            head = read_head(db).revision
            return head, conflicts.between(db, before, head) if head > before else []

        try:
            ending = await execution.wait()
            after, arisen = await self._store.read(aftermath)
            if after > before and ending.exit_code is not None:
                await self._record_exit(exec_id, before, ending.exit_code)
        finally:
            self._running.pop(exec_id, None)
        result = ExecResult(
            id=exec_id,
            status=ending.status,
            exit_code=ending.exit_code,
            stdout_bytes=output.captured("stdout"),
            stderr_bytes=output.captured("stderr"),
            truncated=output.truncated,
            revision_before=before,
            revision_after=after,
            value=ending.value,
            conflicts=tuple(arisen),
            skipped=ending.skipped,
            restarted=ending.restarted,
            requests=ending.requests,
        )
        if ending.unsaved:
            raise SyncError(f"the command's changes are not stored: {ending.unsaved}", result)
        return result

    async def _record_exit(self, exec_id: str, before: int, code: int) -> None:
        try:
            await self._store.write(
                lambda db: record_exit(db, exec_id, before, code), durable=False
            )
        except StoreError as error:  # The log is the poorer, but the result stands.
            log.warning("could not log a command's exit code: %s", error)


def make_request(
    command: Command,
    *,
    cwd: PathArg | None,
    env: Mapping[str, str] | None,
    stdin: bool,
    terminal: tuple[int, int] | None,
    timeout: Duration | None,
    input: Any,
) -> Request:
    if isinstance(command, bytes) or not isinstance(command, Sequence):
        raise TypeError(f"command must be a str or a list of them, not {type(command).__name__}")
    checked = command if isinstance(command, str) else tuple(map(os.fsdecode, command))
    if checked == ():
        raise ValueError("command is an empty list: it needs at least the program's name")
    summary = checked if isinstance(checked, str) else shlex.join(checked)
    directory = None if cwd is None else os.fsdecode(cwd)
    if "\0" in summary or "\0" in (directory or ""):
        raise ValueError("a command and its cwd cannot contain a NUL character")
    variables = checked_env(env)
    if terminal:
        check_terminal_size(*terminal)
    limit = None if timeout is None else seconds(timeout, "timeout")
    exec_id = secrets.token_hex(12)
    return Request(exec_id, checked, directory, variables, stdin, terminal, limit, input, summary)


async def _all(jobs: list[Any]) -> list[Any]:
    """Like gather, but every job has ended before the first error is raised."""
    outcomes = await asyncio.gather(*jobs, return_exceptions=True)
    for outcome in outcomes:
        if isinstance(outcome, BaseException):
            raise outcome
    return outcomes
