"""Undo, and through it the merge of trees. Steps are tiny scripts of file operations."""

import os
import random
import secrets

import pytest

from computer_host import RevisionError, StoreError, blocking
from tests.history.scripts import listing, random_script, step
from tests.history.trees import looks, tree
from tests.support import eventually, run

# Before; the step to undo; later work; the result; its conflicts.
CASES = [
    ("a=1", "mv a b; b=1x", "c=2", "a=1 c=2", ""),
    ("a=1", "mkdir out", "out/later=2", "a=1 out/later=2", ""),
    ("a=1", "out/mine=2; out/sub/x=3", "out/later=2", "a=1 out/later=2", ""),
    ("f=abcde", "f=Abcde", "f=AbcdE", "f=abcdE", ""),
    ("f=abcde", "f:=Abcde", "f:=AbcdE", "f=abcdE", ""),
    ("f=abcde", "f=Abcde", "mv f g", "g=abcde", ""),
    ("f=abcde", "f=Abcde", "mv f g; g:=AbcdE", "g=abcdE", ""),
    ("f=abcde", "f=Abcde", "mv f g; f=new", "f=new g=abcde", ""),
    ("f=abcde", "f=Abcde", "mv f f.bak; f=AbcdE", "f=abcdE f.bak=Abcde", ""),
    ("f=abcde", "mv f f.bak; f=Abcde", "f=AbcdE", "f=abcdE", ""),
    ("f=abcde", "mv f g", "g=abcdE", "f=abcdE", ""),
    ("f=abcde", "mv f g; g:=Abcde", "g=AbcdE", "f=abcdE", ""),
    ("d/f=abc", "d/f=Abc; d/new=1", "mv d e", "e/f=abc", ""),
    ("d/f=1", "mv d e", "e/later=2", "d/f=1 d/later=2", ""),
    ("d/f=abcde", "d/f=Abcde", "rm d; d/f=AbcdE", "d/f=abcdE", ""),
    ("d/f=1; d/g=2", "rm d/f", "rm d", "d/f=1", ""),
    ("d/f=1", "rm d", "d/g=2", "d/f=1 d/g=2", ""),
    ("a=1; b=2", "mv a t; mv b a; mv t b", "a=22", "a=1 b=22", ""),
    ("a=1; b=2", "mv a b", "b=11", "a=11 b=2", ""),
    ("a/b/f=1", "mv a/b b; mv a b/a", "b/g=2", "a/b/f=1 a/b/g=2", ""),
    ("f=1", "chmod 755 f", "f=2", "f=2", ""),
    ("f=1", "f=2", "chmod 755 f", "f=1*", ""),
    ("f=1", "rm f; f/g=2", "x=3", "f=1 x=3", ""),
    ("f=1", "rm f; ln -s x f", "x=3", "f=1 x=3", ""),
    ("a=1; ln a b", "rm b", "a=2", "a=2 b=2", ""),
    ("a=abc; ln a b", "a=Abc", "b=AbC", "a=abC b=abC", ""),
    ("a=1", "a=2", "a=1", "a=1", ""),
    ("a=1", "b=2", "rm b", "a=1", ""),
    ("f=abc; g=1", "f=aXc; g=2", "f=aYc", "f=aYc g=1", "content f"),
    ("f=a\0cde", "f=A\0cde", "f=A\0cdE", "f=A\0cdE", "content f"),
    ("a=1", "f=1", "f=2", "a=1 f=2", "removal f"),
    ("a=1", "d/f=1", "mv d/f g", "a=1 g=1", "removal g"),
    ("f=1", "f=2", "rm f", "", "content f"),
    ("f=1", "rm f", "f=2", "f=2", "name f"),
    ("f=1", "rm f; mkdir f", "f/later=2", "f/later=2", "name f"),
    ("a=1", "mv a b", "a=2", "a=2 b=1", "move b"),
    ("a=1", "mv a b", "mv b c", "c=1", "move c"),
    ("a/x=1; b/y=2", "mv a/x x; mv b a/b; mv a/b c", "mkdir z", "a/x=1 b/y=2 z/", ""),
    ("p/c/f=1", "mv p/c c", "mv p c/p", "c/f=1 c/p/", "move c"),
    ("__pycache__/f=1", "__pycache__/f=2", "__pycache__/f=3", "__pycache__/f=3", ""),
]


@pytest.mark.parametrize(("before", "undone", "later", "result", "conflicts"), CASES, ids=repr)
async def test_undo_keeps_later_work(files, before, undone, later, result, conflicts):
    await step(files, before)
    revision = await step(files, undone)
    await step(files, later)
    done = await files.undo(revision)
    assert await listing(files) == result
    found = [f"{each.kind} {each.path.removeprefix('/workspace/')}" for each in done.conflicts]
    assert ", ".join(found) == conflicts
    assert list(done.conflicts) == await files.conflicts()


@pytest.mark.parametrize(
    ("before", "undone", "later", "result"),
    [
        ("f=abc", "f=aXc", "f=aYc", "f=abc"),
        ("a=1", "f=1", "f=2", "a=1"),
        ("d/f=1", "d/f=2", "rm d", "d/f=1"),
        ("a=1", "mv a b", "mv b c", "a=1"),
    ],
)
async def test_a_conflict_can_be_settled_for_the_undo(files, before, undone, later, result):
    for script in before, undone, later:
        await step(files, script)
    (conflict,) = (await files.undo(2)).conflicts
    await files.resolve(conflict, "other")
    assert await listing(files) == result


