"""Installing, replacing and removing a system, from the local disk."""

import asyncio
import errno
import gzip
import json
import os
import subprocess
import tarfile

import pytest

from computer_host import SystemImageError, Workspace, blocking
from computer_host._system import graft, install, layers
from scripts.test_images import podman
from tests.system import roots
from tests.system.images import (
    ARCHITECTURE,
    PACKERS,
    Image,
    Index,
    digest,
    file,
    folder,
    hard_link,
    member,
    need_podman,
    symlink,
    tar,
)

PASSWD = file("etc/passwd", "root:x:0:0::/root:/bin/sh\napp:x:1000:1001::/home/app:/bin/sh\n")
ROOT = tar(folder("./", mode=0o700), folder("etc"), PASSWD, file("etc/issue", "one"))
NOISE = os.urandom(200_000)


@pytest.fixture
def saved(tmp_path):
    """Saves an image as a layout, or bytes as a file."""
    paths = (tmp_path / f"source-{number}" for number in range(100))

    def save(source):
        if not isinstance(source, bytes):
            return source.layout(next(paths))
        (path := next(paths)).write_bytes(source)
        return path

    return save


def archive_of(image):
    return tar(*(file(name, data) for name, data in image.layout_files().items()))


@pytest.mark.parametrize("packing", PACKERS)
async def test_each_compression_of_a_root_and_of_an_archive(files, saved, packing):
    done = await files.install_system(saved(PACKERS[packing](ROOT)))
    assert done.system.digest == digest(ROOT)
    assert await files.root.read_text("/etc/issue") == "one"
    image = Image(ROOT, tar(file("etc/issue", "two")), Env=["A=b=c"], User="app", WorkingDir="/x")
    await files.install_system(saved(PACKERS[packing](archive_of(image))))
    assert await files.root.read_text("/etc/issue") == "two"
    system = await files.system()
    assert (system.env, system.user, system.workdir) == ({"A": "b=c"}, "app", "/x")


async def test_what_podman_saves(files, saved, tmp_path):
    need_podman()
    with roots.own_storage("vfs") as storage:
        for name in "one", "two":
            layout = saved(Image(ROOT, tar(file("name", name)), Env=[f"NAME={name}"]))
            pulled = podman(*storage, "pull", "-q", f"oci:{layout}").stdout.strip()
            podman(*storage, "tag", pulled, name)
        podman(*storage, "save", "-m", "-o", both := tmp_path / "both.tar", "one", "two")
        podman(*storage, "save", "--format=oci-archive", "-o", tmp_path / "oci.tar", "one")
    with pytest.raises(
        SystemImageError, match="several images: localhost/one:latest, localhost/two"
    ):
        await files.install_system(both)
    for source, name in (f"{both}:two", "two"), (tmp_path / "oci.tar", "one"):
        assert (await files.install_system(source)).system.env == {"NAME": name}
        assert await files.root.read_text("/name") == name


async def test_it_is_one_step_that_undo_takes_back(files, saved, monkeypatch):
    monkeypatch.setattr(graft, "NAMES_AT_ONCE", 2)  # As for a huge system.
    twins = file("usr/a/one", "same"), hard_link("usr/b/two", "usr/a/one")
    source = saved(Image(ROOT, tar(*twins)))
    before = await files.log()
    await files.install_system(source)
    assert [each.summary for each in await files.log()][: -len(before)] == [f"system {source}"]
    assert (await files.root.stat("/usr/b/two")).links == 2
    for name, mode in graft.MOUNT_POINTS.items():
        assert (await files.root.stat(b"/" + name)).mode == mode
    assert (await files.root.stat("/")).mode == 0o755
    await files.undo()
    assert await files.system() is None
    assert await files.root.listdir("/") == ["home", "workspace"]


