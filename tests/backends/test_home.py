"""keep_home: the commands' home is in the workspace file and its history, and not in /workspace."""

import asyncio
import contextlib
import json
import os
import shutil
import sys
import tempfile
from subprocess import PIPE

import pytest

from computer_host import BackendError, SyncError, Workspace
from computer_host.backends import SandboxBackend
from tests.backends.machines import with_fuse_for_all
from tests.backends.test_environment import wheel
from tests.faults import busy
from tests.faults.daemons import SECRET, Standalone, kill, remote, sandbox_pid, wait_for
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
    assert (conflict.path, await ws.root.read_text(conflict.path)) == ("~/rc", "three\n")
    await ws.resolve(conflict, keep="other")
    assert await run(ws, "cat ~/rc '~/rc'") == "one\ntree\n"


async def test_two_sandboxes_share_one_home(tmp_path):
    backends = [SandboxBackend(id=each, mount=each, keep_home=True) for each in ("fuse", "shim")]
    async with Workspace(tmp_path / "ws.db", backends=backends) as ws:
        await asyncio.gather(*(run(ws, f"touch ~/{b.id}", backend=b.id) for b in backends))
        for backend in backends:
            assert await run(ws, "ls ~", backend=backend.id) == "fuse\nshim\n"
        assert (await ws.conflicts(), await ws.check()) == ([], [])


async def test_the_home_is_shown_as_the_workspace_is_and_each_command_is_one_step(ws, mount):
    kinds = await run(ws, "echo 1 >~/a; echo 2 >b; stat -fc %T ~ .")
    assert kinds.count("fuse") == (2 if mount == "fuse" else 0)
    assert [step.kind for step in await ws.log() if step.revision] == ["command"]
    assert await ws.revision() == 1
    script = "mv ~/a .; mv b ~; ! ln a ~/c; cat a ~/b; cd; pwd -P; ls ..; ls /workspace"
    assert await run(ws, script) == "1\n2\n/home/agent\nagent\na\n"


async def test_a_watcher_in_the_home_hears_of_the_hosts_changes(ws):
    await run(ws, "mkdir ~/d; touch ~/d/a")
    await ws.snapshot("with")
    await run(ws, "rm ~/d/a")
    watch = """if True:
        import ctypes, os
        libc = ctypes.CDLL(None)
        libc.inotify_add_watch(fd := libc.inotify_init(), os.path.expanduser("~/d").encode(), 0x180)
        print(flush=True)
        print(os.read(fd, 99)[16:].rstrip(b"\\0").decode())"""
    process = await ws.spawn(["python", "-c", watch], timeout=20)
    await anext(process.events())
    await ws.restore("with")
    assert (await process.wait()).stdout == "\na\n"


async def test_a_file_with_a_link_in_each_folder_is_stored_in_both(tmp_path):
    async with Standalone("shim") as daemon:
        backend = remote(f"unix:{daemon.socket}", keep_home=True)
        async with Workspace(tmp_path / "ws.db", backends=[backend]) as ws:
            await run(ws, "mkdir ~/d; echo 1 >~/d/a; ln ~/d/a a; touch ~/d/b")
            await run(ws, "echo 2 >>~/d/a; mv ~/d d; ln d/a ~/a")
            await run(ws, "echo 3 >>~/a; echo 4 >d/b")
            assert await ws.check() == []
    async with keeping(tmp_path / "ws.db", "fuse") as ws:
        assert await run(ws, "cat a ~/a d/b | xargs; ls ~") == "1 2 3 1 2 3 4\na\n"


async def test_files_that_were_in_the_homes_place_are_stored(tmp_path, mount):
    async with keeping(tmp_path / "ws.db") as ws:
        await run(ws, "echo stored >~/both")
    wrapper = 'h=$MOUNT_POINT-home; mkdir -p $h/d; echo local | tee $h/both >$h/d/a; exec "$@"'
    async with Standalone(mount, wrapper=wrapper) as daemon:
        backend = remote(f"unix:{daemon.socket}", keep_home=True)
        async with Workspace(tmp_path / "ws.db", backends=[backend]) as ws:
            assert await run(ws, "cat ~/both ~/d/a") == "stored\nlocal\n"
    async with keeping(tmp_path / "ws.db") as ws:
        assert await run(ws, "cat ~/both ~/d/a") == "stored\nlocal\n"


