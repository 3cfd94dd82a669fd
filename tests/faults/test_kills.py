"""What is left when the daemon or the host is killed."""

import asyncio
import os
import signal

import pytest

from computer_host import SyncError, Workspace
from tests import internals
from tests.faults.daemons import has_ended, kill, remote, sandbox_pid, wait_for
from tests.faults.host import Host
from tests.support import eventually, run


async def test_a_dead_sandbox_is_replaced_and_the_caller_is_told(ws):
    await run(ws, "mkdir d; echo kept >d/f")
    process = await ws.spawn("echo closed >g; echo hi; sleep 300")
    await anext(process.events())
    await eventually(lambda: ws.fs.exists("g"))
    await kill(sandbox_pid(ws))
    lost = await process.wait()
    assert (lost.status, lost.exit_code, lost.stdout) == ("lost", None, "hi\n")
    assert "signal 9" in lost.stderr
    result = await ws.exec("cat d/f; ls")
    assert (result.stdout, result.restarted) == ("kept\nd\ng\n", True)
    os.kill(sandbox_pid(ws), signal.SIGKILL)
    await eventually(lambda: not internals.is_connected(ws))
    assert [(await ws.exec("true")).restarted for _ in range(2)] == [True, False]


@pytest.mark.in_process
async def test_a_sync_that_meets_the_kill_says_so(ws):
    await run(ws, "echo kept >f")
    os.kill(sandbox_pid(ws), signal.SIGKILL)  # Not awaited, so the host has yet to notice.
    with pytest.raises(SyncError, match="signal 9"):
        await ws.sync()
    assert await ws.sync() == ()
    result = await ws.exec("cat f")
    assert (result.stdout, result.restarted) == ("kept\n", True)


async def test_a_kill_between_the_exit_and_the_commit_is_never_a_clean_result(far, daemon, proxy):
    await run(far, "echo kept >old")
    process = await far.spawn(f"{wait_for('go')}; rm old; echo x >new; touch $OUTSIDE/done")
    proxy.to_host.stall()
    daemon.tell("go")
    await daemon.hear("done")
    await daemon.stop()
    proxy.cut()
    proxy.reset()
    await daemon.start()
    assert (await process.wait()).status == "lost"
    result = await far.exec("ls; cat old")
    assert (result.stdout, result.restarted) == ("old\nkept\n", True)


@pytest.mark.parametrize("mount", ["fuse"])
async def test_fsync_returns_only_once_the_host_has_the_bytes(ws):
    program = (
        "import os, sys; fd = os.open('f', os.O_CREAT | os.O_WRONLY); "
        "os.write(fd, b'x' * 3_000_000); os.fsync(fd); print(flush=True); sys.stdin.read()"
    )
    process = await ws.spawn(["python3", "-IS", "-c", program])
    await anext(process.events())
    await kill(sandbox_pid(ws))
    assert (await process.wait()).status == "lost"
    assert await ws.fs.read_bytes("f") == b"x" * 3_000_000


@pytest.mark.parametrize("mount", ["fuse"])
async def test_a_kill_while_names_are_being_invalidated_leaves_no_process(ws):
    async def rewrite():
        while True:
            await asyncio.gather(*(ws.fs.write_bytes(f"d/{n}", os.urandom(4)) for n in range(60)))

    await ws.fs.mkdir("d")
    writing = asyncio.create_task(rewrite())
    busy = "while :; do : >d/t$n; cat d/* >/dev/null; rm d/t$n; done 2>/dev/null"
    try:
        for number in range(4):
            await run(ws, f"for n in 1 2 3 4; do {busy} & done")
            await asyncio.sleep(0.2 + number / 17)
            await kill(sandbox_pid(ws))
    finally:
        writing.cancel()
    assert (await ws.exec("true")).restarted


async def test_a_killed_host_keeps_what_returned_and_its_sandbox_ends(tmp_path, mount):
    path = tmp_path / "ws.db"
    async with Host(path=path, mount=mount) as host:
        await host.call("write", "written", 1, 100_000)
        await host.call("exec", "sandbox", "cp written copied; sleep 300 &")
        daemon = await host.call("sandbox_pid")
    await eventually(lambda: has_ended(daemon))
    async with Workspace(path, backends=[]) as ws:
        assert len(data := await ws.fs.read_bytes("written")) == 100_000
        assert await ws.fs.read_bytes("copied") == data
        assert await ws.check() == []


async def test_a_command_outlives_a_killed_host(tmp_path, mount, daemon, proxy):
    path = tmp_path / "ws.db"
    async with Host(path=path, mount=mount, url=proxy.url) as host:
        script = f"echo a | tee -a f; {wait_for('dead')}; echo b | tee -a f; exit 3"
        exec_id = await host.call("spawn", "remote", script)
    daemon.tell("dead")
    async with Workspace(path, backends=[remote(proxy.url)]) as ws:
        result = await (await ws.attach(exec_id)).wait()
        assert (result.exit_code, result.stdout) == (3, "a\nb\n")
        assert await ws.fs.read_text("f") == "a\nb\n"
