"""A git repository in the workspace, read from one revision's files and changed through an edit."""

import os
import re
import struct
import time
import zlib
from collections.abc import Iterable, Mapping
from functools import cached_property, lru_cache

from computer_protocol.content import HOLE, Layout
from computer_protocol.tree import WORKSPACE, Kind, Node

from .._files import operations
from .._files.generated import StoredFiles
from .._files.git_index import LARGEST_INDEX, IndexEntry, write_index
from .._files.repository import Repository, is_plain
from .._store import chunks
from .._store.edit import Edit
from .._store.view import View
from .combine import EntryChanges
from .objects import OBJECT_ID, TREE, Entry, GitError, Object, Objects, id_of, with_header
from .packs import Pack, Ranges, read_loose
from .refs import BRANCHES, Head, clashing, is_ref, operation_among

_PACKED_REF = re.compile(rb"^(%b) (refs/.+)\n(?:\^.*\n)?" % OBJECT_ID.pattern, re.M)
_SUBMODULE_PATH = re.compile(rb"^[ \t]*path[ \t]*=[ \t]*(.*\S)", re.M)
_DAMAGE = (ValueError, IndexError, struct.error, zlib.error)
_CACHED_CHUNKS = 256


class StoredRepository:
    """Paths are from the workspace's root, with a slash before each name."""

    def __init__(self, view: View, files: StoredFiles, repository: Repository) -> None:
        self._view, self._files, self._repository = view, files, repository
        self.top, self.git_dir, self.common_dir = (
            path.removeprefix(files.root)
            for path in (repository.top, repository.git_dir, repository.common_dir)
        )
        self.hash_size = repository.hash_size
        self._chunk = lru_cache(_CACHED_CHUNKS)(lambda each: chunks.read(view.db, each))

    @classmethod
    def at(cls, view: View, top: bytes) -> "StoredRepository | None":
        files = StoredFiles(view)
        repository = Repository.at(files, files.root + top)
        return cls(view, files, repository) if repository else None

    @cached_property
    def head(self) -> Head:
        if self.node(self.common_dir + b"/reftable"):
            raise GitError("the workspace's repository keeps its refs in reftables")
        text = (self.read(self.git_dir + b"/HEAD") or b"").strip()
        if OBJECT_ID.fullmatch(text):
            return Head(None, text)
        if not is_ref(branch := text.removeprefix(b"ref:").strip()):
            raise GitError("the HEAD of the workspace's repository is damaged")
        return Head(branch, self.refs.get(branch))

    @cached_property
    def refs(self) -> dict[bytes, bytes]:
        """Those that name an object, and not another ref."""
        found = {name: target for target, name in _PACKED_REF.findall(self.packed_refs)}
        for name, node in self._view.walk(b"refs", self.node(self.common_dir + b"/refs")):
            if node.kind is not Kind.DIRECTORY:
                found[name] = (self.read(self.common_dir + b"/" + name) or b"").strip()
        return {k: v for k, v in found.items() if is_ref(k) and OBJECT_ID.fullmatch(v)}

    @cached_property
    def packed_refs(self) -> bytes:
        return self.read(self.common_dir + b"/packed-refs") or b""

    @cached_property
    def operation(self) -> str | None:
        return operation_among(self.names(self.git_dir))

    @cached_property
    def index(self) -> list[IndexEntry]:
        try:
            return self._repository.index()
        except ValueError as error:
            raise GitError(f"git's index in the workspace is unreadable ({error})") from None

    @property
    def is_locked(self) -> bool:
        return self.node(self.git_dir + b"/index.lock") is not None

    def staged(self) -> dict[bytes, Entry]:
        return {e.path: Entry(e.mode, e.id.hex().encode()) for e in self.index if not e.stage}

    def submodules(self) -> list[bytes]:
        found = _SUBMODULE_PATH.findall(self.read(self.top + b"/.gitmodules") or b"")
        return [path for each in found if (path := each.strip(b'"')) and is_plain(path)]

    def has(self, object_id: bytes) -> bool:
        return bool(self._loose(object_id) or self._packed(object_id))

    def find(self, object_id: bytes) -> Object | None:
        try:
            if node := self._loose(object_id):
                found = read_loose(self._ranges(node))
            elif packed := self._packed(object_id):
                found = packed[0].read(packed[1])
            else:
                return None
            if id_of(*found, self.hash_size) != object_id:
                raise ValueError("its content does not match its name")
        except _DAMAGE as error:
            what = f"git's object {object_id.decode()} in the workspace"
            raise GitError(f"{what} cannot be read ({error})") from None
        return found

    def read(self, path: bytes) -> bytes | None:
        return self._files.read(self._files.root + path, LARGEST_INDEX)

    def node(self, path: bytes) -> Node | None:
        return self._files.node(self._files.root + path)

    def names(self, directory: bytes) -> list[bytes]:
        node = self.node(directory)
        return sorted(self._view.children(node.id)) if node else []

    def _loose(self, object_id: bytes) -> Node | None:
        node = self.node(loose_path(self.common_dir, object_id))
        return node if node and node.kind is Kind.FILE else None

    def _packed(self, object_id: bytes) -> tuple[Pack, int] | None:
        raw_id = bytes.fromhex(object_id.decode())
        return next(((p, at) for p in self._packs if (at := p.offset(raw_id))), None)

    @cached_property
    def _packs(self) -> list[Pack]:
        packs, folder = [], self.common_dir + b"/objects/pack"
        for name in self.names(folder):
            stem = folder + b"/" + name.removesuffix(b".idx")
            index, data = self.node(stem + b".idx"), self.node(stem + b".pack")
            if index and data and index.kind is data.kind is Kind.FILE:
                try:
                    packs.append(Pack(self._ranges(index), self._ranges(data), self.hash_size))
                except _DAMAGE:  # Git passes over such a pack too.
                    continue
        return packs

    def _ranges(self, node: Node) -> Ranges:
        layout = Layout(node.content)

        def read(start: int, end: int) -> bytes:
            return b"".join(
                bytes(length) if chunk == HOLE else self._chunk(chunk)[offset : offset + length]
                for chunk, offset, length in layout.cover(start, end)
            )

        return read


