"""What a model is told of a system, and what its tools reach there."""

import asyncio

import pytest

from computer_host import Workspace
from computer_host.backends import SandboxBackend
from computer_host.tools import create_tools
from tests.system.images import Image, file, symlink, tar

pytestmark = pytest.mark.timeout(300)

ALPINE = (
    file("sbin/apk"),
    file("etc/passwd", "root:x:0:0::/root:/bin/sh\napp:x:7:7::/srv:/bin/sh\n"),
    file("etc/foo.conf", "a=1\n"),
    file("mnt/shown/hidden"),
    symlink("var/run", "../run"),
)


@pytest.fixture
async def small(tmp_path):
    """It has a system in which nothing can run, and nothing needs to."""
    (tmp_path / "root.tar").write_bytes(tar(*ALPINE))
    (tmp_path / "shown").mkdir()
    backend = SandboxBackend(binds={tmp_path / "shown": "/mnt/shown"}, ephemeral=["/etc/cache"])
    async with Workspace(tmp_path / "ws.db", backends=[backend]) as ws:
        await ws.install_system(tmp_path / "root.tar")
        yield ws


async def call(tools, name, **arguments):
    return (await tools.execute(name, arguments)).text


async def test_the_file_tools_reach_what_is_stored(small):
    tools = create_tools(small)
    start = await small.revision()
    edits = [{"old_text": "1", "new_text": "2"}]
    assert "+a=2" in await call(tools, "edit", path="/etc/foo.conf", edits=edits)
    assert await call(tools, "read", path="../etc/foo.conf") == "1\ta=2"
    assert await call(tools, "grep", pattern="a=", path="/etc") == "/etc/foo.conf:1:a=2"
    assert await call(tools, "find", pattern="*.conf", path="/") == "/etc/foo.conf"
    assert await call(tools, "ls", path="/var") == "run -> ../run"
    assert "system: modified /etc/foo.conf" in await call(tools, "changes", since=start)
    assert "-a=1\n+a=2" in await call(tools, "changes", since=start, path="/etc/foo.conf")
    assert "system: modified /etc/foo.conf" in await call(tools, "undo", path="/etc/foo.conf")
    assert "Created /home/agent/a" in await call(tools, "write", path="~/a", content="")
    assert await call(tools, "delete", path="/sbin/apk") == "Deleted /sbin/apk."
    await small.undo()

    end = await small.revision()
    unstored = "/tmp/a /var/run/a /etc/hosts /etc/cache/a /mnt/shown/a /.computerd/system.json"
    for path in *unstored.split(), "/src/slip.py":
        assert "Use exec there" in await call(tools, "write", path=path, content=""), path
    for confined in tools.without("exec"), create_tools(small, readonly=True):
        for name in "read", "ls", "changes":
            assert "outside the workspace" in await call(confined, name, path="/etc/foo.conf")
    assert "outside" in await call(tools.without("exec"), "delete", path="/etc/foo.conf")
    assert await small.revision() == end


async def test_the_description_follows_the_system(small, tmp_path):
    tools = create_tools(small)

    def described():
        return next(it for it in tools.for_anthropic() if it["name"] == "exec")["description"]

    for words in "You are root", "with apk", "kept for good", "sh in that system, with no network":
        assert words in described()
    await small.install_system(Image(tar(*ALPINE), User="app").layout(tmp_path / "layout"))
    assert "You are app" in described() and "apk" not in described()
    assert "Use exec there" in await call(tools, "delete", path="/etc/foo.conf")
    await small.remove_system()
    assert "system" not in described() and "the host's installed programs" in described()


async def test_mcp_clients_hear_of_a_system_that_goes(small, monkeypatch):
    from mcp import Client, types

    from computer_host.adapters import mcp

    monkeypatch.setattr(mcp, "_SKILLS_CHECK_EVERY", 0.05)
    heard = asyncio.Event()

    async def listen(message):
        if isinstance(message, types.ToolListChangedNotification):
            heard.set()

    server = mcp.create_server(create_tools(small))
    async with Client(server, message_handler=listen, mode="legacy") as client:
        for change, has_system in (small.remove_system, False), (small.undo, True):
            await client.list_tools()
            heard.clear()
            await change()
            await asyncio.wait_for(heard.wait(), 30)
            listed = {it.name: it.description for it in (await client.list_tools()).tools}
            assert ("You are root" in listed["exec"]) == has_system


async def test_a_folder_anywhere_can_be_ephemeral(tmp_path, debian_tar, mount):
    backend = SandboxBackend(mount=mount, ephemeral=["/opt/build", "~/.cache", "/usr/share/new"])
    make = "mkdir -p {/opt/build,~/.cache,/usr/share/new}/in /opt/kept"
    async with Workspace(tmp_path / "ws.db", backends=[backend]) as ws:
        await ws.install_system(debian_tar)
        reply = await call(create_tools(ws), "exec", command=f"{make}; ls /opt/build")
        assert reply == "Exit code: 0\nstdout:\nin\nFiles changed:\n  system: added /opt/kept"
        assert await ws.root.listdir("~") == []
    for path in "/", "/var", "/var/lib/dpkg/info":
        with pytest.raises(ValueError, match="cannot be ephemeral"):
            SandboxBackend(ephemeral=[path])
