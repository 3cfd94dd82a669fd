"""Branches, as a program uses them."""

import asyncio
import os
import pickle
import sys

import pytest

from computer_host import BackendError, Branch, RevisionError, StoreError, Workspace, blocking
from computer_host.backends import SandboxBackend
from computer_host.fsspec import ComputerFileSystem
from computer_host.tools import create_tools
from tests import internals
from tests.faults.daemons import Standalone, remote, wait_for
from tests.faults.proxy import Proxy
from tests.history.trees import looks, size_on_disk, sql, tree
from tests.support import eventually, run

LINES = "".join(f"{number}\n" for number in range(1, 10))


async def test_a_branch_has_its_own_log_snapshots_conflicts_and_records(files):
    await files.fs.write_text("a", "main")
    await files.snapshot("start")
    await files.records("app").update({"key": b"main"})
    async with await files.branch("try") as branch:
        assert branch.id != files.id and repr(branch).endswith("branch='try')")
        assert (await branch.snapshots(), await branch.records("app").items()) == ([], [])
        with pytest.raises(StoreError, match="nothing to undo"):
            await branch.undo()
        await branch.fs.rename("a", "b")
        await branch.fs.write_text("b", "try")
        await branch.snapshot("start")
        await branch.records("app").update({"key": b"try"})
        assert [(s.revision, s.kind) for s in await branch.log()] == [
            *[(3, "write"), (2, "write"), (1, "create")]
        ]
        assert [step.revision for step in await branch.log(path="b")] == [3, 2]
        with pytest.raises(RevisionError, match="from 1 to 3"):
            await branch.diff(0)
        await files.fs.write_text("a", "later")
        (conflict,) = (await branch.merge("main")).conflicts
        assert await files.conflicts() == []
        with pytest.raises(StoreError, match="no conflict"):
            await files.resolve(conflict.id)
    assert await files.fs.read_text("a", at="start") == "main"
    assert await files.records("app").get("key") == b"main"
    assert await files.branches() == [Branch("main", None, 2, 0), Branch("try", "main", 4, 1)]


async def test_a_branchs_name_is_a_revision_to_read(files, tmp_path):
    await files.fs.write_text("d/a", "one\n")
    async with await files.branch("try") as branch:
        await branch.fs.write_text("d/a", "two\n")
    (change,) = await files.diff("main", to="try")
    assert (change.kind, change.path) == ("modified", "/workspace/d/a")
    assert b"-one\n+two\n" in await files.patch("main", to="try")
    assert [match.path async for match in files.fs.at("try").grep("two")] == ["/workspace/d/a"]
    await files.fs.at("try").download("d", tmp_path / "copy")
    assert (tmp_path / "copy/a").read_text() == "two\n"
    await files.restore("try", path="d/a")
    assert await files.fs.read_text("d/a") == "two\n"
    with pytest.raises(RevisionError, match="'try' is another branch"):
        await files.snapshot("s", at="try")
    await files.snapshot("main", at=1)  # As a released program may have named one.
    assert await files.fs.read_text("d/a", at="main") == "one\n"


async def test_a_merge_follows_renames_keeps_conflicts_and_is_one_step_to_undo(files):
    for name in "src/app", "both", "doomed":
        await files.fs.write_text(name, LINES)
    async with await files.branch("try") as branch:
        await branch.fs.write_text("src/app", LINES.replace("1", "first"))
        await branch.fs.write_text("src/new", "new")
        await branch.fs.write_text("both", "theirs")
        await branch.fs.remove("doomed")
    await files.fs.rename("src", "lib")
    await files.fs.write_text("lib/app", LINES.replace("9", "last"))
    await files.fs.write_text("both", "ours")
    before = looks(await tree(files))

    for _ in range(2):
        done = await files.merge("try")
        assert await files.fs.read_text("lib/app") == LINES.replace("1", "first").replace(
            "9", "last"
        )
        assert (await files.fs.listdir(), await files.fs.read_text("lib/new")) == (
            ["both", "lib"],
            "new",
        )
        (conflict,) = done.conflicts
        assert (await files.fs.read_text("both"), await files.read_conflict(conflict)) == (
            "ours",
            b"theirs",
        )
        step = await files.step()
        assert (step.kind, step.summary, step.revision_before) == (
            "merge",
            "merge try",
            done.revision_before,
        )
        assert (await files.merge("try")).revision == done.revision
        await files.undo()  # It can then be made again, as it cannot after `git revert`.
        assert looks(await tree(files)) == before
    await files.undo()
    assert (await files.merge("try")).changes == ()