class Update:
    """Gathers changes to a stored repository's files. In `files`, None removes one."""

    def __init__(self, top: bytes, old: StoredRepository | None, hash_size: int) -> None:
        self.files: dict[bytes, bytes | None] = {}
        self.git_dir = old.git_dir if old else top + b"/.git"
        self.common_dir = old.common_dir if old else self.git_dir
        self._old, self._hash_size = old, hash_size

    def add_made(self, objects: Objects, tips: Iterable[bytes]) -> None:
        """Store the objects that were made for these, as loose ones."""

        def is_new(object_id: bytes) -> bool:
            return object_id in objects.made and not (self._old and self._old.has(object_id))

        for object_id, found in objects.lacking(tips, lambda ids: list(filter(is_new, ids))):
            self.files[loose_path(self.common_dir, object_id)] = zlib.compress(with_header(*found))

    def set_refs(self, refs: Mapping[bytes, bytes | None], committer: bytes, why: bytes) -> None:
        """Each move is logged, so that git keeps what a ref named before."""
        before = self._old.refs if self._old else {}
        after = {name for name, target in {**before, **refs}.items() if target}
        if clashes := clashing(after) & refs.keys():
            first = os.fsdecode(min(clashes))
            raise GitError(f"{first} clashes with the name of another ref in the workspace")
        for name, target in refs.items():
            self.files[self.common_dir + b"/" + name] = target and target + b"\n"
            log = self.common_dir + b"/logs/" + name
            if target is None:
                self.files[log] = None
            elif before.get(name):
                self._log(log, before[name], target, committer, why)
        if self._old and None in refs.values():

            def unless_removed(line: re.Match[bytes]) -> bytes:
                return line[0] if refs.get(line[2], line[1]) else b""

            packed = _PACKED_REF.sub(unless_removed, self._old.packed_refs)
            if packed != self._old.packed_refs:
                self.files[self.common_dir + b"/packed-refs"] = packed

    def set_head(self, head: Head, committer: bytes, why: bytes) -> None:
        """Its branch is for `set_refs` to move."""
        before = self._old.head if self._old else None
        text = b"ref: " + head.branch if head.branch else head.commit
        if text and not (before and head.branch and before.branch == head.branch):
            self.files[self.git_dir + b"/HEAD"] = text + b"\n"
        if before and before.commit and head.commit and before != head:
            if before.branch != head.branch:  # `git status` and `git switch -` read these words.
                ends = (
                    (e.branch or e.commit or b"").removeprefix(BRANCHES) for e in (before, head)
                )
                why = b"checkout: moving from %b to %b" % tuple(ends)
            self._log(self.git_dir + b"/logs/HEAD", before.commit, head.commit, committer, why)

    def set_index(self, entries: Iterable[IndexEntry]) -> None:
        """An entry that stays the same keeps its cached times, which saves git reading its file."""
        known = {each.meaning: each for each in self._old.index} if self._old else {}
        wanted = [known.get(each.meaning, each) for each in entries]
        if not self._old or wanted != self._old.index:
            self.files[self.git_dir + b"/index"] = write_index(wanted, self._hash_size)

    def edit_index(self, edits: EntryChanges) -> None:
        assert self._old
        entries = {each.path: each for each in self._old.index}
        if any(each.stage for each in entries.values()):
            raise GitError("git has unresolved conflicts in the workspace")
        if any(each.mode == TREE for each in entries.values()):
            raise GitError("the workspace has a sparse index: turn `index.sparse` off there")
        for path, (_, new) in edits.items():
            old = entries.pop(path, None)
            if new:
                entry = IndexEntry.new(path, new.mode, bytes.fromhex(new.id.decode()))
                is_sparse = old is not None and old.more_flags == b"\x40\0"
                entries[path] = (
                    old._replace(stat=entry.stat, id=entry.id) if old and is_sparse else entry
                )
        for path in clashing(entries) - edits.keys():  # A staged file where a folder now is.
            del entries[path]
        self.set_index(entries.values())

    def _log(self, path: bytes, old: bytes, new: bytes, committer: bytes, why: bytes) -> None:
        earlier = self._old and self._old.read(path)
        self.files[path] = (earlier or b"") + b"%b %b %b\t%b\n" % (old, new, committer, why)


