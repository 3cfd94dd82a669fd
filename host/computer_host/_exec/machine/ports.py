"""Ports that the keeper holds open on the host's loopback, for a program or a call."""

import os
from collections.abc import Iterable

from ..._common.errors import BackendError
from ..daemon_runner import DaemonRunner
from ..forward import Forward


class Ports:
    """`pairs` has each port of the host, with the machine's that it leads to."""

    def __init__(self, runner: DaemonRunner) -> None:
        self.pairs: tuple[tuple[int, int], ...] = ()
        self._runner = runner
        self._forwards: list[Forward] = []

    async def open(self, pairs: Iterable[tuple[int, int]]) -> None:
        for host_port, port in pairs:
            forward = Forward(self._runner, port, host_port)
            # It is there already, and our listening would keep the program from doing so.
            if not (self._runner.settings.spec.shares_loopback and host_port == port):
                try:
                    self._forwards.append(await forward)
                except OSError as error:
                    reason = os.strerror(error.errno or 0)
                    raise BackendError(f"cannot open port {host_port}: {reason}") from None
            self.pairs += ((forward.port, port),)

    async def close(self) -> None:
        self.pairs = ()
        while self._forwards:
            await self._forwards.pop().close()
