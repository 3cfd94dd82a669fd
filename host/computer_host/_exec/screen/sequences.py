"""The syntax of escape sequences, and those that are questions to a terminal or its replies."""

import re

_LONGEST_HELD = 1 << 20

SEQUENCE = r"\x1b(?:\[[0-?]*+[ -/]*+[@-~]|[\]P_^X][^\x07\x1b\n]*+(?:\x07|\x1b\\)?|[ -/]*+[0-~])"

_ANY = re.compile(SEQUENCE.encode())
_OPEN_SEQUENCE = re.compile(rb"\x1b(?:\[[0-?]*+[ -/]*+|[\]P_^X][^\x07\x1b\n]*+\x1b?|[ -/]*+)\Z")
_OPEN_CHARACTER = re.compile(rb"(?:[\xc2-\xf4]|[\xe0-\xf4][\x80-\xbf]|[\xf0-\xf4][\x80-\xbf]{2})\Z")

QUESTION = re.compile(
    rb"\x1b(?:\[(?:\??\d+n|[>=]?0?c|>0?q|\?u|\?\d+m|\??\d+\$p|(?:1[13-689]|2[01])(?:;\d)?t)"
    rb"|\][\d;a-z]+;\?(?:\x07|\x1b\\)|P[$+]q[^\x1b]*\x1b\\)"
)
# To the questions that a `Screen` can answer too.
REPLY = re.compile(rb"\x1b\[(?:\d+;\d+R|0n|[?>][\d;]*c|8;\d+;\d+t)")
# What a terminal sends with nobody at it: replies, the loss of focus, and news of its size.
UNTYPED = re.compile(
    rb"(?:\x1b(?:\[(?:[?>]?[\d;]*(?:[Rnct]|\$y)|\?\d+u|O)|[\]P_][^\x07\x1b]*(?:\x07|\x1b\\)))+"
)


class Splitter:
    """Cuts a stream only between sequences and characters, so that any piece can be the first."""

    def __init__(self) -> None:
        self.held = b""

    def whole(self, data: bytes) -> bytes:
        data = self.held + data
        last = data.rfind(b"\x1b", 0, -1)  # A final escape may be half of a string's end.
        found = _OPEN_SEQUENCE.search(data, last if last >= 0 else len(data) - 1)
        found = found or _OPEN_CHARACTER.search(data, len(data) - 3)
        cut = found.start() if found and len(found[0]) < _LONGEST_HELD else len(data)
        self.held = data[cut:]
        return data[:cut]


def as_text(data: bytes) -> bytes:
    """For a file or a pipe."""
    return _ANY.sub(b"", data).replace(b"\r\n", b"\n")