async def test_replacing_keeps_the_users_files_and_stores_only_what_differs(files, saved):
    big = tar(file("usr/big", NOISE))
    await files.install_system(first := saved(Image(ROOT, big, tar(file("old/x")))))
    assert not (await files.install_system(first)).changed
    await files.fs.write_text("mine", "work")
    await files.root.write_text("/home/agent/.bashrc", "mine")
    kept = await files.root.stat("/usr/big")
    theirs = file("workspace/mine", "theirs"), file("workspace/more"), file("home/agent/.bashrc")
    done = await files.install_system(saved(Image(ROOT, big, tar(*theirs, file("tmp/x")))))
    assert [each.path for each in done.skipped] == ["/workspace", "/home/agent", "/tmp"]
    assert await files.root.stat("/usr/big") == kept
    assert not await files.root.exists("/old")
    assert await files.root.listdir("/tmp") == []
    assert await files.remove_system() and not await files.remove_system()
    assert await files.root.listdir("/") == ["home", "workspace"]
    assert await files.fs.listdir() == ["mine"]
    assert await files.fs.read_text("mine") == "work"
    assert await files.root.read_text("/home/agent/.bashrc") == "mine"


async def test_an_empty_workspace_gets_the_images_files(files, saved):
    twins = file("workspace/task", "do it"), hard_link("etc/task", "workspace/task")
    assert not (await files.install_system(saved(Image(ROOT, tar(*twins))))).skipped
    await files.install_system(saved(Image(ROOT, tar(file("etc/task", "another")))))
    assert await files.fs.read_text("task") == "do it"


async def test_no_layer_reaches_the_users_files(files, saved):
    await files.fs.write_text("mine", "work")
    first = tar(symlink("in", "/workspace"), symlink("up", "../../.."), file("in/mine", "x"))
    second = tar(file(".wh.workspace"), symlink("home", "var/home"), file("up/top"))
    third = tar(file(".computerd/system.json", "{"), member("etc/issue", tarfile.CHRTYPE))
    done = await files.install_system(saved(Image(ROOT, first, second, third)))
    assert [each.path for each in done.skipped] == ["/home", "/etc/issue"]
    assert await files.system() == done.system
    assert await files.root.exists("/top") and not await files.root.exists("/etc/issue")
    assert await files.fs.read_text("mine") == "work"


async def test_the_users_files_pass_to_the_images_user_and_back(files, saved, monkeypatch):
    async def owners():
        paths = "/workspace", "/workspace/a/b", "/home/agent"
        return {((it := await files.root.stat(path)).owner, it.group) for path in paths}

    monkeypatch.setattr(install, "NAMES_AT_ONCE", 2)
    await files.fs.write_text("a/b", "work")
    await files.install_system(saved(Image(ROOT, User="app")))
    assert await owners() == {(1000, 1001)}
    await files.install_system(saved(Image(ROOT, User="7:8")))
    assert await owners() == {(7, 8)}
    await files.remove_system()
    assert await owners() == {(0, 0)}


async def test_what_the_host_adds_later_is_the_images_users_too(files, saved, tmp_path):
    (project := tmp_path / "project").mkdir()
    git = ["git", "-C", project, "-c", "user.name=T", "-c", "user.email=t@example.com"]

    def commit(name, text):
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_text(text)
        for arguments in ["init", "-q"], ["add", "."], ["commit", "-qm", text]:
            subprocess.run([*git, *arguments], check=True)

    commit("edited", "one")
    await files.fs.upload(project, ".", gitignore=True)
    await files.install_system(saved(Image(ROOT, User="app")))
    commit("edited", "two")
    commit("pushed/new", "three")
    await files.fs.push()
    await files.fs.write_text("written/new", "")
    await files.fs.symlink("edited", "link")
    await files.fs.copy("written", "copied")
    await files.fs.upload(project / "pushed", "uploaded")
    await files.fs.upload_tar(saved(ROOT), "unpacked")
    await files.root.write_text("/home/agent/.config/new", "")
    await files.root.write_text("/etc/new", "")
    root = await roots.ours(files)
    assert root["/workspace/edited"][4] == b"two"
    own = [path for path in root if path.startswith(("/workspace", "/home/agent"))]
    assert [path for path in own if root[path][2:4] != [1000, 1001]] == []
    assert root["/etc/new"][2:4] == [0, 0]


