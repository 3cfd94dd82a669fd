import asyncio
import errno
import os
import resource
import subprocess
import sys
import threading

import pytest

from computer_host import Workspace
from computer_host._store import fork
from tests.history.trees import sql, tree
from tests.support import eventually


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


async def test_a_fork_is_one_whole_file_with_a_life_of_its_own(files, folder):
    await files.fs.write_text("f", "one")
    await files.snapshot("s")
    await files.fs.write_text("f", "two")
    await files.records("space").update({"key": b"value"})
    files.path.chmod(0o640)
    path = folder / os.fsdecode(b"odd ?#%41 \xff.db")
    assert await files.fork(path) == 2
    assert list(folder.iterdir()) == [path]
    assert path.stat().st_mode & 0o777 == 0o600
    async with Workspace(path, backends=[]) as other:
        assert other.id != files.id
        assert await other.log() == await files.log()
        assert await other.records("space").get("key") == b"value"
        await other.restore("s")
        assert [await each.fs.read_text("f") for each in (other, files)] == ["one", "two"]
        assert await other.check() == []


async def test_a_fork_at_a_revision_holds_nothing_later(files, folder):
    await files.fs.write_text("f", "early")
    await files.fs.write_text("later-name", "later-content")
    await files.snapshot("later-snapshot")
    assert await files.fork(folder / "fork.db", at=1) == 1
    assert b"later-" not in (folder / "fork.db").read_bytes()


async def test_a_fork_of_a_busy_workspace_is_sound_and_carries_no_claims(files, folder):
    staged, finish = asyncio.Event(), asyncio.Event()

    async def slow_upload():
        yield os.urandom(13 << 20)
        staged.set()
        await finish.wait()

    async def keep_writing():
        while not finish.is_set():
            await files.fs.write_bytes("f", os.urandom(100))

    jobs = asyncio.gather(files.fs.write_bytes("big", slow_upload()), keep_writing())
    await staged.wait()
    assert sql(files.path, "SELECT * FROM pins")
    revision = await files.fork(folder / "fork.db")
    finish.set()
    await jobs
    assert sql(folder / "fork.db", "SELECT id FROM leases UNION SELECT lease FROM pins") == []
    assert (folder / "fork.db").stat().st_size < 2 << 20
    async with Workspace(folder / "fork.db", backends=[]) as other:
        assert await tree(other) == await tree(files, revision)
        assert await other.check() == []


@pytest.mark.parametrize("name", ["fork.db", "fork.db-wal"])
async def test_an_existing_file_is_refused_untouched(files, folder, name):
    (folder / name).write_text("mine")
    with pytest.raises(FileExistsError, match=name):
        await files.fork(folder / "fork.db")
    assert [(each.name, each.read_text()) for each in folder.iterdir()] == [(name, "mine")]


async def test_a_missing_directory_is_reported_with_the_forks_name(files, folder):
    with pytest.raises(FileNotFoundError, match=r"nowhere/fork\.db"):
        await files.fork(folder / "nowhere/fork.db")


async def test_only_one_of_two_forks_gets_the_name(files, folder):
    forks = [files.fork(folder / "fork.db") for _ in range(2)]
    outcomes = await asyncio.gather(*forks, return_exceptions=True)
    assert {type(each) for each in outcomes} == {int, FileExistsError}


async def test_a_disk_without_hard_links_will_do(files, folder, monkeypatch):
    def refuse(*paths):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)
    await files.fork(folder / "fork.db")
    assert sql(folder / "fork.db", "SELECT revision FROM revisions") == [(0,)]


async def test_a_fork_that_runs_out_of_room_leaves_nothing(files, folder):
    await files.fs.write_bytes("big", os.urandom(4 << 20))
    await files.gc()
    program = "from computer_host.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", program, "-w", files.path, "fork", folder / "fork.db"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1
    assert done.stderr.startswith(f"Error: {folder}/fork.db")
    assert list(folder.iterdir()) == []


async def test_a_cancelled_fork_leaves_nothing(files, folder, monkeypatch):
    copied, cancelled = threading.Event(), threading.Event()
    monkeypatch.setattr(fork, "_flush", lambda path: (copied.set(), cancelled.wait(30)))
    forking = asyncio.create_task(files.fork(folder / "fork.db"))
    await eventually(copied.is_set)
    forking.cancel()
    await asyncio.wait([forking])
    cancelled.set()
    await eventually(lambda: list(folder.iterdir()) == [])
