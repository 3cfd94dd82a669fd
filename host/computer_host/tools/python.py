"""`python`: cells in one Python process, which lasts between calls. kernel.py is that process."""

import asyncio
import base64
import contextlib
import json
import secrets
import weakref
from importlib.resources import files
from typing import Any

from .. import ComputerError, Output, Process
from .arguments import boolean, object_schema, string
from .background import TAIL, Unread, Work
from .context import Context
from .display import count, relative, shown
from .media import media_reply
from .reply import Media, Reply, ToolError
from .sources import meant
from .tool import Addition

_SIGINT = 2
_INTERRUPT_WAIT = 5.0
_LARGEST_RESULT = 64 << 20
# Prints the virtualenv that is here or above, or else the only one that is a level below.
_FIND_VENV = """
is_venv() { [ -f "$1/pyvenv.cfg" ] && [ -x "$1/bin/python" ]; }
top=$PWD
while [ -n "$top" ]; do
    for each in "$top"/.venv "$top"/venv "$top"/env; do
        is_venv "$each" && exec printf %s "$each"
    done
    top=${top%/*}
done
set --
for each in "$PWD"/*/.venv "$PWD"/*/venv; do is_venv "$each" && set -- "$@" "$each"; done
[ $# != 1 ] || printf %s "$1"
"""
_START = """
[ -z "$1" ] || export VIRTUAL_ENV="$1" PATH="$1/bin:$PATH"
command -v python3 >/dev/null && exec python3 -u -c "$2"
exec python -u -c "$2"
"""


def python_tool(context: Context, *, media: bool) -> Addition:
    description = (
        "Run Python code in a process that keeps its variables between calls, in the project's "
        "virtualenv if there is one. You get its output and the value of its last line"
        + (", and matplotlib's figures as images." if media else ".")
    )
    schema = object_schema(
        {"code": string("The code.")},
        timeout={"type": "number", "description": "Seconds until an interrupt.", "minimum": 0.001},
        restart=boolean("Start a new process first."),
        cwd=string("Start a new process here, unless it was started here."),
    )
    backend = next(each for each in context.ws.backends if each.has_machine)
    return Addition(
        "python",
        description,
        schema,
        _Python(context, backend.id, media).run,
        needs="exec",
        destructive=True,
        live=lambda: {"open_world": not backend.is_offline},
    )


class _Python:
    def __init__(self, context: Context, backend: str, media: bool) -> None:
        self._context = context
        self._backend = backend
        self._media = media
        self._kernel: _Kernel | None = None
        self._cell: _Cell | None = None
        self._cells = 0
        self._one_at_a_time = asyncio.Lock()

    async def run(
        self, code: str, timeout: float | None = None, restart: bool = False, cwd: str | None = None
    ) -> Reply:
        context = self._context
        async with self._one_at_a_time:
            if (last := self._cell) and not last.ended.done() and not restart:
                number = context.background.number_of(last)
                raise ToolError(f"Python is still busy with job {number}. Wait for it, or kill it.")
            directory = await meant(context.ws, cwd, outside=True) if cwd else None
            kernel, notes = await self._ready(restart, directory)
            context.machines.latest = self._backend
            self._cells += 1
            cell = self._cell = _Cell(context, kernel, code, notes, self._media)
            limit = min(timeout or context.longest, context.longest)
            cell.begin(cell.run(f"<cell {self._cells}>", limit))
            return await context.background.finish(cell)

    async def _ready(self, restart: bool, cwd: str | None) -> tuple["_Kernel", list[str]]:
        old = self._kernel
        cwd = cwd or (old.cwd if old else None)
        # As a command, this also shows the sandbox every write that has returned.
        venv = (await self._context.machines.run(_FIND_VENV, self._backend, cwd=cwd)).stdout
        if old and old.process.running and not restart and cwd == old.cwd:
            is_new, old.newest_venv = venv not in (old.newest_venv, ""), venv
            advice = f"[To use the virtualenv {relative(venv)}, set restart.]"
            return old, [advice] if is_new else []
        notes = [f"[Python has started in the virtualenv {relative(venv)}.]"] if venv else []
        if old:
            await old.process.kill()
            if not restart:
                notes.append("[This is a new Python process, with no variables.]")
        self._kernel = _Kernel(cwd, venv)
        await self._kernel.start(self._context, self._backend)
        # A tool set has no `close`, so a program that creates one for each task would pile up
        # Python processes. Each is killed when its tool is collected.
        weakref.finalize(self, _dismiss, asyncio.get_running_loop(), self._kernel.process)
        return self._kernel, notes


def _dismiss(loop: asyncio.AbstractEventLoop, process: Process) -> None:
    if process.running and not loop.is_closed():
        loop.call_soon_threadsafe(lambda: loop.create_task(process.kill()))


