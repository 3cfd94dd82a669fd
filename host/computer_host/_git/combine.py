"""Makes the commit that holds two sides' work, and says what that means for an index."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Final, TypeAlias

from computer_protocol import limits
from computer_protocol.tree import Kind, Node

from .._merge.inputs import Contents
from .._merge.paths import DIRECTORY, NO_ID, PathMerge, PathTree, Step
from .._merge.text import Side, merge_text
from . import graph
from .objects import GITLINK, LINK, TREE, Entry, GitError, Objects, id_of

EntryChanges: TypeAlias = dict[bytes, tuple[Entry | None, Entry | None]]

# A few small trees that name one another can stand for billions of paths.
_MOST_PATHS: Final = 2_000_000
_SUBMODULE: Final = b"submodule at "
_KEPT_HEADERS = re.compile(rb"^(?:author|encoding) .*", re.M)


class Combiner:
    """Makes commits in `objects`, as `committer`, which is a name, an address and a time.

    `overlaps` gathers the paths where their change was left out. `submodules` has the commit to
    take, by path, where both sides have moved one.
    """

    def __init__(
        self,
        objects: Objects,
        committer: Callable[[], bytes],
        prefer: Side | None,
        submodules: Mapping[bytes, bytes],
    ) -> None:
        self.overlaps: list[bytes] = []
        self._objects, self._committer = objects, committer
        self._prefer, self._submodules = prefer, submodules

    def merge(self, ours: bytes, theirs: bytes, message: bytes) -> bytes:
        """One of the two if it holds the other, or else a merge commit."""
        objects = self._objects
        if not (bases := graph.merge_bases(objects, ours, theirs)):
            raise GitError("the two sides have no commit in common")
        if bases in ([ours], [theirs]):
            return ours if bases == [theirs] else theirs
        trees = self._base_tree(bases), objects.tree_of(ours), objects.tree_of(theirs)
        author = b"author " + self._committer()
        return self._commit(self._merge_trees(*trees), [ours, theirs], [author], message + b"\n")

    def replay(self, commits: Iterable[bytes], onto: bytes) -> bytes:
        """As `git rebase` does: merges are left out, and so is what comes to nothing."""
        objects = self._objects
        for commit in map(objects.commit, commits):
            if len(commit.parents) == 1:
                before = objects.tree_of(onto)
                tree = self._merge_trees(objects.tree_of(commit.parents[0]), before, commit.tree)
                if tree != before:
                    headers = _KEPT_HEADERS.findall(commit.headers)
                    onto = self._commit(tree, [onto], headers, commit.message)
        return onto

    def _base_tree(self, bases: list[bytes]) -> bytes | None:
        """After a criss-cross there are several, and their own merge stands in for them."""
        inner = Combiner(self._objects, self._committer, None, {})
        merged = bases[0]
        for other in bases[1:]:
            merged = inner.merge(merged, other, b"")
        return self._objects.tree_of(merged)

    def _commit(
        self, tree: bytes, parents: list[bytes], headers: list[bytes], message: bytes
    ) -> bytes:
        lines = [b"tree " + tree, *(b"parent " + each for each in parents), *headers[:1]]
        lines += [b"committer " + self._committer(), *headers[1:], b"", message]
        return self._objects.add(b"commit", b"\n".join(lines))

    def _merge_trees(self, base: bytes | None, ours: bytes | None, theirs: bytes | None) -> bytes:
        objects, steps = self._objects, {}
        for path, (was, now) in differences(objects, base, theirs, with_trees=True).items():
            if path in self._submodules and (mine := objects.entry(ours, path)) not in (was, now):
                was, now = mine, Entry(GITLINK, self._submodules[path])
            steps[path] = Step(_node(objects, was), _node(objects, now))
        merged = PathMerge(steps, _GitTree(objects, base, ours), _Blobs(objects), self._prefer)
        self.overlaps += [each.path for each in merged.overlaps]
        changes = {
            path: _entry(after)
            for path, (before, after) in merged.outcomes.items()
            if _entry(before) or _entry(after)
        }
        return _edited(objects, ours, changes)


def differences(
    objects: Objects, old: bytes | None, new: bytes | None, with_trees: bool = False
) -> EntryChanges:
    """The paths at which two trees differ. `with_trees` adds those that come or go."""
    found: EntryChanges = {}
    todo = [(b"", old, new)]
    for directory, one, other in todo:
        before, after = objects.tree(one), objects.tree(other)
        for name in {name for name, _ in before.items() ^ after.items()}:
            path, pair = os.path.join(directory, name), (before.get(name), after.get(name))
            inner = [each.id if each and each.mode == TREE else None for each in pair]
            if any(inner):
                todo.append((path, inner[0], inner[1]))
            if not with_trees:
                pair = None if inner[0] else pair[0], None if inner[1] else pair[1]
            if any(pair) and not all(inner):
                found[path] = pair
        if len(found) + len(todo) > _MOST_PATHS or directory.count(b"/") > limits.MAX_DEPTH:
            raise GitError(f"a commit changes over {_MOST_PATHS:,} paths, or nests them too deep")
    return dict(sorted(found.items()))


def restage(
    objects: Objects, changes: EntryChanges, staged: Mapping[bytes, Entry]
) -> tuple[EntryChanges, list[bytes]]:
    """How an index follows its HEAD through `changes`, so that what was staged stays staged.

    Also gives the paths where the two overlap. There, the index gets the new commit's version.
    """
    nothing_yet = id_of(b"blob", b"", objects.hash_size)  # What `git add -N` stages.
    edits: EntryChanges = {}
    overlaps = []
    for path, (old, new) in changes.items():
        mine, result = staged.get(path), new
        is_staged = mine not in (old, new) and not (mine and mine.id == nothing_yet and not old)
        if is_staged and not (result := _merge_entries(objects, old, mine, new)):
            result = new
            overlaps.append(path)
        if result != mine:
            edits[path] = mine, result
    return edits, overlaps


def _merge_entries(
    objects: Objects, old: Entry | None, ours: Entry | None, theirs: Entry | None
) -> Entry | None:
    if not (old and ours and theirs) or {old.mode, ours.mode, theirs.mode} & {LINK, GITLINK}:
        return None
    base, mine, other = (objects.read(each.id, b"blob")[1] for each in (old, ours, theirs))
    data = other if mine == base else mine if other == base else merge_text(base, mine, other)
    mode = ours.mode if theirs.mode == old.mode else theirs.mode
    return None if data is None else Entry(mode, objects.add(b"blob", data))


def _edited(objects: Objects, tree: bytes | None, changes: dict[bytes, Entry | None]) -> bytes:
    """A tree with some files changed. Git keeps no empty directory."""
    directories: dict[bytes, dict[bytes, Entry]] = {b"": dict(objects.tree(tree))}
    for path in changes:
        while (path := os.path.dirname(path)) not in directories:
            found = objects.entry(tree, path)
            directories[path] = dict(objects.tree(found.id) if found and found.mode == TREE else {})
    for path, entry in changes.items():
        directory, name = os.path.split(path)
        directories[directory].pop(name, None)
        if entry:
            directories[directory][name] = entry
    for path in sorted(directories.keys() - {b""}, reverse=True):
        directory, name = os.path.split(path)
        if directories[path]:
            directories[directory][name] = Entry(TREE, objects.add_tree(directories[path]))
        elif not changes.get(path):
            directories[directory].pop(name, None)
    return objects.add_tree(directories[b""])


def _node(objects: Objects, entry: Entry | None) -> Node | None:
    """A blob's id is its content. A submodule merges as a link does: whole, or not at all."""
    if entry is None or entry.mode == TREE:
        return entry and DIRECTORY
    if entry.mode in (LINK, GITLINK):
        target = _SUBMODULE + entry.id if entry.mode == GITLINK else entry.id
        return Node(NO_ID, Kind.SYMLINK, 0o777, 0, len(target), target, 1)
    size = len(objects.read(entry.id, b"blob")[1])
    return Node(NO_ID, Kind.FILE, 0o755 if entry.mode & 0o100 else 0o644, 0, size, entry.id, 1)


