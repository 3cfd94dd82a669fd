"""`computer mcp` in a process of its own, driven by the official client."""

import asyncio
import base64
import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest
from mcp import Client, StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from computer_host import Workspace
from computer_host.adapters import mcp
from computer_host.adapters.mcp import create_server
from computer_host.backends import SandboxBackend
from computer_host.skills import Skills
from computer_host.tools import create_tools
from tests.support import eventually, run
from tests.tools.calls import picture

COMPUTER = str(Path(sys.executable).with_name("computer"))


def stdio(path, *options):
    arguments = ["-w", str(path), "mcp", *options]
    return stdio_client(StdioServerParameters(command=COMPUTER, args=arguments))


async def listed(client):
    return {tool.name: tool for tool in (await client.list_tools()).tools}


@contextlib.asynccontextmanager
async def http_server(path, token=""):
    server = await asyncio.create_subprocess_exec(
        *(COMPUTER, "-w", path, "mcp", "--no-exec", "--http", "--port", "0"),
        env={**os.environ, "COMPUTER_MCP_TOKEN": token},
        stderr=subprocess.PIPE,
    )
    try:
        url = (await server.stderr.readline()).split()[-1].decode()
        yield (
            url,
            token or re.search(rb"Bearer ([\w-]+)", await server.stderr.readline())[1].decode(),
        )
    finally:
        server.terminate()
        _, rest = await server.communicate()
    assert server.returncode == 0, rest
    assert not token or token.encode() not in rest


async def test_stdio(files):
    await files.fs.write_bytes("a.png", image := picture())
    await files.fs.write_bytes("a b.pdf", pdf := picture("PDF"))
    async with Client(stdio(files.path)) as client:
        assert list(await listed(client))[4:8] == ["write", "edit", "delete", "exec"]
        await client.call_tool("write", {"path": "a", "content": "one two"})
        counted = await client.call_tool("exec", {"command": "wc -w <a >count"})
        assert counted.content[0].text == "Exit code: 0\nFiles changed:\n  added count"
        shown = await client.call_tool("read", {"path": "a.png"})
        assert base64.b64decode(shown.content[1].data) == image
        shown = await client.call_tool("read", {"path": "a b.pdf"})
        assert base64.b64decode(shown.content[1].resource.blob) == pdf
        assert (await client.call_tool("read", {"path": 1})).is_error
    assert await files.fs.read_text("count") == "2\n"