async def test_collection_keeps_what_a_branch_and_a_later_merge_need(files):
    await files.fs.write_text("a", LINES)
    await files.fs.write_text("gone", "only the branch has this")
    async with await files.branch("try") as branch:
        await files.fs.remove("gone")
        await branch.fs.write_text("a", LINES.replace("5", "five"))
        await files.merge("try")
        await branch.fs.write_text("a", LINES.replace("5", "FIVE"))
        await branch.fs.write_text("b", "")
        await files.fs.write_text("a", LINES.replace("5", "five").replace("1", "one"))
        assert (await files.gc(keep=0)).revisions and (await branch.gc(keep=0)).revisions
        assert await branch.fs.read_text("gone") == "only the branch has this"
    assert (await files.merge("try")).conflicts == ()  # From the first base, line 5 would conflict.
    assert await files.fs.read_text("a") == LINES.replace("5", "FIVE").replace("1", "one")


async def test_main_collects_the_old_history_of_closed_branches(tmp_path):
    async with Workspace(tmp_path / "ws.db", backends=[], retention=3600) as main:
        async with await main.branch("try") as branch:
            for number in range(5):
                await branch.fs.write_text("a", str(number))
        assert (await main.gc(keep=0)).revisions == 0  # That is for main alone.
        sql(main.path, "UPDATE revisions SET time_ns = 0")
        assert (await main.gc()).revisions == 4


async def test_a_busy_branch_costs_no_other_its_history(tmp_path):
    async with Workspace(tmp_path / "ws.db", backends=[], max_history=2 << 20) as main:
        for _ in range(3):
            await main.fs.write_bytes("a", os.urandom(200_000))
        async with await main.branch("try") as branch:
            for number in range(20):
                await branch.fs.write_bytes(f"kept/{number}", os.urandom(300_000))
                await branch.fs.write_bytes("churn", os.urandom(300_000))
            assert len(await branch.log()) < 20
        await main.fs.write_bytes("a", os.urandom(200_000))
        assert (len(await main.log()), await main.check()) == (5, [])


async def test_purging_returns_the_space_but_not_what_was_merged(files):
    async with await files.branch("try") as branch:
        await branch.fs.write_bytes("wanted", wanted := os.urandom(1 << 20))
        await files.merge("try")
        await branch.fs.write_bytes("large", os.urandom(8 << 20))
    await files.delete_branch("try", purge=True)
    assert size_on_disk(files) < 2 << 20
    assert await files.fs.read_bytes("wanted") == wanted
    async with await files.branch("try") as again:
        assert await again.fs.listdir() == ["wanted"]


async def test_quotas_hold_for_each_branch_and_for_a_merge(tmp_path):
    async with Workspace(tmp_path / "ws.db", backends=[], max_bytes=100) as main:
        await main.fs.write_bytes("shared", bytes(40))
        async with await main.branch("try") as branch:
            with pytest.raises(OSError, match="room for 60"):
                await branch.fs.write_bytes("a", bytes(61))
            await branch.fs.write_bytes("a", bytes(60))
        await main.fs.write_bytes("b", bytes(60))
        with pytest.raises(OSError, match="quota"):
            await main.merge("try")
        await main.fs.remove("b")
        assert len((await main.merge("try")).changes) == 1