async def test_home_stays_where_the_image_installed_things(files, saved):
    bare = tar(file("root/.bashrc"), folder("root/.ssh"))
    assert (await files.install_system(saved(Image(ROOT, bare)))).system.env == {}
    done = await files.install_system(saved(Image(ROOT, bare, tar(file("root/.rustup/x")))))
    assert done.system.env == {"HOME": "/root"}


async def test_layers_that_builders_really_write(files, saved):
    unpadded = tar(file("short", "end"))[:515]
    in_two = gzip.compress(ROOT[:700]) + gzip.compress(ROOT[700:]), digest(ROOT)
    await files.install_system(saved(Image(in_two, b"", tar(), unpadded, tar(file("x/../y")))))
    assert await files.root.read_text("/short") == "end"
    assert await files.root.exists("/y") and await files.root.exists("/etc/issue")


def with_blob(image, descriptor, data):
    image.blobs[descriptor(image)["digest"]] = data
    return image


def elf(machine):
    return b"\x7fELF\2\1".ljust(18, b"\0") + bytes([machine, 0])


def old_style(config, name=None):
    listing = [{"Config": name or "config.json", "Layers": ["0" * 64 + "/layer.tar"]}]
    parts = file(listing[0]["Layers"][0], ROOT), file(listing[0]["Config"], json.dumps(config))
    return tar(*parts, file("manifest.json", json.dumps(listing)))


LARGE = tar(folder("etc"), file("usr/big", NOISE), file("usr/last"))
BAD = {
    "layer 2 of 2: '../x' points outside the root": Image(LARGE, tar(file("../x"))),
    "'a/../../x' points outside|'../x' points outside": Image(tar(file("a/../../x"))),
    "'../etc/shadow' points outside": Image(tar(hard_link("x", "../etc/shadow"))),
    "hard link to '/gone'": Image(tar(hard_link("x", "gone"))),
    "Too many levels": Image(tar(symlink("a", "a"), file("a/b"))),
    "not a valid file name": Image(tar(file("n" * 256))),
    "an owner or a group": Image(tar(file("x", owner=1 << 32))),
    "a layer has the wrong digest": with_blob(Image(ROOT), lambda it: it.layers[0], b"x"),
    "configuration has the wrong": with_blob(Image(ROOT), lambda it: it.config, b"{}"),
    "manifest has the wrong": with_blob(Image(ROOT), lambda it: it.top, b"{}"),
    "content has the wrong digest": Image((LARGE, digest(ROOT))),
    "its configuration has the wrong digest: sha256:": old_style({}, "1" * 64 + ".json"),
    "1 layers, and diff ids for 0": old_style({}),
    "damaged or cut short": LARGE[:100_000],
    "cut short: a header is bad or missing": ROOT[:3072],
    "cut short: Compressed file ended": gzip.compress(LARGE)[:-4],
    "it is damaged or cut|not a tar": PACKERS["zstd"](LARGE)[:150_000],
    "cut short: unexpected end": archive_of(Image(LARGE))[:100_000],
    "not a tar archive": b"FROM debian\n",
    "no root with /bin.*'project'": tar(file("project/etc/x")),
    f"for linux/s390x, and this machine is linux/{ARCHITECTURE}": Image(ROOT, architecture="s390x"),
    "for linux/s390x, linux/mips,": Index(*(Image(architecture=it) for it in ("s390x", "mips"))),
    "for linux/riscv64": tar(symlink("bin", "usr/bin"), file("usr/bin/sh", elf(243))),
    "201 layers, and the limit is 200": Image(*[ROOT] * 201),
    "'nobody' is not in its /etc/passwd": Image(ROOT, User="nobody"),
}


async def test_bad_input_is_refused_and_changes_nothing(files, saved):
    await files.install_system(saved(ROOT))
    before = await files.revision()
    for cause, source in BAD.items():
        with pytest.raises(SystemImageError, match=f"^cannot install .*({cause})"):
            await files.install_system(saved(source))
        assert await files.revision() == before, cause


