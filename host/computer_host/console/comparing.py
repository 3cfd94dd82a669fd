"""Two versions of a file, as facts about each and the lines that differ."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from .._common.hunks import hunk_rows
from .._files.encoding import Encoding, detect, uses_lone_cr

LARGEST_COMPARED = 4 << 20
LONGEST_PATCH = 1 << 20

_ENDING_NAMES = {"\n": "LF", "\r\n": "CRLF", "\r": "CR"}


@dataclass(frozen=True)
class Content:
    """The start of `size` bytes, which is all of them if they can be compared."""

    data: bytes
    size: int

    @cached_property
    def encoding(self) -> Encoding | None:
        return detect(self.data)

    @cached_property
    def _decoded(self) -> str:
        return self.encoding.text(self.data) if self.encoding else ""

    @property
    def text(self) -> str | None:
        return None if self.size > LARGEST_COMPARED or not self.encoding else self._decoded

    @cached_property
    def endings(self) -> tuple[str, ...]:
        """The kinds of line ending that it has."""
        if uses_lone_cr(text := self._decoded):
            return ("\r",)
        crlf = text.count("\r\n")
        counts = {"\n": text.count("\n") - crlf, "\r\n": crlf}
        return tuple(ending for ending, count in counts.items() if count)

    def format(self) -> str | None:
        """What a diff of the text would not show, such as `utf-8 with BOM, CRLF`."""
        if self.encoding is None:
            return None
        codec = f"{self.encoding.codec} with BOM" if self.encoding.bom else self.encoding.codec
        # With no ending at all, it is taken for LF, so that a second line is no change of format.
        endings = " and ".join(_ENDING_NAMES[each] for each in self.endings) or "LF"
        return f"{codec}, {endings}"


class Patch(NamedTuple):
    """`hunks` is None if a side is binary or too large."""

    hunks: str | None
    truncated: bool = False
    endings_only: bool = False


def patch(old: Content, new: Content) -> Patch:
    if (texts := comparable(old, new)) is None:
        return Patch(None)
    hunks = "\n".join(hunk_rows(*texts))
    before, after = (each.replace("\r\n", "\n") for each in texts)
    endings_only = before == after and old.text != new.text
    return Patch(hunks[:LONGEST_PATCH], len(hunks) > LONGEST_PATCH, endings_only)


def comparable(*versions: Content) -> list[str] | None:
    """Their texts, with LF endings unless one mixes two kinds.

    A file that was saved with other endings differs on every line, which would hide its edits.
    """
    is_mixed = any(len(each.endings) > 1 for each in versions)
    texts = []
    for each in versions:
        if each.text is None:
            return None
        is_converted = each.endings == ("\r",) or (each.endings and not is_mixed)
        texts.append(each.text.replace(each.endings[0], "\n") if is_converted else each.text)
    return texts