async def test_mistakes_are_refused_and_change_nothing(files, tmp_path):
    async with await files.branch("try") as branch:
        await branch.branch("child")
    before = await files.branches()
    for error, message, call in [
        (StoreError, "already a branch 'try'", lambda: files.branch("try")),
        (StoreError, "already a branch 'main'", lambda: files.branch("main")),
        (RevisionError, "no revision 9", lambda: files.branch("new", at=9)),
        (ValueError, "a branch cannot be named '12'", lambda: files.branch("12")),
        (ValueError, "a branch's name is", lambda: files.branch("a\nb")),
        (TypeError, "must be a str", lambda: files.merge(branch)),
        (RevisionError, "no branch 'tyr'; .* 'try'", lambda: files.merge("tyr")),
        (RevisionError, "no branch 'tyr'", lambda: files.delete_branch("tyr")),
        (RevisionError, "no branch 'tyr'", lambda: Workspace(files.path, branch="tyr").open()),
        (StoreError, "no workspace", lambda: Workspace(tmp_path / "no.db", branch="a").open()),
        (StoreError, "into itself", lambda: files.merge("main")),
        (StoreError, "'main' cannot be deleted", lambda: files.delete_branch("main")),
        (StoreError, "first delete 'child'", lambda: files.delete_branch("try")),
    ]:
        with pytest.raises(error, match=message):
            await call()
    assert await files.branches() == before and not (tmp_path / "no.db").exists()


async def test_branches_nest_to_a_stated_depth(files):
    await files.fs.write_text("a", "from the top")
    for depth in range(64):
        await files.branch(f"b{depth}", at=f"b{depth - 1}" if depth else None)
    assert await files.fs.read_text("a", at="b63") == "from the top"
    with pytest.raises(StoreError, match="at most 64 deep"):
        await files.branch("deeper", at="b63")


HOLD = """
import sys
from computer_host.blocking import Workspace
with Workspace(sys.argv[1], branch="try", backends=[]) as ws:
    ws.fs.write_text("a", "from another process")
    print(flush=True), input()
"""


async def test_a_branch_that_is_open_is_not_deleted_but_a_crash_does_not_hold_it(files):
    async with await files.branch("try"):
        with pytest.raises(StoreError, match=f"open in process {os.getpid()}"):
            await files.delete_branch("try")
    pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE}
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", HOLD, files.path, **pipes)
    try:
        await process.stdout.readline()
        assert await files.fs.read_text("a", at="try") == "from another process"
        with pytest.raises(StoreError, match=f"open in process {process.pid}"):
            await files.delete_branch("try")
    finally:
        process.kill()
        await process.wait()
    await files.delete_branch("try")


async def test_a_branch_that_is_deleted_while_its_holder_slept_says_so(files):
    async with await files.branch("try") as branch:
        sql(files.path, "UPDATE leases SET expires_ns = 0")
        await files.delete_branch("try")
        for call in branch.fs.write_text("a", ""), branch.fs.listdir(), branch.snapshot("s"):
            with pytest.raises(StoreError, match="has been deleted"):
                await call
        with pytest.raises(StoreError, match="has been deleted"):
            await branch.records("app").update({"key": b""})


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        ("DELETE FROM entries WHERE branch = 1 AND born = 1", "'try', node 2 has a link count"),
        ("UPDATE nodes SET mode = 0 WHERE branch = 1 AND born = 1", "did not start as its base"),
        ("DELETE FROM nodes WHERE branch = 1 AND born > 1 AND id = 2", "on the branch 'try'"),
        ("DELETE FROM revisions WHERE branch = 0 AND revision = 1", "'try' starts from, is not"),
        ("DELETE FROM revisions WHERE branch = 1 AND revision = 3", "a later merge needs"),
        ("DELETE FROM branches WHERE id = 1", "rows of branch 1, which does not exist"),
        ("UPDATE uses SET runs = 1", "1 times, and uses it 2 times"),
    ],
)
async def test_check_finds_damage_to_a_branch(tmp_path, damage, problem):
    async with Workspace(tmp_path / "ws.db", backends=[]) as main:
        await main.fs.write_text("d/f", "text")
        async with await main.branch("try") as branch:
            await branch.fs.rename("d/f", "d/g")
            await branch.fs.chmod("d/g", 0o600)
            await main.merge("try")
            await branch.fs.write_text("later", "")
        assert await main.check() == []
        sql(main.path, damage)
        assert problem in "\n".join(await main.check())


