"""A bash-like shell that runs straight on the store."""

import asyncio
import errno
import os

from .._common.errors import BackendError
from .._common.frames import Message
from .._engines.worker import Worker
from .._exec.backend import Ending
from .light import LightBackend, WorkerExecution

_DESCRIPTION = (
    "A light bash with pipes, redirection, loops and the usual file and text commands (grep, sed, "
    "awk, sort, find, diff, jq, tar and more). It cannot run other programs such as python, node "
    "or git, and has no network. Only /workspace lasts from one command to the next."
)


class _ShellExecution(WorkerExecution):
    engine = "shell"
    _input_refused = False

    def prepare(self) -> None:
        for text in (self.request.summary, *self.request.env, *self.request.env.values()):
            os.fsencode(text)  # Refuses a lone surrogate.

    async def run(self, worker: Worker) -> Ending:
        await asyncio.sleep(0)  # Input that came with the command is on its way.
        self._input_refused = not self.stdin_ended.is_set()
        request = {
            "command": self.request.summary,
            "cwd": self.cwd,
            "env": self.request.env,
            "timeout": self.timeout,
            "memory": self.memory,
        }
        async with asyncio.timeout(self.timeout):
            message, data = await worker.ask(request, bytes(self.stdin))
            while message["op"] != "exit":
                if message["op"] == "output":
                    await self.output.add(message["stream"], data)
                else:
                    await worker.send(*await self._answer(message, data))
                message, data = await worker.receive()
        if message["truncated"]:
            self.output.skip(0)
        self.reusable = message["reusable"]
        return Ending("completed", message["code"] % 256)

    async def write(self, data: bytes, last: bool) -> None:
        if not last or (data and self._input_refused):
            raise BackendError("the light shell takes its input all at once: give it as stdin=")
        await super().write(data, last)

    async def _answer(self, question: Message, data: bytes) -> tuple[Message, bytes]:
        arguments = question["arguments"] + ([data] if question["data"] else [])
        try:
            value = await self.file_call(question["name"], arguments)
        except OSError as error:
            return {"errno": error.errno or errno.EIO, "message": error.strerror}, b""
        return ({}, value) if isinstance(value, bytes) else ({"value": value}, b"")


class ShellBackend(LightBackend):
    """Runs command lines in a built-in shell, with no container and no other programs."""

    _execution = _ShellExecution
    _usual_description = _DESCRIPTION
