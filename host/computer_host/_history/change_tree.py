"""Changes grouped by folder, so that a page of them costs the same however many there are."""

import heapq
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain

from computer_protocol.tree import Kind

from .._common.results import FileKind
from .._common.root import WORKSPACE_DIR, is_within, spelled
from .._store.diff import KIND_NAMES, ChangeKind, Delta

_PAGE = 200
_MOST_UNFOLDED = 60
_GRAVITY = ("removed", "modified", "renamed", "added")


@dataclass(frozen=True)
class Row:
    """A changed file, or a folder that holds `count` changes, of which `removed` are removals.

    `kind` is null for a folder that only holds them. `name` has slashes where folders hold nothing
    but the next. `rows` is null until the folder is asked for, if it holds many.
    """

    name: str
    path: str
    file_kind: FileKind
    kind: ChangeKind | None
    old_path: str | None
    mode_only: bool = False
    conflict: bool = False
    count: int = 0
    removed: int = 0
    rows: "list[Row] | None" = None


@dataclass
class Folder:
    own: list[Delta] = field(default_factory=list)
    files: dict[bytes, list[Delta]] = field(default_factory=dict)
    folders: dict[bytes, "Folder"] = field(default_factory=dict)
    count: int = 0
    removed: int = 0

    @cached_property
    def file_names(self) -> list[bytes]:
        return sorted(self.files)

    @property
    def counted(self) -> list[Delta]:
        """A folder that came or went with its files is no change of its own."""
        has_content = self.files or self.folders
        return [each for each in self.own if not has_content or (each.old and each.new)]


class ChangeTree:
    """What was both renamed and modified is one change here, a rename.

    `contested` are changes that a merge would leave out, as conflicts.
    """

    def __init__(self, deltas: Iterable[Delta], contested: Sequence[Delta] = ()) -> None:
        self._contested = set(contested)
        self._renames: list[Delta] = []
        self._folders = {b"": Folder()}
        self.counts: Counter[ChangeKind] = Counter()
        for delta in chain(deltas, contested):
            self._add(delta)
        for path, folder in reversed(self._folders.items()):  # Each before its parent.
            self.counts.update(each.kind for each in folder.counted)
            folder.count += len(folder.counted)
            folder.removed += sum(each.new is None for each in folder.counted)
            if path:
                parent = self._folders[path.rpartition(b"/")[0]]
                parent.count += folder.count
                parent.removed += folder.removed

    @property
    def total(self) -> int:
        return self._folders[b""].count

    def of_file(self, path: bytes) -> list[Delta]:
        parent, _, name = path.rpartition(b"/")
        return self._folders.get(parent, Folder()).files.get(name, [])

    def under(self, path: bytes) -> Iterator[Delta]:
        """The changes at or under a path, and the renames that lead out of it, in no order."""
        for each in self._renames:
            assert each.old and each.new
            if is_within(each.old.path, path) and not is_within(each.new.path, path):
                yield each
        yield from self.of_file(path)
        pending = [self._folders.get(path, Folder())]
        for folder in pending:
            yield from folder.own
            yield from (each for deltas in folder.files.values() for each in deltas)
            pending += folder.folders.values()

    def first(self, count: int) -> list[tuple[ChangeKind, str, str | None]]:
        """(kind, path, old path) for the changes that matter most: removals, then edits."""
        found: list[tuple[bytes, Delta]] = []
        for path, folder in self._folders.items():
            found += ((path + b"/", each) for each in folder.counted)
            found += ((path + b"/" + k, each) for k, v in folder.files.items() for each in v)
        chosen = heapq.nsmallest(count, found, key=lambda it: (_GRAVITY.index(it[1].kind), it[0]))
        return [(delta.kind, spelled(path), _old_path(delta)) for path, delta in chosen]

    def page(self, path: bytes, offset: int) -> tuple[list[Row], int | None]:
        """Some of a folder's rows, folders first, and the offset of the next if there are more.

        The last page of /workspace also has a row for each thing beside it, under its whole path.
        """
        folder = self._folders.get(path, Folder())
        inner, end = sorted(folder.folders), offset + _PAGE
        room, is_top = _MOST_UNFOLDED, path == WORKSPACE_DIR
        rows = [self._row(b".", path, each) for each in folder.own if is_top and not offset]
        for name in inner[offset:end]:
            is_unfolded = folder.folders[name].count <= room
            if is_unfolded:
                room -= folder.folders[name].count
            rows.append(self._folder_row(path, name, is_unfolded))
        for name in folder.file_names[max(0, offset - len(inner)) : max(0, end - len(inner))]:
            rows += (self._row(name, path + b"/" + name, each) for each in folder.files[name])
        if end < len(inner) + len(folder.files):
            return rows, end
        return rows + self._beside_workspace() if is_top else rows, None

    def _beside_workspace(self) -> list[Row]:
        root = self._folders[b""]
        names = sorted(root.folders.keys() - {WORKSPACE_DIR[1:]})
        rows = [self._row(b"", b"", each) for each in root.own]
        rows += (self._folder_row(b"", name, False) for name in names)
        rows += (self._row(k, b"/" + k, each) for k in root.file_names for each in root.files[k])
        return [replace(row, name=row.path) for row in rows]

    def _folder_row(self, parent: bytes, name: bytes, is_unfolded: bool) -> Row:
        folder = self._folders[parent + b"/" + name]
        while len(folder.folders) == 1 and not (folder.files or folder.counted):
            ((inner, folder),) = folder.folders.items()
            name += b"/" + inner
        path = parent + b"/" + name
        is_leaf = not (folder.files or folder.folders)
        rows = self.page(path, 0)[0] if is_unfolded or is_leaf else None
        row = Row(os.fsdecode(name), spelled(path), "directory", None, None)
        row = self._row(name, path, folder.own[0]) if folder.own else row
        return replace(row, count=folder.count, removed=folder.removed, rows=rows)

    def _row(self, name: bytes, path: bytes, delta: Delta) -> Row:
        subject = delta.new or delta.old
        assert subject
        file_kind = KIND_NAMES[subject.node.kind]
        contents = {(each.node.kind, each.node.content) for each in (delta.old, delta.new) if each}
        is_contested = delta in self._contested
        mode_only = delta.kind == "modified" and len(contents) == 1 and not is_contested
        facts = file_kind, delta.kind, _old_path(delta), mode_only, is_contested
        return Row(os.fsdecode(name), spelled(path), *facts)

    def _add(self, delta: Delta) -> None:
        subject = delta.new or delta.old
        assert subject
        is_file = subject.node.kind is not Kind.DIRECTORY
        if is_file:
            parent, _, name = subject.path.rpartition(b"/")
            folder = self._folders.get(parent) or self._create(parent)
            known = folder.files.setdefault(name, [])
        else:
            folder = self._create(subject.path)
            known = folder.own
        if known and known[-1][1:] == delta[1:]:
            return
        known.append(delta)
        if delta.kind == "renamed":
            self._renames.append(delta)
        if is_file:
            folder.count += 1
            folder.removed += delta.new is None
            self.counts[delta.kind] += 1

    def _create(self, path: bytes) -> Folder:
        missing = []
        while path not in self._folders:
            path, _, name = path.rpartition(b"/")
            missing.append(name)
        folder = self._folders[path]
        for name in reversed(missing):
            path += b"/" + name
            folder = self._folders[path] = folder.folders.setdefault(name, Folder())
        return folder


def _old_path(delta: Delta) -> str | None:
    return spelled(delta.old.path) if delta.old and delta.kind == "renamed" else None
