"""Merges a system's shared lists entry by entry: its packages, users and libraries.

Every install adds to the end of the same few files, or sorts into them, so a merge by line would
report a clash where there is none. Here each file is cut into records that have a key.
"""

import re
import struct
from collections.abc import Callable
from itertools import pairwise
from typing import Final, NamedTuple, TypeAlias

Key: TypeAlias = tuple[bytes, ...]  # The first part is a name that people know.
Records: TypeAlias = dict[Key, bytes]


class ClashError(Exception):
    """Two sides' changes to a system cannot both hold. Its one argument says why, in bytes."""


class Format(NamedTuple):
    split: Callable[[bytes], Records]
    join: Callable[[Records], bytes] = lambda records: b"".join(records.values())

    def merge(self, base: bytes, ours: bytes, theirs: bytes) -> bytes:
        return self.join(_by_key(*map(self.split, (base, ours, theirs))))


def _by_key(base: Records, ours: Records, theirs: Records) -> Records:
    merged = {}
    for key in {**ours, **theirs}:
        was, mine, other = (each.get(key) for each in (base, ours, theirs))
        if was != mine != other != was:
            raise ClashError(b"each side has changed %b in its own way" % key[0])
        if (kept := mine if other == was else other) is not None:
            merged[key] = kept
    return merged


def paragraphs(data: bytes, *key_fields: bytes) -> Records:
    """Records that end in an empty line, and have a `Name: value` on each line."""
    found = (each.strip(b"\n") + b"\n\n" for each in data.split(b"\n\n") if each.strip())
    return _keyed([(tuple(field(each, name) for name in key_fields), each) for each in found])


def field(paragraph: bytes, name: bytes) -> bytes:
    found = re.search(rb"(?m)^%b:(.*(?:\n .*)*)" % name, paragraph)
    return found[1].strip() if found else b""


def _lines(key: bytes, each: int = 1) -> Callable[[bytes], Records]:
    """`key` matches the part of a record that names it, and a record has `each` lines."""

    def split(data: bytes) -> Records:
        lines = [line + b"\n" for line in data.splitlines()]
        found = (b"".join(lines[at : at + each]) for at in range(0, len(lines), each))
        return _keyed([((match[0] if (match := re.search(key, it)) else it,), it) for it in found])

    return split


def _keyed(pairs: list[tuple[Key, bytes]]) -> Records:
    records: Records = {}
    for key, record in pairs:
        records[key] = records.get(key, b"") + record  # Those of one key go together.
    return records


class _Accounts(Format):
    def merge(self, base: bytes, ours: bytes, theirs: bytes) -> bytes:
        """Both sides take the next free id, and each one's files would belong to the other too."""
        merged = super().merge(base, ours, theirs)
        if ids := self._shared_ids(merged) - self._shared_ids(ours) - self._shared_ids(theirs):
            raise ClashError(b"each side has given the id %b to another account" % min(ids))
        return merged

    def _shared_ids(self, data: bytes) -> set[bytes]:
        ids = sorted(re.findall(rb"(?m)^[^:\n]*:(?:[^:\n]*:)??(\d+):", data))
        return {one for one, other in pairwise(ids) if one == other}


# glibc's ld.so.cache: a header, entries that point to names and paths, and then those strings.
_MAGIC: Final = b"glibc-ld.so.cache1.1"
_HEADER: Final = struct.Struct("=20sII20x")  # The numbers of entries, and of the strings' bytes.
_ENTRY: Final = struct.Struct(
    "=iIIIQ"
)  # Flags, name, path, a kernel's version, processor features.


def _split_libraries(data: bytes) -> Records:
    if not data:
        return {}
    try:
        magic, count, _ = _HEADER.unpack_from(data)
        entries = list(_ENTRY.iter_unpack(data[_HEADER.size :][: count * _ENTRY.size]))
        if magic != _MAGIC or any(features for *_, features in entries):
            raise ValueError  # Such entries refer to a further table.
        return {
            (*(data[at : data.index(0, at)] for at in strings), b"%d %d" % (flags, kernel)): b""
            for flags, *strings, kernel, _ in entries
        }
    except (struct.error, ValueError):
        raise ClashError(
            b"each side has added libraries, and their cache is of another kind"
        ) from None


def _join_libraries(records: Records) -> bytes:
    def rank(key: Key) -> tuple[list[tuple[bool, int]], int]:
        """The loader bisects the entries, in this order."""
        parts = re.findall(rb"\d+|\D", key[0])
        by_name = [(it.isdigit(), int(it) if it.isdigit() else it[0]) for it in parts]
        return by_name, int(key[2].split()[0])

    start = _HEADER.size + len(records) * _ENTRY.size
    entries, strings = bytearray(), bytearray()
    for name, path, numbers in sorted(records, key=rank, reverse=True):
        flags, kernel = map(int, numbers.split())
        at = start + len(strings)
        entries += _ENTRY.pack(flags, at, at + len(name) + 1, kernel, 0)
        strings += name + b"\0" + path + b"\0"
    return _HEADER.pack(_MAGIC, len(records), len(strings)) + entries + strings


DPKG_STATUS: Final = Format(lambda data: paragraphs(data, b"Package", b"Architecture"))
APK_INSTALLED: Final = Format(lambda data: paragraphs(data, b"P"))
_LINES: Final = Format(_lines(rb".*"))
_BY_PATH: Final = Format(_lines(rb"/.*"))
_BY_NAME: Final = _lines(rb"[^:]*")
_DEBCONF: Final = Format(lambda data: paragraphs(data, b"Name"))

# By a pattern for the end of the file's path.
IN_DATABASES: Final = {
    rb"/dpkg/status": DPKG_STATUS,
    rb"/dpkg/diversions": Format(_lines(rb".*", each=3)),
    rb"/dpkg/statoverride": _BY_PATH,
    rb"/dpkg/triggers/(?!Unincorp$)[^/]+": _LINES,
    rb"/apk/db/installed": APK_INSTALLED,
    rb"/apk/db/triggers": _LINES,
}
ELSEWHERE: Final[dict[bytes, Format]] = {
    **{
        b"/etc/" + name: _Accounts(_BY_NAME) for name in (b"passwd", b"group", b"subuid", b"subgid")
    },
    **{b"/etc/" + name: Format(_BY_NAME) for name in (b"shadow", b"gshadow")},
    **{b"/var/cache/debconf/%b.dat" % name: _DEBCONF for name in (b"config", b"templates")},
    b"/etc/apk/world": Format(_lines(rb"[^<>=~@\n]+")),
    b"/etc/ld.so.cache": Format(_split_libraries, _join_libraries),
    b"/etc/shells": _LINES,
    b"/var/lib/apt/extended_states": DPKG_STATUS,
    b"/var/lib/ucf/hashfile": _BY_PATH,
    b"/var/lib/ucf/registry": _BY_PATH,
}
