"""A rename with an edit is a rename in diffs, logs and merges, however it came about."""

import os
import random
import subprocess

import pytest

from computer_host import Change
from computer_host._history import path_log
from computer_host._history.stored import StoredContents
from computer_host._merge import likeness
from tests import internals
from tests.history.test_patch import assert_applies


def source(name, **edits):
    return "".join(f"{edits.get(f'line{n}', f'{name} says {n}')}\n" for n in range(40))


async def by_moving(ws, old, new, text):
    await ws.fs.rename(old, new)
    await ws.fs.write_text(new, text)


async def by_copying(ws, old, new, text):
    await ws.fs.write_text(new, text)
    await ws.fs.remove(old)


async def by_removing_first(ws, old, new, text):
    await ws.fs.remove(old)
    await ws.fs.write_text(new, text)


async def by_saving(ws, old, new, text):
    await ws.fs.rename(old, new)
    await ws.fs.write_text("swap", text)
    await ws.fs.rename("swap", new)


ways = pytest.mark.parametrize("rename", [by_moving, by_copying, by_removing_first, by_saving])


async def revisions_of(ws, path, **options):
    return [step.revision for step in await ws.log(path=path, **options)]


async def renamed(ws, since):
    found = (each for each in await ws.diff(since) if each.kind == "renamed")
    return {each.old_path[11:]: each.path[11:] for each in found}


@ways
async def test_a_diff_shows_a_rename_and_only_the_edit(files, rename):
    await files.fs.write_text("old.py", source("a"))
    await rename(files, "old.py", "new.py", source("a", line3="edited"))
    assert await files.diff(1) == [
        Change("/workspace/new.py", "renamed", "/workspace/old.py"),
        Change("/workspace/new.py", "modified"),
    ]
    patch = await assert_applies(files, 1)
    assert b"rename from old.py\n" in patch and patch.count(b"a says") == 7
    await assert_applies(files, await files.revision(), 1)
    for path in "old.py", "new.py":
        assert await files.patch(1, path=path, brief=True) == patch


@ways
async def test_a_log_is_whole_from_any_of_a_files_names(files, rename):
    await files.fs.write_text("first", source("a"))
    await files.fs.write_text("other", source("b"))
    await files.fs.write_text("dir/other", "")
    await rename(files, "first", "second", source("a", line3="x"))
    await files.fs.write_text("other", source("b", line1="x"))
    await rename(files, "second", "dir/third", source("a", line3="x", line9="y"))
    await files.fs.rename("dir", "lib")
    await files.fs.write_text("lib/third", source("a", line3="x", line9="z"))
    log = await files.log()
    unrelated = ("other", "write /workspace/swap", "write swap")
    own = [step.revision for step in log[:-1] if not step.summary.endswith(unrelated)]
    assert len(own) < len(log) - 2
    for name in "first", "second", "dir/third", "lib/third":
        assert await revisions_of(files, name) == own, name
        assert await revisions_of(files, name, limit=2, before=own[1]) == own[2:4], name
    read = internals.store(files).read
    assert (
        await read(lambda db: path_log.path_now(db, b"/workspace/first", 1))
        == b"/workspace/lib/third"
    )
    assert (
        await read(lambda db: path_log.path_at(db, b"/workspace/second", 1)) == b"/workspace/first"
    )
    await files.fs.remove("lib/third")
    assert await revisions_of(files, "first") == [await files.revision(), *own]


async def test_a_log_keeps_apart_files_that_only_shared_a_name_or_a_look(files):
    await files.fs.write_text("a", source("a"))
    await files.fs.write_text("b", source("b"))
    await files.fs.write_text("copy", source("a"))
    await files.fs.write_text("c", source("c"))
    await files.fs.write_text("d", source("d"))
    await files.fs.rename("a", "b")
    await files.fs.remove("c")
    assert await revisions_of(files, "a") == [6, 1]
    assert await revisions_of(files, "copy") == [3]
    assert await revisions_of(files, "c") == [7, 4]


@pytest.mark.parametrize(
    "command",
    [
        "mv old new; sed -i 's/says 3$/edited/' new",
        "sed 's/says 3$/edited/' old > tmp; sleep 0.6; mv tmp new; sleep 0.6; rm old",
    ],
)
async def test_one_command_renames_and_edits(ws, command):
    await ws.fs.write_text("old", source("a"))
    first = await ws.revision()
    await ws.exec(command)
    step = await ws.step()
    assert [each.kind for each in await ws.diff(step)] == ["renamed", "modified"]
    assert await revisions_of(ws, "old") == await revisions_of(ws, "new") == [step.revision, first]


@ways
@pytest.mark.parametrize("we_rename", [False, True])
async def test_a_merge_carries_an_edit_across_a_rename(files, rename, we_rename):
    await files.fs.write_text("old", source("a"))
    async with await files.branch("side") as side:
        mover, editor = (files, side) if we_rename else (side, files)
        await rename(mover, "old", "new", source("a", line3="x"))
        await editor.fs.write_text("old", source("a", line30="y"))
    assert not (await files.merge("side")).conflicts
    assert await files.fs.listdir() == ["new"]
    assert await files.fs.read_text("new") == source("a", line3="x", line30="y")


