"""Snapshots, the log, diffs and restores, as a caller sees them."""

import errno
import os
from dataclasses import replace

import pytest

from computer_host import ComputerError, RevisionError, Workspace
from computer_host._files import operations
from computer_host._store.publish import Cause, record_exit
from tests import internals
from tests.history.trees import hard_link, tree


async def write(ws, *paths, text="text"):
    for path in paths:
        await ws.fs.write_text(path, text)


async def changed(ws, *revisions, **options):
    return [
        " ".join(filter(None, [c.kind, c.old_path, c.path])).replace("/workspace/", "")
        for c in await ws.diff(*revisions, **options)
    ]


async def test_a_snapshot_its_name_and_its_number_are_interchangeable(files):
    await write(files, "a")
    taken = await files.snapshot("před 'it'; --")
    await write(files, "b")
    assert await files.snapshots() == [taken]
    for ref in (taken, taken.name, taken.revision, str(taken.revision)):
        assert await changed(files, ref) == ["added b"]
        assert await files.fs.at(ref).listdir() == ["a"]


async def test_a_snapshot_moves_only_when_asked(files):
    await files.snapshot("s")
    await files.snapshot("s")
    await write(files, "a")
    with pytest.raises(ComputerError, match="already names revision 0"):
        await files.snapshot("s")
    assert (await files.snapshot("s", replace=True)).revision == 1
    await files.delete_snapshot("s")
    with pytest.raises(RevisionError, match="no snapshot 's'"):
        await files.delete_snapshot("s")


@pytest.mark.parametrize("name", ["", "12", "-1", " a", "a\nb", "x" * 201, os.fsdecode(b"\xff")])
async def test_bad_snapshot_names_are_refused(files, name):
    with pytest.raises(ValueError, match="snapshot"):
        await files.snapshot(name)
    assert await files.snapshots() == []


@pytest.mark.parametrize(
    ("ref", "message"),
    [
        ("typo", "no snapshot 'typo'; the newest are 'real'"),
        (os.fsdecode(b"\xff"), "no snapshot"),
        (3, "no revision 3: they run from 0 to 2"),
        (-1, "no revision -1"),
        (10**30, "no revision"),
        (1, "revision 1 was collected; the next that is kept is 2"),
    ],
)
async def test_a_missing_revision_is_named_and_changes_nothing(files, tmp_path, ref, message):
    await write(files, "a", "b")
    await files.snapshot("real")
    await files.gc(keep=0)
    for call in (
        files.diff,
        files.patch,
        files.restore,
        lambda ref: files.snapshot("new", at=ref),
        lambda ref: files.fork(tmp_path / "fork.db", ref),
    ):
        with pytest.raises(RevisionError, match=message):
            await call(ref)
    assert (await files.revision(), len(await files.snapshots())) == (2, 1)
    assert not (tmp_path / "fork.db").exists()


async def test_a_moved_directory_is_one_rename(files):
    await write(files, "d/a", "d/e/b", "d/gone", "f")
    await files.snapshot("s")
    await files.fs.rename("d", "x")
    assert await changed(files, "s") == ["renamed d x"]
    await write(files, "x/e/b", "d/new", "f", text="other")
    await files.fs.remove("x/gone")
    await files.fs.rename("f", "g")
    assert await changed(files, "s") == [
        *("added d", "removed d/gone", "added d/new"),
        *("renamed f g", "modified g", "renamed d x", "modified x/e/b"),
    ]
    assert await changed(files, "s", path="x/e") == ["renamed d x", "modified x/e/b"]


async def test_saving_by_rename_is_a_modification(files):
    await write(files, "f")
    await write(files, "f.tmp", text="new")
    await files.fs.rename("f.tmp", "f")
    assert await changed(files, 1) == ["modified f"]
    assert await changed(files, 2) == ["modified f", "removed f.tmp"]


async def test_times_link_counts_and_identities_are_not_changes(files):
    await write(files, "d/e/f", "g")
    await files.snapshot("s")
    await files.fs.remove("d", recursive=True)
    await write(files, "d/e/f", "g")
    await hard_link(files, "g", "h")
    assert await changed(files, "s") == ["added h"]
    await files.fs.chmod("d", 0o700)
    await write(files, "h", text="other")
    assert await changed(files, "s") == ["modified d", "modified g", "added h"]


async def test_rm_rf_is_undone_and_so_is_the_undoing(files):
    await write(files, "d/e/f", "d/g")
    await hard_link(files, "d/g", "d/e/h")
    await files.fs.symlink("g", "d/l")
    whole = await tree(files)
    await files.fs.remove("d", recursive=True)
    emptied = await tree(files)
    for expected in (whole, emptied, whole):
        (step,) = await files.log(limit=1)
        assert await files.restore(step.revision_before) == step.revision + 1
        assert await tree(files) == expected
    head = await files.revision()
    assert await files.restore(head) == head


