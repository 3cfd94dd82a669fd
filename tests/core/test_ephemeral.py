"""Ephemeral folders, on a real mount. SEEDS=n runs more of the random tests."""

import asyncio
import os
import random

import pytest

from computer_host import Workspace
from computer_host.backends import SandboxBackend
from computer_host.tools import create_tools
from tests import internals
from tests.core import trees
from tests.core.test_random import scramble, scramble_on_host, without_times
from tests.faults.daemons import Standalone, remote
from tests.support import eventually, run
from tests.tools.calls import ok, refused

SEEDS = range(int(os.environ.get("SEEDS", 1)))
RANDOM = ("c", "a/c", "b/a/b")


def opened(tmp_path, mount, *paths, **options):
    backend = SandboxBackend(mount=mount, ephemeral=paths, **options)
    return Workspace(tmp_path / "ws.db", backends=[internals.in_process(backend)])


async def stored(ws):
    return sorted([path.removeprefix("/workspace/") async for path in ws.fs.glob("**")])


def outside_of(paths, tree):
    """Without the ephemeral paths, or the counts and times that those have a part in."""
    inside, first = tuple(f"/{path}/" for path in paths), {}
    return {
        name: facts
        | {"same_as": first.setdefault(facts["same_as"], name), "links": None}
        | ({} if "sha1" in facts else {"mtime_ns": None})
        for name, facts in tree.items()
        if not f"{name}/".startswith(inside)
    }


@pytest.mark.parametrize("seed", SEEDS)
async def test_it_behaves_as_native_disk_does_and_all_else_is_stored(tmp_path, mount, seed):
    async with opened(tmp_path, mount, *RANDOM) as ws:
        await run(ws, "mkdir /tmp/native")
        for step in range(12):
            count = 20 * 2 ** (step % 6)
            await run(ws, scramble(f"{seed}-{step}", count, "/workspace", "/tmp/native"))
            seen, kept = await trees.in_sandbox(ws), await trees.on_host(ws)
            assert outside_of(RANDOM, seen) == outside_of((), kept)
        assert without_times(await trees.in_sandbox(ws, "/tmp/native")) == without_times(seen)
        assert await ws.conflicts() == await ws.check() == []


@pytest.mark.parametrize("seed", SEEDS)
async def test_commands_see_all_that_is_stored_whatever_the_host_does(tmp_path, mount, seed):
    rng = random.Random(seed)
    async with opened(tmp_path, mount, *RANDOM) as ws:
        for step in range(10):
            command = asyncio.create_task(run(ws, scramble(f"{seed}-{step}", 200, "/workspace")))
            while step % 2 and not command.done():
                await scramble_on_host(ws.fs, rng, 3)
                await asyncio.sleep(0.01)
            await command
            await scramble_on_host(ws.fs, rng, rng.choice([1, 5, 25]))
            assert await ws.sync() == ()
            seen, kept = await trees.in_sandbox(ws), await trees.on_host(ws)
            assert outside_of(RANDOM, seen) == outside_of(RANDOM, kept)
            assert outside_of((), {name: seen[name] for name in kept}) == outside_of((), kept)
        assert await ws.check() == []


async def test_work_there_makes_no_step_and_what_crosses_the_border_is_whole(tmp_path, mount):
    async with opened(tmp_path, mount, "target", "app/cache") as ws:
        big = os.urandom(700_000)
        await ws.fs.write_bytes("src/deep/big", big)
        await ws.fs.write_text("app/main", "main")
        before = await ws.revision()
        await run(ws, "mkdir -p target/a app/cache; echo x >target/a/x; echo y >app/cache/y")
        await run(ws, "rm -r target; echo >target; rm target; ln -s /tmp target; rm target")
        await run(ws, "mkdir target; mkfifo target/fifo; ln app/main target/main; sync target/main")
        assert await ws.revision() == before

        await run(ws, "echo ' and more' >>target/main")
        assert await ws.fs.read_text("app/main") == "main and more\n"

        await run(ws, ["python3", "-c", "import os; os.rename('src', 'target/src')"])
        assert await stored(ws) == ["app", "app/main"]
        await ws.undo()
        assert await ws.fs.read_bytes("src/deep/big") == big
        await run(ws, "cmp src/deep/big target/src/deep/big")

        await run(ws, "exec 3>target/log; echo one >&3; mv target/log log; echo two >&3")
        assert await ws.fs.read_text("log") == "one\ntwo\n"

        await run(ws, "mv app moved")
        assert await ws.fs.read_text("moved/cache/y") == "y\n"
        await run(ws, "mv moved app")
        assert not await ws.fs.exists("app/cache")

        await ws.fs.rename("app", "renamed")
        assert await run(ws, "ls renamed") == "main\n"
        await ws.fs.remove("renamed", recursive=True)
        await ws.sync()
        await run(ws, "echo last >>target/main")
        assert (
            await run(ws, "cat target/main; stat -c %h target/main") == "main and more\nlast\n1\n"
        )
        assert await stored(ws) == ["log", "src", "src/deep", "src/deep/big"]
        assert await ws.conflicts() == await ws.check() == []


async def test_what_the_host_stores_there_shows_and_stays(tmp_path, mount):
    async with opened(tmp_path, mount, "target", "dist") as ws:
        await ws.fs.write_text("dist/.gitkeep", "")
        await run(ws, "echo built >dist/app.js; mkdir -p target/debug; echo o >target/debug/a.o")
        await run(ws, "! test -e target/debug/given")  # The kernel now caches that absence.
        await ws.fs.write_text("target/debug/given", "given\n")
        assert await run(ws, "cat target/debug/*; echo b >target/debug/b.o") == "o\ngiven\n"
        before = await ws.revision()
        await run(ws, "echo c >target/debug/c.o; mkdir dist/more")
        assert await ws.revision() == before
        given = ["dist", "dist/.gitkeep", "target", "target/debug", "target/debug/given"]
        assert await stored(ws) == given
        await run(ws, "rm -r target; mkdir -p target/debug; echo new >target/debug/given")
        assert await stored(ws) == given[:2]
    async with opened(tmp_path, mount) as ws:
        assert await run(ws, "ls -A . dist; echo >dist/kept") == ".:\ndist\n\ndist:\n.gitkeep\n"
        assert await ws.fs.exists("dist/kept")


