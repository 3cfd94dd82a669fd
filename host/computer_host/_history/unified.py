"""One file's part of a patch, in git's format."""

import base64
import hashlib
import re
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from computer_protocol.limits import MIB

from .._common.hunks import hunk_rows

LARGEST_TEXT = 16 * MIB

_ESCAPED = re.compile(rb'[^ -~]|["\\]')
_QUOTING = re.compile(rb'["\\]')
_LENGTH_LETTERS = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"


class Blob(NamedTuple):
    """A file as git sees it. `data` is None if it was not read."""

    path: bytes
    mode: int
    data: bytes | None


def section(old: Blob | None, new: Blob | None, *, edited: bool, binary: bool) -> bytes:
    """`edited` says that the content differs. Without `binary` the section is only for people: it
    leaves out what is not text, and spells `café` as that.
    """
    brief = not binary
    lines = list(_header(old, new, brief))
    if edited:
        before, after = old.data if old else b"", new.data if new else b""
        names = [_name(b"a/", old, brief), _name(b"b/", new, brief)]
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
    # Latin-1 maps each byte to one character and back, so any encoding passes through unchanged.
    for row in hunk_rows(before.decode("latin-1"), after.decode("latin-1")):
        yield row.encode("latin-1") + b"\n"


def _header(old: Blob | None, new: Blob | None, brief: bool) -> Iterator[bytes]:
    source, target = old or new, new or old
    assert source and target
    yield b"diff --git %s %s\n" % (_name(b"a/", source, brief), _name(b"b/", target, brief))
    if old is None:
        yield b"new file mode %o\n" % target.mode
    elif new is None:
        yield b"deleted file mode %o\n" % source.mode
    elif old.mode != new.mode:
        yield b"old mode %o\nnew mode %o\n" % (old.mode, new.mode)
    if source.path != target.path:
        yield b"rename from %s\n" % _name(b"", source, brief)
        yield b"rename to %s\n" % _name(b"", target, brief)


def _name(prefix: bytes, blob: Blob | None, brief: bool) -> bytes:
    if blob is None:
        return b"/dev/null"
    is_readable = brief and blob.path.decode(errors="surrogateescape").isprintable()
    pattern = _QUOTING if is_readable else _ESCAPED
    escaped, count = pattern.subn(lambda match: b"\\%03o" % match[0][0], prefix + blob.path)
    return b'"%s"' % escaped if count or escaped.endswith(b" ") else escaped


def is_text(data: bytes) -> bool:
    return len(data) <= LARGEST_TEXT and 0 not in data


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
