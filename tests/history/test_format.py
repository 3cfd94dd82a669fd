"""Every release opens the files that earlier ones wrote."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from computer_host import StoreError, Workspace
from computer_host._store.schema import FORMAT_VERSION
from tests.history.trees import sql


def build(folder, version):
    with closing(sqlite3.connect(folder / "old.db")) as db:
        db.executescript(Path(__file__).with_name(f"format-{version}.sql").read_text())
    return folder / "old.db"


async def test_a_file_of_version_1_is_read_written_and_collected(tmp_path):
    async with Workspace(build(tmp_path, 1), backends=[]) as ws:
        assert await ws.check() == []
        assert await ws.fs.read_text(b"link\xff") == "compressible\n" * 100
        assert await ws.fs.read_bytes("sparse") == bytes(1 << 20) + b"end"
        hard = await ws.fs.stat("hard")
        assert (hard.links, hard.mode) == (2, 0o600)
        assert [(c.kind, os.path.basename(c.path)) for c in await ws.diff("early", 4)] == [
            ("renamed", "notes")
        ]
        (command,) = [step for step in await ws.log() if step.kind == "command"]
        assert (command.summary, command.exit_code) == ("make sparse", 2)
        assert await ws.records("space").get("key") == b"value"
        (conflict,) = await ws.conflicts()
        await ws.resolve(conflict, keep="other")
        assert await ws.fs.read_text("contested") == "host"
        await ws.restore("early")
        await ws.gc(keep=0)
        assert await ws.fs.listdir() == ["docs"]
        assert await ws.check() == []


async def test_a_file_of_version_2_is_read_and_its_branches_merge(tmp_path):
    async with Workspace(build(tmp_path, 2), backends=[]) as ws:
        assert await ws.check() == []
        assert [(b.name, b.parent) for b in await ws.branches()] == [
            *[("main", None), ("try", "main"), ("nested", "try")]
        ]
        async with Workspace(ws.path, branch="try", backends=[]) as branch:
            assert await branch.records("space").get("key") == b"try"
            assert await branch.fs.read_text("both", at="own") == "try"
        await ws.gc(keep=0)
        assert (await ws.merge("nested")).conflicts == ()
        assert await ws.fs.read_text("list") == "ONE\n2\n3\n4\nfive\n"
        assert (await ws.fs.read_text("moved"), await ws.check()) == ("try", [])


async def test_a_newer_format_is_refused_untouched(tmp_path):
    path = build(tmp_path, 1)
    sql(path, f"PRAGMA user_version = {FORMAT_VERSION + 1}")
    before = path.read_bytes()
    with pytest.raises(StoreError, match="upgrade computerd"):
        await Workspace(path, backends=[]).open()
    assert path.read_bytes() == before
