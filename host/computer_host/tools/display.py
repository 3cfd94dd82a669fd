"""How paths, sizes and long lists are shown to a model."""

import contextlib
import re
from collections.abc import AsyncGenerator, Mapping

LONGEST_LINE = 500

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
