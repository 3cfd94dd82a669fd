"""Git's objects, wherever they are kept. An id is in hexadecimal, as git prints it."""

import hashlib
import re
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO, Final, NamedTuple, Protocol, TypeAlias

from .._common.errors import ComputerError
from .._files.git_index import digest

TREE: Final = 0o040000
LINK: Final = 0o120000
GITLINK: Final = 0o160000
KINDS: Final = {1: b"commit", 2: b"tree", 3: b"blob", 4: b"tag"}  # By their numbers in a pack.
OBJECT_ID: Final = re.compile(rb"[0-9a-f]{40}(?:[0-9a-f]{24})?")

_NUMBERS = {kind: number for number, kind in KINDS.items()}
_COMMIT = re.compile(rb"tree (%b)\n((?:parent %b\n)*)" % (OBJECT_ID.pattern, OBJECT_ID.pattern))
_COMMITTED = re.compile(rb"^committer (.*>) (\d{1,18}) ", re.M)

Object: TypeAlias = tuple[bytes, bytes]  # Its kind, and its data.


class GitError(ComputerError):
    """A repository cannot be read or changed as asked. The text is a clause that says why."""


class Entry(NamedTuple):
    """What a tree has under a name."""

    mode: int
    id: bytes


class Commit(NamedTuple):
    tree: bytes
    parents: tuple[bytes, ...]
    time: int
    committer: bytes
    headers: bytes
    message: bytes

    @property
    def subject(self) -> str:
        return self.message.partition(b"\n")[0].decode(errors="replace")


class Source(Protocol):
    def find(self, object_id: bytes) -> Object | None: ...


class Objects:
    """The objects of several repositories as one, and those that were `made` from them."""

    def __init__(self, hash_size: int, *sources: Source) -> None:
        self.hash_size = hash_size
        self.made: dict[bytes, Object] = {}
        self._sources = sources
        self._commits: dict[bytes, Commit | None] = {}
        self._trees: dict[bytes, dict[bytes, Entry]] = {}
        self._tree_entry = re.compile(rb"([0-7]{5,6}) ([^\0/]+)\0(.{%d})" % hash_size, re.DOTALL)

    def find(self, object_id: bytes) -> Object | None:
        found = (source.find(object_id) for source in self._sources)
        return self.made.get(object_id) or next(filter(None, found), None)

    def read(self, object_id: bytes, kind: bytes | None = None) -> Object:
        if (found := self.find(object_id)) is None:
            raise GitError(
                f"git's object {object_id.decode()} is missing, as in a shallow or partial clone"
            )
        if kind not in (None, found[0]):
            raise GitError(f"git's object {object_id.decode()} is of the wrong kind")
        return found

    def find_commit(self, object_id: bytes) -> Commit | None:
        """None for one that is not there, such as a parent of a shallow clone's first."""
        if object_id not in self._commits:
            found = self.find(object_id)
            is_commit = found is not None and found[0] == b"commit"
            self._commits[object_id] = _commit(object_id, found[1]) if found and is_commit else None
        return self._commits[object_id]

    def commit(self, object_id: bytes) -> Commit:
        return self.find_commit(object_id) or _commit(*self.read(object_id, b"commit"))

    def tree_of(self, commit: bytes | None) -> bytes | None:
        return self.commit(commit).tree if commit else None

    def tree(self, object_id: bytes | None) -> dict[bytes, Entry]:
        """None stands for the empty tree."""
        if object_id is None:
            return {}
        if object_id not in self._trees:
            self._trees[object_id] = self._entries(object_id, self.read(object_id, b"tree")[1])
        return self._trees[object_id]

    def entry(self, tree: bytes | None, path: bytes) -> Entry | None:
        found = Entry(TREE, tree) if tree else None
        for name in path.split(b"/") if path else ():
            found = self.tree(found.id).get(name) if found and found.mode == TREE else None
        return found

    def add(self, kind: bytes, data: bytes) -> bytes:
        object_id = id_of(kind, data, self.hash_size)
        self.made[object_id] = kind, data
        return object_id

    def add_tree(self, entries: dict[bytes, Entry]) -> bytes:
        def order(name: bytes) -> bytes:
            return name + b"/" if entries[name].mode == TREE else name

        rows = (
            b"%o %b\0%b" % (entries[name].mode, name, bytes.fromhex(entries[name].id.decode()))
            for name in sorted(entries, key=order)
        )
        return self.add(b"tree", b"".join(rows))

    def lacking(
        self, tips: Iterable[bytes], absent: Callable[[list[bytes]], list[bytes]]
    ) -> Iterator[tuple[bytes, Object]]:
        """What a repository needs in order to hold these commits. `absent` picks what it lacks."""
        seen = set(tips)
        todo = absent(list(seen))
        while todo:
            object_id = todo.pop()
            kind, data = self.read(object_id)
            yield object_id, (kind, data)
            named: list[bytes] = []
            if kind == b"commit":
                commit = _commit(object_id, data)
                named = [commit.tree, *commit.parents]
            elif kind == b"tree":
                named = [e.id for e in self._entries(object_id, data).values() if e.mode != GITLINK]
            new = [each for each in dict.fromkeys(named) if each not in seen]
            seen.update(new)
            todo += absent(new)

    def _entries(self, object_id: bytes, data: bytes) -> dict[bytes, Entry]:
        entries, position = {}, 0
        while position < len(data):
            if not (found := self._tree_entry.match(data, position)):
                raise GitError(f"git's tree {object_id.decode()} is damaged")
            entries[found[2]] = Entry(int(found[1], 8), found[3].hex().encode())
            position = found.end()
        return entries


def id_of(kind: bytes, data: bytes, hash_size: int) -> bytes:
    return digest(with_header(kind, data), hash_size).hex().encode()


def with_header(kind: bytes, data: bytes) -> bytes:
    return b"%b %d\0%b" % (kind, len(data), data)


def write_pack(file: BinaryIO, objects: Iterable[Object], hash_size: int) -> int:
    """Fill an empty file with a pack, and return how many objects it holds."""
    file.write(bytes(12))  # The header has their number, so it is written last.
    count = 0
    for kind, data in objects:
        size, header = len(data) >> 4, [_NUMBERS[kind] << 4 | len(data) & 15]
        while size:
            header[-1] |= 0x80
            header.append(size & 0x7F)
            size >>= 7
        file.write(bytes(header) + zlib.compress(data))
        count += 1
    file.seek(0)
    file.write(struct.pack(">4sII", b"PACK", 2, count))
    file.seek(0)
    checksum = hashlib.new("sha1" if hash_size == 20 else "sha256", usedforsecurity=False)
    while block := file.read(1 << 20):
        checksum.update(block)
    file.write(checksum.digest())
    file.seek(0)
    return count


def _commit(object_id: bytes, data: bytes) -> Commit:
    headers, _, message = data.partition(b"\n\n")
    links, committed = _COMMIT.match(data), _COMMITTED.search(headers)
    if not links:
        raise GitError(f"git's commit {object_id.decode()} is damaged")
    committer, time = (committed[1], int(committed[2])) if committed else (b"unknown <>", 0)
    return Commit(links[1], tuple(links[2].split()[1::2]), time, committer, headers, message)
