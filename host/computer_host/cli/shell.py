"""`computer shell`: an interactive shell on the workspace."""

import asyncio
import contextlib
import os
import signal
import termios
import tty
from collections.abc import Iterator

import click

from .. import ExecResult, Process
from .._common.tasks import running
from .._exec.commands import Commands
from .._exec.output import OutputLog
from .._exec.request import make_request
from .._exec.spec import LIGHT
from .._settings.terms import Call
from .backend_options import backend_options
from .common import chosen, failure, warn
from .run import KEPT_OUTPUT, LOST, catching, send_input, show, user_option, with_commands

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
@user_option
@backend_options
def shell_command(
    cwd: str | None, ports: list[tuple[int, int]], user: str | None, call: Call
) -> None:
    """Open an interactive shell on the workspace, and exit with its exit code."""
    is_interactive = os.isatty(0) and os.isatty(1)

    async def run(commands: Commands) -> ExecResult:
        if (kind := next(iter(commands.runners))) in LIGHT:
            raise failure(f"the {kind} backend has no terminal: use `computer exec`")
        for local_port, port in ports:
            warn(f"port {port} is at {(await commands.forward(port, local_port)).url}")
        request = make_request(
            _SHELL,
            cwd=chosen().path(cwd or "") or None,
            env={"TERM": os.environ["TERM"]} if os.environ.get("TERM") else None,
            terminal=_size() if is_interactive else None,
            user=user,
        )
        process = await commands.spawn(request, OutputLog(KEPT_OUTPUT, show))
        with _raw_terminal() if is_interactive else contextlib.nullcontext():
            step = None if is_interactive else "(piped to a shell)"
            async with running(send_input(process, step), _send_signals(process)):
                return await process.wait()

    result = with_commands(call, run)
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
    caught: asyncio.Queue[int] = asyncio.Queue()
    ending = signal.SIGHUP
    with catching((signal.SIGWINCH, signal.SIGHUP, signal.SIGTERM, signal.SIGINT), caught):
        while True:
            if await caught.get() != signal.SIGWINCH:
                await process.kill(ending)
                ending = signal.SIGKILL
            else:
                with contextlib.suppress(OSError, ValueError):  # One side has no terminal.
                    await process.resize(*_size())
