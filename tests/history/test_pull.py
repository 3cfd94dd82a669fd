"""Pulling the workspace's changes into a local folder."""

import contextlib
import fcntl
import os
import random
import shutil

import pytest

from computer_host import Workspace, blocking
from tests.history.scripts import change, listing, local_listing, random_script, step
from tests.killing import killed_after


@pytest.fixture
def local(tmp_path):
    (tmp_path / "local").mkdir()
    return tmp_path / "local"


async def diverge(files, local, base, theirs, ours=""):
    change(local, base)
    await files.fs.upload(local, ".")
    await step(files, theirs)
    change(local, ours)


def named(results):
    return " ".join(each.path.removeprefix("/workspace/") for each in results)


# What was put; the workspace's change; the local change; the folder after a pull.
MERGES = [
    ("a=1; b=1; c=1", "a=2; rm b; d/e=3; mkdir f", "c=2; g=1", "a=2 c=2 d/e=3 f/ g=1"),
    ("f=abcde", "f:=Abcde", "f=abcdE", "f=AbcdE"),
    ("f=abcde", "mv f g", "f=abcdE", "g=abcdE"),
    ("f=abcde", "mv f g; g:=Abcde", "f=abcdE", "g=AbcdE"),
    ("f=abcde", "f=Abcde", "mkdir d; mv f d/g; d/g=abcdE", "d/g=AbcdE"),
    ("f=abcde", "mv f g; g=Abcde", "mv f g", "g=Abcde"),
    ("f=abcde", "mv f f.bak; f=Abcde", "f=abcdE", "f=AbcdE f.bak=abcde"),
    ("d/f=1; d/s/g=2", "mv d e", "d/f=11", "e/f=11 e/s/g=2"),
    ("d/f=1", "rm d", "d/mine=2", "d/mine=2"),
    ("d/f=1", "d/g=2", "rm d", "d/g=2"),
    ("a=1; b=2", "mv a t; mv b a; mv t b", "a=11", "a=2 b=11"),
    ("f=1", "chmod 755 f", "f=2", "f=2*"),
    ("f=1", "f=2", "chmod 755 f", "f=2*"),
    ("f=1", "rm f; f/g=2", "", "f/g=2"),
    ("d/f=1", "rm d; d=2", "", "d=2"),
    ("f=1; ln -s f l", "rm l; ln -s g l; mv f g; ln -s g f", "", "f->g g=1 l->g"),
    ("d/f=1; ln -s d l", "rm l; l/f=2", "", "d/f=1 l/f=2"),
    ("a=1; ln a b", "a:=2", "", "a=2 b=1"),
    ("f=1; g=1", "f=2; new=3; rm g", "f=2; new=3; rm g", "f=2 new=3"),
    ("f=1", "mv f F", "", "F=1"),
    ("f=1", "node_modules/x=1; v/pyvenv.cfg=1; v/x=1; .git/hooks/h=1", "", "f=1"),
    ("node_modules/x=1", "mv node_modules/x x", "", "node_modules/x=1 x=1"),
]


@pytest.mark.parametrize(("base", "theirs", "ours", "result"), MERGES, ids=repr)
async def test_changes_merge_and_a_second_pull_does_nothing(
    files, local, base, theirs, ours, result
):
    await diverge(files, local, base, theirs, ours)
    before = local_listing(local)
    preview = await files.fs.pull(".", dry_run=True)
    assert local_listing(local) == before
    pulled = await files.fs.pull(".")
    assert (local_listing(local), pulled.conflicts) == (result, ())
    assert preview.changes == pulled.changes
    assert bool(pulled.changes) == (before != result)
    assert (await files.fs.pull(".", local)).changes == ()
    assert local_listing(local) == result


