"""`computer config`: settings that are saved, who may use them, and running machines."""

import asyncio
import contextlib
import json
import os
import shutil
import sqlite3
from pathlib import Path

import pytest

from computer_host import BackendError, Workspace
from computer_host.backends import SandboxBackend
from tests.cli.test_machine import execute, mcp
from tests.network.sites import Site, serving
from tests.support import run

HOG = "python3 -c 'import time; x = bytearray(600 << 20); time.sleep(60)'"


@pytest.fixture
def computer(computer):
    yield computer
    if os.path.exists("workspace.db"):
        computer.pipe("down", "--force")


@pytest.fixture
def site():
    """Its address, and a command that prints 200 if it can reach it."""
    with serving(Site) as server:
        host = f"127.0.0.1:{server.server_port}"
        yield host, f"curl -s -o /dev/null -w '%{{http_code}}' --noproxy '' http://{host}/echo"


def saved(computer):
    return json.loads(computer("config", "--json").stdout)


def as_a_stranger(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "stranger"))


def test_settings_are_saved_once_for_every_branch_and_way_in(computer, mount, site):
    host, fetch = site
    computer("config", "--allow", host, "--mount", mount, "-e", "FLAVOUR=salt")
    computer("config", "--memory", "256m", "--keep-home", "--quota", "1m")
    computer("exec", "-n", "echo kept >~/note")
    computer("branch", "try")
    look = f"cat ~/note; echo $FLAVOUR; {fetch}"
    assert computer.pipe("-b", "try", "exec", look) == (0, b"kept\nsalt\n200", b"")

    async def program():
        async with Workspace("workspace.db") as ws:
            assert await run(ws, look) == "kept\nsalt\n200"
            assert "the limit is 256 MiB" in (await ws.exec(HOG)).stderr
            assert host in ws.backends[0].description
        async with Workspace("workspace.db", backends=[SandboxBackend()]) as ws:
            assert (await ws.exec(look)).stdout == "\n000"
            with pytest.raises(OSError, match="quota"):
                await ws.fs.write_bytes("large", bytes(2 << 20))

    asyncio.run(program())
    Path("large").write_bytes(b"x" * (2 << 20))
    assert "quota" in computer("put", "large", code=1).stderr
    assert len(json.loads(computer("log", "--json").stdout)) <= 3  # Settings are no step.


def test_options_add_replace_and_are_unset(computer, monkeypatch, tmp_path):
    monkeypatch.setenv("KEY", "a value to hide")
    (tmp_path / "a b").mkdir()
    computer("config", "--allow", "a.test", "--memory", "1g", "-e", "A=1", "--bind", "a b:/in")
    computer("config", "--allow", "b.test", "--allow", "a.test", "--memory", "none", "-e", "A=2")
    computer("config", "--secret", "KEY@c.test", "-e", "KEY2=x")
    assert saved(computer) == {
        "allow": ["a.test", "b.test"],
        "bind": [f"{tmp_path}/a b:/in:ro"],
        "memory": "none",
        "env": ["A=2", "KEY2=x"],
        "secret": ["KEY@c.test"],
        "trusted": True,
    }
    assert b"a value to hide" not in Path("workspace.db").read_bytes()
    unset = ["allow=a.test", "memory", "env=A", "bind=a b", "secret=KEY"]
    computer("config", *(f"--unset={each}" for each in unset))
    assert computer("config").stdout == "--allow b.test\n--env KEY2=x\n"
    assert "dropped --allow=b.test" in computer("config", "--network").stderr
    assert computer("config", "--unset", "all").stdout == "Nothing is saved.\n"


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--memory", "lots"], "memory must be"),
        (["--processes", "2.5"], "--processes takes"),
        (["--cpus", "nan"], "cpus must be"),
        (["--quota", "0"], "quota must be"),
        (["--allow", "a.test/path"], "has a path"),
        (["--allow", "a*b"], "cannot be in a URL allowlist"),
        (["--allow-private", "inside"], "does not appear to be"),
        (["--secret", "UNSET@a.test"], "$UNSET, which is not set"),
        (["--secret", "hunter2"], "takes a variable's name"),
        (["--bind", "gone"], "there is nothing at"),
        (["--bind", ".:/workspace/x"], "cannot bind over"),
        (["--engine", "podman"], "needs --image"),
        (["--image", "a", "--disk", "1g"], "--disk does not apply"),
        (["-e", "=1"], "not a valid name"),
        (["--unset", "colour"], "there is no setting 'colour'"),
        (["--unset", "allow=b.test"], "there is: --allow=a.test"),
    ],
)
def test_a_wrong_option_is_refused_when_it_is_saved(computer, options, complaint):
    if "--unset" not in options:
        assert complaint in computer("config", *options, code=2).stderr
        assert not os.path.exists("workspace.db")
    computer("config", "--allow", "a.test")
    errors = computer("config", *options, code=2).stderr
    assert complaint in errors and "hunter2" not in errors
    assert saved(computer) == {"allow": ["a.test"], "trusted": True}


