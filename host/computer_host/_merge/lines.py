"""Finds the lines that differ between two versions of a file, in close to linear time.

Lines that occur once in each version are matched first, as in patience diff, and that splits the
file into small regions. Myers's algorithm then compares the regions that have no such line. Both
draw on one budget. A region that is left when it runs out counts as replaced whole, which is a
correct diff, though not the smallest.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

Lines: TypeAlias = Sequence[bytes]
_Match: TypeAlias = tuple[int, int]  # A line's index in the old version, and in the new.

_BUDGET = 1_000_000
_BUDGET_PER_LINE = 8


class Hunk(NamedTuple):
    """The old lines from `start` to `end` became the new ones from `new_start` to `new_end`."""

    start: int
    end: int
    new_start: int
    new_end: int


def hunks(old: Lines, new: Lines) -> list[Hunk]:
    """In order, with at least one unchanged line between any two."""
    found: list[Hunk] = []
    budget = _BUDGET + _BUDGET_PER_LINE * (len(old) + len(new))
    todo = [Hunk(0, len(old), 0, len(new))]
    while todo:
        start, end, new_start, new_end = region = _trim(old, new, todo.pop())
        matches: list[_Match] = []
        if start < end and new_start < new_end and budget > 0:
            left, right = old[start:end], new[new_start:new_end]
            budget -= len(left) + len(right)
            if not (matches := _match_unique(left, right)) and not set(left).isdisjoint(right):
                matches, budget = _match_shortest(left, right, budget)
        if not matches:
            if start < end or new_start < new_end:
                found.append(region)
            continue
        for i, j in reversed(matches):
            if start + i + 1 < end or new_start + j + 1 < new_end:
                todo.append(Hunk(start + i + 1, end, new_start + j + 1, new_end))
            end, new_end = start + i, new_start + j
        todo.append(Hunk(start, end, new_start, new_end))
    return _slide_down(old, new, found)


def _trim(old: Lines, new: Lines, region: Hunk) -> Hunk:
    start, end, new_start, new_end = region
    while start < end and new_start < new_end and old[start] == new[new_start]:
        start, new_start = start + 1, new_start + 1
    while start < end and new_start < new_end and old[end - 1] == new[new_end - 1]:
        end, new_end = end - 1, new_end - 1
    return Hunk(start, end, new_start, new_end)


def _match_unique(old: Lines, new: Lines) -> list[_Match]:
    """The longest run, in order on both sides, of lines that each side has exactly once."""
    in_old, in_new = Counter(old), Counter(new)
    positions = {line: j for j, line in enumerate(new) if in_new[line] == 1 == in_old[line]}
    candidates = [(i, positions[line]) for i, line in enumerate(old) if line in positions]
    ends: list[int] = []  # For each length of run, the lowest position in `new` that ends one.
    lengths = []
    for _, j in candidates:
        length = bisect_left(ends, j)
        ends[length : length + 1] = [j]
        lengths.append(length)
    run: list[_Match] = []
    for match, length in zip(reversed(candidates), reversed(lengths), strict=True):
        if length == len(ends) - 1 - len(run):
            run.append(match)
    return run[::-1]


def _match_shortest(old: Lines, new: Lines, budget: int) -> tuple[list[_Match], int]:
    """The lines that a shortest edit keeps, or none if the budget runs out; and what is left."""
    # rounds[d][k] is how far into `old` d edits can reach on the diagonal k = i - j.
    rounds: list[dict[int, int]] = []
    reach = {1: 0}
    while budget > 0:
        previous, reach = reach, {}
        for k in range(-len(rounds), len(rounds) + 1, 2):
            i = first = _step(previous, k)[1]
            while i < len(old) and i - k < len(new) and old[i] == new[i - k]:
                i += 1
            reach[k] = i
            budget -= 1 + i - first
            if i >= len(old) and i - k >= len(new):
                matches: list[_Match] = []
                for earlier in reversed([{1: 0}, *rounds]):
                    origin, first = _step(earlier, k)
                    matches += [(each, each - k) for each in reversed(range(first, i))]
                    k, i = origin, earlier[origin]
                return matches[::-1], budget
        rounds.append(reach)
    return [], budget


def _step(reach: dict[int, int], k: int) -> tuple[int, int]:
    """The diagonal from which one more edit gets furthest along `k`, and where it lands."""
    if reach.get(k - 1, -1) < reach.get(k + 1, -1):
        return k + 1, reach[k + 1]
    return k - 1, reach[k - 1] + 1


def _slide_down(old: Lines, new: Lines, found: list[Hunk]) -> list[Hunk]:
    """Move each insertion or deletion as far down as it means the same.

    Among repeated lines, one edit can be described at several positions. If two sides made the
    same edit and it were described differently for each, a merge would apply it twice.
    """
    slid: list[Hunk] = []
    for index, hunk in enumerate(found):
        if slid and slid[-1].end == hunk.start:
            above = slid.pop()
            hunk = _trim(old, new, Hunk(above.start, hunk.end, above.new_start, hunk.new_end))
        start, end, new_start, new_end = hunk
        limit = found[index + 1].start if index + 1 < len(found) else len(old)
        while end < limit and (
            (start == end and new[new_start] == new[new_end])
            or (new_start == new_end and old[start] == old[end])
        ):
            start, end, new_start, new_end = start + 1, end + 1, new_start + 1, new_end + 1
        if start < end or new_start < new_end:
            slid.append(Hunk(start, end, new_start, new_end))
    return slid
