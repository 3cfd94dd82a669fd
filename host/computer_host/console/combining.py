"""A conflict's two versions, merged from their base so that only true overlaps are left to choose.

If the base is not known, or the two began apart, every difference is an overlap.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from .._common.hunks import CONTEXT_LINES, hunk_rows
from .._common.line_diff import hunks
from .._merge.text import regions
from .comparing import Content, comparable

T = TypeVar("T")

_LINE = re.compile(r"[^\n]*\n|[^\n]+")


class _Part(NamedTuple):
    """A run of lines in each version. `settled` is None where the reader must choose."""

    base: Sequence[str]
    current: Sequence[str]
    other: Sequence[str]
    settled: Sequence[str] | None


@dataclass(frozen=True)
class Combination:
    base: Content | None
    current: Content
    other: Content
    parts: list[_Part]

    @property
    def bases(self) -> list[str] | None:
        """What each overlap's lines were before either side changed them."""
        overlaps = (part for part in self.parts if part.settled is None)
        return ["".join(part.base) for part in overlaps] if self.base else None

    def overlaps(self) -> str:
        """A patch with one hunk for each, from the current lines to the other's."""
        return "\n".join(self._rows())

    def incoming(self) -> str:
        """A patch of what the current file gains whatever is chosen."""
        current = "".join(line for part in self.parts for line in part.current)
        return "\n".join(hunk_rows(current, self._text((), ())))

    def result(self, taken: Collection[int], both: Collection[int]) -> bytes:
        """The file, with the other's lines in the overlaps `taken`. They count from 0."""
        count = sum(part.settled is None for part in self.parts)
        if unknown := {*taken, *both}.difference(range(count)):
            raise ValueError(f"There is no hunk {min(unknown)}: the versions overlap in {count}.")
        base, current, other = self.base or self.current, self.current, self.other
        text = self._text(set(taken), set(both))
        if all(len(each.endings) < 2 for each in (base, current, other)):
            endings = changed_one(base.endings, current.endings, other.endings)
            text = text.replace("\n", (endings or other.endings or "\n")[0])
        # ASCII is in every encoding, so it says nothing about the one that its side uses.
        is_open = current.data.isascii() and 0 not in current.data and not other.data.isascii()
        encoding = changed_one(base.encoding, current.encoding, other.encoding)
        if is_open and other.encoding and not other.encoding.bom:
            encoding = other.encoding
        assert encoding
        return encoding.encode(text)

    def _text(self, taken: Collection[int], both: Collection[int]) -> str:
        lines: list[str] = []
        index = 0
        for _, current, other, settled in self.parts:
            if settled is None:
                settled = other if index in taken else current
                if index in both:
                    settled = [*current, *other]
                index += 1
            lines += settled
        # What was one side's last line may now have others after it.
        return "".join([*(line.removesuffix("\n") + "\n" for line in lines[:-1]), *lines[-1:]])

    def _rows(self) -> Iterator[str]:
        nothing = _Part([], [], [], [])
        parts = [nothing, *self.parts, nothing]
        start = other_start = 0
        for previous, (_, current, other, settled), following in zip(
            parts, parts[1:], parts[2:], strict=False
        ):
            if settled is None:  # Unchanged lines lie between any two changed parts.
                above, below = previous.current[-CONTEXT_LINES:], following.current[:CONTEXT_LINES]
                around = len(above) + len(below)
                old = f"{start - len(above) + 1},{around + len(current)}"
                yield f"@@ -{old} +{other_start - len(above) + 1},{around + len(other)} @@"
                for mark, run in (" ", above), ("-", current), ("+", other), (" ", below):
                    for line in run:
                        yield mark + line.removesuffix("\n")
                        if not line.endswith("\n"):
                            yield "\\ No newline at end of file"
            start, other_start = start + len(current), other_start + len(other)


def combine(base: Content | None, current: Content, other: Content) -> Combination | None:
    """None unless both sides are text that can be saved again unharmed."""
    base = base if base and _is_editable(base) else None
    texts = comparable(current, other, base or current)
    if texts is None or not (_is_editable(current) and _is_editable(other)):
        return None
    ours, theirs, old = map(_LINE.findall, texts)
    if base is None:
        return Combination(None, current, other, list(_differences(ours, theirs)))
    parts = [_Part(it.base, it.ours, it.theirs, it.merged) for it in regions(old, ours, theirs)]
    return Combination(base, current, other, parts)


def changed_one(base: T, current: T, other: T) -> T:
    """The side that differs from the base, or the current one if both do."""
    return other if current == base else current


def _is_editable(content: Content) -> bool:
    text, encoding = content.text, content.encoding
    try:
        return text is not None and encoding is not None and encoding.decode(content.data) == text
    except ValueError:
        return False


def _differences(current: list[str], other: list[str]) -> Iterator[_Part]:
    done = 0
    for start, end, other_start, other_end in hunks(current, other):
        same = current[done:start]
        yield _Part(same, same, same, same)
        yield _Part([], current[start:end], other[other_start:other_end], None)
        done = end
    same = current[done:]
    yield _Part(same, same, same, same)
