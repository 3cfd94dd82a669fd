"""The revisions that changed one path, followed back through its renames and its parents'.

For a file, the rows of its own names and versions say which revisions to look at, so the cost is
that of its own history. For a directory, every revision is looked at.
"""

from collections.abc import Iterator
from typing import NamedTuple

from computer_protocol.tree import ROOT, ROOTS, Kind, Node

from . import steps
from .diff import deltas, differs, is_within
from .revisions import is_kept
from .rows import ENTRIES_BY_NODE
from .schema import LIVE
from .steps import Step
from .view import HEAD, Transaction, View, read_head

Names = tuple[bytes, ...]


class _Touch(NamedTuple):
    """A revision that may have changed a path, and the path as it was in the `kept` one before."""

    revision: int
    kept: int | None
    names: Names
    old_names: Names
    node: Node | None
    was: Node | None


def steps_of(
    db: Transaction, path: bytes, before: int, limit: int | None, search: str = ""
) -> list[Step]:
    """The steps that changed what is at `path` now, and ended before a revision, newest first."""
    found: dict[int, Step] = {}
    floor = None
    for revision in _revisions(db, tuple(path.split(b"/")[1:])):
        if floor is not None and revision < floor:
            break
        step = steps.containing(db, revision)
        if step.revision < before and steps.mentions(step.summary, step.requests, search):
            found[step.revision] = step
        if floor is None and limit is not None and len(found) >= limit:
            # A long command may have changed the path earlier, and still have ended later.
            floor = steps.earliest_overlapping(db, min(found, default=HEAD))
    return [found[each] for each in sorted(found, reverse=True)][:limit]


def path_at(db: Transaction, path: bytes, revision: int) -> bytes:
    """What the thing that is at `path` now was called at an earlier revision."""
    names = tuple(path.split(b"/")[1:])
    for touch in _touches(db, names):
        if touch.revision <= revision:
            break
        names = touch.old_names
    return b"".join(b"/" + name for name in names)


def node_at(view: View, path: bytes) -> Node | None:
    names = tuple(path.split(b"/")[1:])
    return _end(_trail(view, names), names)


def _revisions(db: Transaction, names: Names) -> Iterator[int]:
    for revision, kept, now_names, old_names, node, was in _touches(db, names):
        is_directory = node is not None and node.kind is Kind.DIRECTORY
        changed = differs(was, node) or old_names != now_names if was and node else was is not node
        if is_directory and not changed and kept is not None:
            changed = _holds_change(db, kept, revision, now_names)
        # If earlier revisions were collected, one of those may have been what changed it.
        is_certain = kept == revision - 1 or not is_directory
        if changed and is_certain and revision > db.first_revision and is_kept(db, revision):
            yield revision


def _touches(db: Transaction, names: Names) -> Iterator[_Touch]:
    kept: int | None = read_head(db).revision
    while kept:
        view = View(db, kept)
        trail = _trail(view, names)
        node = _end(trail, names)
        is_directory = node is not None and node.kind is Kind.DIRECTORY
        revision = kept if is_directory else _last_touch(view, names, trail)
        query = "SELECT max(revision) FROM revisions WHERE branch = @branch AND revision < ?"
        (kept,) = db.execute(query, (revision,)).fetchone()
        old_names, was = names, None
        if kept is not None:
            old_names = _follow(View(db, kept), view, names, trail)
            was = _end(_trail(View(db, kept), old_names), old_names)
        yield _Touch(revision, kept, names, old_names, node, was)
        names = old_names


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


def _last_touch(view: View, names: Names, trail: list[Node]) -> int:
    """The newest revision, up to the view's, that wrote the file or any name on its path."""
    where = "WHERE branch = @branch AND"
    entry = f"SELECT born FROM {ENTRIES_BY_NODE} AND node = ?2 AND died > ?1 AND +born <= ?1"
    queries: list[tuple[str, tuple[int | bytes, ...]]] = [
        (f"{entry} AND +parent = ?3 AND +name = ?4", (node.id, parent.id, name))
        for parent, node, name in zip(trail, trail[1:], names, strict=False)
    ]
    if _end(trail, names):
        version = f"SELECT born FROM nodes {where} id = ?2 AND died > ?1 ORDER BY died LIMIT 1"
        queries.append((version, (trail[-1].id,)))
    else:
        removal = (
            f"SELECT died FROM entries {where} parent = ?2 AND died <= ?1 AND died < {LIVE}"
            " AND name = ?3 ORDER BY died DESC LIMIT 1"
        )
        queries.append((removal, (trail[-1].id, names[len(trail) - 1])))
    rows = (view.db.execute(query, (view.revision, *rest)).fetchone() for query, rest in queries)
    return max((int(row[0]) for row in rows if row), default=0)


def _follow(old: View, new: View, names: Names, trail: list[Node]) -> Names:
    """What the path was called before: it moves with the deepest node on it that was there."""
    for depth in range(len(trail) - 1, 0, -1):
        node, place = trail[depth], (trail[depth - 1].id, names[depth - 1])
        places = old.places(node.id)
        if node.kind is not Kind.DIRECTORY and place not in places:
            # It was renamed only from a name that it lost, and not if it replaced another file.
            lost = set(places) - set(new.places(node.id))
            places = [] if old.child(*place) else sorted(lost)
        if places:
            (parent, name), above = place if place in places else places[0], []
            while parent not in ROOTS:
                above.append(name)
                parent, name = old.places(parent)[0]
            return (name, *reversed(above), *names[depth:])
    return names


def _holds_change(db: Transaction, before: int, after: int, names: Names) -> bool:
    top = b"".join(b"/" + name for name in names)
    return any(
        version and is_within(version.path, top)
        for _, *versions in deltas(db, before, after)
        for version in versions
    )
