"""A Model Context Protocol server for a set of tools, over stdio or HTTP."""

# ruff: noqa: E402 - the check for the extra has to come before the imports that need it.

from ..lowlevel import require

require("mcp", extra="mcp")

import asyncio
import contextlib
import hmac
import re
from collections import deque
from collections.abc import AsyncIterator
from importlib.metadata import version
from typing import Any
from urllib.parse import quote

from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.models import InitializationOptions
from mcp.server.session import ServerSession
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler
from mcp.shared.subscriptions import ToolsListChanged
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from .. import ComputerError
from ..lowlevel import Duration, seconds
from ..skills import Skills
from ..tools import Media, Tool, Tools, background
from ..tools.arguments import object_schema, string
from ..tools.tool import Addition
from ._cancel import cancelled_once

__all__ = ["create_server", "http_app", "serve_stdio"]

_MAX_REQUEST = 64 << 20
_LONGEST_DESCRIPTION = 2000  # In bytes. Claude Code cuts one off at 2 KB.
_PROGRESS_EVERY = 5.0
_SKILLS_CHECK_EVERY = 2.0
_MOST_SESSIONS = 256
_INSTRUCTIONS = (
    "These tools work on a workspace of their own, rooted at /workspace. Its files last between "
    "calls and connections, and are separate from the files of the user's computer."
)


