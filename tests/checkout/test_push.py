"""Pushing files: the merge of a pull, the other way."""

import os

import pytest

from computer_host._pull import scan
from tests.history.scripts import change, listing, local_listing, step


@pytest.fixture
def local(tmp_path, monkeypatch):
    monkeypatch.setattr(scan, "_TICK_NS", 0)  # So that a second push relies on the first's scan.
    (tmp_path / "local").mkdir()
    return tmp_path / "local"


# What was put; the local change; the workspace's change; both sides after a push and a pull.
MERGES = [
    ("a=1; b=1; c=1", "a=2; rm b; d/e=3; mkdir f", "c=2; g=1", "a=2 c=2 d/e=3 f/ g=1"),
    ("f=abcde", "f=Abcde", "f:=abcdE", "f=AbcdE"),
    ("f=abcde", "mv f g", "f=abcdE", "g=abcdE"),
    ("f=abcde", "f=Abcde", "mv f g", "g=Abcde"),
    ("d/f=abcde; d/s/g=2", "d/f=Abcde", "mv d e", "e/f=Abcde e/s/g=2"),
    ("d/f=1", "rm d", "d/theirs=2", "d/theirs=2"),
    ("d/f=1", "d/g=2", "rm d", "d/g=2"),
    ("f=1", "chmod 755 f", "f=2", "f=2*"),
    ("f=1", "rm f; f/g=2", "", "f/g=2"),
    ("d/f=1", "rm d; d=2", "", "d=2"),
    ("a/f=1; b/f=2", "mv a t; mv b a; mv t b", "", "a/f=2 b/f=1"),
    ("d/f=1; ln -s d l", "rm l; l/f=2", "", "d/f=1 l/f=2"),
    ("f=1; ln -s f l", "rm l; ln -s g l", "", "f=1 l->g"),
    ("f=1; g=1", "f=2; new=3; rm g", "f=2; new=3; rm g", "f=2 new=3"),
]


@pytest.mark.parametrize(("base", "ours", "theirs", "result"), MERGES, ids=repr)
async def test_changes_merge_and_the_two_then_agree(files, local, base, ours, theirs, result):
    change(local, base)
    await files.fs.upload(local, ".")
    assert (await files.fs.push()).revision is None
    change(local, ours)
    revision = await step(files, theirs)
    preview = await files.fs.push(dry_run=True)
    assert await files.revision() == revision
    pushed = await files.fs.push()
    assert (await listing(files), pushed.changes, pushed.conflicts) == (result, preview.changes, ())
    assert (await files.fs.push()).revision is None
    await files.gc(keep=0)
    assert not (await files.fs.pull()).conflicts
    assert (local_listing(local), (await files.fs.push()).revision) == (result, None)


@pytest.mark.parametrize(("keep", "result"), [("local", "f=YbCdE g=2"), ("workspace", "f=XbCdE")])
async def test_an_overlap_changes_nothing_until_a_side_is_chosen(files, local, keep, result):
    change(local, "f=abcde; g=1")
    await files.fs.upload(local, ".")
    revision = await step(files, "f=XbcdE; rm g")
    change(local, "f=YbCde; g=2")
    stopped = await files.fs.push()
    assert ([each.path[-1] for each in stopped.conflicts], stopped.changes) == (["f", "g"], ())
    assert await files.revision() == revision
    await files.fs.push(keep=keep)
    await files.fs.pull()
    assert await listing(files) == local_listing(local) == result


async def test_it_removes_only_what_the_folder_once_had(files, local, tmp_path):
    await step(files, "before=1; d/before=1")
    change(local, "d/f=1; old/f=1")
    await files.fs.upload(local, ".")
    await step(files, "node_modules/x=1; old/__pycache__/f=1; ln -s /etc out; workspace.db=1")
    await files.fs.pull()
    change(local, "rm old")
    assert [each.path for each in (await files.fs.push()).changes] == ["/workspace/old/f"]
    assert (await files.fs.pull()).changes == (await files.fs.push()).changes == ()
    await files.fs.download(".", tmp_path / "part", ignore="d/")
    assert (await files.fs.push(tmp_path / "part")).changes == ()


async def test_an_edit_that_keeps_size_and_time_is_seen_and_so_is_a_new_rule(files, local):
    change(local, "d/f=1; d/x.log=1")
    (local / ".gitignore").write_text("*.log\n")
    await files.fs.upload(local, ".", gitignore=True)
    for text in "23":
        before = (local / "d/f").stat()
        change(local, f"d/f={text}")
        os.utime(local / "d/f", ns=(0, before.st_mtime_ns))
        await files.fs.push()
        assert await listing(files) == f".gitignore=*.log d/f={text}"
    (local / ".gitignore").unlink()
    await files.fs.push()
    assert await listing(files) == "d/f=3 d/x.log=1"


async def test_a_write_in_the_middle_of_a_push_is_merged(files, local):
    change(local, "f=abcde")
    await files.fs.upload(local, ".")
    change(local, "f=Abcde")

    async def interrupt(progress):
        await step(files, "f=abcdE")

    await files.fs.push(progress=interrupt)
    await files.fs.pull()
    assert await listing(files) == local_listing(local) == "f=AbcdE"


async def test_a_database_goes_whole_or_is_a_conflict(files, local):
    change(local, "app.db=1; app.db-wal=1")
    await files.fs.upload(local, ".")
    await step(files, "app.db-wal=2")
    change(local, "app.db=3")
    assert [each.path for each in (await files.fs.push()).conflicts] == ["/workspace/app.db"]
    await files.fs.push(keep="local")
    await files.fs.pull()
    assert await listing(files) == local_listing(local) == "app.db=3 app.db-wal=1"
