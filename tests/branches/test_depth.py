"""Look-ups on a deeply nested branch pass over ancestors, and still find the same."""

import random

import pytest

from computer_host import Workspace
from computer_host._store import levels
from computer_host._store.transaction import Transaction
from computer_host._store.view import View
from tests import internals
from tests.history.test_large import scramble
from tests.history.trees import sql


async def nest(path, depth, work):
    name = "main"
    for level in range(depth + 1):
        async with Workspace(path, branch=name, backends=[]) as ws:
            await work(ws, level)
            if level < depth:
                await ws.branch(name := f"level {level}")
    return name


@pytest.mark.parametrize("seed", range(2))
async def test_it_finds_what_asking_every_ancestor_does(tmp_path, monkeypatch, seed):
    dice, path = random.Random(seed), tmp_path / "ws.db"
    name = await nest(path, 7, lambda ws, level: scramble(ws, dice, 4 if level else 20))
    ids = [each for (each,) in sql(path, "SELECT DISTINCT id FROM nodes")]
    places = sql(path, "SELECT DISTINCT parent, name FROM entries")

    def everything(db):
        view = View(db)
        found = [(view.node(it), view.places(it), view.children(it)) for it in ids]
        found += [(view.listing(it), view.page(it, b"a", 2)) for it in ids]
        found += [(view.child(at, it), view.may_have(at, (it,))) for at, it in places]
        return found, view.having(ids)

    async with Workspace(path, branch=name, backends=[]) as ws:
        monkeypatch.setattr(levels, "_FIRST_TRY", 0)
        plain = await internals.store(ws).read(everything)
        monkeypatch.setattr(levels, "_FIRST_TRY", 1)
        quick = await internals.store(ws).read(everything)
    assert plain == quick


async def test_a_merge_asks_about_as_much_at_any_depth(tmp_path, monkeypatch):
    async def queries(depth):
        async def work(ws, level):
            for number in range(192 // depth if level else 0):
                await ws.fs.write_text(f"src/{level}-{number}", "")

        name, execute, asked = (
            await nest(tmp_path / f"{depth}.db", depth, work),
            Transaction.execute,
            [],
        )
        async with Workspace(tmp_path / f"{depth}.db", backends=[]) as ws:
            with monkeypatch.context() as patch:
                patch.setattr(Transaction, "execute", lambda *a: asked.append(1) or execute(*a))
                assert len((await ws.merge(name)).changes) == 193
        return len(asked)

    assert await queries(24) < 3 * await queries(1)
