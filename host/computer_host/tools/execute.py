"""`exec`: runs a command, and tells the model what it printed and which files it changed."""

import asyncio
import contextlib
import json
import re
from typing import Any

from .. import ComputerError, ExecResult, Output, Process, SyncError
from ..lowlevel import note_result, span
from ..lowlevel.system import SystemFacts, system_facts
from .arguments import boolean, object_schema, string
from .background import TAIL, Unread, Work
from .changed import conflict_rows, first_of, listed
from .context import Context
from .display import relative, shown
from .reply import Reply, ToolError
from .sources import meant
from .tool import Tool

_SIGTERM, _SIGKILL = 15, 9
_GRACE, _INPUT_WAIT = 2.0, 10.0
_TERMINAL = (50, 200)
_LONGEST_LINE = 4095  # Past this, a terminal drops what is typed.
_NO_PAGER = {"PAGER": "cat", "GIT_PAGER": "cat"}
_ONLY_WORKSPACE = (
    " /workspace is kept for good. Processes, and files elsewhere, last between calls until the "
    "machine restarts."
)
# A backend may serve many workspaces, so its own words know of no system.
_ITS_PLACE = re.compile(
    r"^bash (on Linux with the host's installed programs|in a Linux container of .*?image \S*\w)"
)


def exec_tool(context: Context) -> Tool:
    ws, machines = context.ws, context.machines

    async def execute(
        command: str,
        backend: str | None = None,
        cwd: str | None = None,
        timeout: float | None = None,
        background: bool = False,
    ) -> Reply:
        limits = timeout, context.longest_in_background if background else context.longest
        timeout = min((each for each in limits if each is not None), default=None)
        directory = await meant(ws, cwd, outside=True) if cwd else None
        chosen = backend or ws.backends[0].id
        if on_machine := chosen in machines.ids:
            machines.latest = chosen
        if background:
            context.background.check_room()
        if on_terminal := background and on_machine:
            # Only a result says that the machine has restarted, and a server may never give one.
            await machines.run("", chosen)
        work = _Command(context, command, timeout, on_terminal)
        await work.start(chosen, directory, background)
        return await context.background.finish(work, detach=background)

    description = (
        "Run a command, and get its exit code, its output and the files that it changed. Each "
        "call is a new shell in /workspace, with no input: cd and variables do not carry over."
    )
    options: dict[str, Any] = {}
    if len(ws.backends) > 1:
        ids = [backend.id for backend in ws.backends]
        options["backend"] = string(f"Where to run it. Default {ids[0]}.", enum=ids)
    schema = object_schema(
        {"command": string("The command line, or what the backend's description asks for.")},
        **options,
        cwd=string("The directory to run it in."),
        timeout={
            "type": "number",
            "description": f"Seconds until it is stopped. Default and most: {context.longest:g}"
            + ("." if context.longest_in_background else ", except in the background."),
            "minimum": 0.001,
        },
        background=boolean("Run it as a job, on a terminal: for servers, long builds and prompts."),
    )
    # With one backend the schema leaves `backend` out, to save tokens. A program may still pass it.
    accepts = {"backend": options.get("backend", {"type": "string"})}

    def live() -> dict[str, Any]:
        system = system_facts(ws) if machines.ids else None
        kept = _about(system) if system else _ONLY_WORKSPACE if machines.ids else ""
        said = {each.id: each.description for each in ws.backends}
        if system:
            shell = "bash" if system.has_bash else "sh"
            said = {at: _ITS_PLACE.sub(f"{shell} in that system", it) for at, it in said.items()}
        about = f" Backend: {said[ws.backends[0].id]}"
        if len(said) > 1:
            about = " Backends:" + "".join(f"\n- {name}: {text}" for name, text in said.items())
        return {"description": description + kept + about, **context.reach()}

    return Tool("exec", description, schema, execute, destructive=True, accepts=accepts, live=live)


def _about(system: SystemFacts) -> str:
    source = shown(system.source)[-100:]
    text = f" You are {shown(system.user)} in a whole Linux system, from {source}."
    if system.is_root:
        if manager := system.manager:
            first = ", after apt-get update" if manager == "apt-get" else ""
            text += f" Install what you need with {manager}{first}, if the network allows."
        text += " Nothing starts services but you. The file tools take its paths too."
    return (
        f"{text} All its files are kept for good, and undo covers them, except in /tmp, /run and "
        "package caches. Those, and processes, last until the machine restarts."
    )


