"""The other branches of the workspace that the daemons are on. Only the host works on those."""

import contextlib
from itertools import count

from computer_host import StoreError
from computer_host._history.merge import merge
from computer_host._store import ancestry, branches, chunks, deletion
from computer_host._store.graph import Graph
from computer_protocol.content import chunks_of
from computer_protocol.tree import Kind

from . import checks
from .agent import Agent
from .kernel import NothingToDoError

_WORK = ("create", "create", "rewrite", "append", "mkdir", "rename", "remove_tree", "chmod")


class _Elsewhere:
    """Writes on other branches. The daemons' branch answers for them only once they are merged."""

    def __init__(self, writes):
        self.excused = set()
        self._writes, self.names = writes, writes.names

    def word(self):
        self._writes.excused.add(word := self._writes.word())
        return word

    def overwritten(self, before, after):
        pass


class Family:
    def __init__(self, host, writes):
        self._host, self._writes = host, writes
        self._names = (f"b{number}" for number in count())
        self._trees = {}  # What each other branch must still show.

    def start_on_a_branch(self, pick):
        """Give main some files, and return a new branch of it for the daemons."""
        for _ in range(8):
            self._work_on(self._host, pick)
        self._host = self._branch_of(self._host)
        self.remember()
        return self._host

    def branch(self, pick):
        self._branch_of(self._host.on(pick(branches.ids(self._host.db))))
        self.remember()

    def work(self, pick):
        other = self._other(pick)
        for _ in range(pick((1, 2, 4))):
            self._work_on(other, pick)
        self._trees[other.db.branch] = other.tree()

    def merge_in(self, pick):
        self._writes.excused |= self._merge(self._host, self._other(pick))

    def merge_out(self, pick):
        self._merge(other := self._other(pick), self._host)
        self._trees[other.db.branch] = other.tree()

    def delete(self, pick):
        with contextlib.suppress(StoreError):  # It is main, or has children.
            name = branches.name_of((other := self._other(pick)).db)
            deletion.delete(self._host.db, name, purge=pick((False, True)))
            del self._trees[other.db.branch]

    def collect(self, pick):
        self._other(pick).collect(wholly=bool(pick(range(3))))

    def remember(self):
        """Take in the branches that are new, or with a backup, all that have come back."""
        others = [each for each in branches.ids(self._host.db) if each != self._host.db.branch]
        self._trees = {b: self._trees.get(b) or self._host.on(b).tree() for b in others}

    def forget(self):
        self._trees = {}

    def check(self):
        for branch, tree in self._trees.items():
            assert self._host.on(branch).tree() == tree, "leaked: another branch has changed"
            for _, node in tree:
                for each in chunks_of(node.content) if node.kind is Kind.FILE else ():
                    assert chunks.get(self._host.db, each), "unreadable: a chunk was collected"

    def _merge(self, ours, theirs):
        """Returns the words that went. Only those that both had, and they removed, may."""
        db, name = ours.db, branches.name_of(theirs.db)
        graph = Graph(db)
        tips = (graph.point(db.qualify(it.db.branch, it.revision)) for it in (ours, theirs))
        bases = ancestry.meet(graph, *(ancestry.side(graph, each) for each in tips)).common
        shared = set().union(*(checks.words_shown(ours, db.qualify(*each[:2])) for each in bases))
        before, offered = map(checks.words_shown, (ours, theirs))
        merge(ours, name, False, db)
        after = checks.words_kept(ours)
        assert not (lost := (before | offered) - shared - after), f"vanished in a merge: {lost}"
        assert merge(ours, name, False, db).changes == (), "repeated: a merge was made twice"
        return before - after

    def _branch_of(self, host):
        branches.create(host.db, name := next(self._names), host.revision)
        return host.on(branches.find(host.db, name))

    def _other(self, pick):
        return self._host.on(pick(sorted(self._trees)))

    def _work_on(self, host, pick):
        with contextlib.suppress(OSError, NothingToDoError):
            getattr(Agent(host, _Elsewhere(self._writes)), pick(_WORK))(pick)
