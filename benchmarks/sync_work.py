"""Sync, timed from the host, against the same work done with no workspace."""

import os
import statistics
import sys
from pathlib import Path

from .harness import (
    MOUNTS,
    Table,
    metered,
    native,
    peak_mib,
    run,
    scratch,
    tidied,
    timed,
)

MAKE_TREE = """python -IS -c '
import os
for d in range(100):
    os.makedirs(f"made/{d}")
    for f in range(100):
        with open(f"made/{d}/{f}", "wb") as file:
            file.write(os.urandom(1024))'"""
LIBRARIES = "trio, websockets.trio.server, msgspec, blake3, zstandard"
TARGETS = {
    '`exec("true")`': "2",
    "host writes 1 KiB, then `cat`": "3",
    "upload 10,000 files, then a first command": "4",
    "a command makes them, and the host has them": "4 / 3",
    'the next `exec("true")`, against one after the native command': "1",
    "`mv` the tree, against one file": "2",
    "bytes sent for that `mv`": "10 KiB",
    "bytes sent to insert 1 byte at the head of 64 MiB": "1024 KiB",
    "cold start, against importing the daemon's libraries": "1.5",
    "daemon's memory, 256 MiB written and deleted five times": "150 MiB",
    "host's memory": "150 MiB",
}
TRUE, CAT, UPLOAD, MAKE, NEXT, MOVE, MOVE_BYTES, INSERT, START, DAEMON, HOST = TARGETS


async def ratio(ours, theirs, repeats):
    """The ratio of two median times, taken turn by turn."""
    pairs = [(await timed(ours()), await timed(theirs())) for _ in range(repeats)]
    return statistics.median(a for a, _ in pairs) / statistics.median(b for _, b in pairs)


async def latency(ws, folder, add):
    async def write_and_cat():
        await ws.fs.write_bytes("note", os.urandom(1024))
        await run(ws, "cat note")

    async def natively():
        with open(folder / "note", "wb") as file:
            file.write(os.urandom(1024))
            file.flush()
            os.fsync(file.fileno())
        await native("cat note", folder)

    add(TRUE, await ratio(lambda: run(ws, "true"), lambda: native("true", folder), 200))
    add(CAT, await ratio(write_and_cat, natively, 100))


async def trees(ws, folder, add):
    backend = ws.backends[0]
    await run(ws, "true")
    natively = await timed(native(MAKE_TREE, folder))
    usual = await timed(run(ws, "true"))  # After as much other work, with the CPU's caches as cold.
    upload = await timed(ws.fs.upload(folder / "made", "uploaded"), run(ws, "cat uploaded/99/99"))
    add(UPLOAD, upload / natively)
    add(MAKE, await timed(run(ws, MAKE_TREE)) / natively)
    add(NEXT, await timed(run(ws, "true")) / usual)

    def move(name):
        return run(ws, f"if test -e {name}; then mv {name} {name}2; else mv {name}2 {name}; fi")

    await run(ws, "echo x >one")
    add(MOVE, await ratio(lambda: move("made"), lambda: move("one"), 10))
    sent = backend.sent
    await move("made")
    add(MOVE_BYTES, (backend.sent - sent) / 1024, " KiB")


async def large_files(ws, folder, add):
    backend = ws.backends[0]
    await run(ws, "head -c 64M /dev/urandom >big")
    sent = backend.sent
    await run(ws, "(printf x; cat big) >new; mv new big")
    add(INSERT, (backend.sent - sent) / 1024, " KiB")
    for _ in range(5):
        await run(ws, "head -c 256M /dev/urandom >churn")
        await run(ws, "rm churn")
    add(DAEMON, peak_mib(backend.pid), " MiB")
    add(HOST, peak_mib(), " MiB")


async def cold_start(path, mount):
    await tidied()
    ws = metered(path, mount)
    try:
        return await timed(ws.open(), run(ws, "true"))
    finally:
        await ws.close()


async def main(rounds, only):
    table = Table("Sync, timed from the host")
    table.targets = TARGETS
    for number in range(rounds):
        for mount in MOUNTS:

            def add(row, value, unit="x", mount=mount):
                table.add(row, mount, value, unit)

            for part in (latency, trees, large_files):
                if part.__name__ in (only or [part.__name__]) and not (
                    number and part is large_files
                ):
                    with scratch() as name:
                        async with metered(Path(name, "ws.db"), mount) as ws:
                            await ws.ready()
                            await tidied()
                            os.sync()
                            await part(ws, Path(name), add)
            if not only or "cold_start" in only:
                libraries = f"{LIBRARIES}, pyfuse3" if mount == "fuse" else LIBRARIES
                imports = f"{sys.executable} -c 'import {libraries}'"
                with scratch() as name:
                    for attempt in range(3):
                        ours = await cold_start(Path(name, f"{attempt}.db"), mount)
                        add(START, ours / await timed(native(imports, name)))
    return [table]
