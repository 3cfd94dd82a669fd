"""`computer shell`: an interactive shell on the workspace."""

import asyncio
import contextlib
import signal
from functools import partial

import click

from .. import ExecResult, Process
from .._common.tasks import running
from .._exec.commands import Commands
from .._exec.output import OutputLog
from .._exec.request import make_request
from .._exec.spec import LIGHT
from .._settings.terms import Call
from . import ports as port_options
from . import terminal
from .backend_options import backend_options
from .common import chosen, failure, warn
from .run import (
    KEPT_OUTPUT,
    LOST,
    catching,
    send_input,
    show,
    user_option,
    warn_of_skipped,
    with_commands,
)

_SHELL = ("sh", "-c", "command -v bash >/dev/null && exec bash; exec sh")


@click.command("shell")
@click.option("-C", "--cwd", metavar="PATH", help="Start in this directory of the workspace.")
@port_options.option
@user_option
@backend_options
def shell_command(
    cwd: str | None, ports: tuple[tuple[int, int], ...], user: str | None, call: Call
) -> None:
    """Open an interactive shell on the workspace, and exit with its exit code."""
    is_interactive = terminal.is_interactive()
    port_options.require_free(ports)

    async def run(commands: Commands) -> ExecResult:
        if (kind := next(iter(commands.runners))) in LIGHT:
            raise failure(f"the {kind} backend has no terminal: use `computer exec`")
        for local_port, port in ports:
            warn(port_options.described((await commands.forward(port, local_port)).port, port))
        request = make_request(
            _SHELL,
            cwd=chosen().path(cwd or "") or None,
            env=terminal.variables(),
            terminal=terminal.size() if is_interactive else None,
            user=user,
        )
        shown = terminal.Terminal()
        output = OutputLog(KEPT_OUTPUT, shown.show if is_interactive else show)
        process = await commands.spawn(request, output)
        with shown.lent() if is_interactive else contextlib.nullcontext():
            write = partial(process.write, step=None if is_interactive else "(piped to a shell)")
            async with running(send_input(write, process.close_stdin), _send_signals(process)):
                return await process.wait()

    warn_of_skipped(result := with_commands(call, run))
    raise click.exceptions.Exit(LOST if result.exit_code is None else result.exit_code)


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
                    await process.resize(*terminal.size())
