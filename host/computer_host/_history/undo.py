"""Undoes one step by merging: the base is the tree after it, and theirs is the tree before it."""

import time
from dataclasses import dataclass
from functools import partial

from .._common.errors import RefusedError
from .._common.results import Conflict
from .._merge.inputs import Descendant, Touched
from .._merge.trees import Overlap, merge
from .._store import ancestry, conflicts, steps
from .._store.edit import Edit
from .._store.publish import Cause
from .._store.revisions import Ref
from .._store.steps import Step
from .._store.store import Store
from .._store.view import HEAD, Transaction, View, read_head
from .overlaps import keep_as_conflicts
from .renames import source_files
from .stored import StoredContents, touched_between


@dataclass(frozen=True)
class Undo:
    """`step` was undone as `revision`, which equals `revision_before` if nothing was left to do.

    The paths in `conflicts` were left as they are, because later work overlaps the step there.
    """

    revision: int
    conflicts: tuple[Conflict, ...]
    step: Step
    revision_before: int


def undo(store: Store, which: Step | Ref | None, db: Transaction) -> Undo:
    step = _latest_change(db) if which is None else steps.find(db, which)
    head = read_head(db).revision
    if not (spans := steps.spans(db, step)):
        start = "where the branch starts" if db.origin else "the empty workspace"
        raise RefusedError(f"there is nothing to undo: revision {step.revision} is {start}")
    contents = StoredContents(db)

    def ours_since(revision: int, edit: Edit) -> Touched:
        touched = touched_between(db, revision, head)
        touched.nodes.update(node.id for pair in edit.changed_nodes() for node in pair if node)
        touched.places.update((parent, name) for parent, name, *_ in edit.changed_entries())
        return touched

    def reverse(edit: Edit) -> None:
        overlaps: dict[bytes, Overlap] = {}
        # Other writers' revisions lie between the spans, and are later work like any other.
        for before, after in reversed(spans):
            ours = Descendant(edit, partial(ours_since, after, edit), source_files(db, head))
            theirs = Descendant(
                Edit(View(db, before)),
                partial(touched_between, db, before, after),
                source_files(db, before),
            )
            found = merge(Edit(View(db, after)), ours, theirs, edit, contents, time.time_ns())
            overlaps.update((each.path, each) for each in found)
        keep_as_conflicts(edit, overlaps.values())

    cause = Cause("undo", f"undo {step.revision}: {step.summary}")
    revision = store.apply(db, reverse, cause, contents.added)[1]
    for span in reversed(spans):
        ancestry.note_undo(db, revision, *span)
    return Undo(revision, tuple(conflicts.between(db, head, revision)), step, head)


def _latest_change(db: Transaction) -> Step:
    """A step that only used the network has nothing to undo."""
    for step in steps.newest_first(db, HEAD):
        if not step.requests or any(any(touched_between(db, *s)) for s in steps.spans(db, step)):
            return step
    return steps.find(db, None)
