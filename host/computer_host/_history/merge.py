"""Merges a branch into this one, from the base that their ancestry gives."""

import time
from dataclasses import dataclass, replace
from typing import NamedTuple

from computer_protocol.tree import Revision

from .._common.errors import RefusedError
from .._common.results import Conflict
from .._merge.system import Round
from .._merge.system import merge as merge_trees
from .._store import ancestry, branches, checkouts, conflicts
from .._store.diff import Change, Span
from .._store.edit import Edit
from .._store.graph import Graph, Point
from .._store.publish import Cause
from .._store.revisions import require_kept
from .._store.store import Store
from .._store.view import Transaction, View, read_head
from . import large
from .bases import Bases, Version
from .conflicts import pending
from .guard import Guard
from .overlaps import keep_as_conflicts
from .renames import changes
from .stored import StoredContents
from .system_changes import SystemChanges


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


class Unlisted(NamedTuple):
    """A merge that is stored, and lacks its `changes`."""

    merge: Merge


def merge(
    store: Store, name: str, dry_run: bool, db: Transaction, *, when: float | None = None
) -> Merge:
    """`when` dates the git commits that it makes, and by default is now."""
    when = time.time() if when is None else when
    if not dry_run:
        return with_changes(_merge(store, name, when, _newest(db, name), None, db), db)
    with db.rolled_back():
        done = merge(store, name, False, db, when=when)
    unsaved = tuple(replace(each, id=0) for each in done.conflicts)
    return replace(done, revision=done.revision_before, conflicts=unsaved)


def merge_or_pause(store: Store, name: str, guard: Guard, db: Transaction) -> Merge | Unlisted:
    """For `large.write`. The changes of a large merge are left to be listed outside the lock."""
    theirs = _newest(db, name)

    def work(shortcut: large.Shortcut | None, db: Transaction) -> Unlisted:
        if branches.find(db, name) != theirs.branch:
            raise RefusedError(f"the branch {name!r} was deleted during the merge")
        done = _merge(store, name, time.time(), theirs, shortcut, db)
        guard.check_unused(db, done.revision_before, done.revision, conflicts_too=False)
        return Unlisted(done)

    if (span := _stored_span(db, _meeting(db, theirs), theirs)) and large.is_large(db, [span]):
        raise large.TooLargeError([span], large.Shortcut, work)
    return with_changes(work(None, db).merge, db)


def with_changes(done: Merge, db: Transaction) -> Merge:
    return replace(done, changes=tuple(changes(db, [(done.revision_before, done.revision)])))


def _newest(db: Transaction, name: str) -> Point:
    if (source := branches.find(db, name)) == db.branch:
        raise RefusedError(
            f"{name!r} cannot be merged into itself: open the branch to merge it into"
        )
    return Graph(db).point(db.qualify(source, read_head(db.on(source)).revision))


def _meeting(db: Transaction, theirs: Point) -> ancestry.Meeting:
    graph = Graph(db)
    ours = graph.point(read_head(db).revision)
    return ancestry.meet(graph, ancestry.side(graph, ours), ancestry.side(graph, theirs))


def _stored_span(db: Transaction, meeting: ancestry.Meeting, theirs: Point) -> Span | None:
    """From the base to their tree, unless the base is a virtual one."""
    if meeting.reverts or len(meeting.common) != 1:
        return None
    base, other = (db.qualify(*each[:2]) for each in (*meeting.common, theirs))
    return require_kept(db, base), other


def _merge(
    store: Store,
    name: str,
    when: float,
    theirs: Point,
    shortcut: large.Shortcut | None,
    db: Transaction,
) -> Merge:
    head, graph, contents = read_head(db).revision, Graph(db), StoredContents(db)
    ours, source, meeting = graph.point(head), theirs.branch, _meeting(db, theirs)
    if shortcut and _stored_span(db, meeting, theirs) not in shortcut.rest:
        raise large.OutdatedError
    bases = Bases(graph, contents)
    base = bases.of(meeting)

    def combine(edit: Edit, now_ns: int) -> None:
        mine = bases.descendant(base, Version(head, edit))
        other = bases.descendant(base, their_version := bases.stored(theirs))
        if shortcut:
            rest = shortcut.rest[base.revision, their_version.revision]
            other = other._replace(touched=lambda: rest, aside=shortcut.aside)
        found = merge_trees([Round(base.edit, mine, other)], edit, contents, now_ns)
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

    cause = Cause("merge", f"merge {name}")
    revision, outside = large.publish(store, db, combine, cause, contents, shortcut)
    ancestry.note_merge(db, revision, theirs, meeting.undone)
    checkouts.note_merge(db, head, source)
    kept = tuple(conflicts.between(db, head, revision))
    return Merge(revision, kept, (), head, *outside)
