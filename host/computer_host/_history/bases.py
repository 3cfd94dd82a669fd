"""Builds the tree that a merge starts from.

Mostly that is one stored revision. Where there are several best common ancestors, or undone work is
to come again, it is a *virtual* base: an `Edit` of a stored revision that is never published.
"""

from functools import partial
from typing import NamedTuple

from computer_protocol.tree import ROOT, Kind, Node, Place, Revision

from .._merge import packages, system, trees
from .._merge.inputs import Descendant
from .._merge.text import DISPUTED
from .._store import ancestry
from .._store.ancestry import Meeting, Side
from .._store.changed import touched_between
from .._store.edit import Edit, Touched
from .._store.graph import Graph, Point, Tips
from .._store.leases import ID_RANGE
from .._store.revisions import require_kept
from .._store.view import View
from .renames import source_files
from .stored import StoredContents


class Version(NamedTuple):
    """A tree: the stored `revision`, with whatever `edit` has changed in it."""

    revision: Revision
    edit: Edit


class Bases:
    def __init__(self, graph: Graph, contents: StoredContents) -> None:
        self._graph, self._db, self._contents = graph, graph.db, contents
        self._virtual: dict[Tips, Version] = {}
        self._next_id = 1 << 62  # No stored node has an id so high.

    def of(self, meeting: Meeting) -> Version:
        self._build(_trees_for(meeting))
        return self._base(meeting)

    def stored(self, point: Point) -> Version:
        revision = require_kept(self._db, self._db.qualify(point.branch, point.revision))
        return Version(revision, Edit(View(self._db, revision)))

    def descendant(self, base: Version, side: Version) -> Descendant:
        touched = partial(self._touched, base, side)
        return Descendant(side.edit, touched, source_files(self._db, side.revision))

    def _build(self, wanted: list[Tips]) -> None:
        """A virtual tree may need earlier ones, as far back as history goes, so this is a loop."""
        plans: dict[Tips, list[Meeting]] = {}
        while wanted:
            if len(tips := wanted[-1]) == 1 or tips in self._virtual:
                wanted.pop()
            elif tips not in plans:
                plans[tips] = self._meetings(tips)
                wanted += [each for meeting in plans[tips] for each in _trees_for(meeting)]
            else:
                tree = self.stored(tips[0])
                for point, meeting in zip(tips[1:], plans[tips], strict=True):
                    for each in self._merge(self._base(meeting), tree, self.stored(point)):
                        self._leave_open(tree.edit, each)
                self._virtual[tips] = tree

    def _meetings(self, tips: Tips) -> list[Meeting]:
        """One for each tip but the first, with the merge of those before it."""
        merged, meetings = ancestry.side(self._graph, tips[0]), []
        for point in tips[1:]:
            meetings.append(ancestry.meet(self._graph, merged, ancestry.side(self._graph, point)))
            merged = Side((*merged.tips, point), meetings[-1].undone)
        return meetings

    def _tree(self, tips: Tips) -> Version:
        return self._virtual[tips] if len(tips) > 1 else self.stored(tips[0])

    def _base(self, meeting: Meeting) -> Version:
        base = self._tree(meeting.common)
        if meeting.reverts:  # Another base may share the tree.
            base = Version(base.revision, Edit(base.edit))
        for work, without in meeting.reverts:
            # What later work overlaps stays as it is, as it did in the undo.
            self._merge(self._tree(work), base, self._tree(without), dispute=False)
        return base

    def _merge(
        self, base: Version, ours: Version, theirs: Version, *, dispute: bool = True
    ) -> list[trees.Overlap]:
        ours.edit.next_id = self._next_id
        self._next_id += ID_RANGE
        sides = self.descendant(base, ours), self.descendant(base, theirs)
        rounds = [system.Round(base.edit, *sides)]
        return system.merge(rounds, ours.edit, self._contents, 0, "both" if dispute else None)

    def _leave_open(self, edit: Edit, overlap: trees.Overlap) -> None:
        """Put there what neither ancestor has, as git leaves conflict markers in a virtual base.

        Both sides then differ from the base, and conflict unless they have settled it alike.
        """
        place = _place(edit, packages.DESCRIPTION if overlap.reason == "system" else overlap.path)
        holder = edit.node(edit.child(*place))
        if overlap.reason == "move" and holder:
            unused = b"%d" % edit.next_id + DISPUTED.encode()
            edit.next_id += 1
            edit.link(place[0], unused, edit.unlink(*place))
        elif holder is None and overlap.node.kind is Kind.DIRECTORY:
            return
        elif holder is None:  # One removed what the other changed. The earlier version stands.
            edit.link(*place, edit.bring_back(overlap.base or overlap.node))
        elif overlap.reason == "they removed" and holder.kind is overlap.node.kind:
            edit.assign(holder.id, overlap.node)
        elif holder.kind is not Kind.DIRECTORY:
            self._dispute(edit, holder, overlap.node if overlap.reason == "both added" else None)
        elif not edit.child(holder.id, DISPUTED.encode()):  # A folder that merges only whole.
            edit.link(holder.id, DISPUTED.encode(), edit.create(Kind.SYMLINK, 0o777, 0, 1, b"?"))

    def _dispute(self, edit: Edit, node: Node, other: Node | None) -> None:
        texts = (self._contents.text(each) if each else None for each in (node, other))
        data = f"\n{DISPUTED}\n".encode().join(each or b"" for each in texts)
        content = self._contents.add(data) if node.kind is Kind.FILE else data
        edit.update(node.id, size=len(data), content=content)

    def _touched(self, *versions: Version) -> Touched:
        touched = touched_between(self._db, *(each.revision for each in versions))
        edits = [each.edit for each in versions]
        for edit in edits:
            touched.add(edit)
            edits += [edit.base] if isinstance(edit.base, Edit) else []
        return touched


def _trees_for(meeting: Meeting) -> list[Tips]:
    return [meeting.common, *(tips for revert in meeting.reverts for tips in revert)]


def _place(edit: Edit, path: bytes) -> Place:
    """Missing directories are made. If a file is in the way, it is that file's place."""
    parent, (*folders, name) = ROOT, path[1:].split(b"/")
    for folder in folders:
        if not edit.child(parent, folder):
            edit.link(parent, folder, edit.create(Kind.DIRECTORY, 0o755, 0, 0, b""))
        if edit[edit.child(parent, folder)].kind is not Kind.DIRECTORY:
            return parent, folder
        parent = edit.child(parent, folder)
    return parent, name
