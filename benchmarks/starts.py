"""How soon a first result comes, against starting Python, and with Sandlock in the same rounds."""

import asyncio
import contextlib
import itertools
import json
import os
import shutil
import statistics
import sys
import time
from pathlib import Path
from subprocess import DEVNULL, PIPE

from computer_host import Workspace

from .harness import MIB, MOUNTS, measure_parts, native, run, tidied, timed, workspace

PAUSE = 1.0  # As while a model thinks. A spare sandbox is made meanwhile.
COMPUTER = Path(sys.executable).with_name("computer")
NEW_SHELL = "sh", "-c", '"$@"; exit', "sh"  # No keeper lingers for the call that it makes.
WORKLOAD = Path(__file__).with_name("workload.py")
PROGRAM = """
import asyncio, time
from computer_host import Workspace

async def main():
    start = time.perf_counter()
    async with Workspace("workspace.db") as ws:
        await ws.exec("true")
        print(time.perf_counter() - start)

asyncio.run(main())
"""


async def call(*arguments, cwd="/"):
    # An installed package has its bytecode, and a checkout has to be let write it.
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    process = await asyncio.create_subprocess_exec(
        *arguments, cwd=cwd, env=env, stdin=DEVNULL, stdout=PIPE
    )
    output, _ = await process.communicate()
    if process.returncode:
        raise RuntimeError(f"{arguments} failed")
    return output


def in_sandlock(command, **options):
    """Its output, or None where Sandlock does not run."""
    try:
        from sandlock import Sandbox, landlock_abi_version, min_landlock_abi
    except ImportError:
        return None
    if landlock_abi_version() < min_landlock_abi():
        return None
    shown = ["/usr", "/bin", "/lib", "/lib64", "/etc", "/dev", sys.prefix, sys.base_prefix]
    readable = [each for each in (*shown, str(WORKLOAD)) if os.path.exists(each)]
    result = Sandbox(fs_readable=readable, **options).run(list(map(str, command)))
    if not result.success:
        raise RuntimeError(f"{command} failed in Sandlock: {result}")
    return result.stdout


async def compare(table, rounds, row, target, start, pause=0.0):
    """`start` returns its seconds. With no pause, only some turns find a spare, so all count."""
    table.targets[row] = target
    for _ in range(3):  # What is kept warm waits to see that calls repeat.
        await start()
    for _ in range(rounds):
        ours, python, peer = [], [], []
        for turn in range(5):
            if pause or not turn:
                await asyncio.sleep(pause or PAUSE)
                for _ in range(3):
                    python.append(await timed(call(sys.executable, "-c", "pass")))
                    began = time.perf_counter()
                    if in_sandlock(["bash", "-c", "true"]) is not None:
                        peer.append(time.perf_counter() - began)
            ours.append(await start())
        seconds = statistics.median(ours) if pause else statistics.mean(ours)
        table.add(row, "result", seconds / statistics.median(python))
        table.add(row, "time", seconds * 1000, " ms")
        if peer:
            table.add(row, "Sandlock", statistics.median(peer) / statistics.median(python))


async def program(folder, table, rounds):
    async def later():
        start = time.perf_counter()
        async with await ws.branch(f"b{next(numbers)}") as branch:
            await run(branch, "true")
            return time.perf_counter() - start

    async def first():
        return float(await call(sys.executable, "-c", PROGRAM, cwd=folder))

    numbers, row = itertools.count(), "a program's later sandbox, on a new branch"
    async with Workspace(folder / "ws.db") as ws:
        await compare(table, rounds, row, "3", later, PAUSE)
        await compare(table, rounds, f"{row}, with no pause", "", later)
    await compare(table, rounds, "a program's first command", "", first, PAUSE / 4)


async def command_line(folder, table, rounds):
    def computer(*arguments, shell=()):
        return lambda: timed(call(*shell, COMPUTER, *arguments, cwd=folder))

    row = "`computer exec true`"
    cold = computer("exec", "true", shell=NEW_SHELL)
    await compare(table, rounds, f"{row}, a shell's first", "18", cold, PAUSE / 4)
    await compare(table, rounds, f"{row}, a later one", "18", computer("exec", "true"), PAUSE)
    await compare(table, rounds, f"{row}, with no pause", "18", computer("exec", "true"))
    await computer("up")()
    try:
        await compare(
            table, rounds, f"{row}, with a machine up", "7", computer("exec", "true"), 0.1
        )
    finally:
        await computer("down")()
    await compare(table, rounds, "`computer ls`", "10", computer("ls"), 0.1)


