"""Programs on one branch's machine."""

import asyncio
import logging
import os
import shutil
import signal
import subprocess
import sys
import urllib.request

import pytest

from computer_host import BackendError, Workspace
from computer_host.backends import SandboxBackend
from tests import internals
from tests.backends.machines import wrap_bubblewrap
from tests.faults import daemons
from tests.support import eventually, run


def beside(ws, **options):
    return Workspace(ws.path, backends=[SandboxBackend(**options)])


async def test_a_second_program_shares_the_machine_and_takes_only_its_commands_along(ws):
    waiting = await ws.spawn("read; cat /tmp/note")
    async with beside(ws, env={"OWN": "1"}) as other:
        assert await run(other, "echo $OWN | tee /tmp/note") == "1\n"
        assert await run(ws, "echo $OWN") == "\n"
        trap = "trap 'echo tidied >last; exit' TERM; echo; sleep 300 & wait"
        await anext((ending := await other.spawn(trap)).events())
        with pytest.raises(BackendError, match="another call is following"):
            await other.attach(waiting.id)
    assert (not ending.running, await ws.fs.read_text("last")) == (True, "tidied\n")
    await waiting.write("\n")
    result = await waiting.wait()
    assert (result.stdout, result.restarted) == ("1\n", False)


async def test_a_program_gains_no_grant_and_a_second_machine_has_to_be_asked_for(tmp_path):
    shown = SandboxBackend(binds={str(tmp_path): "/shown"})
    async with Workspace(tmp_path / "ws.db", backends=[shown]) as ws:
        await run(ws, "touch /tmp/first")
        async with Workspace(ws.path) as other:
            with pytest.raises(BackendError, match=rf"\(process {os.getpid()}\).*--bind=.*/shown"):
                await other.exec("touch ran")
            assert await other.fs.listdir() == []
        async with beside(ws, id="own") as other:
            await run(other, "test ! -e /tmp/first -a ! -e /shown")
        async with await ws.branch("try") as other:
            await run(other, "test ! -e /tmp/first -a -e /shown")


async def test_programs_that_start_at_once_get_one_machine(tmp_path):
    async def visit():
        async with Workspace(tmp_path / "ws.db") as ws:
            seen.add(await run(ws, "readlink /proc/self/ns/pid"))
            await together.wait()

    seen, together = set(), asyncio.Barrier(12)
    await asyncio.gather(*(visit() for _ in range(12)))
    assert len(seen) == 1


async def test_a_call_that_arrives_as_the_machine_stops_gets_the_next(tmp_path):
    async def come_and_go(name):
        for number in range(4):
            async with Workspace(tmp_path / "ws.db") as ws:
                await run(ws, f"flock log sh -c 'echo {name}{number} >>log'")
            await asyncio.sleep(number / 50)

    await asyncio.gather(*map(come_and_go, "ab"))
    async with Workspace(tmp_path / "ws.db", backends=[]) as ws:
        assert len(set((await ws.fs.read_text("log")).split())) == 8
        assert (await ws.conflicts(), internals.machine(ws)) == ([], None)


async def test_a_program_whose_loop_is_blocked_holds_nobody_up(ws):
    await run(ws, "touch /tmp/ours")
    computer = [os.path.join(os.path.dirname(sys.executable), "computer"), "-w", ws.path]
    assert (
        subprocess.check_output([*computer, "exec", "-n", "ls -p /tmp | grep -v /"], timeout=60)
        == b"ours\n"
    )
    subprocess.run([*computer, "down"], timeout=60, check=True)
    result = await ws.exec("find /tmp -maxdepth 1 -type f")
    assert (result.exit_code, result.stdout, result.restarted) == (0, "", True)


