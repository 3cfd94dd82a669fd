"""A damaged workspace file gives the right bytes or an error, to every reader."""

import contextlib
import io
import os
import random
import shutil
import sqlite3
import tarfile

import pytest

from computer_host import StoreError, Workspace
from computer_host.backends import SandboxBackend
from tests.support import run

SEEDS = int(os.environ.get("DAMAGE_SEEDS", "25"))
RNG = random.Random(0)
OLD = {
    "a.txt": b"needle one\n" * 30,
    "d/b.txt": b"needle two\n" * 300,
    "d/e/big": RNG.randbytes(150_000),
    "d/empty": b"",
    **{f"many/{n}": b"needle %d\n" % n for n in range(8)},
}
NEW = OLD | {"a.txt": b"needle three\n" * 30, "d/c.txt": b"needle four\n"}

# Modes and times are left out, as the format has nothing to check them against.
COLUMNS = {
    "nodes": ["kind", "size", "content", "content", "content"],
    "chunks": ["hash", "size", "data"],
    "conflicts": ["node_kind", "size", "content"],
}


async def build(path):
    async with Workspace(path, backends=[]) as ws:
        for name, data in OLD.items():
            await ws.fs.write_bytes(name, data)
        await ws.snapshot("old")
        for name, _ in NEW.items() - OLD.items():
            await ws.fs.write_bytes(name, NEW[name])
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        db.execute(
            "INSERT INTO conflicts (branch, id, revision, kind, path, node_kind, mode, mtime_ns,"
            " size, content) SELECT 0, 1, 1, 'content', CAST('a.txt' AS BLOB),"
            " kind, mode, mtime_ns, size, content FROM nodes WHERE size = 150000"
        )
        db.execute(
            "INSERT INTO uses SELECT chunk, -1, 1 FROM uses"
            " JOIN nodes ON id = owner AND size = 150000"
        )
    return path


def flipped(value, rng):
    if isinstance(value, int):
        return value ^ 1 << rng.randrange(max(3, value.bit_length() + 2))
    data = bytearray(value or b"\0")
    near_a_length = len(data) % 36 == 0 and rng.random() < 0.6
    data[-rng.randint(1, 4) if near_a_length else rng.randrange(len(data))] ^= 1 << rng.randrange(8)
    return bytes(data)


def flip_a_value(path, rng):
    """As a bad write would: the indexes agree with the wrong value."""
    table = rng.choice(list(COLUMNS))
    column = rng.choice(COLUMNS[table])
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        row, value = rng.choice(db.execute(f"SELECT rowid, {column} FROM {table}").fetchall())
        db.execute(f"UPDATE {table} SET {column} = ? WHERE rowid = ?", (flipped(value, rng), row))
    return table, column, row


def flip_on_disk(path, rng):
    """Any bit of a table or index that reading uses, in a row or in its page's own structure."""
    with contextlib.closing(sqlite3.connect(path)) as db:
        query = "SELECT name, rootpage FROM sqlite_master WHERE tbl_name IN (?, ?, ?, ?, ?, ?)"
        tables = ("nodes", "entries", "chunks", "conflicts", "snapshots", "revisions")
        name, page = rng.choice(db.execute(query, tables).fetchall())
    data, start = bytearray(path.read_bytes()), (page - 1) * 8192
    cells, first = (int.from_bytes(data[start + at : start + at + 2]) for at in (3, 5))
    offset = rng.choice([*range(12 + 2 * cells), *range(first, 8192)])
    data[start + offset] ^= 1 << rng.randrange(8)
    path.write_bytes(data)
    return name, offset


