"""One file's part of a patch, in git's format."""

import base64
import hashlib
import io
import re
import zlib
from collections.abc import Iterator, Sequence
from difflib import Match, SequenceMatcher
from typing import NamedTuple

from computer_protocol.limits import MIB

LARGEST_TEXT = 16 * MIB

_ESCAPED = re.compile(rb'[^ -~]|["\\]')
_LENGTH_LETTERS = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"


class Blob(NamedTuple):
    """A file as git sees it. `data` is None if it was not read."""

    path: bytes
    mode: int
    data: bytes | None


def section(old: Blob | None, new: Blob | None, *, edited: bool, binary: bool) -> bytes:
    """`edited` says that the content differs, and `binary` to spell it out if it is not text."""
    lines = list(_header(old, new))
    if edited:
        before, after = old.data if old else b"", new.data if new else b""
        names = [_name(b"a/", old), _name(b"b/", new)]
        if before is None or after is None or not (is_text(before) and is_text(after)):
            if binary and before is not None and after is not None:
                lines += [b"index %s..%s\n" % (_object_id(old), _object_id(new))]
                lines += [b"GIT binary patch\n", *_literal(after), *_literal(before)]
            else:
                lines.append(b"Binary files %s and %s differ\n" % (*names,))
        elif before or after:
            for mark, name in zip((b"---", b"+++"), names, strict=True):
                lines.append(b"%s %s%s\n" % (mark, name, b"\t" if b" " in name else b""))
            lines += hunks(before, after)
    return b"".join(lines)


def hunks(before: bytes, after: bytes) -> Iterator[bytes]:
    # Only a line feed ends a line: splitlines() would also cut at a carriage return.
    old, new = io.BytesIO(before).readlines(), io.BytesIO(after).readlines()
    for group in _Matcher(old, new).get_grouped_opcodes():
        first, last = group[0], group[-1]
        yield b"@@ -%s +%s @@\n" % (_span(first[1], last[2]), _span(first[3], last[4]))
        for tag, old_start, old_end, new_start, new_end in group:
            yield from _marked(b" " if tag == "equal" else b"-", old[old_start:old_end])
            if tag != "equal":
                yield from _marked(b"+", new[new_start:new_end])


class _Matcher(SequenceMatcher[bytes]):
    """difflib can take quadratic time. This gives up on the smallest diff, not on a right one."""

    def __init__(self, old: Sequence[bytes], new: Sequence[bytes]) -> None:
        super().__init__(None, old, new)
        self._lines_left = 2_000_000 + 4 * len(old)

    def find_longest_match(
        self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None
    ) -> Match:
        self._lines_left -= (ahi or 0) - alo
        if self._lines_left < 0:
            return Match(alo, blo, 0)
        return super().find_longest_match(alo, ahi, blo, bhi)


def _header(old: Blob | None, new: Blob | None) -> Iterator[bytes]:
    source, target = old or new, new or old
    assert source and target
    yield b"diff --git %s %s\n" % (_name(b"a/", source), _name(b"b/", target))
    if old is None:
        yield b"new file mode %o\n" % target.mode
    elif new is None:
        yield b"deleted file mode %o\n" % source.mode
    elif old.mode != new.mode:
        yield b"old mode %o\nnew mode %o\n" % (old.mode, new.mode)
    if source.path != target.path:
        yield b"rename from %s\nrename to %s\n" % (_name(b"", source), _name(b"", target))


def _name(prefix: bytes, blob: Blob | None) -> bytes:
    if blob is None:
        return b"/dev/null"
    escaped, count = _ESCAPED.subn(lambda match: b"\\%03o" % match[0][0], prefix + blob.path)
    return b'"%s"' % escaped if count or escaped.endswith(b" ") else escaped


def is_text(data: bytes) -> bool:
    return len(data) <= LARGEST_TEXT and 0 not in data


def _span(start: int, end: int) -> bytes:
    return b"%d,%d" % (start + (end > start), end - start)


def _marked(mark: bytes, lines: list[bytes]) -> Iterator[bytes]:
    for line in lines:
        yield mark + line + (b"" if line.endswith(b"\n") else b"\n\\ No newline at end of file\n")


def _object_id(blob: Blob | None) -> bytes:
    if blob is None or blob.data is None:
        return b"0" * 40
    digest = hashlib.sha1(b"blob %d\0" % len(blob.data), usedforsecurity=False)
    digest.update(blob.data)
    return digest.hexdigest().encode()


def _literal(data: bytes) -> Iterator[bytes]:
    packed, width = zlib.compress(data), len(_LENGTH_LETTERS)
    yield b"literal %d\n" % len(data)
    for start in range(0, len(packed), width):
        row = packed[start : start + width]
        yield b"%c%s\n" % (_LENGTH_LETTERS[len(row) - 1], base64.b85encode(row, pad=True))
    yield b"\n"
