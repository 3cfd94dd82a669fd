"""The one line diff: for patches, tools, merges and the console.

A diff is smallest when it keeps the longest common subsequence of lines. Lines that both ends
share are kept at once, and lines that only one side has are set aside. For the rest:

1. Myers's algorithm is exact, and quick while there are few edits, however long the file is.
2. If there are too many, the classic table is filled in, a row at a time as the bits of one
   integer. That is exact too, however many edits there are, while the table is not too large.
3. Past that, the table is filled in one window after another, which gives a diff that is nearly
   the smallest. Windows cannot see far, so anchors are tried too: passages that each side has once.

Every stage has a limit that is in proportion to the file. What none of them has matched counts as
replaced, so the diff is always right. Last, each run of changed lines is slid to where git puts it.
"""

import re
from array import array
from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from itertools import compress, count, islice
from operator import ne
from typing import NamedTuple, TypeAlias

Lines: TypeAlias = Sequence[Hashable]
# A byte for each old line and each new one, which is 1 if the line is kept.
_Kept: TypeAlias = tuple[bytearray, bytearray]
_Match: TypeAlias = tuple[int, int]  # A line's index in the old version, and in the new.

_STEPS_PER_LINE = 10  # For Myers's algorithm, which takes d * d / 2 steps to find d edits.
_MOST_STEPS = 2_000_000
_LARGEST_TABLE = 1 << 28  # The bits that are held at once.
_MOST_PARTS = 32  # Of a larger table, which is filled in twice.
_WINDOW = 8192
_PASSAGES = (1, 32)  # Lengths of anchors. Among a few repeated lines, only a long one is unique.
_MOST_LINES = 1_000_000  # On both sides together, for stages 2 and 3.
_CHANGED = re.compile(rb"\0+")


class Hunk(NamedTuple):
    """The old lines from `start` to `end` became the new ones from `new_start` to `new_end`."""

    start: int
    end: int
    new_start: int
    new_end: int


def hunks(old: Lines, new: Lines) -> list[Hunk]:
    """In order, with at least one unchanged line between any two."""
    kept_old, kept_new = _kept(old, new)
    removed, added = _runs(kept_old), _runs(kept_new)
    removed = _slide(old, removed, added)
    added = _slide(new, added, removed)
    found = []
    gone = come = 0
    for above in sorted(removed.keys() | added.keys()):
        start, new_start = above + gone, above + come
        gone, come = gone + removed.get(above, 0), come + added.get(above, 0)
        found.append(Hunk(start, above + gone, new_start, above + come))
    return found


def _kept(old: Lines, new: Lines) -> _Kept:
    head = _shared(old, new, 0, 0)
    most = min(len(old), len(new)) - head
    tail = min(most, next(compress(count(), map(ne, reversed(old), reversed(new))), most))

    def middle(lines: Lines) -> Iterator[Hashable]:
        return islice(lines, head, len(lines) - tail)

    in_both = set(middle(old)).intersection(middle(new))
    wanted = [bytearray(map(in_both.__contains__, middle(side))) for side in (old, new)]
    old, new = list(compress(middle(old), wanted[0])), list(compress(middle(new), wanted[1]))
    for flags, kept in zip(wanted, _by_myers(old, new) or _by_table(old, new), strict=True):
        answers = iter(kept)
        flags[:] = b"\1" * head + bytes(each and next(answers) for each in flags) + b"\1" * tail
    return wanted[0], wanted[1]


def _shared(old: Lines, new: Lines, i: int, j: int) -> int:
    """How many lines are equal from these two on. Slices compare far quicker than a loop does."""
    most = min(len(old) - i, len(new) - j)
    equal, stride = 0, 1
    while stride and equal < most:
        end = min(equal + stride, most)
        if old[i + equal : i + end] == new[j + equal : j + end]:
            equal, stride = end, min(2 * stride, 1024)
        else:
            most, stride = end - 1, (end - equal) // 2
    return equal


