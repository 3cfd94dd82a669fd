"""What one side does, the other sees."""

import asyncio
import errno
import hashlib
import os
import random

import pytest

from computer_host import Workspace
from computer_host.backends import SandboxBackend
from computer_protocol import limits
from tests import internals
from tests.core import trees
from tests.support import eventually, run

SCRIPTS = {
    "modes": "mkdir -p a/b; echo x >a/b/f; chmod 700 a/b a; chmod 4751 a/b/f",
    "read-only directories": "mkdir -p r/o; echo x >r/o/f; chmod 444 r/o/f; chmod 555 r/o r",
    "hard links": "echo x >a; ln a b; mv b c; echo y >>c; mkdir d; ln a d/e",
    "symlinks": "ln -s /usr/bin/python3 py; ln -s nowhere l; ln -s l m; touch -hd @5.25 m",
    "odd names": r"""touch $'\xff' $'a\nb' ' ' -- -r '*' $'e\xcc\x81' é $(printf n%.0s {1..255})""",
    "times": "touch -d @1234567890.123456789 f; touch -d @-5.5 old; mkdir d; touch -d @7 d",
    "moved directory": "mkdir d; echo x >d/f; cat d/f; mv d e; cat e/f; mkdir d; mv e d/e",
    "kinds replace each other": "mkdir a; touch b; sync; rmdir a; rm b; touch a; mkdir b",
    "shrinking": "echo longer >f; echo x >f; seq 99999 >g; truncate -s 7 g; truncate -s 99 g",
    "large": "seq 900000 >f; cp f g; echo x | dd of=g bs=1 seek=3000000 conv=notrunc",
    "deep": "mkdir -p $(printf 'd/%.0s' {1..200}); echo x > $(printf 'd/%.0s' {1..200})f",
}


@pytest.mark.parametrize("script", SCRIPTS.values(), ids=SCRIPTS)
async def test_what_a_command_makes_is_the_same_on_the_host_and_in_a_new_sandbox(ws, mount, script):
    await run(ws, f"set -e; {script}")
    assert await ws.fs.listdir()
    await trees.assert_same_everywhere(ws, mount)


async def test_the_smallest_frames_carry_a_tree(tmp_path, mount):
    backend = SandboxBackend(mount=mount)
    internals.tune(backend, frame_size=limits.MIN_FRAME_SIZE)
    async with Workspace(tmp_path / "ws.db", backends=[backend]) as ws:
        await run(ws, "mkdir -p a/b; echo x >a/b/f; chmod 700 a/b a; touch a/{1..50}")
        assert [(await ws.fs.stat(path)).mode for path in ("a", "a/b")] == [0o700, 0o700]
        await ws.fs.copy("a", "c")
        await run(ws, "seq 99999 >c/b/f")
        assert await trees.in_sandbox(ws) == await trees.on_host(ws)
        assert await ws.check() == []


async def test_a_change_of_mode_alone_travels_both_ways(ws):
    await ws.fs.write_text("d/f", "#!/bin/sh\necho ran")
    await run(ws, "chmod +x d/f")
    assert (await ws.fs.stat("d/f")).mode == 0o755
    await ws.fs.chmod("d/f", 0o600)
    await ws.fs.chmod("d", 0o710)
    assert await run(ws, "stat -c %a d/f d") == "600\n710\n"


async def test_a_host_write_reaches_every_hard_link(ws):
    await run(ws, "mkdir d; echo x >a; ln a d/c; cat a d/c")
    await ws.fs.write_text("a", "new\n")
    assert await run(ws, "cat d/c; echo y >>d/c; cat a; stat -c %h a") == "new\nnew\ny\n2\n"
    await ws.fs.remove("d/c")
    assert await run(ws, "stat -c %h a") == "1\n"


