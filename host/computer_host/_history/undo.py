"""Undoes one step by merging: the base is the tree after it, and theirs is the tree before it."""

import time
from dataclasses import dataclass
from functools import partial

from computer_protocol.tree import ROOT, Kind

from .._common.errors import StoreError
from .._common.results import Conflict, ConflictKind
from .._merge.inputs import Descendant, Touched
from .._merge.trees import Overlap, Reason, merge
from .._store import conflicts, steps
from .._store.edit import Edit, PendingConflict
from .._store.publish import Cause
from .._store.revisions import Ref
from .._store.steps import Step
from .._store.store import Store
from .._store.view import Transaction, View, read_head
from .stored import StoredContents, touched_between

_KINDS: dict[Reason, ConflictKind] = {
    "both changed": "content",
    "we removed": "content",
    "both added": "name",
    "they removed": "removal",
    "move": "move",
    "repository": "repository",
}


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
    step, head = steps.find(db, which), read_head(db).revision
    if not (spans := steps.spans(db, step)):
        raise StoreError("there is nothing to undo: revision 0 is the empty workspace")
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
            ours = Descendant(edit, partial(ours_since, after, edit))
            theirs = Descendant(Edit(View(db, before)), partial(touched_between, db, before, after))
            found = merge(Edit(View(db, after)), ours, theirs, edit, contents, time.time_ns())
            overlaps.update((each.path, each) for each in found)
        edit.conflicts = [
            PendingConflict(_KINDS[each.reason], each.node, each.path, each.target)
            for each in overlaps.values()
            if not _is_cached(edit, each.path)
        ]

    cause = Cause("undo", f"undo {step.revision}: {step.summary}")
    revision = store.apply(db, reverse, cause, contents.added)[1]
    return Undo(revision, tuple(conflicts.between(db, head, revision)), step, head)


def _is_cached(edit: Edit, path: bytes) -> bool:
    """Whether it lies in a cache, which its program rebuilds: nobody has to choose a version."""
    if path.startswith(b"/"):  # It is in the home.
        return path.startswith((b"/.cache/", b"/.npm/")) or b"/__pycache__/" in path
    directory = ROOT
    for name in path.split(b"/")[:-1]:
        if not (directory := edit.child(directory, name)):
            return False
        if edit[directory].kind is not Kind.DIRECTORY:
            return False
        if name == b"__pycache__" or edit.child(directory, b"CACHEDIR.TAG"):
            return True
    return False
