"""The hunks of a unified diff."""

import io
from collections.abc import Callable, Iterator
from itertools import chain, repeat
from typing import NamedTuple

from .line_diff import Hunk, hunks

CONTEXT_LINES = 3

_NO_NEWLINE = "\\ No newline at end of file"


class _Block(NamedTuple):
    """Rows with one mark, and the lines that stand in their place on the other side."""

    mark: str
    lines: list[str]
    others: list[str]


def hunk_text(before: str, after: str) -> Iterator[str]:
    """The diff in pieces, each of which is whole rows with their line feeds."""
    for mark, lines, _ in _blocks(before, after, (0, 0)):
        if lines:
            ending = "" if lines[-1].endswith("\n") else f"\n{_NO_NEWLINE}\n"
            yield mark + mark.join(lines) + ending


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
    for mark, lines, others in _blocks(before, after, offsets):
        for line, counterpart in zip(lines, chain(others, repeat("")), strict=False):
            yield mark + show(line.removesuffix("\n"), counterpart)
            if not line.endswith("\n"):
                yield _NO_NEWLINE


def _blocks(before: str, after: str, offsets: tuple[int, int]) -> Iterator[_Block]:
    old, new = _lines(before, after)
    for group in _groups(hunks(old, new)):
        first, last = group[0], group[-1]
        above, below = min(first.start, CONTEXT_LINES), min(len(old) - last.end, CONTEXT_LINES)
        old_range = _range(offsets[0], first.start - above, last.end + below)
        new_range = _range(offsets[1], first.new_start - above, last.new_end + below)
        yield _Block("", [f"@@ -{old_range} +{new_range} @@\n"], [])
        done = first.start - above
        for start, end, new_start, new_end in group:
            removed, added = old[start:end], new[new_start:new_end]
            yield _Block(" ", old[done:start], [])
            yield _Block("-", removed, added)
            yield _Block("+", added, removed)
            done = end
        yield _Block(" ", old[done : done + below], [])


def _lines(*texts: str) -> list[list[str]]:
    """Only a line feed ends a line. Equal lines become one object, as there can be millions."""
    seen: dict[str, str] = {}
    return [[seen.setdefault(it, it) for it in io.StringIO(text, newline="\n")] for text in texts]


def _groups(found: list[Hunk]) -> list[list[Hunk]]:
    """Hunks are shown as one if their context would touch."""
    groups: list[list[Hunk]] = []
    for hunk in found:
        if not groups or hunk.start - groups[-1][-1].end > 2 * CONTEXT_LINES:
            groups.append([])
        groups[-1].append(hunk)
    return groups


def _range(offset: int, start: int, end: int) -> str:
    """Lines count from 1, and an empty range is numbered by the line before it."""
    return f"{offset + start + (end > start)},{end - start}"
