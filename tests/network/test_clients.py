"""Programs of every kind, with no settings, reach what is allowed and are told of the rest."""

import asyncio
import ipaddress
import os
import shutil
import socket
import subprocess
import sys

import pytest

from computer_host import NetworkRequest
from computer_host._network.trust import as_pem, host_trust
from computer_host.backends import Secret
from computer_host.backends._sandbox import bubblewrap
from tests.backends.machines import as_ordinary_user
from tests.support import need, run

from .conftest import ADDRESSES
from .sites import TOKEN, Script, Site, serving
from .test_allowlist import publish_repository

FILES = {
    "plain.py": """import http.client as h, os, sys, urllib.parse
url = urllib.parse.urlsplit(sys.argv[1])
client = (h.HTTPSConnection if url.scheme == "https" else h.HTTPConnection)(url.netloc)
client.request("GET", url.path, headers={"X-Token": os.environ["TOKEN"]})
print(client.getresponse().read().decode())""",
    "aio.py": """import aiohttp, asyncio, certifi, os, ssl, sys
async def main():
    trust = ssl.create_default_context(cafile=certifi.where())
    async with aiohttp.ClientSession(headers={"X-Token": os.environ["TOKEN"]}) as session:
        print(await (await session.get(sys.argv[1], ssl=trust)).text())
asyncio.run(main())""",
    "get.py": """import importlib, os, sys
get = importlib.import_module(sys.argv[1]).get
(answer := get(sys.argv[2], headers={"X-Token": os.environ["TOKEN"]})).raise_for_status()
print(answer.text)""",
    "fetch.js": """fetch(process.argv[2], {headers: {"X-Token": process.env.TOKEN}})
    .then((answer) => answer.text()).then(console.log)""",
    "get.js": """const url = process.argv[2], headers = {"X-Token": process.env.TOKEN};
require(url.split(":")[0]).get(url, {headers}, (answer) => answer.pipe(process.stdout))""",
    "Get.java": """class Get { public static void main(String[] given) throws Exception {
    var connection = java.net.URI.create(given[0]).toURL().openConnection();
    connection.setRequestProperty("X-Token", System.getenv("TOKEN"));
    System.out.write(connection.getInputStream().readAllBytes());
}}""",
}
BY_PROXY = {
    "curl": 'curl -fsS -H "X-Token: $TOKEN"',
    "wget": 'wget -qO- --header "X-Token: $TOKEN"',
    "httpx": "python get.py httpx",
    "requests": "python get.py requests",
}
DIRECT = {
    "curl": f"{BY_PROXY['curl']} --noproxy '*'",
    "wget": f"env -i $(which wget) {BY_PROXY['wget'].removeprefix('wget ')}",
    "http.client": "python plain.py",
    "aiohttp": "python aio.py",
    "fetch": "NODE_OPTIONS=--max-old-space-size=512 node fetch.js",
    "java": "java -XX:TieredStopAtLevel=1 Get",
}


async def furnish(ws):
    for program in "wget", "node", "javac":
        need(shutil.which(program), program)
    for name, text in FILES.items():
        await ws.fs.write_text(name, text)


async def check_reach(ws, command, site, token):
    result = await ws.exec(f"{command} {site.url}/hello", timeout=60)
    assert (result.exit_code, result.stdout.strip(), result.stderr) == (0, "hello", ""), command
    assert result.requests == (NetworkRequest(site.host.split(":")[0], site.port, True),), command
    assert (site.seen.pop()["X-Token"] == TOKEN) is token, command


async def check_refusal(ws, command, entry):
    result = await ws.exec(command, timeout=20)
    assert result.status == "completed" and result.exit_code, result
    assert [each.allowed for each in result.requests] == [False], result
    told = [line for line in result.stderr.splitlines() if line.startswith("computer: ")]
    assert len(told) == 1 and f"`computer config --allow {entry}`" in told[0], result


async def test_each_client_reaches_what_is_allowed_and_nothing_else(sandbox, sites, mount):
    secrets = {"TOKEN": Secret(TOKEN, hosts=[sites.api.host])}
    ws = await sandbox(network=[sites.other.host], secrets=secrets, mount=mount)
    await furnish(ws)
    await run(ws, "javac Get.java")
    await ws.spawn("sleep 300")  # So that it takes some finding out whose a connection is.
    address = f"{ADDRESSES[0]}:{sites.api.port}"
    for clients, entry in (BY_PROXY, sites.plain.host), (DIRECT, "plain.test"):
        for command in clients.values():
            await check_reach(ws, command, sites.api, token=True)
            await check_reach(ws, command, sites.other, token=False)
            await asyncio.gather(
                check_refusal(ws, f"{command} {sites.plain.url}/hello", entry),
                check_refusal(ws, f"{command} https://{address}/hello", address),
            )
    assert (sites.plain.seen, set(sites.looked_up)) == ([], {"api.test", "other.test"})


