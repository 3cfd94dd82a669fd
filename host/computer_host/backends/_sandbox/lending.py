"""Binds that come and go while the sandbox runs: an agent's program and its state."""

import asyncio
import contextlib
import json
import os
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ..._common.errors import BackendError
from ..._common.root import LENT
from ..._exec.daemon import Loan

_MOUNTER = os.path.join(os.path.dirname(__file__), "mounter.py")


class Loans:
    """`pid` is bubblewrap's. The daemon has each target under `prefix`."""

    def __init__(self, pid: int, prefix: str) -> None:
        self._pid = pid
        self._prefix = prefix
        self._holders: Counter[str] = Counter()
        self._changing = asyncio.Lock()

    async def lend(self, loans: Sequence[Loan]) -> None:
        async with self._changing:
            await self._mount([each for each in loans if not self._holders[each.target]], [])
            self._holders.update(each.target for each in loans)

    async def take_back(self, loans: Sequence[Loan]) -> None:
        async with self._changing:
            self._holders.subtract(targets := [each.target for each in loans])
            await self._mount([], [each for each in targets if not self._holders[each]])

    async def _mount(self, added: list[Loan], dropped: list[str]) -> None:
        if not (added or dropped):
            return
        order = [
            await asyncio.to_thread(_child_of, self._pid),
            self._prefix + LENT,
            not self._holders,  # A count stays, even at 0.
            [each._replace(target=self._prefix + each.target) for each in added],
            [self._prefix + each for each in dropped],
        ]
        pipe = asyncio.subprocess.PIPE
        mounter = await asyncio.create_subprocess_exec(
            sys.executable, "-I", "-S", _MOUNTER, stdin=pipe, stderr=pipe
        )
        _, said = await mounter.communicate(json.dumps(order).encode())
        if mounter.returncode:
            raise BackendError(
                "could not change what the running sandbox is shown, which needs Linux 5.12 or "
                f"later: {said.decode(errors='replace')}"
            )


def _child_of(pid: int) -> int:
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            if b"\nPPid:\t%d\n" % pid in Path(f"/proc/{name}/status").read_bytes():
                return int(name)
    raise BackendError("the sandbox has gone")
