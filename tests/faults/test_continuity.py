"""A daemon that comes back to a history it has no place in."""

import contextlib
import shutil
import sqlite3

import pytest

from computer_host import BackendError, Workspace
from tests.faults.daemons import remote, wait_for
from tests.support import run


async def write_while_away(ws, daemon, script):
    """Close the workspace, and have a background process change files that nothing will save."""
    await run(ws, f"({wait_for('away')}; {script}; touch $OUTSIDE/done) &")
    await ws.close()
    daemon.tell("away")
    await daemon.hear("done")


async def test_a_restored_backup_wins_and_unsaved_work_is_kept(far, daemon, tmp_path):
    await run(far, "echo old | tee same edited >removed")
    await far.close()
    shutil.copy(far.path, tmp_path / "backup")
    await far.open()
    await run(far, "echo newer >same; echo newer >extra; rm removed")
    await write_while_away(far, daemon, "echo mine >>edited; mkdir d; echo mine >d/new")
    shutil.copy(tmp_path / "backup", far.path)
    await far.open()
    for number in range(5):  # The same revision numbers, in another history.
        await far.fs.write_text("other", f"{number}\n")
    seen = await run(far, "ls; cat same edited removed d/new other")
    assert seen.split() == "d edited other removed same old old old mine 4".split()  # noqa: SIM905
    [conflict] = await far.conflicts()
    assert await far.read_conflict(conflict) == b"old\nmine\n"


async def test_an_expired_lease_is_never_read_as_a_deletion_or_a_revival(far, daemon):
    await run(far, "mkdir d; echo 1 | tee d/kept d/removed >d/changed")
    await write_while_away(far, daemon, "echo mine >d/new")
    with contextlib.closing(sqlite3.connect(far.path)) as db, db:
        assert db.execute("UPDATE leases SET expires_ns = 0").rowcount == 1
    await far.open()
    await far.fs.remove("d/removed")
    await far.fs.write_text("d/changed", "2\n")
    assert (await far.gc(keep=0)).revisions
    assert await run(far, "grep . d/*") == "d/changed:2\nd/kept:1\nd/new:mine\n"
    assert await far.fs.listdir("d") == ["changed", "kept", "new"]
    assert await far.conflicts() == []


async def test_another_workspace_gets_nothing_of_the_last(far, daemon, proxy, tmp_path):
    await run(far, "mkdir d; echo first >d/f; sleep 300 &")
    async with Workspace(tmp_path / "other.db", backends=[remote(proxy.url)]) as other:
        await other.fs.write_text("g", "second\n")
        with pytest.raises(BackendError, match="is connected to another workspace"):
            await other.ready()
        await far.close()
        await daemon.until("connected", False)
        assert await run(other, "pgrep -x sleep; test $? = 1 && ls && cat g") == "g\nsecond\n"
        assert await other.fs.listdir() == ["g"]
    await daemon.until("connected", False)
    await far.open()
    assert await run(far, "ls; cat d/f") == "d\nfirst\n"


async def test_another_workspace_cannot_displace_unsaved_work(far, daemon, proxy, tmp_path):
    await write_while_away(far, daemon, "echo mine >f")
    async with Workspace(tmp_path / "other.db", backends=[remote(proxy.url)]) as other:
        with pytest.raises(BackendError, match="has unsaved changes for another workspace"):
            await other.ready()
    await far.open()
    assert await run(far, "cat f") == await far.fs.read_text("f") == "mine\n"
