"""The unified diff of an edit. Only the lines near its splices are compared, so it is quick."""

import operator
from collections.abc import Iterator, Sequence
from itertools import takewhile

from ..lowlevel.text import CONTEXT_LINES, hunk_rows
from .display import excerpt
from .patching import Splice, spliced

_MOST_SPLICES = 200


def unified_diff(path: str, text: str, splices: Sequence[Splice], max_chars: int) -> str:
    rows = [f"--- {path}", f"+++ {path}"]
    for row in _rows(text, splices[:_MOST_SPLICES]):
        max_chars -= len(row) + 1
        if max_chars < 0:
            break
        rows.append(row)
    if max_chars < 0 or len(splices) > _MOST_SPLICES:
        rows.append("[The diff is cut short. Every edit was made.]")
    return "\n".join(rows)


def _rows(text: str, splices: Sequence[Splice]) -> Iterator[str]:
    place = line = growth = 0
    for start, end, near in _regions(text, splices):
        line += text.count("\n", place, start)
        place = start
        old, new = text[start:end], spliced(text, near, start, end)
        yield from hunk_rows(old, new, offsets=(line, line + growth), show=_shortened)
        growth += new.count("\n") - old.count("\n")


def _regions(text: str, splices: Sequence[Splice]) -> Iterator[tuple[int, int, list[Splice]]]:
    """Runs of whole lines, each with the splices in it and the context around them."""
    start = end = 0
    near: list[Splice] = []
    for splice in splices:
        first, last = splice.start, splice.end
        for _ in range(CONTEXT_LINES + 1):
            first = text.rfind("\n", 0, max(first, 0))
            last = text.find("\n", last) + 1 or len(text)
        if near and first + 1 > end:
            yield start, end, near
            near = []
        if not near:
            start = first + 1
        end = last
        near.append(splice)
    yield start, end, near


def _shortened(line: str, counterpart: str) -> str:
    """A long line is shown from where it starts to differ from its counterpart."""
    body = line.removesuffix("\r")
    return excerpt(body, sum(takewhile(bool, map(operator.eq, body, counterpart))))
