"""The host's side of a run: it serves the code's calls and feeds their answers back as steps.

The steps of a run are all that it took from outside. Fed to the same code again, by any engine,
they rebuild the same state with no call being made.
"""

import asyncio
import errno
import hashlib
import json
import os
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Self, TypeAlias

from ..._common.errors import BackendError
from ..._common.frames import Message
from ..._common.tasks import Tasks
from ..worker import Worker
from . import values

# The JSON that a step was given, and the clock's readings during it.
RecordedInput: TypeAlias = tuple[str, list[list[int]]]
Serve: TypeAlias = Callable[[list[str], list[Any]], Awaitable[Any]]
Listen: TypeAlias = Callable[[Message], Awaitable[None]]

_LARGEST_ANSWER = 48 << 20
_LARGEST_BATCH = 1 << 20
_MOST_RECORDED = 256 << 20
_GRACE = 2.0  # A worker that stops at the deadline by itself need not be killed.
_LAST_CALLS_WAIT = 1.0


class Exit(BaseException):
    """Raised by what serves a call, it ends the run at once."""

    def __init__(self, code: int) -> None:
        self.code = code


@dataclass
class Run:
    """`end` is set if the code ran to its end, and otherwise `fault` says what stopped it.

    A fault is "time", "memory", "stack", "record" or "engine". `calls` is a digest of the calls.
    """

    end: Message | None = None
    fault: str = ""
    stack: str = ""
    calls: str = ""
    steps: list[RecordedInput] = field(default_factory=list)

    def error(self, timeout: float, memory: int) -> Message | None:
        """The name, message and stack of what went wrong, if something did."""
        if self.end is not None:
            return self.end.get("error")
        name, message = {
            "time": ("TimeoutError", f"stopped after {timeout:g} s"),
            "memory": ("InternalError", f"out of memory: the limit is {memory >> 20} MiB"),
            "stack": ("RangeError", "Maximum call stack size exceeded"),
            "record": ("RangeError", f"calls returned over {_MOST_RECORDED >> 20} MiB in all"),
            "engine": ("InternalError", "the JavaScript engine failed"),
        }[self.fault]
        return {"name": name, "message": message, "stack": self.stack}


class Engine:
    """A worker process with one heap. Only an engine of the same `build` can load that heap."""

    def __init__(self, worker: Worker) -> None:
        self.build, self.close = worker.build, worker.close
        self._worker = worker

    @classmethod
    async def start(cls) -> Self:
        return cls(await Worker.start("javascript"))

    @property
    def alive(self) -> bool:
        return self._worker.alive

    async def reset(self, memory: int) -> None:
        """Start a fresh heap, which may grow to `memory` bytes."""
        await self._worker.send({"op": "reset", "memory": memory})

    async def load(self, memory: int, deltas: list[bytes]) -> None:
        await self._worker.send({"op": "load", "memory": memory, "deltas": len(deltas)})
        for delta in deltas:
            await self._worker.send({}, delta)

    async def save(self, *, whole: bool) -> tuple[Message, bytes]:
        """The heap's `size` and the bytes `changed`, and its delta from the last save, or all."""
        return await self._worker.ask({"op": "save", "whole": whole})

    async def undo(self) -> None:
        """Go back to the last save."""
        await self._worker.send({"op": "undo"})

    async def execute(
        self, start: Message, timeout: float, serve: Serve, listen: Listen, *, record: bool
    ) -> Run:
        """Raises TimeoutError if the worker did not stop in time, and must be closed."""
        stepper = _Stepper(self._worker, timeout, serve, listen)
        seed = [secrets.randbits(32) for _ in range(4)]
        run, text, recorded = stepper.run, json.dumps(start | {"seed": seed}), 0
        try:
            while True:
                clock = await stepper.step(text, None)
                if record:
                    run.steps.append((text, clock))
                    if (recorded := recorded + len(text)) > _MOST_RECORDED:
                        run.end, run.fault = None, "record"
                if run.end is not None or run.fault or not (text := await stepper.answers()):
                    break
            if calls := list(stepper.calls):  # Effects that have begun get a moment to finish.
                await asyncio.wait(calls, timeout=_LAST_CALLS_WAIT)
            return run
        finally:
            stepper.stop()

    async def replay(self, steps: list[RecordedInput], timeout: float) -> Run:
        """Feed a run's steps again. Its calls and its output go nowhere."""
        stepper = _Stepper(self._worker, timeout, None, None)
        for text, clock in steps:
            if stepper.run.end is None and not stepper.run.fault:
                await stepper.step(text, clock)
        return stepper.run


