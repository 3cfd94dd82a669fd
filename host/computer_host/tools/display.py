"""How paths, sizes and long lists are shown to a model."""

import contextlib
import operator
import re
from collections.abc import AsyncGenerator, Mapping

LONGEST_LINE = 500

_LONGEST_BLOCK = 8  # In lines.
_FEWEST_REPEATS, _FEWEST_SAVED = 9, 200  # Fewer are easier to read than to have counted.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f\udc80-\udcff]")


def shown(path: str) -> str:
    """A path on one line, with control characters and bytes that are not UTF-8 as \\xNN."""
    return _UNPRINTABLE.sub(lambda match: f"\\x{ord(match[0]) & 0xFF:02x}", path)


def relative(path: str) -> str:
    return shown(path.removeprefix("/workspace/"))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def shares(sizes: Mapping[str, int], room: int) -> dict[str, int]:
    """Divide room evenly, except that what needs less than its share leaves the rest to others."""
    given: dict[str, int] = {}
    for name in sorted(sizes, key=sizes.__getitem__):
        given[name] = min(sizes[name], room // (len(sizes) - len(given)))
        room -= given[name]
    return given


def without_repeats(text: str) -> str:
    """A line or a few lines that come many times in a row are given once, with a count."""
    *lines, unfinished = text.split("\n")
    for size in range(1, _LONGEST_BLOCK + 1):
        same_as_later = bytes(map(operator.eq, lines, lines[size:]))
        kept, done = [], 0
        for run in re.finditer(b"\1{%d,}" % (size * _FEWEST_REPEATS), same_as_later):
            start = max(run.start(), done)
            block, repeats = lines[start : start + size], (run.end() - start) // size
            if repeats * (sum(map(len, block)) + size) >= _FEWEST_SAVED:
                subject = "line above is" if size == 1 else f"{size} lines above are"
                kept += lines[done : start + size]
                kept.append(f"[The {subject} repeated {repeats:,} more times.]")
                done = start + size * (repeats + 1)
        lines = kept + lines[done:]
    return "\n".join([*lines, unfinished])


def excerpt(line: str, place: int) -> str:
    """A line, or the part around `place` if it is long."""
    if len(line) <= LONGEST_LINE:
        return line
    start = max(place - LONGEST_LINE // 4, 0)
    end = start + LONGEST_LINE
    return f"{'[...] ' if start else ''}{line[start:end]}{' [...]' if end < len(line) else ''}"


async def page_of(rows: AsyncGenerator[str, None], offset: int, limit: int, max_chars: int) -> str:
    """Up to `limit` rows after the first `offset`, and how to get the rest. Empty if none."""
    taken: list[str] = []
    seen = size = 0
    async with contextlib.aclosing(rows):
        async for row in rows:
            seen += 1
            if seen <= offset:
                continue
            size += len(row) + 1
            if taken and (len(taken) == limit or size > max_chars):
                taken.append(f"[There are more. Continue with offset={offset + len(taken)}.]")
                break
            taken.append(row)
    if seen and not taken:
        return f"[Nothing at offset={offset}: the list has {count(seen, 'line')}.]"
    return "\n".join(taken)
