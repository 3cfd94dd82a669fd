"""The graph of what descends from what, across all branches, as git has for its commits.

Each point on a branch descends from the one before it. A row of `ancestry` gives a point a second
parent: where the branch started, or what it merged. Those rows outlive collection and the deletion
of a branch, so the graph has points whose trees are gone. `is_needed` says which trees must stay.

    main   1 ── 2 ──── 3      main's 3 merged try's 3, so it holds {main: 3, try: 3}
    try    └─── 2 ── 3 ── 4   try's 4 holds {main: 1, try: 4}

Both hold main's 1 and try's 3. The second descends from the first, so it is their next base.
"""

from bisect import bisect_right
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from computer_protocol.tree import Revision

from .schema import LIVE
from .transaction import Transaction


class Point(NamedTuple):
    """A merge that changes no file makes no revision. It takes the next `turn` of the newest."""

    branch: int
    revision: Revision
    turn: int = 0


class Link(NamedTuple):
    point: Point
    source: Point


# Some points with all of their ancestors, written as the latest of those on each branch.
Held: TypeAlias = dict[int, Point]
# The same, written as only those that are no other's ancestor.
Tips: TypeAlias = tuple[Point, ...]


def holds(held: Held, point: Point) -> bool:
    return point.branch in held and held[point.branch] >= point


def shared(one: Held, other: Held) -> Held:
    return {branch: min(one[branch], other[branch]) for branch in one.keys() & other.keys()}


class Graph:
    """It reads a branch's links once, so make a new one after adding any."""

    def __init__(self, db: Transaction) -> None:
        self.db = db
        self._links: dict[int, list[Link]] = {}

    def point(self, revision: Revision) -> Point:
        """The last turn of a revision, which may be another branch's."""
        db, revision = self.db.locate(revision)
        query = "SELECT max(turn) FROM ancestry WHERE branch = @branch AND revision = ?"
        return Point(db.branch, revision, db.execute(query, (revision,)).fetchone()[0] or 0)

    def is_kept(self, point: Point) -> bool:
        query = "SELECT 1 FROM revisions WHERE branch = ? AND revision = ?"
        return bool(self.db.execute(query, point[:2]).fetchone())

    def links(self, until: Point, after: Point | None = None) -> list[Link]:
        """Those of one branch, oldest first."""
        if until.branch not in self._links:
            rows = self.db.execute(
                "SELECT branch, revision, turn, source, source_revision, source_turn FROM ancestry"
                " WHERE branch = ? AND source NOT NULL ORDER BY revision, turn",
                (until.branch,),
            )
            self._links[until.branch] = [Link(Point(*row[:3]), Point(*row[3:])) for row in rows]
        links = self._links[until.branch]
        start = bisect_right(links, after, key=_point_of) if after else 0
        return links[start : bisect_right(links, until, key=_point_of)]

    def held(self, points: Iterable[Point], stop: Point | None = None) -> Held:
        """The search does not go on to the ancestors of `stop`."""
        found = {stop.branch: stop} if stop else {}
        todo = list(points)
        while todo:
            if not holds(found, point := todo.pop()):
                todo += [link.source for link in self.links(point, found.get(point.branch))]
                found[point.branch] = point
        return found

    def tips(self, held: Held) -> Tips:
        merged = {link.source for point in held.values() for link in self.links(point)}
        return tuple(sorted(set(held.values()) - merged))

    def is_needed(self, branch: int, revision: Revision, *, as_the_last: bool = False) -> bool:
        """Whether it can be the base of a merge. `as_the_last` takes the branch to end there.

        It cannot if its kept descendants all hold one of their number, which is the better base.
        All that is yet to be made descends from what is kept, so that stays true.
        """
        query = "SELECT DISTINCT source_turn FROM ancestry WHERE source = ? AND source_revision = ?"
        for (turn,) in self.db.execute(query, (branch, revision)).fetchall():
            point = Point(branch, revision, turn)
            heirs = self._heirs(point, Revision(LIVE if as_the_last else revision + 1))
            if len(heirs) > 1:
                each_holds = [self.held([heir], stop=point) for heir in heirs]
                if not any(all(holds(held, heir) for held in each_holds) for heir in heirs):
                    return True
        return False

    def _heirs(self, start: Point, next_revision: Revision) -> list[Point]:
        """Its nearest kept descendants. On its own branch, those count from `next_revision`."""
        heirs: dict[int, Point] = {}
        seen: dict[int, Point] = {}
        todo = [start]
        while todo:
            point = todo.pop()
            if point.branch in seen and seen[point.branch] <= point:
                continue
            seen[point.branch] = point
            (kept,) = self.db.execute(
                "SELECT min(revision) FROM revisions WHERE branch = ? AND revision >= ?",
                (point.branch, next_revision if point == start else point.revision),
            ).fetchone()
            if kept is not None:
                heirs[point.branch] = max(point, Point(point.branch, kept))
            rows = self.db.execute(
                "SELECT branch, revision, turn FROM ancestry WHERE source = ?1"
                " AND (source_revision, source_turn) >= (?2, ?3) AND source_revision < ?4",
                (*point, LIVE if kept is None else kept),
            )
            todo += [Point(*row) for row in rows]
        return list(heirs.values())


def _point_of(link: Link) -> Point:
    return link.point