async def test_a_killed_keeper_loses_only_what_was_running(ws):
    process = await ws.spawn("echo; sleep 300")
    await anext(process.events())
    await run(ws, "echo kept >f")
    sandbox = daemons.sandbox_pid(ws)
    await daemons.kill(internals.machine(ws).pid)
    lost = await process.wait()
    assert (lost.status, "keeper has gone" in lost.stderr) == ("lost", True)
    result = await ws.exec("cat f")
    assert (result.stdout, result.restarted) == ("kept\n", True)
    await eventually(lambda: daemons.has_ended(sandbox))


async def test_a_keeper_that_is_told_to_stop_stores_the_work_first(ws):
    await run(ws, "(trap 'echo bye >last; exit' TERM; : >/tmp/ready; sleep 300 & wait) &")
    await run(ws, "until test -e /tmp/ready; do sleep .01; done")
    await daemons.kill(internals.machine(ws).pid, signal.SIGTERM)
    assert await ws.fs.read_text("last") == "bye\n"


async def test_a_workspace_with_no_backends_stores_the_machines_changes_first(tmp_path):
    backend = SandboxBackend(writable_binds={str(tmp_path): "/outside"})
    async with (
        Workspace(tmp_path / "ws.db", backends=[backend]) as ws,
        Workspace(ws.path, backends=[]) as files,
    ):
        await ws.spawn("echo late >f; touch /outside/written; sleep 300")
        await eventually((tmp_path / "written").exists)
        await files.sync()
        assert await files.fs.read_text("f") == "late\n"


async def test_odd_names_ports_and_the_daemons_log_cross_to_the_caller(
    tmp_path, caplog, monkeypatch
):
    wrap_bubblewrap(tmp_path, monkeypatch, 'echo noted >&2; exec "$real" "$@"')
    caplog.set_level(logging.INFO, "computer_host.daemon")
    async with Workspace(tmp_path / "ws.db") as ws:
        result = await ws.exec(["sh", "-c", 'echo page >index.html; mkdir "$0"', "\udcff"])
        assert "\udcff" in await ws.fs.listdir()
        with pytest.raises(FileNotFoundError) as missing:
            await ws.exec("true", cwd="\udcfe")
        assert missing.value.filename == "\udcfe"
        assert (await (await ws.attach(result.id)).wait()).exit_code == 0
        await anext((await ws.spawn("python3 -u -m http.server 8000")).events())
        async with ws.forward(8000) as forward:
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            assert await asyncio.to_thread(lambda: opener.open(forward.url).read()) == b"page\n"
    assert ("computer_host.daemon", logging.INFO, "noted") in caplog.record_tuples


async def test_a_machine_is_found_again_after_its_files_in_tmp_are_cleaned_away(ws):
    await run(ws, "touch /tmp/ours")
    for suffix in "socket", "lock":
        os.unlink(internals.address(ws).file(suffix))
    await eventually(lambda: internals.machine(ws))
    async with beside(ws) as other:
        assert await run(other, "ls -p /tmp | grep -v /") == "ours\n"


async def test_a_call_with_a_tmp_of_its_own_starts_no_second_sandbox(tmp_path):
    computer = shutil.which("computer", path=os.path.dirname(sys.executable))
    async with Workspace(tmp_path / "ws.db") as ws:
        await ws.ready()
        apart = daemons.nesting(tmp_path, {}, [computer, "-w", ws.path, "exec", "-n", "touch ran"])
        done = subprocess.run(apart, capture_output=True, text=True, timeout=60)
        assert (done.returncode, "cannot reach" in done.stderr) == (1, True), done.stderr
        assert await ws.fs.listdir() == []


FORKING = """
import os, sys
from computer_host.blocking import Workspace

ws = Workspace(sys.argv[1])
ws.spawn("sleep 300")
if os.fork():
    os._exit(0)
print(flush=True)
sys.stdin.read()
os._exit(0)
"""


async def test_a_forked_child_does_not_keep_its_dead_parents_machine(files):
    command, pipe = [sys.executable, "-c", FORKING, files.path], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe) as parent:
        assert parent.stdout.readline() == b"\n"
        await eventually(lambda: not internals.machine(files))
