"""Merges a branch into this one, from the base that their ancestry gives."""

import time
from dataclasses import dataclass, replace

from computer_protocol.tree import Revision

from .._common.errors import RefusedError
from .._common.results import Conflict
from .._merge.system import Round
from .._merge.system import merge as merge_trees
from .._store import ancestry, branches, checkouts, conflicts
from .._store.diff import Change
from .._store.edit import Edit
from .._store.graph import Graph
from .._store.publish import Cause
from .._store.store import Store
from .._store.view import Transaction, View, read_head
from .bases import Bases, Version
from .conflicts import pending
from .overlaps import keep_as_conflicts
from .renames import changes, folded_outside
from .stored import StoredContents
from .system_changes import SystemChanges, system_changes


@dataclass(frozen=True)
class Merge:
    """The merge made `changes` as `revision`, which equals `revision_before` if it made none.

    The paths in `conflicts` were left as they are, and the other branch's versions are kept.
    `home` names the files and top folders that were changed in the home, and `system` says what
    changed in a system.
    """

    revision: Revision
    conflicts: tuple[Conflict, ...]
    changes: tuple[Change, ...]
    revision_before: Revision
    home: tuple[str, ...] = ()
    system: SystemChanges | None = None


def merge(
    store: Store, name: str, dry_run: bool, db: Transaction, *, when: float | None = None
) -> Merge:
    """`when` dates the git commits that it makes, and by default is now."""
    when = time.time() if when is None else when
    if not dry_run:
        return _merge(store, name, when, db)
    with db.rolled_back():
        done = _merge(store, name, when, db)
    unsaved = tuple(replace(each, id=0) for each in done.conflicts)
    return replace(done, revision=done.revision_before, conflicts=unsaved)


def _merge(store: Store, name: str, when: float, db: Transaction) -> Merge:
    if (source := branches.find(db, name)) == db.branch:
        raise RefusedError(
            f"{name!r} cannot be merged into itself: open the branch to merge it into"
        )
    head, graph, contents = read_head(db).revision, Graph(db), StoredContents(db)
    ours = graph.point(head)
    theirs = graph.point(db.qualify(source, read_head(db.on(source)).revision))
    meeting = ancestry.meet(graph, ancestry.side(graph, ours), ancestry.side(graph, theirs))
    bases = Bases(graph, contents)
    base = bases.of(meeting)

    def combine(edit: Edit) -> None:
        mine = bases.descendant(base, Version(head, edit))
        other = bases.descendant(base, their_version := bases.stored(theirs))
        found = merge_trees([Round(base.edit, mine, other)], edit, contents, time.time_ns())
        if repositories := [each.path for each in found if each.reason == "repository"]:
            from .._git.branches import merge_repositories

            # One common ancestor's refs will do, as commits have an ancestry of their own.
            views = View(db, base.revision), View(db, head), View(db, their_version.revision)
            joined = merge_repositories(repositories, views, edit, contents, name, when)
            found = [each for each in found if each.path not in joined]
        keep_as_conflicts(edit, found)
        # Its own open conflicts come along, or merging and deleting it would decide them unseen.
        known = pending(db)
        new = pending(db.on(source), ancestry.merged_until(graph, ours).get(source, Revision(-1)))
        edit.conflicts += [each for each in new if each not in known]

    revision = store.apply(db, combine, Cause("merge", f"merge {name}"), contents.added)[1]
    ancestry.note_merge(db, revision, theirs, meeting.undone)
    checkouts.note_merge(db, head, source)
    kept = tuple(conflicts.between(db, head, revision))
    made = tuple(changes(db, [(head, revision)]))
    outside = folded_outside(db, head, revision), system_changes(db, [(head, revision)])
    return Merge(revision, kept, made, head, *outside)