@ways
@pytest.mark.parametrize("ours", ["new", "elsewhere", None])
async def test_a_merge_of_two_renames_or_of_a_rename_and_a_removal(files, rename, ours):
    await files.fs.write_text("old", source("a"))
    async with await files.branch("side") as side:
        await rename(side, "old", "new", source("a", line3="x"))
    if ours:
        await by_copying(files, "old", ours, source("a", line30="y"))
    else:
        await files.fs.remove("old")
    kinds = [each.kind for each in (await files.merge("side")).conflicts]
    assert kinds == {"new": [], "elsewhere": ["move"], None: ["content"]}[ours]
    if ours:
        assert await files.fs.listdir() == [ours]
        assert await files.fs.read_text(ours) == source("a", line3="x", line30="y")


async def test_a_generated_copy_is_not_a_files_new_name(files):
    await files.fs.write_text(".gitignore", "build/\n")
    await files.fs.write_text("a.py", source("a"))
    await files.fs.write_text("b.py", source("b"))
    async with await files.branch("side") as side:
        for name in "ab":
            await side.fs.write_text(f"build/{name}.py", source(name))
        await by_copying(side, "a.py", "new.py", source("a", line3="x"))
        await side.fs.remove("b.py")
        assert await renamed(side, 3) == {"a.py": "new.py"}
    for name in "ab":
        await files.fs.write_text(f"{name}.py", source(name, line30="y"))
    (conflict,) = (await files.merge("side")).conflicts
    assert (conflict.path, conflict.kind) == ("/workspace/b.py", "removal")
    assert await files.fs.read_text("new.py") == source("a", line3="x", line30="y")


@pytest.mark.parametrize("seed", range(int(os.environ.get("RENAME_SEEDS", 5))))
async def test_files_are_paired_as_git_pairs_them(files, tmp_path, seed):
    chance, folder = random.Random(seed), tmp_path / "git"
    folder.mkdir()

    def git(*arguments):
        env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
        return subprocess.check_output(["git", *arguments], cwd=folder, env=env, text=True)

    def line():
        return chance.choice(
            ["}\n", "\n", *[f"{chance.getrandbits(chance.randint(20, 99))}\n"] * 6]
        )

    git("init", "-q")
    header = [line() for _ in range(4)]
    old = {f"old{n}": header + [line() for _ in range(chance.randint(9, 60))] for n in range(25)}
    new = {}
    for number, lines in enumerate(chance.choices(list(old.values()), k=25)):
        rate = chance.random() * 0.7
        new[f"new{number}"] = [line() if chance.random() < rate else it for it in lines]
    trees = []
    for state, gone in (old, ()), (new, old):
        since = await files.revision()
        for name in gone:
            (folder / name).unlink()
            await files.fs.remove(name)
        for name, lines in state.items():
            (folder / name).write_text("".join(lines))
            await files.fs.write_text(name, "".join(lines))
        git("add", "--all")
        trees.append(git("write-tree").strip())
    rows = git("diff", "-M", "--name-status", "--diff-filter=R", *trees).splitlines()
    assert len(rows) > 3
    assert await renamed(files, since) == dict(row.split("\t")[1:] for row in rows)


async def test_past_the_limits_equal_files_and_namesakes_are_still_paired(files, monkeypatch):
    for n in range(30):
        await files.fs.write_text(f"old/{n}", source(n))
    since = await files.revision()
    await files.fs.remove("old", recursive=True)
    for n in range(30):
        edits = {"line3": "x"} if n > 9 else {}
        await files.fs.write_text(f"new/{n}" if n > 26 else f"new/as{n}", source(n, **edits))
    assert len(await renamed(files, since)) == 30
    read, text = [], StoredContents.text
    monkeypatch.setattr(StoredContents, "text", lambda *args: read.append(1) or text(*args))
    monkeypatch.setattr(likeness, "MOST_FILES", 3)
    assert set(await renamed(files, since)) == {f"old/{n}" for n in (*range(10), 27, 28, 29)}
    assert len(read) == 6


async def test_following_a_rename_costs_the_same_in_a_large_tree(files):
    async def instructions(name):
        """How many instructions SQLite runs to merge, compare and log a renamed file."""
        await files.fs.write_text(name, source(name))
        async with await files.branch(name) as side:
            await by_copying(side, name, f"new {name}", source(name, line3="x"))
        await files.fs.write_text(name, source(name, line30="y"))
        ticks, store = [], internals.store(files)
        for run in store.read, store.write:
            await run(lambda db: db.connection.set_progress_handler(lambda: ticks.append(1), 1))
        assert (await files.merge(name)).changes[0].kind == "renamed"
        assert len(await files.log(path=name)) == 3
        return len(ticks)

    small = await instructions("a")
    await files.fs.write_text("tree/0", source("b"))
    for number in range(10):
        await files.fs.copy("tree", "part")
        await files.fs.rename("part", f"tree/part {number}")
    assert await instructions("b") < 1.5 * small


@ways
async def test_a_pull_shows_a_rename_and_only_the_edit(files, tmp_path, rename):
    await files.fs.write_text("p/old", source("a"))
    await files.fs.download("p", tmp_path / "p")
    await rename(files, "p/old", "p/new", source("a", line3="x"))
    preview = await files.fs.pull("p", tmp_path / "p", dry_run=True)
    assert [each.kind for each in preview.changes] == ["renamed", "modified"]
    assert preview.patch.count(b"a says") == 7
    assert (await files.fs.pull("p", tmp_path / "p")).changes == preview.changes
    assert os.listdir(tmp_path / "p") == ["new"]
