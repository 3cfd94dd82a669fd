"""Does what the host asks of one heap: load it, run a step, save it, or go back to the last save.

A step gives the heap one input and runs it until it has nothing left to do. Its outcome depends
on nothing but the heap, that input and the clock's readings, which is what makes replay exact.
"""

import base64
import contextlib
import hashlib
import json
import re
import time
from collections.abc import Iterable, Iterator
from itertools import chain, repeat
from pathlib import Path

import wasmtime

from ..._common.frames import Message
from ..wire import Link
from . import deltas
from .interpreter import Interpreter, Thrown, guest

_SOURCES = ("inspect", "values", "calls", "globals", "fs", "modules", "declarations", "cells")
_FIRST_MEMORY = 64 << 20
_SMALL_HEAP = 8 << 20
_HEADROOM = 128 << 10


class _OutOfTime(Exception):
    pass


def serve(link: Link) -> None:
    heap = _Heap(link)
    link.send({"build": heap.build})
    while True:
        request, data = link.receive()
        match request["op"]:
            case "reset":
                heap.reset(request["memory"])
            case "load":
                heap.load(request["memory"], (link.receive()[1] for _ in range(request["deltas"])))
            case "step":
                link.send({"op": "pause", **heap.step(request, data.decode())})
            case "save":
                link.send(*heap.save(request["whole"]))
            case "undo":
                heap.undo()


class _Clock:
    """Reads the time and keeps a record of it, as [milliseconds, times read], or replays one."""

    def __init__(self, replay: list[list[int]] | None) -> None:
        self.readings: list[list[int]] = []
        self._replay: Iterator[int] | None = None
        if replay:
            earlier = (repeat(value, count) for value, count in replay)
            self._replay = chain(chain.from_iterable(earlier), repeat(replay[-1][0]))

    def read(self) -> int:
        if self._replay:
            return next(self._replay)
        now = time.time_ns() // 10**6
        if self.readings and self.readings[-1][0] == now:
            self.readings[-1][1] += 1
        else:
            self.readings.append([now, 1])
        return now


