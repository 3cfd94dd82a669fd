"""The simulation is worth only what it can catch. Each bug here is one edit of the real source."""

import inspect
import sys
import textwrap

import pytest

from computer_host._store.changed import Changed
from computer_host._store.collect import Pass
from computer_host._store.view import View
from computer_host._sync.feed import Feed
from computer_host._sync.ledger import Ledger
from computer_host._sync.merge import _Merger
from computer_host._sync.syncer import Syncer as HostSyncer
from computerd.replica.backlog import _Application
from computerd.replica.pending import PendingCommit
from computerd.replica.replica import Replica
from computerd.replica.syncer import Syncer as DaemonSyncer
from tests.simulation.histories import failure_of, from_seed, shorten

_MOST_HISTORIES = 1500

# The method, a piece of it, what replaces that, and how the simulation must complain.
BUGS = {
    "the merge forgets the version that lost": (
        (_Merger, "change_node"),
        ('self.lost.append(_Lost("content", node))', "pass"),
        "vanished",
    ),
    "a delete beats an edit": (
        (_Merger, "place_unnamed"),
        ("belief is None or digest(node.content) != belief.base", "belief is None"),
        "vanished",
    ),
    "the merge drops a file that lost its name": (
        (_Merger, "_lose"),
        ("not _are_equal(version, edit[winner])", "False"),
        "vanished",
    ),
    "the merge brings back whatever is deleted": (
        (_Merger, "place_unnamed"),
        ("belief is None or digest(node.content) != belief.base", "True"),
        "disobeyed",
    ),
    "the feed does not tell of removed names": (
        (Feed, "_add_changes"),
        ("update.entries[parent, name] = NO_NODE", "pass"),
        "diverged",
    ),
    "the feed does not correct a commit": (
        (Feed, "_correct"),
        ("actual != entry.new", "False"),
        "diverged",
    ),
    "a repeated commit is not known again": (
        (Ledger, "answered"),
        ("answer.sequence == sequence", "False"),
        "comes after commit",
    ),
    "the host's content covers unsaved writes": (
        (_Application, "_update"),
        ("flags & (CONTENT | PLACED)", "flags & PLACED"),
        "vanished",
    ),
    "the host's name covers a local one": (
        (_Application, "_give"),
        ("tree.is_changed(parent, name) or", ""),
        "gives it no name",
    ),
    "an abandoned commit is dropped": (
        (PendingCommit, "abandon"),
        ("Journal(), older", "Journal(), newer"),
        "diverged",
    ),
    "an answer clears writes made since its commit began": (
        (PendingCommit, "acknowledge"),
        ("not node.unsaved.confirm(node.content)", "True"),
        "vanished",
    ),
    "a replica's floor passes its open files": (
        (Replica, "floor"),
        ("min([tree.floor, *tree.floors.values()])", "tree.floor"),
        "unreadable",
    ),
    "a commit in doubt is taken for lost": (
        (DaemonSyncer, "_commit"),
        ("resume.continuous and resume.sequence == commit.sequence", "False"),
        "already taken",
    ),
    "a rejected commit stays in flight": (
        (DaemonSyncer, "_commit"),
        ("self.replica.abandon_commit()\n    return connection", "return connection"),
        "diverged",
    ),
    "the host lets go of history when it stores a commit": (
        (HostSyncer, "_commit"),
        ("self.raise_floor(commit.floor)", "self.raise_floor(self.revision)"),
        "unreadable",
    ),
    "collection ignores leases": (
        (Pass, "_next_gap"),
        ("leases.lowest_floor(db, self.head)", "self.head"),
        "unreadable",
    ),
    "a branch goes on showing a name that it has removed": (
        (View, "children"),
        ("if k not in hidden", ""),
        "diverged",
    ),
    "the feed does not tell of changes to inherited files": (
        (Changed, "nodes_in"),
        ("view.base and not is_wanted", "False"),
        "diverged",
    ),
    "collection ignores what branches and merges need": (
        (Pass, "_next_gap"),
        ("held or revision in self.spared", "False"),
        "leaked",
    ),
}


def plant(monkeypatch, where, edit):
    owner, name = where
    source = textwrap.dedent(inspect.getsource(getattr(owner, name)))
    assert source.count(edit[0]) == 1, "the source has changed, so plant this bug afresh"
    made = {}
    exec(source.replace(*edit), vars(sys.modules[owner.__module__]), made)
    monkeypatch.setattr(owner, name, made[name])


def first_failure(complaint):
    for seed in range(_MOST_HISTORIES):
        if complaint in str(failure_of(history := from_seed(seed))):
            return history
    return None


@pytest.mark.long
@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_caught(monkeypatch, bug):
    where, edit, complaint = BUGS[bug]
    with monkeypatch.context() as patch:
        plant(patch, where, edit)
        history = first_failure(complaint)
    assert history, f"{_MOST_HISTORIES} histories did not notice"
    assert failure_of(history) is None


def test_a_failing_history_is_shortened(monkeypatch):
    where, edit, complaint = BUGS["the feed does not tell of removed names"]
    plant(monkeypatch, where, edit)
    short = shorten(first_failure(complaint))
    assert len(short.steps) <= 8
    assert complaint in str(failure_of(short))
