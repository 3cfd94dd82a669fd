"""File work inside a command, on native disk, fuse-overlayfs, FUSE and the shim, in turn.

All four run in a sandbox with sync on, so only the filesystem under the command differs.
"""

import contextlib
import ensurepip
import os
import shutil
import subprocess
import sys
import tarfile
from collections import deque
from pathlib import Path

from .harness import MIB, MOUNTS, STDLIB, Table, metered, peak_mib, run, scratch, tidied

# Name: (row, targets on FUSE and on the shim). Each stands on those before it.
WORK = {
    "create": ("create and write 5,000 files of 1 KiB", 6, 1.3),
    "read": ("open, read, close them, warm", 8, 1.3),
    "stat": ("stat them after a pause", 1.3, 1.3),
    "unlink": ("unlink them", 4, 1.3),
    "write": ("write 256 MiB", 3, 1.3),
    "write half": ("write 128 MiB", 3, 1.3),
    "untar": ("untar the tree", 7, 1.3),
    "grep early": ("the second `grep -r` straight after untar", 2.5, 1.3),
    "commit": ("`git init`, `add`, `commit`", 2, 1.3),
    "status": ("`git status`, warm", 3, 1.3),
    "grep": ("`grep -r`, warm", 2.5, 1.3),
    "find": ("`find`, warm", 3, 1.3),
    "pip": ("`pip install`", None, None),
    "npm": ("`npm install`", None, None),
}


def make_inputs(inputs, names=WORK):
    """The standard library as a tar, pip's own wheels, and npm itself as a package."""
    inputs.mkdir()
    shutil.copy(Path(__file__).with_name("workload.py"), inputs)
    with tarfile.open(inputs / "tree.tar", "w") as archive:
        for entry in STDLIB.iterdir():
            if entry.name != "site-packages":
                archive.add(entry, entry.name)
    bundled = Path(ensurepip.__file__).with_name("_bundled")
    for wheel in [*bundled.glob("*.whl")] or Path("/usr/share/python-wheels").glob("*.whl"):
        shutil.copy(wheel, inputs)
    if "npm" in names:
        with tarfile.open(inputs / "package.tgz", "w:gz", dereference=True) as archive:
            archive.add(Path(shutil.which("npm")).resolve().parents[1], "package")


def sandbox_options(inputs):
    node = Path(shutil.which("node") or "/usr/bin/node").resolve().parent
    return {"binds": [inputs, node.parent], "env": {"PATH": f"{node}:/usr/local/bin:/usr/bin:/bin"}}


async def measure(ws, name, inputs, cwd=None):
    return float(await run(ws, [sys.executable, inputs / "workload.py", name, inputs], cwd=cwd))


@contextlib.contextmanager
def overlay(folder):
    lower, upper, work, merged = (folder / name for name in ("lower", "upper", "work", "merged"))
    for each in (lower, upper, work, merged):
        each.mkdir(parents=True)
    options = f"lowerdir={lower},upperdir={upper},workdir={work}"
    subprocess.run(
        ["fuse-overlayfs", "-o", options, merged], check=True, timeout=30, capture_output=True
    )
    try:
        yield merged
    finally:
        subprocess.run(["fusermount3", "-uz", merged], check=True, timeout=30)


async def one_round(number, inputs, names, ratios, costs):
    async with contextlib.AsyncExitStack() as stack:
        folder = Path(stack.enter_context(scratch()))
        merged = stack.enter_context(overlay(folder))
        options = sandbox_options(inputs)
        plain = metered(folder / "plain.db", "shim", writable_binds={merged: "/overlay"}, **options)
        places = {"native": (plain, "/tmp"), "fuse-overlayfs": (plain, "/overlay")}
        places |= {m: (metered(folder / f"{m}.db", m, **options), None) for m in MOUNTS}
        for ws in {ws for ws, _ in places.values()}:
            await (await stack.enter_async_context(ws)).ready()
        order = deque(places)
        order.rotate(number)  # Whichever goes first finds memory and disk in another state.
        for name in names:
            row, seconds = WORK[name][0], {}
            for place in order:
                ws, cwd = places[place]
                # So that none pays to write out another's data. The small files are left dirty,
                # because freeing their blocks on disk would make native unlink slow.
                if name not in ("create", "read", "stat", "unlink"):
                    os.sync()
                sent = ws.backends[0].sent
                seconds[place] = await measure(ws, name, inputs, cwd)
                if place in MOUNTS:
                    costs.add(row, place, (ws.backends[0].sent - sent) / MIB, " MiB")
            ratios.add(row, "native", seconds["native"] * 1000, " ms")
            for place in list(places)[1:]:
                ratios.add(row, place, seconds[place] / seconds["native"])
        for mount in MOUNTS:
            costs.add(
                "daemon's peak memory", mount, peak_mib(places[mount][0].backends[0].pid), " MiB"
            )
            costs.add("host's peak memory, serving both", mount, peak_mib(), " MiB")


async def main(rounds, only):
    names = only or list(WORK)
    ratios = Table("File work, as multiples of native disk")
    ratios.targets = {row: f"{fuse} / {shim}" for row, fuse, shim in WORK.values() if fuse}
    costs = Table("Bytes on the wire for that work, and memory")
    with scratch() as folder:
        make_inputs(inputs := Path(folder, "inputs"), names)
        for number in range(rounds):
            await tidied()
            await one_round(number, inputs, names, ratios, costs)
    return [ratios, costs]
