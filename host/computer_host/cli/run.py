"""`computer exec`: a command that behaves, in a pipeline, as if it ran here."""

import asyncio
import contextlib
import os
import select
import signal
from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any

import click

from .. import ComputerError, ExecResult, Output, Process
from .._exec.machine.guest import GuestRunner, Terms
from .._exec.machine.rendezvous import Address
from .._exec.process import OutputLog
from .._exec.request import make_request
from .._exec.spec import LIGHT
from .._settings.saved import Saved
from .._settings.terms import Call
from .._store.identity import peek
from .backend_options import as_usage_error, backend_options, with_call
from .common import chosen, run_to_end, stdin_blocks, warn

if TYPE_CHECKING:
    from .. import Workspace

_KEPT = 4096  # The output has gone by when the result comes, so little of it need be kept.
_TIMED_OUT = 124
LOST = 125
_FORWARDED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@click.command("exec", context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True)
@click.option("-C", "--cwd", metavar="PATH", help="Start in this directory of the workspace.")
@click.option(
    "-t",
    "--timeout",
    metavar="SECONDS",
    type=click.FloatRange(min=0),
    help="Stop the command after this long, and exit with 124.",
)
@click.option("-n", "--no-stdin", is_flag=True, help="Give the command no input.")
@backend_options
def exec_command(
    command: tuple[str, ...],
    cwd: str | None,
    timeout: float | None,
    no_stdin: bool,
    call: Call,
) -> None:
    """Run a command on the workspace, in a sandbox.

    One argument is a bash command line, and several are a program and its arguments. Input,
    output, signals and the exit code pass through.

    \b
    computer exec -- python3 report.py --year 2024
    computer exec 'sort data.txt | uniq -c > counts.txt'
    """

    line = command[0] if len(command) == 1 else command

    directory = chosen().path(cwd or "") or None
    path, branch = os.path.realpath(chosen().workspace), chosen().branch

    async def run_as_guest() -> ExecResult | None:
        """Opening the store takes longer than most commands, so it is left to the keeper."""

        async def terms() -> Terms:
            return await call.terms(address, saved)

        async def follow() -> ExecResult:
            return execution.result(request.id, await execution.wait(), output)

        if not (identity := peek(path, branch)):
            return None
        address, saved = (
            Address.of(path, branch, identity.workspace_id),
            Saved.decode(path, identity.settings),
        )
        if call.options.over(saved.options).kind in LIGHT:
            return None
        relay = _Relay(no_stdin)
        request = make_request(
            line,
            cwd=directory,
            env={},
            stdin=not no_stdin,
            terminal=None,
            timeout=timeout,
            input=None,
        )
        output, runner = (
            OutputLog(_KEPT, relay.show),
            GuestRunner(address, terms, None, call.on_beyond),
        )
        try:
            with as_usage_error():
                await runner.join(is_eager=True)
            execution = await runner.start(request, output)
            result = asyncio.create_task(follow())
            return await relay.follow(Process(request.id, output, execution, result))
        finally:
            await runner.close()

    async def run(ws: "Workspace") -> ExecResult:
        relay = _Relay(no_stdin)
        stdin = b"" if no_stdin else None
        return await relay.follow(
            await ws.spawn(line, cwd=directory, stdin=stdin, timeout=timeout, on_output=relay.show)
        )

    result = run_to_end(run_as_guest()) or with_call(call, run, max_output=_KEPT)
    for skipped in result.skipped:
        warn(f"{skipped.path} was not stored: {skipped.reason}")
    for conflict in result.conflicts:
        warn(f"{conflict.path} was also changed elsewhere; see `computer conflicts`")
    if result.status == "timed_out":
        warn(f"the command was stopped after {timeout:g} s")
        raise click.exceptions.Exit(_TIMED_OUT)
    if result.exit_code is None:
        warn("the sandbox ended before the command did")
    raise click.exceptions.Exit(LOST if result.exit_code is None else result.exit_code)


class _Relay:
    """Takes the command's output to this process's, and this process's signals to the command."""

    def __init__(self, no_stdin: bool) -> None:
        self._no_stdin = no_stdin
        self._failure: OSError | None = None
        self._signals: asyncio.Queue[int] = asyncio.Queue()
        self._broken: set[int] = set()

    async def follow(self, process: Process) -> ExecResult:
        jobs = [self._send_signals(process), *([] if self._no_stdin else [send_input(process)])]
        result = await wait_beside(process, *jobs)
        if self._failure:
            raise self._failure
        return result

    async def show(self, output: Output) -> None:
        descriptor = 1 if output.stream == "stdout" else 2
        if descriptor in self._broken:
            return
        try:
            await asyncio.to_thread(write_all, descriptor, output.data)
        except OSError as error:
            self._broken.add(descriptor)
            self._signals.put_nowait(signal.SIGPIPE)
            if not isinstance(error, BrokenPipeError):
                self._failure = OSError(error.errno, error.strerror, output.stream)

    async def _send_signals(self, process: Process) -> None:
        """The first signal is passed on, and the next kills."""
        loop = asyncio.get_running_loop()
        for each in _FORWARDED:
            if signal.getsignal(each) is not signal.SIG_IGN:  # As under nohup.
                loop.add_signal_handler(each, self._signals.put_nowait, each)
        try:
            number = await self._signals.get()
            while True:
                with contextlib.suppress(ComputerError):
                    await process.kill(number)
                await self._signals.get()
                number = signal.SIGKILL
        finally:
            for each in _FORWARDED:
                loop.remove_signal_handler(each)


async def wait_beside(process: Process, *jobs: Coroutine[Any, Any, None]) -> ExecResult:
    """Run the jobs until the process ends."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        return await process.wait()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def send_input(process: Process, step: str | None = None) -> None:
    try:
        async for block in stdin_blocks():
            await process.write(block, step=step)
    except OSError as error:
        warn(f"cannot read standard input: {error.strerror}")
    await process.close_stdin()


def write_all(descriptor: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:
            select.select([], [descriptor], [])
