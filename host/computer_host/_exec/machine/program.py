"""A program that the keeper owns, with its screen and those who watch it.

Theory of operation. Output goes to the `Screen`, and as it is to each `Watcher`. None of them makes
it wait. Many may type, but a terminal has one size, and a question must get one reply. Both come
from the *lead*: the watcher that last arrived, typed or changed its size. With no lead, or one that
does not reply, the screen answers.

A program with no terminal has the pipes of the call that started it, its *piper*. While that call
lasts they are pipes in earnest: nothing is dropped, and a slow reader slows the program.
"""

import asyncio
import contextlib
import logging
import pkgutil
import signal
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ..._common.errors import ComputerError
from ..._common.results import Output
from ..._common.tasks import Tasks, running
from ..backend import Ending
from ..daemon_command import DaemonCommand
from ..daemon_runner import DaemonRunner
from ..output import OutputLog
from ..screen.screen import Screen
from ..screen.sequences import QUESTION, REPLY, UNTYPED, Splitter
from . import messages as k
from .companion import Companion
from .ports import Ports
from .watcher import Watcher

if TYPE_CHECKING:
    from ..._store.store import Store
    from .workspace_file import WorkspaceFile

log = logging.getLogger("computer_host")

GRACE = 10.0  # Between SIGTERM and SIGKILL.
_REPLY_WAIT = 1.5
_MOST_UNANSWERED = 256
_USUAL_SIZE = (24, 80)


