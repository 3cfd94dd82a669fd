"""The files that a shim sandbox leaves for the next: private, bounded, verified and erased."""

import contextlib
import os
import signal
import stat
from pathlib import Path

import pytest

from computer_host import Workspace
from computer_host._exec.machine import kept_trees
from computer_host.backends import SandboxBackend
from tests import internals
from tests.support import eventually, run

FILL = """
mkdir -p a/b closed cache mixed; truncate -s 30M large; ln -s one a/link
for f in top a/{one,two,three,four} a/b/deep closed/in mixed/{in,five}; do echo "$f" >$f; done
ln mixed/five twin; mkfifo mixed/pipe; echo unstored >cache/note; chmod 555 closed
"""
LOOK = r"""
find . -mindepth 1 \( -type d -printf '%p %m\n' -o -printf '%p %y %m %n %s %T@ %l\n' \) | sort
find . -type f | sort | xargs md5sum; ls -A /
"""
BIRTHS = "stat -c '%i %w' large top a/one a/link a/b/deep closed/in mixed/in"


@pytest.fixture(autouse=True)
def links(tmp_path, monkeypatch):
    """A folder that no other test's trees are listed in, to push these out."""
    (tmp_path / "links").mkdir()
    monkeypatch.setattr(kept_trees, "folder", lambda: str(tmp_path / "links"))
    yield
    internals.erase_kept_trees(tmp_path)


def long(*values):
    return [pytest.param(each, marks=pytest.mark.long) for each in values]


def holds(pid, scratch):
    with contextlib.suppress(OSError, ValueError):
        is_leader = os.getsid(int(pid)) == int(pid)
        return is_leader and bytes(scratch) in Path(f"/proc/{pid}/cmdline").read_bytes()
    return False


async def once(path, command, mount="shim", **options):
    backend = internals.in_process(SandboxBackend(mount=mount, **options))
    async with Workspace(path, backends=[backend]) as ws:
        return await run(ws, command)


async def test_the_next_sandbox_takes_only_what_is_stored_and_untouched(tmp_path):
    births = await once(path := tmp_path / "ws.db", FILL + BIRTHS, ephemeral=["cache"])
    [scratch] = internals.kept_trees_of(path)
    assert stat.S_IMODE(scratch.stat().st_mode) == 0o700
    assert not [*scratch.rglob("note"), *scratch.rglob("pipe")]
    [two] = scratch.rglob("two")
    before = two.stat()
    two.write_text("forge\n")
    os.utime(two, ns=(before.st_atime_ns, before.st_mtime_ns))
    (two.parent / "planted").touch()
    async with Workspace(path, backends=[]) as ws:
        await ws.fs.write_text("a/three", "rewritten")
        await ws.fs.remove("a/four")
        await ws.fork(tmp_path / "copy.db")
        revision = await ws.revision()
    seen = await once(path, BIRTHS + LOOK)
    assert seen == births + await once(tmp_path / "copy.db", LOOK)
    async with Workspace(path, backends=[]) as ws:
        assert await ws.revision() == revision


@pytest.mark.parametrize("next_mount", ["auto", *long("shim")])
async def test_no_command_sees_a_file_that_has_since_been_removed(tmp_path, next_mount):
    await once(path := tmp_path / "ws.db", "truncate -s 30M large; mkdir d; echo >d/private")
    async with Workspace(path, backends=[]) as ws:
        await ws.fs.remove("d", recursive=True)
    search = "find /.computerd-* . -name private -o -name list"
    assert await once(path, search, next_mount) == ""


async def test_writes_to_a_taken_tree_are_stored(tmp_path):
    await once(path := tmp_path / "ws.db", FILL)
    await once(path, "echo more >>a/one; mv a/b moved; rm top; echo new >moved/new")
    async with Workspace(path, backends=[]) as ws:
        texts = [await ws.fs.read_text(each) for each in ("a/one", "moved/deep", "moved/new")]
        assert texts == ["a/one\nmore\n", "a/b/deep\n", "new\n"]
        assert not await ws.fs.exists("top")


@pytest.mark.parametrize("ending", ["gc", *long("purge", "orphaned", "deleted", "time", "newer")])
async def test_a_kept_tree_goes(tmp_path, monkeypatch, ending):
    monkeypatch.setattr(kept_trees, "MOST", 1)
    monkeypatch.setattr(kept_trees, "LIFETIME", 2 if ending == "time" else 900)
    await once(path := tmp_path / "ws.db", "truncate -s 30M large")
    [scratch] = internals.kept_trees_of(path)
    if ending == "orphaned":
        [holder] = [pid for pid in os.listdir("/proc") if holds(pid, scratch)]
        os.killpg(int(holder), signal.SIGKILL)
    if ending == "purge":
        async with Workspace(path, backends=[]) as ws:
            await (await ws.branch("try")).close()
            await ws.delete_branch("try", purge=True)
    if ending in ("gc", "orphaned"):
        async with Workspace(path, backends=[]) as ws:
            await ws.gc()
        assert not scratch.exists()
    elif ending == "deleted":
        path.unlink()
    elif ending == "newer":
        await once(tmp_path / "other.db", "test ! -e large && truncate -s 30M large")
    await eventually(lambda: not (scratch.exists() or internals.kept_trees_of(path)))


@pytest.mark.long
@pytest.mark.parametrize(("size", "warm"), [("1M", "1"), ("3G", "1"), ("30M", "0")])
async def test_none_is_kept_if_small_or_huge_or_refused(tmp_path, monkeypatch, size, warm):
    monkeypatch.setenv("COMPUTER_WARM", warm)
    await once(tmp_path / "ws.db", f"truncate -s {size} file")
    assert not internals.kept_trees_of()
