"""Output as a terminal would leave it: a progress bar's last frame, and no colours."""

import re

_CONTROL = re.compile(
    r"(\x1b\[[0-?]*[ -/]*[@-~]"  # Cursor movement, erasing and colours.
    r"|\x1b[\]P_^][^\x07\x1b]*(?:\x07|\x1b\\)"  # Titles and links.
    r"|\x1b[ -/]*[0-~]|[\r\n\x08\x07])"
)
_COLOUR = re.compile(r"\x1b\[[0-9;:]*m")
_MOVEMENT = re.compile(r"[\r\x08\x07\x1b]")
_WIDEST_JUMP = 1000


def as_on_terminal(text: str) -> str:
    """Lines are never wrapped, and clearing the screen keeps what was on it, as scrollback does."""
    text = _COLOUR.sub("", text).replace("\r\n", "\n")
    if not _MOVEMENT.search(text):
        return text
    screen = _Screen()
    for index, piece in enumerate(_CONTROL.split(text)):
        if index % 2:
            screen.control(piece)
        elif piece:
            screen.write(piece)
    return "\n".join(screen.lines)


class _Screen:
    def __init__(self) -> None:
        self.lines = [""]
        self._row = self._column = 0

    def write(self, text: str) -> None:
        line, start = self.lines[self._row], self._column
        self._column += len(text)
        self.lines[self._row] = line[:start].ljust(start) + text + line[self._column :]

    def control(self, sequence: str) -> None:
        if sequence == "\n":
            if self._row + 1 == len(self.lines):
                self.lines.append("")
            self._row, self._column = self._row + 1, 0
        elif sequence == "\r":
            self._column = 0
        elif sequence == "\b":
            self._column = max(0, self._column - 1)
        elif sequence.startswith("\x1b["):
            first = sequence[2:-1].partition(";")[0]
            self._command(sequence[-1], int(first[:6]) if first.isdigit() else 0)

    def _command(self, letter: str, number: int) -> None:
        line, distance = self.lines[self._row], min(max(number, 1), _WIDEST_JUMP)
        if letter in "AF":
            self._row = max(0, self._row - distance)
        elif letter in "BE":
            self._row = min(len(self.lines) - 1, self._row + distance)
        elif letter == "C":
            self._column += distance
        elif letter == "D":
            self._column = max(0, self._column - distance)
        elif letter == "G":
            self._column = distance - 1
        elif letter == "K":
            kept = (line[: self._column], " " * self._column + line[self._column :], "")
            self.lines[self._row] = kept[min(number, 2)]
        elif letter == "J" and number == 0:
            self.lines[self._row :] = [line[: self._column]]
        elif letter in "Hf" and self.lines[-1]:
            self.lines.append("")
            self._row = len(self.lines) - 1
        if letter in "EFHf":
            self._column = 0
