"""Real commands race, each on files that bear its name. No step may take another's for its own."""

import asyncio
import random

import pytest

from computer_host._store import steps
from computer_host._store.diff import deltas
from tests import internals
from tests.support import run

WRITERS = "abc"
WORK = [
    "echo $RANDOM >{one}",
    "seq 30 >>{one}",
    "exec 3>>{one}; echo held >&3",
    "touch {one}; sed -i '$a line' {one}",
    "rm -f {one}",
    "touch {one}; mv {one} {other}",
    "mkdir -p {one}.d; seq 99 >{one}.d/x",
    "touch {one}; chmod +x {one}",
]


def script(chance, name):
    lines = []
    for _ in range(chance.randint(2, 6)):
        one, other = (f"d/{name}{n}" for n in chance.sample(range(4), 2))
        lines += [f"sleep {chance.choice([0, 0.02, 0.2, 0.5])}", chance.choice(WORK)]
        lines[-1] = lines[-1].format(one=one, other=other)
    return f": {name}; {'; '.join(lines)}"


def credits(db, start):
    """For each changed path, the writers that its revision names. `sed` has files of its own."""
    for revision in range(start + 1, steps.find(db, None).revision + 1):
        others = steps.shared_revisions(db, revision - 1, revision).get(revision, [])
        named = {each.summary[2] for each in [steps.containing(db, revision), *others]}
        for _, old, new in deltas(db, revision - 1, revision):
            if not (path := (new or old).path.decode().removeprefix("/workspace/d/")).startswith(
                "sed"
            ):
                yield path, named


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.long) for n in range(1, 4))]
)
async def test_each_change_is_its_writer_s_or_is_marked_as_shared(ws, mount, seed):
    chance = random.Random(seed)
    await run(ws, "mkdir d")
    start = await ws.revision()

    async def work(scripts):
        for each in scripts:
            await run(ws, each)

    await asyncio.gather(*(work([script(chance, name) for _ in range(3)]) for name in WRITERS))
    found = await internals.store(ws).read(lambda db: list(credits(db, start)))
    assert {path[0] for path, _ in found} == set(WRITERS)
    assert [(path, named) for path, named in found if path[0] not in named] == []
    assert mount == "shim" or all(len(named) == 1 for _, named in found)
