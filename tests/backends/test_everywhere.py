"""What every backend that runs a daemon does alike. Starting one is dear, so tests are broad."""

import asyncio
import os

import pytest

from computer_host.backends import Secret
from tests.backends.places import free_port
from tests.backends.servers import exchange, start_echo
from tests.network.sites import Site, serving
from tests.support import eventually, run


async def until_output(process, text):
    seen = b""
    async with asyncio.timeout(60):
        async for event in process.events():
            if text in (seen := seen + event.data):
                return
    pytest.fail(f"{text} is not in {seen}")


async def test_files_and_commands(ws):
    large = os.urandom(5 << 20)
    await ws.fs.write_bytes("in/large", large)
    await run(ws, r"cp in/large copy; chmod 700 copy; ln -s copy link; touch $'\xff'; mv in out")
    assert await ws.fs.read_bytes("link") == large
    assert (await ws.fs.stat("copy")).mode == 0o700
    assert await ws.fs.listdir("/workspace") == ["copy", "link", "out", "\udcff"]

    result = await ws.exec("cat; ls; echo $X >&2; exit 7", cwd="out", env={"X": "é"}, stdin="a\n")
    assert (result.exit_code, result.stdout, result.stderr) == (7, "a\nlarge\n", "é\n")
    result = await ws.exec("echo hi; sleep 300", timeout=1)
    assert (result.status, result.stdout) == ("timed_out", "hi\n")
    assert "SECRET" not in (await ws.exec("env; cat /proc/*/environ")).stdout

    # Two backends see each other's files.
    await run(ws, "echo one >note", backend="other")
    await run(ws, "echo two >>note", backend=ws.backends[0].id)
    assert await run(ws, "cat note", backend="other") == "one\ntwo\n"


async def test_a_terminal_and_a_forwarded_port(ws):
    shell = await ws.spawn(["bash", "--norc"], pty=True, size=(10, 40))
    await shell.write("stty size\n")
    await until_output(shell, b"10 40")
    await shell.resize(33, 101)
    await shell.write("stty size; sh -c 'echo as$0; exec sleep 300' leep\n")
    await until_output(shell, b"33 101\r\nasleep")
    await shell.write("\x03")
    await until_output(shell, b"^C")
    await shell.write("echo typed >by-hand; exit 3\n")
    assert (await shell.wait()).exit_code == 3
    assert await ws.fs.read_text("by-hand") == "typed\n"

    async def echo(data):
        return await exchange(*await asyncio.open_connection("127.0.0.1", forward.port), data)

    async with ws.forward(await start_echo(ws)) as forward:
        messages = [os.urandom(size) for size in (0, 1, 1000, 12 << 20)]
        answers = await asyncio.gather(*map(echo, messages))
        assert answers == [b"%s %d" % (each, len(each)) for each in messages]
    with pytest.raises(ConnectionRefusedError):
        await echo(b"closed")
    async with ws.forward(free_port()) as forward:  # Nothing listens there.
        with pytest.raises(ConnectionResetError):
            await echo(b"")


async def test_a_daemon_that_dies_is_replaced_and_nothing_acknowledged_is_lost(ws, place):
    await run(ws, "mkdir d; seq 1000 >d/kept")
    doomed = await ws.spawn("sleep 300")
    await asyncio.to_thread(place.replace, ws)
    assert (await doomed.wait()).status in ("lost", "killed")

    async def after_restart():
        result = await ws.exec("wc -l <d/kept")
        return result.restarted and result

    assert (await eventually(after_restart)).stdout == "1000\n"


@pytest.mark.parametrize("options", [{"keep_home": True}])
async def test_a_kept_home_outlives_its_machine(ws, place):
    await run(ws, "mkdir -p ~/.local/bin; cd ~/.local/bin; echo 'echo hi' >hi; chmod +x hi")
    place.replace(ws)

    async def is_replaced():
        return (await ws.exec("true")).restarted

    await eventually(is_replaced, 60)
    assert await run(ws, "hi; ls -A") == "hi\n"


TOKEN = "a value to keep"
# The smallest images have no HTTP client, so bash speaks to the proxy itself.
GET = r"""
proxy=${http_proxy#http://}; proxy=${proxy%/}
exec 3<>/dev/tcp/127.0.0.1/${proxy##*:}
printf '%s\r\n' "GET $0 HTTP/1.1" "Host: $1" "Authorization: $TOKEN" "Connection: close" \
    "Proxy-Authorization: Basic $(printf %s "${proxy%@*}" | base64 -w0)" "" >&3
cat <&3
"""


@pytest.fixture
def site():
    with serving(Site) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        yield server


class TestProxy:
    @pytest.fixture
    def options(self, site):
        return {"network": ["unused.test"], "secrets": {"TOKEN": Secret(TOKEN, hosts=[site.url])}}

    async def test_an_allowlist_and_a_secret(self, ws, site):
        reached = await ws.exec(["bash", "-c", GET, f"{site.url}/echo", site.url[7:]])
        assert "placeholder" in reached.stdout and site.seen[0]["Authorization"] == TOKEN
        refused = await ws.exec(["bash", "-c", GET, "http://elsewhere.test/", "elsewhere.test"])
        assert "--allow elsewhere.test" in refused.stderr
        assert [each.allowed for each in reached.requests + refused.requests] == [True, False]
