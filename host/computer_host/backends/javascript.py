"""ES modules that run straight on the store."""

from typing import Any

from .._common.frames import Message
from .._engines.files import as_bytes
from .._engines.javascript import driver, values
from .._engines.worker import Worker
from .._exec.backend import Ending
from .light import LightBackend, WorkerExecution

_DESCRIPTION = (
    "JavaScript: the command is the source of an ES module, not a shell line. It has top-level "
    "await, console, relative imports of workspace files, node:fs/promises, node:fs and "
    "node:path. A default export is called, and what it returns is the result. Await every "
    "promise. There are no npm packages, other programs or network."
)


class _ModuleExecution(WorkerExecution):
    engine = "javascript"

    def prepare(self) -> None:
        command = self.request.command
        is_source = isinstance(command, str)
        self._start: Message = {
            "start": "module",
            "code": command if is_source else None,
            "argv": ["node", *(["[command]"] if is_source else command)],
            "cwd": self.cwd,
            "env": self.request.env,
        }
        if self.request.input is not None:  # Left undefined, a parameter takes its default.
            self._start["input"] = values.pack(self.request.input)

    async def run(self, worker: Worker) -> Ending:
        engine = driver.Engine(worker)
        await engine.reset(self.memory)
        try:
            run = await engine.execute(
                self._start, self.timeout, self._serve, self._print, record=False
            )
        except driver.Exit as asked:
            return Ending("completed", asked.code % 256)
        await engine.reset(self.memory)  # An idle worker should hold little memory.
        self.reusable = True
        if run.fault == "time":
            return await self.stopped("timed_out", f"stopped after {self.timeout:g} s\n{run.stack}")
        end = run.end or {}
        if error := run.error(self.timeout, self.memory):
            lines = [f"{error['name']}: {error['message']}", error["stack"], *end.get("notes", ())]
            text = "".join(f"{line}\n" for line in lines if line)
            await self.output.add("stderr", text.encode(errors="replace"))
            return Ending("completed", 1)
        return Ending("completed", end["code"] % 256, values.unpack(end["value"]))

    async def _serve(self, target: list[str], arguments: list[Any]) -> Any:
        if target == ["process", "exit"]:
            raise driver.Exit(arguments[0])
        if target == ["process", "stdin"]:
            await self.stdin_ended.wait()
            data, self.stdin = self.stdin, bytearray()
            return data
        return await self.file_call(target[1], arguments)

    async def _print(self, message: Message) -> None:
        data = as_bytes(values.unpack(message["data"]))
        await self.output.add("stderr" if message["stream"] == "stderr" else "stdout", data)


class JavaScriptBackend(LightBackend):
    """Runs a command as the source of an ES module, or an argv list as a script and arguments."""

    _execution = _ModuleExecution
    _usual_description = _DESCRIPTION
