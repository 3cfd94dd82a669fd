"""Commands and cells that outlive the call that started them, and the tool that follows them.

That tool is named `job`, as a shell would say, and its replies use the word. It has nothing to do
with `computer_host.jobs`, so the code says "background work".
"""

import asyncio
import contextlib
import itertools
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from .. import Output
from .arguments import boolean, integer, object_schema, string
from .display import shown
from .reply import Reply, ToolError
from .tool import Addition

# How many seconds the caller of this tool will wait for a reply, if it has a limit.
patience: ContextVar[float | None] = ContextVar("patience", default=None)
# It is told of the work that a call waits for, and may show its `tail` meanwhile.
onlooker: "ContextVar[Callable[[Work], None] | None]" = ContextVar("onlooker", default=None)

TAIL = 8192

_MOST_RUNNING = 64
_MOST_ENDED = 64
_LONGEST_WAIT = 600.0
_FIRST_OUTPUT_WAIT, _QUIET = 2.0, 0.4
_MOST_UNREAD = 16 << 20


class Unread:
    """Output that the model has not been given. Past the limit, its middle goes."""

    def __init__(self) -> None:
        self.data = bytearray()
        self._dropped = 0

    def add(self, output: Output) -> None:
        if output.dropped:
            self.data += b"\n[%d bytes were not kept]\n" % output.dropped
        self.data += output.data
        if (excess := len(self.data) - _MOST_UNREAD) > _MOST_UNREAD // 8:
            del self.data[_MOST_UNREAD // 2 : _MOST_UNREAD // 2 + excess]
            self._dropped += excess

    def take(self) -> str:
        if self._dropped:
            note = f"\n[... {self._dropped:,} bytes were not kept ...]\n"
            self.data[_MOST_UNREAD // 2 : _MOST_UNREAD // 2] = note.encode()
        text, self.data, self._dropped = self.data.decode(errors="replace"), bytearray(), 0
        return text


class Work(ABC):
    """A command or a Python cell. `ended` is done once `report` would give its result."""

    title: str
    ended: "asyncio.Future[Any]"

    def __init__(self) -> None:
        self.printed = asyncio.Event()

    def begin(self, work: Awaitable[Any]) -> None:
        self.ended = asyncio.ensure_future(work)
        # The model may never ask for a report. asyncio would then log an error as never retrieved.
        self.ended.add_done_callback(lambda done: done.cancelled() or done.exception())

    @abstractmethod
    async def report(self) -> Reply:
        """What it has printed and changed since the last report, and how it ended, if it has."""

    @abstractmethod
    def tail(self) -> bytes:
        """The last `TAIL` bytes that it has printed."""

    @abstractmethod
    async def send(self, text: str) -> None: ...

    @abstractmethod
    async def stop(self) -> None:
        """End it, and wait until it has ended."""

    async def wait(self, seconds: float | None) -> None:
        if tell := onlooker.get():
            tell(self)
        limits = [each for each in (seconds, patience.get()) if each is not None]
        await asyncio.wait([self.ended], timeout=min(limits, default=None))

    async def wait_for_a_pause(self) -> None:
        """Wait for some output and then for quiet, as a person at a terminal would."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_FIRST_OUTPUT_WAIT):
                has_printed = False
                while not self.ended.done() and (self.printed.is_set() or not has_printed):
                    has_printed |= self.printed.is_set()
                    self.printed.clear()
                    await self.wait(_QUIET)


@dataclass(frozen=True, eq=False, kw_only=True)
class BackgroundTool(Addition):
    """Call `stop_all` when a conversation is discarded, as no model can stop its work then."""

    stop_all: Callable[[], Awaitable[None]] = field(repr=False)


class Background:
    def __init__(self) -> None:
        self._work: dict[int, Work] = {}
        self._numbers = itertools.count(1)

    def check_room(self) -> None:
        if sum(not work.ended.done() for work in self._work.values()) >= _MOST_RUNNING:
            raise ToolError(f"{_MOST_RUNNING} jobs are running already. Stop one first.")

    def number_of(self, work: Work) -> int | None:
        return next((number for number, each in self._work.items() if each is work), None)

    async def finish(self, work: Work, *, detach: bool = False) -> Reply:
        """The reply to the call that started `work`, which gets a number if it is still running."""
        try:
            await (work.wait_for_a_pause() if detach else work.wait(None))
        except asyncio.CancelledError:
            await work.stop()
            raise
        if work.ended.done() and not detach:
            return await work.report()
        ended = [number for number, each in self._work.items() if each.ended.done()]
        for number in ended[:-_MOST_ENDED]:
            del self._work[number]
        self._work[number := next(self._numbers)] = work
        return await self._report(number, f" Follow it with job(id={number}).")

    def tool(self, reach: Callable[[], dict[str, Any]]) -> BackgroundTool:
        description = (
            "Get a job's output since you last looked, and its result once it has ended. Send it "
            "input, wait for it, or stop it. With no id, list the jobs."
        )
        schema = object_schema(
            {},
            id=integer("The job.", minimum=1),
            input=string("A line to type. \\u0003 is Ctrl-C, and \\u0004 ends the input."),
            wait={"type": "number", "description": "Seconds to wait for its end.", "minimum": 0},
            kill=boolean("Stop it."),
        )
        return BackgroundTool(
            "job",
            description,
            schema,
            self._follow,
            needs="exec",
            destructive=True,
            stop_all=self._stop_all,
            live=reach,
        )

    async def _stop_all(self) -> None:
        running = [work for work in self._work.values() if not work.ended.done()]
        await asyncio.gather(*(work.stop() for work in running))

    async def _follow(
        self, id: int | None = None, input: str | None = None, wait: float = 0, kill: bool = False
    ) -> Reply | str:
        if id is None and not (input or wait or kill):
            return self._listing()
        if id is None or id not in self._work:
            raise ToolError(
                f"{'Give an id' if id is None else f'There is no job {id}'}.\n{self._listing()}"
            )
        work = self._work[id]
        if input is not None and not (kill or work.ended.done()):
            work.printed.clear()
            await work.send(input)
            if not wait:
                await work.wait_for_a_pause()
        if kill:
            await work.stop()
        elif wait:
            await work.wait(min(wait, _LONGEST_WAIT))
        reply = await self._report(id)
        return Reply(reply.text, media=reply.media) if kill else reply

    async def _report(self, number: int, advice: str = "") -> Reply:
        work = self._work[number]
        state = "has ended." if work.ended.done() else f"is running.{advice}"
        reply = await work.report()
        text = f"Job {number} {state}\n{reply.text or '[No new output.]'}"
        return Reply(text, reply.is_error, reply.media)

    def _listing(self) -> str:
        rows = [
            f"{number} ({'ended' if work.ended.done() else 'running'}): {shown(work.title)[:120]}"
            for number, work in self._work.items()
        ]
        return "\n".join(rows) or "[There are no jobs.]"
