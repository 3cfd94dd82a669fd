"""Rows of cells. A cell's *pen* is the parameters of the SGR sequence that gives it its look."""

import functools
import itertools
import unicodedata

_LONGEST_CELL = 16
# An SGR parameter -> the attribute that it sets. Others are their own.
_ATTRIBUTES = {6: 5, 21: 4}
_ATTRIBUTES |= dict.fromkeys([*range(30, 39), *range(90, 98)], 38)
_ATTRIBUTES |= dict.fromkeys([*range(40, 49), *range(100, 108)], 48)
_SETTING = {*range(1, 10), 53, 58, *_ATTRIBUTES}
_CLEARING = {22: (1, 2), 23: (3,), 24: (4,), 25: (5,), 27: (7,), 28: (8,), 29: (9,)}
_CLEARING |= {39: (38,), 49: (48,), 55: (53,), 59: (58,)}


def _attributes(parameters: str) -> dict[int, str]:
    found: dict[int, str] = {}
    words = iter(parameters.split(";"))
    for word in words:
        number = 24 if word == "4:0" else int(word.partition(":")[0][:9] or 0)
        if word in ("38", "48", "58"):
            kind = next(words, "")
            values = list(itertools.islice(words, size := 3 if kind == "2" else 1))
            if len(values) < size:
                break
            word = ";".join([word, kind, *values])
        if not number:
            found.clear()
        elif number in _SETTING:
            found[_ATTRIBUTES.get(number, number)] = word[:32]
        for each in _CLEARING.get(number, ()):
            found.pop(each, None)
    return found


@functools.lru_cache(1024)
def restyled(pen: str, parameters: str) -> str:
    return ";".join(word for _, word in sorted(_attributes(f"{pen};{parameters}").items()))


@functools.lru_cache(1024)
def eraser(pen: str) -> str:
    """What is erased keeps the pen's background."""
    return _attributes(pen).get(48, "")


def with_pen(pen: str) -> str:
    return f"\x1b[0;{pen}m" if pen else "\x1b[m"


@functools.lru_cache(4096)
def width(character: str) -> int:
    if unicodedata.category(character) in ("Mn", "Me", "Cf") and character != "\xad":
        return 0
    if "\u1160" <= character <= "\u11ff":  # The vowels and ends of Hangul syllables.
        return 0
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1


class Row:
    """It ends at the last cell that was written. The cell after a wide character is empty."""

    __slots__ = ("cells", "pens", "wraps")

    def __init__(self, cells: list[str], pens: list[str], wraps: bool = False) -> None:
        self.cells = cells
        self.pens = pens
        self.wraps = wraps  # Its line goes on in the next row.

    @classmethod
    def blank(cls, columns: int = 0, pen: str = "") -> "Row":
        return cls([" "] * columns, [pen] * columns) if pen else cls([], [])

    def put(self, at: int, cells: "str | list[str]", pen: str) -> None:
        self.splice(at, len(cells), cells, pen)

    def splice(self, at: int, removed: int, cells: "str | list[str]", pen: str) -> None:
        if (gap := at - len(self.cells)) > 0:
            self.cells += " " * gap
            self.pens += [""] * gap
        elif gap:
            self._part_at(at)
            self._part_at(at + removed)
        self.cells[at : at + removed] = cells
        self.pens[at : at + removed] = [pen] * len(cells)

    def cut(self, at: int) -> None:
        self._part_at(at)
        del self.cells[at:], self.pens[at:]

    def combine(self, before: int, mark: str) -> None:
        if 0 < before <= len(self.cells):
            at = before - 1 if self.cells[before - 1] else before - 2
            self.cells[at] = (self.cells[at] + mark)[:_LONGEST_CELL]

    def drawn(self, start: int = 0) -> str:
        """It starts and ends with no pen."""
        if not any(self.pens):
            text = "".join(self.cells[start:])
            return text if self.wraps or start else text.rstrip(" ")
        parts, at = [], start
        for pen, run in itertools.groupby(self.pens[start:]):
            end = at + len(list(run))
            parts += [with_pen(pen), *self.cells[at:end]]
            at = end
        return "".join(parts) + with_pen("")

    def _part_at(self, at: int) -> None:
        """Half of a wide character cannot stay."""
        if 0 < at < len(self.cells) and not self.cells[at]:
            self.cells[at - 1 : at + 1] = "  "


def reflowed(rows: list[Row], columns: int, y: int, x: int) -> tuple[list[Row], int, int]:
    """The same lines at another width, and where the cursor then is."""
    result: list[Row] = []
    line, offset, cursor = Row.blank(), -1, (0, 0)
    for index, row in enumerate(rows):
        if index == y:
            offset = len(line.cells) + x
        line.cells += row.cells
        line.pens += row.pens
        if row.wraps and index < len(rows) - 1:
            continue
        size = len(line.cells)
        while size > max(offset, 0) and (line.cells[size - 1], line.pens[size - 1]) == (" ", ""):
            size -= 1
        for start, end in itertools.pairwise([*_breaks(line.cells[:size], columns), size]):
            if start <= offset:
                cursor = len(result), min(offset - start, columns)
            result.append(Row(line.cells[start:end], line.pens[start:end], end < size))
        line, offset = Row.blank(), -1
    return result, *cursor


def _breaks(cells: list[str], columns: int) -> list[int]:
    starts = [0]
    while (end := starts[-1] + columns) < len(cells):
        starts.append(end if cells[end] else end - 1)
    return starts