async def test_an_ordinary_users_daemon_keeps_the_home_on_its_mount(tmp_path):
    """It mounts through fusermount3, and cannot bind. Other processes of that user see it all."""
    need(os.getuid() == 0 and shutil.which("fusermount3"), "root and fusermount3")
    with tempfile.TemporaryDirectory() as folder:
        os.chown(folder, 65534, 65534)
        settings = {"RPC_CLIENT_SECRET": SECRET, "COMPUTER_SOCKET": f"{folder}/socket"}
        settings |= {"MOUNT_POINT": f"{folder}/w", "COMPUTER_CACHE_DIR": f"{folder}/cache"}
        settings |= {"FUSE_MOUNT": "fuse", "PATH": os.environ["PATH"]}
        # The shell is the other process. Its namespaces have a /dev/fuse that anyone may open.
        script = (
            '"$@" & read _; cat w-home/a w/b; "$@" health && kill $!; wait; ls -dF w-home; ls w'
        )
        user = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "sh", "-c", script]
        shell = await asyncio.create_subprocess_exec(
            *with_fuse_for_all(*user, "sh", sys.executable, "-m", "computerd"),
            env=settings, cwd=folder, stdin=PIPE, stdout=PIPE,
        )  # fmt: skip
        try:
            await eventually(lambda: os.path.exists(f"{folder}/socket"), 20)
            backend = remote(f"unix:{folder}/socket", keep_home=True)
            async with Workspace(tmp_path / "ws.db", backends=[backend]) as ws:
                script = "git init -q; echo 1 >a; echo 2 >b; mv a ~; ! ln b ~/b; ! git -C ~ status"
                assert await run(ws, f"{script}; echo ~; ls -A") == f"{folder}/w-home\n.git\nb\n"
                assert "fuse" in await run(ws, "stat -fc %T ~")
                assert await ws.check() == []
            seen, _ = await asyncio.wait_for(shell.communicate(b"\n"), 30)
            assert seen == b"1\n2\nw-home/\n"
        finally:
            with contextlib.suppress(ProcessLookupError):
                shell.kill()
            await shell.wait()
    async with keeping(tmp_path / "ws.db") as ws:
        assert await run(ws, "cat ~/a") == "1\n"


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


async def test_the_home_counts_against_the_quota(tmp_path, mount):
    async with keeping(tmp_path / "ws.db", mount, max_bytes=1 << 20) as ws:
        try:
            result = await ws.exec("head -c 2M /dev/urandom >~/large")
        except SyncError as error:
            result = error.result
        if mount == "fuse":
            assert "No space left" in result.stderr
        else:
            assert [each.path for each in result.skipped] == ["~/large"]
        await run(ws, "rm ~/large")


async def test_a_daemon_with_no_place_for_the_home_says_so_and_serves_on(tmp_path, mount):
    async with Standalone(mount, COMPUTER_HOME="/usr/no-such-home") as daemon:
        url = f"unix:{daemon.socket}"
        async with Workspace(tmp_path / "ws.db", backends=[remote(url, keep_home=True)]) as ws:
            with pytest.raises(BackendError, match=r"/usr/no-such-home: .*; set COMPUTER_HOME"):
                await ws.exec("true")
        async with Workspace(tmp_path / "ws.db", backends=[remote(url)]) as ws:
            await run(ws, "true")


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
        async with host("a.db", False) as ws:  # What was started with the home may go on using it.
            assert home not in await run(ws, "echo $HOME")
            daemon.tell("go")
            assert (await (await ws.attach(late.id)).wait()).exit_code == 0
            assert await run(ws, f"ls -A {home}; ! ls .computerd-folders") == ""
        async with host("a.db", True) as ws:
            assert await run(ws, "cat ~/late; chmod 700 ~/sealed; ls ~/sealed") == "late\na\n"
            await run(ws, f"({wait_for('more')}; echo more >~/more; touch $OUTSIDE/done) &")
        daemon.tell("more")
        await daemon.hear("done")
        async with host("b.db", False) as ws:
            with pytest.raises(BackendError, match="unsaved changes"):
                await ws.exec("true")
        async with host("a.db", True) as ws:
            await run(ws, "true")
        async with keeping(tmp_path / "a.db") as ws:
            assert await run(ws, "cat ~/more ~/sealed/a") == "more\n1\n2\n3\n"
        async with host("b.db", False) as ws:
            assert await run(ws, f"ls -A {home}") == ""
        async with host("b.db", True) as ws:
            assert await run(ws, "touch ~/b; ls ~") == "b\n"
            assert await ws.check() == []
        assert "Traceback" not in daemon.log
