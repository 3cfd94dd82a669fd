"""What commands can see and do in the sandbox, and how it fails."""

import os
import socket
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest

from computer_host import BackendError, Workspace
from computer_host.backends import SandboxBackend
from computer_host.backends._sandbox import python
from tests.backends.machines import WITHOUT_CAPABILITIES, as_ordinary_user, wrap_bubblewrap
from tests.support import eventually, run


async def test_the_projection_is_the_one_asked_for(ws):
    kind = await run(ws, "stat -f -c %T /workspace")
    assert kind.startswith("fuse") == (ws.backends[0].mount == "fuse")
    assert await run(ws, "cat /proc/1/comm") == "computerd\n"


async def test_commands_see_only_the_allowlist(tmp_path, mount, monkeypatch):
    monkeypatch.setenv("HOST_ONLY", "private")
    async with Workspace(tmp_path / "ws.db", backends=[SandboxBackend(mount=mount)]) as ws:
        hidden = [ws.path, tmp_path, "/etc/shadow", "/sys/firmware", "/sys/class/dmi", __file__]
        hidden += [entry for entry in Path("/run").iterdir() if not entry.is_dir()]
        hidden += [entry for entry in Path.home().iterdir() if entry.is_file()]
        script = 'for path; do test -e "$path" && echo "$path"; done; true'
        assert await run(ws, ["bash", "-c", script, "-", *hidden]) == ""
        assert "private" not in await run(ws, "env")


@pytest.fixture(params=["fuse", "shim", "no capabilities"])
async def ws(request, tmp_path, monkeypatch):
    """The usual fixture, and one whose daemon is left no capabilities, as by Ubuntu's profile."""
    if is_bare := request.param == "no capabilities":
        wrap_bubblewrap(tmp_path, monkeypatch, WITHOUT_CAPABILITIES)
    backend = SandboxBackend(mount="auto" if is_bare else request.param)
    async with Workspace(tmp_path / "ws.db", backends=[backend]) as workspace:
        yield workspace
        assert ("CapPrm:\t" + "0" * 16 in await run(workspace, "cat /proc/1/status")) == is_bare
        assert await workspace.check() == []


async def test_commands_cannot_reach_out(ws):
    for attempt in (
        "touch /usr/bin/new",
        "mount -o remount,rw /usr",
        "unshare -Urm mount -o remount,rw,bind /usr",
        "umount /workspace",
        "chmod 666 /dev/null",  # Its mode already, so a hole here would do no harm.
        "chmod 444 /proc/cpuinfo",
        "cat /proc/1/environ",
        "head -c0 </proc/1/mem",
        "readlink /proc/1/fd/0",
        "ls /proc/1/root/",
    ):
        assert (await ws.exec(attempt)).exit_code not in (0, 127), attempt


async def test_permissions_do_not_stop_syncing(ws):
    """A daemon with no capabilities is bound by them as commands are."""
    await run(ws, "mkdir -p d/e; echo one >d/e/f; chmod -R a-w d")
    assert await ws.fs.read_text("d/e/f") == "one\n"
    await ws.fs.write_text("d/e/f", "two\n")
    await ws.fs.write_text("d/e/new", "three\n")
    await ws.fs.copy("d", "copy")
    assert await run(ws, "cat {d,copy}/e/*; stat -c %a d/e") == "two\nthree\n" * 2 + "555\n"
    await ws.fs.remove("d", recursive=True)
    assert await run(ws, "ls") == "copy\n"

    result = await ws.exec("umask 777; echo key >unreadable")
    if not await ws.fs.exists("unreadable"):
        assert (ws.backends[0].mount, result.skipped[0].path) == ("auto", "/workspace/unreadable")
        await run(ws, "chmod 600 unreadable")
    assert await ws.fs.read_text("unreadable") == "key\n"


