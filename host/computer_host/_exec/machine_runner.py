"""What the runners share whose commands end up in a daemon."""

import os
from abc import abstractmethod
from collections.abc import Awaitable, Callable

from computer_protocol import messages as m

from .backend import Request, Runner
from .channel import Channel
from .output import OutputLog
from .request import start_message


class MachineRunner(Runner):
    """Its commands share a Linux machine, which has processes that last, and ports.

    `forwards` holds the way to close each forwarded port that is open.
    """

    def __init__(self) -> None:
        self.forwards: set[Callable[[], Awaitable[None]]] = set()

    @abstractmethod
    async def run(self, start: m.Start, summary: str, output: OutputLog, user: str = "") -> Channel:
        """Returns once the daemon has taken it. `summary` is what the log calls it."""

    async def start(self, request: Request, output: OutputLog) -> Channel:
        try:
            return await self.run(start_message(request), request.summary, output, request.user)
        except OSError as error:
            if error.filename == "":  # It is about the directory, which only we can spell.
                error.filename = request.cwd
            raise

    async def connect(self, port: int, output: OutputLog) -> Channel:
        """Connect to a port on the machine's loopback. What it sends is the output."""
        start = m.Start(os.urandom(12).hex(), [], b"", {}, True, None, None, port)
        return await self.run(start, f"a connection to port {port}", output)

    def forwards_changed(self) -> None:
        """Whoever changes `forwards` calls this."""

    async def close_forwards(self) -> None:
        for close in list(self.forwards):
            await close()