def loose_path(common_dir: bytes, object_id: bytes) -> bytes:
    return b"%b/objects/%b/%b" % (common_dir, object_id[:2], object_id[2:])


def write_files(edit: Edit, files: Mapping[bytes, Node | None]) -> None:
    """Put nodes at paths, in place of whatever is there or in their way. No link is followed."""
    for path, node in sorted(files.items(), key=lambda item: (item[1] is not None, item[0])):
        parent, (*directories, name) = WORKSPACE, path.split(b"/")[1:]
        for each in directories:
            found = edit.node(edit.child(parent, each)) if parent else None
            if node and not (found and found.kind is Kind.DIRECTORY):
                if found:
                    operations.remove_tree(edit, parent, each)
                edit.link(parent, each, operations.new_directory(edit))
            parent = parent and edit.child(parent, each)
        old = edit.node(edit.child(parent, name)) if parent else None
        if old and node and old.kind is node.kind is Kind.DIRECTORY:
            edit.update(old.id, mode=node.mode)
            continue
        # Git trusts an entry's cached times only if the index is newer than they are. So a
        # rewritten index keeps its age, or an edit made in the same instant would go unseen.
        mtime_ns = old.mtime_ns if old and path.endswith(b".git/index") else time.time_ns()
        if old and node and old.kind is node.kind is Kind.FILE and old.links == 1:
            mtime_ns = old.mtime_ns if old.content == node.content else mtime_ns
            edit.update(
                old.id, mode=node.mode, mtime_ns=mtime_ns, size=node.size, content=node.content
            )
            continue
        if old:
            operations.remove_tree(edit, parent, name)
        if node:
            edit.link(
                parent, name, edit.create(node.kind, node.mode, mtime_ns, node.size, node.content)
            )
        if old or node:
            operations.touch(edit, parent)
