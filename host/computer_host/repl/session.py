"""`Repl`: runs one cell at a time, and keeps what each successful one did."""

import asyncio
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

from .. import BackendError, ComputerError, Workspace
from ..lowlevel import Duration, seconds
from ..lowlevel.javascript import Run, checked_memory, unpack
from ..lowlevel.record_lock import LockLost
from ..tools import Reply, Tool
from ..tools.arguments import object_schema, string
from . import describe
from .grants import Grants
from .heap import Heap, summary
from .result import CellError, CellResult, cell_error
from .storage import Storage

_LONGEST_CELL = 1 << 20
_GRANTS_TIMEOUT = 60.0


class Repl:
    """A JavaScript session, kept in the workspace file under `name`.

    Its code reaches the outside only through `grants`: functions, objects, data and `ws.fs`, each
    under a global name. `timeout` limits a cell, and `memory` the session's heap, in bytes.
    """

    def __init__(
        self,
        ws: Workspace,
        name: str = "main",
        *,
        grants: Mapping[str, Any] | None = None,
        timeout: Duration = 30.0,
        memory: int = 256 << 20,
    ) -> None:
        if not isinstance(name, str) or not name:
            raise ValueError(f"a session's name must be a string that is not empty, not {name!r}")
        self.name = name
        self._timeout = seconds(timeout, "timeout")
        self._memory = checked_memory(memory)
        self._grants = Grants()
        for grant, value in (grants or {}).items():
            self._grants.add(grant, value)
        self._storage = Storage(ws, name)
        self._heap = Heap(self._storage, memory)
        self._running = asyncio.Lock()
        self._closed = False

    def __repr__(self) -> str:
        return f"Repl(name={self.name!r})"

    async def __aenter__(self) -> Self:
        self._closed = False
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Wait for a running cell, and stop the worker. The session stays in the file."""
        self._closed = True
        async with self._running:
            await self._heap.close()

    def grant(self, name: str, value: object) -> None:
        """Add or replace a grant, for the cells that follow."""
        self._grants.add(name, value)

    def revoke(self, name: str) -> None:
        """Withdraw a grant at once. What earlier calls to it returned is kept."""
        self._grants.remove(name)

    async def reset(self) -> None:
        """Erase the session and its journal. The grants stay."""
        async with self._running, self._storage.lock.held("reset()"):
            await self._storage.erase()

    async def eval(self, code: str, *, timeout: Duration | None = None) -> CellResult:
        """Run a cell. What it did is durable when this returns, unless the result has an error."""
        if not isinstance(code, str):
            raise TypeError(f"code must be a str, not {type(code).__name__}")
        limit = self._timeout if timeout is None else seconds(timeout, "timeout")
        if len(code) > _LONGEST_CELL:
            problem = f"a cell may have at most {_LONGEST_CELL:,} characters"
            return CellResult(error=CellError("RangeError", problem))
        async with self._running:
            if self._closed:
                raise ComputerError(f"{self!r} is closed")
            async with self._storage.lock.held(summary(code)) as abandoned:
                result = CellResult()
                if abandoned is not None:
                    result.notes.append(
                        f"An earlier cell was cut off: `{abandoned}`. It left the session as it "
                        "was and is not run again, but calls that it made may have taken effect."
                    )
                try:
                    return await self._run(code, limit, result)
                except BaseException:  # The worker may be in the middle of anything.
                    await self._heap.close()
                    raise

    def tool(self, name: str = "js") -> Tool:
        """A tool that runs cells here. Its description lists the grants as they are now."""

        async def run(code: str) -> Reply:
            result = await self.eval(code)
            return Reply(result.render(), is_error=result.error is not None)

        schema = object_schema({"code": string("The JavaScript to run.")})
        return Tool(name, describe.tool(self._grants.help), schema, run)

    async def _run(self, code: str, timeout: float, result: CellResult) -> CellResult:
        async def listen(message: dict[str, Any]) -> None:
            if message["op"] == "log":
                result.logs.append(message["text"])
            else:
                result.results.append(unpack(message["value"]))

        async def execute(start: dict[str, Any], limit: float) -> Run:
            return await engine.execute(start, limit, self._grants.call, listen, record=True)

        heap = self._heap
        engine = await heap.current(result.notes)
        # A change of grants is an entry of the journal, so an old cell replays with its own.
        if heap.head.grants != (digest := self._grants.digest):
            run = await execute(self._grants.manifest(), _GRANTS_TIMEOUT)
            if error := run.error(_GRANTS_TIMEOUT, self._memory):
                raise ComputerError(f"the session cannot take its grants: {error['message']}")
            await heap.keep(run, _GRANTS_TIMEOUT, release=False, grants=digest)
        number = heap.head.cells + 1
        try:
            run = await execute({"start": "cell", "code": code, "number": number}, timeout)
            end = run.end or {}
            result.notes.extend(end.get("notes", ()))
            if error := run.error(timeout, self._memory):
                await engine.undo()
                return replace(result, error=cell_error(error, number))
            await heap.keep(run, timeout, release=True, cells=number)
        except (TimeoutError, BackendError, LockLost) as failure:
            await heap.close()
            if isinstance(failure, TimeoutError):
                failed = CellError("TimeoutError", f"stopped after {timeout:g} s")
            else:
                failed = CellError("InternalError", str(failure))
            return replace(result, error=failed)
        return replace(result, value=unpack(end["value"]), text=end["text"])
