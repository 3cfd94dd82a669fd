"""One file's part of a patch, in git's format."""

import hashlib
import io
import re
from collections.abc import Iterator
from typing import NamedTuple

from computer_protocol.limits import MIB

from .._common.hunks import hunk_text
from .._files.encoding import Encoding, detect, uses_lone_cr
from .binary_patch import binary_hunk

LARGEST_TEXT = 16 * MIB

_ESCAPED = re.compile(rb'[^ -~]|["\\]')
_QUOTING = re.compile(rb'["\\]')


class Blob(NamedTuple):
    """A file as git sees it. `data` is None if it was not read."""

    path: bytes
    mode: int
    data: bytes | None


def section(old: Blob | None, new: Blob | None, *, edited: bool, binary: bool) -> bytes:
    """`edited` says that the content differs. Without `binary` the section is only for people: it
    leaves out what is not text, shows text in any encoding as UTF-8, and spells `café` as that.
    """
    written = io.BytesIO()
    written.writelines(_header(old, new, not binary))
    if edited:
        written.writelines(_to_apply(old, new) if binary else _to_read(old, new))
    return written.getvalue()


def readable(before: bytes | None, after: bytes | None, names: tuple[bytes, bytes]) -> bytes:
    """How two versions differ, for people, in UTF-8. A version that is None was too large."""
    if before is not None and after is not None:
        if before == after:
            return b""
        if max(len(before), len(after)) <= LARGEST_TEXT and (found := _lines(before, after, names)):
            return found.encode(errors="surrogateescape")
    return b"Binary files %s and %s differ\n" % names


def _to_read(old: Blob | None, new: Blob | None) -> Iterator[bytes]:
    names = _name(b"a/", old, True), _name(b"b/", new, True)
    yield readable(old.data if old else b"", new.data if new else b"", names)


def _lines(before: bytes, after: bytes, names: tuple[bytes, bytes]) -> str:
    """Empty if a version is not text, or if they differ only in what cannot be decoded."""
    was, now = detect(before), detect(after)
    if not (was and now):
        return ""
    old, new = was.text(before), now.text(after)
    if uses_lone_cr(old + new):
        old, new = old.replace("\r", "\n"), new.replace("\r", "\n")
    heading = ""
    if before and after and was != now:
        heading = f"old encoding {_label(was)}\nnew encoding {_label(now)}\n"
    if old != new:
        heading += _file_rows(names).decode(errors="surrogateescape")
    return heading + "".join(hunk_text(old, new))


def _label(encoding: Encoding) -> str:
    return f"{encoding.codec} with BOM" if encoding.bom else encoding.codec


def _to_apply(old: Blob | None, new: Blob | None) -> Iterator[bytes]:
    before, after = old.data if old else b"", new.data if new else b""
    assert before is not None and after is not None
    # A patch's rows are the file's own bytes, and cannot hold a NUL. So UTF-16 goes as data too.
    if any(len(data) > LARGEST_TEXT or 0 in data for data in (before, after)):
        yield b"index %s..%s\nGIT binary patch\n" % (_object_id(old), _object_id(new))
        yield from binary_hunk(before, after)
        yield from binary_hunk(after, before)
    elif before != after:
        yield _file_rows((_name(b"a/", old, False), _name(b"b/", new, False)))
        # Latin-1 maps each byte to one character and back, so any encoding passes through.
        for rows in hunk_text(before.decode("latin-1"), after.decode("latin-1")):
            yield rows.encode("latin-1")


def _file_rows(names: tuple[bytes, bytes]) -> bytes:
    old, new = (name + b"\t" if b" " in name else name for name in names)
    return b"--- %s\n+++ %s\n" % (old, new)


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


def _object_id(blob: Blob | None) -> bytes:
    if blob is None or blob.data is None:
        return b"0" * 40
    digest = hashlib.sha1(b"blob %d\0" % len(blob.data), usedforsecurity=False)
    digest.update(blob.data)
    return digest.hexdigest().encode()
