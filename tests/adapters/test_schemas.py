"""Every tool's schema keeps to what all providers take."""

import re
from unittest.mock import Mock

from mcp import Client

from computer_host import Workspace
from computer_host.adapters.mcp import create_server
from computer_host.backends import SandboxBackend, Secret, ShellBackend
from computer_host.browser import Session
from computer_host.repl import Repl
from computer_host.skills import Skills
from computer_host.tools import FetchPolicy, create_tools

# By type, the fields of Gemini's Schema that are JSON Schema too. OpenAI and Anthropic take more.
KEYWORDS = {
    "object": {"properties", "required"},
    "array": {"items", "minItems", "maxItems"},
    "string": {"enum", "minLength", "maxLength", "pattern"},
    "integer": {"minimum", "maximum"},
    "number": {"minimum", "maximum"},
    "boolean": set(),
}
NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")


def check(schema, where):
    assert isinstance(schema["type"], str), where
    assert set(schema) <= {"type", "description", *KEYWORDS[schema["type"]]}, where
    if schema["type"] == "array":
        check(schema["items"], where)
    if schema["type"] == "object":
        assert schema["properties"], where
        assert set(schema["required"]) <= set(schema["properties"]), where
        for name, inner in schema["properties"].items():
            assert NAME.fullmatch(name), where
            check(inner, f"{where}.{name}")


async def test_every_schema_fits_every_provider(tmp_path):
    policy = FetchPolicy(["a.test"], secrets={"KEY": Secret("long enough", hosts=["a.test"])})
    for backends in [SandboxBackend()], [SandboxBackend(), ShellBackend()]:
        async with Workspace(tmp_path / "a.db", backends=backends) as ws:
            tools = create_tools(ws, preview=True, publish=True, fetch=policy)
            tools += [Repl(ws).tool(), *Session(Mock(), "a.test", 1000).tools()]
            skills = Skills(ws)
            for name in "abc":  # Long enough that `list_skills` is offered.
                await skills.add(name, description="x" * 1000, instructions="Go.")
            async with Client(create_server(tools, skills=skills)) as client:
                listed = (await client.list_tools()).tools
        assert len(listed) == len(tools) + 3 > 20
        for tool in listed:
            assert NAME.fullmatch(tool.name)
            check(tool.input_schema, tool.name)