class _Stepper:
    def __init__(
        self, worker: Worker, timeout: float, serve: Serve | None, listen: Listen | None
    ) -> None:
        self.run = Run()
        self.calls = Tasks()
        self._worker = worker
        self._serve, self._listen = serve, listen
        self._loop = asyncio.get_running_loop()
        self._deadline = self._loop.time() + timeout
        self._digest = hashlib.sha256()
        self._timers: dict[int, asyncio.TimerHandle] = {}
        self._answers: asyncio.Queue[str] = asyncio.Queue()

    async def step(self, text: str, clock: list[list[int]] | None) -> list[list[int]]:
        request = {"op": "step", "timeout": self._deadline - self._loop.time(), "clock": clock}
        async with asyncio.timeout_at(self._deadline + _GRACE):
            message, _ = await self._worker.ask(request, text.encode())
            while message.get("op") != "pause":
                try:
                    await self._handle(message)
                except (KeyError, TypeError) as error:
                    raise BackendError(f"the code broke its own runtime: {error!r}") from error
                message, _ = await self._worker.receive()
        run = self.run
        run.end, run.fault = message.get("end"), message.get("fault", "")
        run.stack, run.calls = message.get("stack", ""), self._digest.hexdigest()
        readings: list[list[int]] = message["clock"]
        return readings

    async def answers(self) -> str:
        """The next input, with the answers that have come. Empty if time ran out first."""
        try:
            if self._loop.time() > self._deadline:
                raise TimeoutError
            async with asyncio.timeout_at(self._deadline):
                ready = [await self._answers.get()]
        except TimeoutError:
            self.run.fault = "time"
            return ""
        size = len(ready[0])
        while size < _LARGEST_BATCH and not self._answers.empty():
            ready.append(self._answers.get_nowait())
            size += len(ready[-1])
        return f'{{"answers":[{",".join(ready)}]}}'

    def stop(self) -> None:
        for timer in self._timers.values():
            timer.cancel()
        for call in self.calls:
            call.cancel()

    async def _handle(self, message: Message) -> None:
        operation = message["op"]
        if operation == "call":
            self._digest.update(json.dumps(message, sort_keys=True).encode())
        if self._listen is None:
            return
        if operation == "call":
            self.calls.spawn(self._queue_answer(message))
        elif operation == "ask":
            await self._worker.send({}, (await self._answer(message)).encode())
        elif operation == "timer":
            self._timers[message["id"]] = self._loop.call_later(
                message["delay"] / 1000, self._fire_timer, message["id"]
            )
        elif operation == "clear":
            if timer := self._timers.pop(message["id"], None):
                timer.cancel()
        else:
            await self._listen(message)

    def _fire_timer(self, timer: int) -> None:
        self._timers.pop(timer, None)
        self._answers.put_nowait(json.dumps({"id": timer}))

    async def _queue_answer(self, call: Message) -> None:
        self._answers.put_nowait(await self._answer(call))

    async def _answer(self, call: Message) -> str:
        assert self._serve
        try:
            value = await self._serve(call["target"], values.unpack(call["arguments"]))
            text = json.dumps({"id": call.get("id"), "value": values.pack(value)})
            if len(text) > _LARGEST_ANSWER:
                raise ValueError(f"a call may return at most {_LARGEST_ANSWER >> 20} MiB of JSON")
            return text
        except Exception as error:
            return json.dumps({"id": call.get("id"), "error": _describe(error)})


def _describe(error: Exception) -> Message:
    if not (isinstance(error, OSError) and error.errno and error.errno in errno.errorcode):
        return {"name": type(error).__name__, "message": str(error)}
    code = errno.errorcode[error.errno]
    path = os.fsdecode(error.filename) if isinstance(error.filename, str | bytes) else None
    message = f"{code}: {error.strerror}" + (f", '{path}'" if path else "")
    return {"name": "Error", "message": message, "code": code, "path": path}
