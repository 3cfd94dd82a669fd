"""Turns format 2's table `merges` into the graph of ancestry.

A row there said that from `born` until `died`, a branch held all that `source` had at `revision`.
So where that number rose there was a merge, and where it fell or ended, one was undone.
"""

from collections import defaultdict
from typing import TypeAlias

from computer_protocol.tree import Revision

from . import ancestry
from .graph import Graph, Link, Point, holds
from .schema import LIVE
from .transaction import Transaction

# For each revision at which it changed, the revision of each source that the branch then held.
_Timeline: TypeAlias = dict[Revision, dict[int, Revision]]


def convert(db: Transaction) -> None:
    query = "SELECT id, parent, base FROM branches WHERE name NOT NULL ORDER BY id"
    origins = {branch: origin for branch, *origin in db.execute(query).fetchall()}
    timelines = {branch: _timeline(db.on(branch)) for branch in origins}
    for branch, (parent, base) in origins.items():
        if parent is not None:
            ancestry.record(db, Point(branch, base), Point(parent, base), None)
        _add_merges(db, branch, timelines[branch])
    _link_to_last_turns(db)
    for branch in origins:
        _add_undos(db, branch, timelines[branch])
    db.execute("DROP TABLE merges")


def _timeline(db: Transaction) -> _Timeline:
    query = "SELECT born, died, source, revision FROM merges WHERE branch = @branch"
    rows = db.execute(query).fetchall()
    moments = sorted({each for row in rows for each in row[:2]} - {LIVE})
    return {
        moment: {source: revision for born, died, source, revision in rows if born <= moment < died}
        for moment in moments
    }


def _add_merges(db: Transaction, branch: int, timeline: _Timeline) -> None:
    highest: dict[int, int] = defaultdict(lambda: -1)
    for revision, held in timeline.items():
        gained = [each for each in sorted(held.items()) if each[1] > highest[each[0]]]
        for turn, source in enumerate(gained, 1):
            ancestry.record(db, Point(branch, revision, turn), Point(*source), None)
        highest.update(gained)


def _link_to_last_turns(db: Transaction) -> None:
    """A source revision had made its own merges too, but for one that merged this very point."""
    rows = db.execute(
        "SELECT branch, revision, turn, source, source_revision, (SELECT max(turn) FROM ancestry"
        " WHERE (branch, revision) = (a.source, a.source_revision)) last FROM ancestry a"
        " WHERE last > 0"
    )
    for row in rows.fetchall():
        graph, point, source = Graph(db), Point(*row[:3]), Point(*row[3:])
        while holds(graph.held([source]), point):
            source = source._replace(turn=source.turn - 1)
        query = "UPDATE ancestry SET source_turn = ? WHERE (branch, revision, turn) = (?, ?, ?)"
        db.execute(query, (source.turn, *point))


def _add_undos(db: Transaction, branch: int, timeline: _Timeline) -> None:
    graph = Graph(db)
    start = Point(branch, db.on(branch).first_revision)
    inherited: frozenset[ancestry.Undone] = frozenset()
    for link in graph.links(start):
        if inherited := ancestry.side(graph, link.source).undone:
            _set_undone(db, start, inherited)
    undone: dict[Link, set[ancestry.Undone]] = {}
    for revision, held in timeline.items():
        point = graph.point(db.qualify(branch, revision))
        links = graph.links(point, start)
        lost = [it for it in links if it.source.revision > held.get(it.source.branch, -1)]
        if lost != list(undone):
            undone = {it: undone.get(it) or ancestry.take_back(graph, it, point) for it in lost}
            _set_undone(db, point, inherited.union(*undone.values()))


def _set_undone(db: Transaction, point: Point, undone: frozenset[ancestry.Undone]) -> None:
    query = "DELETE FROM ancestry WHERE (branch, revision, turn) = (?, ?, ?)"
    row = db.execute(f"{query} RETURNING source, source_revision, source_turn", point).fetchall()
    ancestry.record(db, point, Point(*row[0]) if row else None, undone)
