import asyncio
import importlib.util
import os

import pytest

from computer_host import BackendError, Workspace
from computer_host.backends import ShellBackend
from tests.support import run


async def test_it_takes_what_exec_takes(shell):
    await shell.fs.mkdir("sub dir")
    line = 'pwd; echo "$WORD"; read first; wc -l'
    output = await run(shell, line, cwd="sub dir", env={"WORD": "a 'b'"}, stdin="1\n2\n3\n")
    assert output == "/workspace/sub dir\na 'b'\n2\n"
    assert await run(shell, ["echo", "$HOME", "a  b; c"]) == "$HOME a  b; c\n"
    assert await run(shell, "cat; echo ${WORD-unset}") == "unset\n"
    data = bytes(range(256))
    assert (await shell.exec("cat > f; cat f", stdin=data)).stdout_bytes == data
    assert await shell.fs.read_bytes("f") == data
    with pytest.raises(FileNotFoundError):
        await shell.exec("true", cwd="missing")
    with pytest.raises(BackendError, match="no terminal"):
        await shell.spawn("true", pty=True)


async def test_a_commands_writes_are_one_step_of_the_log(shell):
    command = "mkdir d; echo a > d/f; echo b >> d/f; touch g; exit 3"
    result = await shell.exec(command)
    changes = await shell.diff(result.revision_before, result.revision_after)
    assert {change.path for change in changes} >= {"/workspace/d/f", "/workspace/g"}
    steps = [step for step in await shell.log() if step.kind != "create"]
    assert [(step.kind, step.summary, step.exit_code) for step in steps] == [
        ("command", command, 3)
    ]


async def test_it_sees_nothing_of_the_host(tmp_path, monkeypatch):
    monkeypatch.setenv("HOST_ONLY", "private")
    (outside := tmp_path / "host.txt").write_text("private")
    async with Workspace(tmp_path / "w.db", backends=[ShellBackend()]) as ws:
        await ws.fs.symlink(outside, "link")
        result = await ws.exec(f"env; cat {outside} link; echo x > {outside}; echo x > link")
        assert "private" not in result.stdout and outside.read_text() == "private"


async def test_it_has_no_network(shell):
    reached = []
    async with await asyncio.start_server(lambda *_: reached.append(1), "127.0.0.1") as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/"
        assert (await shell.exec(f"curl {url} || wget {url}")).exit_code != 0
    assert not reached


async def test_a_refused_write_stops_the_command_before_it_does_harm(shell):
    await shell.fs.write_bytes("old.txt", b"b caf\xe9\na\n")
    for command in [
        "sort old.txt > new 2>/dev/null; rm old.txt",
        "sort old.txt > /tmp/new; mv /tmp/new old.txt",
        "sort old.txt > old.txt",
    ]:
        result = await shell.exec(command)
        assert result.exit_code == 1 and "bytes of old.txt that are not UTF-8" in result.stderr
        assert await shell.fs.read_bytes("old.txt") == b"b caf\xe9\na\n"
    assert "the output is not exact" in (await shell.exec("sort old.txt")).stderr


async def test_large_output_is_never_cut_short_silently(shell):
    await shell.fs.write_bytes("big", b"0123456789abcde\n" * 700_000)
    assert (await shell.exec("cat big")).truncated
    result = await shell.exec("bash -c 'cat big' > copy")
    assert "cut at 10 MiB" in result.stderr and not await shell.fs.exists("copy")
    result = await shell.exec("bash -c 'cat big' | md5sum > copy")
    assert "cut at 10 MiB" in result.stderr and not await shell.fs.exists("copy")
    await run(shell, "head -c 11000000 big | tail -1 | sed s/0/x/ > last")
    assert await shell.fs.read_text("last") == "x123456789abcde\n"
    await run(shell, "cat big > copy; echo end >> copy")
    assert await shell.fs.read_bytes("copy") == await shell.fs.read_bytes("big") + b"end\n"


async def test_names_that_are_not_utf_8(shell):
    await shell.fs.write_bytes(b"d/caf\xe9", b"odd\n")
    assert (await shell.exec("ls d; cat d/*; ls d > list")).stdout_bytes == b"caf\xe9\nodd\n"
    assert await shell.fs.read_bytes("list") == b"caf\xe9\n"
    await run(shell, ["mv", os.fsdecode(b"d/caf\xe9"), os.fsdecode(b"d/th\xe9")])
    assert await shell.fs.exists(b"d/th\xe9")


async def test_concurrent_appends_all_arrive(shell):
    await asyncio.gather(
        *(run(shell, f"for i in $(seq 20); do echo {who}$i >> log; done") for who in "ab")
    )
    assert len(set((await shell.fs.read_text("log")).split())) == 40


async def test_runaway_commands_end_clearly_and_the_next_one_runs(shell):
    result = await shell.exec("echo began; echo x > f; while :; do :; done", timeout=2)
    assert (result.status, result.stdout) == ("timed_out", "began\n")
    for command, words in [
        ("s=a; while :; do s=$s$s; done", "memory limit"),
        ("f() { f; }; f", "function depth"),
        ("echo a\nif then", "line 2: syntax error"),
    ]:
        result = await shell.exec(command)
        assert result.exit_code and words in result.stderr, result
    assert await run(shell, "cat f") == "x\n"


async def test_the_memory_limit_is_the_workers(tmp_path):
    async with Workspace(tmp_path / "w.db", backends=[ShellBackend(memory=8 << 20)]) as ws:
        result = await ws.exec("jq -n '[range(3000000)] | map([.]) | length'")
        assert result.status == "killed" and "out of memory: the limit is 8 MiB" in result.stderr
        assert await run(ws, "echo next") == "next\n"


async def test_spawn_streams_and_can_be_killed(shell):
    process = await shell.spawn("echo ready; sleep 50")
    assert (await anext(process.events())).data == b"ready\n"
    with pytest.raises(BackendError, match="all at once"):
        await process.write("late")
    await process.kill(15)
    result = await process.wait()
    assert (result.status, result.exit_code) == ("killed", 143)


async def test_closing_the_workspace_ends_its_commands(tmp_path):
    async with Workspace(tmp_path / "w.db", backends=[ShellBackend()]) as ws:
        process = await ws.spawn("sleep 50")
    assert (await process.wait()).status == "killed"


async def test_a_quota_is_an_error_of_the_command(tmp_path):
    async with Workspace(tmp_path / "w.db", backends=[ShellBackend()], max_bytes=10) as ws:
        result = await ws.exec("seq 100 > f")
        assert result.exit_code == 1 and "No space left" in result.stderr


async def test_a_missing_engine_says_what_to_install(shell, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(BackendError, match=r"\[shell\] extra"):
        await shell.exec("true")
