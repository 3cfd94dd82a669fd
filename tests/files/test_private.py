"""A workspace holds private files, so only its owner may read it, or what lies beside it."""

import contextlib
import os
import sqlite3

import pytest

from computer_host import StoreError, Workspace
from computer_host.jobs import Jobs
from tests.history.test_format import build


@pytest.fixture(params=[0o000, 0o022])
def umask(request):
    before = os.umask(request.param)
    yield
    os.umask(before)


def modes(folder):
    return {each.name: each.stat().st_mode & 0o777 for each in folder.iterdir()}


@pytest.mark.parametrize("is_touched", [False, True])
async def test_the_file_and_all_that_lies_beside_it(tmp_path, umask, is_touched):
    if is_touched:
        (tmp_path / "ws.db").touch(0o660)
    async with Workspace(tmp_path / "ws.db", backends=[]) as ws, Jobs(ws).start("job") as job:
        await ws.fs.write_text(".env", "KEY=1")
        await ws.assets.share(".env")
        await ws.fork(tmp_path / "fork.db")
        files = ["ws.db", "ws.db-wal", "ws.db-shm", f"ws.db-job-{job.id}", "fork.db"]
        assert modes(tmp_path) == dict.fromkeys(files, 0o600) | {"ws.db-shares": 0o700}


@pytest.mark.parametrize(("version", "mode"), [(1, 0o644), (2, 0o660)])
async def test_a_file_of_a_release_becomes_private(tmp_path, version, mode):
    (path := build(tmp_path, version)).chmod(mode)
    async with Workspace(path, backends=[]):
        assert modes(tmp_path) == {"old.db": 0o600, "old.db-wal": 0o600, "old.db-shm": 0o600}


@pytest.mark.parametrize(("given", "kept"), [(0o644, 0o600), (0o660, 0o660)])
async def test_a_copy_that_all_may_read_is_closed_and_a_groups_stays(tmp_path, given, kept):
    async with Workspace(path := tmp_path / "ws.db", backends=[]):
        pass
    path.chmod(given)
    with contextlib.closing(sqlite3.connect(path)) as other:  # It makes the log, in that mode.
        other.execute("PRAGMA user_version")
        async with Workspace(path, backends=[]) as ws, Jobs(ws).start("job"):
            assert list(modes(tmp_path).values()) == [kept] * 4


async def test_another_programs_file_keeps_its_mode(tmp_path):
    (path := tmp_path / "notes").write_text("not a workspace\n" * 99)
    path.chmod(0o644)
    with pytest.raises(StoreError, match="not a workspace"):
        await Workspace(path, backends=[]).open()
    assert modes(tmp_path) == {"notes": 0o644}