async def test_commands_cannot_change_what_the_daemon_imports(ws):
    script = """for path; do
        touch "$path/planted.py" && echo "wrote in $path"
        while test "$path" != /; do
            mv -T "$path" "$path.aside" && echo "moved $path"
            path=$(dirname "$path")
        done
    done"""
    import_path = python.find().import_path
    # mv would copy what it cannot rename, so it is replaced by a bare rename.
    rename = "mv() { python3 -IS -c 'import os, sys; os.rename(*sys.argv[2:])' \"$@\"; }; "
    assert (await ws.exec(["bash", "-c", rename + script, "-", *import_path])).stdout == ""


async def test_commands_have_no_privileges_or_descriptors(ws):
    status = dict(
        line.split(":", 1) for line in (await run(ws, "cat /proc/self/status")).splitlines()
    )
    assert {int(value, 16) for key, value in status.items() if key.startswith("Cap")} == {0}
    assert (status["NoNewPrivs"].strip(), int(status["SigBlk"], 16)) == ("1", 0)
    assert await run(ws, ["ls", "/proc/self/fd"]) == "0\n1\n2\n3\n"  # The last is ls's own.


@pytest.mark.parametrize("network", [False, True])
async def test_the_network_is_off_unless_asked_for(tmp_path, network):
    with socket.create_server(("127.0.0.1", 0)) as server:
        async with Workspace(tmp_path / "ws.db", backends=[SandboxBackend(network=network)]) as ws:
            result = await ws.exec(f"echo >/dev/tcp/127.0.0.1/{server.getsockname()[1]}")
    assert (result.exit_code == 0) == network


async def test_binds_are_read_only_unless_asked_and_never_show_the_database(tmp_path):
    (tmp_path / "data.txt").write_text("shown")
    (tmp_path / "out").mkdir()
    backend = SandboxBackend(
        binds={tmp_path: "/data"}, writable_binds={tmp_path / "out": "/out"}, env={"A": "b"}
    )
    async with Workspace(tmp_path / "ws.db", backends=[backend]) as ws:
        await ws.fs.write_text("f", "x")
        assert await run(ws, "cat /data/data.txt; ! touch /data/new; echo $A >/out/f") == "shown"
        assert (await ws.exec("cat /data/ws.db /data/ws.db-wal")).stdout == ""
    assert (tmp_path / "out/f").read_text() == "b\n"


async def test_bad_settings_name_their_cause(tmp_path):
    with pytest.raises(ValueError, match="'auto', 'fuse' or 'shim'"):
        SandboxBackend(mount="nfs")
    with pytest.raises(TypeError, match="list of paths"):
        SandboxBackend(binds="/opt")
    with pytest.raises(ValueError, match="upload"):
        SandboxBackend(binds={"/opt": "/workspace/opt"})
    async with Workspace(tmp_path / "ws.db", backends=[SandboxBackend(binds=["/no/such"])]) as ws:
        with pytest.raises(BackendError, match=r"/no/such .* does not exist"):
            await ws.exec("true")
        with pytest.raises(BackendError, match=r"no backend 'other'.*'sandbox'"):
            await ws.exec("true", backend="other")


async def test_without_bubblewrap_files_work_and_exec_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    async with Workspace(tmp_path / "ws.db") as ws:
        await ws.fs.write_text("f", "kept")
        with pytest.raises(BackendError, match=r"apt-get install bubblewrap.*ContainerBackend"):
            await ws.exec("true")
        assert await ws.fs.read_text("f") == "kept"


async def test_a_daemon_that_will_not_start_gives_its_log_and_a_later_one_works(
    tmp_path, monkeypatch
):
    async with Workspace(tmp_path / "ws.db") as ws:
        with monkeypatch.context() as patch:
            wrap_bubblewrap(tmp_path, patch, 'PORT=eighty exec "$real" "$@"')
            with pytest.raises(BackendError, match=r"(?s)exited with 2.*PORT must be .*'eighty'"):
                await ws.exec("true")
        assert await run(ws, "echo fine") == "fine\n"
        assert await ws.check() == []


