import asyncio
import errno
import os
import shutil
import subprocess
import tracemalloc

import pytest

from computer_host import Workspace
from computer_host.fs import Progress, Transfer
from tests.files.trees import make_tree, names_in, picture, write_files
from tests.support import need


@pytest.fixture
def tree(tmp_path):
    return make_tree(tmp_path / "tree")


async def test_a_tree_comes_back_as_it_went(files, tree, tmp_path):
    os.symlink("/usr/bin/python3", tree / "python")
    tree.chmod(0o700)
    up = await files.fs.upload(tree, "new/copy")
    down = await files.fs.download("new/copy", tmp_path / "made/out")
    assert picture(tmp_path / "made/out") == picture(tree)
    assert (tmp_path / "made/out").stat().st_mode == tree.stat().st_mode
    assert up == down
    assert (up.files, up.unchanged, up.skipped) == (10, 0, ())


async def test_one_file(files, tree, tmp_path):
    assert await files.fs.upload(tree / "link", "d/f") == Transfer(1, 10, 0, ())
    assert await files.fs.upload(tree / "link", "d/f") == Transfer(0, 0, 1, ())
    await files.fs.download("d/f", tmp_path / "e/g")
    assert (tmp_path / "e/g").read_bytes() == b"print(1)\r\n"
    assert os.listdir(tmp_path / "e") == ["g"]


async def test_only_what_changed_is_copied(files, tree, tmp_path):
    out = tmp_path / "out"
    await files.fs.upload(tree, ".")
    await files.fs.download(".", out)
    revision, inode = await files.revision(), (out / "large").stat().st_ino
    assert await files.fs.upload(tree, ".") == Transfer(0, 0, 9, ())
    assert await files.revision() == revision

    before = (tree / "twin.py").stat()  # Neither its size nor its time will tell.
    (tree / "twin.py").write_bytes(b"print(2)\r\n")
    os.utime(tree / "twin.py", ns=(0, before.st_mtime_ns))
    assert (await files.fs.upload(tree, ".")).files == 2
    assert await files.fs.download(".", out) == Transfer(2, 10, 7, ())
    assert picture(out) == picture(tree)
    assert (out / "large").stat().st_ino == inode


async def test_hard_links_that_were_parted_stay_parted(files, tree):
    await files.fs.upload(tree, ".")
    (tree / "twin.py").unlink()
    (tree / "twin.py").write_text("other")
    await files.fs.upload(tree, ".")
    assert await files.fs.read_text("src/a.py") == "print(1)\r\n"
    assert await files.fs.read_text("twin.py") == "other"


async def test_holes_stay_holes_and_zeros_stay_data(files, tmp_path):
    with open(tmp_path / "sparse", "wb") as file:
        file.seek(1 << 30)
        file.write(bytes(1 << 20) + b"middle")
        file.truncate(5 << 30)
    await files.fs.upload(tmp_path / "sparse", "f")
    assert await files.fs.read_bytes("f", (1025 << 20) - 1, 8) == b"\0middle\0"
    await files.fs.download("f", tmp_path / "out")
    status = (tmp_path / "out").stat()
    assert status.st_size == 5 << 30
    assert 1 << 20 < status.st_blocks * 512 < 2 << 20
    assert (await files.fs.download("f", tmp_path / "out")).unchanged == 1
    with open(tmp_path / "out", "r+b") as file:
        file.write(b"in the hole")
    os.utime(tmp_path / "out", ns=(0, status.st_mtime_ns))
    assert (await files.fs.download("f", tmp_path / "out", force=True)).files == 1


