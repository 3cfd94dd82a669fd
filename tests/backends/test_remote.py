import asyncio
import json
import os
import signal
import ssl
import subprocess
import sys

import httpx
import pytest
from fastapi import FastAPI

from computer_host import BackendError, SyncError, Workspace
from computer_host.backends import RemoteBackend, ShellBackend
from tests import internals
from tests.backends.places import SECRET, free_port
from tests.backends.servers import exchange, start_echo
from tests.examples.serving import served
from tests.faults.daemons import child_of
from tests.support import eventually, run


@pytest.fixture
def workspace(tmp_path):
    def make(url=None, **options):
        backend = RemoteBackend(url, **{"secret": SECRET} | options)
        return Workspace(tmp_path / "ws.db", backends=[backend])

    return make


def computerd(*arguments, **env):
    command = [sys.executable, "-m", "computerd", *arguments]
    return subprocess.run(command, env=env, input="", capture_output=True, text=True, timeout=60)


async def test_a_command_outlives_a_host_that_is_killed(workspace, machine, tmp_path):
    url = f"ws://{machine().address}"
    program = f"""
import os
from computer_host.backends import RemoteBackend
from computer_host.blocking import Workspace
ws = Workspace("ws.db", backends=[RemoteBackend({url!r}, secret={SECRET!r})])
process = ws.spawn("echo before; read word; echo $word | tee said; exit 4")
next(process.events())
print(process.id, flush=True)
os.kill(os.getpid(), 9)
"""
    host = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True)
    exec_id = host.stdout.decode().strip()
    async with workspace(url) as ws:  # A host that closes leaves it running too.
        assert (await ws.attach(exec_id)).running
    async with workspace(url) as ws:
        process = await ws.attach(exec_id)
        await process.write("after\n")
        result = await process.wait()
        assert (result.exit_code, result.stdout) == (4, "before\nafter\n")
        assert await ws.fs.read_text("said") == "after\n"


async def test_a_long_outage_is_reported_until_it_ends(workspace, machine):
    daemon = machine(PORT=free_port())
    async with workspace(f"ws://{daemon.address}", connect_timeout=0) as ws:
        process = await ws.spawn("sleep 300")
        daemon.kill()
        assert "could not reach the daemon" in (await process.wait()).stderr
        for _ in range(2):
            with pytest.raises(SyncError, match="could not reach the daemon"):
                await ws.sync()
        daemon.start()
        assert daemon.address
        await ws.sync()
        assert (await ws.exec("true")).restarted


async def test_tls_to_the_daemon(workspace, machine, certificate):
    cert, key = certificate
    daemon = machine(COMPUTER_TLS_CERT=cert, COMPUTER_TLS_KEY=key, PORT=free_port())
    url, trust = f"https://{daemon.address}", ssl.create_default_context(cafile=cert)
    async with workspace(url) as ws:
        with pytest.raises(BackendError, match=r"certificate .* is not trusted: self.signed"):
            await ws.ready()
    async with workspace(url, ssl=trust) as ws:
        assert await run(ws, "echo hi") == "hi\n"
        async with httpx.AsyncClient(base_url=url, verify=trust, trust_env=False) as client:
            assert (await client.get("/info")).status_code == 401
            info = await client.get("/info", headers={"Authorization": f"Bearer {SECRET}"})
            assert json.loads(info.text)["workspace"] == ws.id
    assert computerd("health", **daemon.env).returncode == 0
    unwell = computerd("health", **daemon.env | {"PORT": str(free_port())})
    assert (unwell.returncode, "does not answer" in unwell.stderr) == (1, True)


async def test_tls_to_the_host(workspace, machine, certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*certificate)
    url = f"wss://127.0.0.1:{free_port()}/home"
    wary = machine(COMPUTER_HOST_URL=url, COMPUTER_VAR_WHO="wary")
    machine(COMPUTER_HOST_URL=url, COMPUTER_VAR_WHO="trusting", COMPUTER_TLS_CA=certificate[0])
    async with workspace(listen=url, ssl=context) as ws:
        assert await run(ws, "echo $WHO") == "trusting\n"
        await eventually(lambda: "certificate verify failed" in wary.log.read_text())


async def test_a_daemon_dials_an_asgi_app(machine, tmp_path):
    backend, app = RemoteBackend(secret=SECRET), FastAPI()
    app.router.add_websocket_route("/ws", backend.endpoint)
    async with served(lambda url: app) as client:
        url = str(client.base_url.copy_with(scheme="ws", path="/ws"))
        stranger = machine(COMPUTER_HOST_URL=url, RPC_CLIENT_SECRET="guess")
        machine(COMPUTER_HOST_URL=url)
        await eventually(lambda: "refused the secret" in stranger.log.read_text())
        for name in ("first", "second"):  # It dials again when a workspace lets go of it.
            async with Workspace(tmp_path / f"{name}.db", backends=[backend]) as ws:
                await ws.fs.write_bytes(name, data := os.urandom(6 << 20))
                assert await run(ws, f"ls; tail -c+2 {name} >x") == f"{name}\n"
                assert await ws.fs.read_bytes("x") == data[1:]


