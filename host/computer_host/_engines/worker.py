"""A worker process, as the host sees it."""

import asyncio
import contextlib
import json
import os
import sys
from asyncio.subprocess import PIPE, Process
from typing import Self

from .._common.errors import BackendError
from .._common.extras import require
from .._common.frames import Message, frame, read_frame
from .wire import OUT_OF_MEMORY

_LIBRARIES = {"shell": "bashkit", "javascript": "quickjs_rs"}  # By engine, which names its extra.
_START_WAIT = 120.0
_LEAST_MEMORY, _MOST_MEMORY = 8 << 20, 2 << 30
# What Python needs to start, and what wasmtime needs to find its cache of compiled code.
_INHERITED = (
    "DYLD_LIBRARY_PATH",
    "HOME",
    "LD_LIBRARY_PATH",
    "LOCALAPPDATA",
    "PYTHONHOME",
    "SYSTEMROOT",
    "XDG_CACHE_HOME",
)
_BOOT = """\
import json, signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
sys.path[:] = json.loads(sys.argv[1])
from {package}.wire import Link
from {package}.{engine}.main import serve
Link().serve(serve)
"""


class WorkerLost(BackendError):
    def __init__(self, message: str, *, out_of_memory: bool = False) -> None:
        super().__init__(message)
        self.out_of_memory = out_of_memory


class Worker:
    """`build` names the exact engine that it runs."""

    def __init__(self, engine: str, process: Process) -> None:
        assert process.stdin and process.stdout
        self.build = ""
        self._engine = engine
        self._process = process
        self._input, self._output = process.stdin, process.stdout
        self._last_words = asyncio.create_task(_tail(process))

    @classmethod
    async def start(cls, engine: str) -> Self:
        require(_LIBRARIES[engine], extra=engine, error=BackendError)
        process = await asyncio.create_subprocess_exec(
            sys.executable,
            "-P",
            "-Xutf8",
            "-c",
            _BOOT.format(package=__package__, engine=engine),
            json.dumps([os.path.abspath(each) for each in sys.path if each]),
            stdin=PIPE,
            stdout=PIPE,
            stderr=PIPE,
            env={name: os.environ[name] for name in _INHERITED if name in os.environ},
        )
        worker = cls(engine, process)
        try:
            hello, _ = await asyncio.wait_for(worker.receive(), _START_WAIT)
        except BaseException as error:
            await worker.close()
            if isinstance(error, TimeoutError):
                raise BackendError(f"the {engine} worker did not start in time") from None
            raise
        worker.build = hello["build"]
        return worker

    @property
    def alive(self) -> bool:
        return self._process.returncode is None

    async def send(self, message: Message, data: bytes = b"") -> None:
        try:
            self._input.write(frame(message, data))
            await self._input.drain()
        except ConnectionError:
            raise await self._loss() from None

    async def receive(self) -> tuple[Message, bytes]:
        try:
            return await read_frame(self._output)
        except EOFError:
            raise await self._loss() from None

    async def ask(self, message: Message, data: bytes = b"") -> tuple[Message, bytes]:
        await self.send(message, data)
        return await self.receive()

    async def close(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            self._process.kill()
        self._input.close()
        await self._output.read()  # asyncio's wait() returns only once the pipes are drained.
        await self._process.wait()
        await asyncio.shield(self._last_words)

    async def _loss(self) -> WorkerLost:
        code = await self._process.wait()
        if code == OUT_OF_MEMORY:
            return WorkerLost("out of memory", out_of_memory=True)
        words = await asyncio.shield(self._last_words)
        how = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
        return WorkerLost(f"the {self._engine} worker {how}" + (f": {words}" if words else ""))


def checked_memory(memory: int) -> int:
    if not isinstance(memory, int) or not _LEAST_MEMORY <= memory <= _MOST_MEMORY:
        raise ValueError(f"memory must be a number of bytes from 8 MiB to 2 GiB, not {memory!r}")
    return memory


async def _tail(process: Process) -> str:
    assert process.stderr
    kept = b""
    while data := await process.stderr.read(65_536):
        kept = (kept + data)[-1000:]
    return kept.decode(errors="replace").strip()