@pytest.mark.parametrize("edit", ["mine", "", "other"])
async def test_a_download_replaces_kept_versions_and_no_local_edit(files, tmp_path, edit):
    out = tmp_path / "out"
    for name, text in ("f", "one"), ("g", "other"):
        await files.fs.write_text(f"d/{name}", text)
    first = await files.revision()
    await files.fs.download("d", out)
    await files.fs.write_text("d/f", "two")
    await files.fs.download("d", out)
    await files.fs.at(first).download("d", out)  # The local file is the newer, and is no edit.
    assert (out / "f").read_text() == "one"

    await files.fs.write_text("d/a", "new")
    (out / "f").write_text(edit)
    os.utime(out / "f", (4e9, 4e9))
    with pytest.raises(FileExistsError, match=r"local edits to .*out/f"):
        await files.fs.download("d", out)
    assert ((out / "f").read_text(), (out / "a").exists()) == (edit, False)
    await files.fs.download("d", out, force=True)
    assert (out / "f").read_text() == "two"


async def test_many_batches_are_one_step_with_progress(files, tmp_path):
    tree = write_files(tmp_path / "tree", {f"{n % 2}/{n}": "x" for n in range(2500)})
    os.link(tree / "0/0", tree / "1/twin")
    up, down = [], []
    await files.fs.upload(tree, "t", progress=up.append)
    await files.fs.download("t", tmp_path / "out", progress=down.append)
    assert up[-1] == Progress(2501, 2500, 2501, 2500)
    assert down[-1] == Progress(2501, 2501, 2501, 2501)
    for reports in up, down:
        assert any(0 < each.files < each.total_files == 2501 for each in reports)
    assert picture(tmp_path / "out") == picture(tree)
    assert await files.revision() > 1
    assert len([step for step in await files.log() if step.kind == "write"]) == 1


async def test_a_large_file_takes_bounded_memory(files, tmp_path):
    with open(tmp_path / "large", "wb") as file:
        for _ in range(64):
            file.write(os.urandom(1 << 20))
    tracemalloc.start()
    try:
        await files.fs.upload(tmp_path / "large", "f")
        await files.fs.download("f", tmp_path / "out")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 32 << 20
    assert subprocess.call(["cmp", tmp_path / "large", tmp_path / "out"]) == 0


@pytest.mark.parametrize("direction", ["upload", "download"])
async def test_a_cancelled_transfer_leaves_no_part_of_a_file(files, tmp_path, direction):
    (tmp_path / "large").write_bytes(os.urandom(20 << 20))
    (out := tmp_path / "out").mkdir()

    def cancel(progress):
        if progress.bytes:
            task.cancel()

    if direction == "upload":
        job = files.fs.upload(tmp_path / "large", "new", progress=cancel)
    else:
        await files.fs.upload(tmp_path / "large", "f")
        job = files.fs.download("f", out / "new", progress=cancel)
    task = asyncio.create_task(job)
    with pytest.raises(asyncio.CancelledError):
        await task
    assert os.listdir(out) == []
    assert not await files.fs.exists("new")
    still_open = [os.path.realpath(f"/dev/fd/{each}") for each in os.listdir("/dev/fd")]
    assert not [path for path in still_open if path.startswith((f"{tmp_path}/large", str(out)))]


async def test_the_workspace_file_is_never_opened(files, tmp_path):
    def is_locked():
        inode = f":{files.path.stat().st_ino} "
        with open("/proc/locks") as locks:
            return any(inode in line for line in locks)

    os.link(files.path, tmp_path / "alias")
    os.mkfifo(tmp_path / "fifo")
    (tmp_path / "kept").touch()
    skipped = (await files.fs.upload(tmp_path, "all")).skipped
    names = sorted(os.path.basename(each.path) for each in skipped)
    assert names == ["alias", "fifo", "files.db", "files.db-shm", "files.db-wal"]
    assert await files.fs.listdir("all") == ["kept"]
    await files.fs.write_text("all/files.db", "junk")
    assert len((await files.fs.download("all", tmp_path)).skipped) == 1
    for attempt in (
        files.fs.upload(files.path, "f"),
        files.fs.upload_tar(files.path),
        files.fs.download("all/kept", files.path),
        files.fs.download_tar("all", f"{files.path}-wal"),
    ):
        with pytest.raises(OSError, match="workspace's own file"):
            await attempt
    assert is_locked()


