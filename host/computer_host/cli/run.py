"""`computer exec`: a command that behaves, in a pipeline, as if it ran here."""

import asyncio
import contextlib
import os
import select
import signal
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Protocol, TypeVar

import click

from .. import ComputerError, ExecResult, Output
from .._common.tasks import running
from .._exec.commands import Commands
from .._exec.machine.guest import GuestRunner
from .._exec.machine.rendezvous import Address
from .._exec.output import OutputLog
from .._exec.request import make_request
from .._exec.spec import LIGHT
from .._settings.saved import Saved
from .._settings.terms import Call
from .._store.identity import peek
from .backend_options import as_usage_error, backend_options, with_call
from .common import chosen, run_to_end, stdin_blocks, warn

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

KEPT_OUTPUT = 4096  # It has gone by when the result comes, so little of it need be kept.
_TIMED_OUT = 124
LOST = 125
_FORWARDED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

user_option = click.option(
    "-u", "--user", metavar="USER[:GROUP]", help="Run as this user of the workspace's system."
)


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
@user_option
@backend_options
def exec_command(
    command: tuple[str, ...],
    cwd: str | None,
    timeout: float | None,
    no_stdin: bool,
    user: str | None,
    call: Call,
) -> None:
    """Run a command on the workspace, in a sandbox.

    One argument is a bash command line, and several are a program and its arguments. Input,
    output, signals and the exit code pass through.

    \b
    computer exec -- python3 report.py --year 2024
    computer exec 'sort data.txt | uniq -c > counts.txt'
    """

    async def run(commands: Commands) -> ExecResult:
        line, pipes = command[0] if len(command) == 1 else command, Pipes(no_stdin)
        request = make_request(line, cwd=directory, stdin=not no_stdin, timeout=timeout, user=user)
        return await pipes.follow(await commands.spawn(request, OutputLog(KEPT_OUTPUT, pipes.show)))

    directory = chosen().path(cwd or "") or None
    result = with_commands(call, run)
    warn_of_skipped(result)
    for conflict in result.conflicts:
        warn(f"{conflict.path} was also changed elsewhere; see `computer conflicts`")
    if result.status == "timed_out":
        warn(f"the command was stopped after {timeout:g} s")
        raise click.exceptions.Exit(_TIMED_OUT)
    if result.exit_code is None:
        warn("the sandbox ended before the command did")
    raise click.exceptions.Exit(LOST if result.exit_code is None else result.exit_code)


def with_commands(call: Call, work: Callable[[Commands], Awaitable[T]]) -> T:
    """Run `work` as a caller of the machine.

    Opening the store takes longer than most commands, and the machine's keeper has it open anyway.
    So we open it only if the file must be created or upgraded, or if there is to be no keeper.
    """

    async def join_and_work() -> tuple[T] | None:
        if not (found := peek(path, branch)):
            return None
        saved = Saved.decode(path, found.settings)
        if (kind := call.options.over(saved.options).kind) in LIGHT:
            return None
        address = Address.of(path, branch, found.workspace_id)
        guest = GuestRunner(address, lambda: call.terms(address, saved), None, call.on_beyond)
        guest.expected_system = "installed" if found.has_system else ""
        commands = Commands({kind: guest}, address, None)
        try:
            with as_usage_error():
                await guest.join(is_eager=True)
            return (await work(commands),)
        finally:
            await commands.close()

    path, branch = os.path.realpath(chosen().workspace), chosen().branch
    done = run_to_end(join_and_work())
    return done[0] if done else with_call(call, lambda ws: work(ws._open_commands()))


def warn_of_skipped(result: ExecResult) -> None:
    for skipped in result.skipped:
        warn(f"{skipped.path} was not stored: {skipped.reason}")


class Piped(Protocol[T_co]):
    """A command, or a watched program."""

    async def write(self, data: bytes, /) -> None: ...
    async def close_stdin(self) -> None: ...
    async def kill(self, signal: int, /) -> None: ...
    async def wait(self) -> T_co: ...


class Pipes:
    """Takes the command's output to this process's, and this process's signals to the command."""

    def __init__(self, no_stdin: bool, forwarded: Sequence[int] = _FORWARDED) -> None:
        self._no_stdin = no_stdin
        self._forwarded = forwarded
        self._failure: OSError | None = None
        self._signals: asyncio.Queue[int] = asyncio.Queue()
        self._broken: set[str] = set()
        self._handlers: contextlib.ExitStack | None = None

    async def follow(self, process: Piped[T]) -> T:
        with self._catch_signals():
            async with running(self._send_signals(process)) as tasks:
                if not self._no_stdin:
                    tasks.spawn(send_input(process.write, process.close_stdin))
                result = await process.wait()
        if self._failure:
            raise self._failure
        return result

    async def show(self, output: Output) -> None:
        self._catch_signals()  # Output may come before `follow`, and its reader may signal at once.
        if output.stream in self._broken:
            return
        try:
            await show(output)
        except OSError as error:
            self._broken.add(output.stream)
            self._signals.put_nowait(signal.SIGPIPE)
            if not isinstance(error, BrokenPipeError):
                self._failure = OSError(error.errno, error.strerror, output.stream)

    def _catch_signals(self) -> contextlib.ExitStack:
        if self._handlers is None:
            # A signal that is ignored, as under nohup, stays so.
            wanted = [each for each in self._forwarded if signal.getsignal(each) != signal.SIG_IGN]
            self._handlers = contextlib.ExitStack()
            self._handlers.enter_context(catching(wanted, self._signals))
        return self._handlers

    async def _send_signals(self, process: Piped[object]) -> None:
        """The first signal is passed on, and the next kills."""
        number = await self._signals.get()
        while True:
            with contextlib.suppress(ComputerError):
                await process.kill(number)
            await self._signals.get()
            number = signal.SIGKILL


@contextlib.contextmanager
def catching(signals: Sequence[int], caught: asyncio.Queue[int]) -> Iterator[None]:
    loop = asyncio.get_running_loop()
    for number in signals:
        loop.add_signal_handler(number, caught.put_nowait, number)
    try:
        yield
    finally:
        for number in signals:
            loop.remove_signal_handler(number)


async def send_input(
    write: Callable[[bytes], Awaitable[None]], close: Callable[[], Awaitable[None]]
) -> None:
    try:
        async for block in stdin_blocks():
            await write(block)
    except OSError as error:
        warn(f"cannot read standard input: {error.strerror}")
    await close()


async def show(output: Output) -> None:
    await asyncio.to_thread(write_all, 1 if output.stream == "stdout" else 2, output.data)


def write_all(descriptor: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:
            select.select([], [descriptor], [])
