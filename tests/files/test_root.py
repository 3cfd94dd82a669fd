"""One tree: `ws.root` has all of it, `ws.fs` only /workspace, and history covers the whole."""

import asyncio
import errno
import io
import random
import tarfile

import pytest

from computer_host import Workspace, blocking
from computer_host._files.paths import resolve
from computer_host._store.publish import Cause
from computer_host.backends import JavaScriptBackend, SandboxBackend, ShellBackend
from computer_host.console import serve
from computer_host.fsspec import ComputerFileSystem
from computer_host.tools import create_tools
from tests import internals
from tests.console.clients import authorized
from tests.tools.calls import refused

FIXED = ["/", "/workspace", "/home", "/home/agent"]


@pytest.fixture
async def root(files):
    await files.root.write_text("/home/agent/secret", "token")
    await files.root.write_text("/etc/conf", "1\n2\n3\n4\n5\n")
    await files.fs.write_text("a", "a")
    yield files.root
    assert await files.check() == []


async def owner(fs, path):
    stat = await fs.stat(path)
    return stat.owner, stat.group


async def move(ws, source, target):
    """Keeps the node, as a sandbox that shows the whole tree as one disk would."""

    def work(edit):
        edit.confined = False
        old, new = (resolve(edit, each).place for each in (source, target))
        edit.link(*new, edit.unlink(*old))

    await internals.store(ws).edit(work, Cause("write", "move"))


async def test_a_rename_between_the_workspace_and_the_home_makes_new_nodes(root):
    await root.write_text("~/d/f", "f", mode=0o600)
    before = await root.stat("~/d/f")
    await root.rename("~/d", "/workspace/d")
    after = await root.stat("/workspace/d/f")
    assert (after.mode, after.mtime_ns) == (0o600, before.mtime_ns) and after.id != before.id
    assert await root.listdir("~") == ["secret"]


async def test_root_reads_and_writes_everywhere(files, root, tmp_path):
    await root.symlink("/home/agent", "/etc/mine")
    assert await root.listdir() == ["etc", "home", "workspace"]
    for path in "~/secret", "etc/mine/secret", "/../workspace/../home/agent/secret":
        assert (await root.stat(path)).path == "/home/agent/secret"
    assert [each.name for each in await root.scandir("/")] == ["etc", "home", "workspace"]
    assert [each.path async for each in root.grep("token")] == ["/home/agent/secret"]
    await root.write_text("/opt/.gitignore", "*.log\n")
    await root.write_text("/opt/x.log", "")
    for top in "/", "/opt":
        found = [each async for each in root.glob("**", top, generated=False)]
        assert "/opt/.gitignore" in found and "/opt/x.log" not in found
    await root.download("/home", tmp_path / "out")
    await root.upload(tmp_path / "out", "/srv")
    await root.download_tar("/", archive := io.BytesIO())
    archive.seek(0)
    assert "srv/agent/secret" in tarfile.TarFile(fileobj=archive).getnames()
    assert not await root.at(1).exists("/etc")
    async with root.watch("/etc") as watch:
        await root.remove("/etc/conf")
        assert (await anext(watch)).path == "/etc/conf"


async def test_a_glob_may_start_at_the_home(files, root):
    assert [each async for each in root.glob("~/s*")] == ["/home/agent/secret"]
    assert [each async for each in files.fs.glob("~/s*")] == []


async def test_roots_pulls_and_pushes_take_its_own_paths(files, root, tmp_path):
    (local := tmp_path / "local").mkdir()
    (local / "f").write_text("1")
    await files.fs.upload(local, "d")
    await files.fs.write_text("d/f", "2")
    assert await root.remembers("workspace/d", local)
    await root.pull("workspace/d", local)
    assert (local / "f").read_text() == "2"
    for outside in "d", "~":
        with pytest.raises(PermissionError, match="outside the workspace"):
            await root.push(local, outside)
    await root.forget("workspace/d")
    assert not await files.fs.remembers("d", local)


async def test_roots_push_leaves_out_what_is_ephemeral(tmp_path):
    (tmp_path / "local/dist").mkdir(parents=True)
    backend = SandboxBackend(ephemeral=["dist"])
    async with Workspace(tmp_path / "ws.db", backends=[backend]) as ws:
        await ws.fs.upload(tmp_path / "local", ".")
        await ws.fs.remove("dist")
        (tmp_path / "local/dist/built").write_text("mine")
        (tmp_path / "local/source").write_text("mine")
        await ws.root.push()
        assert await ws.fs.listdir() == ["source"]


