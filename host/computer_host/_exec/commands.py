"""Starts a command on a backend, and follows it to its result.

`computer exec` comes this way without opening the store, so this must not import that.
"""

import asyncio
from collections.abc import Awaitable, Iterable
from typing import TYPE_CHECKING, TypeVar, cast

from computer_protocol import messages as m

from .._common.errors import BackendError, SyncError
from .._common.results import ExecResult, Skipped
from .._common.tasks import Tasks
from .backend import Execution, Request, Runner
from .machine.rendezvous import Address
from .machine_runner import MachineRunner
from .output import OutputLog
from .process import Process

if TYPE_CHECKING:
    from .._store.store import Store
    from .forward import Forward
    from .programs import Programs

T = TypeVar("T")


class Commands:
    """A branch's runners, by their backends' ids, and the commands that are running on them.

    With no `store`, the only runner must be a guest, whose keeper has one.
    """

    def __init__(self, runners: dict[str, Runner], address: Address, store: "Store | None") -> None:
        self.runners = runners
        self._address = address
        self._store = store
        self._running: dict[str, Process] = {}
        self._feeding = Tasks()

    def runner(self, backend: str | None) -> Runner:
        if not self.runners:
            raise BackendError("this workspace has no backends, so it cannot run commands")
        if backend is None:
            return next(iter(self.runners.values()))
        if backend not in self.runners:
            known = ", ".join(map(repr, self.runners))
            raise BackendError(f"there is no backend {backend!r}; this workspace has {known}")
        return self.runners[backend]

    async def spawn(
        self, request: Request, output: OutputLog, backend: str | None = None, stdin: bytes = b""
    ) -> Process:
        execution = await self.runner(backend).start(request, output)
        if stdin:  # It may be more than the command will read, so nothing waits for it.
            self._feeding.spawn(execution.write(bytes(stdin), True))
        return self._as_process(request.id, execution, output, bool(request.terminal))

    async def attach(self, exec_id: str, backend: str | None, output: OutputLog) -> Process:
        if exec_id in self._running:
            return self._running[exec_id]
        for runner in self._chosen(backend):
            if execution := await runner.attach(exec_id, output):
                return self._as_process(exec_id, execution, output, False)
        raise BackendError(f"no running daemon knows the command {exec_id!r}")

    def forward(self, port: int, local_port: int, backend: str | None = None) -> "Forward":
        from .forward import Forward

        if not isinstance(runner := self.runner(backend), MachineRunner):
            name = backend or next(iter(self.runners))
            raise BackendError(f"the backend {name!r} runs no daemon, so it has no ports")
        return Forward(runner, port, local_port)

    def programs(self) -> "Programs":
        from .programs import Programs

        return Programs(self._address, next((e for e in self.runners.values() if e.is_guest), None))

    async def ready(self, backend: str | None) -> None:
        await _all(runner.ready() for runner in self._chosen(backend))

    async def sync(self) -> tuple[Skipped, ...]:
        syncs = [runner.sync for runner in self.runners.values()]
        if self._may_miss_machine():
            from .machine.guest import sync_machine

            syncs.append(lambda: sync_machine(self._address))
        if len(syncs) > 1:  # Each must store its changes before the others can be shown them.
            await _all(sync() for sync in syncs)
        return tuple(each for skipped in await _all(sync() for sync in syncs) for each in skipped)

    async def activity(self) -> list[m.Running]:
        surveys = [runner.activity() for runner in self.runners.values()]
        if self._may_miss_machine():
            from .machine.guest import survey_machine

            surveys.append(survey_machine(self._address))
        return [each for running in await _all(surveys) for each in running]

    async def close(self) -> None:
        try:
            await _all(runner.close() for runner in self.runners.values())
        finally:
            results = [process.wait() for process in self._running.values()]
            await asyncio.gather(*results, return_exceptions=True)

    def _chosen(self, backend: str | None) -> Iterable[Runner]:
        return self.runners.values() if backend is None else [self.runner(backend)]

    def _may_miss_machine(self) -> bool:
        """Other calls may be running the branch's machine, though no runner of ours joins it."""
        is_guest = any(runner.is_guest for runner in self.runners.values())
        return not is_guest and self._address.may_be_served()

    def _as_process(
        self, exec_id: str, execution: Execution, output: OutputLog, is_terminal: bool
    ) -> Process:
        result = asyncio.create_task(self._result(exec_id, execution, output))
        process = self._running[exec_id] = Process(exec_id, output, execution, result, is_terminal)
        return process

    async def _result(self, exec_id: str, execution: Execution, output: OutputLog) -> ExecResult:
        try:
            ending = await execution.wait()
            if self._store and ending.revision_after is None:  # No keeper has settled it.
                from .settle import settle

                ending = await settle(self._store, exec_id, execution, ending)
        finally:
            self._running.pop(exec_id, None)
        result = ExecResult(
            id=exec_id,
            status=ending.status,
            exit_code=ending.exit_code,
            stdout_bytes=output.captured("stdout"),
            stderr_bytes=output.captured("stderr"),
            truncated=output.truncated,
            revision_before=execution.revision_before,
            revision_after=ending.revision_after or execution.revision_before,
            value=ending.value,
            conflicts=ending.conflicts,
            skipped=ending.skipped,
            restarted=ending.restarted,
            requests=ending.requests,
        )
        if ending.unsaved:
            raise SyncError(f"the command's changes are not stored: {ending.unsaved}", result)
        return result


async def _all(calls: Iterable[Awaitable[T]]) -> list[T]:
    """Like gather, but every call has ended before the first error is raised."""
    results = await asyncio.gather(*calls, return_exceptions=True)
    for each in results:
        if isinstance(each, BaseException):
            raise each
    return cast(list[T], results)
