"""A few of `world`'s random histories, and proof that they notice a broken shim."""

import pytest

from computerd.shim import capture, content, links, open_files, outside, scanner

from . import world


def test_every_stored_tree_is_one_that_the_disk_went_through():
    worlds = [world.run(seed) for seed in range(30)]
    assert sum(each.checked for each in worlds) > 200
    assert sum(each.pauses for each in worlds) > 10


def one_scan(self, urgent, run=capture.Capture._round):  # noqa: SLF001
    run(self, set(), set())
    return capture.Result.INSTANT


BUGS = {
    "one scan is taken for an instant": (capture.Capture, "_run_unpaused", one_scan),
    "writers with no events go on": (capture.Capture, "_may_have_written", lambda *_: False),
    "commits are cut short": (scanner, "_MOST_CHANGES", 3),
    "open files are ignored": (open_files.OpenFiles, "_note", lambda *_: None),
    "there is no sweep": (links.UnseenLinks, "are_possible", lambda self: False),
    "the outside is ignored": (outside.Outside, "may_have_changed", lambda self: False),
    "a file that grew was only appended to": (content, "starts_with", lambda *_: True),
}


@pytest.mark.long
@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_noticed(monkeypatch, bug):
    monkeypatch.setattr(*BUGS[bug])
    with pytest.raises(AssertionError, match=r"never was|missed a write|differ"):
        for seed in range(300):
            world.run(seed)
