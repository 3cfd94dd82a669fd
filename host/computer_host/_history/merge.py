"""Merges a branch into this one: the base is the latest revision that both hold."""

import time
from dataclasses import dataclass, replace
from functools import partial

from .._common.errors import RefusedError
from .._common.results import Conflict
from .._merge import trees
from .._merge.inputs import Descendant
from .._store import ancestry, branches, checkouts, conflicts
from .._store.diff import Change
from .._store.edit import Edit
from .._store.publish import Cause
from .._store.store import Store
from .._store.view import Transaction, View, read_head
from .conflicts import pending
from .overlaps import keep_as_conflicts
from .renames import changes, source_files
from .stored import StoredContents, touched_between


@dataclass(frozen=True)
class Merge:
    """The merge made `changes` as `revision`, which equals `revision_before` if it made none.

    The paths in `conflicts` were left as they are, and the other branch's versions are kept.
    """

    revision: int
    conflicts: tuple[Conflict, ...]
    changes: tuple[Change, ...]
    revision_before: int


def merge(store: Store, name: str, dry_run: bool, db: Transaction) -> Merge:
    if not dry_run:
        return _merge(store, name, db)
    with db.rolled_back():
        done = _merge(store, name, db)
    unsaved = tuple(replace(each, id=0) for each in done.conflicts)
    return replace(done, revision=done.revision_before, conflicts=unsaved)


def _merge(store: Store, name: str, db: Transaction) -> Merge:
    if (source := branches.find(db, name)) == db.branch:
        raise RefusedError(
            f"{name!r} cannot be merged into itself: open the branch to merge it into"
        )
    head, theirs = read_head(db).revision, db.qualify(source, read_head(db.on(source)).revision)
    base = ancestry.merge_base(db, head, theirs)
    contents = StoredContents(db)

    def combine(edit: Edit) -> None:
        ours = Descendant(edit, partial(touched_between, db, base, head), source_files(db, head))
        other = Descendant(
            Edit(View(db, theirs)),
            partial(touched_between, db, base, theirs),
            source_files(db, theirs),
        )
        found = trees.merge(Edit(View(db, base)), ours, other, edit, contents, time.time_ns())
        if repositories := [each.path for each in found if each.reason == "repository"]:
            from .._git.branches import merge_repositories

            views = View(db, base), View(db, head), View(db, theirs)
            joined = merge_repositories(repositories, views, edit, contents, name)
            found = [each for each in found if each.path not in joined]
        keep_as_conflicts(edit, found)
        # Its own open conflicts come along, or merging and deleting it would decide them unseen.
        known = pending(db)
        new = pending(db.on(source), ancestry.held(db, head, source))
        edit.conflicts += [each for each in new if each not in known]

    revision = store.apply(db, combine, Cause("merge", f"merge {name}"), contents.added)[1]
    ancestry.note_merge(db, revision, base, theirs)
    checkouts.note_merge(db, head, source)
    kept = tuple(conflicts.between(db, head, revision))
    return Merge(revision, kept, tuple(changes(db, head, revision)), head)
