"""The daemon as PID 1: orphans, signals, descriptors, and stopping."""

import asyncio
import os
import signal

import pytest

from computer_host import Workspace
from tests.faults.daemons import Standalone, remote, sandbox_pid
from tests.faults.proxy import Proxy
from tests.support import eventually, run, until_none


def descriptors(pid):
    return len(os.listdir(f"/proc/{pid}/fd"))


async def test_exit_codes_survive_reaping_and_nothing_leaks(ws):
    await run(ws, "echo warm >f")
    daemon = sandbox_pid(ws)
    before, tasks = (descriptors(daemon), descriptors("self")), len(asyncio.all_tasks())
    assert {(await ws.exec("(sleep .1 &); exit 7")).exit_code for _ in range(200)} == {7}
    for _ in range(20):
        await ws.exec("true", stdin="unread")
        await ws.exec(["no-such-program"], stdin="unread")
        await ws.exec("sleep 300", timeout=0)
        await (await ws.spawn("true", pty=True)).wait()
        await (await ws.spawn("true")).wait()
        with pytest.raises(FileNotFoundError):
            await ws.spawn("true", cwd="none", pty=True)
    await until_none(ws, "sleep")
    await eventually(lambda: descriptors(daemon) <= before[0] and descriptors("self") <= before[1])
    await eventually(lambda: len(asyncio.all_tasks()) <= tasks)


async def test_no_kill_from_inside_the_sandbox_takes_the_daemon_down(ws):
    assert await run(ws, "cat /proc/1/comm") == "computerd\n"  # These go no further than it.
    for attempt in (
        "pkill python",
        "pkill -9 -f 'pytho[n]'",
        "pkill -9 computerd",
        "for signal in TERM INT QUIT HUP USR1 STOP SEGV KILL; do kill -$signal 1; done",
        "kill -9 -1",
    ):
        assert (await ws.exec(attempt)).exit_code != 127, "pkill is missing"
        result = await ws.exec("echo x >>f")
        assert (attempt, result.exit_code, result.restarted) == (attempt, 0, False)
    assert await ws.fs.read_text("f") == "x\n" * 5


async def test_sigterm_ends_commands_and_flushes(tmp_path, mount):
    async with (
        Standalone(mount) as daemon,
        Proxy(daemon.socket) as proxy,
        Workspace(tmp_path / "ws.db", backends=[remote(proxy.url, reconnect_timeout=0.1)]) as ws,
    ):
        wait = "echo; sleep 300 & wait"
        await run(ws, f"setsid sh -c \"trap 'echo late >left; exit' TERM; {wait}\" | head -1 &")
        processes = [
            await ws.spawn(f"trap 'echo tidied >tidy; exit 3' TERM; {wait}"),
            await ws.spawn(f"trap '' TERM; exec 3>open; echo unclosed >&3; {wait}"),
        ]
        await run(ws, "until test $(pgrep -cx sleep) = 3; do :; done", timeout=30)
        assert await daemon.stop(signal.SIGTERM) == 0
        assert [(await each.wait()).exit_code for each in processes] == [3, 137]
        assert await ws.fs.read_text("tidy") == "tidied\n"
        assert [await ws.fs.read_text(name) for name in ("left", "open")] == [
            "late\n",
            "unclosed\n",
        ]


@pytest.mark.parametrize(("name", "code"), [("TERM", "0"), ("KILL", "137")])
async def test_the_mount_is_removed_where_the_daemon_is_not_pid_1(tmp_path, name, code):
    wrapper = """
        "$@" & wait $!; code=$?
        while grep -q fuse.computerd /proc/self/mounts; do sleep .01; done
        exit $code
    """
    async with (
        Standalone("fuse", wrapper=wrapper) as daemon,
        Proxy(daemon.socket) as proxy,
        Workspace(
            tmp_path / "ws.db", backends=[remote(proxy.url, reconnect_timeout=0.1, start_timeout=5)]
        ) as ws,
    ):
        await run(ws, "grep fuse.computerd /proc/self/mounts; exec 3>busy; sleep 300 &")
        await ws.exec(f"kill -{name} $PPID; sleep 300")
        assert await asyncio.wait_for(daemon.process.wait(), 30) == int(code)


async def test_other_signals_are_passed_on_to_commands(ws):
    process = await ws.spawn("trap 'exit 5' HUP; echo; while :; do sleep .02; done")
    await anext(process.events())
    os.kill(sandbox_pid(ws), signal.SIGHUP)
    assert (await process.wait()).exit_code == 5


async def test_a_daemon_that_no_host_has_used_stops_cleanly(mount):
    async with Standalone(mount) as daemon:
        assert await daemon.stop(signal.SIGINT) == 0


async def test_a_command_that_meets_a_stopping_daemon_runs_in_the_next(ws):
    script = "trap 'echo asked' TERM; echo ready; while :; do sleep 0.05; done"
    events = (await ws.spawn(script)).events()

    async def until_it_says(word):
        while word not in (await anext(events)).data:
            pass

    await until_it_says(b"ready")
    os.kill(sandbox_pid(ws), signal.SIGTERM)
    await until_it_says(b"asked")
    result = await ws.exec("echo once >>runs; cat runs")
    assert (result.stdout, result.restarted) == ("once\n", True)