def create_server(
    tools: Tools, *, skills: Skills | None = None, patience: Duration = 45
) -> Server[Any]:
    """With `skills`, their tools are listed whenever the workspace has any.

    A command that runs for longer than `patience` goes on in the background, as clients give up
    after a minute.
    """
    listing = _Listing(tools, skills)
    can_follow = "job" in tools and isinstance(tools["job"], Addition)
    limit = seconds(patience, "patience") if can_follow else None

    async def call_tool(
        context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        background.patience.set(limit)
        ticking = asyncio.create_task(_report_progress(context.session))
        try:
            reply = await cancelled_once(listing.callable.execute(params.name, params.arguments))
        finally:
            ticking.cancel()
        text = types.TextContent(type="text", text=reply.text)
        content = [text, *map(_content, reply.media)]
        return types.CallToolResult(content=content, is_error=reply.is_error)

    return _Server(
        "computerd",
        version=version("computerd"),
        instructions=_INSTRUCTIONS,
        lifespan=listing.watching,
        on_list_tools=listing.list_tools,
        on_call_tool=call_tool,
        on_subscriptions_listen=ListenHandler(listing.bus),
    )


class _Server(Server[Any]):
    def create_initialization_options(self, *args: Any, **named: Any) -> InitializationOptions:
        """The SDK calls this with no arguments over HTTP, and then announces no `listChanged`."""
        if not args:
            named.setdefault("notification_options", NotificationOptions(tools_changed=True))
        return super().create_initialization_options(*args, **named)


class _Listing:
    """The list of tools, which changes with the workspace's skills, settings and system."""

    def __init__(self, tools: Tools, skills: Skills | None) -> None:
        self.bus = InMemorySubscriptionBus()
        self._tools, self._skills = tools, skills
        self._for_skills = Tools()
        if skills:

            async def list_skills(word: str = "") -> str:
                rows = re.findall("<skill>.*", await skills.prompt())
                return "\n".join(row for row in rows if word.lower() in row.lower()) or "[None.]"

            about = "List the skills, each with its description."
            lister = Addition(
                "list_skills",
                about,
                object_schema({}, word=string("Only those that mention it.")),
                list_skills,
                readonly=True,
                open_world=False,
            )
            self._for_skills = skills.tools() + lister
        self.callable = tools + self._for_skills
        self._listed: object = None  # What clients were last told of.
        self._sessions: deque[ServerSession] = deque(maxlen=_MOST_SESSIONS)

    async def list_tools(
        self, context: ServerRequestContext[Any], params: object
    ) -> types.ListToolsResult:
        definitions = {tool.name: _definition(tool) for tool in self._tools}
        prompt = await self._check()
        self._sessions.append(context.session)
        if self._skills and prompt:
            definitions = definitions | await self._skill_tools(self._skills, prompt) | definitions
        return types.ListToolsResult(tools=list(definitions.values()))

    @contextlib.asynccontextmanager
    async def watching(self, server: object) -> AsyncIterator[None]:
        async def watch() -> None:
            while True:
                await asyncio.sleep(_SKILLS_CHECK_EVERY)
                if self._listed is not None:
                    with contextlib.suppress(ComputerError):
                        await self._check()

        task = asyncio.create_task(watch())
        try:
            yield
        finally:
            task.cancel()

    async def _check(self) -> str:
        """The skills' prompt. If anything has changed, clients are told to list the tools again."""
        prompt = await self._skills.prompt() if self._skills else ""
        last, self._listed = self._listed, (prompt, [tool.live() for tool in self._tools])
        if last not in (None, self._listed):
            await self.bus.publish(ToolsListChanged())
            while self._sessions:  # Older versions of the protocol have no subscriptions.
                with contextlib.suppress(Exception):  # Its client may have gone.
                    await self._sessions.popleft().send_tool_list_changed()
        return prompt

    async def _skill_tools(self, skills: Skills, prompt: str) -> dict[str, types.Tool]:
        """A server cannot write the system prompt, so the skills are named in a description."""
        listed = {tool.name: _definition(tool) for tool in self._for_skills}
        activate = listed["activate_skill"]
        text = f"{activate.description}\n\n{prompt}"
        if len(text.encode()) <= _LONGEST_DESCRIPTION:
            del listed["list_skills"]
        else:
            text = f"{activate.description} Use one when it fits. list_skills describes them all."
            room = _LONGEST_DESCRIPTION - len(text) - 1
            found = await skills.list()
            width = room // len(found) - 1
            for skill in found:
                row = f"{skill.name}: {' '.join(skill.description.split())}".encode(
                    errors="replace"
                )
                text += "\n" + row[: max(width, len(skill.name.encode()))].decode(errors="ignore")
        activate.description = text.encode()[:_LONGEST_DESCRIPTION].decode(errors="ignore")
        return listed


async def _report_progress(session: ServerSession) -> None:
    elapsed = 0.0
    with contextlib.suppress(Exception):  # The client has gone, and the call will be cancelled.
        while True:
            await asyncio.sleep(_PROGRESS_EVERY)
            elapsed += _PROGRESS_EVERY
            await session.report_progress(elapsed, message=f"Still running after {elapsed:g} s")


async def serve_stdio(server: Server[Any]) -> None:
    """Serve one client on this process's standard streams, until it closes them."""
    async with stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


def http_app(server: Server[Any], *, token: str, host: str = "127.0.0.1") -> ASGIApp:
    """An ASGI app that serves /mcp to callers with `Authorization: Bearer <token>`.

    `host` is the address that it will listen on. On loopback, other Host and Origin headers
    are refused.
    """
    if not token or not all("!" <= character <= "~" for character in token):
        raise ValueError("the token must be one or more ASCII characters, with no spaces")
    inner = server.streamable_http_app(host=host, max_request_body_size=_MAX_REQUEST)
    refusal = JSONResponse(
        {"error": "send the server's token as `Authorization: Bearer <token>`"},
        status_code=401,
        headers={"WWW-Authenticate": "Bearer"},
    )

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        header = dict(scope.get("headers", ())).get(b"authorization", b"")
        scheme, _, given = header.partition(b" ")
        allowed = scheme.lower() == b"bearer" and hmac.compare_digest(given.strip(), token.encode())
        await (inner if allowed or scope["type"] == "lifespan" else refusal)(scope, receive, send)

    return app


def _definition(tool: Tool) -> types.Tool:
    tool = tool.current()
    hints = types.ToolAnnotations(
        read_only_hint=tool.readonly,
        destructive_hint=False if tool.readonly else tool.destructive,
        open_world_hint=tool.open_world,
    )
    return types.Tool(
        name=tool.name, description=tool.description, input_schema=tool.schema, annotations=hints
    )


def _content(media: Media) -> types.ContentBlock:
    if media.is_image:
        return types.ImageContent(type="image", data=media.base64, mime_type=media.media_type)
    resource = types.BlobResourceContents(
        uri=f"computerd:///{quote(media.name)}", blob=media.base64, mime_type=media.media_type
    )
    return types.EmbeddedResource(type="resource", resource=resource)
