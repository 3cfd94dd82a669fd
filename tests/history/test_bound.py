"""History is bounded in bytes, and a growing file costs about what is appended."""

import os
import random

import pytest

from computer_host import Workspace
from computer_host._store import growth
from computer_host.backends import SandboxBackend
from tests.history.trees import sql
from tests.internals import in_process
from tests.support import run

MIB = 1 << 20


def in_use(ws):
    query = "SELECT (page_count - freelist_count) * page_size FROM "
    return sql(ws.path, f"{query} pragma_page_count, pragma_freelist_count, pragma_page_size")[0][0]


def file_size(ws):
    return sql(ws.path, "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")[
        0
    ][0]


async def rewrite(ws, times, size=200_000):
    """Returns the largest that the file was."""
    largest = 0
    for _ in range(times):
        await ws.fs.write_bytes("f", os.urandom(size))
        largest = max(largest, file_size(ws))
    return largest


async def test_the_newest_history_is_kept_and_snapshots_do_not_count(tmp_path):
    async with Workspace(tmp_path / "ws.db", backends=[], max_history=2 * MIB) as ws:
        await ws.fs.write_bytes("f", precious := os.urandom(3 * MIB))
        await ws.snapshot("s")
        assert await rewrite(ws, 40) < 6 * MIB
        assert 8 <= len(await ws.log()) <= 13
        assert await ws.fs.at("s").read_bytes("f") == precious
        assert await ws.check() == []


async def test_short_programs_keep_to_the_bound_in_the_file(tmp_path):
    async with Workspace(tmp_path / "ws.db", backends=[], max_history=MIB // 2):
        pass
    for _ in range(25):
        async with Workspace(tmp_path / "ws.db", backends=[]) as ws:
            await rewrite(ws, 1, 60_000)
    assert in_use(ws) < MIB


async def test_the_bound_follows_the_quota(tmp_path):
    async with Workspace(tmp_path / "ws.db", backends=[], max_bytes=MIB) as ws:
        assert 12 * MIB < await rewrite(ws, 30, MIB) < 20 * MIB


async def test_changes_with_no_content_count(tmp_path):
    async with Workspace(tmp_path / "ws.db", backends=[], max_history=MIB // 2) as ws:
        for number in range(100):
            await ws.fs.write_text(f"tree/{number:0200}", "")
        for _ in range(30):
            await ws.fs.copy("tree", "copy")
            await ws.fs.remove("copy", recursive=True)
            assert file_size(ws) < 1.3 * MIB
        assert await ws.check() == []


async def test_a_tree_that_only_grows_keeps_its_history(tmp_path):
    async with Workspace(tmp_path / "ws.db", backends=[], max_history=MIB) as ws:
        for number in range(3):
            await ws.fs.write_bytes(str(number), os.urandom(5 * MIB))
        assert len(await ws.log()) == 4


async def test_a_stalled_reader_keeps_its_own_revision_and_no_more(tmp_path, monkeypatch):
    monkeypatch.setattr(growth, "_EXTRA_FOR_LEASES", MIB)
    async with Workspace(tmp_path / "ws.db", backends=[], max_history=MIB) as ws:
        await ws.fs.write_bytes("f", data := os.urandom(5 * MIB))
        stream = ws.fs.read_stream("f")
        first = await anext(stream)
        assert await rewrite(ws, 40) < 8.5 * MIB
        assert first + b"".join([piece async for piece in stream]) == data


LOOP = "for i in $(seq 14); do head -c 500000 /dev/urandom >f; echo; read; done"


async def test_a_looping_command_is_bounded_as_it_runs_and_can_be_undone(
    tmp_path, mount, monkeypatch
):
    monkeypatch.setattr(growth, "_EXTRA_FOR_LEASES", MIB)
    backends = [in_process(SandboxBackend(mount=mount))]
    async with Workspace(tmp_path / "ws.db", backends=backends, max_history=MIB) as ws:
        await run(ws, "echo before >f; echo held >open")
        # A nameless file that is open holds the replica's lease back.
        process = await ws.spawn(f"exec 3<open; rm open; {LOOP}; cat <&3")
        lines = process.events()
        for _ in range(14):
            await anext(lines)
            await ws.sync()
            assert file_size(ws) < 4.5 * MIB
            await process.write("\n")
        assert (await process.wait()).stdout.endswith("\nheld\n")
        await ws.restore((await ws.log(limit=1))[0].revision_before)
        assert await run(ws, "cat f open") == "before\nheld\n"
        assert await ws.check() == []


async def test_a_replica_that_needed_dropped_history_loses_no_work(tmp_path, mount, monkeypatch):
    monkeypatch.setattr(growth, "_EXTRA_FOR_LEASES", MIB)
    backends = [in_process(SandboxBackend(mount=mount))]
    async with Workspace(tmp_path / "ws.db", backends=backends, max_history=MIB) as ws:
        await run(ws, "echo held >open")
        script = "exec 3<open; rm open; echo; read; exec 4>>log; echo; read; echo late >&4"
        process = await ws.spawn(f"{script}; echo work >/workspace/new")
        lines = process.events()
        await anext(lines)
        await ws.fs.write_text("log", "early\n")
        await ws.sync()
        await process.write("\n")
        await anext(lines)
        await ws.fs.remove("log")
        for _ in range(10):
            await rewrite(ws, 1, 500_000)
            await ws.sync()
        await process.write("\n")
        assert (await process.wait()).exit_code == 0
        assert await ws.fs.read_text("new") == "work\n"
        saved = [await ws.fs.read_bytes(each) for each in await ws.fs.listdir()]
        saved += [await ws.read_conflict(each) for each in await ws.conflicts()]
        assert any(each.endswith(b"late\n") for each in saved)
        assert await ws.check() == []


@pytest.mark.parametrize("value", [-1, 1.5, "1G"])
def test_the_bound_must_be_a_whole_number(tmp_path, value):
    with pytest.raises(ValueError, match="max_history"):
        Workspace(tmp_path / "ws.db", backends=[], max_history=value)


async def test_host_appends_cost_little_and_every_version_reads_back(files):
    rng, data, versions = random.Random(0), b"", {}
    for number in range(150):
        data += rng.randbytes(3000)
        await files.fs.write_bytes("log", data)
        versions[await files.revision()] = data
        if number == 70:
            await files.fs.chmod("log", 0o600)
            await files.fs.copy("log", "copy")
    assert file_size(files) < 5 * len(data)  # Whole chunks would take 20 times as much.
    for revision, expected in versions.items():
        assert await files.fs.read_bytes("log", at=revision) == expected
    assert await files.check() == []
    await files.restore(40)
    await files.gc(keep=0)
    assert await files.fs.read_bytes("log") == versions[40]


async def test_a_commands_appends_cost_little(ws):
    process = await ws.spawn(
        "for i in $(seq 60); do head -c 3000 /dev/urandom >>log; echo; read; done"
    )
    async for _ in process.events():
        await ws.sync()
        await process.write("\n")
    await ws.gc()
    assert in_use(ws) < 6 * 60 * 3000
    whole = await ws.fs.read_bytes("log")
    for revision in range(2, await ws.revision()):
        assert whole.startswith(await ws.fs.read_bytes("log", at=revision))
