"""What only a real directory can get wrong."""

import contextlib
import os

import pytest

from computer_host import Workspace
from computer_host.backends import SandboxBackend
from computer_protocol import limits
from computer_protocol import tree as wire
from computerd.replica.tree import Tree
from computerd.shim.disk import DiskNode
from computerd.shim.inotify import Marks, Watcher
from tests.faults.daemons import Standalone, remote, wait_for
from tests.support import eventually

# Limits are per user namespace, so these bind only the daemon under test.
LIMITED = 'echo {} > /proc/sys/user/max_inotify_{} && exec "$@"'
UNPRIVILEGED = 'exec setpriv --bounding-set=-all --inh-caps=-all --ambient-caps=-all "$@"'


@contextlib.asynccontextmanager
async def joined(tmp_path, daemon):
    backend = remote(f"unix:{daemon.socket}")
    async with daemon, Workspace(tmp_path / "far.db", backends=[backend]) as ws:
        yield ws
        assert await ws.check() == []


async def run(ws, script):
    result = await ws.exec(script, timeout=60)
    assert (result.exit_code, result.skipped, result.conflicts) == (0, (), ()), result
    return result.stdout


async def names(ws):
    return sorted(await ws.fs.listdir("."))


@pytest.mark.parametrize("limit", [(0, "instances"), (1, "watches")])
async def test_changes_are_found_where_inotify_cannot_watch(tmp_path, limit):
    daemon = Standalone("shim", wrapper=LIMITED.format(*limit))
    async with joined(tmp_path, daemon) as ws:
        await run(ws, "mkdir d; echo old > d/f; echo x > d/gone; touch -d @5 d/f")
        await run(ws, "echo new > d/f; touch -d @5 d/f; rm d/gone; mv d e")
        assert await ws.fs.read_text("e/f") == "new\n"
        assert await names(ws) == ["e"]
        assert not await ws.fs.exists("e/gone")
        await ws.fs.write_text("e/f", "host")
        assert await run(ws, "cat e/f") == "host"
        assert ("inotify is not available" in daemon.log) == (limit[1] == "instances")


async def test_files_already_in_the_directory_join_the_workspace(tmp_path):
    fill = "mkdir -p $MOUNT_POINT/d; (cd $MOUNT_POINT; echo image | tee d/kept > both)"
    async with joined(tmp_path, Standalone("shim", wrapper=f'{fill}; exec "$@"')) as ws:
        await ws.fs.write_text("both", "host\n")
        await ws.fs.write_text("d/new", "host\n")
        assert (await ws.exec("cat both d/kept d/new")).stdout == "host\nimage\nhost\n"
        assert await ws.fs.read_text("d/kept") == "image\n"
        assert [each.path for each in await ws.conflicts()] == ["/workspace/both"]


@pytest.mark.parametrize("wrapper", ['exec "$@"', UNPRIVILEGED], ids=["root", "unprivileged"])
async def test_staging_inside_the_workspace_is_gone_when_a_command_starts(tmp_path, wrapper):
    async with joined(tmp_path, Standalone("shim", wrapper=wrapper)) as ws:
        assert await run(ws, "ls -A") == ""
        await run(ws, "mkdir d; touch d/gone; touch -d @1000 .; chmod 555 .")
        await ws.fs.remove("d/gone")
        for text in ("one", "two", "three"):
            await ws.fs.write_text("d/f", text)
            before = await ws.revision()
            assert await run(ws, "find; cat d/f") == f".\n./d\n./d/f\n{text}"
            assert await run(ws, "stat -c '%a %Y' .") == "555 1000\n"
            assert await ws.revision() == before


