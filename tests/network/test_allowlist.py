"""Real clients, with no settings, through the proxy to servers of our own."""

import asyncio
import base64
import hashlib
import ipaddress
import json
import os
import shutil
import socket
import subprocess
import tarfile

import pytest

from computer_host import NetworkRequest
from computer_host._network import upstream
from computer_host._network.allowlist import RefusedError, parse_url
from computer_host._network.policy import Policy
from computer_host.backends import RemoteBackend, SandboxBackend, Secret
from computer_host.tools import create_tools
from tests import internals
from tests.backends.test_environment import wheel
from tests.support import eventually, need, run

from .sites import TOKEN, UpstreamProxy, serving


def publish_repository(folder, name):
    script = f"""git init -q source && cd source && echo kept >file && git add . &&
        git -c user.name=t -c user.email=t@example.invalid commit -qm one &&
        git clone -q --bare . ../{name} && git -C ../{name} update-server-info"""
    subprocess.run(script, shell=True, cwd=folder, check=True)


async def test_pip_uv_npm_and_git(sandbox, sites):
    need(shutil.which("npm"), "npm")
    (index := sites.folder / "simple/greet").mkdir(parents=True)
    wheel(index, "greet", 1)
    (package := sites.folder / "package").mkdir()
    (package / "package.json").write_text(json.dumps(about := {"name": "hail", "version": "1.0.0"}))
    (package / "index.js").write_text("console.log('hail')")
    with tarfile.open(sites.folder / "hail.tgz", "w:gz") as archive:
        archive.add(package, "package")
    versions = {"1.0.0": about | {"dist": {"tarball": f"{sites.api.url}/hail.tgz"}}}
    listing = {"name": "hail", "versions": versions, "dist-tags": {"latest": "1.0.0"}}
    (sites.folder / "hail").write_text(json.dumps(listing))
    publish_repository(sites.folder, "public.git")

    ws, url = await sandbox(network=[sites.api.host]), sites.api.url
    for command, printed in {
        f"pip install -q -i {url}/simple greet && greet": "greet 1\n",
        f"uv venv -q v && uv pip install -q -p v -i {url}/simple greet && v/bin/greet": "greet 1\n",
        f"npm i --silent --no-audit --registry {url} hail && node -r hail -e ''": "hail\n",
        f"git clone -q {url}/public.git && cat public/file": "kept\n",
    }.items():
        result = await ws.exec(command, timeout=90)
        assert (result.exit_code, result.stdout) == (0, printed), result
        assert result.requests == (NetworkRequest("api.test", sites.api.port, True),), command


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1"])
async def test_only_an_allowed_port_on_loopback_is_the_hosts(sandbox, sites, host):
    ws = await sandbox(network=[f"{host}:{sites.plain.port}"], private_networks=[])
    result = await ws.exec(f"curl -s {host}:{sites.plain.port}/hello")
    assert result.stdout == "hello\n"
    assert result.requests == (NetworkRequest(host, sites.plain.port, True),)
    assert (await ws.exec(f"curl -sk https://{host}:{sites.api.port}")).exit_code == 7
    await ws.fs.write_text("own", "own\n")
    await ws.spawn("python -m http.server 80")
    result = await ws.exec("curl -s --retry 9 --retry-connrefused {localhost,$(hostname)}/own")
    assert (result.stdout, result.requests) == ("own\n" * 2, ())


async def test_a_name_with_a_private_address_is_refused(sandbox, sites):
    ws = await sandbox(network=[sites.plain.host], private_networks=[])
    result = await ws.exec(f"curl -s {sites.plain.url}/hello")
    assert "its address is private" in result.stdout and "--allow-private" in result.stdout
    assert (result.requests[0].allowed, sites.plain.seen) == (False, [])


@pytest.mark.parametrize("address", ["169.254.169.254", "10.0.0.1", "::ffff:127.0.0.1", "0.0.0.0"])
def test_no_wildcard_allows_a_private_address(address):
    with pytest.raises(RefusedError, match="private"):
        Policy(["*"], {}).check_address(parse_url("http://a.test"), ipaddress.ip_address(address))


