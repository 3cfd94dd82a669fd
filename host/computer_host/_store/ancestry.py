"""Records what each branch has merged and taken back, and says what a merge's base is made of.

The base is git's: the best common ancestors in the graph, merged if there are several.

An undone merge stays in the graph, as it does after `git revert`, so the undo reaches other
branches as any change does. But git would never bring that work again. So a point also lists the
merges that it has `Undone`. When it meets a side that has the work in its own right, the work is
reverted in the base too. It then looks new on that side, and the merge keeps it.
"""

import json
from typing import NamedTuple

from computer_protocol.tree import Revision

from .graph import Graph, Held, Link, Point, Tips, holds, shared
from .transaction import Transaction


class Undone(NamedTuple):
    """`merge` brought the work from `base` to `source`, and `undo` took it back."""

    undo: Point
    merge: Point
    source: Point
    base: Tips


class Side(NamedTuple):
    """One point, or the merge of several."""

    tips: Tips
    undone: frozenset[Undone]


class Meeting(NamedTuple):
    """The base for two sides is the tree of `common`, with each of `reverts` applied in turn.

    A revert is the change from one tree to another. `undone` is what the merged tree has undone.
    """

    common: Tips
    reverts: list[tuple[Tips, Tips]]
    undone: frozenset[Undone]


def side(graph: Graph, point: Point) -> Side:
    row = graph.db.execute(
        "SELECT undone FROM ancestry INDEXED BY ancestry_undone WHERE branch = ?"
        " AND undone NOT NULL AND (revision, turn) <= (?, ?)"
        " ORDER BY revision DESC, turn DESC LIMIT 1",
        point,
    ).fetchone()
    # Where its trees are gone with a deleted branch, an undo is a change like any other.
    undone = (each for each in _decode(row[0] if row else "[]") if _can_return(graph, each))
    return Side((point,), frozenset(undone))


def meet(graph: Graph, ours: Side, theirs: Side) -> Meeting:
    held = graph.held(ours.tips), graph.held(theirs.tips)
    undone: set[Undone] = set()
    returning: list[tuple[Point, Held, Held]] = []
    for mine, other, other_holds in (ours, theirs, held[1]), (theirs, ours, held[0]):
        twins = {each[:2]: each for each in other.undone}
        for each in mine.undone:
            if holds(other_holds, each.undo):
                if twin := twins.get(each[:2]):  # If not, the other side has brought it again.
                    undone.add(each._replace(base=graph.tips(graph.held(each.base + twin.base))))
            elif work := _own_share(graph, each, other, other_holds):
                returning.append((each.undo, *work))
                if not holds(work[0], each.source):
                    base = graph.held([*each.base, *work[0].values()])
                    undone.add(each._replace(base=graph.tips(base)))
            else:
                undone.add(each)
    # In the order of the undos. Of the merges that one restore took back, the latest is first.
    returning.sort(key=lambda it: (it[0][1:], -sum(1 + sum(at[1:]) for at in it[1].values())))
    reverts = [(graph.tips(work), graph.tips(without)) for _, work, without in returning]
    common = graph.tips(shared(*held))
    if len(common) == 1:  # What it had undone, and both have brought again, is not new on either.
        still = {each.merge for each in ours.undone | theirs.undone}
        redone = sorted(each for each in side(graph, *common).undone if each.merge not in still)
        reverts += [(each.base, (each.source,)) for each in reversed(redone)]
    while reverts and reverts[0][0] == common:
        common = reverts.pop(0)[1]
    return Meeting(common, reverts, frozenset(undone))


def merged_until(graph: Graph, point: Point) -> dict[int, Revision]:
    """For each branch, the revision up to which this point has all of its work."""
    found = {each.branch: each.revision for each in graph.held([point]).values()}
    for each in side(graph, point).undone:
        base = graph.held(each.base)
        for branch, latest in graph.held([each.source]).items():
            if not holds(base, latest):
                until = base[branch].revision if branch in base else Revision(-1)
                found[branch] = min(found[branch], until)
    return found


def note_branch(db: Transaction, parent: int, base: Revision) -> None:
    graph = Graph(db)
    start = graph.point(db.qualify(parent, base))
    record(db, Point(db.branch, base), start, side(graph, start).undone or None)


def note_merge(
    db: Transaction, revision: Revision, theirs: Point, undone: frozenset[Undone]
) -> None:
    """The newest revision has been given all that `theirs` has."""
    graph = Graph(db)
    ours = graph.point(revision)
    held, changed = graph.held([ours]), undone != side(graph, ours).undone
    # Turns alone are no news, or two idle branches would add them for ever by merging each other.
    is_new = any(not holds(held, each._replace(turn=0)) for each in graph.held([theirs]).values())
    if is_new or changed:
        record(db, _next_point(graph, ours), theirs, undone if changed else None)


def note_restore(db: Transaction, revision: Revision, target: Revision) -> None:
    """The newest revision has the tree of `target`, and so has taken back all other merges."""
    graph = Graph(db)
    ours, theirs = graph.point(revision), graph.point(target)
    point, wanted, now = _next_point(graph, ours), graph.held([theirs]), side(graph, ours).undone
    held = graph.held([ours])
    undone = {
        each._replace(undo=point) if each not in now and holds(held, each.undo) else each
        for each in side(graph, theirs).undone
    }
    for link in graph.links(ours, Point(db.branch, db.first_revision)):
        if not holds(wanted, link.point) and not holds(wanted, link.source):
            undone |= take_back(graph, link, point, keeping=theirs)
    if undone != now or not holds(held, theirs):
        record(db, point, None if holds(held, theirs) else theirs, frozenset(undone))