async def test_staging_that_is_in_use_stays_out_of_git_and_can_be_removed(tmp_path):
    daemon = Standalone("shim")
    async with joined(tmp_path, daemon) as ws:
        await ws.fs.write_text("f", "one")
        script = f'git init -q; exec 3>>f; touch "$OUTSIDE/open"; {wait_for("seen")}'
        holder = await ws.spawn(script)
        await daemon.hear("open")
        await ws.fs.write_text("f", "two")
        assert await run(ws, "cat .computerd-staging/*") == "one"
        assert await run(ws, "git add -A; git ls-files; rm -r .computerd-staging") == "f\n"
        await ws.fs.write_text("f", "three")
        assert await run(ws, "cat f") == "three"
        daemon.tell("seen")
        await holder.wait()
        assert await names(ws) == [".git", "f"]

        async def is_gone():
            return await run(ws, "ls -A") == ".git\nf\n"

        await eventually(is_gone)


async def test_an_unreadable_directory_that_is_renamed_keeps_its_files(tmp_path):
    async with joined(tmp_path, Standalone("shim", wrapper=UNPRIVILEGED)) as ws:
        await run(ws, "mkdir d; echo kept > d/f")
        result = await ws.exec("chmod 0 d; mv d e")
        assert "Permission denied" in result.skipped[0].reason
        assert await ws.fs.read_text("e/f") == "kept\n"


async def test_links_made_before_their_file_is_seen_are_one_file(ws):
    await run(ws, "mkdir d; echo one > a; ln a d/b; ln a c; echo two >> d/b; rm a")
    assert await ws.fs.read_text("c") == "one\ntwo\n"
    await run(ws, "echo three >> c")
    assert await ws.fs.read_text("d/b") == "one\ntwo\nthree\n"


@pytest.mark.parametrize("seen_first", [False, True])
async def test_writes_through_a_name_that_was_removed_reach_the_other_link(ws, seen_first):
    if seen_first:
        await run(ws, "touch draft")
    process = await ws.spawn("exec 3>draft; ln draft final; rm draft; echo; read; echo late >&3")
    await anext(process.events())
    await ws.sync()
    await process.write("\n")
    await process.wait()
    assert await ws.fs.read_text("final") == "late\n"


async def test_a_host_write_shows_in_a_directory_that_a_command_had_just_removed(tmp_path):
    async with joined(tmp_path, daemon := Standalone("shim")) as ws:
        await ws.fs.write_text("d/old", "old")
        await run(ws, f'({wait_for("go")}; rm -r d; touch "$OUTSIDE/done") >/dev/null 2>&1 &')
        daemon.tell("go")
        await daemon.hear("done")
        await ws.fs.write_text("d/new", "new")
        assert (await ws.exec("cat d/new")).stdout == "new"


async def test_a_tree_that_comes_back_is_listed_in_few_requests(ws, listings):
    await run(ws, "mkdir -p t/{1..10}/{1..10}")
    before = await ws.revision()
    await run(ws, "rm -r t")
    await ws.restore(before)
    assert await run(ws, "find t | wc -l") == "111\n"
    assert len(listings) < 10


async def test_a_file_over_the_size_limit_is_reported_until_it_fits(ws):
    await ws.fs.write_text("big", "old")
    result = await ws.exec(f"truncate -s {limits.MAX_FILE_SIZE + 1} big; echo x > small")
    (skipped,) = result.skipped
    assert skipped.path == "/workspace/big" and "at most" in skipped.reason
    assert [await ws.fs.read_text(name) for name in ("big", "small")] == ["old", "x\n"]
    await run(ws, "truncate -s 2 big")
    assert await ws.fs.read_text("big") == "ol"


@pytest.mark.parametrize(
    "script",
    [
        "echo new > a; touch -d @5 a; mv a b",
        "ln a /a; rm a; echo new > /a; touch -d @5 /a; mv /a b",
    ],
)
async def test_new_content_of_the_same_size_and_time_is_found(ws, script):
    await run(ws, "echo old > a; touch -d @5 a")
    await run(ws, script)
    assert await ws.fs.read_text("b") == "new\n"


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("rm -r /workspace; mkdir -p /workspace; echo x > /workspace/new", ["new"]),
        ("mv /workspace /old; mkdir /workspace; echo x > /workspace/new", ["new"]),
        ("rm -r /workspace", []),
        ("mv /workspace /old", ["old"]),
    ],
)
async def test_the_workspace_directory_itself_can_be_replaced(ws, script, expected):
    await ws.fs.write_text("old", "x")
    await run(ws, script)
    assert await names(ws) == expected
    await ws.fs.write_text("host", "x")
    await run(ws, "cp host copy")
    assert await names(ws) == ["copy", "host", *expected]