async def test_why_there_is_no_connection_is_named(workspace, machine):
    url, port = f"ws://127.0.0.1:{free_port()}", free_port()
    future = "import computer_protocol.handshake as h; h.VERSIONS = (2,); h.REBUILD = ''"
    dialling = machine(COMPUTER_HOST_URL=f"{url}/ws", RPC_CLIENT_SECRET="guess")
    for options, complaint in (
        ({"url": f"ws://{dialling.address}"}, "refused the secret"),
        ({"url": f"ws://{dialling.address}/elsewhere"}, "HTTP 404"),
        ({"url": f"ws://{machine(prelude=future).address}"}, r"version mismatch.*\[2\]; rebuild"),
        ({"url": f"ws://127.0.0.1:{port}", "connect_timeout": 0}, f"{port}: Connection refused"),
        ({"listen": url, "connect_timeout": 5}, "dialled in, but with the wrong secret"),
        ({"listen": f"ws://127.0.0.1:{port}", "connect_timeout": 0}, "none has dialled in"),
        ({"listen": f"ws://{dialling.address}"}, "cannot listen on"),
    ):
        async with workspace(**options) as ws:
            with pytest.raises(BackendError, match=complaint):
                await ws.exec("true")


async def test_a_visitor_with_no_secret_is_not_taken_for_a_daemon():
    endpoint, port = RemoteBackend(secret=SECRET).endpoint, free_port()
    async with (
        await endpoint.serve("/ws", host="127.0.0.1", port=port),
        httpx.AsyncClient(trust_env=False, verify=False) as client,
    ):
        for headers, refused in ({}, 0), ({"Authorization": "Bearer guess"}, 1):
            response = await client.get(f"http://127.0.0.1:{port}/ws", headers=headers)
            assert (response.status_code, endpoint.refused) == (401, refused)


async def test_a_forwarded_connection_survives_a_cut(workspace, machine):
    async with workspace(f"ws://{machine().address}") as ws:
        forward = await ws.forward(await start_echo(ws))
        reader, writer = await asyncio.open_connection("127.0.0.1", forward.port)
        writer.write(data := os.urandom(30 << 20))
        echoed = await reader.readexactly(1 << 20)
        internals.cut_link(ws)
        assert echoed + await exchange(reader, writer, b"") == b"%s %d" % (data, len(data))

        reader, writer = await asyncio.open_connection("127.0.0.1", forward.port)
        writer.write(b"x")
        assert await reader.read(1) == b"x"
    with pytest.raises(ConnectionResetError):  # Closing the workspace closes its forwards.
        await reader.read()


async def test_forwarding_refuses_what_it_cannot_do(tmp_path, workspace):
    async with Workspace(tmp_path / "light.db", backends=[ShellBackend()]) as ws:
        with pytest.raises(BackendError, match="runs no daemon"):
            ws.forward(80)
    async with workspace() as ws:
        for port in (0, 65536, "80"):
            with pytest.raises(ValueError, match="port must be"):
                ws.forward(port)


async def test_a_daemon_with_nothing_unsaved_exits_with_0(workspace, machine):
    """Its command held a file open at the last scan, so the shim has to look again to know."""
    daemon = machine(FUSE_MOUNT="shim")
    url = f"ws://{daemon.address}"
    async with workspace(url) as ws:
        process = await ws.spawn("exec >>log; echo one; read; echo two; sleep 300 &")
        await eventually(lambda: ws.fs.exists("log"))
    async with workspace(url) as ws:
        process = await ws.attach(process.id)
        await process.write("\n")
        assert (await process.wait()).exit_code == 0
    os.kill(child_of(daemon.process.pid), signal.SIGTERM)
    assert await asyncio.to_thread(daemon.process.wait, 60) == 0, daemon.log.read_text()


async def test_a_daemon_leaves_its_machines_profiles_alone(workspace, machine, tmp_path):
    """It neither adds to the system's, nor gives commands what its own user's exports."""
    (tmp_path / ".profile").write_text("export KEY=private")
    own_folder = "import os; assert not os.system('mount -t tmpfs none /etc/profile.d')"
    async with workspace(f"ws://{machine(prelude=own_folder, HOME=tmp_path).address}") as ws:
        assert await run(ws, "ls /etc/profile.d; echo $HOME $KEY") == f"{tmp_path}\n"


def test_a_daemon_stops_when_its_host_has_long_been_gone(machine):
    daemon = machine(COMPUTER_HOST_TIMEOUT=0.2)
    assert daemon.process.wait(60) == 0
    assert "no host for 0.2 s" in daemon.log.read_text()


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"COMPUTER_HOST_URL": "host:80"}, "COMPUTER_HOST_URL must be ws://"),
        ({"COMPUTER_HOST_URL": "ws://127.0.0.1:1/ws"}, "needs the host's secret"),
        ({"COMPUTER_LISTEN": "none"}, "needs a COMPUTER_HOST_URL"),
        ({"COMPUTER_TETHERED": "1"}, "the first line of stdin: a secret must"),
        ({"COMPUTER_TLS_KEY": "key"}, "needs COMPUTER_TLS_CERT"),
        ({"COMPUTER_TLS_CERT": __file__}, "not a matching, unencrypted PEM pair"),
    ],
)
def test_bad_settings_stop_the_daemon(settings, complaint, tmp_path):
    done = computerd(MOUNT_POINT=str(tmp_path), FUSE_MOUNT="shim", PORT="0", **settings)
    assert done.returncode == 2
    assert complaint in done.stderr


@pytest.mark.parametrize(
    "options",
    [
        {"url": "host:8080"},
        {"url": "ws://host:port"},
        {"url": "ws://me:password@host"},
        {"url": "ws://host", "listen": "ws://host"},
        {"url": "ws://host", "ssl": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)},
        {"listen": "wss://host"},
        {"secret": "two words"},
    ],
)
def test_bad_options_are_refused_at_once(options):
    with pytest.raises(ValueError):
        RemoteBackend(**{"secret": SECRET} | options)