async def test_large_bodies_many_connections_and_cuts_lose_nothing(sandbox, sites):
    (sites.folder / "large").write_bytes(data := os.urandom(24 << 20))
    ws = await sandbox(network=[sites.api.host, sites.plain.host])
    for site in sites.api, sites.plain:
        script = f"curl -s --limit-rate 30M {site.url}/large | tee /tmp/got | sha1sum"
        process = await ws.spawn(f"{script}; curl -s --data-binary @/tmp/got {site.url}")
        await eventually(lambda site=site: site.seen)
        internals.cut_link(ws)
        digest = hashlib.sha1(data).hexdigest()
        assert (await process.wait()).stdout == f"{digest}  -\n{len(data)} bytes"
        assert site.seen[-1]["body"] == data
    many = "curl -s -Z --parallel-immediate --parallel-max 300 -H 'Connection: close'"
    for road in "", "--noproxy '*'":
        assert await run(ws, f"{many} {road} '{sites.plain.url}/hello?[1-300]'") == "hello\n" * 300
    await eventually(lambda: not internals.followed_commands(ws))


async def test_the_hosts_own_proxy_is_used_and_its_password_stays_here(sandbox, sites, monkeypatch):
    async def no_dns(host, port):
        if host != "127.0.0.1":
            raise socket.gaierror("no DNS here")
        return [ipaddress.ip_address(host)]

    monkeypatch.setattr(upstream, "resolve", no_dns)
    with serving(UpstreamProxy) as company:
        for name in "http_proxy", "https_proxy":
            monkeypatch.setenv(name, f"http://me:p%40ss@127.0.0.1:{company.server_port}")
        secrets = {"TOKEN": Secret(TOKEN, hosts=[sites.other.host])}
        ws = await sandbox(network=[sites.api.host, sites.plain.host], secrets=secrets)
        for site in sites.api, sites.plain, sites.other:
            assert await run(ws, f"curl -fsS {site.url}/hello") == "hello\n"
        assert "p%40ss" not in await run(ws, "env")
    password = "Basic " + base64.b64encode(b"me:p@ss").decode()
    assert company.seen == [
        ("CONNECT", sites.api.host, password),
        ("GET", f"{sites.plain.url}/hello", password),
        ("CONNECT", sites.other.host, password),
    ]


async def test_the_log_has_each_commands_requests_beside_its_changes(sandbox, sites):
    ws = await sandbox(network=[sites.api.host, "gone.test"])
    await asyncio.gather(
        ws.exec(f"curl -s {sites.api.url}/hello -o got; curl -s {sites.api.url}/hello"),
        ws.exec(f"sleep 2; curl -s {sites.other.url}"),
    )
    refused, reached = await ws.log(limit=2)
    assert [(each.host, each.allowed) for each in refused.requests] == [("other.test", False)]
    assert reached.requests == (NetworkRequest("api.test", sites.api.port, True),)
    assert [each.path for each in await ws.diff(reached)] == ["/workspace/got"]
    assert (await ws.undo()).step == reached  # The later one changed nothing.

    await run(ws, "(sleep .3; curl -s http://gone.test >/tmp/said) &>/dev/null &")

    async def is_logged():
        return [(step.kind, len(step.requests)) for step in await ws.log(limit=1)] == [
            ("background", 1)
        ]

    await eventually(is_logged)
    assert "gone.test: its name does not resolve" in await run(ws, "sleep .2; cat /tmp/said")
    assert await ws.check() == []


async def test_the_model_is_told_what_it_may_reach_and_what_was_refused(sandbox, sites):
    tools = create_tools(await sandbox(network=[sites.api.host]))
    assert sites.api.host in tools["exec"].description and tools["exec"].open_world
    code = f"import os; os.system('curl -s {sites.other.url}')"
    for name, arguments in {
        "exec": {"command": f"curl -s {sites.other.url}"},
        "python": {"code": code},
    }.items():
        reply = (await tools.execute(name, arguments)).text
        assert f"computer: {sites.other.host} is not on" in reply
    assert f"refused  {sites.other.host}" in (await tools.execute("changes", {})).text


def test_bad_options_are_refused():
    for error, message, options in [
        (TypeError, "list of hosts", {"network": "example.com"}),
        (TypeError, "each of network", {"network": [443]}),
        (ValueError, "has a path", {"network": ["https://example.com/docs/"]}),
        (ValueError, "cannot be in", {"network": ["exa*mple.com"]}),
        (TypeError, "must be a Secret", {"secrets": {"A": TOKEN}}),
        (
            ValueError,
            "both a secret",
            {"secrets": {"A": Secret(TOKEN, hosts=["a"])}, "env": {"A": ""}},
        ),
    ]:
        with pytest.raises(error, match=message) as raised:
            SandboxBackend(**options)
        assert TOKEN not in str(raised.value)
    with pytest.raises(ValueError, match="cannot take its machine's network away"):
        RemoteBackend("ws://127.0.0.1:1", secret="s", network=False)
    assert SandboxBackend(network=[]).is_offline
