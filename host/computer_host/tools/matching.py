"""Finds the text that an edit names, exactly or else forgivingly. Lines end in plain newlines."""

import difflib
import heapq
import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate
from typing import TypeAlias

from .lookalikes import FOLD

Span: TypeAlias = tuple[int, int]

_TRAILING_SPACE = re.compile(r"([ \t](?<![ \t]{2})[ \t]*+)(?=\n|\Z)")  # Each run is tried once.
_WORD = re.compile(r"\w+")
_MOST_LINES_COMPARED = 100_000


class Shortened:
    """A text without what a pattern's one group matches, and the way back to the original."""

    def __init__(self, original: str, dropped: re.Pattern[str]) -> None:
        pieces = dropped.split(original)
        self.text = "".join(pieces[::2])
        self._places = list(accumulate(map(len, pieces[:-1:2])))
        self._totals = list(accumulate(map(len, pieces[1::2]), initial=0))

    def before(self, place: int) -> int:
        """The place in the original, before anything that was dropped just there."""
        return place + self._totals[bisect_left(self._places, place)]

    def after(self, place: int) -> int:
        return place + self._totals[bisect_right(self._places, place)]


class Matcher:
    """With `overlapping`, "aa" is twice in "aaa": right for asking whether a match is unique."""

    def __init__(self, text: str) -> None:
        self._text = text

    def exact(self, wanted: str, *, overlapping: bool) -> Iterator[Span]:
        return occurrences(self._text, wanted, overlapping)

    def forgiving(self, wanted: str, *, overlapping: bool) -> Iterator[Span]:
        """Ignores trailing spaces, the style of quotes, dashes and spaces, and Unicode's forms."""
        folded = self._folded
        plain = wanted.translate(FOLD)
        needle = _TRAILING_SPACE.sub("", plain)
        if not needle.strip():
            return
        forms = (needle, unicodedata.normalize("NFC", needle), unicodedata.normalize("NFD", needle))
        needle = next((form for form in forms if form in folded.text), needle)
        ends_line = plain.endswith((" ", "\t"))  # Or "foo " would match the start of "food".
        for start, end in occurrences(folded.text, needle, overlapping):
            if not ends_line or folded.text[end : end + 1] in ("", "\n"):
                yield folded.after(start), folded.before(end)

    def nearest_line(self, wanted: str) -> int | None:
        """The index of the line where the text most likely should have started."""
        index, longest = max(enumerate(wanted.split("\n")), key=lambda row: len(row[1].strip()))
        lines = [line.strip()[:200] for line in self._text.split("\n")]
        sought = longest.strip()[:200]
        if sought not in lines:
            # difflib is slow, so it sees only the lines that share the most words.
            words = set(_WORD.findall(sought))
            likely = heapq.nlargest(
                50, lines[:_MOST_LINES_COMPARED], lambda line: len(words & {*_WORD.findall(line)})
            )
            close = difflib.get_close_matches(sought, likely, n=1)
            sought = close[0] if close else ""
        return max(lines.index(sought) - index, 0) if sought else None

    @cached_property
    def _folded(self) -> Shortened:
        return Shortened(self._text.translate(FOLD), _TRAILING_SPACE)


def occurrences(text: str, wanted: str, overlapping: bool) -> Iterator[Span]:
    place = text.find(wanted)
    while place >= 0:
        yield place, place + len(wanted)
        place = text.find(wanted, place + (1 if overlapping else len(wanted)))