class _Heap:
    def __init__(self, link: Link) -> None:
        folder, wasm = Path(__file__).parent, guest()
        body = "\n".join((folder / f"{name}.js").read_text("utf-8") for name in _SOURCES)
        self._link = link
        self._clock = _Clock([[0, 1]])
        self._deadline = float("inf")
        self._stack = ""
        self._memory = _FIRST_MEMORY
        self._interpreter = interpreter = Interpreter(wasm, self, self._memory)
        source = f"(() => {{\n{body}\nreturn (name, ...rest) => entries[name](...rest);\n}})()"
        self._entry = interpreter.evaluate(source, "(runtime)")
        interpreter.call(self._entry, "connect", interpreter.function("host"))
        self._fresh = interpreter.heap().tobytes()
        self._saved = bytearray(self._fresh)
        # A stored heap can be loaded only by the same engine and runtime, with the same handle for
        # its entry point. If any of them changes, so does `build`, and the journal is replayed.
        runtime = f"{source}{self._entry}/{deltas.FORMAT}"
        self.build = hashlib.sha256(wasm + runtime.encode()).hexdigest()

    def reset(self, memory: int) -> None:
        self._saved = bytearray(self._fresh)
        self._memory = memory
        self.undo()

    def load(self, memory: int, stored: Iterable[bytes]) -> None:
        self._saved = bytearray()
        for delta in stored:
            deltas.apply(self._saved, delta)
        self._memory = memory
        self.undo()

    def undo(self) -> None:
        self._interpreter.reset(self._memory, self._saved)

    def save(self, whole: bool) -> tuple[Message, bytes]:
        """Make this the state that `undo` returns to. Gives its delta from the last, or all."""
        # With garbage collected, the next cell reuses the same memory and its delta is small. In a
        # large heap, collecting costs more than that saves.
        if self._interpreter.size <= _SMALL_HEAP:
            self._interpreter.collect_garbage()
        if whole:
            self._saved = bytearray()
        delta, changed = deltas.advance(self._saved, self._interpreter.heap())
        return {"size": len(self._saved), "changed": changed}, delta

    def step(self, request: Message, text: str) -> Message:
        self._clock = _Clock(request["clock"])
        self._deadline = time.monotonic() + request["timeout"]
        self._stack = ""
        size = self._interpreter.size
        try:
            outcome: Message = json.loads(self._advance(text))
            # Out of memory, QuickJS may drop a promise callback without an error. So a run that
            # grew the heap to its limit fails, even if it seemed to succeed.
            if self._interpreter.size > self._memory - _HEADROOM and self._interpreter.size > size:
                outcome = {"fault": "memory", "stack": _stack_of(outcome)}
        except _OutOfTime:
            # QuickJS updates a frame's line only at a call, so drop the innermost frame's line.
            stack = re.sub(r"\A(.*):\d+:\d+(?=\)?(?:\n|\Z))", r"\1", self._stack)
            outcome = {"fault": "time", "stack": stack}
        except (wasmtime.Trap, wasmtime.WasmtimeError, MemoryError, Thrown) as error:
            outcome = self._explain(error)
        self._deadline = float("inf")
        return {**outcome, "clock": self._clock.readings}

    def _advance(self, text: str) -> str:
        interpreter = self._interpreter
        if script := json.loads(interpreter.call(self._entry, "input", text)):
            try:
                promise = interpreter.evaluate(script["code"], script["name"], top_level_await=True)
            except Thrown as thrown:
                interpreter.call(self._entry, "fail", thrown.handle)
            else:
                interpreter.call(self._entry, "follow", promise)
        interpreter.run_callbacks()
        return interpreter.call(self._entry, "pause")

    def _explain(self, error: Exception) -> Message:
        interpreter = self._interpreter
        code = getattr(error, "trap_code", None)
        if code == wasmtime.TrapCode.STACK_OVERFLOW or interpreter.stack_overflowed():
            fault = "stack"
        elif (
            isinstance(error, MemoryError)
            or code == wasmtime.TrapCode.UNREACHABLE  # How the guest's Rust meets a failed malloc.
            or interpreter.size > self._memory * 0.9
        ):
            fault = "memory"
        else:
            fault = "engine"
        self._deadline = time.monotonic() + 1
        with contextlib.suppress(Exception):  # It is only for the line number.
            interpreter.reserve_spare_stack()
            self._stack = interpreter.call(self._entry, "where", "")
        return {"fault": fault, "stack": self._stack}

    # The interpreter's HostFunctions.

    def call(self, kind: str, text: str) -> str:
        self.poll()
        if kind == "send":
            self._link.send(text.encode())
            return ""
        if kind == "ask":
            return self._link.ask(text.encode())[1].decode()
        return json.dumps(_transcode(*json.loads(text)))

    def resolve(self, base: str, specifier: str) -> str | None:
        return self._interpreter.call(self._entry, "resolve", base, specifier) or None

    def load_module(self, name: str) -> str | None:
        return self._interpreter.call(self._entry, "source", name) or None

    def milliseconds(self) -> int:
        return self._clock.read()

    def poll(self) -> None:
        if time.monotonic() > self._deadline:
            self._deadline = float("inf")
            with contextlib.suppress(Exception):
                self._stack = self._interpreter.call(self._entry, "where", "")
            raise _OutOfTime


def _stack_of(outcome: Message) -> str:
    return str(outcome.get("end", {}).get("error", {}).get("stack", ""))


def _transcode(direction: str, text: str, encoding: str, errors: str) -> str | None:
    """Between text and base64. None if the encoding is unknown or does not fit."""
    try:
        if direction == "encode":
            return base64.b64encode(text.encode(encoding, errors)).decode()
        return base64.b64decode(text).decode(encoding, errors)
    except (LookupError, UnicodeError):
        return None