# The same three; the conflicts; the folder if the local side is kept, and if the workspace's is.
OVERLAPS = [
    ("f=abcde", "f=XbcdE", "f=YbCde", "f", "f=YbCdE", "f=XbCdE"),
    ("f=a\0c", "f=A\0c", "f=a\0C", "f", "f=a\0C", "f=A\0c"),
    ("f=a\0c", "mv f g; g=A\0c", "f=a\0C", "f", "f=a\0C", "g=A\0c"),
    ("f=1", "rm f", "f=2", "f", "f=2", ""),
    ("d/f=1", "d/f=2", "rm d", "d/f", "", "d/f=2"),
    ("a=1", "f=1", "f=2", "f", "a=1 f=2", "a=1 f=1"),
    ("a=1", "mv a b", "b=2", "a", "a=1 b=2", "b=1"),
    ("a=1", "mv a b", "mv a c", "c", "c=1", "b=1"),
    ("a=1", "f=1", "ln -s a f", "f", "a=1 f->a", "a=1 f=1"),
]


@pytest.mark.parametrize("keep", ["local", "workspace"])
@pytest.mark.parametrize("case", OVERLAPS, ids=repr)
async def test_an_overlap_changes_nothing_until_a_side_is_chosen(files, local, case, keep):
    base, theirs, ours, conflicts, *results = case
    await diverge(files, local, base, f"{theirs}; z=9", ours)
    before = local_listing(local)
    stopped = await files.fs.pull(".")
    assert (named(stopped.conflicts), stopped.changes) == (conflicts, ())
    assert local_listing(local) == before
    assert (await files.fs.pull(".", keep=keep)).conflicts == ()
    assert local_listing(local) == f"{results[keep == 'workspace']} z=9".strip()
    again = await files.fs.pull(".")
    assert again.changes == again.conflicts == ()


async def test_a_dry_run_shows_the_diff_against_the_local_file(files, local):
    await diverge(files, local, "f=abc; old=1", "f=Abc; mv old new", "f=abC")
    preview = await files.fs.pull(".", dry_run=True)
    assert [(each.kind, each.path, each.old_path) for each in preview.changes] == [
        ("modified", "/workspace/f", None),
        ("renamed", "/workspace/new", "/workspace/old"),
    ]
    assert b"--- a/f\n+++ b/f\n@@ -1,3 +1,3 @@\n-a\n+A\n b\n C\n" in preview.patch
    assert b"rename from old\nrename to new\n" in preview.patch


async def test_only_files_whose_content_changes_get_the_present_time(files, local):
    change(local, "edited=1; moved=1; mode=1")
    for each in local.iterdir():
        os.utime(each, (1, 1))
    await diverge(files, local, "", "edited=2; mv moved there; chmod 4755 mode")
    await files.fs.pull(".")
    assert [each.name for each in local.iterdir() if each.stat().st_mtime > 1] == ["edited"]
    assert (local / "mode").stat().st_mode & 0o7777 == 0o755


async def test_nothing_is_written_into_git_or_through_a_link(files, local, tmp_path):
    change(tmp_path, "outside/f=1")
    base = ".git/HEAD=1; sub/.git=1; data/HEAD=1; data/objects/x=1; mkdir data/refs; d/f=1"
    spellings = [".GIT", ".git.", "GIT~1", ".g\u200cit", "x/.Git", ".git::$INDEX_ALLOCATION"]
    theirs = ".git/HEAD=2; .git/hooks/h=1; sub/.git=2; new/.git=1; data/config=1; ln -s .git g; "
    await diverge(files, local, base, theirs + "; ".join(f"{each}/h=1" for each in spellings))
    before = local_listing(local)
    pulled = await files.fs.pull(".", generated=True, keep="workspace", allow_outside_links=True)
    assert local_listing(local).replace(" new/", "").replace(" x/", "") == before
    assert {"data/config", "g", ".GIT/h"} < set(named(pulled.skipped).split())
    with pytest.raises(PermissionError, match=r"never writes into \.git"):
        await files.fs.pull("d", local / ".git" / "hooks")

    await step(files, "d/f=2; d/new=1; ln -s ../outside up")
    change(local, "rm d; ln -s ../outside d")
    for keep in None, "workspace":
        assert named((await files.fs.pull(".", keep=keep)).conflicts) == "d/f d/new"
    change(local, "rm d")
    assert named((await files.fs.pull(".", keep="workspace")).skipped) == "up"
    await files.fs.pull(".", allow_outside_links=True)
    assert local_listing(tmp_path / "outside") == "f=1"
    assert local_listing(local / "d") == "f=2 new=1"
    assert (local / "up").is_symlink()


