"""Runs the configuration and the commands of docs/backup.md, against a real S3 server."""

import asyncio
import contextlib
import os
import re
import shutil
import signal
import sys
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path

import pytest

from computer_host import Workspace
from computer_host.assets import S3Assets
from computer_host.backends import SandboxBackend
from tests.assets.links import fetch
from tests.assets.programs import program
from tests.assets.s3_server import KEYS, s3_server
from tests.faults import busy
from tests.faults.daemons import ROOT, Standalone, remote, wait_for
from tests.faults.proxy import Proxy
from tests.support import eventually, run

PAGE = (ROOT / "docs/backup.md").read_text()
(CONFIGURATION,) = re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL)
REPLICATE, WAIT, RESTORE, GO_BACK = re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)


@pytest.fixture(scope="module")
def endpoint(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as url:
        yield url


class Machine:
    """A folder with the page's configuration, and a shell with its variables."""

    def __init__(self, folder, endpoint, prefix):
        folder.mkdir()
        (folder / "litestream.yml").write_text(CONFIGURATION)
        self.folder, self.path = folder, folder / "agent.db"
        programs = [Path(program("litestream")).parent, Path(sys.executable).parent]
        self._env = {f"AWS_{name.upper()}": value for name, value in KEYS.items()} | {
            "PATH": os.pathsep.join([*map(str, programs), os.defpath]),
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_EC2_METADATA_DISABLED": "true",
            "BACKUP_URL": f"s3://shares/{prefix}",
        }

    async def run(self, script, **env):
        process = await self._start(script, env)
        assert await asyncio.wait_for(process.wait(), 60) == 0

    @contextlib.asynccontextmanager
    async def replicating(self, script=REPLICATE, **env):
        """It ends as in a crash, with no last upload."""
        (self.folder / "litestream.sock").unlink(missing_ok=True)
        process = await self._start(script, env)
        try:
            await eventually((self.folder / "litestream.sock").exists, timeout=60)
            yield
        finally:
            os.killpg(process.pid, signal.SIGKILL)
            await process.wait()

    async def _start(self, script, env):
        options = {"cwd": self.folder, "env": self._env | env, "start_new_session": True}
        return await asyncio.create_subprocess_exec("bash", "-ec", script, **options)


@pytest.fixture
def machine(tmp_path, endpoint):
    return lambda name: Machine(tmp_path / name, endpoint, tmp_path.name)


async def test_a_workspace_in_use_outlives_its_disk(machine, endpoint, tmp_path):
    old, new, third = machine("old"), machine("new"), machine("third")
    (outside := tmp_path / "outside").mkdir()
    sandbox = SandboxBackend(writable_binds={outside: "/outside"})
    assets = S3Assets("shares", endpoint=endpoint, **KEYS)
    async with Workspace(old.path, backends=[sandbox], assets=assets) as ws, old.replicating():
        await ws.fs.write_text("note", "first")
        await ws.snapshot("mark")
        await ws.records("app").update({"key": b"value"})
        link = await ws.assets.share("note")
        await ws.fs.write_text("collected", "only in the backup")
        await old.run(WAIT)
        await asyncio.sleep(1.1)  # S3 tells the time in whole seconds.
        moment = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        await asyncio.sleep(1.1)
        await ws.fs.remove("collected")

        (outside / "counts").touch()
        writer = await ws.spawn("mkdir busy; cd busy; " + busy.command("wal", "/outside"))
        await eventually(lambda: busy.counts(outside))
        collected = 0
        for _ in range(4):  # The file grows and shrinks.
            await run(ws, "head -c 3M /dev/urandom >churn")
            collected += (await ws.gc(keep=0)).revisions
            await old.run(WAIT)
        covered = busy.counts(outside)[-1]
        await run(ws, "printf last >note")
        await old.run(WAIT)
        churn = await ws.fs.read_bytes("churn")
        assert collected and covered and await ws.check() == []
        (outside / "stop").touch()
        assert (await writer.wait()).exit_code == 0
    shutil.rmtree(old.folder)

    await new.run(RESTORE)
    await new.run(GO_BACK, MOMENT=moment)
    assert {path.name: path.read_text() for path in (new.folder / "earlier").iterdir()} == {
        "note": "first",
        "collected": "only in the backup",
    }
    next_backup = {"BACKUP_URL": f"s3://shares/{tmp_path.name}-next"}
    async with new.replicating(**next_backup), Workspace(new.path) as ws:
        assert await busy.stored_count(ws.fs, "wal", "busy") >= covered
        assert await ws.fs.read_bytes("churn") == churn
        assert await ws.fs.at("mark").read_text("note") == "first"
        assert await ws.records("app").get("key") == b"value"
        assert await run(ws, "cat note; printf again >note") == "last"
        await new.run(WAIT)
    async with Workspace(new.path, backends=[]) as ws:
        await ws.fs.write_text("late", "while Litestream was down")
    async with new.replicating(**next_backup):
        await new.run(WAIT)
    assert (await fetch(link)).content == b"first"

    await third.run(RESTORE, **next_backup)
    async with Workspace(third.path, backends=[]) as ws:
        assert await ws.fs.read_text("note") == "again"
        assert await ws.fs.read_text("late") == "while Litestream was down"
        await ws.fork(third.folder / "fork.db")
        async with Workspace(third.folder / "fork.db", backends=[]) as fork:
            assert fork.id != ws.id and await fork.check() == []


@pytest.mark.long
async def test_the_log_is_emptied_beside_a_busy_writer_and_the_backup_misses_nothing(machine):
    old, new = machine("old"), machine("new")
    log, sizes = Path(f"{old.path}-wal"), [0]

    def times_emptied():
        return sum(later < earlier for earlier, later in pairwise(sizes))

    async with Workspace(old.path, backends=[]) as ws:
        async with old.replicating(LONGEST_LOG="12M"), asyncio.timeout(100):
            while times_emptied() < int(os.environ.get("BACKUP_ROUNDS", 2)):
                await ws.fs.write_bytes(f"d/{len(sizes) % 50}", os.urandom(1000))
                sizes.append(log.stat().st_size)
        async with old.replicating():
            await old.run(WAIT)
            modes = {each.stat().st_mode & 0o77 for each in old.folder.glob(".*/**/*.ltx")}
        await new.run(RESTORE)
        async with Workspace(new.path, backends=[]) as restored:
            assert (await restored.log(), modes) == (await ws.log(), {0})


async def test_a_checkpoint_while_litestream_is_down_hides_no_write(machine):
    old, new = machine("old"), machine("new")
    async with Workspace(old.path, backends=[]) as ws:
        async with old.replicating():
            await ws.fs.write_bytes("first", os.urandom(4 << 20))
            await old.run(WAIT)
        await ws.fs.write_text("while it was down", "")
        await ws.records("app").update({"key": os.urandom(1000)})
        log = Path(f"{old.path}-wal")
        while log.stat().st_size < 32 << 20:  # The commit that passes this makes a checkpoint.
            await ws.records("app").update({"filler": os.urandom(1 << 20)})
        await ws.fs.write_text("in the new log", "")
        # Litestream alone, as if the script's `gc` had found the log in use.
        async with old.replicating(script="litestream replicate -config litestream.yml"):
            await old.run(WAIT)
        await new.run(RESTORE)
        async with Workspace(new.path, backends=[]) as restored:
            assert await restored.records("app").items() == await ws.records("app").items()
            assert await restored.fs.listdir() == await ws.fs.listdir()


@pytest.mark.parametrize(("mount", "behind"), [("fuse", True), ("shim", True), ("fuse", False)])
async def test_a_running_daemon_meets_the_restored_workspace(machine, mount, behind):
    old, new = machine("old"), machine("new")
    async with Standalone(mount) as daemon, Proxy(daemon.socket) as proxy:
        async with Workspace(old.path, backends=[remote(proxy.url)]) as ws:
            async with old.replicating():
                await run(ws, "touch backed-up removed")
                await run(ws, f"({wait_for('away')}; rm removed; touch unsaved $OUTSIDE/done) &")
                await old.run(WAIT)
            if behind:
                await run(ws, "touch too-late")
        daemon.tell("away")
        await daemon.hear("done")
        await new.run(RESTORE)
        async with Workspace(new.path, backends=[remote(proxy.url)]) as ws:
            expected = ["backed-up", *(["removed"] if behind else []), "unsaved"]
            assert (await run(ws, "ls")).split() == await ws.fs.listdir() == expected
            assert await ws.check() == []