async def test_special_files_stay_in_the_container(ws):
    await run(ws, r"touch $'\xff'; mkfifo p; echo ok >good; mkdir d; mkfifo d/q")
    assert await ws.fs.listdir() == ["d", "good", os.fsdecode(b"\xff")]
    assert await run(ws, "echo piped >p & cat p") == "piped\n"
    await ws.fs.write_text("p", "a file now")
    await ws.fs.remove("d")
    assert await run(ws, "cat p; test ! -e d") == "a file now"


async def test_nothing_is_stale_after_host_changes(ws):
    for name in "ab":
        await ws.fs.write_text(name, "old")
    assert await run(ws, "ls; cat b; test ! -e c") == "a\nb\nold"
    for round_number in range(30):
        await ws.fs.remove("a")
        await ws.fs.write_text("c", "")
        await ws.fs.write_text("b", f"{round_number:03}")
        assert await run(ws, "ls; cat b; test ! -e a -a -e c") == f"b\nc\n{round_number:03}"
        await ws.fs.rename("c", "a")
        assert await run(ws, "ls; test -e a -a ! -e c") == "a\nb\n"


async def test_the_host_moves_swaps_and_nests_directories(ws):
    await run(ws, "mkdir -p a/b/c x; echo 1 >a/f; echo 2 >a/b/g; echo 3 >x/h; ls -R")
    for source, target in [("a/b", "t"), ("a", "t/c/a"), ("x", "a"), ("t", "x"), ("a/h", "x/g")]:
        await ws.fs.rename(source, target)
    await ws.fs.mkdir("new/deep", parents=True)
    await ws.fs.rename("x/c", "new/deep/c")
    assert await run(ws, "cat x/g new/deep/c/a/f") == "3\n1\n"
    assert await trees.in_sandbox(ws) == await trees.on_host(ws)


async def test_a_directory_that_was_never_listed_is_not_empty(ws, mount):
    for number in range(300):
        await ws.fs.write_text(f"full/{number}", "x")
    result = await ws.exec("mkdir e; rmdir full; mv -T e full; ls full | wc -l")
    assert (result.stdout, result.stderr.count("Directory not empty")) == ("300\n", 2)


async def test_written_zeros_take_space_and_holes_do_not(ws, mount):
    await run(ws, "head -c 1M /dev/zero >full; truncate -s 4G holes; echo end >>holes")
    assert await ws.fs.read_bytes("holes", offset=(4 << 30) - 2) == b"\0\0end\n"
    async with trees.fresh(ws, mount) as again:
        for each in (ws, again):
            full, holes = (await run(each, "du -k full holes | cut -f1")).split()
            assert 1024 <= int(full) < 1100
            assert int(holes) < 100
            assert await run(each, "tail -c 4 holes") == "end\n"


async def test_removing_five_thousand_entries(ws):
    await run(ws, "mkdir -p d/{1..50}; touch d/{1..50}/{1..100}")
    assert len(await ws.fs.listdir("d/50")) == 100
    await run(ws, "rm -r d")
    assert await ws.fs.listdir() == []


async def test_a_rename_keeps_identity_and_a_new_file_does_not_take_it(ws):
    await run(ws, "mkdir d; echo x >d/f; echo y >g")
    before = {name: (await ws.fs.stat(name)).id for name in ("d", "d/f", "g")}
    await run(ws, "mv d e; echo more >>e/f; rm g; echo unrelated >h")
    assert [(await ws.fs.stat(name)).id for name in ("e", "e/f")] == [before["d"], before["d/f"]]
    assert (await ws.fs.stat("h")).id != before["g"]


async def test_large_files_cross_both_ways(ws):
    data = random.Random(1).randbytes(40 << 20)
    await ws.fs.write_bytes("in", data)
    assert (await run(ws, "sha1sum in; (echo; cat in) >out"))[:40] == hashlib.sha1(data).hexdigest()
    assert await ws.fs.read_bytes("out") == b"\n" + data


async def test_sync_is_continuous_both_ways(ws):
    process = await ws.spawn("echo up >ping; until test -e pong; do sleep .02; done; cat pong")
    await eventually(lambda: ws.fs.exists("ping"))
    await ws.fs.write_text("pong", "down")
    assert (await process.wait()).stdout == "down"


