"""`computer serve`."""

import asyncio
import signal

import click

from .. import Workspace
from .._settings.backend import attending
from .._settings.terms import Call
from .backend_options import backend_options, with_call


@click.command("serve")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8400,
    show_default=True,
    help="The port on 127.0.0.1. 0 picks a free one.",
)
@backend_options
def serve_command(call: Call, port: int) -> None:
    """Serve a web console and an HTTP API for the workspace.

    Open the address that it prints. Whoever has the token in it can change files and run commands.
    """
    from ..console import serve

    async def until_stopped(ws: Workspace) -> None:
        stopped = asyncio.Event()
        for number in signal.SIGINT, signal.SIGTERM:
            asyncio.get_running_loop().add_signal_handler(number, stopped.set)
        async with attending(ws.backends), serve(ws, port=port) as url:
            click.echo(url)
            await stopped.wait()

    with_call(call, until_stopped)