async def test_the_workspace_file_inside_the_folder_is_left_alone(local):
    async with Workspace(local / "ws.db", backends=[]) as ws:
        await diverge(ws, local, "f=1", "ws.db=1; f=2")
        assert named((await ws.fs.pull(".", keep="workspace")).skipped) == "ws.db"
        assert await ws.check() == []
    assert (local / "f").read_text() == "2\n"


async def test_generated_files_are_counted_and_can_be_had_later(files, local):
    (local / ".gitignore").write_text("out/\n*.log\n")
    await diverge(files, local, "f=1", "out/a=1; x.log=1; y.log=1")
    left_out = []
    assert (await files.fs.pull(".", on_generated=left_out.append)).changes == ()
    assert set(left_out) == {"/workspace/out/", "/workspace/x.log", "/workspace/y.log"}
    await files.fs.write_text(".gitignore", "out/\ny.log\n")
    assert named((await files.fs.pull(".")).changes) == ".gitignore x.log"
    await files.gc(keep=0)
    assert named((await files.fs.pull(".", generated=True)).changes) == "out out/a y.log"


async def test_it_works_after_collection_and_adds_no_snapshot(files, local):
    await diverge(files, local, "f=abcde; gone=1", "f=Abcde; rm gone", "f=abcdE")
    await step(files, "new=1")
    assert (await files.gc(keep=0)).revisions > 0
    assert await files.snapshots() == []
    await files.fs.pull(".")
    assert local_listing(local) == "f=AbcdE new=1"


async def test_a_checkout_does_not_keep_history_for_ever(files, local):
    async def kept():
        await files.gc(keep=0)
        return len(await files.log())

    change(local, "f=1")
    for name in "abc":
        await files.fs.upload(local, name)
    await step(files, "rm a; other=1")
    assert await kept() == 1
    await step(files, "b/f=2")
    assert await kept() == 2
    await files.fs.forget("b")
    assert await kept() == 1
    with pytest.raises(ValueError, match="was not copied"):
        await files.fs.pull("b")


async def test_a_second_put_keeps_what_is_yet_to_be_pulled(files, local):
    await diverge(files, local, "f=1; g=1; dropped=1", "new=1; g=2", "f=2; rm dropped")
    await files.fs.upload(local / "f", "f")
    change(local, "f=3; more=1")
    assert (await files.fs.pull(".", dry_run=True)).conflicts == ()
    await files.fs.upload(local, ".")  # It replaces g, as a put always has.
    change(local, "f=4; rm more")
    await files.gc(keep=0)
    assert named((await files.fs.pull(".")).changes) == "new"
    assert local_listing(local) == "f=4 g=1 new=1"


async def test_a_write_in_the_middle_of_a_put_is_pulled(files, local, monkeypatch):
    monkeypatch.setattr("computer_host._transfer.upload._BATCH_FILES", 2)
    change(local, "a=1; b=1; c=1; d=1; e=1")

    async def interrupt(progress):
        if not await files.fs.exists("p/new"):
            await step(files, "p/new=1")

    await files.fs.upload(local, "p", progress=interrupt)
    change(local, "a=2; b=2; c=2; d=2; e=2")
    pulled = await files.fs.pull("p")
    assert (named(pulled.changes), pulled.conflicts) == ("p/new", ())


async def test_a_get_puts_the_two_in_step(files, tmp_path):
    await step(files, "p/f=1; p/gone=1")
    await files.fs.download("p", copy := tmp_path / "copy")
    await step(files, "p/f=2; rm p/gone")
    await files.fs.download("p", copy)
    change(copy, "f=3")
    assert named((await files.fs.pull("p")).changes) == "p/gone"
    assert local_listing(copy) == "f=3"


