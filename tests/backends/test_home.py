"""keep_home: the commands' home is in the workspace file and its history, and not in its tree."""

import asyncio
import json
import shutil

import pytest

from computer_host import BackendError, SyncError, Workspace
from computer_host.backends import SandboxBackend
from tests.backends.test_environment import wheel
from tests.faults import busy
from tests.faults.daemons import Standalone, kill, remote, sandbox_pid, wait_for
from tests.faults.proxy import Proxy
from tests.support import eventually, need, run


def keeping(path, mount="auto", **options):
    return Workspace(path, backends=[SandboxBackend(mount=mount, keep_home=True)], **options)


@pytest.fixture
async def ws(tmp_path, mount):
    async with keeping(tmp_path / "ws.db", mount) as workspace:
        yield workspace
        await workspace.sync()
        assert await workspace.check() == []


async def test_settings_and_packages_last_and_stay_out_of_the_tree(tmp_path, mount):
    need(shutil.which("npm"), "npm")
    package = {"name": "hail", "version": "1.0.0", "bin": "hail.js"}
    async with keeping(tmp_path / "ws.db", mount) as ws:
        await ws.fs.upload(made := wheel(tmp_path, "greet", 1), made.name)
        await ws.fs.write_text("p/package.json", json.dumps(package))
        await ws.fs.write_text("p/hail.js", "#!/usr/bin/env node\nconsole.log('hail')")
        before = await ws.revision()
        await run(ws, "pip install --no-index *.whl; git config --global user.name Kept")
        await run(ws, "npm install -g --offline --no-audit --install-links ./p")
        assert (await ws.diff(before), await ws.patch(before)) == ([], b"")
        assert await ws.log(path="p") == (await ws.log(before=before + 1))[:2]
        await ws.fork(tmp_path / "fork.db")
    for name in "ws.db", "fork.db":
        async with keeping(tmp_path / name, mount) as ws:
            revision = await ws.revision()
            assert (
                await run(ws, "hail; git config user.name; ls -A")
                == f"hail\nKept\n{made.name}\np\n"
            )
            assert await ws.revision() == revision  # Showing the home changed nothing in it.
            assert await run(ws, "greet") == "greet 1\n"
            await run(ws, "pip uninstall -y greet && ! greet")
            assert await ws.check() == []
    async with Workspace(tmp_path / "ws.db") as ws:
        await run(ws, "! hail && ! test -e ~/.gitconfig")


async def test_undo_and_restore_reach_the_home(ws):
    await ws.snapshot("empty")
    await run(ws, "seq 9 >~/rc; mkdir ~/d; echo one >a")
    await ws.snapshot("set up")
    await run(ws, "sed -i 1s/1/first/ ~/rc; mv ~/d ~/e; echo two >a")
    step = await ws.step()
    await run(ws, "sed -i 9s/9/last/ ~/rc")
    assert not (await ws.undo(step)).conflicts
    assert await run(ws, "sed -n '1p;9p' ~/rc; ls ~; cat a") == "1\nlast\nd\nrc\none\n"

    await run(ws, "rm ~/rc; echo three >a")
    await ws.restore("set up", path="a")
    assert await run(ws, "ls ~; cat a") == "d\none\n"
    await ws.restore("empty")
    assert await run(ws, "ls ~; python -c 'import sys; print(sys.prefix[:12])'") == "/home/agent/\n"
    await ws.restore("set up")
    assert await run(ws, "tail -1 ~/rc") == "9\n"


async def test_a_conflict_in_the_home_is_told_from_one_in_a_folder_named_so(ws):
    await run(ws, "mkdir '~'; echo tree >'~/rc'; echo one >~/rc")
    await run(ws, "echo two >~/rc")
    step = await ws.step()
    await run(ws, "echo three >~/rc")
    (conflict,) = (await ws.undo(step)).conflicts
    assert (conflict.path, await ws.fs.read_text(conflict.path)) == ("~/rc", "three\n")
    await ws.resolve(conflict, keep="other")
    assert await run(ws, "cat ~/rc '~/rc'") == "one\ntree\n"


