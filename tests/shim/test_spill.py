"""Files whose nodes the shim has moved to disk behave as all others do."""

import asyncio
import random

import pytest

from computer_host import Workspace
from tests.core import trees
from tests.core.test_random import scramble, scramble_on_host
from tests.faults.daemons import Standalone, remote
from tests.support import run

# Spills all that it can, at every chance.
EAGER = (
    "export COMPUTER_CACHE_DIR=$MOUNT_POINT-cache;"  # So that staging is not in the workspace.
    ' exec "$1" -c "from computerd.shim import spill; from computerd.main import main;'
    ' spill._FILES_PER_CACHE_MIB, spill._SPARED = -1, 0; main([])"'
)
NO_INOTIFY = "echo 0 > /proc/sys/user/max_inotify_instances && "


@pytest.fixture(params=[EAGER, NO_INOTIFY + EAGER], ids=["inotify", "full scans"])
async def ws(tmp_path, request):
    async with (
        Standalone("shim", wrapper=request.param) as daemon,
        Workspace(tmp_path / "ws.db", backends=[remote(f"unix:{daemon.socket}")]) as workspace,
    ):
        yield workspace
        assert await workspace.check() == []


async def test_either_side_changes_spilled_files(ws):
    for name in ("a/moved", "b/linked", "c/edited", "d/removed", "e/host", "f/gone", "g/far"):
        await ws.fs.write_text(name, f"{name}\n")
    await run(ws, "true")
    before = await ws.revision()
    await run(ws, "mkdir new; mv a/moved new; ln b/linked new; echo more >>c/edited; rm -r d")
    changes = await ws.diff(before)
    assert [each.old_path for each in changes if each.kind == "renamed"] == ["/workspace/a/moved"]
    await run(ws, "echo both >>new/linked")
    assert await ws.fs.read_text("b/linked") == "b/linked\nboth\n"
    assert await ws.fs.read_text("c/edited") == "c/edited\nmore\n"
    assert not await ws.fs.exists("d")
    inode = await run(ws, "stat -c %i g/far")
    await ws.fs.write_text("e/host", "newer\n")
    await ws.fs.remove("f", recursive=True)
    await ws.fs.rename("g/far", "a/near")
    assert await run(ws, "cat e/host; test ! -e f && stat -c %i a/near") == f"newer\n{inode}"
    assert await ws.conflicts() == []


async def test_random_changes_by_both_sides(ws):
    rng = random.Random(0)
    for step in range(10):
        await run(ws, scramble(f"shelf-{step}", 60, "."))
        await scramble_on_host(ws.fs, rng, 10)
        assert await trees.in_sandbox(ws) == await trees.on_host(ws)
    assert await ws.conflicts() == []


async def test_memory_does_not_follow_the_number_of_files(tmp_path):
    async def resident_kib(daemon):
        await run(ws, "true")
        with open(f"/proc/{daemon.pid}/status") as status:
            return int(status.read().split("RssAnon:")[1].split()[0])

    async with (
        Standalone("shim", COMPUTER_CACHE_MIB=1) as daemon,
        Workspace(tmp_path / "ws.db", backends=[remote(f"unix:{daemon.socket}")]) as ws,
    ):
        await asyncio.gather(*(ws.fs.write_text(f"0/{name}", "") for name in range(1000)))
        sizes = []
        for number in range(1, 40):
            await ws.fs.copy("0", str(number))
            sizes.append(await resident_kib(daemon))
        assert sizes[-1] - sizes[8] < 30_000 * 0.15  # In memory, a file takes about 0.7 KiB.
