"""The memory of a large put, undo, restore and merge, and how long each keeps a writer waiting."""

import asyncio
import os
import sys
import time

from computer_host import Workspace

from .harness import make_tree, measure_parts, timed

FILES = int(os.environ.get("BENCH_FILES", "500000"))
_COMPUTER = """
import atexit, sys
from benchmarks.harness import peak_mib
from computer_cli import main
atexit.register(lambda: print(peak_mib(), file=sys.stderr))
main()
"""


async def computer(ws, *arguments):
    """Runs the command line while this process writes. Gives its peak memory and our worst wait."""
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-c", _COMPUTER, *arguments,
        env=os.environ | {"COMPUTER_WORKSPACE": str(ws.path)},
        stdout=asyncio.subprocess.DEVNULL, stderr=asyncio.subprocess.PIPE,
    )  # fmt: skip
    ending, worst = asyncio.ensure_future(process.communicate()), 0.0
    while not (await asyncio.wait([ending], timeout=0.1))[0]:
        worst = max(worst, await timed(ws.fs.write_text("beside", str(time.time()))))
    errors = ending.result()[1].decode()
    if process.returncode:
        raise RuntimeError(f"{arguments} failed: {errors}")
    return float(errors.split()[-1]), worst


async def measure(table, row, ws, *arguments):
    start, cpu = time.perf_counter(), sum(os.times()[2:4])
    memory, wait = await computer(ws, *arguments)
    table.add(row, "time", time.perf_counter() - start, " s")
    table.add(row, "processor", sum(os.times()[2:4]) - cpu, " s")
    table.add(row, "memory", memory, " MiB")
    table.add(row, "another writer's longest wait", wait, " s")
    table.targets[row] = "300 MB, 2 s"


async def put(folder, table, rounds):
    make_tree(folder / "tree", FILES)
    async with Workspace(folder / "ws.db", backends=[]) as ws:
        await measure(table, "put them", ws, "put", str(folder / "tree"), "tree")


async def fill(ws):
    """Copies of 10,000 distinct files. No undo, restore or merge reads their content."""
    make_tree(part := ws.path.with_name("part"), 10_000)
    await ws.fs.upload(part, "tree/0")
    for number in range(1, FILES // 10_000):
        await ws.fs.copy("tree/0", f"tree/{number}")


async def undo(folder, table, rounds):
    async with Workspace(folder / "ws.db", backends=[]) as ws:
        await fill(ws)
        await ws.fs.remove("tree", recursive=True)
        await measure(table, "undo their removal", ws, "undo", str(await ws.revision()))


async def restore(folder, table, rounds):
    async with Workspace(folder / "ws.db", backends=[]) as ws:
        await fill(ws)
        whole = await ws.revision()
        await ws.fs.remove("tree", recursive=True)
        await measure(table, "restore them", ws, "restore", str(whole))


async def merge(folder, table, rounds):
    async with Workspace(folder / "ws.db", backends=[]) as ws:
        async with await ws.branch("added") as branch:
            await fill(branch)
        await measure(table, "merge a branch that added them", ws, "merge", "added")


async def main(rounds, only):
    parts = put, undo, restore, merge
    return [await measure_parts(f"{FILES:,} files, once", parts, rounds, only)]
