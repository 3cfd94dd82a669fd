"""Undoes one step by merging: the base is the tree after it, and theirs is the tree before it."""

from dataclasses import dataclass
from functools import partial

from computer_protocol.tree import Revision

from .._common.authors import new_step_id
from .._common.results import Conflict
from .._files.paths import PathArg
from .._merge.inputs import Descendant
from .._merge.system import Round, merge
from .._store import ancestry, checkouts, conflicts
from .._store.changed import touched_between
from .._store.edit import Edit, Touched
from .._store.publish import Cause
from .._store.revisions import Ref, require_kept
from .._store.steps import Step
from .._store.store import Store
from .._store.view import Transaction, View, read_head
from . import large
from .guard import NOTHING_RUNNING, Guard
from .overlaps import keep_as_conflicts
from .parts import Part, choose
from .renames import source_files
from .stored import StoredContents
from .subjects import relative
from .system_changes import SystemChanges, check_separable, subject


@dataclass(frozen=True)
class Undo:
    """`step` was undone as `revision`, which equals `revision_before` if nothing was left to do.

    The paths in `conflicts` were left as they are, because later work overlaps the step there.
    `home` names the files and top folders that were changed in the home, and `system` says what
    changed in a system.
    """

    revision: Revision
    conflicts: tuple[Conflict, ...]
    step: Step
    revision_before: Revision
    home: tuple[str, ...] = ()
    system: SystemChanges | None = None


def undo(
    store: Store,
    which: Step | Ref | None,
    db: Transaction,
    *,
    path: PathArg | None = None,
    guard: Guard = NOTHING_RUNNING,
    may_pause: bool = False,
) -> Undo:
    """With `may_pause`, the caller is `large.write`."""
    part = choose(db, which, under := subject(db, path), guard)
    check_separable(db, part.spans[0][0], part.spans[-1][1], under)
    work = partial(_undo, store, part, under, guard)
    rounds = [(after, before) for before, after in reversed(part.spans)]
    if may_pause and not under and large.is_large(db, rounds):
        raise large.TooLargeError(rounds, large.Shortcut, work)
    return work(None, db)


def _undo(
    store: Store,
    part: Part,
    under: bytes,
    guard: Guard,
    shortcut: large.Shortcut | None,
    db: Transaction,
) -> Undo:
    step, spans, head = part.step, part.spans, read_head(db).revision
    contents = StoredContents(db)
    for span in spans:  # Others may have written since they were chosen.
        for each in span:
            require_kept(db, each)

    def ours_since(revision: Revision, edit: Edit) -> Touched:
        if not shortcut:
            return touched_between(db, revision, head).add(edit)
        touched = touched_between(db, spans[-1][1], head).update(shortcut.between)
        for (after, _), rest in shortcut.rest.items():
            if after > revision:
                touched.update(rest)
        return touched.add(edit)

    def theirs_in(before: Revision, after: Revision) -> Touched:
        return shortcut.rest[after, before] if shortcut else part.touched(db, (before, after))

    def reverse(edit: Edit, now_ns: int) -> None:
        rounds = []
        # Other writers' revisions lie between the spans, and are later work like any other.
        for before, after in reversed(spans):
            ours = Descendant(edit, partial(ours_since, after, edit), source_files(db, head))
            theirs = Descendant(
                Edit(View(db, before)),
                partial(theirs_in, before, after),
                source_files(db, before),
                shortcut.aside if shortcut else None,
            )
            rounds.append(Round(Edit(View(db, after)), ours, theirs))
        keep_as_conflicts(edit, merge(rounds, edit, contents, now_ns))

    named = f"{relative(under)} in " if under else ""
    key = new_step_id(guard.mark) if guard.mark else None
    cause = Cause("undo", f"undo {named}{step.revision}: {step.summary}", key)
    revision, outside = large.publish(store, db, reverse, cause, contents, shortcut)
    guard.check_unused(db, head, revision)
    checkouts.note_rollback(db, head, spans, is_undo=True)
    for span in () if under else reversed(spans):
        ancestry.note_undo(db, revision, *span)
    kept = tuple(conflicts.between(db, head, revision))
    return Undo(revision, kept, step, head, *outside)
