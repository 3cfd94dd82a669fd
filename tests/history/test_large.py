"""A large undo, merge or restore does as a small one would, beside writers and across a kill."""

import asyncio
import contextlib
import os
import random
import shutil
import signal
import sys
import threading
import time
from functools import partial

import pytest

from computer_host import Workspace
from computer_host._files import operations
from computer_host._history import large
from computer_host._store.graft import Graft
from computer_host._store.publish import Cause
from tests import internals
from tests.history.trees import looks, perform, tree

NAMES = "a", "b", "c", "d", "e", "build", "x.db", "x.db-wal", ".git"


@pytest.fixture
def grafts(monkeypatch):
    """Makes every undo, merge and restore large, and lists the revisions that got a graft."""
    written, write = [], Graft.write

    def noting(self, db, head, *rest):
        written.extend([] if self.is_empty else [head.revision])
        return write(self, db, head, *rest)

    monkeypatch.setattr(large, "LARGE", 0)
    monkeypatch.setattr(Graft, "write", noting)
    return written


async def scramble(ws, dice, count):
    for _ in range(count):
        path = "/".join(dice.choices(NAMES, [4] * 6 + [1] * 3, k=dice.randint(1, 3)))
        existing, data = (
            dice.randrange(1, 99),
            dice.choice([b"", b"1\n", b"2\n" * 256, path.encode()]),
        )
        choices = {
            ("write_bytes", path, data): 6,
            ("write_bytes", existing, data + b"more\n"): 3,
            ("remove", existing): 4,
            ("copy", existing, path): 2,
            ("rename", existing, path): 1,
            ("link", existing, path): 0.5,
            ("symlink", path): 0.5,
            ("chmod", existing, "755"): 0.5,
        }
        operation = dice.choices(list(choices), list(choices.values()))[0]
        known = sorted(await tree(ws))
        if operation[1] != existing or known[existing % len(known)] != "/workspace/.gitignore":
            await perform(ws, operation)


@contextlib.contextmanager
def in_step(ws, key):
    """The block's writes count as one command's."""
    store = internals.store(ws)
    edit = store.edit
    store.edit = lambda work, _, *rest: edit(work, Cause("command", "work", key), *rest)
    try:
        yield
    finally:
        del store.edit


async def outcome(path, branch, action):
    start = time.time_ns() - 1000
    async with Workspace(path, branch=branch, backends=[]) as ws:
        done = await action(ws)
        assert await ws.check() == []
        found = await tree(ws)
        await ws.gc(keep=0)
        assert await ws.check() == []
    state = {
        path: (*item[:3], item.links, item.mtime_ns > start or item.mtime_ns, item.id)
        for path, item in found.items()
    }
    return state | {"": ([(each.kind, each.path) for each in done.conflicts], done.revision)}


async def play(folder, seed, monkeypatch):
    dice, path = random.Random(seed), folder / f"{seed}.db"
    branch = dice.choice(["main", "ours"])
    async with Workspace(path, backends=[]) as main:
        await main.fs.write_text(".gitignore", "build/\n")
        await scramble(main, dice, 30)
        await main.branch("theirs")
        await main.branch("ours")
    async with Workspace(path, branch=branch, backends=[]) as ws:
        if seed % 2:
            async with Workspace(path, branch="theirs", backends=[]) as theirs:
                await scramble(theirs, dice, 14)
        else:
            for _ in range(dice.choice([1, 1, 2])):
                await scramble(ws, dice, 1)
                with in_step(ws, "it"):
                    await ws.fs.write_text(f"mark{await ws.revision()}", "")
                    step = await ws.revision()
                    await scramble(ws, dice, 8)
        await scramble(ws, dice, dice.choice([0, 2, 6]))
    shutil.copy(path, twin := folder / "twin.db")

    def action(ws):
        return ws.merge("theirs") if seed % 2 else ws.undo(step)

    got = await outcome(path, branch, action)
    with monkeypatch.context() as patch:
        patch.setattr(large, "LARGE", 1 << 30)
        wanted = await outcome(twin, branch, action)
    differing = [key for key in got | wanted if got.get(key) != wanted.get(key)]
    assert not differing, (seed, [(key, got.get(key), wanted.get(key)) for key in differing])


