"""What it costs to pull or push one file of a large checkout, against `git status` there."""

import argparse
import asyncio
import statistics
import subprocess
import time
from collections import defaultdict
from pathlib import Path

from benchmarks.harness import make_tree, scratch
from computer_host import Workspace

SETTLE = 2.1  # A push rereads a directory that changed less than two seconds before the last.


def git(folder, *arguments):
    identity = "-c", "user.name=Bench", "-c", "user.email=bench@example.com", "-c", "gc.auto=0"
    subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True)


async def measure(folder, files, rounds):
    project, times = folder / "project", defaultdict(list)

    async def timed(name, work):
        start = time.perf_counter()
        done = await work
        times[name].append(time.perf_counter() - start)
        return done

    make_tree(project, files)
    (project / ".gitignore").write_text("*.log\n")
    (project / "build.log").write_text("")
    for arguments in ["init"], ["add", "-A"], ["commit", "-m", "Start"], ["gc"]:
        git(project, *arguments)
    async with Workspace(folder / "ws.db", backends=[]) as ws:
        await timed("first copy", ws.fs.upload(project, ".", gitignore=True))
        await timed("first push, of nothing", ws.fs.push())
        for number in range(rounds):
            await asyncio.sleep(SETTLE)
            git(project, "status")
            await ws.fs.push()
            await timed("git status", asyncio.to_thread(git, project, "status"))
            await ws.fs.write_text(f"0/{number}", "theirs")
            assert len((await timed("pull one file", ws.fs.pull())).changes) == 1
            (project / f"1/{number}").write_text("mine")
            assert len((await timed("push one file", ws.fs.push())).changes) == 1
            git(project, "commit", "-am", "Edit")
            assert len((await timed("push one commit", ws.fs.push())).commits) == 1
    return {name: statistics.median(samples) for name, samples in times.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    with scratch() as folder:
        results = asyncio.run(measure(Path(folder), options.files, options.rounds))
    print(f"| {options.files:,} files, median of {options.rounds} | Time | Against `git status` |")
    print("|---|---|---|")
    for name, seconds in results.items():
        print(f"| {name} | {seconds * 1e3:,.0f} ms | {seconds / results['git status']:.2f} |")


if __name__ == "__main__":
    main()
