"""A workspace's files are moved, deleted or replaced while it is open, or are read-only."""

import contextlib
import os
import re
import signal
import sqlite3
import subprocess
import sys
import tempfile

import pytest

from computer_host import StoreError, SyncError, Workspace
from computer_host._store import checkpoints, location
from computer_host.backends import SandboxBackend
from tests import internals
from tests.support import eventually, need, run


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(location, "_OPEN_WAIT", 0.1)
    (tmp_path / "home").mkdir()
    return tmp_path / "home/ws.db"


async def contents(path):
    async with Workspace(path, backends=[]) as ws:
        assert await ws.check() == []
        return {name: await ws.fs.read_text(name) for name in await ws.fs.listdir()}


def named_in(error):
    return re.search(r"All that was stored is in (\S+):", str(error))[1]


def shell(command, path):
    subprocess.run(command, shell=True, cwd=path.parent.parent, check=True)


# What happens, and the file that then holds the data. None stands for a recovered copy.
EVENTS = {
    "mv home/ws.db new.db": "new.db",
    "mv home/ws.db* .": "ws.db",
    "mv home away": "away/ws.db",
    "rm home/ws.db-wal": "home/ws.db",
    "rm home/ws.db-shm": "home/ws.db",
    "mv home/ws.db-wal log; touch home/ws.db-wal": "home/ws.db",
    "rm home/ws.db": None,
    "rm -r home": None,
    "mv other.db home/ws.db": None,
}


@pytest.mark.parametrize("then", ["write", "record", "close"])
@pytest.mark.parametrize(("event", "home"), EVENTS.items())
async def test_nothing_stored_is_lost(path, tmp_path, event, home, then):
    async with Workspace(tmp_path / "other.db", backends=[]) as other:
        await other.fs.write_text("other", "its own")
    ws = await Workspace(path, backends=[]).open()
    await ws.fs.write_text("f", "stored")
    shell(event, path)
    if then != "close":
        write = ws.fs.mkdir("d") if then == "write" else ws.records("r").update({"k": b"v"})
        with pytest.raises(StoreError, match="moved, deleted or replaced") as raised:
            await write
        assert not home or named_in(raised.value) == str(tmp_path / home)
        assert [match.path async for match in ws.fs.grep("stored")] == ["/workspace/f"]
    with contextlib.nullcontext() if home else pytest.raises(StoreError) as raised:
        await ws.close()
    assert await contents(tmp_path / home if home else named_in(raised.value)) == {"f": "stored"}
    if "other.db" in event:
        assert await contents(path) == {"other": "its own"}


async def test_a_move_during_a_transaction_fails_it(path, tmp_path):
    async with Workspace(path, backends=[]) as ws:
        with pytest.raises(StoreError, match=r"new\.db"):
            await internals.store(ws).write(lambda db: path.rename(tmp_path / "new.db"))


async def test_a_command_is_told(path, tmp_path, mount):
    ws = await Workspace(path, backends=[SandboxBackend(mount=mount)]).open()
    try:
        await run(ws, "echo one >f")
        path.rename(tmp_path / "new.db")
        with pytest.raises(SyncError, match=r"is in \S+new\.db"):
            await ws.exec("echo two >f")
    finally:
        with pytest.raises(SyncError):
            await ws.close()
    assert await contents(tmp_path / "new.db") == {"f": "one\n"}


HOLDER = """
import sys
from computer_host.blocking import Workspace
ws = Workspace(sys.argv[1], backends=[])
ws.fs.write_text("theirs", "stored")
print(flush=True)
sys.stdin.read()
"""


