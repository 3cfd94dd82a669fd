"""The line diff, against `git diff`. DIFF_SEEDS=300 makes a long run."""

import os
import random
import subprocess
import tracemalloc
from itertools import pairwise

import pytest

from computer_host._common import line_diff
from computer_host._common.hunks import hunk_rows, hunk_text
from computer_host._common.line_diff import hunks

SEEDS = int(os.environ.get("DIFF_SEEDS", 3))


def size_of_diff(old, new):
    """The lines removed and added, by hunks that are checked to be right."""
    found, patched, done = hunks(old, new), [], 0
    for start, end, new_start, new_end in found:
        patched += old[done:start]
        assert len(patched) == new_start and (start < end or new_start < new_end)
        patched += new[new_start:new_end]
        done = end
    assert patched + old[done:] == new
    assert all(one.end < after.start for one, after in pairwise(found))
    return sum(it.end - it.start + it.new_end - it.new_start for it in found)


def git_diff(folder, old, new, *options):
    for name, lines in ("old", old), ("new", new):
        (folder / name).write_text("".join(lines))
    command = ["git", "diff", "--no-index", *options, "old", "new"]
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True).stdout


def size_in_git(folder, old, new):
    return sum(map(int, git_diff(folder, old, new, "--numstat").split()[:2]))


def repetitive(chance, size):
    """Records that are all alike, a few lines in any order, or code with some lines of its own."""
    few = [f"line {n}\n" for n in range(chance.choice([2, 4, 30]))]
    rate = chance.choice([0, 0, 0.01, 0.6])
    lines = (few * size)[:size] if chance.random() < 0.4 else chance.choices(few, k=size)
    return [f"own {n}\n" if chance.random() < rate else it for n, it in enumerate(lines)]


def edited(chance, old, edits):
    new = list(old)
    for _ in range(edits):
        at, length = chance.randint(0, len(new)), chance.randint(0, 3)
        new[at : at + length] = chance.choices([*old[:9], "new\n"], k=chance.randint(0, 3))
    for _ in range(chance.choice([0, 0, 1, 2])):  # A block is moved, copied or removed.
        at, length = chance.randint(0, len(new)), chance.randint(0, len(old) // 3)
        block, kind = new[at : at + length], chance.choice(["move", "copy", "remove"])
        if kind != "copy":
            del new[at : at + length]
        if kind != "remove":
            at = chance.randint(0, len(new))
            new[at:at] = block
    return new


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_diff_of_repeated_lines_is_no_larger_than_gits(tmp_path, seed):
    chance = random.Random(seed)
    for size in [10, 40, 400] * 8 + [3000, 3000, 12_000]:
        old = repetitive(chance, size)
        new = edited(chance, old, chance.choice([1, 3, size // 30, size // 4]))
        assert size_of_diff(old, new) <= size_in_git(tmp_path, old, new)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_huge_diff_is_no_larger_than_gits(tmp_path, seed):
    chance = random.Random(seed)
    old = repetitive(chance, 40_000)
    new = edited(chance, old, chance.choice([3, 100, 3000]))
    assert size_of_diff(old, new) <= size_in_git(tmp_path, old, new)


def test_both_exact_methods_find_the_smallest_and_windows_a_right_one(monkeypatch):
    chance = random.Random(1)
    pairs = [[chance.choices("abcd", k=chance.randint(0, 24)) for _ in "ab"] for _ in range(1000)]
    smallest = [size_of_diff(*pair) for pair in pairs]
    monkeypatch.setattr(line_diff, "_by_myers", lambda old, new: None)
    assert [size_of_diff(*pair) for pair in pairs] == smallest
    monkeypatch.setattr(line_diff, "_LARGEST_TABLE", 96)
    assert [size_of_diff(*pair) for pair in pairs] == smallest
    for name, value in ("_LARGEST_TABLE", 16), ("_WINDOW", 4), ("_PASSAGES", (1, 3)):
        monkeypatch.setattr(line_diff, name, value)
    assert sum(smallest) < sum(size_of_diff(*pair) for pair in pairs) < 1.4 * sum(smallest)


def test_an_edit_among_repeated_lines_is_shown_where_git_shows_it(tmp_path):
    chance = random.Random(2)
    for _ in range(40):
        old = repetitive(chance, 30)
        new, at = list(old), chance.randrange(30)
        new[at : at + 1] = chance.choice([[], ["new\n"], old[at : at + 1] * 2, ["no ending"]])
        new = "".join(new).splitlines(keepends=True)
        rows = list(hunk_rows("".join(old), "".join(new)))
        theirs = git_diff(tmp_path, old, new, "--no-indent-heuristic").splitlines()[4:]
        assert rows == [row.partition(" @@")[0] + " @@" if row[0] == "@" else row for row in theirs]
        assert "".join(hunk_text("".join(old), "".join(new))).splitlines() == rows


@pytest.mark.parametrize("shape", ["noise", "periodic", "reversed"])
def test_work_and_memory_grow_in_proportion_on_hostile_files(monkeypatch, shape):
    monkeypatch.setattr(line_diff, "_LARGEST_TABLE", 1 << 16)
    monkeypatch.setattr(line_diff, "_WINDOW", 128)
    monkeypatch.setattr(line_diff, "_MOST_PARTS", 1)
    compared = 0

    class Line(str):
        __hash__ = str.__hash__

        def __eq__(self, other):
            nonlocal compared
            compared += 1
            return str.__eq__(self, other)

    def cost(size):
        nonlocal compared
        chance = random.Random(3)
        old, new = {
            "noise": [chance.choices("abc", k=size) for _ in "ab"],
            "periodic": ["ab" * (size // 2), "aab" * (size // 3)],
            "reversed": [range(size), range(size)[::-1]],
        }[shape]
        old, new, compared = list(map(Line, old)), list(map(Line, new)), 0
        tracemalloc.start()
        assert hunks(old, new)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return compared, peak

    for small, large in zip(cost(1000), cost(4000), strict=True):
        assert large < 6 * small  # It would be 16 times as much if it were quadratic.
