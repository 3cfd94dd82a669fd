"""What a branch costs: to create, to merge, to work on, and a hundred at once."""

import asyncio
import os
from pathlib import Path

from computer_host import Workspace

from .file_work import make_inputs, measure, sandbox_options
from .harness import MIB, MOUNTS, Table, make_tree, run, scratch, timed, workspace
from .history import fill

_REPEATS = 20
_WORK = {
    "create": "create 5,000 files",
    "untar": "untar the tree",
    "grep once": "first `grep -r` of an inherited tree",
}


def _size(ws):
    """The file's bytes, once its log has been copied in."""
    return ws.path.stat().st_size


async def create_and_merge(rounds):
    table = Table("A million files, against ten")
    with scratch() as folder:
        async with (
            Workspace(Path(folder, "small.db"), backends=[]) as small,
            Workspace(Path(folder, "large.db"), backends=[]) as large,
        ):
            await fill(small, 10)
            await fill(large, 1_000_000)
            for number in range(rounds):
                seconds = {ws: [0.0, 0.0] for ws in (small, large)}
                for repeat in range(_REPEATS):
                    for ws, leaf in (small, ""), (large, "0/" * 5):
                        name = f"{number}-{repeat}"
                        seconds[ws][0] += await timed(ws.branch(name))
                        await ws.branch(f"{name} edited")
                        async with Workspace(ws.path, branch=f"{name} edited", backends=[]) as b:
                            for each in range(5):
                                await b.fs.write_text(f"tree/{leaf}{each}.txt", name)
                        await ws.fs.write_text(f"tree/{leaf}9.txt", name)
                        seconds[ws][1] += await timed(ws.merge(f"{name} edited"))
                for index, row in enumerate(["create a branch", "merge five changed files"]):
                    table.add(row, "ten", seconds[small][index] / _REPEATS * 1000, " ms")
                    table.add(row, "a million", seconds[large][index] / seconds[small][index])
            await large.gc()
            before = _size(large)
            for number in range(1000):
                await large.branch(f"empty {number}")
            await large.gc()
            table.add("bytes for a branch", "a million", (_size(large) - before) / 1000, " B")
    return table


async def _nested(path, depth, files):
    """Seconds to merge into main a line of branches that have added so many files between them."""
    name = "main"
    for level in range(depth):
        async with Workspace(path, branch=name, backends=[]) as parent:
            branch = await parent.branch(name := f"level {level}")
        with scratch() as folder:
            make_tree(folder, files // depth, per_directory=10)
            async with branch:
                await branch.fs.upload(folder, f"src/{level}")
    async with Workspace(path, backends=[]) as ws:
        await ws.fs.write_text("beside", "")
        return await timed(ws.merge(name))


async def nested(rounds):
    table = Table("A merge across 64 nested branches, against the same changes on one")
    for _ in range(rounds):
        for files in 640, 6400:
            with scratch() as folder:
                one, deep = [await _nested(Path(folder, f"{n}.db"), n, files) for n in (1, 64)]
            table.add(f"{files:,} new files", "one", one * 1000, " ms")
            table.add(f"{files:,} new files", "64", deep / one)
    return table


async def file_work(rounds):
    """Timed from the host, so that storing the result counts."""
    table = Table("File work on a branch, against the same on main")
    with scratch() as outer:
        make_inputs(inputs := Path(outer, "inputs"), _WORK)
        for number in range(rounds):
            for mount in MOUNTS:
                seconds = {}
                for where in ["main", "branch"][:: 1 if number % 2 else -1]:
                    with scratch() as folder:
                        ws = workspace(Path(folder, "ws.db"), mount, **sandbox_options(inputs))
                        async with ws:
                            await ws.fs.upload_tar(inputs / "tree.tar", "old/tree")
                            ws = await ws.branch(where) if where == "branch" else ws
                        async with ws:
                            await ws.ready()
                            await run(ws, "true")
                            for name in _WORK:
                                os.sync()
                                cwd = "old" if name == "grep once" else None
                                seconds[where, name] = await timed(measure(ws, name, inputs, cwd))
                            seconds[where, "rm"] = await timed(run(ws, "rm -r old"))
                for name, row in (_WORK | {"rm": "remove an inherited tree"}).items():
                    table.add(row, mount, seconds["branch", name] / seconds["main", name])
    return table


async def a_hundred(rounds):
    table = Table("100 branches of 10,000 files each run one command under FUSE, ten at a time")
    with scratch() as folder:
        async with workspace(Path(folder, "ws.db"), "fuse") as ws:
            script = "mkdir d$i; head -c 100K /dev/urandom | split -b 1K - d$i/"
            await run(ws, f"for i in $(seq 100); do {script}; done")
            await ws.gc(keep=0)
            before, room = _size(ws), asyncio.Semaphore(10)

            async def attempt(number):
                async with room, await ws.branch(f"try-{number}") as branch:
                    await run(branch, f"cat d{number}/* | sha1sum >result; date >>d{number}/aa")

            seconds = await timed(asyncio.gather(*map(attempt, range(1, 101))))
            await ws.gc()
            table.add("time for all", "fuse", seconds, " s")
            table.add("growth of the file", "fuse", (_size(ws) - before) / MIB, " MiB")
    return table


async def main(rounds, only):
    parts = [create_and_merge, nested, file_work, a_hundred]
    return [await part(rounds) for part in parts if not only or part.__name__ in only]