class Program:
    command: DaemonCommand  # Once it has started.

    def __init__(
        self, name: str, launch: k.Launch, runner: DaemonRunner, file: "WorkspaceFile"
    ) -> None:
        self.name = name
        self.runner = runner
        self.ports = Ports(runner)
        self.watchers: dict[Watcher, None] = {}  # The last terminal among them is the lead.
        self.piper: Watcher | None = None
        self.has_started = False
        self.is_stopping = False
        self.ended = asyncio.Event()
        start = launch.start
        size = (start.terminal.rows, start.terminal.columns) if start.terminal else None
        self.screen = Screen(*(size or _USUAL_SIZE), may_skip=not size)
        self._facts = k.Program(
            start.id, name, launch.summary, time.time(), size, launch.plan, start.role == "service"
        )
        self._launch = launch
        self._file = file
        self._companion = Companion(self, {})
        self._splitter = Splitter()
        self._unanswered: list[tuple[float, Watcher | None, bytes]] = []
        self._was_asked = asyncio.Event()
        self._tasks = Tasks()

    @property
    def store(self) -> "Store":
        return self._file.store

    def facts(self) -> k.Program:
        return replace(self._facts, ports=self.ports.pairs, watchers=len(self.watchers))

    async def start(self) -> None:
        launch, plan = self._launch, self._launch.plan
        try:
            await self.ports.open(plan.ports)
            if plan.companion:
                self._companion = pkgutil.resolve_name(plan.companion)(self, plan.settings)
            start = await self._companion.prepare(launch.start)
            output = OutputLog(0, self._show)
            self.command = await self.runner.run(start, launch.summary, output, launch.user)
        except BaseException:
            await self.ports.close()
            await self._accompanied(self._companion.finish(None))
            raise
        self._facts = replace(self._facts, revision_before=self.command.revision_before)
        self.has_started = True
        if self.is_stopping:
            await self.command.stop(GRACE)

    async def follow(self, settle: Callable[[DaemonCommand], Awaitable[Ending]]) -> k.Program:
        """To its end. Nobody is told of that until `conclude`."""
        async with running(self._accompanied(self._companion.accompany()), self._answer_late()):
            ending = await settle(self.command)
        await self._tasks.cancel()
        ports = self.ports.pairs
        await self.ports.close()
        report = tuple(await self._accompanied(self._companion.finish(ending)) or ())
        return replace(self._facts, ending=ending, until=time.time(), ports=ports, report=report)

    def conclude(self, facts: k.Program) -> None:
        self._facts = facts
        self.ended.set()
        for watcher in self.watchers:
            watcher.tell()

    async def stop(self) -> None:
        if not self.is_stopping:
            self.is_stopping = True
            if self.has_started:
                await self.command.stop(GRACE)
        if self.piper:  # One that does not read would hold its end back.
            asyncio.get_running_loop().call_later(GRACE, self.piper.relay.discard_output)
        await self.ended.wait()

    async def signal(self, number: int) -> None:
        if self.has_started:
            await self.command.signal(number)

    def add(self, watcher: Watcher) -> None:
        """Show it what there is so far."""
        old = self._facts.size
        if watcher.size and old:
            self._take_size(watcher.size)
        watcher.offer(self.screen.draw() if watcher.size and old else self.screen.lines())
        self.watchers[watcher] = None
        if self._facts.size != old:
            self._tasks.spawn(self._send_size())

    def remove(self, watcher: Watcher) -> None:
        del self.watchers[watcher]
        if watcher is self.piper:
            self.piper = None
            if self.has_started:
                self._tasks.spawn(self.command.write(b"", True))
        elif lead := self._lead():
            self._tasks.spawn(self.follow_size(lead))

    async def follow_size(self, watcher: Watcher) -> None:
        """It becomes the lead."""
        if watcher.size and watcher in self.watchers and self._facts.size:
            self.watchers[watcher] = self.watchers.pop(watcher)
            if watcher.size != self._facts.size:
                self._take_size(watcher.size)
                await self._send_size()

    async def take_input(self, watcher: Watcher, data: bytes, last: bool) -> None:
        if watcher is self.piper:
            await self.command.write(data, last)
        elif not self._facts.size:
            if b"\x03" in data:  # It has no keyboard, but Ctrl-C should do what it always does.
                await self.signal(signal.SIGINT.value)
        elif data := self._companion.typed(self._without_late_replies(watcher, data)):
            if not UNTYPED.fullmatch(data):
                await self.follow_size(watcher)
            if self._cuts_steps and (b"\r" in data or b"\n" in data):
                # Never the keys themselves, which may be a password.
                await self.command.begin_step(f"(typed in {self.name})")
            await self.command.write(data, False)

    @property
    def _cuts_steps(self) -> bool:
        return not (
            self._companion.cuts_steps or self._launch.start.agent or self._facts.is_service
        )

    def _lead(self) -> Watcher | None:
        return next((each for each in reversed(self.watchers) if each.size), None)

    def _take_size(self, size: tuple[int, int]) -> None:
        if size != self._facts.size:
            self._facts = replace(self._facts, size=size)
            self.screen.resize(*size)
            for each in self.watchers:
                each.tell()

    async def _send_size(self) -> None:
        if self.has_started and self._facts.size:
            await self.command.resize(*self._facts.size)

    async def _show(self, output: Output) -> None:
        data = self._splitter.whole(output.data)
        if not self._facts.size:
            data = data.replace(b"\n", b"\r\n")
        lead = self._lead() if self._facts.size else None
        unasking = self._feed(data, lead)
        for watcher in self.watchers:
            if watcher is not self.piper:
                watcher.offer(data if watcher is lead else unasking)
        if self.piper:
            await self.piper.pass_on(output.stream, output.data)
        await asyncio.sleep(0)  # A flood must leave the keeper time for its other work.

    def _feed(self, data: bytes, lead: Watcher | None) -> bytes:
        """Returns the same without its questions."""
        parts, at = [], 0
        for question in QUESTION.finditer(data):
            parts.append(data[at : question.start()])
            self.screen.feed(parts[-1])
            at = question.end()
            has_room = self._facts.size and len(self._unanswered) < _MOST_UNANSWERED
            if has_room and (answer := self.screen.answer(question[0])):
                asked = lead if lead and not lead.is_behind else None
                due = time.monotonic() + (_REPLY_WAIT if asked else 0)
                self._unanswered.append((due, asked, answer))
                self._was_asked.set()
        parts.append(data[at:])
        self.screen.feed(parts[-1])
        return b"".join(parts)

    def _without_late_replies(self, watcher: Watcher, data: bytes) -> bytes:
        if watcher.overdue_replies:
            data, dropped = REPLY.subn(b"", data, watcher.overdue_replies)
            watcher.overdue_replies -= dropped
        asked = [each for each in self._unanswered if each[1] is watcher]
        for each in asked[: len(REPLY.findall(data)) if asked else 0]:
            self._unanswered.remove(each)
        return data

    async def _answer_late(self) -> None:
        while True:
            if not self._unanswered:
                self._was_asked.clear()
                await self._was_asked.wait()
            elif (wait := self._unanswered[0][0] - time.monotonic()) > 0:
                await asyncio.sleep(wait)
            else:
                _, asked, answer = self._unanswered.pop(0)
                if asked:
                    asked.overdue_replies += 1
                with contextlib.suppress(ComputerError, ValueError):
                    await self.command.write(answer, False)

    async def _accompanied(self, work: Awaitable[list[str] | None]) -> list[str] | None:
        try:
            return await work
        except Exception:
            log.exception("the keeper's work for %s failed", self.name)
            return None