async def test_limits(tmp_path, saved, monkeypatch):
    async with Workspace(tmp_path / "small.db", backends=[], max_bytes=100_000) as ws:
        with pytest.raises(OSError, match="quota") as refused:
            await ws.install_system(saved(LARGE))
        assert refused.value.errno == errno.ENOSPC
        monkeypatch.setattr(layers, "MOST_FILES", 2)
        with pytest.raises(SystemImageError, match="over the limit of 2 files"):
            await ws.install_system(saved(LARGE))
        assert (await ws.revision(), await ws.check()) == (0, [])


async def test_cancelling_changes_nothing(files, saved):
    source = saved(tar(folder("etc"), file("big", os.urandom(12 << 20))))
    task = asyncio.create_task(files.install_system(source, progress=lambda _: task.cancel()))
    with pytest.raises(asyncio.CancelledError):
        await task
    assert await files.revision() == 0


async def test_a_damaged_description_is_named_and_can_be_replaced(files, saved):
    await files.install_system(source := saved(ROOT))
    await files.root.write_text("/.computerd/system.json", "{")
    with pytest.raises(SystemImageError, match=r"system\.json, is damaged"):
        await files.system()
    assert (await files.install_system(source)).system == await files.system()


def test_the_blocking_twin(tmp_path, saved):
    with blocking.Workspace(tmp_path / "ws.db", backends=[]) as ws:
        assert ws.install_system(saved(ROOT)).system == ws.system()


def test_the_command_line_reads_a_systems_files(computer, tmp_path, home):
    (tmp_path / "root.tar").write_bytes(tar(file("etc/app/settings", "a=1\n")))
    computer("init", "--empty", "--system", str(tmp_path / "root.tar"))
    assert computer("cat", "/etc/app/settings").output == "a=1\n"
    assert computer("ls", "-R", "/etc").output.split() == ["app/", "app/settings"]
    assert {"etc/", "workspace/"} <= set(computer("ls", "/").output.split())
    computer("get", "/etc/app", str(tmp_path / "copy"))
    assert (tmp_path / "copy/settings").read_text() == "a=1\n"
    assert "No such file" in computer("cat", "/etc/app/other", code=1).output
    for path in "/home/me/project/main.c", "/main.c", "../etc/app/settings":
        assert "outside the workspace root" in computer("cat", path, code=1).output
    computer("snapshot", "with")
    computer("system", "--remove")
    assert computer("cat", "--at", "with", "/etc/app/settings").output == "a=1\n"
    assert "outside the workspace root" in computer("cat", "/etc/app/settings", code=1).output


def test_the_command_line(computer, tmp_path, home):
    (project := tmp_path / "project").mkdir()
    os.chdir(project)
    (project / "main.c").write_text("")
    (tmp_path / "root.tar").write_bytes(ROOT)
    assert "No such file" in computer("init", "--system", "../missing.tar", code=1).output
    assert "There is no system" in computer("system").output
    assert "Installed ../root.tar" in computer("init", "--system", "../root.tar").output
    assert "already ../root.tar" in computer("system", "../root.tar").output
    with blocking.Workspace(project / ".computer/workspace.db", backends=[]) as ws:
        ws.root.write_text("/etc/installed", "")
        assert "already ../root.tar" in computer("init", "--system", "../root.tar").output
        assert ws.root.exists("/etc/installed")
        way_back = computer("system", "../root.tar").output.partition("take this back: ")[2]
        assert not ws.root.exists("/etc/installed")
        computer(*way_back.split()[-2:])
        assert ws.root.exists("/etc/installed")
    assert digest(ROOT) in computer("system").output
    assert json.loads(computer("system", "--json").output)["source"] == "../root.tar"
    code, _, errors = computer.pipe("system", "/dev/stdin", input=gzip.compress(LARGE))
    assert code == 0, errors
    assert "Removed" in computer("system", "--remove").output
    assert computer("ls").output.split() == ["main.c"]