async def test_where_the_kernel_gives_no_second_network_the_variables_serve(
    sandbox, sites, monkeypatch
):
    monkeypatch.setattr(bubblewrap, "_FOR_NETWORK", ("NET_ADMIN",))
    secrets = {"TOKEN": Secret(TOKEN, hosts=[sites.api.host])}
    ws = await sandbox(network=[sites.plain.host], secrets=secrets)
    await furnish(ws)
    for command in BY_PROXY["wget"], "node fetch.js", "node get.js":
        await check_reach(ws, command, sites.api, token=True)
        await check_reach(ws, command, sites.plain, token=False)
        await check_refusal(ws, f"{command} {sites.other.url}", sites.other.host)
    assert "unreachable" in (await ws.exec(f"echo >/dev/tcp/{ADDRESSES[0]}/80", timeout=20)).stderr


@pytest.fixture
def sshd(tmp_path):
    """A real one, which lets in the holder of the key `key`."""
    need(program := shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin"), "sshd")
    subprocess.run(["ssh-keygen", "-qN", "", "-t", "ed25519", "-f", tmp_path / "key"], check=True)
    # As root it would need an account and a folder of its own.
    (tmp_path / "passwd").write_text(f"git:x:1234:1234::{tmp_path}:/bin/sh\n")
    command = ["bwrap", "--unshare-user", "--uid", "1234", "--gid", "1234", "--dev-bind", "/", "/"]
    command += ["--ro-bind", tmp_path / "passwd", "/etc/passwd"]
    command += [program, "-iq", "-f", os.devnull, "-h", tmp_path / "key", "-oStrictModes=no"]
    command.append(f"-oAuthorizedKeysFile={tmp_path}/key.pub")

    def play(connection):
        connection.setblocking(True)
        subprocess.run(command, stdin=connection, stdout=connection, timeout=60, check=False)

    with serving(Script, play=play) as server:
        yield server.server_port


async def test_git_over_ssh(sandbox, sites, sshd, tmp_path):
    publish_repository(sites.folder, "app.git")
    ws = await sandbox(network=[f"api.test:{sshd}"])
    await ws.fs.write_text("key", (tmp_path / "key").read_text())
    ssh = "ssh -i /workspace/key -oStrictHostKeyChecking=accept-new"

    def clone(server):
        url = f"ssh://git@{server}{sites.folder}/app.git"
        return f"chmod 600 key; git -c core.sshCommand='{ssh}' clone -q {url}"

    await check_refusal(ws, clone(f"other.test:{sshd}"), "other.test")
    for server in "api.test:22", f"{ADDRESSES[0]}:{sshd}":
        await check_refusal(ws, clone(server), server)
    assert await run(ws, f"{clone(f'api.test:{sshd}')} && cat app/file", timeout=60) == "kept\n"


async def test_a_bare_socket_by_wildcard_and_by_address(sandbox, sites):
    with socket.socket() as closed, serving(Script, play=lambda it: it.sendall(b"hi")) as server:
        closed.bind(("127.0.0.1", 0))
        port, unused = server.server_port, closed.getsockname()[1]
        allowed = [f"{each}:{port}" for each in ("*.wild.test", ADDRESSES[0], f"[{ADDRESSES[1]}]")]
        ws = await sandbox(network=[*allowed, f"api.test:{unused}"])
        for host in "A.Wild.Test.", *ADDRESSES:
            result = await ws.exec(f"cat </dev/tcp/{host}/{port}")
            assert result.stdout == "hi"
            assert result.requests == (NetworkRequest(host.lower().strip("."), port, True),)
        assert (
            await run(ws, f"RES_OPTIONS=use-vc bash -c 'cat </dev/tcp/a.wild.test/{port}'") == "hi"
        )
        result = await ws.exec(f": </dev/tcp/api.test/{unused}")
        assert "Connection refused" in result.stderr and "computer:" not in result.stderr
    assert "does not resolve" in (await ws.exec(f": </dev/tcp/b.wild.test/{port}")).stderr
    for place, entry in {
        f"wild.test/{port}": "wild.test",
        "a.wild.test/25": "a.wild.test:25",
        f"192.0.2.8/{port}": f"192.0.2.8:{port}",
        f"2001:db8::8/{port}": f"'[2001:db8::8]:{port}'",
    }.items():
        await check_refusal(ws, f"for try in 1 2 3; do : </dev/tcp/{place}; done", entry)
    assert "unreachable" in (await ws.exec(f"echo >/dev/udp/{ADDRESSES[0]}/{port}")).stderr
    ask = "require('dns').resolve4('a.wild.test', (error, found) => console.log(found[0]))"
    made_up = (await run(ws, f'node -e "{ask}"')).strip()
    assert ipaddress.ip_address(made_up).is_global
    assert (await run(ws, "getent hosts a.wild.test")).split() == [made_up, "a.wild.test"]


def test_an_ordinary_user_has_it_too_and_commands_gain_nothing():
    program = """import asyncio, sys, tempfile
from computer_host import Workspace
from computer_host.backends import SandboxBackend
async def main(folder):
    async with Workspace(f"{folder}/ws.db", backends=[SandboxBackend(network=[sys.argv[1]])]) as ws:
        result = await ws.exec(sys.argv[2])
        print(result.stdout, result.stderr)
with tempfile.TemporaryDirectory() as folder:
    asyncio.run(main(folder))"""
    with serving(Script, play=lambda connection: connection.sendall(b"hi")) as server:
        script = f"""cat </dev/tcp/localhost/{server.server_port}
            python -c 'import socket; socket.create_server(("", 443))' && echo ' bound'
            grep -h ^Cap /proc/self/status | cut -f2 | sort -u; : </dev/tcp/{ADDRESSES[0]}/81"""
        allowed = f"localhost:{server.server_port}"
        command = as_ordinary_user(sys.executable, "-c", program, allowed, script)
        options = {"env": {"PATH": os.environ["PATH"]}, "cwd": "/", "timeout": 100}
        done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.stdout.startswith(f"hi bound\n{'0' * 16}\n computer: {ADDRESSES[0]}:81 is"), done


async def test_chromium_trusts_a_secrets_host(sandbox, sites):
    need(shutil.which("chromium"), "chromium")
    ws = await sandbox(secrets={"TOKEN": Secret(TOKEN, hosts=[sites.api.host])})
    assert "hello" in await run(ws, f"chromium --headless --dump-dom {sites.api.url}/", timeout=90)


async def test_with_no_network_a_command_is_told_how_to_get_one(ws):
    await check_refusal(ws, "curl -sS https://api.test", "api.test")
    await check_refusal(ws, f"curl -sS {ADDRESSES[0]}:81", f"{ADDRESSES[0]}:81")
    own = "getent hosts $(hostname) app.localhost 192.0.0.2; getent ahosts $(hostname). >/dev/null"
    result = await ws.exec(f"{own}; node -e 1")
    assert ("app.localhost" in result.stdout, result.stderr, result.requests) == (True, "", ())


async def test_an_open_network_has_the_hosts_authorities_too(sandbox, sites):
    with serving(Site, sites.authority.context_for("localhost"), directory=sites.folder) as server:
        url = f"https://localhost:{server.server_port}/hello"
        fetch = f"import pip._vendor.requests as r; print(r.get('{url}').text, end='')"
        ws = await sandbox(network=True)
        script = f'curl -fsS {url} && wget -qO- {url} && python -c "{fetch}"; echo "$https_proxy"'
        assert await run(ws, script) == "hello\n" * 3 + "\n"


async def test_an_authority_in_a_folder_is_trusted(sandbox, sites, tmp_path, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    assert sites.authority.certificate not in host_trust()[1]
    (folder := tmp_path / "trusted").mkdir()
    broken = b"-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"
    pem = as_pem([sites.authority.certificate]).replace(b"\n", b"\r\n")
    (folder / "0a1b2c3d.0").write_bytes(broken + "# Société\n".encode() + pem)
    monkeypatch.setenv("SSL_CERT_DIR", f"{tmp_path}/missing{os.pathsep}{folder}")
    ws = await sandbox(network=[sites.api.host])
    assert await run(ws, f"curl -fsS {sites.api.url}/hello") == "hello\n"
