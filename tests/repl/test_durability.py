import asyncio
import json
import os
import shutil
import signal
import statistics
import sys
from pathlib import Path

import pytest

import computer_host
from computer_host import StoreError, Workspace
from computer_host._store.records import Records
from computer_host.repl import CellResult, Repl
from tests import internals
from tests.repl.support import pretend_upgrade, value
from tests.support import eventually

CELLS = [
    "const random = [Math.random(), crypto.randomUUID()]; emit(random); console.log('old')",
    "const times = [Date.now(), new Date().toJSON(), performance.now()]; let spins = 0;"
    "while (Date.now() < times[0] + 5) spins++",
    "const order = []; await Promise.all(['slow', 'fast'].map(async (name) => {"
    "  order.push([await bank.race(name), Math.random(), Date.now()]) }))",
    "const receipt = await bank.pay(5); const refusal = await bank.pay(-1).catch(e => e.message)",
    "await new Promise(done => setTimeout(done, 3)); const helped = help()",
    "const next = (() => { let n = 0; return () => ++n })(); next(); class Box { #v = 9; v() {"
    "  return this.#v } } const box = new Box(), same = box",
]
STATE = "({random, times, spins, order, receipt, refusal, helped, box: [box.v(), box === same]})"


class Bank:
    def __init__(self):
        self.calls = []
        self.fast_done = asyncio.Event()

    async def pay(self, amount):
        self.calls.append(amount)
        if amount < 0:
            raise ValueError("refused")
        return os.urandom(4).hex()

    async def race(self, name):
        self.calls.append(name)
        if name == "slow":
            await self.fast_done.wait()
            await asyncio.sleep(0.02)
        self.fast_done.set()
        return name


async def fill(ws):
    async with Repl(ws, grants={"bank": Bank()}) as repl:
        for code in CELLS:
            await value(repl, code)
        assert (await repl.eval("await bank.pay(1); order.pop(); null.x")).error
        state = await value(repl, STATE)
    assert [each[0] for each in state["order"]] == ["fast", "slow"]
    assert "await bank.pay(amount)" in state["helped"]
    return state


@pytest.mark.parametrize("upgraded", [False, True])
@pytest.mark.parametrize("revoked", [False, True])
async def test_a_restart_gives_the_same_values_and_repeats_nothing(tmp_path, upgraded, revoked):
    async with Workspace(tmp_path / "w.db", backends=[]) as ws:
        state = await fill(ws)
        if upgraded:
            await pretend_upgrade(ws)
    bank = Bank()
    grants = {} if revoked else {"bank": bank}
    async with Workspace(tmp_path / "w.db", backends=[]) as ws, Repl(ws, grants=grants) as repl:
        result = await repl.eval(STATE)
        assert (result.value, result.logs, result.results, result.notes) == (state, [], [], [])
        assert bank.calls == []
        assert await value(repl, "[next(), Math.random() === random[0]]") == [2, False]
        assert ("bank" in await value(repl, "help()")) != revoked
        result = await repl.eval("await bank.pay(2)")
        if revoked:
            assert str(result.error) == "GrantError: the grant `bank` was revoked (line 1)"
        else:
            assert bank.calls == [2]


async def test_a_session_moves_to_a_build_whose_heap_is_laid_out_differently(
    files, tmp_path, monkeypatch
):
    state = await fill(files)
    before = json.loads(await files.records("repl").get("main/head"))
    # Workers import from this copy, where one function has gained an effect and another is gone.
    copy = tmp_path / "newer" / "computer_host"
    shutil.copytree(Path(computer_host.__file__).parent, copy)
    with (copy / "_engines/javascript/inspect.js").open("a") as source:
        source.write("globalThis.padding = Array.from({length: 999}, (_, n) => ({n}));")
        source.write("delete Math.hypot; Math.cbrt = () => 0;")
    bank = Bank()
    async with Repl(files, grants={"bank": bank}) as repl:
        await value(repl, "const gone = Math.hypot(3, 4)")
        await value(repl, "const paid = await bank.pay(Math.cbrt(8))")
        await value(repl, "const later = 1")
    monkeypatch.syspath_prepend(copy.parent)

    async with Repl(files, grants={"bank": bank}) as repl:
        result = await repl.eval(STATE)
        assert result.value == state and bank.calls == [2]
        assert "Math.hypot" in result.notes[0] and "Math.cbrt" in result.notes[0]
    assert json.loads(await files.records("repl").get("main/head"))["engine"] != before["engine"]
    async with Repl(files) as repl:
        result = await repl.eval("[typeof gone, typeof paid, later, padding.length]")
        assert (result.value, result.notes) == (["undefined", "undefined", 1, 999], [])


