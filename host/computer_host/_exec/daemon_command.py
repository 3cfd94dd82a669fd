"""A command that runs in a daemon: its step in the log, and the servers that it asks for."""

import asyncio
import contextlib
import secrets

from computer_protocol import messages as m

from .._common.errors import LinkDownError
from .._common.results import NetworkRequest, Skipped
from .._common.root import spelled
from .._store.publish import Cause
from .._sync.link import Link
from .backend import Ending
from .channel import Channel
from .output import OutputLog

_MOST_REQUESTS, _MOST_TOLD = 1024, 8
_STEP_WAIT = 2.0  # The longest that input waits for earlier changes to be stored.


def skipped_in(outcome: m.Outcome) -> tuple[Skipped, ...]:
    return tuple(Skipped(spelled(each.path), each.reason) for each in outcome.skipped)


class DaemonCommand(Channel):
    _link: Link | None

    def __init__(
        self, exec_id: str, start: m.Start | None, summary: str, output: OutputLog
    ) -> None:
        super().__init__(exec_id, start, output)
        # How the log describes its next changes.
        self.cause = Cause(
            "background" if start and start.background else "command", summary, exec_id
        )
        self.is_agent = bool(start and start.agent)
        self.is_tunnel = bool(start and start.port)
        self._exited: m.Exited | None = None
        self.requests: dict[NetworkRequest, None] = {}
        self._told: set[str] = set()
        self._skipped: dict[Skipped, None] = {}  # By earlier steps. Some are reported only once.

    @property
    def link(self) -> Link | None:
        """The last one that it was sent over."""
        return self._link

    def hear(self, message: m.Message) -> None:
        if isinstance(message, m.Exited) and not self.ended:
            self._exited = message
            self.end(message.output_size)
        else:
            super().hear(message)

    async def note(self, request: NetworkRequest) -> None:
        if len(self.requests) < _MOST_REQUESTS:
            self.requests[request] = None
        if not request.allowed:
            await self.tell(request.reason)

    async def tell(self, text: str) -> None:
        """On its stderr, as a client says only "refused". Each step is told a few, once each."""
        if self.is_agent:  # It would garble the screen. What was refused is listed at the end.
            return
        if text not in self._told and len(self._told) < _MOST_TOLD:
            self._told.add(text)
            end = "\r\n" if self._start and self._start.terminal else "\n"
            await self._output.add("stderr", f"computer: {text}{end}".encode())

    async def wait(self) -> Ending:
        await self.drain()
        if (message := self._exited) is None:
            return Ending("lost", None, requests=tuple(self.requests))
        return Ending(
            message.status,
            message.exit_code,
            skipped=tuple(self._skipped | dict.fromkeys(skipped_in(message.outcome))),
            unsaved=message.outcome.error,
            restarted=self.restarted,
            requests=tuple(self.requests),
        )

    async def begin_step(self, summary: str) -> None:
        # The daemon holds changes for a moment, and those belong to the step that is ending.
        if self._link and not self.ended:
            with contextlib.suppress(LinkDownError, TimeoutError):
                async with asyncio.timeout(_STEP_WAIT):
                    self._skipped |= dict.fromkeys(skipped_in(await self._link.barrier()))
        self._told.clear()
        key = f"{self.id}/{secrets.token_hex(4)}"
        self.cause = (
            Cause("command", summary, key)
            if summary
            else Cause("background", self.cause.summary, key)
        )
