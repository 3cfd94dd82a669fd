"""Whether history and pulls cost more in a large workspace than in a small one.

Both get the same changes, turn by turn. For pull, log and undo that is one file. For the rest it is
five files rewritten, and the directory that holds every file renamed.

Run it with `python -m benchmarks.history`.
"""

import argparse
import asyncio
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Awaitable
from pathlib import Path
from typing import TypeVar

from computer_host import Workspace

T = TypeVar("T")

SMALL = 100
EDITS = 5


async def fill(ws: Workspace, files: int) -> None:
    """Make a tree with ten entries in each directory, by copying it into itself."""
    for number in range(10):
        await ws.fs.write_text(f"tree/{number}.txt", f"file {number}\n")
    count = 10
    while count < files:
        await ws.fs.rename("tree", "part")
        for number in range(10):
            await ws.fs.copy("part", f"tree/{number}")
        await ws.fs.remove("part", recursive=True)
        count *= 10
    await ws.gc(keep=0)


async def one_round(ws: Workspace, name: str, leaf: str, times: dict[str, list[float]]) -> None:
    async def timed(operation: str, call: Awaitable[T]) -> T:
        start = time.perf_counter()
        value = await call
        times[operation].append(time.perf_counter() - start)
        return value

    await ws.fs.write_text(path := f"tree/{leaf}9.txt", name)
    assert len((await timed("pull", ws.fs.pull("tree"))).changes) == 1
    assert path in (await timed("log PATH", ws.log(path=path)))[0].summary
    assert not (await timed("undo", ws.undo())).conflicts
    await ws.fs.pull("tree")

    await timed("snapshot", ws.snapshot(name))
    for number in range(EDITS):
        await ws.fs.write_text(f"tree/{leaf}{number}.txt", name)
    await timed("restore one file", ws.restore(name, path=f"tree/{leaf}0.txt"))
    await timed("restore a directory", ws.restore(name, path="tree"))
    for number in range(EDITS):
        await ws.fs.write_text(f"tree/{leaf}{number}.txt", name)
    await ws.fs.rename("tree", "moved")
    assert len(await timed("diff", ws.diff(name))) == EDITS + 1
    await timed("restore", ws.restore(name))
    assert await ws.diff(name) == []


async def measure(files: int, rounds: int) -> dict[str, tuple[float, float]]:
    """Each operation's median seconds, in the small workspace and in the large one."""
    times: dict[int, dict[str, list[float]]] = {SMALL: defaultdict(list), files: defaultdict(list)}
    with tempfile.TemporaryDirectory() as folder:
        async with (
            Workspace(Path(folder, "small.db"), backends=[]) as small,
            Workspace(Path(folder, "large.db"), backends=[]) as large,
        ):
            sizes = {SMALL: small, files: large}
            for size, ws in sizes.items():
                await fill(ws, size)
                await ws.fs.download("tree", Path(folder, f"checkout of {size}"))
            for number in range(rounds):
                for size, ws in sizes.items():
                    leaf = "0/" * (len(str(size)) - 2)
                    await one_round(ws, f"round {number}", leaf, times[size])
    return {
        operation: (statistics.median(samples), statistics.median(times[files][operation]))
        for operation, samples in times[SMALL].items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=100_000, choices=[10**n for n in range(3, 7)])
    parser.add_argument("--rounds", type=int, default=50)
    options = parser.parse_args()
    results = asyncio.run(measure(options.files, options.rounds))
    print(f"| Median of {options.rounds} | {SMALL} files | {options.files:,} files | Ratio |")
    print("|---|---|---|---|")
    for operation, (small, large) in results.items():
        print(
            f"| {operation} | {small * 1e3:.2f} ms | {large * 1e3:.2f} ms | {large / small:.2f} |"
        )


if __name__ == "__main__":
    main()
