"""The network, secrets, limits, ports and tools, in a system as outside one."""

import httpx
import pytest

from computer_host.backends import Secret
from computer_host.tools import create_tools
from tests.network.conftest import sandbox, sites  # noqa: F401
from tests.network.sites import TOKEN
from tests.support import eventually, run
from tests.system import apt
from tests.system.images import borrowed, busybox, folder, tar

pytestmark = pytest.mark.timeout(300)


@pytest.fixture
def system(sandbox, tmp_path, mount):  # noqa: F811
    async def start(members, **options):
        (root := tmp_path / "root.tar").write_bytes(tar(*members))
        ws = await sandbox(mount=mount, **options)
        await ws.install_system(root)
        return ws

    return start


async def test_a_secret_in_an_image_that_has_only_curl(system, sites):  # noqa: F811
    members = [*borrowed("curl"), *borrowed("env"), folder("etc/ssl/certs")]
    ws = await system(members, secrets={"TOKEN": Secret(TOKEN, hosts=[sites.api.host])})
    before = await ws.revision()
    stand_in = dict(row.split("=", 1) for row in (await run(ws, ["env"])).splitlines())["TOKEN"]
    curl = ["curl", "-sS", "-H", f"Authorization: {stand_in}"]
    # The second has no variables, as after `su -`. This curl wants its bundle to exist.
    for start in curl, ["env", "-i", "/bin/curl", "--cacert", "/own.pem", *curl[1:]]:
        assert stand_in in await run(ws, [*start, f"{sites.api.url}/echo"], user=1500)
        assert sites.api.seen.pop()["Authorization"] == TOKEN != stand_in
        assert (await ws.exec([*start, f"{sites.other.url}/hello"])).exit_code
        assert await ws.diff(before) == []
        await ws.root.write_bytes("/own.pem", (sites.folder.parent / "authority.pem").read_bytes())
        before = await ws.revision()
    assert (sites.other.seen, await ws.root.listdir("/etc/ssl/certs")) == ([], [])
    assert "command not found" in (await ws.exec("echo there is no shell")).stderr


@pytest.mark.long
async def test_apt_trusts_the_proxy(sandbox, sites, debian_tar, tmp_path):  # noqa: F811
    package = {"name": "hi", "files": {"/usr/bin/hi": "#!/bin/sh\necho hi\n"}}
    context = sites.authority.context_for("api.test")
    with apt.repository(tmp_path / "apt", package, context=context) as port:
        ws = await sandbox(secrets={"TOKEN": Secret(TOKEN, hosts=[f"api.test:{port}"])})
        await ws.install_system(debian_tar)
        await run(ws, f"{apt.use(f'https://api.test:{port}')} && apt-get install -y hi")
    assert await run(ws, "hi") == "hi\n"


async def test_limits_hold_for_every_user(system):
    ws = await system(busybox(), memory="128m", processes=40, disk="16m")
    assert "131072" in await run(ws, "grep MemTotal /proc/meminfo")
    for command, notice in {
        "tail /dev/zero": "out of memory (the limit is 128 MiB)",
        "for i in $(seq 45); do sleep 60 & done; wait": "processes and threads (the limit is 40)",
        "while :; do head -c 1000000 /dev/urandom; done >/tmp/big": "scratch disk is 16 MiB",
    }.items():
        assert notice in (await ws.exec(command, user=1500, timeout=60)).stderr
    # What is stored counts against the quota instead.
    await run(ws, "rm /tmp/big; head -c 24000000 /dev/zero >/stored; sleep 0.3")


async def test_a_port_and_the_tools(system):
    ws = await system(busybox())
    tools = create_tools(ws)
    await tools.execute("write", {"path": "index.html", "content": "served\n"})
    await tools.execute("exec", {"command": "httpd -f -p 80", "background": True})
    async with ws.forward(80) as forward, httpx.AsyncClient(trust_env=False) as client:

        async def page():
            try:
                return (await client.get(forward.url)).text
            except httpx.TransportError:
                return ""

        assert await eventually(page) == "served\n"
    await tools.execute("exec", {"command": "echo set >/etc/setting; echo brief >/tmp/note"})
    assert "set" in (await tools.execute("read", {"path": "/etc/setting"})).text
    assert "brief" in (await tools.execute("read", {"path": "/tmp/note"})).text
    assert not (await tools.execute("undo", {})).is_error
    assert not await ws.root.exists("/etc/setting")
    missing = await tools.execute("python", {"code": "1"})
    assert missing.is_error and "python" in missing.text.lower()