async def test_two_sandboxes_share_one_home(tmp_path):
    backends = [SandboxBackend(id=each, mount=each, keep_home=True) for each in ("fuse", "shim")]
    async with Workspace(tmp_path / "ws.db", backends=backends) as ws:
        await asyncio.gather(*(run(ws, f"touch ~/{b.id}", backend=b.id) for b in backends))
        for backend in backends:
            assert await run(ws, "ls ~", backend=backend.id) == "fuse\nshim\n"
        assert (await ws.conflicts(), await ws.check()) == ([], [])


async def test_an_idle_home_holds_no_history_back(ws):
    await run(ws, "touch ~/a")
    for number in range(5):
        await run(ws, f"echo {number} >a")
    await ws.gc(keep=0)
    assert [step.revision for step in await ws.log()] == [await ws.revision()]


async def test_busy_databases_in_both_survive_a_kill(tmp_path, mount):
    notes = {name: tmp_path / name for name in ("home", "tree")}
    binds = {path: f"/notes/{name}" for name, path in notes.items()}
    for path in notes.values():
        path.mkdir(), (path / "counts").touch()
    backend = SandboxBackend(mount=mount, keep_home=True, writable_binds=binds)
    async with Workspace(tmp_path / "ws.db", backends=[backend]) as ws:
        for name, folder in ("home", "~/d"), ("tree", "d"):
            program = busy.command("wal", f"/notes/{name}", fsyncs=False)
            await ws.spawn(f"mkdir {folder}; cd {folder}; {program}")
        await eventually(lambda: all(len(busy.counts(path)) > 300 for path in notes.values()))
        least = [busy.counts(path)[-1] for path in notes.values()]
        assert await ws.sync() == ()
        await asyncio.sleep(1)
        await kill(sandbox_pid(ws))
        await run(ws, "cp -r ~/d from-home")
        for path, count in zip(("from-home", "d"), least, strict=True):
            assert await busy.stored_count(ws.fs, "wal", path) >= count


async def test_the_home_counts_against_the_quota(tmp_path):
    async with keeping(tmp_path / "ws.db", max_bytes=1 << 20) as ws:
        try:
            result = await ws.exec("head -c 2M /dev/urandom >~/large")
        except SyncError as error:
            result = error.result
        assert [each.path for each in result.skipped] == ["~/large"]
        await run(ws, "rm ~/large")


async def test_a_bind_inside_the_home_is_refused_and_not_stored(tmp_path):
    backend = SandboxBackend(keep_home=True, binds={tmp_path: "/home/agent/.ssh"})
    async with Workspace(tmp_path / "ws.db", backends=[backend]) as ws:
        with pytest.raises(BackendError, match="bind it to another path"):
            await ws.exec("true")
    with pytest.raises(TypeError, match="keep_home must be True or False"):
        SandboxBackend(keep_home="yes")


async def test_a_remote_home_crosses_cuts_and_hosts_and_no_other_workspace_sees_it(tmp_path, mount):
    def host(name, keep_home):
        return Workspace(tmp_path / name, backends=[remote(proxy.url, keep_home=keep_home)])

    async with Standalone(mount) as daemon, Proxy(daemon.socket) as proxy:
        async with host("a.db", True) as ws:
            home = (await run(ws, "echo $HOME")).strip()
            process = await ws.spawn("read; mkdir ~/sealed; seq 3 >~/sealed/a; chmod 500 ~/sealed")
            proxy.cut()
            await process.write("\n")
            assert (await process.wait()).exit_code == 0
            late = await ws.spawn(f"{wait_for('go')}; echo late >~/late")
        daemon.tell("go")
        async with host("a.db", False) as ws:  # It must not wait for a home that nobody stores.
            assert (await (await ws.attach(late.id)).wait()).exit_code == 0
            assert home not in await run(ws, "echo $HOME")
        async with host("b.db", False) as ws:
            with pytest.raises(BackendError, match="unsaved changes"):
                await ws.exec("true")
        async with host("a.db", True) as ws:
            await run(ws, "true")
        async with keeping(tmp_path / "a.db") as ws:
            assert await run(ws, "cat ~/late ~/sealed/a") == "late\n1\n2\n3\n"
        async with host("b.db", False) as ws:
            assert await run(ws, f"ls -A {home}") == ""
        async with host("b.db", True) as ws:
            assert await run(ws, "touch ~/b; ls ~") == "b\n"
            assert await ws.check() == []
        assert "Traceback" not in daemon.log