def _entry(node: Node | None) -> Entry | None:
    if node is None or node.kind is Kind.DIRECTORY:
        return None
    if node.kind is Kind.FILE:
        return Entry(0o100000 | node.mode, node.content)
    mode = GITLINK if node.content.startswith(_SUBMODULE) else LINK
    return Entry(mode, node.content.removeprefix(_SUBMODULE))


class _GitTree(PathTree):
    def __init__(self, objects: Objects, base: bytes | None, tree: bytes | None) -> None:
        super().__init__()
        self._objects, self._base, self._tree = objects, base, tree

    def read(self, path: bytes) -> Node | None:
        return _node(self._objects, self._objects.entry(self._tree, path))

    def names(self, directory: bytes) -> Iterable[bytes]:
        found = self._objects.entry(self._tree, directory)
        return self._objects.tree(found and found.id)

    def added(self) -> Iterable[bytes]:
        changes = differences(self._objects, self._base, self._tree)
        return [path for path, (was, _) in changes.items() if not was]


class _Blobs(Contents):
    def __init__(self, objects: Objects) -> None:
        self._objects = objects

    def blocks(self, node: Node) -> Iterator[bytes]:
        yield self._objects.read(node.content, b"blob")[1]

    def add(self, data: bytes) -> bytes:
        return self._objects.add(b"blob", data)

    def same(self, one: Node, other: Node) -> bool:
        return (one.kind, one.content) == (other.kind, other.content)