def test_options_that_only_a_sandbox_can_fault_are_tried(computer):
    computer("config", "--keep-home", "--bind", "/usr/share:/a", "--bind", "/usr/share:/b")
    assert "inside its home" in computer("config", "--bind", "/usr:/home/agent/u", code=2).stderr
    assert "/usr/nope" in computer("config", "--bind", "/usr/share:/usr/nope", code=2).stderr
    computer("exec", "-n", "test -d /a -a -d /b")


def test_trust_follows_a_move_or_a_fork_and_no_copy_that_comes_back(computer):
    def is_trusted(path):
        return json.loads(computer("-w", path, "config", "--json").stdout)["trusted"]

    computer("config", "--bind", "/usr/share:/a")
    computer("fork", "fork.db")
    shutil.copy("workspace.db", "returned.db")
    os.rename("workspace.db", "moved.db")
    shutil.copy("returned.db", "workspace.db")
    names = "fork", "moved", "workspace", "returned"
    assert [is_trusted(f"{name}.db") for name in names] == [True, True, True, False]


def test_saving_another_setting_leaves_a_running_secret_as_it_is(computer, monkeypatch):
    monkeypatch.setenv("KEY", "the first value")
    computer("config", "--secret", "KEY@a.test")
    computer.pipe("up", "--secret", "KEY@b.test")
    with monkeypatch.context() as patch:
        patch.setenv("KEY", "another value")
        computer("config", "--allow", "c.test")
        assert "has another value" in computer("config", "--secret", "KEY@a.test").stderr
    assert computer.pipe("exec", "true")[2].endswith(b"settings: --secret=KEY@b.test\n")


def test_a_saved_secret_or_bind_that_has_gone_is_named(computer, monkeypatch):
    monkeypatch.setenv("KEY", "a secret value")
    os.mkdir("shown")
    computer("config", "--secret", "KEY@a.test", "--bind", "shown")
    monkeypatch.delenv("KEY")
    os.rmdir("shown")
    assert "$KEY, which is not set" in computer("exec", "true", code=1).stderr
    assert "cannot be used from here" in computer("config", "--memory", "1g").stderr
    computer("config", "--unset", "secret=KEY@a.test")
    assert "/shown" in computer("exec", "true", code=1).stderr
    computer("config", "--unset", "bind")
    computer("exec", "-n", "true")


@pytest.mark.parametrize(
    "grant",
    [
        ["--network"],
        ["--bind", "/usr:/u"],
        ["-e", "HOME"],
        ["--image", "a", "--engine", "/bin/true"],
        ["--memory", "none"],
    ],
)
def test_a_strangers_grants_run_nothing_until_they_are_trusted(
    computer, monkeypatch, tmp_path, grant
):
    computer("config", *grant)
    as_a_stranger(monkeypatch, tmp_path)
    for call in ["exec", "touch ran"], ["up"], ["shell"], ["config", "--allow", "a.test"]:
        assert "computer config --trust" in computer(*call, code=1).stderr

    async def program():
        async with Workspace("workspace.db") as ws:
            assert await ws.fs.listdir() == []
            with pytest.raises(BackendError, match="--trust"):
                await ws.exec("touch ran")

    asyncio.run(program())
    assert not saved(computer)["trusted"]
    computer("config", "--trust")
    assert saved(computer)["trusted"]


def test_trust_is_each_users_own_and_covers_only_what_was_seen(computer, monkeypatch, tmp_path):
    computer("config", "--keep-home", "--memory", "256m")
    with monkeypatch.context() as patch:
        as_a_stranger(patch, tmp_path)
        computer("exec", "-n", "true")  # Those reach nothing.
        computer("config", "--allow", "a.test", "--allow", "b.test")
    computer("config", "--unset", "allow=b.test")
    assert not saved(computer)["trusted"]
    computer("config", "--trust")
    with monkeypatch.context() as patch:
        as_a_stranger(patch, tmp_path)
        computer("config", "--trust")
    assert saved(computer)["trusted"]
    with sqlite3.connect("workspace.db") as db:
        db.execute("UPDATE meta SET value = replace(value, 'a.test', '*') WHERE key = 'settings'")
    assert "--allow=*" in computer("exec", "true", code=1).stderr
    with db:
        db.execute("UPDATE meta SET value = '[' WHERE key = 'settings'")
    db.close()
    assert "--unset all" in computer("exec", "true", code=1).stderr
    computer("config", "--unset", "all")
    computer("exec", "-n", "true")


