"""`computer shell`: an interactive shell on the workspace."""

import asyncio
import contextlib
import os
import signal
import termios
import tty
from collections.abc import Iterator

import click

from .. import ExecResult, Output, Process, Workspace
from .._settings.terms import Call
from .backend_options import backend_options, with_call
from .common import chosen, failure, warn
from .run import LOST, send_input, wait_beside, write_all

_SHELL = ("sh", "-c", "command -v bash >/dev/null && exec bash; exec sh")


def _ports(context: click.Context, option: click.Option, given: list[str]) -> list[tuple[int, int]]:
    try:
        return [(int(each.partition(":")[0]), int(each.split(":", 1)[-1])) for each in given]
    except ValueError:
        raise click.BadParameter("give PORT, or HOST_PORT:PORT") from None


@click.command("shell")
@click.option("-C", "--cwd", metavar="PATH", help="Start in this directory of the workspace.")
@click.option(
    "-p",
    "--forward",
    "ports",
    metavar="[HOST_PORT:]PORT",
    multiple=True,
    callback=_ports,
    help="Reach a server in the sandbox from this machine's loopback. May be repeated.",
)
@backend_options
def shell_command(cwd: str | None, ports: list[tuple[int, int]], call: Call) -> None:
    """Open an interactive shell on the workspace, and exit with its exit code."""
    is_interactive = os.isatty(0) and os.isatty(1)

    async def show(output: Output) -> None:
        await asyncio.to_thread(write_all, 1 if output.stream == "stdout" else 2, output.data)

    async def run(ws: Workspace) -> ExecResult:
        if not (backend := ws.backends[0]).has_machine:
            raise failure(f"the {backend.id} backend has no terminal: use `computer exec`")
        for local_port, port in ports:
            forward = await ws.forward(port, local_port=local_port)
            warn(f"port {port} is at {forward.url}")
        process = await ws.spawn(
            _SHELL,
            cwd=chosen().path(cwd or "") or None,
            env={"TERM": os.environ["TERM"]} if os.environ.get("TERM") else None,
            pty=is_interactive,
            size=_size() if is_interactive else (24, 80),
            on_output=show,
        )
        with _raw_terminal() if is_interactive else contextlib.nullcontext():
            step = None if is_interactive else "(piped to a shell)"
            return await wait_beside(process, send_input(process, step), _send_signals(process))

    result = with_call(call, run, max_output=4096)
    for skipped in result.skipped:
        warn(f"{skipped.path} was not stored: {skipped.reason}")
    raise click.exceptions.Exit(LOST if result.exit_code is None else result.exit_code)


def _size() -> tuple[int, int]:
    size = os.get_terminal_size(1)
    return size.lines or 24, size.columns or 80


@contextlib.contextmanager
def _raw_terminal() -> Iterator[None]:
    """Every key goes to the sandbox's terminal, Ctrl-C included."""
    saved = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSANOW)  # Keeps what was typed ahead.
    try:
        yield
    finally:
        with contextlib.suppress(termios.error):  # The terminal may have gone.
            termios.tcsetattr(0, termios.TCSADRAIN, saved)


async def _send_signals(process: Process) -> None:
    """Pass on the window's size. When told to stop, hang up on the shell, and next time kill it."""
    loop = asyncio.get_running_loop()
    caught: asyncio.Queue[int] = asyncio.Queue()
    numbers = (signal.SIGWINCH, signal.SIGHUP, signal.SIGTERM, signal.SIGINT)
    for number in numbers:
        loop.add_signal_handler(number, caught.put_nowait, number)
    ending = signal.SIGHUP
    try:
        while True:
            if await caught.get() != signal.SIGWINCH:
                await process.kill(ending)
                ending = signal.SIGKILL
            else:
                with contextlib.suppress(OSError, ValueError):  # One side has no terminal.
                    await process.resize(*_size())
    finally:
        for number in numbers:
            loop.remove_signal_handler(number)