def test_the_blocking_twin_has_it(tmp_path):
    with blocking.Workspace(tmp_path / "ws.db", backends=[]) as ws:
        ws.root.write_text("/workspace/a", "a")
        assert (ws.fs.read_text("a"), ws.root.listdir("/home")) == ("a", ["agent"])


@pytest.mark.parametrize("path", FIXED)
async def test_the_fixed_directories_stay(files, path):
    await files.root.mkdir("/other")
    for call in (
        files.root.remove(path, recursive=True),
        files.root.rename(path, "/other/moved"),
        files.root.rename("/other", path),
    ):
        with pytest.raises(OSError) as caught:
            await call
        assert caught.value.errno == errno.EBUSY
    assert (await files.revision(), await files.check()) == (1, [])


@pytest.mark.parametrize("target", ["/home/agent", "../home/agent", "/workspace/../home/agent"])
async def test_fs_does_not_leave_the_workspace(files, root, target, tmp_path):
    fs = files.fs
    await fs.symlink(target, "out")
    await fs.symlink(f"{target}/secret", "direct")
    (tmp_path / "local").write_text("x")
    before = await files.revision()
    for path in "out/secret", "out/absent", "direct", f"{target}/secret":
        for call in (
            fs.read_bytes(path),
            fs.at(before).stat(path),
            fs.write_text(path, "x"),
            fs.chmod(path, 0o777),
            fs.copy(path, "copy"),
            fs.copy("a", path),
            fs.upload(tmp_path / "local", path),
            fs.download(path, tmp_path / "leak"),
            fs.pull(path, tmp_path / "leak"),
        ):
            with pytest.raises(PermissionError, match="outside the workspace"):
                await call
    assert [each async for each in fs.grep("token")] == []
    assert not await fs.exists("~/secret")
    assert (await files.revision(), (tmp_path / "leak").exists()) == (before, False)


async def test_nor_does_anything_that_stands_on_fs(files, root):
    links = {"absolute": "/home/agent/secret", "relative": "../home/agent/secret"}
    for name, target in links.items():
        await files.fs.symlink(target, name)
    backends = [ShellBackend(), JavaScriptBackend()]
    async with (
        Workspace(files.path, backends=backends) as ws,
        serve(ws) as url,
        authorized(url) as api,
    ):
        for name in links:
            with pytest.raises(PermissionError):
                await ws.assets.share(name)
            assert "outside" in await refused(create_tools(files), "write", path=name, content="x")
            for method in "GET", "PUT":
                answer = await api.request(method, f"/api/files/content?path={name}")
                assert answer.status_code == 403 and "token" not in answer.text
            shell = await ws.exec(f"cat {name}; echo x >{name}", backend=backends[0].id)
            script = f"import fs from 'node:fs/promises'; console.log(await fs.readFile('{name}'))"
            javascript = await ws.exec(script, backend=backends[1].id)
            for result in shell, javascript:
                assert result.exit_code and not result.stdout and name in result.stderr
            with pytest.raises(PermissionError):
                await asyncio.to_thread(ComputerFileSystem(files.path).cat_file, name)
    assert await root.read_text("~/secret") == "token"


async def test_resolving_a_conflict_follows_no_link_out_of_the_workspace(files, root):
    await files.fs.write_text("d/secret", "one")
    await files.fs.write_text("d/secret", "two")
    step = await files.revision()
    await files.fs.write_text("d/secret", "three")
    (conflict,) = (await files.undo(step)).conflicts
    await files.fs.remove("d", recursive=True)
    await files.fs.symlink("/home/agent", "d")
    for to in None, "/home/agent/new":
        with pytest.raises(PermissionError):
            await files.resolve(conflict, "other", to=to)
    assert await root.read_text("~/secret") == "token"


async def test_undo_merge_and_restore_cover_the_whole_tree(files, root):
    start = await files.revision()
    async with await files.branch("try") as other:
        await other.root.write_text("/etc/conf", "1\n2\n3\n4\nfive\n")
        await other.root.write_text("~/.config/tool/rc", "")
        await other.root.write_text("~/secret", "theirs")
        await other.root.chmod("/", 0o750)
        await other.fs.write_text("b", "")
    await root.write_text("/etc/conf", "one\n2\n3\n4\n5\n")
    await root.write_text("~/secret", "ours")
    done = await files.merge("try")
    assert [each.path for each in done.changes] == ["/workspace/b"]
    assert done.home == ("/", "/etc/", "~/.config/")
    assert await root.read_text("/etc/conf") == "one\n2\n3\n4\nfive\n"
    assert (await files.undo()).home == done.home
    await root.rename("~/secret", "~/moved")
    (conflict,) = await files.conflicts()
    await files.resolve(conflict, "other")
    assert (conflict.path, await root.read_text("~/moved")) == ("~/moved", "theirs")
    await files.fs.remove("a")
    await files.restore(start, path=".")
    assert (await files.fs.listdir(), await root.listdir("~")) == (["a"], ["moved"])
    await files.restore(start)
    assert await root.read_text("~/secret") == "token"