def test_an_overflow_of_events_marks_every_directory(tmp_path):
    watcher, marks, nodes = Watcher(), Marks(), set()
    for name in ("busy", "quiet"):
        (tmp_path / name).mkdir()
        nodes.add(node := DiskNode(wire.Node(2, wire.Kind.DIRECTORY, 0o755, 0, 0, b"", 2)))
        fd = os.open(tmp_path / name, os.O_RDONLY)
        watcher.assign(node, watcher.watch(fd))
        os.close(fd)
    files = [tmp_path / "busy" / name for name in "ab"]  # Two, as repeats are merged.
    with open("/proc/sys/fs/inotify/max_queued_events") as limit:
        for number in range(int(limit.read()) + 1):
            files[number % 2].touch()
    (tmp_path / "quiet/unheard").touch()
    watcher.collect(marks)
    os.close(watcher.fd)
    assert marks.whole == nodes


async def test_staging_that_a_command_locks_does_not_end_the_daemon(tmp_path):
    daemon = Standalone("shim", wrapper=UNPRIVILEGED)
    async with joined(tmp_path, daemon) as ws:
        await ws.fs.write_text("f", "one")
        script = f'exec 3>>f; touch "$OUTSIDE/open"; {wait_for("replaced")}; chmod -R a-w .'
        holder = await ws.spawn(script)
        await daemon.hear("open")
        await ws.fs.write_text("f", "two")
        await ws.sync()
        daemon.tell("replaced")
        await holder.wait()
        assert await run(ws, "cat f") == "two"


async def test_bytes_that_were_chunked_differently_are_not_a_change(tmp_path):
    backends = [SandboxBackend(id=mount, mount=mount) for mount in ("shim", "fuse")]
    async with Workspace(tmp_path / "two.db", backends=backends) as ws:
        await ws.exec("truncate -s 5000001 f; echo x >> f", backend="fuse")
        await run(ws, "true")
        before = await ws.revision()
        await run(ws, ": >> f")
        assert await ws.revision() == before


def test_a_name_that_both_sides_removed_is_not_counted_off_twice():
    tree = Tree(DiskNode)
    file = DiskNode(wire.Node(2, wire.Kind.FILE, 0o644, 0, 0, b"", 1))
    folder = DiskNode(wire.Node(3, wire.Kind.DIRECTORY, 0o755, 0, 0, b"", 2))
    for name, node in {b"one": file, b"two": file, b"folder": folder}.items():
        tree.attach(tree.root, name, node)
    tree.unlink(tree.root, b"one")  # The host's counts already lack these two names.
    tree.unlink(tree.root, b"folder")
    assert (file.links, tree.root.links) == (1, 2)


@pytest.mark.parametrize("moved", ["b", "new/b"])
async def test_a_file_that_gets_a_freed_inode_number_is_not_the_one_that_had_it(ws, moved):
    await run(ws, "seq 100 >a")
    for _ in range(3):  # Which number the disk gives out is up to the disk.
        before = await ws.revision()
        script = f"mkdir new; mv a {moved}; sed -i s/^1$/one/ {moved}; echo unrelated >{moved}2"
        await run(ws, script)
        renames = [(it.old_path, it.path) for it in await ws.diff(before) if it.kind == "renamed"]
        assert renames == [("/workspace/a", f"/workspace/{moved}")]
        await ws.restore(before)


async def test_a_moved_file_is_followed_though_it_is_written_anew(ws):
    await run(ws, "seq 100 >a")
    before = await ws.revision()
    await run(ws, "mkdir new; mv a new/b; echo unrelated >new/b")
    assert [each.old_path for each in await ws.diff(before) if each.kind == "renamed"] == [
        "/workspace/a"
    ]