async def test_a_busy_logger_neither_starves_commands_nor_loses_lines(ws):
    logger = await ws.spawn("for ((n = 0; ; n++)); do echo $n; test -e stop && break; done >log")
    for number in range(10):
        await ws.fs.write_text("note", str(number))
        assert await run(ws, "cat note") == str(number)
    await ws.fs.write_text("stop", "")
    await logger.wait()
    lines = (await ws.fs.read_text("log")).split()
    assert lines == [str(number) for number in range(len(lines))]
    assert await ws.conflicts() == []


async def opened(ws, script):
    """Start a script that says when it is ready, and then waits for a line."""
    process = await ws.spawn(script)
    await asyncio.wait_for(anext(process.events()), 30)
    return process


async def test_an_open_file_keeps_its_version_and_its_writes_become_a_conflict(ws):
    await ws.fs.write_text("f", "old\n")
    process = await opened(ws, "exec 3<f 4>>f; echo ready; read; cat <&3; echo late >&4")
    await ws.fs.write_text("f", "the host's\n")
    await ws.sync()
    await process.write("\n")
    result = await process.wait()
    assert result.stdout == "ready\nold\n"
    assert await run(ws, "cat f") == "the host's\n"
    [conflict] = result.conflicts
    assert (conflict.path, await ws.read_conflict(conflict)) == ("/workspace/f", b"old\nlate\n")


async def test_a_write_to_an_open_file_that_the_host_removed_brings_it_back(ws):
    await ws.fs.write_text("d/f", "old\n")
    process = await opened(ws, "exec 4>>d/f; echo ready; read; echo late >&4")
    await ws.fs.remove("d", recursive=True)
    await ws.sync()
    await process.write("\n")
    await process.wait()
    assert await ws.fs.read_text("d/f") == "old\nlate\n"
    assert await run(ws, "cat d/f") == "old\nlate\n"


async def test_a_command_keeps_its_directory_when_the_host_moves_it(ws):
    await ws.fs.write_text("d/f", "x")
    process = await opened(ws, "cd d; echo ready; read; cat f; echo y >g")
    await ws.fs.mkdir("new/place", parents=True)
    await ws.fs.rename("d", "new/place/e")
    await ws.sync()
    await process.write("\n")
    assert (await process.wait()).stdout == "ready\nx"
    assert await ws.fs.listdir("new/place/e") == ["f", "g"]


async def test_files_that_commands_cannot_read_still_sync(ws, mount):
    await run(ws, "mkdir d; echo secret >d/f; chmod 0 d/f d")
    assert await ws.fs.read_text("d/f") == "secret\n"
    await ws.fs.write_text("d/g", "more\n")
    assert await run(ws, "! cat d/f; chmod 700 d d/f; cat d/f d/g") == "secret\nmore\n"


async def test_paths_longer_than_the_kernel_takes_at_once(ws, mount):
    name = "n" * 250
    descend = f"for _ in {{1..20}}; do mkdir -p {name}; cd {name}; done"
    await run(ws, f"{descend}; echo bottom >f")
    assert await ws.fs.read_text("/".join([name] * 20) + "/f") == "bottom\n"
    async with trees.fresh(ws, mount) as again:
        assert await run(again, f"{descend}; cat f") == "bottom\n"


async def test_a_conditional_write_does_not_overwrite_a_commands(ws):
    await ws.fs.write_text("f", "one\n")
    before = await ws.fs.stat("f")
    await run(ws, "echo two >f")
    with pytest.raises(OSError, match="has changed") as caught:
        await ws.fs.write_bytes("f", b"mine", if_unchanged=before)
    assert (caught.value.errno, await ws.fs.read_text("f")) == (errno.ESTALE, "two\n")
    await ws.fs.write_bytes("f", b"mine", if_unchanged=await ws.fs.stat("f"))
    assert await run(ws, "cat f") == "mine"