@pytest.mark.parametrize("to_another_disk", [False, True])
async def test_either_side_may_move(files, local, tmp_path, to_another_disk):
    change(local, "f=abcde; gone=1")
    await files.fs.upload(local, "p")
    await step(files, "p/f=Abcde; rm p/gone; mv p q")
    change(local, "f=abcdE")
    if to_another_disk:
        shutil.copytree(local, tmp_path / "moved")
        shutil.rmtree(local)
    else:
        local.rename(tmp_path / "moved")
    with pytest.raises(ValueError, match="which is gone"):
        await files.fs.pull("q")
    change(tmp_path, "unrelated/x=1")
    with pytest.raises(ValueError, match="never been in step"):
        await files.fs.pull("q", tmp_path / "unrelated")
    await files.fs.pull("q", tmp_path / "moved")
    await step(files, "rm q; q/f=Abcde; q/new=1")
    await files.fs.pull("q")
    assert local_listing(tmp_path / "moved") == "f=AbcdE new=1"


async def test_folders_that_were_never_in_step(files, local, tmp_path):
    await step(files, "p/f=1; p/g=1; p/.git/HEAD=1")
    await files.fs.pull("p", tmp_path / "new", dry_run=True)
    assert not (tmp_path / "new").exists()
    await files.fs.pull("p", tmp_path / "new")
    assert local_listing(tmp_path / "new") == "f=1 g=1"
    change(local, "f=2; mine=1")
    await files.fs.pull("p", local, keep="local")
    assert local_listing(local) == "f=2 g=1 mine=1"
    with pytest.raises(ValueError, match="name the one"):
        await files.fs.pull("p")
    with pytest.raises(NotADirectoryError):
        await files.fs.pull("p/f", local)
    with pytest.raises(ValueError, match="keep must be"):
        await files.fs.pull("p", local, keep="both")


async def test_two_pulls_do_not_write_at_once(files, local):
    await diverge(files, local, "f=1", "f=2")
    descriptor = os.open(local, os.O_RDONLY)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    with pytest.raises(OSError, match="Another pull"):
        await files.fs.pull(".")
    os.close(descriptor)
    assert local_listing(local) == "f=1"


BUSY = (
    "a=1; b=2; m=abcde; d/x=4; k=5",
    "mv a t; mv b a; mv t b; m=Abcde; mv d e; d=3; rm k; k/y=6; ln -s m l",
    "a=11; m=abcdE; d/x=44",
)


@pytest.mark.parametrize("meanwhile", ["nothing", "more work", "git clean"])
async def test_it_finishes_after_an_interruption_at_any_point(tmp_path, meanwhile):
    for count in range(0, 100, 1 if meanwhile == "nothing" else 3):
        (local := tmp_path / str(count)).mkdir()
        async with Workspace(tmp_path / f"{count}.db", backends=[]) as ws:
            await diverge(ws, local, *BUSY)
            expected = "a=2 b=11 d=3 e/x=44 k/y=6 l->m m=AbcdE"
            if meanwhile == "git clean":  # Halfway through a swap, one file has no other name.
                change(local, "a=1")
                expected = expected.replace("b=11", "b=1")
            with killed_after(count) as left:
                await ws.fs.pull(".")
            if meanwhile == "more work":
                await step(ws, "m=Xbcde")
                await ws.gc(keep=0)
                (local / "m").write_bytes((local / "m").read_bytes() + b"f\n")
                expected = expected.replace("AbcdE", "XbcdEf")
            elif meanwhile == "git clean":
                shutil.rmtree(local / ".computer-pull", ignore_errors=True)
            pulled = await ws.fs.pull(".")
            assert (local_listing(local), pulled.conflicts) == (expected, ()), count
        if left[0] >= 0:
            break
    assert count > 20


@pytest.mark.parametrize("seed", range(int(os.environ.get("PULL_SEEDS", 4))))
async def test_with_no_local_edits_the_folder_becomes_the_workspace(files, local, seed):
    rng = random.Random(seed)
    await files.fs.upload(local, ".")
    for _ in range(12):
        for _ in range(8):
            with contextlib.suppress(OSError):
                await step(files, random_script(rng))
        if rng.random() < 0.3:
            await files.gc(keep=0)
        assert (await files.fs.pull(".", allow_outside_links=True)).conflicts == ()
        assert local_listing(local) == await listing(files)


def test_the_blocking_twin_pulls(tmp_path, local):
    with blocking.Workspace(tmp_path / "ws.db", backends=[]) as ws:
        ws.fs.upload(local, "p")
        ws.fs.write_text("p/f", "1")
        assert named(ws.fs.pull("p").changes) == "p/f"
