"""`computer mcp`."""

import asyncio
import os
import secrets
import signal
import socket
from collections.abc import Coroutine
from typing import Any

import click

from .. import ComputerError, Workspace
from .._settings.backend import attending
from .._settings.terms import Call
from .backend_options import backend_options, with_call
from .common import parse_duration, with_workspace

_TOKEN_VARIABLE = "COMPUTER_MCP_TOKEN"
_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_GRACE = 2
_STOPS = (signal.SIGINT, signal.SIGTERM)


@click.command("mcp")
@click.option("--readonly", is_flag=True, help="Offer only the tools that change nothing.")
@click.option("--no-exec", is_flag=True, help="Offer the file tools, and run no commands.")
@click.option(
    "--allow-url",
    "urls",
    metavar="URL",
    multiple=True,
    help="Offer fetch_url for this host or URL prefix. May be repeated.",
)
@click.option("--publish", is_flag=True, help="Offer publish, with links on this machine.")
@click.option("--preview", is_flag=True, help="Offer preview, which opens ports on loopback.")
@click.option(
    "--exec-timeout",
    metavar="DURATION",
    callback=parse_duration,
    help="Stop any command after this long. By default 5m, and never in the background.",
)
@click.option("--http", is_flag=True, help="Serve over HTTP, and not on stdin and stdout.")
@click.option("--host", default="127.0.0.1", show_default=True, help="With --http.")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8765, show_default=True, help="With --http."
)
@backend_options
def mcp_command(
    call: Call,
    readonly: bool,
    no_exec: bool,
    urls: tuple[str, ...],
    publish: bool,
    preview: bool,
    exec_timeout: float | None,
    http: bool,
    host: str,
    port: int,
) -> None:
    """Serve the workspace's tools and skills to an MCP client.

    Over HTTP, clients send the bearer token in $COMPUTER_MCP_TOKEN. If that is not set, a token
    is made and printed, and the server listens on loopback only.
    """
    from ..adapters import mcp
    from ..skills import Skills
    from ..tools import create_tools

    given = os.environ.get(_TOKEN_VARIABLE)
    if http and not given and host not in _LOOPBACK:
        raise click.ClickException(f"set ${_TOKEN_VARIABLE} to listen on {host}")

    async def attend(ws: Workspace) -> None:
        async with attending(ws.backends):
            await serve(ws)

    async def serve(ws: Workspace) -> None:
        tools = create_tools(
            ws,
            readonly=readonly,
            publish=publish,
            preview=preview,
            fetch=urls or None,
            exec_timeout=exec_timeout,
        )
        server = mcp.create_server(tools, skills=Skills(ws))
        if not http:
            return await _until_signal(ws, mcp.serve_stdio(server))
        token = given or secrets.token_urlsafe(24)
        app = mcp.http_app(server, token=token, host=host)
        ipv6 = ":" in host
        family = socket.AF_INET6 if ipv6 else socket.AF_INET
        with socket.create_server((host, port), family=family) as listener:
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or answers lag 40 ms.
            address = f"{f'[{host}]' if ipv6 else host}:{listener.getsockname()[1]}"
            click.echo(f"Serving MCP at http://{address}/mcp", err=True)
            if not given:
                click.echo(f"Send the header `Authorization: Bearer {token}`", err=True)
            return await _serve_http(app, listener)

    if readonly or no_exec:
        with_workspace(serve, create=not readonly, max_bytes=call.options.quota)
    else:
        with_call(call, attend)


async def _until_signal(ws: Workspace, serve: Coroutine[Any, Any, None]) -> None:
    loop, woken = asyncio.get_running_loop(), asyncio.Event()
    for number in _STOPS:
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(woken.set))
    serving = asyncio.create_task(serve)
    serving.add_done_callback(lambda _: woken.set())
    await woken.wait()
    if not serving.done():
        # Nothing can interrupt the thread that is reading stdin, so a normal exit would hang.
        try:
            await ws.close()
        except ComputerError as error:
            click.echo(f"Error: {error}", err=True)
            os._exit(1)
        os._exit(0)
    await serving


async def _serve_http(app: Any, listener: socket.socket) -> None:
    import uvicorn

    config = uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=_GRACE)
    server = uvicorn.Server(config)
    # uvicorn raises a signal again once it has stopped, which would skip closing the workspace.
    for number in _STOPS:
        signal.signal(number, server.handle_exit)
    await server.serve([listener])