async def test_nor_is_that_of_another_workspace_until_it_is_closed(files, tmp_path):
    (tree := tmp_path / "tree").mkdir()
    async with Workspace(tree / "other.db", backends=[]) as other:
        assert (await files.fs.upload(tree, ".")).files == 0
    await files.fs.upload(tree, ".")
    assert await files.fs.listdir() == [other.path.name]


async def test_download_writes_through_no_symlink(files, tmp_path):
    outside = write_files(tmp_path / "outside", {"f": "precious"})
    before = picture(outside)
    (out := tmp_path / "out").mkdir()
    os.symlink(outside / "f", out / "f")
    os.link(outside / "f", out / "hard")
    await files.fs.symlink(outside, "d")
    await files.fs.download(".", out, ignore="f")
    await files.fs.remove("d")
    for path in "d/f", "f", "hard":
        await files.fs.write_text(path, "new")
    for path, local in ("d", out / "d"), ("f", out / "f"):
        with pytest.raises(OSError, match="is a symlink"):
            await files.fs.download(path, local)
    await files.fs.download(".", out, force=True)
    assert (outside / "f").read_text() == "precious"
    assert picture(outside).keys() == before.keys()
    assert [(out / path).read_text() for path in ("d/f", "f", "hard")] == ["new"] * 3


async def test_download_can_leave_out_links_that_point_outside(files, tmp_path):
    await files.fs.mkdir("top/d", parents=True)
    links = {"d/in": "../x", "d/up": "../../x", "root": "/etc", "here": ".", "sly": "here/.."}
    for path, target in links.items():
        await files.fs.symlink(target, f"top/{path}")
    result = await files.fs.download("top", tmp_path / "out", allow_outside_links=False)
    assert sorted(picture(tmp_path / "out")) == ["d", "d/in", "here"]
    assert len(result.skipped) == 3
    with pytest.raises(PermissionError, match="outside the workspace"):
        await files.fs.download("top/root", tmp_path / "etc")


async def test_download_strips_setuid_and_keeps_the_destination_mode(files, tmp_path):
    await files.fs.write_bytes("d/f", b"", 0o6755)
    await files.fs.chmod("d", 0o2555)
    (out := tmp_path / "out").mkdir(0o700)
    await files.fs.download(".", out)
    assert [(out / name).stat().st_mode & 0o7777 for name in (".", "d", "d/f")] == [
        0o700,
        0o555,
        0o755,
    ]


async def test_upload_writes_through_no_symlink(files, tmp_path):
    await files.fs.write_text("other/f", "precious")
    await files.fs.mkdir("top")
    await files.fs.symlink("../other", "top/d")
    await files.fs.symlink("../other/f", "top/f")
    await files.fs.upload(write_files(tmp_path / "tree", {"d/f": "new", "f": "new"}), "top")
    assert await files.fs.read_text("other/f") == "precious"
    assert await files.fs.read_text("top/d/f") == await files.fs.read_text("top/f") == "new"


async def test_a_file_and_a_directory_never_replace_each_other(files, tmp_path):
    local = write_files(tmp_path / "tree", {"one/x": "file", "two/x/f": "inside"})
    await files.fs.upload(local, ".")
    before, revision = picture(local), await files.revision()
    for attempt, error, name in [
        (files.fs.upload(local / "one", "two"), IsADirectoryError, "/workspace/two/x"),
        (files.fs.upload(local / "two", "one"), NotADirectoryError, "/workspace/one/x"),
        (files.fs.upload(local / "one/x", "two"), IsADirectoryError, "two"),
        (files.fs.upload(local, "one/x"), NotADirectoryError, "one/x"),
        (files.fs.upload(local / "gone", "x"), FileNotFoundError, str(local / "gone")),
        (files.fs.upload(local, "/etc"), PermissionError, "/etc"),
        (files.fs.download("one", local / "two"), IsADirectoryError, str(local / "two/x")),
        (files.fs.download("two", local / "one"), NotADirectoryError, str(local / "one/x")),
        (files.fs.download("one/x", local / "two"), IsADirectoryError, str(local / "two")),
        (files.fs.download("gone", local / "x"), FileNotFoundError, "gone"),
    ]:
        with pytest.raises(error) as raised:
            await attempt
        assert raised.value.filename == name
    assert (picture(local), await files.revision()) == (before, revision)


