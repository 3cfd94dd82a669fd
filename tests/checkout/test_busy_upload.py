"""Others write during an upload: what is in its folder is pulled, and the rest costs nothing."""

import pytest

from computer_host import Workspace
from computer_host._pull import remember
from computer_host._transfer import upload


@pytest.mark.parametrize("path", ["beside", "project/theirs"])
async def test_only_a_write_into_it_has_it_compared_again(tmp_path, monkeypatch, path):
    (project := tmp_path / "project").mkdir()
    for name in "abcdef":
        (project / name).write_text(name)
    compared, catch_up = [], remember._catch_up  # noqa: SLF001
    monkeypatch.setattr(remember, "_catch_up", lambda *it: compared.append(1) or catch_up(*it))
    monkeypatch.setattr(upload, "_BATCH_FILES", 2)
    async with Workspace(tmp_path / "ws.db", backends=[]) as ws:
        await ws.fs.upload(project, "project", progress=lambda _: ws.fs.write_text(path, "theirs"))
        pulled = await ws.fs.pull("project")
    assert bool(compared) == bool(pulled.changes) == (path != "beside")
    assert (project / "theirs").exists() == (path != "beside")
