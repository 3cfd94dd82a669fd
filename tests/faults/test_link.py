"""A link that is cut, stalled or late loses nothing and repeats nothing."""

import asyncio
import hashlib
import random

import pytest
from websockets.asyncio.client import unix_connect

from computer_host import BackendError, Workspace
from computer_host._sync.websocket import dial
from computer_protocol import codec, limits
from computer_protocol.handshake import VERSIONS, authorization
from computer_protocol.messages import Hello, Ping, Resume
from tests.faults.daemons import SECRET, remote, wait_for
from tests.faults.proxy import Proxy
from tests.support import eventually, run


async def test_a_command_runs_on_through_a_cut_and_runs_once(far, daemon, proxy):
    process = await far.spawn(f"echo x >>n; echo a; {wait_for('cut')}; echo b >m; echo b; exit 3")
    proxy.cut(refuse=True)
    daemon.tell("cut")
    await daemon.until("unsaved", True)
    proxy.reset()
    result = await process.wait()
    assert (result.exit_code, result.stdout, result.restarted) == (3, "a\nb\n", False)
    assert [await far.fs.read_text(name) for name in "nm"] == ["x\n", "b\n"]


async def test_a_cut_at_any_byte_of_a_command(far, proxy):
    rounds = 0
    for direction in (proxy.to_daemon, proxy.to_host):
        for size in range(0, 700, 35):
            await far.fs.write_text("in", f"{(rounds := rounds + 1)} ")
            direction.cut_after(size)
            result = await far.exec("cat in - | tee -a log; exit 3", stdin="and\n")
            assert (result.exit_code, result.stdout) == (3, f"{rounds} and\n")
    assert await far.fs.read_text("log") == "".join(f"{n + 1} and\n" for n in range(rounds))
    assert proxy.connections > rounds / 2
    assert await far.conflicts() == []


async def test_a_cut_between_a_commit_and_its_answer(far, daemon, proxy):
    script = f"{wait_for('go')}; mkdir d; echo 1 >d/f; {wait_for('on')}; echo 2 >>d/f; mv d e"
    process = await far.spawn(script)
    proxy.to_daemon.stall()
    daemon.tell("go")
    await eventually(lambda: far.fs.exists("d/f"))
    daemon.tell("on")
    await far.fs.write_text("d/host", "too")
    proxy.cut()
    proxy.reset()
    assert (await process.wait()).conflicts == ()
    assert await far.fs.listdir() == ["e"]
    assert await run(far, "cat e/f e/host") == "1\n2\ntoo"


async def test_a_renamed_directory_is_wholly_at_one_name(tmp_path, proxy):
    backend = remote(proxy.url, frame_size=limits.MIN_FRAME_SIZE)
    async with Workspace(tmp_path / "ws.db", backends=[backend]) as ws:
        await run(ws, "mkdir 0; touch 0/{1..3000}")
        for number, size in enumerate(range(40, 280, 30)):
            proxy.to_host.cut_after(size)
            proxy.refusing, connections = True, proxy.connections
            moving = asyncio.create_task(ws.exec(f"mv {number} {number + 1}"))
            await eventually(lambda m=moving, c=connections: m.done() or proxy.connections > c)
            [name] = await ws.fs.listdir()
            assert len(await ws.fs.listdir(name)) == 3000
            proxy.reset()
            assert (await moving).exit_code == 0
            assert await ws.fs.listdir() == [str(number + 1)]


async def test_input_and_output_cross_many_cuts_whole(far, proxy):
    data, digest = random.Random(0).randbytes(9 << 20), hashlib.sha1()

    def take(output):
        digest.update(output.data)
        if proxy.to_host.cut_at is None:
            proxy.to_host.cut_after(2 << 20)

    await run(far, "cat >copy; cat copy", stdin=data, on_output=take)
    assert digest.digest() == hashlib.sha1(data).digest()
    assert (await far.exec("cat", stdin=data, on_output=take)).stdout_bytes == data
    assert proxy.connections > 5


async def test_cuts_while_the_reader_is_stalled(far, proxy):
    go = asyncio.Event()
    process = await far.spawn("head -c 15M /dev/zero", on_output=lambda output: go.wait())
    for _ in range(6):
        proxy.cut()
        await run(far, "true")
    go.set()
    result = await process.wait()
    assert (result.exit_code, len(result.stdout_bytes)) == (0, 15 << 20)


async def test_a_kill_or_a_cancellation_during_a_cut_takes_effect(far, daemon, proxy):
    process = await far.spawn("sleep 300")
    proxy.to_daemon.stall()
    call = asyncio.create_task(far.exec("sleep 300"))
    await process.kill()
    call.cancel()
    proxy.cut()
    proxy.reset()
    assert (await process.wait()).status == "killed"
    await daemon.until("commands", 0)