async def test_nothing_is_left_on_the_hosts_disk(tmp_path, mount, monkeypatch):
    abandoned = tmp_path / "scratch/computerd-sandbox-crashed"
    (abandoned / "root").mkdir(parents=True)
    abandoned.chmod(0o700)
    monkeypatch.setenv("TMPDIR", str(abandoned.parent))
    monkeypatch.setattr("tempfile.tempdir", None)
    async with Workspace(tmp_path / "ws.db", backends=[SandboxBackend(mount=mount)]) as ws:
        await run(ws, "mkdir -p /tmp/a/b; chmod 0 /tmp/a; sleep 300 >/dev/null &")
        await eventually(lambda: not abandoned.exists())
        assert len(list(abandoned.parent.iterdir())) == 1
    await eventually(lambda: not any(abandoned.parent.iterdir()))


@pytest.mark.parametrize("wrapper", ['exec "$real" "$@"', WITHOUT_CAPABILITIES], ids=["", "bare"])
def test_an_ordinary_user_gets_a_sandbox(monkeypatch, wrapper):
    program = """
        import asyncio, os, tempfile
        from computer_host import Workspace

        async def main(folder):
            async with Workspace(f"{folder}/ws.db") as ws:
                await ws.fs.write_text("d/in", "hello")
                result = await ws.exec("tr a-z A-Z <d/in >out; touch /usr/x || chmod 666 /dev/null")
                print(os.getuid() != 0, result.exit_code, await ws.fs.read_text("out"))

        with tempfile.TemporaryDirectory() as folder:
            asyncio.run(main(folder))
    """
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        command = as_ordinary_user(sys.executable, "-c", textwrap.dedent(program))
        wrap_bubblewrap(Path(folder), monkeypatch, wrapper)
        environment = {"PATH": os.environ["PATH"]}
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=100, env=environment, cwd="/"
        )
    assert done.stdout == "True 1 HELLO\n", done.stderr


def test_root_gets_a_sandbox_where_each_device_is_a_mount(tmp_path):
    """As in a rootless container."""
    outer = ["bwrap", "--unshare-user", "--uid", "0", "--cap-add", "ALL", "--bind", "/", "/"]
    computer = [Path(sys.executable).with_name("computer"), "exec", "-n", "chmod 666 /dev/null"]
    command = [*outer, "--dev", "/dev", *computer]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100, cwd=tmp_path)
    assert "changing permissions of '/dev/null'" in done.stderr


async def test_the_shim_leaves_the_workspace_bare_when_python_is_under_var(tmp_path, monkeypatch):
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        (packages := Path(folder, "site-packages")).mkdir()
        (packages / "theirs.py").touch()
        monkeypatch.syspath_prepend(packages)
        async with Workspace(tmp_path / "ws.db", backends=[SandboxBackend(mount="shim")]) as ws:
            await ws.fs.write_text("f", "")
            assert await run(ws, "python -c 'import theirs' && ls -A /workspace") == "f\n"


@pytest.mark.parametrize(("mount", "is_told"), [("auto", True), ("shim", False)])
async def test_a_large_workspace_says_why_it_fell_back_to_the_shim(
    tmp_path, monkeypatch, caplog, mount, is_told
):
    wrap_bubblewrap(tmp_path, monkeypatch, r'exec "$real" "${@/#\/dev\/fuse//dev/absent}"')
    for command in "truncate -s 200M large", "true":
        assert not caplog.messages
        async with Workspace(tmp_path / "ws.db", backends=[SandboxBackend(mount=mount)]) as ws:
            await run(ws, command)
            await run(ws, "true")
    told = [each for each in caplog.messages if "210 MB to copy), as the sandbox may not" in each]
    assert (len(caplog.messages), len(told)) == (is_told, is_told)
