"""A workspace that a release stored opens whole, however its migration is disturbed."""

import asyncio
import os
import re
import shutil
import subprocess
import sys

import pytest
from click.testing import CliRunner

from computer_host import StoreError, Workspace
from computer_host._store import migrate, schema
from computer_host.backends import SandboxBackend
from computer_host.cli.main import main
from computer_host.repl import Repl
from tests.history.test_format import build
from tests.history.trees import sql
from tests.release import stored_by_release
from tests.release.conftest import RELEASES
from tests.release.stored_by_release import describe
from tests.repl.support import value
from tests.support import need, run

HOLD = """
import sys
from computer_host.blocking import Workspace
with Workspace(sys.argv[1], backends=[]):
    print("open", flush=True)
    input()
"""
# Dies at the Nth score of SQLite's instructions, or else says that it has finished.
KILLED = """
import os, sys
from computer_host._store import migrate
ticks, connect = iter(range(int(sys.argv[2]), -1, -1)), migrate.connect

def doomed(*arguments):
    db = connect(*arguments)
    db.execute("PRAGMA cache_size = 1")  # So that unfinished work reaches the disk.
    db.set_progress_handler(lambda: not next(ticks) and os._exit(9), 20)
    return db

migrate.connect = doomed
migrate.upgrade(sys.argv[1])
"""
# Opens a copy of the file on a small disk, with more room each time, until that succeeds.
CRAMPED = """
import os, shutil, sqlite3, sys
from contextlib import closing
from computer_host.blocking import Workspace
path, filler = shutil.copy(sys.argv[1], sys.argv[2]), sys.argv[2] + "/filler"
with open(filler, "wb") as file:
    os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(filler).free)
while True:
    os.truncate(filler, os.path.getsize(filler) - (64 << 10))
    try:
        with Workspace(path, backends=[]) as ws:
            sys.exit(print(ws.check(), ws.fs.read_text("contested")))
    except OSError as error:
        with closing(sqlite3.connect(path)) as db:
            query = "SELECT * FROM pragma_user_version, pragma_integrity_check"
            print(error.strerror, *db.execute(query).fetchone())
"""


@pytest.fixture(scope="module")
def stored(tmp_path_factory, release, source):
    """The folder in which a release stored a workspace and was killed, and what it saw there."""
    folder = tmp_path_factory.mktemp("stored")
    command = [sys.executable, stored_by_release.__file__, folder, str(RELEASES[release])]
    done = subprocess.run(command, env=running(source), stdout=subprocess.PIPE, timeout=120)
    assert done.returncode == 0
    return folder, done.stdout.decode().strip()


def running(source):
    return {**os.environ, "PYTHONPATH": f"{source}/host:{source}/protocol:{source}/computerd"}


def copy(stored, folder):
    folder.mkdir(exist_ok=True)
    for each in stored[0].glob("ws.db*"):
        shutil.copy(each, folder)
    return folder / "ws.db"


