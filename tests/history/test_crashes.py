"""kill -9 of a process that is writing, restoring, forking and collecting."""

import asyncio
import random
import sys

from computer_host import Workspace
from tests import internals
from tests.history.trees import looks, size_on_disk, tree

BUSY = """
import asyncio, os, sys
from computer_host import Workspace

async def main(path, forks):
    async with Workspace(path, backends=[]) as ws:
        for number in range(1000):
            await ws.restore("base")
            await ws.fs.copy("base", "copy")
            await ws.fs.write_bytes("big", os.urandom(1 << 20))
            await ws.fs.remove("base", recursive=True)
            await ws.snapshot("moving", replace=True)
            print(await ws.revision(), flush=True)
            await asyncio.gather(ws.gc(keep=0), ws.fork(f"{forks}/{os.getpid()}-{number}", "base"))

asyncio.run(main(*sys.argv[1:]))
"""


async def test_a_killed_process_leaves_sound_files(files, tmp_path):
    for number in range(100):
        await files.fs.write_text(f"base/{number % 7}/{number}", str(number))
    await files.snapshot("base")
    base, forks = looks(await tree(files)), tmp_path / "forks"
    forks.mkdir()
    delays = random.Random(6)
    for _ in range(8):
        process = await asyncio.create_subprocess_exec(
            sys.executable, "-c", BUSY, files.path, forks, stdout=asyncio.subprocess.PIPE
        )
        try:
            for _ in range(2):
                acknowledged = int(await process.stdout.readline())
            await asyncio.sleep(delays.uniform(0, 0.15))
        finally:
            process.kill()
            await process.wait()
        assert await files.check() == []
        assert await files.revision() >= acknowledged
        assert looks(await tree(files, "base")) == base
    for path in list(forks.glob("[0-9]*")):
        async with Workspace(path, backends=[]) as fork:
            assert (looks(await tree(fork)), await fork.check()) == (base, [])
    await internals.store(files).write(
        lambda db: db.execute("UPDATE leases SET expires_ns = 0").close()
    )
    await files.gc(keep=0)
    assert size_on_disk(files) < 4 << 20