async def test_a_fifo_is_neither_read_nor_replaced(files, tmp_path):
    os.mkfifo(tmp_path / "fifo")
    await files.fs.write_text("f", "x")
    with pytest.raises(OSError, match="Not a file or a directory"):
        await files.fs.upload(tmp_path / "fifo", "f")
    with pytest.raises(FileExistsError):
        await files.fs.download("f", tmp_path / "fifo")


async def test_upload_keeps_to_the_quota(tree, tmp_path):
    async with Workspace(tmp_path / "small.db", backends=[], max_bytes=1 << 20) as ws:
        with pytest.raises(OSError, match="quota") as raised:
            await ws.fs.upload(tree / "large", "f")
        assert (raised.value.errno, raised.value.filename) == (errno.ENOSPC, "f")
        assert await ws.check() == []


async def test_download_of_a_past_revision(files, tmp_path):
    await files.fs.write_text("d/f", "old")
    await files.snapshot("then")
    await files.fs.remove("d", recursive=True)
    await files.gc(keep=0)
    await files.fs.at("then").download("d", tmp_path / "out")
    assert (tmp_path / "out/f").read_text() == "old"


GITIGNORED = {
    ".gitignore": "\ufeff# note\r\n*.log\r\n!keep.log\r\n/top\r\nbuild/\r\ndoc/**\r\n!doc/keep\r\n"
    "a/**/z\r\n\\#hash\r\npad  \r\nspace\\ \r\n{x,y}\r\n[a-c].o\r\n!sub/\r\n../up\r\n",
    "sub/.gitignore": "!*.log\n/local\n",
    "build/.gitignore": "!*\n",
    "star/.gitignore": "*\n!*/\n!*.c\n",
}
NAMES = (
    "x.log,keep.log,sub/y.log,top,sub/top,build/f,sub/build,doc/f,doc/keep,a/z,a/b/c/z,#hash,"
    "pad,space ,space,x,b.o,sub/b.o,d.o,sub/local,local,sub/d/local,star/d/f.c,star/d/f.h,# note"
)


async def test_gitignore_agrees_with_git(files, tmp_path):
    need(shutil.which("git"), "git")
    tree = write_files(tmp_path / "tree", GITIGNORED | dict.fromkeys(NAMES.split(","), ""))
    git = ["git", f"--git-dir={tmp_path}/git", f"--work-tree={tree}"]
    subprocess.run([*git, "init", "-q"], check=True)
    listing = [*git, "ls-files", "-zo", "--exclude-per-directory=.gitignore"]
    expected = sorted(subprocess.check_output(listing, text=True, cwd=tree).split("\0")[:-1])

    await files.fs.upload(tree, "all")
    await files.fs.download("all", tmp_path / "down", gitignore=True)
    await files.fs.upload(tree, "up", gitignore=True)
    await files.fs.download_tar("all", tmp_path / "all.tar")
    await files.fs.upload_tar(tmp_path / "all.tar", "tar", gitignore=True)
    for name in "up", "tar":
        await files.fs.download(name, tmp_path / name)
    for name in "down", "up", "tar":
        found = picture(tmp_path / name)
        assert sorted(path for path in found if found[path][3] is not None) == expected


async def test_given_patterns_outrank_gitignore(files, tmp_path):
    tree = write_files(tmp_path / "t", {".gitignore": ".env", ".env": "", "d/a.pyc": "", "x/f": ""})
    await files.fs.upload(tree, ".", ignore=["!.env", "*.pyc", "x/"], gitignore=True)
    assert await names_in(files.fs) == [".env", ".gitignore", "d"]
