"""Gives each request the branch that it names, and keeps a branch open while it is in use."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from .. import Workspace
from .._history.review import Review
from ..skills import Skills
from .chat import Conversation
from .problems import EXPECTED, problem
from .responses import Json, refuse
from .terminals import Terminals

_LINGER = 15.0  # An open branch cannot be deleted, so one that nobody looks at is soon closed.


class OpenBranch:
    """A branch's workspace, and what the console keeps for it."""

    def __init__(self, ws: Workspace) -> None:
        self.ws = ws
        self.review = Review(ws)
        self.skills = Skills(ws)  # One for all requests, so that a broken skill is logged once.
        self.conversation = Conversation(ws)
        self.terminals = Terminals(ws)
        self.requests = 0
        self.last_used = time.monotonic()


class Branches:
    """The workspace that is served belongs to the caller. Other branches are opened here."""

    def __init__(self, ws: Workspace) -> None:
        self._served = OpenBranch(ws)
        self._others: dict[str, OpenBranch] = {}
        self._changing = asyncio.Lock()

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        tidying = asyncio.create_task(self._close_idle())
        try:
            yield
        finally:
            async with self._changing, contextlib.AsyncExitStack() as stack:
                tidying.cancel()
                stack.push_async_callback(self._served.conversation.close)
                stack.push_async_callback(self._served.terminals.close)
                for name in self._others:
                    stack.push_async_callback(self._close, name)

    def around(self, app: ASGIApp) -> ASGIApp:
        """A dependency would let the branch close under a streamed response. Middleware cannot."""

        async def with_branch(scope: Scope, receive: Receive, send: Send) -> None:
            is_api = scope["path"].startswith("/api/")
            name = HTTPConnection(scope).query_params.get("branch") if is_api else None
            async with contextlib.AsyncExitStack() as stack:
                try:
                    branch = await stack.enter_async_context(self.using(name))
                except EXPECTED as error:
                    status, detail = problem(error)
                    await refuse(Json({"detail": detail}, status), scope, receive, send)
                else:
                    await app({**scope, "branch": branch}, receive, send)

        return with_branch

    @contextlib.asynccontextmanager
    async def using(self, name: str | None) -> AsyncIterator[OpenBranch]:
        branch = await self._open(name)
        branch.requests += 1
        try:
            yield branch
        finally:
            branch.requests -= 1
            branch.last_used = time.monotonic()

    async def release(self, name: str) -> None:
        """Close a branch now, unless a page or the agent is on it."""
        async with self._changing:
            branch = self._others.get(name)
            if branch and not (branch.requests or branch.conversation.busy):
                await self._close(name)

    async def _open(self, name: str | None) -> OpenBranch:
        if not name or name == self._served.ws.branch_name:
            return self._served
        if name not in self._others:
            async with self._changing:
                if name not in self._others:
                    self._others[name] = OpenBranch(await self._served.ws._on_branch(name).open())
        return self._others[name]

    async def _close(self, name: str) -> None:
        branch = self._others.pop(name)
        await branch.conversation.stop()
        await branch.terminals.close()
        await branch.ws.close()

    async def _close_idle(self) -> None:
        while True:
            await asyncio.sleep(_LINGER / 3)
            for name, branch in list(self._others.items()):
                # An agent's background commands and Python variables live in its machine.
                if time.monotonic() > branch.last_used + _LINGER and not branch.conversation.tools:
                    with contextlib.suppress(*EXPECTED):
                        if not await branch.terminals.running_own():
                            await self.release(name)
