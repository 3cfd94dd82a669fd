"""Puts the app together, and serves it on loopback."""

import asyncio
import contextlib
import errno
import importlib.metadata
import os
import secrets
import socket
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import cast

import uvicorn
from fastapi import Depends, FastAPI
from fastapi.responses import FileResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles

from .. import Workspace
from ..assets import LocalAssets
from . import (
    agent_routes,
    branch_routes,
    chat_routes,
    command_routes,
    conflict_routes,
    file_routes,
    history_routes,
    problems,
    program_routes,
    review_routes,
    terminal_socket,
)
from .branches import Branches
from .guard import Guard
from .ports import Ports

_STATIC = Path(__file__).with_name("static")
_GRACE = 5  # Longer than a command is given to stop.
_ROUTES = (
    *(file_routes, history_routes, review_routes, branch_routes, conflict_routes),
    *(command_routes, program_routes, chat_routes, agent_routes),
)


@contextlib.asynccontextmanager
async def serve(ws: Workspace, *, port: int = 0) -> AsyncIterator[str]:
    """Serve an open workspace inside this block, which is given the page's address and token."""
    with _listen(port) as listener, contextlib.ExitStack() as stack:
        port, token = listener.getsockname()[1], secrets.token_urlsafe(24)
        branches = Branches(ws)
        ports = Ports(branches, port)
        app = _create_app(branches, ports)
        if isinstance(store := ws.assets.store, LocalAssets):
            app.mount("/shares", store.app)
            stack.enter_context(store.announce(f"http://127.0.0.1:{port}/shares"))
        config = uvicorn.Config(
            Guard(branches.around(app), token=token, port=port),
            log_config=None,
            access_log=False,  # Addresses may hold the token.
            http=cast(type[asyncio.Protocol], ports.protocol),
            ws="websockets-sansio",
            ws_per_message_deflate=False,
            lifespan="off",
            proxy_headers=False,
            timeout_graceful_shutdown=_GRACE,
        )
        server = _Server(config, ports)
        async with branches.running():
            serving = asyncio.create_task(server.serve([listener]))
            try:
                yield f"http://127.0.0.1:{port}/?token={token}"
            finally:
                server.should_exit = True
                await serving


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, ports: Ports) -> None:
        super().__init__(config)
        self._ports = ports

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # They belong to the program, which has a workspace to close.

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for server in self.servers:
            server.close()
        await self._ports.close()
        # Streams never end by themselves. This way each sees its client hang up.
        for connection in list(self.server_state.connections):
            connection.transport.abort()
        await super().shutdown(sockets)


def _listen(port: int) -> socket.socket:
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        reason = os.strerror(error.errno or errno.EINVAL)
        message = f"cannot listen on port {port} ({reason}); port 0 picks a free one"
        raise OSError(error.errno, message) from None
    # asyncio sets this only on sockets of its own. Without it, each answer is held for 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _create_app(branches: Branches, ports: Ports) -> FastAPI:
    app = FastAPI(
        title="computerd console",
        version=importlib.metadata.version("computerd"),
        docs_url=None,  # These two pages load their scripts from other sites.
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.branches = branches
    app.state.ports = ports
    problems.install(app)
    bearer = Depends(HTTPBearer(auto_error=False))  # For the schema: Guard does the checking.
    for module in _ROUTES:
        app.include_router(
            module.router, prefix="/api", dependencies=[bearer], responses=problems.RESPONSES
        )
    app.include_router(terminal_socket.router, prefix="/api")
    app.mount("/static", StaticFiles(directory=_STATIC))

    @app.get("/", include_in_schema=False)
    async def page() -> FileResponse:
        return FileResponse(_STATIC / "index.html")

    return app