async def test_a_signal_stops_it_while_stdin_is_open(files):
    server = await asyncio.create_subprocess_exec(
        COMPUTER, "-w", files.path, "mcp", stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    server.stdin.write(b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n')
    assert b'"result"' in await server.stdout.readline()
    server.send_signal(signal.SIGINT)
    assert await server.wait() == 0


async def test_readonly_with_the_older_handshake(files):
    async with Client(stdio(files.path, "--readonly"), mode="legacy") as client:
        tools = await listed(client)
        assert list(tools) == ["read", "ls", "find", "grep", "changes"]
        assert all(tool.annotations.read_only_hint for tool in tools.values())
        assert (await client.call_tool("write", {"path": "a", "content": ""})).is_error
    assert await files.fs.listdir() == []


@pytest.mark.parametrize("given", ["", "a-token-of-my-own"])
async def test_http_needs_the_token(files, given):
    async with http_server(files.path, given) as (url, token):
        right = {"Authorization": f"Bearer {token}"}
        async with httpx2.AsyncClient(trust_env=False) as http:
            for wrong in ({}, {"Authorization": "Bearer"}, {"Authorization": f"Bearer {token}x"}):
                assert (await http.post(url, headers=wrong, json={})).status_code == 401
            foreign = {**right, "Origin": "https://elsewhere.test"}
            assert (await http.post(url, headers=foreign, json={})).status_code == 403
            http.headers.update(right)
            async with Client(streamable_http_client(url, http_client=http)) as client:
                assert "exec" not in await listed(client)
                await client.call_tool("write", {"path": "a", "content": "x" * 5_000_000})
    assert (await files.fs.stat("a")).size == 5_000_000


def test_any_other_address_needs_a_token_of_ones_own(tmp_path):
    command = [COMPUTER, "-w", tmp_path / "a.db", "mcp", "--http", "--host", "127.0.0.2"]
    env = {**os.environ, "COMPUTER_MCP_TOKEN": ""}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)
    assert (done.returncode, "set $COMPUTER_MCP_TOKEN" in done.stderr) == (1, True)


async def test_skills_are_listed_once_there_are_any(files):
    skills = Skills(files)
    async with Client(create_server(create_tools(files), skills=skills)) as client:
        assert "activate_skill" not in await listed(client)
        await skills.add("cards", description="Makes cards.", instructions="Use pandoc.")
        assert "Makes cards." in (await listed(client))["activate_skill"].description
        activated = await client.call_tool("activate_skill", {"name": "cards"})
        assert "Use pandoc." in activated.content[0].text


async def test_a_cancelled_call_kills_its_command(ws):
    async with Client(create_server(create_tools(ws)), mode="legacy") as client:
        command = {"command": "echo $$ >pid; exec sleep 300"}
        call = asyncio.create_task(client.call_tool("exec", command))
        await eventually(lambda: ws.fs.exists("pid"))
        call.cancel()
        await run(ws, "while kill -0 $(cat pid); do sleep .05; done", timeout=30)


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_a_slow_command_reports_progress_and_becomes_a_job(tmp_path, monkeypatch, mode):
    monkeypatch.setattr(mcp, "_PROGRESS_EVERY", 0.05)
    progress = []

    async def note(elapsed, total, message):
        progress.append(elapsed)

    async with Workspace(tmp_path / "a.db") as ws:
        await ws.ready()
        async with Client(create_server(create_tools(ws), patience=1), mode=mode) as client:

            async def call(tool, **arguments):
                return (
                    (await client.call_tool(tool, arguments, progress_callback=note))
                    .content[0]
                    .text
                )

            slow = "echo begun; until [ -e go ]; do sleep .05; done; echo ended; touch made"
            text = await call("exec", command=slow)
            assert "job(id=1)" in text and "begun" in text
            assert len(progress) > 1 and progress == sorted(set(progress))
            assert "is running" in await call("job", id=1, wait=600)
            await ws.fs.write_text("go", "")

            async def until_ended(number):
                text = ""
                while "has ended" not in text:
                    text += await call("job", id=number, wait=60)
                return text

            text = await until_ended(1)
            assert "Exit code: 0" in text and "added made" in text and "begun" not in text

            assert "job(id=2)" in await call("exec", command="sleep 300", timeout=3)
            assert "timed out after 3 s" in await until_ended(2)

            assert "job(id=3)" in await call("python", code="import time; x = 7; time.sleep(300)")
            assert "busy with job 3" in await call("python", code="x")
            assert "KeyboardInterrupt" in await call("job", id=3, kill=True)
            assert await call("python", code="x") == "7"


@pytest.mark.parametrize("network", [False, True])
async def test_hints_are_true(tmp_path, network):
    async with Workspace(tmp_path / "a.db", backends=[SandboxBackend(network=network)]) as ws:
        tools = create_tools(ws, fetch=["site.test"], publish=True)
        async with Client(create_server(tools)) as client:
            hints = {name: tool.annotations for name, tool in (await listed(client)).items()}
    reaching = {"fetch_url", "publish"} | ({"exec", "job", "python"} if network else set())
    for name, hint in hints.items():
        assert hint.open_world_hint is (name in reaching), name
        assert hint.destructive_hint is not (hint.read_only_hint or name == "publish"), name
        assert hint.destructive_hint is not None, name


async def test_every_skill_can_be_found_and_clients_hear_of_new_ones(files, monkeypatch):
    monkeypatch.setattr(mcp, "_SKILLS_CHECK_EVERY", 0.02)
    skills, heard = Skills(files), []

    async def hear(message):
        heard.append(message.method)

    server = create_server(create_tools(files), skills=skills)
    async with Client(server, mode="legacy", message_handler=hear) as client:
        assert client.server_capabilities.tools.list_changed
        await listed(client)
        for number in range(8):
            await skills.add(f"skill-{number}", description="é " * 400 + "end", instructions="Go.")
        await eventually(lambda: "notifications/tools/list_changed" in heard)
        tools = await listed(client)
        assert all(len(tool.description.encode()) <= 2000 for tool in tools.values())
        assert all(f"skill-{n}: é" in tools["activate_skill"].description for n in range(8))
        assert "list_skills" in tools
        assert (await client.call_tool("list_skills", {})).content[0].text.count("é end") == 8
