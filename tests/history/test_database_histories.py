"""Random writers of one SQLite database, through undo, restore, merge and resolve.

After each operation the database must be sound, and hold exactly the rows of a state that existed.
Losing a log would give an older state that existed too, so each operation names the ones it allows.
"""

import contextlib
import random

import pytest

from computer_host import Workspace
from computer_host.backends import SandboxBackend
from tests.history import databases
from tests.history.databases import rows

WRITER = """
import os, sqlite3, sys
who, count, ending, mode = sys.argv[1:]
db = sqlite3.connect("app.db", isolation_level=None)
db.execute(f"PRAGMA journal_mode = {mode}")
db.execute("CREATE TABLE IF NOT EXISTS t (who, pad)")
db.execute("BEGIN")
db.executemany("INSERT INTO t VALUES (?, ?)", [(who, "x" * 200)] * int(count))
db.execute("COMMIT")
if ending == "torn":
    db.execute("PRAGMA cache_size = 1")
    db.execute("BEGIN")
    db.execute("UPDATE t SET who = 'uncommitted'")
    db.executemany("INSERT INTO t VALUES ('uncommitted', ?)", [("y" * 2000,)] * 30)
db.close() if ending == "close" else os.kill(os.getpid(), 9)
"""


async def write_in_sandbox(ws, who, count, *, ending, mode):
    result = await ws.exec(["python3", "-ISc", WRITER, who, str(count), ending, mode])
    assert (result.exit_code == 0) == (ending == "close"), result


class History:
    def __init__(self, seed, branches, write):
        self.random, self.branches, self.write = random.Random(seed), branches, write
        self.revisions = {ws: [] for ws in branches}  # Where each operation left its branch.
        self.lost = {}  # The rows that a conflict may hold, by its id.
        self.writers = 0

    async def play(self, steps):
        operations = [self.writing] * 5 + [self.merging] * 3 + [self.undoing, self.restoring] * 2
        for _ in range(steps):
            ws = self.random.choice(self.branches)
            self.revisions[ws].append(await ws.revision())
            operation = self.random.choice(
                [*operations, self.resolving, self.resolving, self.removing]
            )
            allowed = await operation(ws, await rows(ws.fs))
            assert await rows(ws.fs) in allowed, operation.__name__

    async def writing(self, ws, now):
        self.writers += 1
        who, count = f"writer {self.writers}", self.random.choice([0, 1, 40, 200])
        ending = self.random.choice(["close", "close", "killed", "killed", "torn"])
        mode = self.random.choice(["WAL", "WAL", "WAL", "DELETE", "PERSIST", "TRUNCATE"])
        await self.write(ws, who, count, ending=ending, mode=mode)
        return [(now or {}) | ({who: count} if count else {})]

    async def removing(self, ws, _):
        await databases.change(ws, {"app.db" + each: None for each in databases.SUFFIXES})
        return [None]

    async def merging(self, ws, now):
        other = self.random.choice([each for each in self.branches if each is not ws])
        theirs = await rows(other.fs)
        carried = [state for each in await other.conflicts() for state in self.lost[each.id]]
        for conflict in (await ws.merge(other.branch_name)).conflicts:
            assert (conflict.kind, conflict.path) == ("database", "/workspace/app.db")
            self.lost[conflict.id] = [theirs, *carried]
        return [now, theirs]

    async def undoing(self, ws, now):
        steps = [each for each in await ws.log(limit=4) if each.revision > self.revisions[ws][0]]
        if not steps:
            return [now]
        step = self.random.choice(steps)
        before, after = [await rows(ws.fs.at(at)) for at in (step.revision_before, step.revision)]
        conflicts = (await ws.undo(step)).conflicts
        self.lost |= {conflict.id: [before] for conflict in conflicts}
        if conflicts:
            assert len(conflicts) == 1
            assert step is not steps[0]
            return [now]
        return [before, now] if before == after else [before]

    async def restoring(self, ws, now):
        revision = self.random.choice(self.revisions[ws])
        path = self.random.choice([None, "app.db", "app.db", "app.db-wal", "app.db-journal"])
        if path and not (await ws.fs.exists(path) or await ws.fs.at(revision).exists(path)):
            return [now]
        await ws.restore(revision, path=path)
        return [await rows(ws.fs.at(revision))]

    async def resolving(self, ws, now):
        if not (conflicts := await ws.conflicts()):
            return [now]
        conflict, keep = self.random.choice(conflicts), self.random.choice(["current", "other"])
        await ws.resolve(conflict, keep)
        return self.lost[conflict.id] if keep == "other" else [now]


async def play(ws, seed, write, names, steps):
    await write(ws, "first", 10, ending="close", mode="WAL")
    async with contextlib.AsyncExitStack() as stack:
        others = [await stack.enter_async_context(await ws.branch(name)) for name in names]
        await History(seed, [ws, *others], write).play(steps)
    assert await ws.check() == []


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(each, marks=pytest.mark.long) for each in range(6, 200))]
)
async def test_the_database_is_always_a_state_that_existed(files, seed):
    await play(files, seed, databases.write, ["a", "b"], 50)


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(each, marks=pytest.mark.long) for each in range(1, 5))]
)
async def test_and_so_it_is_with_real_processes_that_are_killed(tmp_path, mount, seed):
    async with Workspace(tmp_path / "ws.db", backends=[SandboxBackend(mount=mount)]) as ws:
        await play(ws, seed, write_in_sandbox, ["a"], 30)