class _Kernel:
    process: Process

    def __init__(self, cwd: str | None, venv: str) -> None:
        self.cwd = cwd
        self.newest_venv = venv
        self.end = f"\0{secrets.token_hex(8)}\0"  # Follows each cell's output.
        self.unread = Unread()
        self.results = bytearray()
        self.heard = asyncio.Event()

    async def start(self, context: Context, backend: str) -> None:
        source = files(__package__).joinpath("kernel.py").read_text("utf-8")
        command = ["sh", "-c", _START, "python", self.newest_venv, source]
        self.process = await context.ws.spawn(
            command, backend=backend, cwd=self.cwd, on_output=self._hear
        )

    async def result(self) -> dict[str, Any]:
        end = self.end.encode()
        while not self.results.endswith(b"}\n") or (at := self.unread.data.rfind(end)) < 0:
            self.heard.clear()
            await self.heard.wait()
        del self.unread.data[at : at + len(end)]
        line = self.results.splitlines()[-1]
        self.results.clear()
        result: dict[str, Any] = json.loads(line)
        return result

    def _hear(self, output: Output) -> None:
        # The kernel keeps its stderr for results, but notices about a command come there too.
        if output.stream == "stdout" or output.data.startswith((b"computer: ", b"computerd: ")):
            self.unread.add(output)
        elif len(self.results) < _LARGEST_RESULT:
            self.results += output.data
        self.heard.set()


class _Cell(Work):
    def __init__(
        self, context: Context, kernel: _Kernel, code: str, notes: list[str], media: bool
    ) -> None:
        super().__init__()
        self.title = f"python: {code}"
        self._context = context
        self._kernel = kernel
        self._code = code
        self._notes = notes
        self._media = media
        self._interrupted = asyncio.Event()
        self._last_output = ""

    def tail(self) -> bytes:
        return bytes(self._kernel.unread.data[-TAIL:]).replace(self._kernel.end.encode(), b"")

    async def send(self, text: str) -> None:
        raise ToolError("A Python cell takes no input.")

    async def stop(self) -> None:
        self._interrupted.set()
        await asyncio.wait([self.ended])

    async def report(self) -> Reply:
        if self.ended.done():
            error, images = self.ended.result()
            output, self._last_output = self._last_output, ""
        else:
            error, images = "", ()
            is_ending = self._kernel.end.encode() in self._kernel.unread.data
            output = "" if is_ending else self._kernel.unread.take()
        printed = await self._context.printed({"output": output, "error": error})
        notes, self._notes = self._notes, []
        parts = [*printed.values(), *notes, self._context.machines.take_news()]
        text = "\n".join(filter(None, parts))
        return Reply(text or ("[No output.]" if self.ended.done() else ""), bool(error), images)

    async def run(self, name: str, timeout: float) -> tuple[str, tuple[Media, ...]]:
        """Returns the error, if there was one, and the figures."""
        ws, kernel, process = self._context.ws, self._kernel, self._kernel.process
        request = json.dumps({"code": self._code, "name": name, "end": kernel.end})
        before = await ws.revision()
        await process.write(f"{request}\n", step=self.title)
        result = await self._result(timeout)
        self._last_output = kernel.unread.take()
        try:
            for each in await ws.sync():
                self._notes.append(f"Not saved: {relative(each.path)}: {each.reason}")
        except ComputerError as error:
            self._notes.append(f"Warning: {error}")
        await process.write(b"", step="")  # What its threads write from here on is background.
        self._notes.append(
            await self._context.files_changed(process.id, before, await ws.revision())
        )
        for path in result.get("stale", ()):
            self._notes.append(f"[{relative(path)} has changed since it was imported: reload it.]")
        return result["error"], await self._figures(result)

    async def _result(self, timeout: float) -> dict[str, Any]:
        process = self._kernel.process
        answer = asyncio.ensure_future(self._kernel.result())
        exit = asyncio.ensure_future(self._exit())
        interrupt = asyncio.ensure_future(self._interrupted.wait())
        first = asyncio.FIRST_COMPLETED
        try:
            await asyncio.wait([answer, exit, interrupt], timeout=timeout, return_when=first)
            if not (answer.done() or exit.done()):
                if not interrupt.done():
                    self._notes.append(f"[It timed out after {timeout:g} s, and was interrupted.]")
                await process.kill(_SIGINT)
                await asyncio.wait([answer, exit], timeout=_INTERRUPT_WAIT, return_when=first)
            if answer.done():
                return answer.result()
            await process.kill()
            return {"error": await exit}
        finally:
            for task in answer, exit, interrupt:
                task.cancel()

    async def _exit(self) -> str:
        how = ""
        with contextlib.suppress(ComputerError):
            code = (await self._kernel.process.wait()).exit_code
            how = " with its machine" if code is None else f" with code {code}"
        last_words = self._kernel.results.decode(errors="replace")[-2000:]
        return f"{last_words}Python has exited{how}, and its variables are gone."

    async def _figures(self, result: dict[str, Any]) -> tuple[Media, ...]:
        images, hidden = result.get("images", []), result.get("more_images", 0)
        if not self._media:
            images, hidden = [], hidden + len(images)
        media: list[Media] = []
        for number, image in enumerate(images, 1):
            try:
                data = base64.b64decode(image)
                reply = await asyncio.to_thread(media_reply, data, f"Figure {number}")
            except ComputerError as error:
                reply = Reply(shown(str(error)))
            if reply:
                self._notes.append(f"[{reply.text}]")
                media += reply.media
        if hidden:
            self._notes.append(f"[{count(hidden, 'figure')} not shown. To keep one, use savefig.]")
        return tuple(media)