@contextlib.contextmanager
def held_elsewhere(path):
    command = [sys.executable, "-c", HOLDER, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline()
            yield process
        finally:
            process.kill()


async def test_an_idle_process_rescues_its_log_and_others_keep_out(path, tmp_path):
    with held_elsewhere(path) as process:
        async with Workspace(path, backends=[]) as ws:
            await ws.fs.write_text("ours", "stored")
        process.send_signal(signal.SIGSTOP)  # Stopped, so that it cannot notice yet.
        path.rename(tmp_path / "new.db")
        for name in path, tmp_path / "new.db":
            with pytest.raises(StoreError, match="still has it open"):
                await Workspace(name, backends=[]).open()
        process.send_signal(signal.SIGCONT)
        await eventually(lambda: not os.listdir(path.parent))
        assert await contents(path) == {}
    assert await contents(tmp_path / "new.db") == {"ours": "stored", "theirs": "stored"}


async def test_one_process_does_not_open_a_file_under_two_names(path, tmp_path):
    async with Workspace(path, backends=[]):
        os.link(path, tmp_path / "link.db")
        with pytest.raises(StoreError, match="still has it open"):
            await Workspace(tmp_path / "link.db", backends=[]).open()


@pytest.mark.parametrize(
    ("state", "locked"),
    [("closed", "home/ws.db"), ("closed", "home"), ("open", "-R home"), ("log only", "-R home")],
)
async def test_a_read_only_workspace_is_read_and_left_untouched(path, tmp_path, state, locked):
    unprivileged = ["unshare", "--user"]  # Root could write it all the same.
    need(subprocess.run([*unprivileged, "true"]).returncode == 0, "user namespaces")
    program = """
import sys
from computer_host import StoreError
from computer_host.blocking import Workspace
with Workspace(sys.argv[1], backends=[], retention=60) as ws:
    print(ws.fs.listdir(), len(list(ws.fs.grep("stored"))), len(ws.log()), ws.check())
    ws.fork(sys.argv[2])
    for write in lambda: ws.fs.write_text("f", ""), lambda: ws.snapshot("s"), ws.gc:
        try:
            write()
        except StoreError as error:
            print("is read-only" in str(error))
with Workspace(sys.argv[2], backends=[]) as ws:
    ws.fs.write_text("f", "")
"""
    with held_elsewhere(path) as process:
        if state != "open":
            process.stdin.close() if state == "closed" else process.kill()
            process.wait()
        if state == "log only":
            os.unlink(f"{path}-shm")
        shell(f"chmod a-w {locked}", path)
        before = sorted(os.listdir(path.parent)), path.read_bytes()
        command = [*unprivileged, sys.executable, "-c", program, path, tmp_path / "fork.db"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=100)
        assert (done.stdout, done.stderr) == ("['theirs'] 1 2 []\nTrue\nTrue\nTrue\n", "")
        assert (sorted(os.listdir(path.parent)), path.read_bytes()) == before


async def test_no_other_connection_can_commit_during_a_checkpoint(path, tmp_path, monkeypatch):
    """SQLite's WAL-reset bug needs one to."""
    monkeypatch.setattr(checkpoints, "_LOG_LIMIT", 1 << 20)
    excluded = []

    def try_to_write(statement):
        if "wal_checkpoint" in statement:
            with contextlib.closing(sqlite3.connect(path, timeout=0)) as other:
                try:
                    other.execute("BEGIN IMMEDIATE")
                    excluded.append(False)
                except sqlite3.OperationalError:
                    excluded.append(True)

    async with Workspace(path, backends=[]) as ws:
        store = internals.store(ws)
        await store.write(lambda db: db.connection.set_trace_callback(try_to_write))
        automatic = await store.write(lambda db: db.execute("PRAGMA wal_autocheckpoint").fetchone())
        assert automatic == (0,)
        for _ in range(20):
            await ws.fs.write_bytes("f", os.urandom(300_000))
            assert os.path.getsize(f"{path}-wal") < 2 << 20
        by_writes = len(excluded)
        await ws.gc(keep=0)
        assert os.path.getsize(f"{path}-wal") < 20_000
    assert 2 <= by_writes < 10
    assert len(excluded) > by_writes
    assert all(excluded)
