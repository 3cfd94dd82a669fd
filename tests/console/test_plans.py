"""On random histories, a confirmed action does what its plan listed, or nothing at all."""

import contextlib
import random

import pytest

from computer_host import Workspace
from computer_host._history import actions
from computer_host._history.plans import StalePlanError

NAMES = ["a", "b", "d", "d/a", "d/b", "e", "e/a"]


async def meddle(ws, chance):
    fs, (path, other) = ws.fs, chance.sample(NAMES, 2)
    lines = [f"line {n}\n" for n in range(9)]
    lines[chance.randrange(9)] = f"{chance.random()}\n"
    with contextlib.suppress(OSError):
        match chance.randrange(6):
            case 0:
                await fs.remove(path, recursive=True)
            case 1:
                await fs.rename(path, other)
            case _:
                await fs.write_text(path, "".join(lines))


@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(n, marks=pytest.mark.long) for n in range(3, 40))]
)
async def test_a_plan_is_kept_to(seed, tmp_path):
    chance, outcomes = random.Random(seed), set()
    async with Workspace(tmp_path / "w.db", backends=[]) as ws, await ws.branch("try") as branch:
        await ws.fs.write_text("first", "")
        for _ in range(30):
            for each in ws, ws, branch:
                await meddle(each, chance)
            past = chance.randint(1, await ws.revision())
            action = chance.choice(
                [
                    actions.undoing(ws, past),
                    actions.restoring(ws, past, None, None),
                    actions.merging(ws, "try"),
                ]
            )
            plan, is_disturbed = await action.preview(), chance.random() < 0.6
            if is_disturbed:
                await meddle(chance.choice([ws, ws, branch]), chance)
            before, open_before = await ws.revision(), await ws.conflicts()
            try:
                await action.run(plan.digests.exact)
            except StalePlanError:
                assert is_disturbed
                assert (await ws.revision(), await ws.conflicts()) == (before, open_before)
                outcomes.add("refused")
                continue
            outcomes.add("done")
            done = {each.path for each in await ws.diff(before) if each.file_kind == "file"}
            listed = {path.rstrip("/") for _, path, _ in plan.changes.source.first(100)}
            folders = {each.path for each in await ws.diff(before) if each.file_kind != "file"}
            assert done <= listed <= done | folders
            assert len(await ws.conflicts()) == len(open_before) + len(plan.conflicts)
        assert (outcomes, await ws.check()) == ({"done", "refused"}, [])
