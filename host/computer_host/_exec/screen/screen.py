"""Obeys a program's output as xterm would, and draws the result on another terminal.

Output waits until somebody needs the screen, or there is a batch of it. Most of a flood is plain
lines that scroll straight past, and in a batch those go to the history without touching a cell.
"""

import re
from collections import deque
from typing import NamedTuple

from .grid import Row, eraser, reflowed, restyled, width, with_pen
from .modes import Modes
from .sequences import SEQUENCE

_BATCH = 128 << 10
_HISTORY = 256 << 10  # In characters.
_MOST_ROWS, _MOST_COLUMNS = 500, 1000
_TAB = 8

_TOKEN = re.compile(rf"([ -~]+)|([^\x00-\x9f]+)|({SEQUENCE})|\r\n|[\x08-\x0f]")
_CONTROL = re.compile(r"\x1b\[([\d;:]{0,256})([@-~])")
_PLAIN_LINES = re.compile(
    r"(?:(?:[^\x00-\x08\n-\x1f\x7f-\x9f]++|\x1b\[[\d;:]{0,256}[mK])*+\r++\n)*+"
)
_STYLE = re.compile(r"\x1b\[([\d;:]*)m")
_LINE_DRAWING = str.maketrans("`afgjklmnopqrstuvwxyz{|}~", "◆▒°±┘┐┌└┼⎺⎻─⎼⎽├┤┴┬│≤≥π≠£·")


class _Cursor(NamedTuple):
    y: int = 0
    x: int = 0
    pen: str = ""