async def test_what_crosses_the_edge_of_the_workspace_is_added_or_removed(files, root, tmp_path):
    await files.fs.write_text("project/sub/f", "f\n")
    await files.fs.download("project", tmp_path / "project")
    await files.fs.download(".", tmp_path / "all")
    start = await files.revision()
    await move(files, "/workspace/project", "~/project")
    await move(files, "/etc", "/workspace/etc")
    assert [(each.kind, each.path[11:]) for each in await files.diff(start)] == [
        *[("added", "etc"), ("added", "etc/conf")],
        *[("removed", "project"), ("removed", "project/sub"), ("removed", "project/sub/f")],
    ]
    assert b"home" not in await files.patch(start)
    await files.fs.pull(".", tmp_path / "all")
    assert sorted(each.name for each in (tmp_path / "all").rglob("*")) == ["a", "conf", "etc"]
    with pytest.raises(ValueError, match="was not copied"):
        await files.fs.pull(local=tmp_path / "project")


@pytest.mark.parametrize("seed", range(5))
async def test_a_diff_turns_one_workspace_into_the_other_whatever_crosses(files, seed):
    async def paths(at=None, top="/workspace"):
        view = files.root if at is None else files.root.at(at)
        return {each async for each in view.glob("**", top)}

    choose = random.Random(seed).choice
    for number in range(40):
        known = sorted(await paths(top="/"))
        folder = choose([each for each in known if not each.endswith(".f")] + ["/workspace"])
        if number < 14:
            await files.root.write_text(f"{folder}/d{number}/{number}.f", str(number))
        elif (source := choose(known)) not in FIXED and not f"{folder}/".startswith(f"{source}/"):
            await move(files, source, f"{folder}/{number}{source[-2:]}")
    head = await files.revision()
    for before, after in (choose([(a, a + 1), (a, head), (head, a)]) for a in range(14, head)):
        changes = await files.diff(before, after)
        moves = {each.old_path: each.path for each in changes if each.old_path}
        removed = {each.path for each in changes if each.kind == "removed"}
        found = {each.path for each in changes if each.kind == "added"}
        for path in await paths(before) - removed:
            above = max((it for it in moves if f"{path}/".startswith(f"{it}/")), default="")
            found.add(moves.get(above, "") + path[len(above) :])
        assert found == await paths(after)


async def test_owners_go_wherever_modes_do(files, root, tmp_path):
    fs, start = files.fs, await files.revision()
    await fs.download(".", tmp_path / "local")
    await fs.chown("a", 70, 71)
    await root.chown("/etc", 5, 6)
    assert [(each.kind, each.path) for each in await files.diff(start)] == [
        ("modified", "/workspace/a")
    ]
    assert not (await fs.pull(".", tmp_path / "local")).changes
    (tmp_path / "local" / "a").write_text("pushed")
    await fs.push(tmp_path / "local")
    await fs.write_text("a", "written")
    await fs.copy("a", "b")
    await root.copy("/etc", "/copy")
    assert [await owner(root, it) for it in ("/workspace/b", "/copy")] == [(70, 71), (5, 6)]
    async with await files.branch("try") as other:
        await other.fs.chown("a", 70, 9)
        await other.fs.chown("b", 1, 71)
        await other.root.chown("/etc", 7, 6)
    await fs.chown("a", 8, 71)
    await fs.chown("b", 2, 71)
    (conflict,) = (await files.merge("try")).conflicts
    assert (await owner(fs, "a"), await owner(root, "/etc")) == ((8, 9), (7, 6))
    await files.undo()
    assert (await owner(fs, "a"), await owner(fs, "b")) == ((8, 71), (2, 71))
    await files.resolve(conflict, "other")
    assert await owner(fs, "b") == (1, 71)
    await files.restore(start)
    assert await owner(fs, "a") == await owner(root, "/etc") == (0, 0)
    await files.restore(start + 1, path="a")
    await files.fork(tmp_path / "fork.db")
    async with Workspace(tmp_path / "fork.db", backends=[]) as fork:
        assert await owner(fork.fs, "a") == (70, 71)
    with pytest.raises(ValueError, match="an owner or a group"):
        await fs.chown("a", -1, 0)
