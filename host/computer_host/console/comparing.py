"""Two versions of a file, as facts about each and the lines that differ."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from .._common.hunks import hunk_rows
from .._files.encoding import detect, uses_lone_cr
from ..fs import FileView

LARGEST_COMPARED = 4 << 20

_LONGEST_PATCH = 1 << 20
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_HUNK = re.compile(r"@@ -(\d+),(\d+) \+(\d+),(\d+) @@")


@dataclass(frozen=True)
class Content:
    """The start of `size` bytes, which is all of them if they can be compared."""

    data: bytes
    size: int

    def text(self) -> str | None:
        if self.size > LARGEST_COMPARED or (encoding := detect(self.data)) is None:
            return None
        text = encoding.decoder().decode(self.data[len(encoding.bom) :], final=True)
        return text.replace("\r", "\n") if uses_lone_cr(text) else text

    def format(self) -> str | None:
        """What a diff of the text would not show, such as `utf-8 with BOM, CRLF`."""
        if (encoding := detect(self.data)) is None:
            return None
        text = encoding.decoder().decode(self.data)
        ending = ", CRLF" if "\r\n" in text else ", CR" if uses_lone_cr(text) else ""
        return encoding.codec + " with BOM" * bool(encoding.bom) + ending


NOTHING = Content(b"", 0)


async def read(view: FileView, path: str) -> Content:
    """A file's bytes, or a link's target."""
    found = await view.stat(path, follow_symlinks=False)
    if found.kind == "symlink":
        return Content((await view.readlink(path)).encode(errors="surrogateescape"), found.size)
    return Content(await view.read_bytes(path, length=LARGEST_COMPARED), found.size)


def patch(old: Content, new: Content) -> tuple[str | None, bool]:
    """The hunks, or None if a side is binary or too large, and whether some were left out."""
    before, after = old.text(), new.text()
    if before is None or after is None:
        return None, False
    hunks = "\n".join(hunk_rows(before, after))
    return hunks[:_LONGEST_PATCH], len(hunks) > _LONGEST_PATCH


def combine(old: Content, new: Content, taken: Collection[int]) -> bytes:
    """`old` in its own encoding, with some of the hunks of `patch` applied. They count from 0."""
    before, after, encoding = old.text(), new.text(), detect(old.data)
    if before is None or after is None or encoding is None or encoding.decode(old.data) != before:
        raise ValueError("These versions cannot be combined by line: keep one of them.")
    hunks = [found for row in hunk_rows(before, after) if (found := _HUNK.fullmatch(row))]
    if unknown := set(taken).difference(range(len(hunks))):
        raise ValueError(f"There is no hunk {min(unknown)}: the versions differ in {len(hunks)}.")
    lines, others = _LINE.findall(before), _LINE.findall(after)
    for index in sorted(set(taken), reverse=True):
        start, count, other_start, other_count = map(int, hunks[index].groups())
        start, other_start = start - bool(count), other_start - bool(other_count)
        lines[start : start + count] = others[other_start : other_start + other_count]
    return encoding.encode("".join(lines))