class Screen:
    """`_x` equals `columns` while the cursor waits to wrap.

    If it `may_skip`, only the end of a flood is obeyed. That suits output that is not for a
    terminal, and may be gigabytes of anything.
    """

    def __init__(self, rows: int, columns: int, may_skip: bool = False) -> None:
        self.rows, self.columns = _bounded(rows, columns)
        self._may_skip = may_skip
        self._waiting = bytearray()
        self._history: deque[str] = deque()  # What has scrolled off, ready to be drawn.
        self._history_size = 0
        # The history's last rows, while their line goes on onto the screen.
        self._unended: deque[Row] = deque(maxlen=100)
        self._placeholders = 0  # Top rows that stand for lines which are in the history already.
        self._reset()

    def _reset(self) -> None:
        self._modes = Modes()
        self._y = self._x = self._top = 0
        self._bottom = self.rows - 1
        self._pen = self._last = ""
        self._grid = self._main = self._blanks(self.rows, "")
        self._left_at = _Cursor()  # On the main screen, while the alternate one shows.
        self._saved: dict[bool, _Cursor] = {}
        self._is_shifted = self._shift_draws_lines = False

    def feed(self, output: bytes) -> None:
        """It must hold whole sequences and characters."""
        self._waiting += output
        if len(self._waiting) > _BATCH:
            if self._may_skip:
                del self._waiting[: -_BATCH // 2]
            else:
                self._catch_up()

    def answer(self, question: bytes) -> bytes:
        """Only those that programs wait for. They take silence on the rest as a no."""
        if question == b"\x1b[6n":
            self._catch_up()
            return b"\x1b[%d;%dR" % (self._y - self._origin + 1, min(self._x + 1, self.columns))
        return {
            b"\x1b[5n": b"\x1b[0n",
            b"\x1b[c": b"\x1b[?62;22c",
            b"\x1b[>c": b"\x1b[>1;10;0c",
            b"\x1b[18t": b"\x1b[8;%d;%dt" % (self.rows, self.columns),
        }.get(question.replace(b"0c", b"c"), b"")

    def resize(self, rows: int, columns: int) -> None:
        rows, columns = _bounded(rows, columns)
        if (rows, columns) == (self.rows, self.columns):
            return
        self._catch_up()
        self.rows, self.columns, self._top, self._bottom = rows, columns, 0, rows - 1
        if self._grid is self._main:
            self._y, self._x = self._reflow(self._y, self._x)
        else:
            y, x = self._reflow(self._left_at.y, self._left_at.x)
            self._left_at = self._left_at._replace(y=y, x=x)
            self._grid = self._grid[:rows] + self._blanks(rows - len(self._grid), "")
            for row in self._grid:
                row.cut(columns)
            self._move(self._y, self._x)

    def lines(self) -> bytes:
        """The history and what is on the screen, as lines that leave a terminal as it was."""
        self._catch_up()
        shown = self._main if self._grid is self._main else [*_used(self._main), *self._grid]
        text = self._flowing(_used(shown), with_history=True)
        return (text + "\r\n" * bool(text and not text.endswith("\n"))).encode()

    def draw(self, is_first: bool = True) -> bytes:
        """Makes a terminal of this size, with no modes on, just like this one.

        If this `is_first`, what that was showing scrolls away, and otherwise it is replaced.
        """
        self._catch_up()
        is_main = self._grid is self._main
        parts = ["\r\x1b[J" if is_first else "\x1b[H\x1b[J"]
        parts.append(self._flowing(self._main, with_history=is_first or is_main))
        if not is_main:
            parts += [_at(*self._left_at[:2]), self._modes.to_alternate(), "\x1b[2J"]
            parts += [_at(y, 0) + row.drawn() for y, row in enumerate(self._grid) if row.cells]
        if saved := self._saved.get(is_main):
            parts += [_at(saved.y, saved.x), with_pen(saved.pen), "\x1b7", with_pen("")]
        if (self._top, self._bottom) != (0, self.rows - 1):
            parts.append(f"\x1b[{self._top + 1};{self._bottom + 1}r")
        parts += [self._modes.set_up(), _at(self._y - self._origin, self._x)]
        if self._x == len((row := self._grid[self._y]).cells) == self.columns:
            last = self._x - (1 if row.cells[-1] else 2)  # Only writing there makes it wait.
            parts += [_at(self._y - self._origin, last), row.drawn(last)]
        return "".join([*parts, with_pen(self._pen)]).encode()

    def _flowing(self, rows: list[Row], with_history: bool) -> str:
        """A line that wrapped is left to wrap again, so that the terminal can reflow it."""
        text = "".join(self._history) if with_history else ""
        is_open = bool(text) and not text.endswith("\n")
        parts = [text]
        for index, row in enumerate(rows):
            drawn = row.drawn()
            if is_open and not drawn:
                parts.append("\r\n")
            is_open = row.wraps and self._is_full(row, rows[index + 1 : index + 2])
            parts += [drawn, "" if is_open or index == len(rows) - 1 else "\r\n"]
        return "".join(parts)

    def _is_full(self, row: Row, below: list[Row]) -> bool:
        is_wide_next = any(each.cells[1:2] == [""] for each in below)
        return len(row.cells) >= self.columns - is_wide_next

    @property
    def _origin(self) -> int:
        return self._top if self._modes.is_relative else 0

    def _catch_up(self) -> None:
        text = self._waiting.decode(errors="replace")
        self._waiting.clear()
        at = looked_to = 0
        while token := _TOKEN.search(text, at):
            at = token.end()
            if token[1]:
                self._write(token[1])
            elif token[2]:
                self._write_unicode(token[2])
            elif token[3]:
                self._obey(token[3])
            else:
                self._obey_character(token[0])
                if token[0] == "\r\n" and at > looked_to and self._is_plain():
                    at, looked_to = self._pass_over(text, at)

    def _is_plain(self) -> bool:
        """Whether the cursor is on a new last row, where lines do nothing but scroll."""
        modes = self._modes
        return (
            (self._top, self._y, self._bottom) == (0, self.rows - 1, self.rows - 1)
            and not (self._grid[-1].cells or modes.alternate or modes.inserts)
            and not (modes.draws_lines or self._is_shifted)
            and modes.wraps
        )

    def _pass_over(self, text: str, start: int) -> tuple[int, int]:
        """Returns where to go on, and how far there is no need to look again."""
        lines = _PLAIN_LINES.match(text, start)
        cut = end = lines.end() if lines else start
        if text.count("\n", start, end) <= self.rows:
            return start, end
        for _ in range(self.rows):
            cut = text.rfind("\n", start, cut - 1) + 1
        self._remember_rows(self._grid[:-1])
        passed = text[start:cut]
        self._remember(with_pen(self._pen) + passed[:-2] + with_pen("") + "\r\n")
        last_reset = max(0, passed.rfind("\x1b[m"), passed.rfind("\x1b[0m"))
        for parameters in _STYLE.findall(passed, last_reset):
            self._pen = restyled(self._pen, parameters)
        # The last lines still scroll in, as that is what gives a row its background.
        self._grid[:], self._placeholders = self._blanks(self.rows, self._pen), self.rows - 1
        return cut, end

    def _remember_rows(self, rows: list[Row]) -> None:
        rows, self._placeholders = (
            rows[self._placeholders :],
            max(0, self._placeholders - len(rows)),
        )
        for row in rows:
            is_open = row.wraps and len(row.cells) >= self.columns - 1
            self._remember(row.drawn() + ("" if is_open else "\r\n"))
            if is_open:
                self._unended.append(row)

    def _remember(self, text: str) -> None:
        if text.endswith("\n"):
            self._unended.clear()
        self._history.append(text)
        self._history_size += len(text) + 16  # Many short lines cost more than their characters.
        while self._history_size > _HISTORY and len(self._history) > 1:
            self._history_size -= len(self._history.popleft()) + 16

    def _reflow(self, y: int, x: int) -> tuple[int, int]:
        rows = self._main[: max(y + 1, len(_used(self._main)))]
        while self._unended and self._history:
            self._history_size -= len(self._history.pop()) + 16
            rows, y = [self._unended.pop(), *rows], y + 1
        if self._history and not self._history[-1].endswith("\n"):
            self._remember("\r\n")  # At another width, the rest would run into the first row.
        rows, y, x = reflowed(rows, self.columns, y, x)
        gone = min(y, max(0, len(rows) - self.rows))
        self._remember_rows(rows[:gone])
        rows = rows[gone : gone + self.rows]
        self._main[:] = rows + self._blanks(self.rows - len(rows), "")
        return y - gone, x

    def _write(self, text: str) -> None:
        if self._shift_draws_lines if self._is_shifted else self._modes.draws_lines:
            text = text.translate(_LINE_DRAWING)
        self._last, at = text[-1], 0
        while at < len(text):
            if self._x >= self.columns:
                self._wrap(1)
            self._put(part := text[at : at + self.columns - self._x])
            at += len(part)

    def _write_unicode(self, text: str) -> None:
        if set(map(width, text)) == {1}:
            self._write(text)
            return
        for character in text:
            if not (cells := width(character)):
                self._grid[self._y].combine(self._x, character)
                continue
            if self._x + cells > self.columns:
                self._wrap(cells)
            self._put([character, ""][:cells])
            self._last = character

    def _put(self, cells: str | list[str]) -> None:
        row = self._grid[self._y]
        if self._modes.inserts:
            row.splice(self._x, 0, cells, self._pen)
            row.cut(self.columns)
        else:
            row.put(self._x, cells, self._pen)
        self._x += len(cells)

    def _wrap(self, cells: int) -> None:
        if self._modes.wraps:
            self._grid[self._y].wraps, self._x = True, 0
            self._line_feed("")
        else:
            self._x = self.columns - cells

    def _line_feed(self, pen: str) -> None:
        if self._y == self._bottom:
            self._scroll_up(self._top, 1, pen, is_kept=True)
        elif self._y < self.rows - 1:
            self._y += 1

    def _scroll_up(self, top: int, count: int, pen: str, is_kept: bool = False) -> None:
        grid, end = self._grid, self._bottom + 1
        count = min(count, end - top)
        if is_kept and not top and grid is self._main:
            self._remember_rows(grid[:count])
        grid[top:end] = grid[top + count : end] + self._blanks(count, pen)

    def _scroll_down(self, top: int, count: int) -> None:
        grid, end = self._grid, self._bottom + 1
        count = min(count, end - top)
        grid[top:end] = self._blanks(count, self._pen) + grid[top : end - count]

    def _blanks(self, count: int, pen: str) -> list[Row]:
        return [Row.blank(self.columns, eraser(pen)) for _ in range(count)]

    def _move(self, y: int, x: int) -> None:
        self._y, self._x = max(0, min(y, self.rows - 1)), max(0, min(x, self.columns - 1))

    def _move_down(self, count: int, x: int) -> None:
        """A margin stops a cursor that has not passed it."""
        least = self._top if self._y >= self._top else 0
        most = self._bottom if self._y <= self._bottom else self.rows
        self._move(max(least, min(self._y + count, most)), x)

    def _place(self, row: int, x: int) -> None:
        most = self._bottom if self._modes.is_relative else self.rows
        self._move(min(self._origin + row - 1, most), x)

    def _erase(self, start: int, end: int) -> None:
        row, pen, end = self._grid[self._y], eraser(self._pen), min(end, self.columns)
        if pen or end < self.columns:
            row.put(start, " " * (end - start), pen)
        else:
            row.cut(start)
        row.wraps &= not start < end == self.columns

    def _obey_character(self, character: str) -> None:
        match character:
            case "\r":
                self._x = 0
            case "\b":
                self._x = max(0, self._x - 1)
            case "\t" if self._x < self.columns:
                self._move(self._y, (self._x // _TAB + 1) * _TAB)
            case "\x0e" | "\x0f":
                self._is_shifted = character == "\x0e"
            case "\r\n" | "\n" | "\v" | "\f":
                self._x *= character != "\r\n"
                self._line_feed(self._pen)

    def _obey(self, sequence: str) -> None:
        if control := _CONTROL.fullmatch(sequence):
            if control[2] == "m":
                self._pen = restyled(self._pen, control[1])
                return
            if control[2] not in "hl":
                numbers = [int(each.partition(":")[0] or 0) for each in control[1].split(";")]
                self._obey_control(control[2], numbers[0], numbers[1] if numbers[1:] else 0)
                return
        match sequence[1:]:
            case "7":
                self._saved[self._grid is self._main] = _Cursor(self._y, self._x, self._pen)
            case "8":
                y, x, self._pen = self._saved.get(self._grid is self._main, _Cursor())
                self._move(y, x)
            case "D" | "E":
                self._obey_character("\n" if sequence[1] == "D" else "\r\n")
            case "M" if self._y == self._top:
                self._scroll_down(self._top, 1)
            case "M":
                self._y = max(0, self._y - 1)
            case ")0" | ")B":
                self._shift_draws_lines = sequence[2] == "0"
            case "[!p":
                self._pen, self._top, self._bottom = "", 0, self.rows - 1
                for each in "\x1b[?1;6l", "\x1b[?7;25h", "\x1b[4l", "\x1b>", "\x1b(B":
                    self._modes.note(each)
            case "c":
                self._reset()
            case _:
                self._set_mode(sequence)

    def _set_mode(self, sequence: str) -> None:
        modes = self._modes
        was_alternate, was_relative = modes.alternate, modes.is_relative
        modes.note(sequence)
        if modes.alternate and not was_alternate:
            self._left_at = _Cursor(self._y, self._x, self._pen)
            self._grid = self._blanks(self.rows, "")
        elif was_alternate and not modes.alternate:
            self._grid = self._main
            if was_alternate == 1049:
                self._pen = self._left_at.pen
                self._move(*self._left_at[:2])
        if modes.is_relative != was_relative:
            self._place(1, 0)

    def _obey_control(self, action: str, first: int, second: int) -> None:
        count, y, x = min(first or 1, _MOST_COLUMNS), self._y, self._x
        row, is_inside = self._grid[y], self._top <= y <= self._bottom
        match action:
            case "H" | "f":
                self._place(count, second - 1)
            case "K" if first <= 2:
                self._erase(0 if first else x, x + 1 if first == 1 else self.columns)
            case "A" | "F":
                self._move_down(-count, x if action == "A" else 0)
            case "B" | "e" | "E":
                self._move_down(count, 0 if action == "E" else x)
            case "C" | "a" | "D":
                self._move(y, x - count if action == "D" else x + count)
            case "G" | "`":
                self._move(y, count - 1)
            case "d":
                self._place(count, x)
            case "I" | "Z":
                stop = x // _TAB + count if action == "I" else (x + _TAB - 1) // _TAB - count
                self._move(y, stop * _TAB)
            case "J" if first == 3:
                self._history.clear()
                self._history_size = 0
            case "J" if first <= 2:
                start, end = [(y + 1, self.rows), (0, y), (0, self.rows)][first]
                self._grid[start:end] = self._blanks(end - start, self._pen)
                self._obey_control("K", first, 0)
            case "X":
                self._erase(x, x + count)
            case "@" if x < self.columns:
                row.splice(x, 0, " " * count, eraser(self._pen))
                row.cut(self.columns)
            case "P" if x < self.columns:
                row.splice(x, count, "", "")
                self._erase(max(x, self.columns - count), self.columns)
            case "L" if is_inside:
                self._scroll_down(y, count)
            case "M" if is_inside:
                self._scroll_up(y, count, self._pen)
            case "S":
                self._scroll_up(self._top, count, self._pen, is_kept=True)
            case "T" if not second:
                self._scroll_down(self._top, count)
            case "b" if self._last:
                self._write_unicode(self._last * count)
            case "r" if count < (bottom := min(second or self.rows, self.rows)):
                self._top, self._bottom = count - 1, bottom - 1
                self._place(1, 0)
            case "s" | "u":
                self._obey("\x1b7" if action == "s" else "\x1b8")


def _bounded(rows: int, columns: int) -> tuple[int, int]:
    return min(rows, _MOST_ROWS), max(2, min(columns, _MOST_COLUMNS))


def _used(rows: list[Row]) -> list[Row]:
    """Without the blank ones at the end."""
    return rows[: max((y + 1 for y, row in enumerate(rows) if row.drawn()), default=0)]


def _at(y: int, x: int) -> str:
    return f"\x1b[{y + 1};{x + 1}H"