def test_the_blocking_twin_and_fsspec(tmp_path):
    with blocking.Workspace(tmp_path / "ws.db", backends=[]) as main:
        main.fs.write_text("a", "main")
        branch = main.branch("try")
    with branch:
        branch.fs.write_text("a", "try")
        copy = pickle.loads(pickle.dumps(ComputerFileSystem(branch)))
        assert copy.cat("a") == b"try"
    with blocking.Workspace(tmp_path / "ws.db", backends=[]) as main:
        assert main.merge("try").changes[0].path == "/workspace/a"


async def test_many_run_at_once_and_the_best_merges_under_a_running_sandbox(ws):
    await run(ws, "mkdir d; seq 9 >d/f; ln d/f hard; touch d/gone")

    async def attempt(name):
        async with await ws.branch(name) as branch:
            await run(branch, f"sed -i 1s/1/{name}/ d/f; echo {name} >>hard; rm d/gone; >{name}")
            return await run(branch, "ls . d; head -1 d/f; tail -1 hard")

    for name, seen in zip("xyz", await asyncio.gather(*map(attempt, "xyz")), strict=True):
        assert seen.split() == [".:", "d", "hard", name, "d:", "f", name, name]
    waiting = await ws.spawn("until test -e y; do sleep .01; done; head -1 d/f; ls d")
    assert (await ws.merge("y")).conflicts == ()
    assert (await waiting.wait()).stdout == "y\nf\n"


async def test_a_sandbox_on_a_branch_hears_of_changes_to_inherited_files(ws):
    await ws.fs.write_text("d/f", "one")
    async with await ws.branch("try") as branch:
        assert await run(branch, "cat d/f") == "one"
        tools = create_tools(branch)
        await tools.execute(
            "edit", {"path": "d/f", "edits": [{"old_text": "one", "new_text": "2"}]}
        )
        await branch.fs.chmod("d", 0o700)
        assert await run(branch, "cat d/f; stat -c %a d") == "2700\n"
        await tools.execute("undo", {"step": 2})
        assert await run(branch, "cat d/f") == "one"


async def test_branches_that_each_committed_merge_into_a_sound_repository(ws):
    await run(ws, "git init -q; seq 9 >f; git add .; git commit -qm base")
    commits = {}
    for name, line in ("a", 1), ("b", 9):
        async with await ws.branch(name) as branch:
            script = f"sed -i {line}s/$/{name}/ f; git commit -qam {name}; git gc -q"
            commits[name] = await run(branch, f"{script}; git rev-parse HEAD")
    assert (await ws.merge("a")).conflicts == ()
    assert await run(ws, "git status -s; git rev-parse HEAD") == commits["a"]
    assert (await ws.merge("b")).conflicts == ()
    assert await run(ws, "git fsck --no-dangling; git status -s; git rev-parse @^2") == commits["b"]
    assert await run(ws, "sed -n '1p;9p' f; git log --oneline | wc -l") == "1a\n9b\n4\n"


async def test_a_branch_has_its_own_home_which_merges_too(tmp_path):
    async with Workspace(tmp_path / "ws.db", backends=[SandboxBackend(keep_home=True)]) as main:
        await run(main, "echo main >~/rc")
        async with await main.branch("try") as branch:
            await run(branch, "echo try >>~/rc")
        assert await run(main, "cat ~/rc") == "main\n"
        await main.merge("try")
        assert (await run(main, "cat ~/rc"), await main.check()) == ("main\ntry\n", [])


async def test_a_daemons_unsaved_work_never_reaches_another_branch(tmp_path, mount):
    async with Standalone(mount) as daemon, Proxy(daemon.socket) as proxy:
        async with Workspace(tmp_path / "ws.db", backends=[remote(proxy.url)]) as main:
            branch = await main.branch("try")
            await run(main, f"({wait_for('go')}; touch late $OUTSIDE/done) &>/dev/null &")
        daemon.tell("go")
        await daemon.hear("done")
        async with branch:
            with pytest.raises(BackendError, match="unsaved changes for another workspace"):
                await branch.exec("true")
        async with main:
            await run(main, "true")
            await eventually(lambda: main.fs.exists("late"))
        async with branch:
            assert await run(branch, "ls") == ""


