"""History under a running sandbox."""

import os
import random

from computer_host import Workspace
from tests.history.trees import size_on_disk
from tests.support import eventually, run

LISTING = "find . -printf '%p %y %m %n %l\\n' | sort; find . -type f | sort | xargs -r cat"


async def test_rm_rf_is_one_call_from_fixed(ws):
    await run(ws, "mkdir -p d/e; echo 1 >d/e/f; ln d/e/f d/g; ln -s e d/l; chmod 700 d/e d/g")
    whole = await run(ws, LISTING)
    result = await ws.exec("rm -rf d; echo 2 >d; exit 3")
    wrecked = await run(ws, LISTING)
    (step,) = await ws.log(limit=1)
    assert (step.kind, step.id, step.exit_code) == ("command", result.id, 3)
    for expected in (whole, wrecked, whole):
        await ws.restore((await ws.log(limit=1))[0].revision_before)
        assert await run(ws, LISTING) == expected
    assert await run(ws, "echo more >>d/g; mv d/e d/x; cat d/x/f") == "1\nmore\n"
    assert await ws.fs.read_text("d/x/f") == "1\nmore\n"
    assert await ws.conflicts() == []


async def test_moves_and_saves_read_plainly_and_are_undone(ws):
    await run(ws, "mkdir -p a/b; echo 1 >a/b/f; echo 1 >g")
    before = await run(ws, LISTING)
    result = await ws.exec("mv a z; sed -i s/1/2/ g")
    changes = await ws.diff(result.revision_before, result.revision_after)
    assert [(c.kind, c.path) for c in changes] == [
        ("modified", "/workspace/g"),
        ("renamed", "/workspace/z"),
    ]
    await ws.restore(result.revision_before, path="a")
    assert await run(ws, "cat a/b/f z/b/f g") == "1\n1\n2\n"
    await ws.restore(result.revision_before)
    assert await run(ws, LISTING) == before


async def test_a_running_command_counts_is_one_step_and_sees_a_restore(ws, tmp_path):
    process = await ws.spawn("echo 1 >f; read; echo 2 >f; echo 2 >g; read; cat f; ls")
    await eventually(lambda: ws.fs.exists("f"))
    await eventually(lambda: ws.fs.read_text("f"))
    await ws.snapshot("first")
    await process.write(b"\n")
    await eventually(lambda: ws.fs.exists("g"))
    await eventually(lambda: ws.fs.read_text("g"))
    await ws.fork(tmp_path / "fork.db")
    await ws.restore("first")
    await ws.sync()
    await process.write(b"\n")
    assert (await process.wait()).stdout == "1\nf\n"
    assert [step.kind for step in await ws.log()] == ["restore", "command", "create"]
    async with Workspace(tmp_path / "fork.db", backends=[]) as fork:
        assert await fork.fs.read_text("f") == "2\n"


async def test_the_file_stops_growing_under_a_live_sandbox(ws):
    sizes = []
    for number in range(200):
        await run(ws, f"rm -f unique-*; head -c 30000 /dev/urandom >unique-{number}")
        if number % 50 == 49:
            await ws.gc(keep=0)
            sizes.append(size_on_disk(ws))
    assert max(sizes) < 600_000
    assert await run(ws, "wc -c <unique-199") == "30000\n"


async def test_a_real_conflict_outlives_collection_and_is_resolved(ws):
    await ws.fs.write_text("f", "base\n")
    process = await ws.spawn("exec 3>>f; touch opened; read; echo command >&3")
    await eventually(lambda: ws.fs.exists("opened"))
    await ws.fs.write_text("f", "host\n")
    await ws.gc(keep=0)
    await process.write(b"\n")
    (conflict,) = (await process.wait()).conflicts
    await ws.gc(keep=0)
    lost = await ws.read_conflict(conflict)
    assert {lost, await ws.fs.read_bytes("f")} == {b"host\n", b"base\ncommand\n"}
    await ws.resolve(conflict, keep="other")
    assert await run(ws, "cat f") == lost.decode()
    assert await ws.conflicts() == []


SHELL_EDITS = [
    "mkdir -p {0}",
    "mkdir -p {0}; echo {2} >{0}/f",
    "echo {2} >>{0}/f",
    "mv -T {0} {1}",
    "mv {0}/f {1}",
    "rm -rf {0}",
    "ln {0}/f {1}",
    "ln -s nowhere {0}",
    "chmod 750 {0}",
]


async def test_random_restores_reach_the_sandbox_exactly(ws):
    chance = random.Random(os.environ.get("HISTORY_SEED", "0"))

    def path():
        return "/".join(chance.choices("ab", k=chance.randint(1, 3)))

    listings = {}
    for number in range(30):
        edits = [each.format(path(), path(), number) for each in chance.choices(SHELL_EDITS, k=6)]
        listing = await run(ws, "; ".join([*edits, LISTING]))
        listings[(await ws.snapshot(f"s{number}")).name] = listing
        await ws.gc(keep=0)
        name = chance.choice(list(listings))
        await ws.restore(name)
        assert await run(ws, LISTING) == listings[name]
        assert await ws.diff(name) == []
    assert await ws.conflicts() == []
