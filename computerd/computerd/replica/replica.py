"""A daemon's copy of the tree: commits are taken from it, and updates are applied to it.

Commands' changes go into the tree's journal. `begin_commit` sets that aside as the one commit in
flight, and a new journal starts. The host's answer ends it. With no answer, `abandon_commit` joins
the two journals again. The host's changes take two steps: `ingest` puts an update in the backlog,
and `apply` shows whatever of it collides with nothing local.

The host collects old history, but a merge or an open file may still need some. So the replica tells
it a *floor*, the oldest revision that it refers to. A node that has lost its name holds the floor
down, which is why `sweep` lets go of such nodes as soon as nothing uses them.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Generic

from computer_protocol.errors import ProtocolError
from computer_protocol.messages import Ack, Advance, Changes, Commit, Partial, Resume, Room
from computer_protocol.tree import CONTENT, NEW, NO_NODE, NodeId, Revision

from ..writers import UNKNOWN
from .backlog import Backlog, Surface
from .ephemeral import Ephemeral
from .holds import Lag, Use
from .life import Life
from .pending import PendingCommit
from .restart import start_afresh
from .tree import PLACED, N, Node, Tree


@dataclass(frozen=True)
class Update:
    changes: list[Changes]
    partial: list[Partial]
    advance: Advance

    def directories(self) -> list[NodeId]:
        """Those that are watched from this update on."""
        return [*self.advance.listed, *(each.directory for each in self.partial)]


class Replica(Generic[N]):
    def __init__(
        self,
        tree: Tree[N],
        surface: Surface[N],
        recall: Callable[[Iterable[NodeId]], None] = lambda ids: None,
    ) -> None:
        """A projection may keep idle files out of the tree. `recall` brings these ones back."""
        self._recall = recall
        self.tree = tree
        self.surface = surface
        self.use: Use[N] = Use()
        self.backlog = Backlog(tree, self.use)
        self._lag: Lag[N] = Lag()
        self._written: list[tuple[N, bytes]] = []  # By the commit that is in flight.
        self.revision = Revision(0)
        self.watched: set[NodeId] = set()  # The directories that the host tells us about.
        self.forgotten: set[NodeId] = set()
        # A commit tells the host to stop watching these. If it has just listed one, it cannot tell
        # whether we forgot it before or after, and goes on. So we name each in the next commit too.
        self._forgotten_once: set[NodeId] = set()
        self.in_flight: PendingCommit[N] | None = None
        # After a restart, we cannot tell whether our files or the host's are newer. While this is
        # set, our commits lose every contest for a name, so that they overwrite nothing.
        self.yielding = False
        self.room = Room(0, 0)
        self._sequence = 0
        self._floor_after_commit = Revision(0)

    def room_for(self, size: int, files: int) -> bool:
        """Whether the quotas allow this much growth."""
        sent, dirty, room = self.tree.sent, self.tree.dirty, self.room
        return (size <= 0 or sent.bytes + dirty.bytes + size <= room.bytes) and (
            files <= 0 or sent.files + dirty.files + files <= room.files
        )

    def floor(self) -> Revision:
        """Raise the floor as far as it can go, and return it: the oldest revision that we need."""
        tree = self.tree
        if not (tree.dirty or tree.sent or self.backlog):
            tree.floor = self.revision
        for node in [each for each in tree.floors if each.places]:
            if not (tree.flags(node) & PLACED or node.id in self.backlog.states):
                del tree.floors[node]  # Its content is the host's current one.
        return min([tree.floor, *tree.floors.values()])

    def begin_commit(self) -> tuple[PendingCommit[N], Commit] | None:
        """Begin a commit of everything dirty, if anything is."""
        pending = PendingCommit(self.tree)
        if not pending:
            pending.acknowledge()
            return None
        self.in_flight = pending
        self._sequence += 1
        self.watched.update(
            n.id for n, c in pending.changes.items() if c.changed & NEW and n.loaded
        )
        self._floor_after_commit = self.tree.floor if self.backlog else self.revision
        floor = min([self._floor_after_commit, *self.tree.floors.values()])
        forgotten = list(self.forgotten | (self._forgotten_once - self.watched))
        self._forgotten_once, self.forgotten = self.forgotten, set()
        self._written = self._places_written(pending)
        self._note_lag()  # A lost connection may have left an update unapplied.
        revision, behind = self._lag.report(self.backlog.holds(), self._written)
        return pending, Commit(self._sequence, floor, self.yielding, forgotten, revision, behind)

    def _note_lag(self) -> None:
        holds = self.backlog.holds()
        self._lag.update(holds, self.backlog.waiting(holds), self.revision)

    def _places_written(self, pending: PendingCommit[N]) -> list[tuple[N, bytes]]:
        places = [
            (parent, name)
            for (parent, name), old in self.tree.sent.entries.items()
            if _id(old) != _id(parent.children.get(name))
        ]
        for node, change in pending.changes.items():
            if change.changed & CONTENT:
                places += node.places
        return places

    def abandon_commit(self) -> None:
        if self.in_flight is not None:
            self.in_flight.abandon()
            self.in_flight = None

    def ingest(self, update: Update) -> None:
        """Take an update into the backlog. `apply` then shows it."""
        advance, backlog = update.advance, self.backlog
        renamed = self._acknowledge(advance.ack) if advance.ack else set()
        self.watched.update(directories := update.directories())
        self.forgotten.difference_update(directories)
        for partial in update.partial:
            backlog.add_name(partial.directory, partial.name)
        for directory in advance.listed:
            backlog.add_listing(directory)
        for changes in update.changes:
            backlog.states.update((state.id, state) for state in changes.nodes)
            backlog.states.update((key, None) for key in changes.gone if key not in renamed)
            backlog.add_entries(changes.entries)
        self.revision, self.room = advance.revision, advance.room

    def apply(self) -> None:
        self.sweep()
        self._recall(self.backlog.ids())
        # This may journal what was written to a deleted file, if the host has named it again.
        writers, self.tree.writers = self.tree.writers, UNKNOWN.alone
        self.backlog.apply(self.surface)
        self.tree.writers = writers
        self._note_lag()
        self.sweep()
        self.floor()

    def sweep(self) -> None:
        """Let go of nameless nodes that nothing needs."""
        tree = self.tree
        todo = [node for node in tree.nameless() if not self._is_needed(node)]
        if not todo:
            return
        targets = self.backlog.targets()
        unsaved = tree.unsaved_nodes() if any(node.children for node in todo) else set()
        for node in todo:
            if node in unsaved:
                continue
            todo += self.unload(node)
            # The backlog is about to give it a name, and will need a state to make it again from.
            if tree.release(node) and node.id in targets:
                self.backlog.states.setdefault(node.id, node.state())
            self.surface.release(node)

    def drop_top(self, top: N) -> None:
        """Stop holding a folder, which must be all saved."""
        self.unload(top)
        self.sweep()
        del self.tree.tops[top.id], self.tree.nodes[top.id]

    def set_ephemeral(self, paths: frozenset[bytes]) -> None:
        """What is at a path that is no longer among them goes, as it would with a new machine."""
        tree = self.tree
        tree.ephemeral = Ephemeral(tree.ephemeral.paths - paths)
        for top in tree.tops.values():
            self.surface.discard(top)
        tree.ephemeral = Ephemeral(paths)

    def restart(self, resume: Resume) -> None:
        """Join a history that this replica has no place in. Its next commit yields to the host."""
        self.abandon_commit()
        self.tree.writers = UNKNOWN.alone
        start_afresh(self.tree, self.surface, range(resume.first_id, resume.last_id + 1))
        self.backlog, self._lag = Backlog(self.tree, self.use), Lag()
        self.watched, self.forgotten, self._forgotten_once = set(), set(), set()
        self.revision = Revision(0)
        self._sequence, self.yielding = resume.sequence, True

    def _acknowledge(self, ack: Ack) -> set[NodeId]:
        """Returns the ids that now go by another."""
        pending, tree, backlog = self.in_flight, self.tree, self.backlog
        if pending is None or ack.sequence != self._sequence:
            raise ProtocolError(f"commit {ack.sequence} is acknowledged, and is not in flight")
        # What waited behind this commit is from before the merge, and would now undo it. The update
        # that brings the answer repeats whatever of it is still true, so it can all be dropped.
        for entry in pending.entries:
            backlog.entries.get(entry.parent, {}).pop(entry.name, None)
        for node in pending.changes:
            if node.life is not Life.STRAY:
                backlog.states.pop(node.id, None)
        pending.acknowledge()
        self.in_flight = None
        self._lag.note_commit(self._written, ack.revision)
        self._written = []
        tree.floor = max(tree.floor, self._floor_after_commit)
        renamed = set()
        self._recall(winner for _, winner in ack.aliases)
        for loser, winner in ack.aliases:
            if loser in tree.nodes and winner not in tree.nodes:
                tree.renumber(tree.nodes[loser], winner)
                renamed.add(loser)
                self._forget(loser)
        return renamed

    def _is_needed(self, node: N) -> bool:
        return bool(node.id and self.tree.flags(node)) or self.surface.holds(node)

    def unload(self, directory: N) -> list[N]:
        """Forget a directory's entries, which must all be saved. It is listed again at next use.

        Returns the children that nothing needs any more.
        """
        if directory.loaded:
            directory.loaded, directory.looked_up = False, None
            self.backlog.entries.pop(directory.id, None)
            self.backlog.listed.discard(directory.id)  # Or it would come back as listed and empty.
            self._forget(directory.id)
        children = [self.tree.detach(directory, name) for name in list(directory.children)]
        return [n for n in dict.fromkeys(children) if not n.places and not self._is_needed(n)]

    def _forget(self, directory: NodeId) -> None:
        if directory in self.watched:
            self.watched.remove(directory)
            self.forgotten.add(directory)


def _id(node: Node | None) -> NodeId:
    return node.id if node else NO_NODE
