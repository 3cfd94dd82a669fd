"""The conversation with the task agent, which is kept in the workspace file as it goes."""

import asyncio
import contextlib
import json
import logging
import secrets
import time
from collections.abc import AsyncGenerator
from pathlib import Path
from typing import Any, TypeAlias

from fastapi import HTTPException

from .. import ComputerError, Workspace
from .._common.tasks import running
from ..agent import ChatModel, run_task
from ..lowlevel.held_files import hold, read_held
from ..tools import Tools, create_tools
from ..tools.background import BackgroundTool, Work, onlooker
from ..tools.terminal import as_on_terminal

log = logging.getLogger("computer_host")

Event: TypeAlias = dict[str, Any]

_MOST_TURNS = 30
_INTERVAL = 0.3
_STOP_WAIT = 10.0
_LAST = ("answer", "limit", "error", "stopped")
_CUT_OFF = "The console stopped before the agent had finished. Send a message to go on."
_OVERTAKEN = "Another console has changed this chat."


class Conversation:
    """`events` is what the page shows, and `_history` what the model is sent.

    Each has a record for every item. The record `stamp` changes with any of them, which is how two
    consoles on one workspace notice each other. The record `worker` names a file that the console
    which runs the agent holds, so the others can tell whether it still does. Under that name it
    stores a running call's output, and they ask it to stop.
    """

    def __init__(self, ws: Workspace) -> None:
        self.events: list[Event] = []
        self.tools: Tools | None = None  # They hold its background commands and its Python.
        self._ws = ws
        self._records = ws.records("console chat")
        self._live = ws.records("console chat live")
        self._worker = ""
        self._is_elsewhere = False
        self._awaited: Work | None = None
        self._history: list[dict[str, Any]] = []
        self._saved: dict[str, object] = {}
        self._stamp: bytes | None = None
        self._work: asyncio.Task[None] | None = None
        self._turn = asyncio.Lock()
        self._changed = asyncio.Event()

    @property
    def busy(self) -> bool:
        """Whether the agent is working in this console."""
        return self._work is not None and not self._work.done()

    @property
    def busy_anywhere(self) -> bool:
        """As of the last `refresh`."""
        return self.busy or self._is_elsewhere

    async def output(self) -> str:
        """The end of what the running call has printed."""
        stored = await self._live.get(self._output_key()) if self.busy_anywhere else None
        return (stored or b"").decode()

    async def refresh(self) -> None:
        async with self._turn:
            await self._load()

    async def send(self, model: ChatModel, text: str) -> int:
        """Start the agent on a message, and return the index of that message's event."""
        async with self._turn:
            await self._require_idle()
            start = len(self.events)
            self._worker = secrets.token_hex(8)
            self._add(type="user", text=text)
            self._work = asyncio.create_task(self._answer(model, text))
            await asyncio.sleep(0)  # A task that is cancelled before it starts cannot clean up.
            return start

    async def follow(self, index: int) -> AsyncGenerator[Event, None]:
        """The events from `index` to the end of that message's work."""
        work = self._work
        while work:
            if index >= len(self.events):
                await self._changed.wait()
                continue
            event = self.events[index]
            if event["type"] in _LAST:
                await asyncio.wait([work])  # So that the next message is not refused.
                work = None
            yield event
            index += 1

    async def stop(self) -> None:
        if work := self._work:
            self._cancel()
            await asyncio.wait([work])

    async def stop_anywhere(self) -> None:
        await self.refresh()
        if self._is_elsewhere:
            await self._live.update({f"stop/{self._worker}": b"asked"})
            deadline = time.monotonic() + _STOP_WAIT
            while self._is_elsewhere and time.monotonic() < deadline:
                await asyncio.sleep(_INTERVAL)
                await self.refresh()
        await self.stop()

    async def clear(self) -> None:
        async with self._turn:
            await self._require_idle()
            await self._drop_tools()
            self.events, self._history = [], []
            await self._save()

    async def close(self) -> None:
        await self.stop()
        await self._drop_tools()

    async def _drop_tools(self) -> None:
        tools, self.tools = self.tools, None
        for tool in tools or ():
            if isinstance(tool, BackgroundTool):
                await tool.stop_all()

    async def _require_idle(self) -> None:
        await self._load()
        if self.busy_anywhere:
            raise HTTPException(409, "The agent is still working on the last message.")

    async def _answer(self, model: ChatModel, text: str) -> None:
        with contextlib.ExitStack() as held:
            await self._converse(model, text, held)
            with contextlib.suppress(ComputerError, OSError):
                if left := await self._live.items():
                    await self._live.update({key: None for key, _ in left})

    async def _converse(self, model: ChatModel, text: str, held: contextlib.ExitStack) -> None:
        """The worker's file goes into `held`, so that it outlasts the saving of the last event."""
        onlooker.set(lambda work: setattr(self, "_awaited", work))
        try:
            held.enter_context(hold(self._held_file(), mode=self._ws.path.stat().st_mode & 0o660))
            self.tools = self.tools or create_tools(self._ws)
            await self._save()
            options: dict[str, Any] = {"history": self._history, "tools": self.tools}
            task = run_task(self._ws, model, text, max_turns=_MOST_TURNS, **options)
            async with contextlib.aclosing(task), running(self._attend()):
                async for each in task:
                    self._add(
                        type=each.kind, text=each.text, tool=each.tool, is_error=each.is_error
                    )
                    await self._save()
            return
        except asyncio.CancelledError:
            ending = {"type": "stopped"}
        except Exception as error:
            if not isinstance(error, ComputerError | OSError):
                log.exception("the agent failed")
            ending = {"type": "error", "detail": str(error) or type(error).__name__}
        self._add(**ending)
        with contextlib.suppress(ComputerError):  # It may be what failed.
            await self._save()

    async def _attend(self) -> None:
        """Store the running call's output as it comes, and obey another console's Stop."""
        stored = "", b""
        with contextlib.suppress(ComputerError, OSError):  # The agent meets the same fault.
            while True:
                await asyncio.sleep(_INTERVAL)
                if await self._live.get(f"stop/{self._worker}"):
                    self._cancel()
                key, tail = self._output_key(), self._awaited.tail() if self._awaited else b""
                if tail and (key, tail) != stored:
                    text = as_on_terminal(tail.decode(errors="replace"))
                    await self._live.update({stored[0]: None, key: text.encode()})
                    stored = key, tail

    def _output_key(self) -> str:
        return f"output/{self._worker}/{len(self.events)}"

    def _held_file(self) -> Path:
        return Path(f"{self._ws.path}-job-{self._worker}")

    def _cancel(self) -> None:
        # A second cancellation would cut its cleaning up short.
        if self._work and not self._work.cancelling():
            self._work.cancel()

    def _add(self, **event: Any) -> None:
        self._awaited = None
        self.events.append(event | {"time": time.time()})
        self._changed.set()
        self._changed = asyncio.Event()

    def _items(self) -> dict[str, object]:
        lists = {"event": self.events, "message": self._history}
        return {f"{kind}/{n:08}": each for kind in lists for n, each in enumerate(lists[kind])}

    async def _load(self) -> None:
        while not self.busy:
            if await self._records.get("stamp") != self._stamp:
                await self._read()
            is_unfinished = bool(self.events) and self.events[-1]["type"] not in _LAST
            self._is_elsewhere = is_unfinished and read_held(self._held_file()) is not None
            if self._is_elsewhere or not is_unfinished:
                return
            # Its worker has gone. If that has stored nothing more meanwhile, it was cut off.
            if await self._records.get("stamp") == self._stamp:
                last = self.events[-1]
                if last["type"] == "user":  # The task loop had not yet yielded the history with it.
                    self._history.append({"role": "user", "content": last["text"]})
                self.events.append({"type": "error", "detail": _CUT_OFF, "time": last["time"]})

    async def _read(self) -> None:
        stored = dict(await self._records.items())
        self._stamp = stored.pop("stamp", None)
        self._worker = stored.pop("worker", b"").hex()
        self.events = [json.loads(stored[key]) for key in stored if key.startswith("event/")]
        self._history = [json.loads(stored[key]) for key in stored if key.startswith("message/")]
        self._saved = self._items()

    async def _save(self) -> None:
        """Write what is new. The task loop replaces a message, and never changes one in place."""
        items, stamp = self._items(), secrets.token_bytes(8)
        changes: dict[str, bytes | None] = dict.fromkeys(self._saved.keys() - items.keys())
        for key, item in items.items():
            if self._saved.get(key) is not item:
                changes[key] = json.dumps(item).encode()

        async def write() -> None:
            expected = {"stamp": self._stamp}
            marks = {"stamp": stamp, "worker": bytes.fromhex(self._worker)}
            if not await self._records.update(changes | marks, expect=expected):
                raise ComputerError(_OVERTAKEN)
            self._saved, self._stamp = items, stamp

        writing = asyncio.create_task(write())
        try:
            await asyncio.shield(writing)
        except asyncio.CancelledError:
            await writing  # It may land, and the next write must know.
            raise