def _by_myers(old: Lines, new: Lines) -> _Kept | None:
    """What a shortest edit keeps, or None if finding it would take too many steps."""
    size, new_size = len(old), len(new)
    budget = min(_STEPS_PER_LINE * (size + new_size + 1000), _MOST_STEPS) + size // 8
    if (size - new_size) ** 2 > 2 * budget:  # There are at least that many edits.
        return None
    # rounds[d][n] is how far into `old` d edits can reach if n of them are removals.
    rounds: list[array[int]] = []
    previous = [0]
    while budget > 0:
        edits, reach = len(rounds), []
        for n, (left, i) in enumerate(zip([-1, *previous], [*previous, -1], strict=True)):
            if n > edits:
                break
            if left >= i:
                i = left + 1
            j = i + edits - 2 * n
            if i < size and j < new_size and old[i] == new[j]:
                run = _shared(old, new, i, j)
                i, j, budget = i + run, j + run, budget - 2 - run // 32
            reach.append(i)
            if i >= size and j >= new_size:
                return _trace_back(rounds, n, size, new_size)
        rounds.append(array("i", reach))
        previous, budget = reach, budget - len(reach)
    return None


def _trace_back(rounds: "list[array[int]]", n: int, size: int, new_size: int) -> _Kept:
    kept = bytearray(b"\1" * size), bytearray(b"\1" * new_size)
    for edits in reversed(range(len(rounds))):
        reach = rounds[edits]
        if n > edits or (n and reach[n - 1] >= reach[n]):
            n -= 1
            kept[0][reach[n]] = 0
        else:
            kept[1][reach[n] + edits - 2 * n] = 0
    return kept