async def test_work_grows_with_neither_the_tree_nor_the_branchs_history(files):
    async def instructions(ws):
        """How many instructions SQLite runs for one round of everything."""
        ticks, store = [], internals.store(ws)
        for each in store.read, store.write:
            await each(lambda db: db.connection.set_progress_handler(lambda: ticks.append(1), 1))
        async with await ws.branch(f"from {await ws.revision()}") as child:
            await child.fs.write_text("small/new", str(await ws.revision()))
        await ws.fs.remove(f"small/{next(inherited)}")
        await ws.merge(child.branch_name)
        await ws.undo()
        await ws.log(limit=3)
        return len(ticks)

    inherited = iter(range(2))
    for number in range(2):
        await files.fs.write_text(f"small/{number}", "")
    async with await files.branch("try") as branch:
        few = await instructions(branch)
        for number in range(300):
            await branch.fs.write_text(f"large/{number % 150}", str(number))
        await branch.fs.copy("large", "copy")
        await branch.fs.remove("copy", recursive=True)
        await branch.gc()
        assert await instructions(branch) < 1.3 * few


async def branch_with(ws, name, *paths):
    if name not in [each.name for each in await ws.branches()]:
        await ws.branch(name)
    async with Workspace(ws.path, branch=name, backends=[]) as branch:
        for path in paths:
            await branch.fs.write_text(path, name)


@pytest.mark.parametrize("parent", ["main", "other"])
async def test_deleting_a_large_branch_costs_nobody_their_history(tmp_path, parent):
    async with Workspace(tmp_path / "ws.db", backends=[], max_history=4 << 20) as main:
        for _ in range(4):
            await main.fs.write_bytes("a", os.urandom(100_000))
        async with await main.branch("other") as other:
            for _ in range(3):
                async with await (ws := {"main": main, "other": other}[parent]).branch(
                    "try"
                ) as branch:
                    await branch.fs.write_bytes("large", os.urandom(6 << 20))
                await ws.delete_branch("try")
        for _ in range(2):
            await main.fs.write_bytes("a", os.urandom(300_000))
        assert len(await main.log()) == 7


async def test_what_was_taken_back_can_always_be_merged_again(files):
    await branch_with(files, "a", "first")
    await branch_with(files, "b", "b")
    await files.merge("a")
    await files.restore("b")
    first = await files.merge("a")
    assert await files.fs.listdir() == ["b", "first"]

    await branch_with(files, "a", "second")
    await files.merge("a")
    await branch_with(files, "later", "later")
    await files.undo(first.revision)
    await files.merge("later")  # It has "first" only from main, which has dropped that.
    assert await files.fs.listdir() == ["b", "later", "second"]
    assert (await files.merge("a")).conflicts == ()
    assert await files.fs.listdir() == ["b", "first", "later", "second"]


async def test_an_open_conflict_comes_along_with_a_merge(files):
    await branch_with(files, "a", "f")
    await files.fs.write_text("f", "main")
    async with Workspace(files.path, branch="a", backends=[]) as branch:
        assert len((await branch.merge("main")).conflicts) == 1
        (conflict,) = (await files.merge("a")).conflicts
        assert (await branch.merge("main")).conflicts == ()
    await files.delete_branch("a")
    assert (await files.fs.read_text("f"), await files.read_conflict(conflict)) == ("a", b"main")


async def test_a_refused_move_and_a_new_file_in_its_place_are_both_kept(files):
    await files.fs.write_text("c", "old\n")
    async with await files.branch("try") as other:
        await other.fs.rename("c", "b")
        await other.fs.write_text("c", "theirs\n")
    await files.fs.write_text("b", "ours\n")
    found = {each.kind: each for each in (await files.merge("try")).conflicts}
    assert sorted(found) == ["move", "name"]
    assert await files.read_conflict(found["name"]) == b"theirs\n"