@pytest.mark.parametrize(
    "seeds", [range(8), pytest.param(range(8, 200), marks=pytest.mark.long)], ids=["few", "many"]
)
async def test_it_gives_what_the_usual_merge_does(tmp_path, grafts, monkeypatch, seeds):
    for seed in seeds:
        await play(tmp_path, seed, monkeypatch)
    assert len(grafts) > len(seeds) / 2


@pytest.fixture
async def removed(tmp_path):
    """A workspace whose last step removed a tree, and how it looked before."""
    async with Workspace(tmp_path / "ws.db", backends=[]) as ws:
        for number in range(12):
            await ws.fs.write_text(f"tree/{number % 3}/{number}", str(number))
        whole = looks(await tree(ws))
        await ws.fs.remove("tree", recursive=True)
        yield ws, whole


def meanwhile(monkeypatch, work):
    """Run `work` once the first graft has been gathered, and before it is stored."""
    loop, seal, is_done = asyncio.get_running_loop(), Graft.seal, threading.Event()

    def sealing(self):
        if not is_done.is_set():
            is_done.set()
            asyncio.run_coroutine_threadsafe(work(), loop).result(30)
        seal(self)

    monkeypatch.setattr(Graft, "seal", sealing)


@pytest.mark.parametrize("path", ["beside", "other/new", "tree/new", "tree/0/0", "tree"])
async def test_another_writer_gets_in_and_loses_nothing(removed, grafts, monkeypatch, path):
    ws, whole = removed

    async def write():
        async with Workspace(ws.path, backends=[]) as other:
            assert not await other.fs.exists("tree")
            await other.fs.write_text(path, "mine")

    meanwhile(monkeypatch, write)
    done = await ws.undo()
    assert done.step.summary == "remove tree"
    assert done.revision == done.revision_before + 1
    assert await ws.fs.read_text(path) == "mine"
    assert await ws.check() == []
    assert bool(done.conflicts) == (path in ("tree/0/0", "tree"))
    if path != "tree":
        whole.pop(f"/workspace/{path}", None)
        assert whole.items() <= looks(await tree(ws)).items()
    assert bool(grafts) == (not path.startswith("tree"))


@pytest.mark.parametrize("path", ["tree/0/0", "tree/1/new"])
async def test_a_write_to_what_it_was_to_remove_stays(removed, grafts, monkeypatch, path):
    ws, _ = removed
    await ws.undo()
    meanwhile(monkeypatch, lambda: ws.fs.write_text(path, "mine"))
    await ws.undo()
    files = {path: item.data for path, item in (await tree(ws)).items() if item.data}
    assert files == {f"/workspace/{path}": b"mine"}
    assert len(grafts) == 2
    assert await ws.check() == []


@pytest.mark.parametrize(
    "seeds", [range(8), pytest.param(range(8, 200), marks=pytest.mark.long)], ids=["few", "many"]
)
async def test_a_restore_gives_the_old_tree_whatever_is_written_meanwhile(
    tmp_path, grafts, monkeypatch, seeds
):
    for seed in seeds:
        dice, path = random.Random(seed), tmp_path / f"{seed}.db"
        async with Workspace(path, backends=[]) as main:
            await scramble(main, dice, 30)
            theirs, ours = await main.branch("theirs"), await main.branch("ours")
            async with theirs, ours:
                ws = dice.choice([main, ours])
                source = dice.choice([ws, theirs])
                await scramble(source, dice, dice.choice([0, 8]))
                wanted = await tree(source)
                target = "theirs" if source is theirs else await ws.revision()
                await scramble(ws, dice, 14)
                with monkeypatch.context() as patch:
                    meanwhile(patch, partial(scramble, ws, dice, dice.choice([0, 1, 4])))
                    await ws.restore(target)
                assert await tree(ws) == wanted, seed
                assert await ws.check() == []
                await ws.gc(keep=0)
                assert await ws.check() == []
    assert len(grafts) > len(seeds) * 0.8


