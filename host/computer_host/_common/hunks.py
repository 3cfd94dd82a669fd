"""The hunks of a unified diff."""

import re
from collections.abc import Callable, Iterator, Sequence
from difflib import Match, SequenceMatcher
from itertools import chain, repeat
from typing import TypeVar

CONTEXT_LINES = 3

# Only a line feed ends a line: splitlines() would also split at a carriage return.
_LINE = re.compile(r"[^\n]*\n|[^\n]+")

_Line = TypeVar("_Line")


def hunk_rows(
    before: str,
    after: str,
    *,
    offsets: tuple[int, int] = (0, 0),
    show: Callable[[str, str], str] = lambda line, counterpart: line,
) -> Iterator[str]:
    """Each row of the diff, without its line feed.

    If the texts are parts of files, `offsets` counts the lines above each. `show` may shorten a
    line, given the one that stands in its place on the other side.
    """

    def rows(mark: str, lines: list[str], others: list[str]) -> Iterator[str]:
        for line, counterpart in zip(lines, chain(others, repeat("")), strict=False):
            yield mark + show(line.removesuffix("\n"), counterpart)
            if not line.endswith("\n"):
                yield "\\ No newline at end of file"

    old, new = _LINE.findall(before), _LINE.findall(after)
    for group in BoundedMatcher(old, new).get_grouped_opcodes(CONTEXT_LINES):
        old_range = _range(offsets[0], group[0][1], group[-1][2])
        yield f"@@ -{old_range} +{_range(offsets[1], group[0][3], group[-1][4])} @@"
        for tag, old_start, old_end, new_start, new_end in group:
            removed, added = old[old_start:old_end], new[new_start:new_end]
            if tag == "equal":
                yield from rows(" ", removed, [])
            else:
                yield from rows("-", removed, added)
                yield from rows("+", added, removed)


class BoundedMatcher(SequenceMatcher[_Line]):
    """difflib can take quadratic time. Past a budget, this reports the rest as replaced.

    The diff is then longer than it need be, and still right.
    """

    def __init__(self, old: Sequence[_Line], new: Sequence[_Line]) -> None:
        super().__init__(None, old, new)
        self._lines_left = 2_000_000 + 4 * len(old)

    def find_longest_match(
        self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None
    ) -> Match:
        self._lines_left -= (ahi or 0) - alo
        if self._lines_left < 0:
            return Match(alo, blo, 0)
        return super().find_longest_match(alo, ahi, blo, bhi)


def _range(offset: int, start: int, end: int) -> str:
    """Lines count from 1, and an empty range is numbered by the line before it."""
    return f"{offset + start + (end > start)},{end - start}"
