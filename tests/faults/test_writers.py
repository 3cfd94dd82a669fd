"""The host, two daemons and a second host process, all on one workspace."""

import asyncio
import json
import subprocess
import sys

from computer_host import Workspace
from computer_host.backends import SandboxBackend
from tests.faults.daemons import wait_for
from tests.faults.host import Host
from tests.faults.workload import listing
from tests.support import run


async def test_every_writer_converges_and_no_version_vanishes(tmp_path, mount):
    path, rounds = tmp_path / "ws.db", 8
    backends = [SandboxBackend(id=each, mount=each) for each in ("fuse", "shim")]
    async with Workspace(path, backends=backends) as ws, Host(path=path, mount=mount) as other:

        def script(name, n):
            return f"mkdir -p d{n}; echo {name} >d{n}/{name}; echo {name} >>d{n}/contested"

        for n in range(rounds):
            await asyncio.gather(
                run(ws, script("a", n), backend="fuse"),
                run(ws, script("b", n), backend="shim"),
                other.call("exec", "sandbox", script("c", n)),
                ws.fs.write_text(f"d{n}/host", "host\n"),
                other.call("write", f"d{n}/other", n, 10),
            )
        await other.call("sync")
        await ws.sync()
        stored, every_file = await other.call("tree"), "find . -type f -exec sha1sum {} +"
        assert len(stored) == 6 * rounds
        for backend in ("fuse", "shim"):
            assert listing(await run(ws, every_file, backend=backend)) == stored
        assert listing((await other.call("exec", "sandbox", every_file))["stdout"]) == stored
        conflicts = await ws.conflicts()
        for contested in (f"/workspace/d{n}/contested" for n in range(rounds)):
            lost = [await ws.read_conflict(each) for each in conflicts if each.path == contested]
            versions = b"".join([await ws.fs.read_bytes(contested), *lost])
            assert set(versions.split()) == {b"a", b"b", b"c"}
        assert await ws.check() == []


async def test_a_version_that_lost_is_shown_and_can_be_taken_back(far, daemon, proxy):
    await run(far, "echo base | tee one >two")
    process = await far.spawn(
        f"{wait_for('cut')}; echo command | tee one >two; touch $OUTSIDE/done"
    )
    proxy.cut(refuse=True)
    daemon.tell("cut")
    await daemon.hear("done")
    for name in ("one", "two"):
        await far.fs.write_text(name, "host\n")
    proxy.reset()
    conflicts = (await process.wait()).conflicts
    assert list(conflicts) == await far.conflicts()
    one, two = sorted(conflicts, key=lambda conflict: conflict.path)
    assert await far.read_conflict(one) == b"host\n"
    cli = [sys.executable, "-c", "from computer_host.cli import main; main()", "-w", far.path]
    shown = await asyncio.to_thread(subprocess.check_output, [*cli, "conflicts", "--json"])
    assert {each["path"] for each in json.loads(shown)} == {one.path, two.path}
    await far.resolve(one, keep="other")
    await far.resolve(two, keep="current")
    assert await run(far, "cat one two") == "host\ncommand\n"
    assert await far.conflicts() == []
