"""Runs one command on a machine that is up, without opening the workspace.

Importing and opening the store would take longer than most commands do.
"""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator

from .._common.errors import BackendError
from .._common.results import ExecResult
from .._exec.backend import Request
from .._exec.process import OutputLog, Process
from .._store.identity import id_while_open
from .channel import Options
from .guest import Guest, NoOwnerError, find_machine
from .rendezvous import Rendezvous


@contextlib.asynccontextmanager
async def visit(
    path: str, branch: str, options: Options, request: Request, output: OutputLog
) -> AsyncIterator[Process | None]:
    """Gives None, having started nothing, if there is no machine that these options may join."""

    async def follow() -> ExecResult:
        return execution.result(request.id, await execution.wait(), output)

    if not (guest := await _join(os.path.realpath(path), branch, options)):
        yield None
        return
    try:
        execution = await guest.start(request, output)
    except NoOwnerError:
        yield None
        return
    result = asyncio.create_task(follow())
    try:
        yield Process(request.id, output, execution, result, False)
    finally:
        await guest.close()
        await asyncio.gather(result, return_exceptions=True)


async def _join(path: str, branch: str, options: Options) -> Guest | None:
    if workspace_id := id_while_open(path, branch):
        place = Rendezvous(path, workspace_id)
        with contextlib.suppress(BackendError):  # The caller's next attempt explains it.
            if (machine := await find_machine(place)) and machine.admits(options):
                return Guest(place, machine, dependant=True)
    return None