async def test_a_silent_link_is_replaced(tmp_path, daemon, proxy):
    async with Workspace(tmp_path / "ws.db", backends=[remote(proxy.url, stall_timeout=1)]) as ws:
        process = await ws.spawn("cat >f")
        proxy.stall()
        await eventually(lambda: proxy.connections > 1)
        await process.write("kept")
        proxy.reset()
        await process.close_stdin()
        assert (await process.wait()).status == "completed"
        assert await ws.fs.read_text("f") == "kept"


async def test_a_late_hello_from_a_connection_given_up_loses_no_command(far, proxy):
    process = await far.spawn("cat")
    late = await dial(proxy.url, SECRET)
    await late.send(codec.encode(Hello(list(VERSIONS), far.id, limits.DEFAULT_FRAME_SIZE)))
    await late.recv()
    await late.close()
    await process.write("kept")
    await process.close_stdin()
    result = await process.wait()
    assert (result.status, result.stdout) == ("completed", "kept")


@pytest.mark.parametrize("mount", ["shim"])
async def test_a_cut_while_frames_wait_behind_a_full_socket_logs_no_error(daemon):
    headers = authorization(SECRET)
    for _ in range(12):  # The daemon's reader and writer race to notice, at even odds.
        link = await unix_connect(daemon.socket, "ws://daemon/api", additional_headers=headers)
        await link.send(codec.encode(Hello(list(VERSIONS), "w", limits.DEFAULT_FRAME_SIZE)))
        await link.recv()
        await link.send(codec.encode(Resume(True, 0, 1000, 2000)))
        await daemon.until("connected", True)
        link.transport.pause_reading()
        for number in range(3000):
            await link.send(codec.encode(Ping(number)))
        await asyncio.sleep(0.3)
        await link.send(codec.encode(Ping(0)))
        await daemon.info()
        link.transport.abort()
        await daemon.until("connected", False)
    assert "Traceback" not in daemon.log


@pytest.mark.parametrize("mount", ["shim"])
async def test_with_no_host_a_noisy_command_runs_on_and_its_output_is_marked(far, daemon, proxy):
    process = await far.spawn(f"{wait_for('cut')}; seq 2000000; touch $OUTSIDE/done")
    proxy.cut(refuse=True)
    daemon.tell("cut")
    await daemon.hear("done")
    proxy.reset()
    result = await process.wait()
    assert (result.exit_code, result.truncated) == (0, True)
    assert result.stdout.endswith("\n2000000\n")


@pytest.mark.parametrize("mount", ["fuse"])
@pytest.mark.parametrize("settings", [{"COMPUTER_MISS_TIMEOUT": 0.5}])
async def test_with_no_host_cached_files_work_and_a_miss_gives_eio(far, daemon, proxy):
    await far.fs.write_text("cached", "here\n")
    await run(far, "cat cached")
    await far.fs.write_bytes("cold", random.Random(0).randbytes(1 << 20))
    script = "cat cached; echo new >f; cat cold >/dev/null; sync f"
    process = await far.spawn(f"{wait_for('cut')}; {script}; touch $OUTSIDE/done")
    proxy.cut(refuse=True)
    await daemon.until("connected", False)
    daemon.tell("cut")
    await daemon.hear("done")
    proxy.reset()
    result = await process.wait()
    assert (result.stdout, result.stderr.count("Input/output error")) == ("here\n", 2)
    assert await far.fs.read_text("f") == "new\n"
    assert await run(far, "cat cold | wc -c") == "1048576\n"


async def test_health_answers_while_a_command_waits_for_its_cwd(far, daemon, proxy):
    await far.fs.write_bytes("a/b/c/d/tool", b"#!/bin/sh\npwd", mode=0o755)
    proxy.delay = 0.1
    call = asyncio.create_task(run(far, ["./tool"], cwd="a/b/c/d"))
    while not call.done():
        assert await daemon.get("/health") == b"ok\n"
        await asyncio.wait([call], timeout=0.05)
    assert call.result().endswith("/workspace/a/b/c/d\n")


async def test_after_a_long_outage_a_command_is_lost_and_can_be_picked_up(tmp_path, daemon):
    async with Proxy(daemon.socket) as proxy:
        backend = remote(proxy.url, reconnect_timeout=0.5)
        async with Workspace(tmp_path / "ws.db", backends=[backend]) as ws:
            process = await ws.spawn(f"echo once >>f; {wait_for('back')}; exit 3")
            proxy.cut(refuse=True)
            result = await process.wait()
            assert (result.status, result.exit_code) == ("lost", None)
            assert proxy.connections < 15  # It backs off.
            proxy.reset()
            daemon.tell("back")
            assert (await (await ws.attach(process.id)).wait()).exit_code == 3
            assert await ws.fs.read_text("f") == "once\n"
            with pytest.raises(BackendError, match="no running daemon knows"):
                await ws.attach("unknown")