async def test_it_outlasts_a_cut_link_and_a_lost_lease(tmp_path, mount):
    async with opened(tmp_path, mount, "app/target") as ws:
        await run(ws, "mkdir -p app/target; echo kept >app/main; echo built >app/target/a")
        internals.cut_link(ws)
        assert await run(ws, "cat app/target/a") == "built\n"
        await internals.store(ws).write(lambda db: db.execute("DELETE FROM leases").close())
        internals.cut_link(ws)
        assert await run(ws, "cat app/main app/target/a") == "kept\nbuilt\n"
        assert await stored(ws) == ["app", "app/main"]


async def test_it_counts_against_the_disk_limit_and_not_the_quota(tmp_path, mount):
    backend = SandboxBackend(mount=mount, ephemeral=["target"], disk="40m")
    async with Workspace(tmp_path / "ws.db", backends=[backend], max_bytes=1 << 20) as ws:
        for _ in range(3):  # Room is given back.
            await run(ws, "rm -rf target; mkdir target; head -c 25M /dev/zero >target/big")
        result = await ws.exec("while head -c 1M /dev/zero >>target/big; do sleep 0.01; done")
        assert result.status == "killed"
        assert "the limit on scratch disk is 40 MiB" in result.stderr
        assert await stored(ws) == []


async def test_a_daemon_that_outlives_its_hosts_keeps_it_for_the_same_setting(tmp_path, mount):
    async with Standalone(mount, COMPUTER_CACHE_MIB=1) as daemon:

        async def visit(file, paths, command):
            backend = remote(f"unix:{daemon.socket}", ephemeral=paths)
            async with Workspace(tmp_path / file, backends=[backend]) as ws:
                output = await run(ws, command)
                assert await stored(ws) == []
                return output

        assert await visit("one.db", ["a", "b"], "mkdir a b; touch a/x b/y") == ""
        assert await visit("one.db", ["a"], "find . -type f") == "./a/x\n"
        assert await visit("two.db", ["a"], "ls") == ""


async def test_many_files_go_to_disk_and_outlast_the_cache(tmp_path):
    def held(daemon):
        """The bytes in the daemon's nameless files."""
        folder = f"/proc/{daemon.pid}/fd"
        found = [os.stat(f"{folder}/{fd}") for fd in os.listdir(folder)]
        return sum(each.st_blocks * 512 for each in found if not each.st_nlink)

    listing = "find target -type f -printf '%i %m %T@ %p\\n' -exec cat {} + | sort | cksum"
    async with (
        Standalone("fuse", COMPUTER_CACHE_MIB=1) as daemon,
        Workspace(
            tmp_path / "ws.db", backends=[remote(f"unix:{daemon.socket}", ephemeral=["target"])]
        ) as ws,
    ):
        fill = "mkdir -p target/{1..12}; for f in target/{1..12}/{1..50}; do echo $f >$f; done"
        before = await run(ws, f"{fill}; {listing}")
        await eventually(lambda: held(daemon) > 600 * 4096)  # A block for each file, and shelves.
        await ws.fs.write_bytes("big", os.urandom(3 << 20))
        assert await run(ws, f"cat big >/dev/null; {listing}") == before
        await run(ws, "mv target/1 out; rm -r target")
        assert await ws.fs.read_text("out/50") == "target/1/50\n"
        await eventually(lambda: held(daemon) < 2 << 20)


async def test_a_kept_home_may_have_one(tmp_path, mount):
    for expected in "", "/home/agent/kept\n":
        async with opened(tmp_path, mount, "~/.cache", keep_home=True) as ws:
            assert await run(ws, "find ~ -name kept -o -name lost") == expected
            await run(ws, "mkdir -p ~/.cache; touch ~/kept ~/.cache/lost")


async def test_tools_treat_it_as_they_do_the_sandboxs_tmp(tmp_path):
    async with opened(tmp_path, "auto", "target") as ws:
        tools = create_tools(ws)
        assert "unsaved like /tmp: /workspace/target" in tools["exec"].description
        await ok(tools, "exec", command="mkdir target; echo hi >target/log; ln -s target/log last")
        for path in "target/log", "/workspace/target/log", "last":
            assert await ok(tools, "read", path=path) == "1\thi"
        assert "hi" in await ok(tools, "grep", pattern="h", path="target/log")
        assert "No such file" in await refused(tools, "read", path="targets/log")
        assert "ephemeral" in await refused(tools, "ls", path="target")
        assert "Use exec" in await refused(tools, "write", path="target/new", content="")


@pytest.mark.parametrize(
    ("path", "problem"),
    [
        ("/workspace/", "not all of it"),
        ("", "not all of it"),
        ("a/..", "not all of it"),
        ("..", "not all of it"),
        ("/var/lib", "list of packages"),
        ("/workspaces/a", "outside /workspace"),
        ("~", "not all of it"),
        ("**/__pycache__", "a pattern"),
        ("a\0b", "no file can have that name"),
    ],
)
def test_a_bad_path_is_refused_with_the_cause(path, problem):
    with pytest.raises(ValueError, match=problem):
        SandboxBackend(ephemeral=[path])
