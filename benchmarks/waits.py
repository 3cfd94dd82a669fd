"""The other things that an agent waits for: a huge directory, uploads, a busy host."""

import asyncio
import contextlib
import os
import shlex
import statistics
import time
from pathlib import Path

from computer_host import Workspace

from .harness import (
    MIB,
    MOUNTS,
    make_tree,
    measure_parts,
    metered,
    native,
    run,
    scratch,
    timed,
    workspace,
)


async def joining(folder, table, rounds):
    """The branch's machine, against one of its own, whose host side is in this process."""

    async def warm(ws):
        return statistics.median([await timed(run(ws, "true")) for _ in range(100)])

    table.targets[row := "`exec` on a joined machine, against one in this process"] = "1.5"
    path = folder / "ws.db"
    for _ in range(rounds):
        async with workspace(path, "fuse") as shared, metered(path, "fuse") as own:
            await asyncio.gather(shared.ready(), own.ready())
            table.add(row, "result", await warm(shared) / await warm(own))


async def kept_home(folder, table, rounds):
    async def started(name):
        async with workspace(folder / name, "fuse", keep_home=True) as ws:
            return await timed(run(ws, "true"))

    fill = "for d in {1..150}; do mkdir -p ~/.cache/$d; head -c 2M /dev/urandom"
    async with workspace(folder / "full.db", "fuse", keep_home=True) as ws:
        await run(ws, f"{fill} | split -b 20K - ~/.cache/$d/; done")
    await started("empty.db")
    table.targets[row := "start with a kept home of 300 MB, against an empty one, on FUSE"] = "1.25"
    for _ in range(rounds * 2):
        table.add(row, "result", await started("full.db") / await started("empty.db"))


async def huge_directory(folder, table, rounds):
    async def first_cat(directory):
        async with workspace(folder / "ws.db", "fuse") as ws:
            await run(ws, "true")
            return await timed(run(ws, f"cat {directory}/0/50"))

    async with Workspace(folder / "ws.db", backends=[]) as ws:
        for name, files in ("small", 100), ("huge", 200_000):
            make_tree(folder / name, files, per_directory=files)
            await ws.fs.upload(folder / name, name)
    table.targets[row := "first `cat` among 200,000 entries, against 100, on FUSE"] = "2"
    for _ in range(rounds * 2):
        table.add(row, "result", await first_cat("huge") / await first_cat("small"))


async def many_files(folder, table, rounds):
    async def upload(name):
        with scratch() as place:
            async with Workspace(Path(place, "ws.db"), backends=[]) as ws:
                os.sync()
                return await timed(ws.fs.upload(folder / name, "."))

    make_tree(folder / "few", 30_000)
    make_tree(folder / "many", 300_000)
    table.targets[row := "upload 300,000 distinct files, against 30,000"] = "11"
    for _ in range(rounds):
        table.add(row, "result", await upload("many") / await upload("few"))


async def large_content(folder, table, rounds):
    await native("head -c 1G /dev/urandom >large", folder)
    table.targets[row := "upload 1 GiB of random bytes, against copying it with `fsync`"] = "3"
    for _ in range(rounds):
        with scratch() as place:
            os.sync()
            copy = f"dd if=large of={shlex.quote(place)}/copy bs=1M conv=fsync"
            disk = await timed(native(copy, folder))
            async with Workspace(Path(place, "ws.db"), backends=[]) as ws:
                ours = await timed(ws.fs.upload(folder / "large", "large"))
        table.add(row, "result", ours / disk)
        table.add("that upload's rate", "result", (1 << 30) / MIB / ours, " MiB/s")


async def crowd(folder, table, rounds):
    async def watch():
        while True:
            start = time.perf_counter()
            await asyncio.sleep(0.005)
            stalls.append(time.perf_counter() - start - 0.005)

    async def start(path, mount):
        await run(await stack.enter_async_context(workspace(path, mount)), "true")

    row = "the host's event loop's longest stall while 30 sandboxes start"
    table.targets[row] = "100 ms"
    for number in range(rounds):
        stalls, mount = [], MOUNTS[number % 2]
        async with contextlib.AsyncExitStack() as stack:
            watching = asyncio.create_task(watch())
            await asyncio.gather(*(start(folder / f"{number}-{n}.db", mount) for n in range(30)))
            watching.cancel()
        table.add(row, "result", max(stalls) * 1000, " ms")


async def main(rounds, only):
    parts = crowd, joining, kept_home, huge_directory, many_files, large_content
    return [await measure_parts("Other waits", parts, rounds, only)]