async def readings(ws, out):
    """What each reader gives, or StoreError."""

    async def streamed(name):
        return b"".join([piece async for piece in ws.fs.read_stream(name)])

    async def grep():
        return [(match.path, match.text) async for match in ws.fs.grep("needle")]

    async def download(files):
        shutil.rmtree(out, ignore_errors=True)
        assert not (await files.download(".", out)).skipped
        return {str(f.relative_to(out)): f.read_bytes() for f in out.rglob("*") if f.is_file()}

    async def tar():
        await ws.fs.download_tar(".", archive := io.BytesIO())
        with tarfile.open(fileobj=io.BytesIO(archive.getvalue())) as opened:
            return {each.name: opened.extractfile(each).read() for each in opened if each.isfile()}

    async def patch():
        lines = (await ws.patch("old")).splitlines()
        return [line for line in lines if b" mode " not in line and not line.startswith(b"index")]

    readers = {
        **{f"read {name}": ws.fs.read_bytes(name) for name in NEW},
        "old": ws.fs.read_bytes("a.txt", at="old"),
        "end": ws.fs.read_bytes("d/b.txt", 3000),
        "stream": streamed("d/e/big"),
        "grep": grep(),
        "download": download(ws.fs),
        "download old": download(ws.fs.at("old")),
        "tar": tar(),
        "patch": patch(),
        "conflict": ws.read_conflict(1),
    }
    found = {}
    for name, reader in readers.items():
        try:
            found[name] = await reader
        except StoreError:
            found[name] = StoreError
        except Exception as error:
            found[name] = repr(error)
    return found


@pytest.mark.parametrize("flip", [flip_a_value, flip_on_disk])
async def test_random_flips(tmp_path, flip):
    sound = await build(tmp_path / "sound.db")
    async with Workspace(shutil.copy(sound, tmp_path / "ws.db"), backends=[]) as ws:
        right = await readings(ws, tmp_path / "out")
        assert (right["download"], right["download old"], await ws.check()) == (NEW, OLD, [])
        assert StoreError not in right.values()
    wrong, noticed = [], 0
    for seed in range(SEEDS):
        shutil.copy(sound, ws.path)
        where = flip(ws.path, random.Random(seed))
        with contextlib.suppress(StoreError):
            async with ws:
                found = await readings(ws, tmp_path / "out")
                noticed += StoreError in found.values()
                if bad := {
                    k: str(v)[:60] for k, v in found.items() if v not in (right[k], StoreError)
                }:
                    wrong.append((seed, where, len(bad), next(iter(bad.items()))))
                await ws.check()
    assert not wrong, "\n".join(map(str, wrong))
    assert noticed > SEEDS // 10


async def test_a_sandbox_is_given_no_wrong_bytes_and_can_fix_them(tmp_path, mount):
    path, rng = await build(tmp_path / "ws.db"), random.Random(1)
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        for name, table, column in [
            ("a.txt", "nodes", "content"),
            ("d/b.txt", "nodes", "size"),
            ("d/c.txt", "chunks", "size"),
        ]:
            query = f"SELECT rowid, {column} FROM {table} WHERE size = ?"
            row, value = db.execute(query, (len(NEW[name]),)).fetchone()
            wrong = value ^ 8 if column == "size" else value[:-1] + bytes([value[-1] ^ 128])
            db.execute(f"UPDATE {table} SET {column} = ? WHERE rowid = ?", (wrong, row))
        for row, data in db.execute("SELECT id, data FROM chunks WHERE size > 9999").fetchall():
            db.execute("UPDATE chunks SET data = ? WHERE id = ?", (flipped(data, rng), row))
    damaged = ["a.txt", "d/b.txt", "d/c.txt", "d/e/big"]
    async with Workspace(path, backends=[SandboxBackend(mount=mount)]) as ws:
        for name, data in NEW.items():
            result = await ws.exec(["cat", name])
            if name not in damaged:
                assert result.stdout_bytes == data
            else:
                assert (result.exit_code, result.stdout_bytes) == (1, b"")
                skipped = [each.path for each in result.skipped]
                assert "Input/output error" in result.stderr or f"/workspace/{name}" in skipped
        for name in "d/c.txt", "d/e/big":  # The same bytes, under any name, fix a chunk.
            await run(ws, "cat >copy", stdin=NEW[name])
            assert await ws.fs.read_bytes(name) == await ws.fs.read_bytes("copy") == NEW[name]
        await run(ws, "echo new >a.txt")
        await ws.fs.remove("d/b.txt")
        assert await ws.fs.read_text("a.txt") == "new\n"
