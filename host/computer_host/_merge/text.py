"""Merges three versions of a text file by line. Every line of the result is one side's bytes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import AnyStr, Final, Generic, Literal, TypeAlias

from computer_protocol.limits import MIB

from .._common.line_diff import hunks
from .._files.encoding import detect

Side: TypeAlias = Literal["ours", "theirs", "both"]

LARGEST_TEXT: Final = 16 * MIB
DISPUTED: Final = "=======  the common ancestors disagree  ======="

_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")


@dataclass(frozen=True)
class Region(Generic[AnyStr]):
    """Some lines of the base, and what each side has in their place."""

    base: list[AnyStr]
    ours: list[AnyStr]
    theirs: list[AnyStr]

    @property
    def merged(self) -> list[AnyStr] | None:
        """None if the sides changed these lines in different ways."""
        if self.ours == self.base:
            return self.theirs
        return self.ours if self.theirs in (self.base, self.ours) else None


def regions(
    base: list[AnyStr], ours: list[AnyStr], theirs: list[AnyStr]
) -> Iterator[Region[AnyStr]]:
    """The whole of the three versions, in order, cut into what is changed and what is not.

    As in git, edits fall in one region if no unchanged line lies between them.
    """
    sides = (ours, theirs)
    edits = sorted((hunk, side) for side in (0, 1) for hunk in hunks(base, sides[side]))
    growth = [0, 0]  # How many more lines each side has than the base, up to this point.
    done = index = 0
    while index < len(edits):
        start = end = edits[index][0].start
        starts = [start + each for each in growth]
        while index < len(edits) and edits[index][0].start <= end:
            hunk, side = edits[index]
            end, growth[side] = max(end, hunk.end), hunk.new_end - hunk.end
            index += 1
        if same := base[done:start]:
            yield Region(same, same, same)
        left, right = (sides[side][starts[side] : end + growth[side]] for side in (0, 1))
        yield Region(base[start:end], left, right)
        done = end
    if same := base[done:]:
        yield Region(same, same, same)


def merge_text(base: bytes, ours: bytes, theirs: bytes, prefer: Side | None = None) -> bytes | None:
    """Both sides' edits, or None if they overlap or a version is not text.

    With `prefer`, that side's lines are taken wherever they overlap. "both" is for a virtual base,
    and takes ours, a line that says `DISPUTED`, and theirs.
    """
    if not (versions := _split(base, ours, theirs)):
        return None
    merged = bytearray()
    for region in regions(*versions):
        if (lines := region.merged) is None:
            if not prefer:
                return None
            lines = region.ours if prefer == "ours" else region.theirs
            if prefer == "both":
                lines = [*region.ours, _disputed_line(base), *region.theirs]
        for line in lines:
            merged += line
    return bytes(merged)


def _disputed_line(data: bytes) -> bytes:
    encoding = detect(data)
    return f"{DISPUTED}\n".encode(encoding.codec if encoding and encoding.is_wide else "ascii")


def _split(*versions: bytes) -> list[list[bytes]] | None:
    """Each one's lines with their endings, or None unless all are text whose lines can be mixed."""
    encodings = [each for each in map(detect, versions) if each]
    # In UTF-16 and UTF-32 a line ending is several bytes, and other characters hold those bytes.
    wide = {each.codec if each.is_wide else None for each in encodings}
    if len(encodings) < len(versions) or len(wide) > 1:
        return None
    if not (codec := wide.pop()):
        return [data.splitlines(keepends=True) for data in versions]
    try:
        return [[it.encode(codec) for it in _LINE.findall(data.decode(codec))] for data in versions]
    except UnicodeDecodeError:
        return None
