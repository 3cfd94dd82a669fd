"""Ancestry among commits. Each question reads back only as far as two histories differ."""

import heapq
from collections.abc import Iterable

from .objects import Objects

_ONE, _OTHER, _BEHIND_BOTH = 1, 2, 4
_BOTH = _ONE | _OTHER


def is_ancestor(objects: Objects, one: bytes, other: bytes) -> bool:
    """A commit is its own ancestor."""
    return one == other or bool(_paint(objects, one, [other])[one] & _OTHER)


def merge_bases(objects: Objects, one: bytes, other: bytes) -> list[bytes]:
    """The common ancestors that are not behind another."""
    found = [each for each, paint in _paint(objects, one, [other]).items() if paint == _BOTH]
    return [a for a in found if not any(a != b and is_ancestor(objects, a, b) for b in found)]


def only_in(objects: Objects, tip: bytes, others: Iterable[bytes | None]) -> list[bytes]:
    """The commits that `tip` has and no other does, each after its parents."""
    paints = _paint(objects, tip, [each for each in others if each])
    left = {each for each, paint in paints.items() if paint == _ONE}
    ordered, todo = [], [(tip, False)]
    while todo:
        commit, is_ready = todo.pop()
        if is_ready:
            ordered.append(commit)
        elif commit in left:
            left.remove(commit)
            todo += [(commit, True), *((p, False) for p in objects.commit(commit).parents[::-1])]
    return ordered


def _paint(objects: Objects, one: bytes, others: list[bytes]) -> dict[bytes, int]:
    """Mark commits by who reaches them, newest first, until all that are left are common."""
    paints: dict[bytes, int] = {}
    queue: list[tuple[int, bytes]] = []
    oldest = float("inf")  # Of those that only `one` has reached.

    def reach(commit: bytes, paint: int) -> None:
        known = paints.get(commit, 0)
        if paint & ~known and (found := objects.find_commit(commit)):
            paints[commit] = known | paint
            heapq.heappush(queue, (-found.time, commit))

    for commit, paint in (one, _ONE), *((each, _OTHER) for each in others):
        objects.commit(commit)  # A tip must be there, though its ancestors need not.
        reach(commit, paint)
    # Commits of the same second come in any order, so a common one may yet reach those.
    while queue and (
        -queue[0][0] >= oldest or any(not paints[each] & _BEHIND_BOTH for _, each in queue)
    ):
        negated_time, commit = heapq.heappop(queue)
        paint = paints[commit]
        if paint == _ONE:
            oldest = min(oldest, -negated_time)
        for parent in objects.commit(commit).parents:
            reach(parent, paint | _BEHIND_BOTH if paint & _BOTH == _BOTH else paint)
    return paints