def note_undo(db: Transaction, revision: Revision, start: Revision, end: Revision) -> None:
    """The newest revision has taken back the changes from `start` to `end`, merges included."""
    query = "SELECT kind FROM revisions WHERE branch = @branch AND revision = ?"
    if db.execute(query, (end,)).fetchone()[0] not in ("merge", "undo", "restore"):
        return  # A merge that changed nothing may have come after the step, and is no part of it.
    graph = Graph(db)
    first, last, ours = map(graph.point, (start, end, revision))
    before, after, now = (side(graph, each).undone for each in (first, last, ours))
    point = _next_point(graph, ours)
    undone = now - (after - before) | {each._replace(undo=point) for each in before - after}
    for link in graph.links(last, first):
        undone |= take_back(graph, link, point)
    if undone != now:
        record(db, point, None, undone)


def take_back(graph: Graph, link: Link, undo: Point, keeping: Point | None = None) -> set[Undone]:
    """The entry for an undone merge, if it brought anything that can be brought again."""
    if not graph.is_kept(link.source):
        return set()
    just_before = link.point._replace(turn=link.point.turn - 1)
    before = graph.held([just_before, keeping] if keeping else [just_before])
    if holds(before, link.source):
        return set()
    base = graph.tips(shared(before, graph.held([link.source])))
    return {Undone(undo, link.point, link.source, base)}


def record(
    db: Transaction, point: Point, source: Point | None, undone: frozenset[Undone] | None
) -> None:
    """`undone` holds from this point on. None leaves it as it was."""
    listed = None if undone is None else json.dumps(sorted(undone))
    query = "INSERT INTO ancestry VALUES (?, ?, ?, ?, ?, ?, ?)"
    db.execute(query, (*point, *(source or (None, None, None)), listed))


def kept_to_redo(db: Transaction) -> set[Revision]:
    """This branch's revisions that a merge needs in order to be made again, once it is undone."""
    graph, points = Graph(db), set[Point]()
    rows = db.execute(
        "SELECT undone FROM (SELECT branch, revision, undone, lead(revision) OVER"
        " (PARTITION BY branch ORDER BY revision, turn) next FROM ancestry"
        " INDEXED BY ancestry_undone WHERE undone NOT NULL) a WHERE undone != '[]' AND"
        " (SELECT min(revision) FROM revisions WHERE branch = a.branch AND revision >= a.revision)"
        " <= coalesce(next, 1e18)"
    )
    query = "SELECT 1 FROM branches WHERE id = ? AND coalesce(name, deleted_name) NOT NULL"
    for each in {each for (listed,) in rows.fetchall() for each in _decode(listed)}:
        if graph.is_kept(each.source):
            points.update(each.base)
            if db.execute(query, (each.source.branch,)).fetchone():
                points.add(each.source)
    revisions = {each.revision for each in points if each.branch == db.branch}
    if db.execute(query, (db.branch,)).fetchone():
        rows = db.execute(  # The merges that can still be undone.
            "SELECT source_revision FROM ancestry a WHERE source = @branch AND 2 = ("
            " SELECT count(*) FROM revisions"
            " WHERE branch = a.branch AND revision IN (a.revision - 1, a.revision))"
        )
        revisions.update(revision for (revision,) in rows)
    return revisions


def forget(db: Transaction) -> None:
    """Take a branch that has no trees left out of the graph, unless it joins two others."""
    (neighbours,) = db.execute(
        "SELECT count(*) FROM (SELECT source FROM ancestry WHERE branch = @branch"
        " AND source NOT NULL UNION SELECT branch FROM ancestry WHERE source = @branch)"
    ).fetchone()
    if neighbours <= 1:
        db.execute("DELETE FROM ancestry WHERE branch = @branch")
        db.execute("DELETE FROM ancestry WHERE source = @branch AND undone IS NULL AND turn = 0")
        db.execute("UPDATE ancestry SET source = NULL WHERE source = @branch")


def _own_share(graph: Graph, undone: Undone, other: Side, held: Held) -> tuple[Held, Held] | None:
    """What the other side has of undone work in its own right: with it, and without it."""
    if holds(held, undone.merge):
        # It may have the work from that merge alone, unless it stems from the branch that did it.
        stems = (_stem(graph, each, undone.source.branch) for each in other.tips)
        if not (points := [min(each, held[each.branch]) for each in stems if each]):
            return None
        held = graph.held(points)
    work = shared(graph.held([undone.source]), held)
    without = shared(work, graph.held(undone.base))
    new = [each for each in work.values() if not holds(without, each)]
    for each in other.undone:  # It may have taken the same work back.
        source, base = graph.held([each.source]), graph.held(each.base)
        if any(holds(source, point) and not holds(base, point) for point in new):
            return None
    return (work, without) if new else None


def _stem(graph: Graph, point: Point, branch: int) -> Point | None:
    """The point itself, or where the line of branches that leads to it leaves `branch`."""
    while point.branch > branch:
        point = graph.links(point)[0].source
    return point if point.branch == branch else None


def _can_return(graph: Graph, undone: Undone) -> bool:
    return all(map(graph.is_kept, (undone.source, *undone.base)))


def _next_point(graph: Graph, latest: Point) -> Point:
    """A point can be amended until something refers to it."""
    (is_taken,) = graph.db.execute(
        "SELECT EXISTS (SELECT 1 FROM ancestry WHERE (branch, revision) = (?1, ?2))"
        " OR EXISTS (SELECT 1 FROM ancestry WHERE (source, source_revision) = (?1, ?2))",
        latest[:2],
    ).fetchone()
    return latest._replace(turn=latest.turn + is_taken)


def _decode(listed: str) -> list[Undone]:
    return [
        Undone(Point(*undo), Point(*merge), Point(*source), tuple(Point(*each) for each in base))
        for undo, merge, source, base in json.loads(listed)
    ]