async def shim(folder, table, rounds):
    async def start(name):
        await tidied()
        arguments = "-w", name, "exec", "--mount", "shim", "true"
        return await timed(call(*NEW_SHELL, COMPUTER, *arguments, cwd=folder))

    fill = "for d in {1..150}; do mkdir $d; head -c 800000 /dev/urandom | split -b 8000 - $d/; done"
    async with workspace(folder / "full.db", "fuse") as ws:
        await run(ws, fill)
    await start("empty.db")
    size = "15,000 files and 120 MB, against an empty one"
    table.targets[row := f"a shim's second start on {size}"] = "1.5"
    for _ in range(rounds):
        await call(COMPUTER, "-w", "full.db", "gc", cwd=folder)
        for each in f"a shim's first start on {size}", row:
            table.add(each, "result", (ours := await start("full.db")) / await start("empty.db"))
            table.add(each, "time", ours * 1000, " ms")


def family_mib(root):
    """The memory of a process and all below it. Shared pages count in proportion."""
    total, pids = 0, [root]
    for pid in pids:
        with contextlib.suppress(OSError):  # It has just ended.
            for task in Path(f"/proc/{pid}/task").iterdir():
                pids += (task / "children").read_text().split()
            total += int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss:")[1].split()[0])
    return total / 1024


async def hundred(folder, table, rounds):
    async def start(branch):
        await run(await stack.enter_async_context(branch), "true")

    row = "100 sandboxes at once"
    table.targets |= {row: "10 s", f"{row}, memory": "2 GB"}
    for number in range(rounds):
        await tidied()
        async with contextlib.AsyncExitStack() as stack:
            ws = await stack.enter_async_context(Workspace(path := folder / f"{number}.db"))
            branches = [await ws.branch(f"b{each}") for each in range(100)]
            table.add(row, "result", await timed(asyncio.gather(*map(start, branches))), " s")
            status = await call(COMPUTER, "-w", path, "-b", "b0", "status", "--json")
            memory = family_mib(json.loads(status)["pid"]) + family_mib(os.getpid())
            table.add(f"{row}, memory", "result", memory * MIB / 1e9, " GB")
            await asyncio.gather(*(each.close() for each in branches))


async def small_files(folder, table, rounds):
    """With a `workdir`, Sandlock keeps a run's changes apart until it ends."""
    names = {"create": "create 5,000 files", "read": "read them"}
    shutil.copy(WORKLOAD, script := folder / "workload.py")
    for number in range(rounds):
        (plain := folder / f"plain-{number}").mkdir()
        (peer := folder / f"peer-{number}").mkdir()
        async with contextlib.AsyncExitStack() as stack:
            ours = {m: workspace(folder / f"{m}-{number}.db", m, binds=[script]) for m in MOUNTS}
            for ws in ours.values():
                await (await stack.enter_async_context(ws)).ready()
            for name, row in names.items():
                disk = float(await native(f"{sys.executable} {script} {name} .", plain))
                for mount, ws in ours.items():
                    seconds = float(await run(ws, [sys.executable, script, name, "."]))
                    table.add(row, mount, seconds / disk)
                for column, options in ("Sandlock", {}), ("Sandlock, copy-on-write", {"workdir"}):
                    (place := peer / str(len(options))).mkdir(exist_ok=True)
                    given = dict.fromkeys(("cwd", *options), str(place))
                    command = [sys.executable, WORKLOAD, name, "."]
                    if said := in_sandlock(command, fs_writable=[str(place)], **given):
                        table.add(row, column, float(said) / disk)


async def main(rounds, only):
    parts = program, command_line, shim, hundred
    tables = [
        await measure_parts("Starts, as multiples of `python -c pass`", parts, rounds, only),
        await measure_parts(
            "Small files, as multiples of native disk", [small_files], rounds, only
        ),
    ]
    return [table for table in tables if table.cells]