def test_a_running_machine_takes_and_drops_hosts_at_once(computer, site):
    host, fetch = site
    computer("up")
    computer("exec", "-n", "touch /tmp/same")
    assert "has the new settings" in computer("config", "--allow", "other.test").stderr
    with computer.start("exec", f"{fetch}; echo; read; {fetch}; ls -p /tmp | grep -v /") as call:
        assert call.stdout.readline() == b"403\n"
        hint = call.stderr.readline().decode().split("`")[1]
        computer(*hint.split()[1:])
        assert call.communicate(b"\n", 60)[0] == b"200same\n"

    hold = f"""import os, socket, urllib.parse as u
tunnel = socket.create_connection(("127.0.0.1", u.urlsplit(os.environ["http_proxy"]).port))
tunnel.sendall(b"CONNECT {host} HTTP/1.1\\r\\nHost: {host}\\r\\n\\r\\n")
print(tunnel.recv(999).split()[1].decode(), flush=True)
try: tunnel.recv(1)
finally: print("cut")"""
    with computer.start("exec", "--", "python3", "-c", hold) as call:
        assert call.stdout.readline() == b"200\n"
        computer("config", "--unset", f"allow={host}")
        assert call.communicate(timeout=60)[0] == b"cut\n"
    assert computer.pipe("exec", fetch)[1] == b"403"
    assert "needs a restart for --keep-home" in computer("config", "--keep-home").stderr


def test_a_command_that_started_with_no_network_gets_the_first_host(computer, site):
    host, fetch = site
    computer("up")
    with computer.start("exec", f"{fetch}; echo; read; {fetch}") as call:
        assert call.stdout.readline() == b"000\n"
        computer("config", "--allow", host)
        assert call.communicate(b"\n", 60)[0] == b"200"


def test_a_persons_hosts_last_only_as_long_as_their_call(computer, site):
    host, fetch = site
    computer("up")
    assert computer.pipe("exec", "--allow", host, fetch) == (0, b"200", b"")
    assert computer.pipe("exec", fetch)[1] == b"403"
    assert host not in computer("status").stdout


def test_a_host_lasts_while_any_call_that_asked_for_it_does(computer, site):
    host, fetch = site
    script = f"echo; while read; do {fetch}; echo; done"
    with contextlib.ExitStack() as stack:
        first, second, plain = calls = [
            stack.enter_context(computer.start("exec", *options, script))
            for options in (["--allow", host], ["--allow", host], [])
        ]
        for call in calls:
            call.stdout.readline()
        first.communicate(timeout=60)
        assert second.communicate(b"\n", 60)[0] == b"200\n"
        assert plain.communicate(b"\n", 60)[0] in (b"403\n", b"000\n")  # If it came first.


async def test_a_program_with_its_own_backend_is_given_no_new_host(computer, site):
    host, fetch = site
    async with Workspace("workspace.db", backends=[SandboxBackend()]) as ws:
        await ws.ready()
        errors = computer.pipe("config", "--allow", host)[2].decode()
        assert f"(process {os.getpid()}) has chosen" in errors
        assert (await ws.exec(fetch)).stdout == "000"


async def test_an_mcp_client_is_told_when_the_settings_change(computer, site):
    async def exec_tool():
        listed = await client.list_tools(cache_mode="refresh")
        return next(tool for tool in listed.tools if tool.name == "exec")

    host, fetch = site
    async with mcp() as client, client.listen(tools_list_changed=True) as changes:
        assert "with no network" in (await exec_tool()).description
        await execute(client, "true")
        computer.pipe("config", "--allow", host)
        await asyncio.wait_for(anext(changes), 30)
        tool = await exec_tool()
        assert (host in tool.description, tool.annotations.open_world_hint) == (True, True)
        assert "200" in await execute(client, fetch)

        computer.pipe("config", "--keep-home")
        assert "is kept too" not in (await exec_tool()).description  # Not on this machine.
        computer.pipe("down")
        await asyncio.wait_for(anext(changes), 30)
        assert "is kept too" in (await exec_tool()).description