async def test_restoring_a_path_brings_back_its_parents_and_nothing_else(files):
    await write(files, "d/e/f", "d/e/other")
    await files.fs.chmod("d", 0o700)
    await files.snapshot("s")
    was = await files.fs.stat("d/e/f")
    await files.fs.remove("d", recursive=True)
    await write(files, "later", text="unlike the rest")
    await files.restore("s", path="d/e/f")
    back = await files.fs.stat("d/e/f")
    assert back.mtime_ns > was.mtime_ns
    assert replace(back, mtime_ns=was.mtime_ns) == was
    assert await changed(files, "s") == ["removed d/e/other", "added later"]
    await files.restore("s", path="later")
    assert not await files.fs.exists("later")


async def test_what_moved_out_of_a_path_comes_back_as_a_copy(files):
    await write(files, "d/f")
    await files.fs.rename("d", "e")
    await files.restore(1, path="d")
    await write(files, "d/f", text="changed")
    assert await files.fs.read_text("e/f") == "text"


async def test_a_hard_link_to_the_outside_is_kept_unless_that_would_change_it(files):
    await write(files, "a")
    await hard_link(files, "a", "b")
    await files.fs.remove("a")
    await files.restore(2, path="a")
    assert (await files.fs.stat("a")).id == (await files.fs.stat("b")).id
    await write(files, "b", text="newer")
    await files.restore(2, path="a")
    assert [await files.fs.read_text(name) for name in "ab"] == ["text", "newer"]


@pytest.mark.parametrize(
    ("path", "code"), [("nothing", errno.ENOENT), ("d/f", errno.ENOTDIR), ("/etc", errno.EACCES)]
)
async def test_a_path_that_cannot_be_restored_changes_nothing(files, path, code):
    await write(files, "d/f")
    await files.fs.rename("d", "e")
    await files.fs.symlink("e", "d")
    with pytest.raises(OSError) as raised:
        await files.restore(1, path=path)
    assert (raised.value.errno, raised.value.filename, await files.revision()) == (code, path, 3)


async def test_a_restore_keeps_to_the_quota(tmp_path):
    async with Workspace(tmp_path / "ws.db", backends=[]) as ws:
        await write(ws, "a", text="x" * 100)
        await ws.fs.remove("a")
    async with Workspace(tmp_path / "ws.db", backends=[], max_bytes=10) as ws:
        with pytest.raises(OSError, match="quota"):
            await ws.restore(1)
        assert await ws.revision() == 2


async def test_a_directory_that_was_merged_away_comes_back_under_a_new_id(files):
    await write(files, "d/f", "e/g")
    loser, winner = [(await files.fs.stat(name)).id for name in "de"]

    def merge(edit):
        operations.remove(edit, "d", True, False)
        edit.aliases[loser] = winner

    await internals.store(files).edit(merge, Cause("write", "merge"))
    await files.restore(2)
    assert await changed(files, 2) == []
    assert (await files.fs.stat("d")).id not in (loser, winner)


async def test_the_log_groups_revisions_into_steps_and_pages(files):
    command, background = Cause("command", "make", "id1"), Cause("background", "between")
    causes = [command, command, Cause("write", "mkdir x"), command, background, background]
    for number, cause in enumerate(causes):
        await internals.store(files).edit(
            lambda e, n=number: operations.mkdir(e, str(n), 0, 0), cause
        )
    await internals.store(files).write(lambda db: record_exit(db, "id1", 0, 2))
    await files.restore(1)
    steps = await files.log()
    assert [(s.revision_before, s.revision, s.kind, s.summary, s.exit_code) for s in steps] == [
        (6, 7, "restore", "restore 1", None),
        (4, 6, "background", "between", None),
        (0, 4, "command", "make", 2),
        (2, 3, "write", "mkdir x", None),
        (None, 0, "create", "new workspace", None),
    ]
    paged = await files.log(limit=1)
    while page := await files.log(limit=1, before=paged[-1].revision):
        paged += page
    assert paged == steps
    with pytest.raises(ValueError, match="limit"):
        await files.log(limit=-1)


async def test_work_does_not_grow_with_the_tree(files):
    async def instructions():
        """How many instructions SQLite runs for one round of everything."""
        ticks = []
        store = internals.store(files)
        for run in (store.read, store.write):
            await run(lambda db: db.connection.set_progress_handler(lambda: ticks.append(1), 1))
        await files.snapshot("s", replace=True)
        await write(files, "tree/f", text="changed")
        await files.restore("s", path="tree")
        await files.fs.rename("tree", "moved")
        await files.diff("s")
        await files.restore("s")
        for run in (store.read, store.write):
            await run(lambda db: db.connection.set_progress_handler(None, 1))
        return len(ticks)

    await write(files, "tree/f")
    small = await instructions()
    await internals.store(files).edit(
        lambda edit: [operations.write(edit, f"tree/{n}", b"", None) for n in range(3000)],
        Cause("write", "fill"),
    )
    assert await instructions() < 2 * small


@pytest.mark.parametrize("root", [".", "/workspace/"])
async def test_the_root_as_a_path_means_everything(ws, root):
    await ws.fs.write_text("d/f", "text")
    assert await ws.diff(0, path=root) == await ws.diff(0) != []
    assert await ws.log(path=root) == await ws.log()
