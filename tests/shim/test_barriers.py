"""A barrier stores every write that came before it, even one that raises no useful event."""

import os
import sys

import pytest

from computer_host import Workspace
from computer_host.backends import SandboxBackend
from tests.faults.daemons import Standalone, remote
from tests.support import run

# Links go beside /workspace. /tmp or the home is a mount of its own if this checkout lies in it.
# Each leaves "new" in src/a. Size and mtime are put back, so that only the ctime tells.
THROUGH_LINKS = [
    "cp -al src tmp; put tmp/a; rm -r tmp",
    "ln src/a b; put b; rm b",
    "ln src/a b; put b; touch c; mv c b; mv b src",
    "ln src/a b; mv b c; put c; rm c",
    "ln src/a /away/a; put /away/a; rm /away/a",
    "mkdir -p /far/x/y; ln src/a /far/x/y/a; put /far/x/y/a; rm -r /far/x",
    "ln src/a b; mv b /away/b; put /away/b; rm /away/b",
    "ln src/a b; put b; rm b; mv src/a src/b; mv src/b src/a",
    "mv src /away; put /away/src/a; mv /away/src .",
]
PUT = 'put() { echo new > "$1"; touch -d @5 "$1"; }; '

# Takes orders on its input, and answers each with a line.
OBEDIENT = "import mmap, os, sys\nfor line in sys.stdin: exec(line); print(flush=True)"


async def obedient(ws):
    process = await ws.spawn([sys.executable, "-c", OBEDIENT])
    events = process.events()

    async def order(line):
        await process.write(line + "\n")
        assert (await anext(events)).data == b"\n"
        assert await ws.sync() == ()

    return order


async def test_writes_through_links_that_came_and_went(ws):
    await run(ws, "mkdir /away")
    for script in THROUGH_LINKS:
        await run(ws, "mkdir -p src; echo old > src/a; touch -d @5 src/a; sleep .06")
        await run(ws, "mkdir d; rmdir d")  # So that the file is not read again for being new.
        result = await ws.exec(PUT + script)
        assert (await ws.fs.read_text("src/a"), result.skipped) == ("new\n", ()), script


async def test_writes_through_a_link_that_stays_outside(ws):
    await run(ws, "mkdir -p /away/x/y; echo 0 > /away/x/y/a; ln /away/x/y/a a")
    await run(ws, "echo 1 > /away/x/y/a")
    assert await ws.fs.read_text("a") == "1\n"
    await run(ws, "mv /away/x /moved")
    await run(ws, "echo 2 > /moved/y/a; chmod 600 /moved/y/a")
    assert (await ws.fs.read_text("a"), (await ws.fs.stat("a")).mode) == ("2\n", 0o600)


async def test_writes_to_a_file_that_is_open_under_a_removed_name(ws):
    await run(ws, "mkdir d /away; touch a b; ln a d/a; ln b /away/b")
    order = await obedient(ws)
    await order("a, b = os.open('d/a', os.O_WRONLY), os.open('/away/b', os.O_WRONLY)")
    await order("os.unlink('d/a'); os.rmdir('d'); os.unlink('/away/b')")
    await order("os.write(a, b'1'); os.write(b, b'1')")
    assert [await ws.fs.read_text(name) for name in "ab"] == ["1", "1"]
    await order("os.write(a, b'2'); os.write(b, b'2'); os.close(a); os.close(b)")
    assert [await ws.fs.read_text(name) for name in "ab"] == ["12", "12"]


@pytest.mark.parametrize("disk", ["the sandbox's", "tmpfs"])
async def test_writes_through_mappings(tmp_path, disk):
    daemon = Standalone("shim")
    backend = remote(f"unix:{daemon.socket}") if disk == "tmpfs" else SandboxBackend(mount="shim")
    async with daemon, Workspace(tmp_path / "ws.db", backends=[backend]) as ws:
        await ws.fs.write_bytes("f", bytes(1))
        order = await obedient(ws)
        await order("import time; fd = os.open('f', os.O_RDWR); time.sleep(.06)")
        for value, line in enumerate(
            [
                "m = mmap.mmap(fd, 1); m[0] += 1; m.close()",
                "m = mmap.mmap(fd, 1); m[0] += 1; m.flush(); os.fsync(fd)",
                "m[0] += 1; time.sleep(.06)",
                "m[0] += 1; m.flush()",  # Its page is dirty already, so no time moves.
                "os.close(fd); os.rename('f', 'g'); m[0] += 1; os.rename('g', 'f')",
            ],
            1,
        ):
            await order(line)
            assert await ws.fs.read_bytes("f") == bytes([value]), line


async def test_an_overwrite_that_comes_with_an_append_is_stored(ws):
    await run(ws, "head -c 9M /dev/urandom > big")
    for offset in (5_000_000, 0, 9 << 20):
        script = f"printf x | dd of=big bs=1 seek={offset} conv=notrunc; echo more >> big"
        await run(ws, script)
        data = await ws.fs.read_bytes("big")
        assert (data[offset], data[-5:]) == (ord("x"), b"more\n")


async def test_files_on_two_devices_with_one_inode_number_stay_two(tmp_path):
    mounts = "; ".join(
        f"mkdir -p $MOUNT_POINT/{d}; mount -t tmpfs x $MOUNT_POINT/{d}" for d in "ab"
    )
    async with (
        Standalone("shim", wrapper=f'{mounts}; exec "$@"') as daemon,
        Workspace(tmp_path / "ws.db", backends=[remote(f"unix:{daemon.socket}")]) as ws,
    ):
        script = "for d in a b; do echo $d > $d/f; ln $d/f $d/g; done; stat -c %i a/f b/f"
        assert len(set((await run(ws, script)).split())) == 1
        assert [await ws.fs.read_text(os.path.join(d, "g")) for d in "ab"] == ["a\n", "b\n"]