class _Command(Work):
    _process: Process

    def __init__(
        self, context: Context, command: str, timeout: float | None, on_terminal: bool
    ) -> None:
        super().__init__()
        self.title = command
        self._context = context
        self._timeout = timeout
        self._on_terminal = on_terminal
        self._unread = {"stdout": Unread(), "stderr": Unread()}
        self._latest = b""  # The end of both streams, in the order in which they came.
        self._result_given = False

    async def start(self, backend: str, cwd: str | None, background: bool) -> None:
        self._process = await self._context.ws.spawn(
            self.title,
            pty=self._on_terminal,
            size=_TERMINAL,
            background=background,
            backend=backend,
            cwd=cwd,
            env=_NO_PAGER if self._on_terminal else None,
            stdin=None if self._on_terminal else b"",
            timeout=self._timeout,
            on_output=self._hear,
        )
        self.begin(self._outcome(backend))

    def tail(self) -> bytes:
        return self._latest

    async def send(self, text: str) -> None:
        if not self._on_terminal:
            raise ToolError("This job takes no input. Start one that does with background.")
        if max(map(len, text.encode(errors="replace").split(b"\n"))) > _LONGEST_LINE:
            raise ToolError(f"A terminal takes lines of up to {_LONGEST_LINE:,} bytes. Use a file.")
        try:
            async with asyncio.timeout(_INPUT_WAIT):
                line = text if text and text[-1] < " " else f"{text}\n"
                await self._process.write(line, step="")
        except TimeoutError:
            raise ToolError("The job is not reading its input.") from None

    async def stop(self) -> None:
        with contextlib.suppress(ComputerError):
            for number in _SIGTERM, _SIGKILL:
                await self._process.kill(number)
                await asyncio.wait([self.ended], timeout=_GRACE)

    async def report(self) -> Reply:
        context = self._context
        outcome: tuple[ExecResult, str] | None = self.ended.result() if self.ended.done() else None
        texts = {name: unread.take() for name, unread in self._unread.items()}
        if self._on_terminal:
            # Vite and others clear a terminal by printing a screenful of empty lines.
            texts = {"output": re.sub(r"(\r?\n){4,}", "\n\n", "".join(texts.values()))}
        if outcome and outcome[0].value is not None:
            texts["value"] = json.dumps(outcome[0].value, ensure_ascii=False, default=str)
        parts = [f"{name}:\n{text}" for name, text in (await context.printed(texts)).items()]
        failed = False
        if outcome:
            result, unsaved = outcome
            parts = [_ending(result, self._timeout), unsaved, *parts]
            if not self._result_given:
                self._result_given = True
                parts += await _aftermath(context, result)
            failed = bool(unsaved) or result.status != "completed"
        return Reply("\n".join(filter(None, [*parts, context.machines.take_news()])), failed)

    def _hear(self, output: Output) -> None:
        self._unread[output.stream].add(output)
        self._latest = (self._latest + output.data[-TAIL:])[-TAIL:]
        self.printed.set()

    async def _outcome(self, backend: str) -> tuple[ExecResult, str]:
        try:
            with span("computer.exec", {"computer.backend": backend}) as traced:
                result, unsaved = await self._process.wait(), ""
                note_result(traced, result)
        except SyncError as error:
            if error.result is None:
                raise
            result, unsaved = error.result, f"Warning: {error}"
        self._context.machines.hear(result)
        return result, unsaved


def _ending(result: ExecResult, timeout: float | None) -> str:
    if result.status == "timed_out":
        return f"The command timed out{f' after {timeout:g} s' if timeout else ''} and was stopped."
    if result.status == "lost":
        return "The command was lost with its machine. It may have run in part, or in full."
    killed = "The command was killed. " if result.status == "killed" else ""
    return f"{killed}Exit code: {result.exit_code}"


async def _aftermath(context: Context, result: ExecResult) -> list[str]:
    conflicts = conflict_rows(result.conflicts)
    skipped = [f"{relative(each.path)}: {each.reason}" for each in result.skipped]
    return [
        await context.files_changed(result.id, result.revision_before, result.revision_after),
        listed(
            "Also changed by someone else meanwhile; the version that lost is a conflict", conflicts
        ),
        listed("Not saved in the workspace", first_of(skipped)),
    ]
