"""Random histories, against a model that keeps a whole copy of every revision.

HISTORY_EXAMPLES=5000 makes a long run.
"""

import asyncio
import os
import tempfile
from collections import defaultdict

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from computer_host import RevisionError, Workspace
from computer_host._store import collect
from computer_protocol.tree import Kind
from tests import internals
from tests.history.trees import file_operations, is_under, looks, paths_of, perform, sql, tree

pick = st.integers(0, 1000)
edits = file_operations(paths_of("a", "b", "c"), st.sampled_from([b"", b"1", b"2", b"3"]))
history_operations = st.one_of(
    st.tuples(st.just("restore"), pick),
    st.tuples(st.just("restore_path"), pick, pick),
    st.tuples(st.just("restore_path"), pick, pick),
    st.tuples(st.just("snapshot"), pick),
    st.tuples(st.just("delete_snapshot"), pick),
    st.tuples(st.just("collect"), pick, st.integers(1, 8)),
    st.tuples(st.just("fork"), pick),
)
rounds = st.tuples(st.lists(edits, min_size=3, max_size=10), history_operations)


def replayed(before, changes, after):
    """`before` with the changes made to it. Only what they name is taken from `after`."""
    moves = {c.old_path: c.path for c in changes if c.kind == "renamed"}
    removed = {c.path for c in changes if c.kind == "removed"}
    result = {}
    for path in before.keys() - removed:
        top = max((each for each in moves if is_under(path, each)), key=len, default=None)
        moved = moves[top] + path[len(top) :] if top else path
        assert moved not in result
        result[moved] = before[path]
    for change in changes:
        if change.kind in ("added", "modified"):
            assert (change.path in result) == (change.kind == "modified")
            assert result.get(change.path) != after[change.path]
            result[change.path] = after[change.path]
    return result


def hard_links(items):
    names = defaultdict(set)
    for path, item in items.items():
        names[item.id].add(path)
    return sorted(map(sorted, names.values()))


def part(items, top, inside=True):
    return {path: item for path, item in items.items() if is_under(path, top) == inside}


class Model:
    def __init__(self, ws):
        self.ws = ws
        self.trees = {}
        self.snapshots = {}

    async def note(self):
        self.trees[await self.ws.revision()] = await tree(self.ws)

    def kept(self, number):
        return sorted(self.trees)[-1 - number % len(self.trees)]

    async def restore(self, number):
        await self.ws.restore(self.kept(number))
        assert await tree(self.ws) == self.trees[self.kept(number)]

    async def restore_path(self, number, which):
        then, now = self.trees[self.kept(number)], await tree(self.ws)
        known = sorted(then | now)
        path = known[which % len(known)]
        above = [each for each in known if is_under(path, each) and each != path]
        try:
            await self.ws.restore(self.kept(number), path=path)
        except OSError:
            assert any(
                side[each].kind is not Kind.DIRECTORY
                for side in (then, now)
                for each in above
                if each in side
            )
            assert await tree(self.ws) == now
            return
        result = await tree(self.ws)
        assert looks(part(result, path)) == looks(part(then, path))
        assert hard_links(part(result, path)) == hard_links(part(then, path))
        remade = {each: then[each] for each in above if each not in now}
        assert looks(part(result, path, False)) == looks(part(now, path, False) | remade)

    async def snapshot(self, number):
        name = f"s{number % 3}"
        self.snapshots[name] = self.kept(number)
        await self.ws.snapshot(name, at=self.kept(number), replace=True)

    async def delete_snapshot(self, number):
        if self.snapshots.pop(f"s{number % 3}", None) is not None:
            await self.ws.delete_snapshot(f"s{number % 3}")

    async def collect(self, number, pieces):
        """Collect under a lease, and stop part of the way as a crash would."""
        floor, store = self.kept(number), internals.store(self.ws)
        async with store.reading(floor):
            work = collect.Pass(store.database.branch, max(self.trees), 0)
            for _ in range(pieces):
                await store.write(lambda db: work.step(db, 0), durable=False)
        left = {revision for (revision,) in sql(self.ws.path, "SELECT revision FROM revisions")}
        for revision in self.trees.keys() - left:
            assert revision < floor and revision not in self.snapshots.values()
            del self.trees[revision]
            with pytest.raises(RevisionError):
                await self.ws.diff(revision)

    async def fork(self, number):
        at, path = self.kept(number), self.ws.path.with_name("fork.db")
        await self.ws.fork(path, at)
        async with Workspace(path, backends=[]) as fork:
            assert await fork.revision() == at
            await fork.fs.write_text("z", "the fork's own")
            assert await fork.check() == []
            for revision in (each for each in self.trees if each <= at):
                assert await tree(fork, revision) == self.trees[revision]
        path.unlink()

    async def verify(self, number):
        assert await self.ws.check() == []
        head = max(self.trees)
        for since, to in (
            (self.kept(number), head),
            (head, self.kept(number)),
            (self.kept(2), head),
        ):
            before, after = looks(self.trees[since]), looks(self.trees[to])
            assert replayed(before, await self.ws.diff(since, to), after) == after

    async def finish(self):
        for revision, items in self.trees.items():
            assert await tree(self.ws, revision) == items
        await self.ws.gc(keep=0)
        assert await self.ws.check() == []
        kept = {max(self.trees), *self.snapshots.values()}
        assert {step.revision for step in await self.ws.log()} == kept
        for revision in kept:
            assert await tree(self.ws, revision) == self.trees[revision]
        items = [item for revision in kept for item in self.trees[revision].values()]
        needed = {item.data for item in items if item.kind is Kind.FILE and item.data}
        assert {data for (data,) in sql(self.ws.path, "SELECT data FROM chunks")} == needed


@pytest.mark.timeout(3600)
@settings(
    max_examples=int(os.environ.get("HISTORY_EXAMPLES", 40)),
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
@given(st.lists(rounds, min_size=3, max_size=8))
def test_history_matches_the_model(history):
    async def play(folder):
        async with Workspace(f"{folder}/ws.db", backends=[]) as ws:
            model = Model(ws)
            await model.note()
            for operations, (name, *arguments) in history:
                for operation in operations:
                    await perform(ws, operation)
                    await model.note()
                await getattr(model, name)(*arguments)
                await model.note()
                await model.verify(arguments[0])
            await model.finish()

    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        for limit in ("_REVISIONS_AT_ONCE", "_ROWS_AT_ONCE", "_CHUNKS_AT_ONCE"):
            patch.setattr(collect, limit, 3)
        asyncio.run(play(folder))
