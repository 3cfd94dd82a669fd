"""A worker's end of its pipes to the host."""

import json
import os
import sys
import threading
import time
from collections.abc import Callable
from typing import NoReturn

from .._common.frames import HEADER, Message, frame

OUT_OF_MEMORY = 86  # A worker's exit code.

_STACK = 64 << 20
_WATCH_EVERY = 0.05


class Link:
    """A worker's pipes to the host. The worker ends when the host has gone."""

    def __init__(self) -> None:
        self.memory_ceiling: int | None = None
        self._input = sys.stdin.buffer
        self._output = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)  # So that nothing which an engine prints is taken for a frame.
        self._lock = threading.RLock()
        self._busy = threading.Event()

    def serve(self, work: Callable[["Link"], None]) -> NoReturn:
        """Run `work` on a deep stack, while this thread watches its memory and the host."""

        def guarded() -> None:
            try:
                work(self)
            except BaseException as error:
                sys.excepthook(type(error), error, error.__traceback__)
                sys.stderr.flush()
                os._exit(OUT_OF_MEMORY if isinstance(error, MemoryError) else 1)

        parent = os.getppid()
        threading.stack_size(_STACK)
        threading.Thread(target=guarded, daemon=True).start()
        while self._busy.wait() and os.getppid() == parent:
            if self.memory_ceiling and resident_memory() > self.memory_ceiling:
                os._exit(OUT_OF_MEMORY)
            time.sleep(_WATCH_EVERY)
        os._exit(0)

    def send(self, message: Message | bytes, data: bytes = b"") -> None:
        with self._lock:
            try:
                self._output.write(frame(message, data))
                self._output.flush()
            except BrokenPipeError:
                os._exit(0)

    def receive(self) -> tuple[Message, bytes]:
        self._busy.clear()
        text_size, data_size = HEADER.unpack(self._read(HEADER.size))
        self._busy.set()
        return json.loads(self._read(text_size)), self._read(data_size)

    def ask(self, message: Message | bytes, data: bytes = b"") -> tuple[Message, bytes]:
        with self._lock:
            self.send(message, data)
            return self.receive()

    def _read(self, size: int) -> bytes:
        data = self._input.read(size)
        if len(data) < size:
            os._exit(0)
        return data


def resident_memory() -> int:
    """The bytes that this process holds, or where only that is known, the most it has held."""
    if sys.platform == "linux":
        with open("/proc/self/statm", "rb") as counts:
            return int(counts.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    else:
        import resource

        unit = 1 if sys.platform == "darwin" else 1024
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