@pytest.mark.parametrize("is_late", [False, True])
async def test_a_restore_copies_what_has_been_folded_into_another_node(
    tmp_path, grafts, monkeypatch, is_late
):
    async with Workspace(tmp_path / "ws.db", backends=[]) as ws:
        for path in "old/a", "old/b", "old/in/c", "new/a":
            await ws.fs.write_text(path, path)
        await perform(ws, ("link", "old/a", "twin"))
        before, revision = await tree(ws), await ws.revision()
        ids = {path.removeprefix("/workspace/"): item.id for path, item in before.items()}
        for path in "old/b", "old/in":
            await ws.fs.remove(path, recursive=True)

        def fold(edit):
            for path in "old", "twin":
                operations.remove(edit, path, recursive=True, missing_ok=False)
            edit.aliases |= {ids["old"]: ids["new"], ids["old/a"]: ids["new/a"]}

        folding = partial(internals.store(ws).edit, fold, Cause("write", "fold"))
        meanwhile(monkeypatch, folding) if is_late else await folding()
        await ws.restore(revision)
        after = await tree(ws)
        assert await ws.check() == []
    assert grafts
    assert looks(after) == looks(before)
    renewed = {path for path in before if after[path].id != before[path].id}
    assert renewed == {f"/workspace/{path}" for path in ("old", "old/a", "twin")}


async def test_a_file_that_is_written_all_along_does_not_make_a_restore_give_up(
    removed, grafts, monkeypatch
):
    ws, _ = removed
    await ws.undo()
    await ws.fs.write_text("log", "0")
    wanted, revision = await tree(ws), await ws.revision()
    await ws.fs.remove("tree", recursive=True)
    await ws.fs.write_text("log", "1")
    loop, seal = asyncio.get_running_loop(), Graft.seal

    def sealing(self):
        asyncio.run_coroutine_threadsafe(ws.fs.write_text("log", str(time.time())), loop).result(30)
        seal(self)

    monkeypatch.setattr(Graft, "seal", sealing)
    assert await ws.restore(revision) == grafts[-1]
    assert await tree(ws) == wanted


async def test_collection_meanwhile_takes_nothing_that_it_needs(removed, grafts, monkeypatch):
    ws, whole = removed
    await ws.branch("old", at=await ws.revision() - 1)
    meanwhile(monkeypatch, lambda: ws.gc(keep=0))
    await ws.undo()
    await ws.delete_branch("old", purge=True)
    await ws.gc(keep=0)
    assert grafts
    assert looks(await tree(ws)) == whole
    assert await ws.check() == []


async def test_sources_look_newer_than_what_was_built_from_them(tmp_path, grafts):
    async with Workspace(tmp_path / "ws.db", backends=[]) as ws:
        names = [f"f{number}" for number in range(6)]
        for name in names:
            await ws.fs.write_text(name, name)
        for name in names[1::2]:  # These are left to the usual merge.
            await perform(ws, ("link", name, f"{name}.twin"))

        def remove(edit):
            for name in [*names, *(f"{name}.twin" for name in names[1::2])]:
                operations.remove(edit, name, recursive=False, missing_ok=False)

        await internals.store(ws).edit(remove, Cause("write", "remove"))
        await ws.undo()
        found = await tree(ws)
    times = [found[f"/workspace/{name}"].mtime_ns for name in names]
    assert grafts
    assert times == sorted(set(times), reverse=True)


@pytest.mark.parametrize("action", [Workspace.undo, Workspace.restore])
async def test_it_reports_progress_and_can_be_stopped_there(removed, grafts, action):
    ws, _ = removed
    before, seen = await ws.revision(), []
    take_back = partial(action, ws, before - (action is Workspace.restore))

    def stop(progress):
        raise KeyError

    with pytest.raises(KeyError):
        await take_back(progress=stop)
    assert await ws.revision() == before
    await take_back(progress=seen.append)
    assert seen[-1].files == seen[-1].total_files >= 16


KILLED = """
import asyncio, os, signal, sys
from computer_host import Workspace
from computer_host._history import large
from computer_host._store.graft import Graft

def dying(*arguments):
    method(*arguments)
    os.kill(os.getpid(), signal.SIGKILL)

async def main():
    async with Workspace(sys.argv[1], backends=[]) as ws:
        await ws.undo()

large.LARGE, method = 0, getattr(Graft, sys.argv[2])
setattr(Graft, sys.argv[2], dying)
asyncio.run(main())
"""


@pytest.mark.parametrize("after", ["seal", "write"])
async def test_a_kill_leaves_nothing_of_it(removed, grafts, tmp_path, after):
    ws, whole = removed
    before = await tree(ws)
    (temporary := tmp_path / "temporary").mkdir()
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-c", KILLED, ws.path, after, env=os.environ | {"TMPDIR": str(temporary)}
    )
    assert await process.wait() == -signal.SIGKILL
    assert await tree(ws) == before
    assert await ws.check() == []
    assert not list(temporary.iterdir())
    await ws.undo()
    assert looks(await tree(ws)) == whole
