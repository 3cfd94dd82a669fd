"""One path through history: followed back, or on, through its renames and its parents'.

For a file, the rows of its own names and versions say which revisions to look at, so the cost is
that of its own history. For a directory, every revision is looked at.

Where a file appears from nowhere, or vanishes, it may have been renamed by a copy and a removal.
The two halves can be separate steps, as when an agent writes one file and then deletes another.
So the other half is sought in that step, and in the steps on either side of it.
"""

from collections.abc import Iterator
from typing import NamedTuple

from computer_protocol.tree import ROOT, Kind, Node, Revision

from .._common.root import is_within
from .._files.paths import joined
from .._store import steps
from .._store.changed import writes_more_than
from .._store.diff import Paths, Span, Version, deltas, differs
from .._store.revisions import is_kept
from .._store.steps import Step
from .._store.touches import Names, kept_after, kept_before, last_touch, next_loss, trades_names
from .._store.view import HEAD, Transaction, View, read_head
from .renames import net

MOST_SEARCHED = 100_000  # Changed files, among which a log seeks the other half of a rename.


class _At(NamedTuple):
    """A path in a kept revision."""

    revision: Revision
    names: Names


class _Touch(NamedTuple):
    """A revision that may have changed a path, and the path as it was in the `kept` one before."""

    revision: Revision
    kept: Revision | None
    names: Names
    old_names: Names
    node: Node | None
    was: Node | None


def steps_of(
    db: Transaction, path: bytes, before: Revision, limit: int | None, search: str = ""
) -> list[Step]:
    """The steps that changed what is at `path`, and ended before a revision, newest first.

    If nothing is there now, they are those of what was there last, under its later names too.
    """
    here = _At(read_head(db).revision, _names(path))
    found: dict[Revision, Step] = {}
    for start in {here, _latest(db, here)}:
        found |= _steps_from(db, start, before, limit, search)
    return [found[each] for each in sorted(found, reverse=True)][:limit]


def path_at(db: Transaction, path: bytes, revision: Revision) -> bytes:
    """What the thing that `steps_of` follows for `path` was called at a revision."""
    start = _latest(db, _At(read_head(db).revision, _names(path)))
    names = start.names
    for touch in _touches(db, start):
        if touch.revision <= revision:
            return joined(touch.names if touch.revision == revision else names)
        names = touch.old_names
    return joined(names)


def path_now(db: Transaction, path: bytes, revision: Revision) -> bytes:
    """Where the thing is now that was at `path` in a kept revision, or where it was last."""
    return joined(_onward(db, _At(revision, _names(path))).names)


def _steps_from(
    db: Transaction, start: _At, before: Revision, limit: int | None, search: str
) -> dict[Revision, Step]:
    found: dict[Revision, Step] = {}
    floor = None
    for revision, step in steps.of_revisions(db, _revisions(db, start)):
        if floor is not None and revision < floor:
            break
        if step.revision < before and steps.mentions(step.summary, step.requests, search):
            found[step.revision] = step
        if floor is None and limit is not None and len(found) >= limit:
            # A long command may have changed the path earlier, and still have ended later.
            floor = steps.earliest_overlapping(db, min(found, default=HEAD))
    return found


def _revisions(db: Transaction, start: _At) -> Iterator[Revision]:
    for revision, kept, now_names, old_names, node, was in _touches(db, start):
        is_directory = node is not None and node.kind is Kind.DIRECTORY
        changed = differs(was, node) or old_names != now_names if was and node else was is not node
        if is_directory and not changed and kept is not None:
            changed = _holds_change(db, kept, revision, now_names)
        # If earlier revisions were collected, one of those may have been what changed it.
        is_certain = kept == revision - 1 or not is_directory
        if changed and is_certain and revision > db.first_revision and is_kept(db, revision):
            yield revision


def _touches(db: Transaction, start: _At) -> Iterator[_Touch]:
    kept: Revision | None
    kept, names = start
    while kept:
        view = View(db, kept)
        trail = _trail(view, names)
        node = _end(trail, names)
        is_directory = node is not None and node.kind is Kind.DIRECTORY
        revision = kept if is_directory else last_touch(view, names, trail)
        old_names, was = names, None
        if (kept := kept_before(db, revision)) is not None:
            old_names = _follow(view, View(db, kept), names, trail)
            was = _node(db, _At(kept, old_names))
            is_new_file = node and not was and not is_directory
            if is_new_file and (original := _original(db, _At(view.revision, names), revision)):
                old_names, was = original, _node(db, _At(kept, original))
                # The original may outlive the making of its copy, and go in the next step.
                old = View(db, kept)
                if was and (end := next_loss(old, original, _trail(old, original))):
                    yield _Touch(end, kept_before(db, end), original, names, None, was)
        yield _Touch(revision, kept, names, old_names, node, was)
        names = old_names


