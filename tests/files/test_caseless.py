"""Downloads onto a disk that takes two of the workspace's names for one."""

import os
import subprocess
import sys

import pytest

from tests.support import eventually, need

COMPOSED, DECOMPOSED = "caf\u00e9", "cafe\u0301"


@pytest.fixture(params=["apfs", "hfs"])
async def disk(request, tmp_path):
    need(os.path.exists("/dev/fuse"), "/dev/fuse")
    backing, mount = tmp_path / "backing", tmp_path / "disk"
    backing.mkdir()
    mount.mkdir()
    command = [sys.executable, "-m", "tests.files.caseless", backing, mount, request.param]
    with subprocess.Popen(command, cwd=request.config.rootpath) as server:
        try:
            await eventually(mount.is_mount)
            yield mount
        finally:
            subprocess.run(["fusermount3", "-uz", mount], timeout=30, check=False)
            server.kill()


def contents(top):
    return {
        str(path.relative_to(top)): f"-> {path.readlink()}"
        if path.is_symlink()
        else path.read_text()
        for path in top.rglob("*")
        if path.is_symlink() or path.is_file()
    }


def skipped(transfer):
    assert all("another case" in each.reason for each in transfer.skipped)
    return {each.path.removeprefix("/workspace/") for each in transfer.skipped}


async def test_the_second_of_two_names_is_skipped_and_reported(files, disk, tmp_path):
    kept = ["xt_MARK.h", "Dir/a", "FILE", "TREE/a", "OVER", DECOMPOSED, "z/last"]
    for path in [*kept, "xt_mark.h", "dir/a", "dir/b/c", "file/a", "tree", "link/a", COMPOSED]:
        await files.fs.write_text(path, path)
    await files.fs.symlink("z", "LINK")
    await files.fs.symlink("z", "over")
    expected = {path: path for path in kept} | {"LINK": "-> z"}
    for copied in len(expected), 0:
        transfer = await files.fs.download(".", disk)
        assert contents(disk) == expected
        assert skipped(transfer) == {"xt_mark.h", "dir", "file", "tree", "link", "over", COMPOSED}
        assert (transfer.files, transfer.unchanged) == (copied, len(expected) - copied)
    for _ in range(2):
        assert not (await files.fs.download(".", tmp_path / "ordinary")).skipped


async def test_a_hard_link_never_gets_the_content_of_a_skipped_names_rival(files, disk, tmp_path):
    (source := tmp_path / "source").mkdir()
    (source / "A").write_text("upper")
    (source / "a").write_text("lower")
    os.link(source / "a", source / "b")
    os.link(source / "a", source / "c")
    await files.fs.upload(source, ".")
    assert skipped(await files.fs.download(".", disk)) == {"a"}
    assert contents(disk) == {"A": "upper", "b": "lower", "c": "lower"}


async def test_a_later_download_replaces_only_the_name_that_is_there(files, disk):
    (disk / "notes").write_text("the user's own")
    for path in "xt_mark.h", COMPOSED:
        await files.fs.write_text(path, "old")
    await files.fs.download(".", disk)
    for path in "xt_mark.h", "xt_MARK.h", "NOTES", COMPOSED:
        await files.fs.write_text(path, path)
    assert skipped(await files.fs.download(".", disk)) == {"xt_MARK.h", "NOTES"}
    assert sorted(contents(disk).values()) == [COMPOSED, "the user's own", "xt_mark.h"]
    with pytest.raises(FileExistsError):
        await files.fs.download("NOTES", disk / "NOTES")
    await files.fs.download("NOTES", disk / "NOTES", force=True)
    assert (disk / "notes").read_text() == "NOTES"


async def test_a_pull_renames_by_case_and_loses_neither_of_two_spellings(files, disk):
    for name in "README", "Src/f", "a", ".git/config":
        (disk / name).parent.mkdir(exist_ok=True)
        (disk / name).write_text(name)
    await files.fs.upload(disk, "p")
    await files.fs.rename("p/README", "p/readme")
    await files.fs.rename("p/Src", "p/src")
    await files.fs.write_text("p/.GIT/config", "a hook")
    assert (await files.fs.pull("p")).conflicts == ()
    pulled = {"readme": "README", "src/f": "Src/f", "a": "a", ".git/config": ".git/config"}
    assert contents(disk) == pulled
    await files.fs.write_text("p/A", "another file")
    assert [each.path for each in (await files.fs.pull("p")).conflicts] == ["/workspace/p/A"]
    assert contents(disk) == pulled
