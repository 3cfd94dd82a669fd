"""Random work on a family of branches, against a model that keeps a whole copy of each tree.

HISTORY_EXAMPLES=2000 makes a long run.
"""

import asyncio
import contextlib
import os
import tempfile
from itertools import count

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from computer_host import StoreError, Workspace
from computer_host._store.view import View
from computer_protocol.tree import Kind
from tests import internals
from tests.history.test_model import edits, pick, replayed
from tests.history.trees import looks, perform, sql, tree

ACTIONS = ["branch"] * 3 + ["merge"] * 3 + ["delete", "collect", "fork", "undo", "restore"]
rounds = st.tuples(pick, st.lists(edits, max_size=6), st.sampled_from(ACTIONS), pick)


class Family:
    def __init__(self, stack, main):
        self.stack, self.open, self.trees, self.numbers = stack, [main], {}, count()

    async def play(self, who, operations, action, number):
        ws = self.open[who % len(self.open)]
        for operation in operations:
            await perform(ws, operation)
        self.trees[ws] = await tree(ws)
        await getattr(self, action)(ws, self.open[number % len(self.open)], number)
        for each in self.open:
            assert await tree(each) == self.trees[each], "a branch saw another's change"
        await self.compare(ws, self.open[number % len(self.open)])
        assert await ws.check() == []

    async def compare(self, ws, other):
        mine, theirs = looks(self.trees[ws]), looks(self.trees[other])
        assert replayed(theirs, await ws.diff(other.branch_name), mine) == mine
        await ws.patch(other.branch_name)
        assert await tree(ws, other.branch_name) == self.trees[other]

        def pages_agree(db):
            view = View(db)
            for item in self.trees[ws].values():
                if item.kind is Kind.DIRECTORY:
                    names, paged = view.children(item.id), []
                    while page := view.page(item.id, paged[-1][0] if paged else b"", 1):
                        paged += page
                    assert paged == [(name, view.node(names[name])) for name in sorted(names)]
                    assert view.count_children(item.id, 2) == min(2, len(names))

        await internals.store(ws).read(pages_agree)

    def kept(self, ws, number):
        rows = sql(ws.path, f"SELECT revision FROM revisions WHERE branch = {branch_id(ws)}")
        return rows[-1 - number % len(rows)][0]

    async def branch(self, ws, other, number):
        at = [None, self.kept(ws, number), other.branch_name][number % 3]
        new = await self.stack.enter_async_context(await ws.branch(f"b{next(self.numbers)}", at))
        self.open.append(new)
        self.trees[new] = await tree(ws, at)

    async def merge(self, ws, other, number):
        if other is ws:
            return
        trial = await ws.merge(other.branch_name, dry_run=True)
        assert await tree(ws) == self.trees[ws]
        done = await ws.merge(other.branch_name)
        assert (trial.changes, len(trial.conflicts)) == (done.changes, len(done.conflicts))
        self.trees[ws] = await tree(ws)
        again = await ws.merge(other.branch_name)
        assert (again.revision, again.conflicts) == (done.revision, ())
        if number % 2:  # Now the other has nothing of its own, so it gets this very tree.
            open_ones = {each.path for each in await ws.conflicts()}
            assert {
                each.path for each in (await other.merge(ws.branch_name)).conflicts
            } <= open_ones
            self.trees[other] = await tree(other)
            assert looks(self.trees[other]) == looks(self.trees[ws])

    async def delete(self, ws, other, number):
        if other not in (ws, self.open[0]):
            await other.close()
            try:
                await ws.delete_branch(other.branch_name)
                self.open.remove(other)
            except StoreError as error:
                assert "branches of its own" in str(error)
                await other.open()

    async def collect(self, ws, other, number):
        await ws.gc(keep=0)

    async def fork(self, ws, other, number):
        at = [None, self.kept(ws, number), other.branch_name][number % 3]
        await ws.fork(path := f"{ws.path}-{next(self.numbers)}", at)
        async with Workspace(path, backends=[]) as copy:
            assert (await tree(copy), await copy.check()) == (await tree(ws, at), [])
            is_whole = at is None and ws is self.open[0]
            assert len(await copy.branches()) == (len(self.open) if is_whole else 1)
            await copy.fs.write_text("new", "")
            await copy.gc(keep=0)
            assert await copy.check() == []

    async def undo(self, ws, other, number):
        with contextlib.suppress(StoreError):  # It is the first revision, or was collected.
            await ws.undo(self.kept(ws, number))
        self.trees[ws] = await tree(ws)

    async def restore(self, ws, other, number):
        at = self.kept(ws, number) if number % 2 else other.branch_name
        wanted = looks(await tree(ws, at))
        await ws.restore(at)
        self.trees[ws] = await tree(ws)
        assert looks(self.trees[ws]) == wanted


def branch_id(ws):
    return internals.store(ws).database.branch


@settings(
    max_examples=int(os.environ.get("HISTORY_EXAMPLES", 40)),
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
@given(st.lists(edits, min_size=4, max_size=10), st.lists(rounds, min_size=6, max_size=14))
def test_branches_match_the_model(opening, history):
    async def play(folder):
        async with contextlib.AsyncExitStack() as stack:
            main = await stack.enter_async_context(Workspace(f"{folder}/ws.db", backends=[]))
            family = Family(stack, main)
            for each in [(0, opening, "branch", 0), *history]:
                await family.play(*each)

    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        asyncio.run(play(folder))