def _by_table(old: Lines, new: Lines) -> _Kept:
    def flags(matches: Iterator[_Match]) -> _Kept:
        kept = bytearray(len(old)), bytearray(len(new))
        for i, j in matches:
            kept[0][i] = kept[1][j] = 1
        return kept

    if len(old) + len(new) > _MOST_LINES:
        return flags(iter(()))
    width = min(len(old), len(new))
    # Each distinct line takes a row's worth of memory too, so this suits repetitive files.
    if max(len(old) * len(new) // _MOST_PARTS, len(set(old)) * width) <= _LARGEST_TABLE:
        return flags(iter(_longest(old, new)))
    best = flags(_in_windows(old, new, 0, len(old), 0, len(new)))
    for length in _PASSAGES:
        anchors = _anchors(old, new, length)
        if anchors and not all(best[0][i] and best[1][j] for i, j in anchors):
            best = max(best, flags(_between(old, new, anchors)), key=lambda it: it[0].count(1))
    return best


def _between(old: Lines, new: Lines, anchors: list[_Match]) -> Iterator[_Match]:
    i = j = 0
    for end, new_end in anchors:
        if i < end and j < new_end:
            yield from _in_windows(old, new, i, end, j, new_end)
        yield end, new_end
        i, j = end + 1, new_end + 1
    yield from _in_windows(old, new, i, len(old), j, len(new))


def _in_windows(old: Lines, new: Lines, i: int, end: int, j: int, new_end: int) -> Iterator[_Match]:
    """A window's path must end in its corner, so only the first half of that path is trusted."""
    while (end - i) * (new_end - j) > _LARGEST_TABLE:
        ahead = _longest(old[i : min(i + _WINDOW, end)], new[j : min(j + _WINDOW, new_end)])
        x = y = _WINDOW // 2
        for x, y in ahead:
            if x + y >= _WINDOW:
                break
            yield i + x, j + y
        else:
            x, y = x + 1, y + 1
            if (short := _WINDOW - x - y) > 0:
                x, y = x + short // 2, y + short // 2
        i, j = min(i + x, end), min(j + y, new_end)
    yield from ((i + x, j + y) for x, y in _longest(old[i:end], new[j:new_end]))


def _longest(old: Lines, new: Lines) -> list[_Match]:
    """A longest common subsequence, by the bit-parallel method of Allison and Dix, and Hyyrö."""
    if len(new) > len(old):  # Setting a bit copies its integer, so those must be the shorter.
        return [(i, j) for j, i in _longest(new, old)]
    places: dict[Hashable, int] = {}
    for j, line in enumerate(new):
        places[line] = places.get(line, 0) | 1 << j
    full = (1 << len(new)) - 1

    def filled(row: int, lines: Lines) -> list[int]:
        """Bit j of a row is 1 if new[j] adds nothing to the common subsequence so far."""
        rows = [row]
        for line in lines:
            if matched := row & places.get(line, 0):
                row = (row + matched | row ^ matched) & full
            rows.append(row)
        return rows

    # Only the first row of each part is kept. The way back fills the others in again.
    height = max(_LARGEST_TABLE // max(len(new), 1), 1)
    parts = [(0, full)]
    for top in range(height, len(old), height):
        parts.append((top, filled(parts[-1][1], old[top - height : top])[-1]))
    matches = []
    j = len(new)
    for top, row in reversed(parts):
        rows = filled(row, old[top : top + height])
        while len(rows) > 1 and j:
            if rows[-1] >> j - 1 & 1:
                j -= 1
                continue
            rows.pop()
            if rows[-1] >> j - 1 & 1:
                j -= 1
                matches.append((top + len(rows) - 1, j))
    return matches[::-1]


def _anchors(old: Lines, new: Lines, length: int) -> list[_Match]:
    """Where passages start that each side has once: the longest run that is in order on both."""

    def passages(lines: Lines) -> list[int]:
        return list(map(hash, zip(*(lines[n:] for n in range(length)), strict=False)))

    before, after = passages(old), passages(new)
    in_old, in_new = Counter(before), Counter(after)
    places = {each: j for j, each in enumerate(after) if in_new[each] == 1 == in_old[each]}
    candidates = [
        (i, j) for i, j in enumerate(map(places.get, before)) if j is not None and old[i] == new[j]
    ]
    ends: list[int] = []  # For each length of run, the lowest place in `new` that ends one.
    lengths = []
    for _, j in candidates:
        lengths.append(rank := bisect_left(ends, j))
        ends[rank : rank + 1] = [j]
    run: list[_Match] = []
    for match, rank in zip(reversed(candidates), reversed(lengths), strict=True):
        if rank == len(ends) - 1 - len(run):
            run.append(match)
    return run[::-1]


def _runs(kept: bytearray) -> dict[int, int]:
    """The length of each run of changed lines, by the number of kept lines above it."""
    runs, changed = {}, 0
    for found in _CHANGED.finditer(kept):
        runs[found.start() - changed] = length = found.end() - found.start()
        changed += length
    return runs


def _slide(lines: Lines, runs: dict[int, int], others: dict[int, int]) -> dict[int, int]:
    """Join the runs that can be joined, and put each beside a run of `others`, or else lowest.

    Among repeated lines, one edit can be described at several places. If two sides made the same
    edit and it were described differently for each, a merge would apply it twice.
    """
    todo = dict(reversed(runs.items()))
    slid: dict[int, int] = {}
    changed = 0  # The lines in `slid`.
    while todo:
        above, length = todo.popitem()
        before, beside = 0, None
        while length != before:
            before = length
            while above and lines[above + changed - 1] == lines[above + changed + length - 1]:
                above -= 1
                joined = slid.pop(above, 0)
                length, changed = length + joined, changed - joined
            beside = above if above in others else None
            while (end := above + changed + length) < len(lines):
                if lines[end - length] != lines[end]:
                    break
                above += 1
                length += todo.pop(above, 0)
                if above in others:
                    beside = above
        slid[above if beside is None else beside] = length
        changed += length
    return slid
