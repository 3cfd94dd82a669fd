"""An image built from a release keeps working: its daemon, taken from git, serves today's host."""

import asyncio
import os
import subprocess
from pathlib import Path

import pytest

from computer_host import BackendError, Workspace
from tests.faults.daemons import ROOT, Standalone, remote
from tests.faults.proxy import Proxy
from tests.support import need, run

RELEASES = sorted(each.stem for each in Path(__file__).parent.glob("*.txt"))
SAY_WHERE = """
    "$1" -c 'import computerd as d, computer_protocol as p; print(*d.__path__, *p.__path__)' \
        >"$COMPUTER_VAR_OUTSIDE/where"
    exec "$@"
"""
SERVER = """
import socket
with socket.create_server(("127.0.0.1", 8000)) as server:
    print(flush=True)
    server.accept()[0].sendall(b"served")
"""


@pytest.fixture(scope="module", params=RELEASES)
def source(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    command = ["git", "archive", request.param, "computerd", "host", "protocol"]
    archive = subprocess.run(command, cwd=ROOT, capture_output=True)
    need(archive.returncode == 0, f"a clone whose history has {request.param}")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


async def test_a_released_daemon_serves_this_host(tmp_path, source, mount):
    path = f"{source}/computerd:{source}/protocol"
    async with (
        Standalone(mount, wrapper=SAY_WHERE, PYTHONPATH=path) as daemon,
        Proxy(daemon.socket) as proxy,
        Workspace(tmp_path / "ws.db", backends=[remote(proxy.url)]) as ws,
    ):
        where = (await daemon.hear("where")).split()
        assert where == [f"{source}/computerd/computerd", f"{source}/protocol/computer_protocol"]
        large = os.urandom(3 << 20)
        await ws.fs.write_bytes("large", large)
        await ws.fs.write_text("a", "one\n")
        await ws.snapshot("before")

        await run(
            ws, "mkdir d; mv a d/b; cat >>d/b; ln -s d/b link; cat large{,} >2", stdin="two\n"
        )
        assert await ws.fs.read_text("link") == "one\ntwo\n"
        assert await ws.fs.read_bytes("2") == large * 2

        await ws.restore("before")
        assert await run(ws, "ls; cat a") == "a\nlarge\none\n"
        assert (await ws.exec("sleep 300", timeout=0.1)).status == "timed_out"

        terminal = await ws.spawn("read line; stty size; echo $line >typed", pty=True, size=(9, 70))
        await anext(aiter((await ws.spawn(["python3", "-c", SERVER])).events()))
        proxy.cut()
        await terminal.write("after the cut\n")
        assert "9 70" in (await terminal.wait()).stdout
        assert await ws.fs.read_text("typed") == "after the cut\n"

        async with ws.forward(8000) as forward:
            reader, writer = await asyncio.open_connection("127.0.0.1", forward.port)
            assert await reader.read() == b"served"
            writer.close()
        assert await ws.check() == []


async def test_a_released_daemon_is_refused_what_it_lacks_by_name(tmp_path, source):
    async with (
        Standalone("shim", PYTHONPATH=f"{source}/computerd:{source}/protocol") as daemon,
        Proxy(daemon.socket) as proxy,
        Workspace(tmp_path / "ws.db", backends=[remote(proxy.url, keep_home=True)]) as ws,
    ):
        with pytest.raises(BackendError, match="too old for keep_home"):
            await ws.exec("true")