@pytest.fixture
def older(tmp_path, stored, source):
    """A released program that has the workspace open."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, "-c", HOLD, copy(stored, tmp_path)]
    with subprocess.Popen(command, env=running(source), **pipes) as process:
        assert process.stdout.readline() == "open\n"
        yield process
        process.kill()


async def test_it_refuses_beside_an_older_program_and_then_waits_for_it(
    older, stored, release, tmp_path, monkeypatch
):
    process, seen, path = older, stored[1], tmp_path / "ws.db"
    with monkeypatch.context() as patch:
        patch.setattr(migrate, "_WAIT", 0.3)
        with pytest.raises(StoreError, match="another program has it open"):
            await Workspace(path).open()
    assert sql(path, "PRAGMA user_version") == [(RELEASES[release],)]

    async def look():
        async with Workspace(path) as ws:
            return await describe(ws)

    looks = asyncio.gather(*(look() for _ in range(4)))
    await asyncio.sleep(0.3)
    process.communicate("\n")
    assert await looks == [seen] * 4


@pytest.mark.parametrize("growth", [6, pytest.param(1.1, marks=pytest.mark.long)])
async def test_a_kill_at_any_point_leaves_it_whole(stored, tmp_path, growth):
    kills = 0
    for scores in sorted({int(growth**power) for power in range(150)}):
        path = copy(stored, tmp_path / str(scores))
        code = subprocess.run([sys.executable, "-c", KILLED, path, str(scores)])
        async with Workspace(path) as ws:
            assert await describe(ws) == stored[1]
        if code.returncode != 9:
            break
        kills += 1
    assert (code.returncode, kills >= 3) == (0, True), kills


async def test_the_schema_becomes_a_new_files_and_large_tables_stay(
    stored, release, tmp_path, files
):
    def schema_of(path):
        rows = sql(path, "SELECT name, sql FROM sqlite_master WHERE sql NOT NULL ORDER BY 1")
        return [(name, re.findall(r"\w+|\S", re.sub("--.*", "", text))) for name, text in rows]

    path = copy(stored, tmp_path)
    large = ["chunks", "uses"]
    if RELEASES[release] > 1:
        large += ["nodes", "entries", "revisions", "records"]
    # A table that is made again comes last.
    pages = f"SELECT name, rowid FROM sqlite_master WHERE tbl_name IN {tuple(large)} ORDER BY 1"
    before = sql(path, pages)
    migrate.upgrade(str(path))
    assert (schema_of(path), sql(path, pages)) == (schema_of(files.path), before)


@pytest.mark.parametrize("version", [1, 2])
def test_a_full_disk_leaves_it_as_it_was(tmp_path, version):
    (disk := tmp_path / "disk").mkdir()
    mount = 'mount -t tmpfs -o size=4m small "$0" && exec "$@"'
    on_small_disk = ["unshare", "-rm", "sh", "-c", mount, disk]
    need(subprocess.run([*on_small_disk, "true"]).returncode == 0, "user namespaces")
    program = [*on_small_disk, sys.executable, "-c", CRAMPED, build(tmp_path, version), disk]
    done = subprocess.run(program, capture_output=True, text=True, timeout=100)
    *refusals, last = done.stdout.splitlines()
    assert last == "[] replica" and len(refusals) >= 3, done.stderr
    assert all("no room to upgrade" in it and it.endswith(f" {version} ok") for it in refusals)


def test_only_a_long_one_reports_its_progress(tmp_path, monkeypatch, caplog):
    migrate.upgrade(str(build(tmp_path, 2)))
    assert caplog.messages == []
    (tmp_path / "old.db").unlink()
    monkeypatch.setattr(migrate, "_REPORT_EVERY", 0)
    done = CliRunner().invoke(main, ["-w", str(build(tmp_path, 1)), "cat", "contested"])
    shares = [int(each) for each in re.findall(r"upgrading .* format 3: (\d+)%", done.stderr)]
    assert (done.stdout, shares[-1]) == ("replica", 100)
    assert shares == sorted(shares) and len(set(shares)) > 10


def test_leases_and_ids_carry_over(tmp_path):
    path = build(tmp_path, 1)
    leases = "SELECT id, floor, expires_ns, incarnation, holder, first_id, sequence FROM leases"
    counters = "SELECT * FROM sqlite_sequence"
    before = sql(path, leases), set(sql(path, counters))
    migrate.upgrade(str(path))
    assert sql(path, leases) == before[0] != []
    assert set(sql(path, counters)) >= before[1] != set()


@pytest.mark.parametrize("release", ["d99b920"], indirect=True)
async def test_branches_homes_pulls_and_sessions_go_on(stored, tmp_path):
    path = copy(stored, tmp_path)
    async with Workspace(path, branch="try", backends=[SandboxBackend(keep_home=True)]) as ws:
        assert await run(ws, "cat ~/rc") == "main\ntry\n"
        async with Repl(ws) as repl:
            assert await value(repl, "next()") == 42
    async with Workspace(path, backends=[]) as ws:
        revisions = [each.revision for each in await ws.log(search="~/d/both")]
        homes = [await ws.root.read_text("~/d/both", at=each) for each in revisions]
        assert homes == ["main\n", "base\n"]
        assert await ws.root.at("main").listdir() == ["home", "workspace"]
        conflicts = await ws.conflicts()
        assert sorted(each.path for each in conflicts) == ["/workspace/contested", "~/d/both"]
        for each in conflicts:
            await ws.resolve(each, keep="other")
        assert await ws.root.read_text("/home/agent/d/both") == "try\n"
        assert await ws.fs.read_text("contested") == "try"
        await ws.gc(keep=0)
        # Main has taken back a line that it merged. From too early a base, that would return.
        assert (await ws.merge("nested")).conflicts == ()
        assert await ws.fs.read_text("project/list") == "1\n2\n3\n4\nfive\n"
        (local := stored[0] / "project" / "list").write_text("1\n2\nlocal\n4\n5\n")
        await ws.fs.pull("project", local.parent)
        assert (local.read_text(), await ws.check()) == ("1\n2\nlocal\n4\nfive\n", [])


@pytest.mark.parametrize("release", ["d99b920"], indirect=True)
async def test_branches_keep_their_ancestry(stored, tmp_path):
    async def merged(name):
        assert (await ws.merge(name)).conflicts == ()
        return [each for each in await ws.fs.listdir() if each.startswith("from-")]

    async with Workspace(copy(stored, tmp_path), branch="right", backends=[]) as ws:
        await ws.gc(keep=0)
        assert await merged("left") == await merged("x") == []
        assert (await merged("undone"), await ws.check()) == (["from-undone"], [])


@pytest.mark.parametrize("version", [1, 2])
async def test_a_read_only_file_is_read_as_it_is(tmp_path, monkeypatch, version):
    before = (path := build(tmp_path, version)).read_bytes()
    monkeypatch.setattr("computer_host._store.location.is_writable", lambda path: False)
    async with Workspace(path, backends=[]) as ws:
        assert (await ws.fs.read_text("contested"), await ws.check()) == ("replica", [])
        await ws.fork(tmp_path / "writable.db")
    assert path.read_bytes() == before
    assert sql(tmp_path / "writable.db", "PRAGMA user_version") == [(schema.FORMAT_VERSION,)]
