"""A push of a large folder, whose directories other processes list, misses no change."""

import os
import shutil

import pytest

from computer_host import Workspace
from computer_host._pull import listers, listing, scan


@pytest.mark.parametrize("is_broken", [False, True])
async def test_it_finds_every_change(tmp_path, monkeypatch, is_broken):
    monkeypatch.setattr(listers, "_DIRECTORIES_FOR_ONE", 1)
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    monkeypatch.setattr(scan, "_TICK_NS", 0)
    project, listed = tmp_path / "project", []
    for name in "same/inner", "edited", "gone", "grown", "ruled", os.fsdecode("caf\xe9".encode()):
        (project / name).mkdir(parents=True)
        (project / name / "file").write_text("old")
    (project / ".gitignore").write_text("*.log\n")
    (project / "ruled/a.log").write_text("log")
    async with Workspace(tmp_path / "ws.db", backends=[]) as ws:
        await ws.fs.upload(project, ".", gitignore=True)
        await ws.fs.push()
        (project / "edited/file").write_text("newer")
        (project / "grown/new").write_text("new")
        (project / ".gitignore").write_text("")
        shutil.rmtree(project / "gone")
        monkeypatch.setattr(
            scan, "list_directory", lambda path: listed.append(path) or listing.list_directory(path)
        )
        if is_broken:
            monkeypatch.setattr(listing, "__file__", str(tmp_path / "missing.py"))
        await ws.fs.push()
        assert await ws.fs.read_text("edited/file") == "newer"
        assert await ws.fs.read_text("grown/new") == "new"
        assert await ws.fs.read_text("ruled/a.log") == "log"
        assert await ws.fs.read_text("same/inner/file") == "old"
        assert not await ws.fs.exists("gone")
    assert len(listed) == (7 if is_broken else 3)