async def test_cell_500_writes_and_reads_what_cell_5_does(files, monkeypatch):
    written, read = [], []
    update, get, items = Records.update, Records.get, Records.items

    async def counted_update(self, changes, **options):
        written[-1] += sum(len(each or b"") for each in changes.values())
        return await update(self, changes, **options)

    async def counted_get(self, key):
        read[-1].append(key)
        return await get(self, key)

    async def counted_items(self, prefix):
        read[-1].append(prefix)
        return await items(self, prefix)

    monkeypatch.setattr(Records, "update", counted_update)
    monkeypatch.setattr(Records, "get", counted_get)
    monkeypatch.setattr(Records, "items", counted_items)
    async with Repl(files) as repl:
        for number in range(505):
            written.append(0), read.append([])
            name = f"v{number % 10}"  # Only history grows: rewriting a heap costs what it holds.
            await value(repl, f"var {name} = {number}; var total = (total ?? 0) + {name}")
    assert statistics.median(written[-9:]) < 1.5 * statistics.median(written[1:10])
    # The heap is rewritten whole now and then, so a short window may hold one rewrite more.
    assert sum(written[251:501]) < 2 * sum(written[1:251])
    assert len(await files.records("repl").items("main/heap/")) < 100
    assert read[499] == read[4]

    async with Repl(files) as repl:
        assert await value(repl, "total") == sum(range(505))
    assert not [key for key in read[-1] if "entry" in key], "a restart replayed the journal"


async def test_a_heap_that_grew_and_changed_comes_back_whole(files):
    async with Repl(files) as repl:
        await value(repl, "const big = new Uint8Array(3e6).fill(1)")
        await value(repl, "big.fill(2, 1e6); const more = new Uint8Array(2e6).fill(3)")
    async with Repl(files) as repl:
        assert await value(repl, "[big[0], big.indexOf(2), big.at(-1), more.at(-1)]") == [
            1,
            1e6,
            2,
            3,
        ]


HOST = """
import asyncio, sys
from computer_host import Workspace
from computer_host.repl import Repl
from tests import internals

async def main():
    async with Workspace(sys.argv[1], backends=[]) as ws, Repl(ws, grants={"fs": ws.fs}) as repl:
        await repl.eval("let n = 1")
        print(internals.repl_worker_pid(repl), flush=True)
        await repl.eval("n = 2; await fs.appendFile('effects', 'x'); for (;;);", timeout=100)

asyncio.run(main())
"""


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


async def test_a_host_killed_in_mid_cell_loses_only_that_cell(files):
    host = await asyncio.create_subprocess_exec(
        sys.executable,
        "-c",
        HOST,
        files.path,
        stdout=asyncio.subprocess.PIPE,
        cwd=Path(__file__).parents[2],
    )
    try:
        worker = int(await host.stdout.readline())
        await eventually(lambda: files.fs.exists("effects"))
    finally:
        host.kill()
        await host.wait()
    async with Repl(files, grants={"fs": files.fs}) as repl:
        result = await repl.eval("n")
        assert result.value == 1 and "cut off: `n = 2; await fs.appendFile" in result.notes[0]
        assert (await repl.eval("n")).notes == []
    assert await files.fs.read_text("effects") == "x"
    await eventually(lambda: not is_running(worker))


async def test_a_killed_worker_fails_only_the_cell_that_it_was_running(repl):
    repl.grant("crash", lambda: os.kill(internals.repl_worker_pid(repl), signal.SIGKILL))
    await value(repl, "let n = 1")
    assert "killed by signal 9" in (await repl.eval("n = 2; await crash()")).error.message
    assert await value(repl, "n") == 1


async def test_a_cell_that_cannot_be_stored_did_not_happen(repl, monkeypatch):
    update = Records.update

    async def full_disk(self, changes, **options):
        if "main/head" in changes:
            raise StoreError("the disk is full")
        return await update(self, changes, **options)

    await value(repl, "let n = 1")
    with monkeypatch.context() as patch, pytest.raises(StoreError, match="full"):
        patch.setattr(Records, "update", full_disk)
        await repl.eval("n = 2")
    assert await repl.eval("n") == CellResult(1, text="1")


async def test_two_repls_on_one_name_run_one_at_a_time(files):
    grants = {"pause": lambda: None}
    async with (
        Workspace(files.path, backends=[]) as other,
        Repl(files, grants=grants) as first,
        Repl(other, grants=grants) as second,
    ):
        await value(first, "let n = 0")
        cell = "const seen = n; await pause(); n = seen + 1"
        counts = await asyncio.gather(*(value(repl, cell) for repl in [first, second] * 5))
        assert sorted(counts) == list(range(1, 11))


async def test_a_repl_that_lost_its_lock_cannot_overwrite_the_session(files):
    async with Repl(files) as stalled, Repl(files) as other:

        async def stall():
            await files.records("repl").update({"main/lease": None})  # As if it had run out.
            await value(other, "n = 'other'")

        await value(other, "let n")
        stalled.grant("stall", stall)
        result = await stalled.eval("await stall(); n = 'stalled'")
        assert "took the lock over" in result.error.message
        assert await value(stalled, "n") == "other"
