"""Whether cost follows what changed, and memory what is in use, as a workspace grows."""

import asyncio
import contextlib
import itertools
import os
from pathlib import Path

from computer_host import Workspace

from .harness import (
    MOUNTS,
    cpu_seconds,
    make_tree,
    measure_parts,
    metered,
    native,
    peak_mib,
    run,
    scratch,
    tidied,
    timed,
)
from .sync_work import cold_start, ratio

_counter = itertools.count()


def change_one_file(ws):
    return run(ws, f"echo {next(_counter)} >changed")


async def grow(path, files):
    """Add trees of 10,000 distinct files, until there are this many."""
    async with Workspace(path, backends=[]) as ws:
        for number in range(files // 10_000):
            if not await ws.fs.exists(str(number)):
                with scratch() as folder:
                    make_tree(folder, 10_000)
                    await ws.fs.upload(folder, str(number))


async def against_empty(ws, folder, mount):
    async with metered(folder / f"empty-{next(_counter)}.db", mount) as empty:
        await asyncio.gather(change_one_file(ws), change_one_file(empty))
        await tidied()
        os.sync()
        await asyncio.sleep(1)
        return await ratio(lambda: change_one_file(ws), lambda: change_one_file(empty), 100)


async def sizes(folder, table, rounds, counts=(10_000, 100_000)):
    path = folder / "sized.db"
    for files in counts:
        await grow(path, files)
        for mount in MOUNTS:
            async with metered(path, mount) as ws:
                row = f"an exec that changes one file of {files:,}, against an empty workspace"
                for _ in range(rounds):
                    table.add(row, mount, await against_empty(ws, folder, mount))
                row = f"daemon's memory with {files:,} files"
                table.add(row, mount, peak_mib(ws.backends[0].pid), " MiB")
                if mount == "fuse" and files > 100_000:
                    await run(ws, "find . -type f | wc -l")
                    table.add(f"{row}, after `find`", mount, peak_mib(ws.backends[0].pid), " MiB")
            for _ in range(rounds * 2 if mount == "fuse" else int(files <= 10_000)):
                empty = await cold_start(folder / f"empty-{next(_counter)}.db", mount)
                row = f"cold start with {files:,} files, against an empty workspace"
                table.add(row, mount, await cold_start(path, mount) / empty)


async def million(folder, table, rounds):
    await sizes(folder, table, rounds, counts=(1_000_000,))


async def revisions(folder, table, rounds):
    for mount in MOUNTS:
        async with metered(folder / f"old-{mount}.db", mount) as ws:
            await ws.ready()
            for number in range(10_000):
                await ws.fs.write_text("changed", str(number))
            for _ in range(rounds):
                row = "the same exec after 10,000 revisions"
                table.add(row, mount, await against_empty(ws, folder, mount))


async def huge_file(folder, table, rounds):
    write, append = "head -c 4G /dev/urandom >huge", "echo x >>huge"
    natively = await timed(native(write, folder))
    (folder / "huge").unlink()
    for mount in MOUNTS:
        with scratch() as name:
            async with metered(Path(name, "huge.db"), mount) as ws:
                await ws.ready()
                row = "write 4 GiB until the host has it, against native"
                table.add(row, mount, await timed(run(ws, write)) / natively)
                table.add("append to it", mount, await timed(run(ws, append)) * 1000, " ms")
                table.add("daemon's memory for that", mount, peak_mib(ws.backends[0].pid), " MiB")
                table.add("host's memory for that", mount, peak_mib(), " MiB")


async def many(folder, table, rounds):
    async def work(ws):
        for _ in range(25):
            await change_one_file(ws)

    for mount in MOUNTS:
        async with contextlib.AsyncExitStack() as stack:
            paths = [folder / f"many-{mount}-{number}.db" for number in range(20)]
            group = [await stack.enter_async_context(metered(path, mount)) for path in paths]
            await asyncio.gather(*map(change_one_file, group))
            for _ in range(rounds):
                in_turn = await timed(*map(work, group))
                at_once = await timed(asyncio.gather(*map(work, group)))
                table.add(
                    "twenty workspaces at once, against one after another", mount, at_once / in_turn
                )
            await asyncio.sleep(2)
            before = cpu_seconds(pid := group[0].backends[0].pid)
            await asyncio.sleep(10)
            table.add(
                "an idle daemon's share of a core", mount, (cpu_seconds(pid) - before) * 10, "%"
            )


async def main(rounds, only):
    parts = huge_file, revisions, many, sizes, million
    return [await measure_parts("Scale", parts, rounds, only)]
