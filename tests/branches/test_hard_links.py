"""A merge gives each name of a hard-linked file the content that it should have."""

import contextlib
import random

import pytest

from tests.history.scripts import listing, step

# The base, main's change, the branch's change, and the result.
CASES = [
    ("f=abc", "x=1", "ln f g; ln f h; f:=abc; g=XYZ", "f=abc g=XYZ h=XYZ x=1"),
    ("f=abcde", "x=1", "ln f g; ln f h; f:=abcdE", "f=abcdE g=abcde h=abcde x=1"),
    ("f=abcde", "f:=Abcde", "ln f g; f=abcdE", "f=AbcdE g=abcdE"),
    ("f=abc", "f=Abc", "ln f g", "f=Abc g=Abc"),
    ("f=abcde", "f=Abcde", "ln f g; g=abcdE", "f=AbcdE g=AbcdE"),
    ("f=abcde; g=abcdE", "f=Abcde", "rm f; ln g f", "f=AbcdE g=abcdE"),
    ("f=abcde; g=abcde", "g=Abcde", "t=abcdE; rm f; rm g; ln t f; mv t g", "f=abcdE g=AbcdE"),
]


async def merge(ws, base, ours, theirs):
    await step(ws, base)
    async with await ws.branch("try") as branch:
        await step(branch, theirs)
    await step(ws, ours)
    return await ws.merge("try")


@pytest.mark.parametrize("base, ours, theirs, result", CASES)
async def test_both_sides_change(files, base, ours, theirs, result):
    assert (await merge(files, base, ours, theirs)).conflicts == ()
    assert await listing(files) == result


@pytest.mark.parametrize(
    "base, ours, theirs, result",
    [
        ("f=abcdE; h=abcde", "rm f; ln h g", "f=AbcdE; h=abCde", "g=abCde h=abCde"),
        (
            "f=abcde; g=abcde",
            "rm f; rm g; h=abcde; ln h i",
            "f=Abcde; g=abcdE; mv f h; mv g i",
            "h=Abcde i=Abcde",
        ),
    ],
)
async def test_two_files_are_not_merged_into_one(files, base, ours, theirs, result):
    assert len((await merge(files, base, ours, theirs)).conflicts) == 1
    assert await listing(files) == result


async def wander(ws, rng, steps):
    for _ in range(steps):
        one, other = rng.sample("fghij", 2)
        letters = "".join(rng.choice([each, each, each, each.upper()]) for each in "pqrst")
        scripts = [f"{one}={letters}", f"{one}:={letters}", f"rm {one}", f"mv {one} {other}"]
        with contextlib.suppress(OSError):
            await step(ws, rng.choice([*scripts, *[f"ln {one} {other}"] * 3]))


async def test_a_change_on_one_side_arrives_whole(files):
    rng = random.Random(0)
    for number in range(150):
        async with await files.branch(f"try-{number}") as branch:
            await wander(branch, rng, 12)
            expected = await listing(branch)
        assert (await files.merge(f"try-{number}")).conflicts == ()
        assert await listing(files) == expected
