"""Random work on a family of branches merges as it does in git. `make merges` is a long run."""

import subprocess
from collections import Counter

import pytest

from tests.branches.histories import play
from tests.support import need


@pytest.mark.parametrize("first", [0, pytest.param(50, marks=pytest.mark.long)])
def test_where_git_merges_cleanly_we_give_the_same_tree(first):
    usage = subprocess.run(["git", "merge-tree", "-h"], capture_output=True)
    need(b"--stdin" in usage.stdout + usage.stderr, "git 2.39 or later")
    tally = Counter()
    for seed in range(first, 50 + 10 * first):
        play(seed, tally)
    assert tally["git is clean, and we give the same tree"] > 8 * tally["histories"]
    assert tally["both find a conflict"] and tally["deletions"] and tally["collections"]