def _latest(db: Transaction, here: _At) -> _At:
    """`here` if something is there. Otherwise where the last thing that was there has got to."""
    if _node(db, here):
        return here
    for touch in _touches(db, here):
        if touch.was and touch.kept is not None:
            return _onward(db, _At(touch.kept, touch.old_names))
    return here


def _onward(db: Transaction, at: _At) -> _At:
    """Follow something to the newest revision, or to the one that removed it."""
    while True:
        view = View(db, at.revision)
        trail = _trail(view, at.names)
        if not (node := _end(trail, at.names)):
            return at
        if (revision := next_loss(view, at.names, trail)) is None:
            return _At(read_head(db).revision, at.names)
        before = _At(kept_before(db, revision) or at.revision, at.names)
        here = _At(revision, at.names)
        at = _At(revision, _follow(view, View(db, revision), at.names, trail))
        if node.kind is Kind.DIRECTORY or _node(db, here):
            continue
        step_end = _At(steps.containing(db, revision).revision, here.names)
        if _node(db, step_end):  # An editor saves by moving the file away and writing another.
            at = step_end
        elif not _node(db, at):
            at = _copy(db, before.names, revision) or at
        elif not _is_free(db, before, at):
            return here  # It replaced another file, and that one's history goes on there.


def _is_free(db: Transaction, before: _At, target: _At) -> bool:
    """Whether a file that moved between two revisions took a name that no other file had."""
    view = View(db, target.revision)
    folder = target.names[:-1]
    names = (
        *_follow(view, View(db, before.revision), folder, _trail(view, folder)),
        target.names[-1],
    )
    return names == before.names or not _node(db, _At(before.revision, names))


def _original(db: Transaction, new: _At, made: Revision) -> Names | None:
    """The name of the file that a new one, made in a revision, took over from."""
    view = View(db, new.revision)
    for before, after in _spans_around(db, made):
        # It may have been written under a temporary name.
        names = _follow(view, View(db, after), new.names, _trail(view, new.names))
        if _node(db, _At(before, names)):
            return names if names != new.names else None
        for was, now in _renames(db, before, after):
            if now.path == joined(names):
                return _names(was.path)
    return None


def _copy(db: Transaction, names: Names, removed: Revision) -> _At | None:
    """The file that took over from one that a revision removed."""
    for before, after in _spans_around(db, removed):
        for was, now in _renames(db, before, after):
            if was.path == joined(names):
                return _At(after, _names(now.path))
    return None


def _renames(
    db: Transaction, before: Revision, after: Revision
) -> Iterator[tuple[Version, Version]]:
    if trades_names(db, before, after) and not writes_more_than(db, before, after, MOST_SEARCHED):
        for kind, was, now in net(db, [(before, after)]):
            if kind == "renamed" and was and now:
                yield was, now


def _spans_around(db: Transaction, revision: Revision) -> Iterator[Span]:
    """A revision's step; that with the step after it; and that with the step before it."""

    def span_of(revision: Revision) -> Span:
        step, start = steps.containing(db, revision), kept_before(db, revision)
        if step.revision_before is not None:
            start = step.revision_before
        return revision if start is None else start, step.revision

    if (kept := kept_after(db, Revision(revision - 1))) is None:
        return
    before, after = span_of(kept)
    yield before, after
    if (later := kept_after(db, after)) is not None:
        yield before, span_of(later)[1]
    if (earlier := span_of(before)[0]) < before:
        yield earlier, after


def _names(path: bytes) -> Names:
    return tuple(path.split(b"/")[1:])


def _node(db: Transaction, at: _At) -> Node | None:
    return _end(_trail(View(db, at.revision), at.names), at.names)


def _trail(view: View, names: Names) -> list[Node]:
    """The root, and the nodes along the path for as far as it exists."""
    trail = [node] if (node := view.node(ROOT)) else []
    for name in names:
        if not (node := view.node(view.child(trail[-1].id, name))):
            break
        trail.append(node)
    return trail


def _end(trail: list[Node], names: Names) -> Node | None:
    return trail[-1] if len(trail) > len(names) else None


def _follow(here: View, there: View, names: Names, trail: list[Node]) -> Names:
    """What a path is called in another revision. It moves with its deepest node that is in both."""
    for depth in range(len(trail) - 1, 0, -1):
        node, place = trail[depth], (trail[depth - 1].id, names[depth - 1])
        places = there.places(node.id)
        if node.kind is not Kind.DIRECTORY and place not in places:
            # A new hard link is no rename, and whatever takes a file's name stands in for it.
            others = set(places) - set(here.places(node.id))
            places = [] if there.child(*place) else sorted(others)
        if places:
            return (
                *_names(Paths(there).of(place if place in places else places[0])),
                *names[depth:],
            )
    return names


def _holds_change(db: Transaction, before: Revision, after: Revision, names: Names) -> bool:
    top = joined(names)
    return any(
        version and is_within(version.path, top)
        for _, *versions in deltas(db, before, after)
        for version in versions
    )
