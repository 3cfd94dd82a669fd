"""A Model Context Protocol server for a set of tools, over stdio or HTTP."""

# ruff: noqa: E402 - the check for the extra has to come before the imports that need it.

from .._common.extras import require

require("mcp", extra="mcp")

import hmac
from importlib.metadata import version
from typing import Any
from urllib.parse import quote

from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from ..skills import Skills
from ..tools import Media, Tool, Tools
from ._cancel import cancelled_once

__all__ = ["create_server", "http_app", "serve_stdio"]

_MAX_REQUEST = 64 << 20
_INSTRUCTIONS = (
    "These tools work on a workspace of their own, rooted at /workspace. Its files last between "
    "calls and connections, and are separate from the files of the user's machine."
)


def create_server(tools: Tools, *, skills: Skills | None = None) -> Server[Any]:
    """With `skills`, their tools are listed whenever the workspace has any."""
    for_skills = skills.tools() if skills else Tools()
    callable_tools = tools + for_skills

    async def list_tools(context: object, params: object) -> types.ListToolsResult:
        listed = [_definition(tool) for tool in tools]
        if skills and (prompt := await skills.prompt()):
            # A server cannot write the system prompt, so the skills are named in a description.
            listed += [
                _definition(tool, prompt if tool.name == "activate_skill" else "")
                for tool in for_skills
            ]
        return types.ListToolsResult(tools=listed)

    async def call_tool(
        context: object, params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        reply = await cancelled_once(callable_tools.execute(params.name, params.arguments))
        text = types.TextContent(type="text", text=reply.text)
        content = [text, *map(_content, reply.media)]
        return types.CallToolResult(content=content, is_error=reply.is_error)

    return Server(
        "computerd",
        version=version("computerd"),
        instructions=_INSTRUCTIONS,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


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


def _definition(tool: Tool, more: str = "") -> types.Tool:
    return types.Tool(
        name=tool.name,
        description=f"{tool.description}\n\n{more}".strip(),
        input_schema=tool.schema,
        annotations=types.ToolAnnotations(read_only_hint=tool.readonly),
    )


def _content(media: Media) -> types.ContentBlock:
    if media.is_image:
        return types.ImageContent(type="image", data=media.base64, mime_type=media.media_type)
    resource = types.BlobResourceContents(
        uri=f"computerd:///{quote(media.name)}", blob=media.base64, mime_type=media.media_type
    )
    return types.EmbeddedResource(type="resource", resource=resource)
