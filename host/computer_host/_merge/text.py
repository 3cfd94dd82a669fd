"""Merges three versions of a text file by line. Every line of the result is one side's bytes."""

import codecs
import re
from typing import Final, Literal, TypeAlias

from computer_protocol.limits import MIB

from .lines import hunks

Side: TypeAlias = Literal["ours", "theirs"]

LARGEST_TEXT: Final = 16 * MIB

# In these encodings a line ending is several bytes wide. UTF-32's mark starts with UTF-16's.
_WIDE = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")


def merge_text(base: bytes, ours: bytes, theirs: bytes, prefer: Side | None = None) -> bytes | None:
    """Both sides' edits, or None if they overlap or a version is not text.

    As in git, edits overlap if no unchanged line lies between them. With `prefer`, that side's
    lines are taken wherever they do.
    """
    old, mine, other = map(split_lines, (base, ours, theirs))
    if old is None or mine is None or other is None:
        return None
    if not _wide_encoding(base) == _wide_encoding(ours) == _wide_encoding(theirs):
        return None
    sides = (mine, other)
    edits = sorted((hunk, side) for side in (0, 1) for hunk in hunks(old, sides[side]))
    merged: list[bytes] = []
    growth = [0, 0]  # How many more lines each side has than the base, up to this point.
    done = index = 0
    while index < len(edits):
        start = end = edits[index][0].start
        starts = [start + each for each in growth]
        while index < len(edits) and edits[index][0].start <= end:
            hunk, side = edits[index]
            end, growth[side] = max(end, hunk.end), hunk.new_end - hunk.end
            index += 1
        was = old[start:end]
        left, right = (sides[side][starts[side] : end + growth[side]] for side in (0, 1))
        if left == was or right in (was, left):
            chosen = right if left == was else left
        elif prefer:
            chosen = left if prefer == "ours" else right
        else:
            return None
        merged += old[done:start] + chosen
        done = end
    return b"".join(merged + old[done:])


def split_lines(data: bytes) -> list[bytes] | None:
    """Lines with their endings, or None for binary data."""
    if not (encoding := _wide_encoding(data)):
        return None if 0 in data else data.splitlines(keepends=True)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        return None
    return None if "\0" in text else [line.encode(encoding) for line in _LINE.findall(text)]


def _wide_encoding(data: bytes) -> str | None:
    return next((name for mark, name in _WIDE if data.startswith(mark)), None)