@pytest.mark.parametrize("seed", range(int(os.environ.get("UNDO_SEEDS", 6))))
async def test_random_steps_undo_exactly_and_any_order_leaves_a_sound_tree(files, seed):
    rng = random.Random(seed)
    for _ in range(12):
        before, key, made = await tree(files), secrets.token_hex(4), 0
        while made < 4:
            try:
                await step(files, random_script(rng), key)
                made += 1
            except OSError:
                pass
        after = await tree(files)
        for expected in (before, after) if looks(before) != looks(after) else ():
            assert not (await files.undo()).conflicts
            assert looks(await tree(files)) == looks(expected)
        await files.undo(rng.randint(1, await files.revision()))


async def test_undo_is_a_step_and_gives_files_the_present_time(files):
    await step(files, "f=1; g=1")
    await step(files, "f=2; rm g")
    later = (await files.fs.stat("f")).mtime_ns
    (latest,) = await files.log(limit=1)
    done = await files.undo(latest)
    assert (done.step, done.revision_before, done.revision) == (latest, 2, 3)
    assert min([(await files.fs.stat(name)).mtime_ns for name in "fg"]) > later
    assert [(s.kind, s.summary) for s in await files.log(limit=1)] == [
        ("undo", "undo 2: f=2; rm g")
    ]
    assert (await files.undo(2)).revision == 3
    await files.undo()
    assert await listing(files) == "f=2"


async def test_a_step_lists_and_undoes_only_its_own_changes(files):
    await step(files, "shared=abcde; old=1")
    await step(files, "tmp/a=1; scratch=1; shared=Abcde; rm old", "long")
    await step(files, "theirs=1; shared=AbCde")
    await step(files, "mv tmp out; rm scratch; shared=AbCdE; old=2", "long")
    long = await files.step(2)
    assert [(each.kind, each.path[11:]) for each in await files.diff(long)] == [
        ("modified", "old"),
        ("added", "out"),
        ("added", "out/a"),
        ("modified", "shared"),
    ]
    patch = await files.patch(long, path="shared")
    assert (b"+A\n" in patch, b"+C\n" in patch, b"+E\n" in patch) == (True, False, True)
    await files.undo(long)
    assert await listing(files) == "old=1 shared=abCde theirs=1"


async def test_what_cannot_be_undone_is_refused(files):
    with pytest.raises(StoreError, match="nothing to undo"):
        await files.undo()
    await step(files, "f=1")
    with pytest.raises(RevisionError, match="no revision 9"):
        await files.undo(9)
    await files.gc(keep=0)
    with pytest.raises(RevisionError, match="was collected"):
        await files.undo()
    assert await listing(files) == "f=1"


def test_the_blocking_twin_undoes(tmp_path):
    with blocking.Workspace(tmp_path / "ws.db", backends=[]) as ws:
        ws.fs.write_text("f", "1")
        assert ws.undo().conflicts == ()
        assert not ws.fs.exists("f")


async def test_undo_under_a_running_command(ws):
    await run(ws, "printf 'a\\nb\\nc\\n' > f; mkdir d; echo 1 > d/gone")
    await run(ws, "sed -i s/a/A/ f; mv f g; rm -r d")
    wrong = await ws.step()
    process = await ws.spawn("sed -i s/c/C/ g; touch ready; read; cat f d/gone; ls")
    await eventually(lambda: ws.fs.exists("ready"))
    assert (await ws.undo(wrong)).conflicts == ()
    await ws.sync()
    await process.write("\n")
    assert (await process.wait()).stdout.split() == ["a", "b", "C", "1", "d", "f", "ready"]


GIT = "git -c user.name=n -c user.email=n@example.com"
COMMIT = f"git add . && {GIT} commit -qm"


@pytest.mark.parametrize("mount", ["fuse"])
async def test_a_repository_stays_sound_whatever_is_undone(ws):
    async def subjects():
        return (await run(ws, "git fsck --strict >&2 && git log --format=%s")).split()

    await run(ws, f"git init -q && echo 1 > a && {COMMIT} one")
    await run(ws, f"echo 2 > b && {COMMIT} two")
    two = await ws.step()
    await run(ws, "touch -d yesterday a && git status && git config user.name later")
    assert (await ws.undo(two)).conflicts == ()
    assert await subjects() == ["one"]
    assert await run(ws, "git status --short; git config user.name") == "later\n"

    await run(ws, f"echo 3 > c && {COMMIT} three")
    three = await ws.step()
    await run(ws, f"echo 4 > d && {COMMIT} four && git gc -q")
    (conflict,) = (await ws.undo(three)).conflicts
    assert (conflict.kind, conflict.path) == ("repository", "/workspace/.git")
    assert await subjects() == ["four", "three", "one"]
    assert await run(ws, "git status --short") == " D c\n"
    await ws.resolve(conflict, "other")
    assert await subjects() == ["one"]
    await ws.undo()
    assert await subjects() == ["four", "three", "one"]

    # Objects that were pruned since come back with the branch that needs them.
    await run(ws, f"git checkout -qb side && echo 5 > e && {COMMIT} five && git checkout -q -")
    await run(ws, "git branch -qD side && git reflog expire --expire=now --all")
    deletion = await ws.step()
    await run(ws, "git prune")
    assert (await ws.undo(deletion)).conflicts == ()
    assert await run(ws, "git fsck --strict >&2 && git show side:e") == "5\n"
    for each in (await ws.log())[:-1]:
        await ws.undo(each)
        await run(ws, "test ! -e .git || git fsck --strict")
