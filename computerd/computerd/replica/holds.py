"""Keeps the host's changes out of a unit that is in use here, such as an open database.

Say that a server has `app.db` open, when word comes that another sandbox has written `app.db-wal`.
Showing that would give the server a log that is not its own, and its next checkpoint would corrupt
the database. So all the host's changes to a unit wait in the backlog while it has a local change,
or a program has it open for writing. Until then, commands here go on with their own version.

A commit then says which revision each such unit is still based on. From that, the host can tell
that both sides changed it, and can put this side's version together whole.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, product
from typing import Generic, NamedTuple

from computer_protocol import limits
from computer_protocol import units as rule
from computer_protocol.messages import Behind
from computer_protocol.tree import CONTENT, FIXED, NodeId, Revision
from computer_protocol.units import FolderKind

from .tree import DIRECTORY, N, Tree


@dataclass
class Use(Generic[N]):
    """What commands are doing that the journal does not show. A projection fills it in."""

    files: Callable[[], Iterable[tuple[N, bytes]]] = tuple  # Those that may be being written.
    directories: Callable[[], Iterable[N]] = tuple  # Those that a process works in.


class _Folder(NamedTuple, Generic[N]):
    top: N
    kind: FolderKind
    inside: bytes  # The path from `top`, with a last slash unless it is empty.


class Holds(Generic[N]):
    """The units of a tree as it is now. Each is known by the place of its main file or folder."""

    def __init__(
        self, tree: Tree[N], waiting: dict[NodeId, dict[bytes, NodeId]], use: Use[N]
    ) -> None:
        self.above_held: set[N] = set()  # The directories that lead to what `blocks` has held.
        self._tree = tree
        self._waiting = waiting
        self._use = use
        self._folders: dict[N, _Folder[N] | None] = {}
        self._served: dict[N, bool] = {}

    def blocks(self, parent: N, name: bytes) -> bool:
        """Whether the host's change at this place has to wait."""
        if not (unit := self.unit(parent, name)):
            return False
        if not (unit in self._changed or unit in self._open or self._has_server(parent)):
            return False
        if parent not in self.above_held:
            self.above_held.update([parent, *parent.ancestors()])
        return True

    def unit(self, parent: N, name: bytes) -> tuple[N, bytes] | None:
        if folder := self._folder(parent):
            return None if folder.kind.apart.fullmatch(folder.inside + name) else self._key(folder)
        main = rule.main_of(name)
        if (node := parent.children.get(main)) is None:
            is_unit = main != name or self._has_companion(parent, main)
        elif node.kind is DIRECTORY or not rule.may_be_database(main, node.size):
            is_unit = False
        else:
            is_alone = main == name and not self._has_companion(parent, main)
            is_unit = not is_alone or rule.is_database(main, node.size)
        return (parent, main) if is_unit else None

    def key(self, parent: N, name: bytes) -> tuple[N, bytes]:
        """The unit that a place is in, or would be in if it became one."""
        folder = self._folder(parent)
        if folder and not folder.kind.apart.fullmatch(folder.inside + name):
            return self._key(folder)
        return parent, rule.main_of(name)

    def places(self, node: N) -> Iterable[tuple[N, bytes]]:
        """Where a node is or, if a local change has removed it, where it was."""
        return node.places or ([self._former[node]] if node in self._former else [])

    @cached_property
    def _former(self) -> dict[N, tuple[N, bytes]]:
        journals = self._tree.sent, self._tree.dirty
        return {old: place for each in journals for place, old in each.entries.items() if old}

    @cached_property
    def _changed(self) -> set[tuple[N, bytes]]:
        tree = self._tree
        busy: set[tuple[N, bytes]] = set()
        for journal in (tree.sent, tree.dirty):
            written = (node.places for node, flags in journal.nodes.items() if flags & CONTENT)
            busy.update(self.key(*place) for place in chain(journal.entries, *written))
        return busy

    @cached_property
    def _open(self) -> set[tuple[N, bytes]]:
        return {self.key(*place) for place in self._use.files()}

    @cached_property
    def _inhabited(self) -> set[N]:
        return set(self._use.directories())

    def _has_server(self, parent: N) -> bool:
        """An idle server may have no file open. It works in its folder, beside its lock file."""
        folder = self._folder(parent)
        if not folder or folder.kind.label != "database":
            return False
        if folder.top not in self._served:
            is_locked = any(map(folder.kind.scratch.fullmatch, folder.top.children))
            self._served[folder.top] = is_locked and folder.top in self._inhabited
        return self._served[folder.top]

    def _has_companion(self, parent: N, main: bytes) -> bool:
        waiting = self._waiting.get(parent.id, ())
        return any(name in waiting or self._has(parent, name) for name in rule.companions(main))

    def _has(self, directory: N, name: bytes) -> bool:
        return name in directory.children or self._tree.is_changed(directory, name)

    def _key(self, folder: _Folder[N]) -> tuple[N, bytes]:
        return next(iter(self.places(folder.top)), (folder.top, b""))

    def _folder(self, directory: N) -> _Folder[N] | None:
        if directory in self._folders:
            return self._folders[directory]
        trail: list[tuple[N, bytes]] = []
        above: N | None = directory
        while above and above not in self._folders:
            self._folders[above] = None
            parent, name = next(iter(self.places(above)), (None, b""))
            trail.append((above, name))
            above = parent
        found = self._folders[above] if above else None
        for each, name in reversed(trail):
            if found:
                found = found._replace(inside=found.inside + name + b"/")
            elif name or each.id in FIXED:
                kind = rule.folder_kind(b"" if each.id in FIXED else name, partial(self._has, each))
                found = _Folder(each, kind, b"") if kind else None
            self._folders[each] = found
        return found


class Lag(Generic[N]):
    """Remembers, for each unit or name with a change in the backlog, when it was last in step."""

    def __init__(self) -> None:
        self._since: dict[tuple[N, bytes], Revision] = {}
        self._applied = Revision(0)  # The revision up to which all else is shown.
        self._committed: list[tuple[list[tuple[N, bytes]], Revision]] = []

    def note_commit(self, places: list[tuple[N, bytes]], revision: Revision) -> None:
        """The host had the units at these places as we did, at this revision."""
        self._committed.append((places, revision))

    def update(
        self, holds: Holds[N], waiting: Iterable[tuple[N, bytes]], revision: Revision
    ) -> None:
        """All that the host has said up to `revision` is now shown, or is `waiting`."""
        keys = (holds.key(*place) for place in waiting)
        self._since = since = {key: self._since.get(key, self._applied) for key in keys}
        for places, committed in self._committed if since else ():
            since.update((key, committed) for at in places if (key := holds.key(*at)) in since)
        self._applied, self._committed = revision, []

    def report(
        self, holds: Holds[N], places: list[tuple[N, bytes]]
    ) -> tuple[Revision, list[Behind]]:
        """For a commit that writes to these places: its revision, and what is behind that."""
        if not self._since:
            return self._applied, []
        keys = {holds.key(*place) for place in places if holds.unit(*place)}
        above = {each for directory, _ in keys for each in (directory, *directory.ancestors())}
        wanted = chain(keys, (place for directory in above for place in directory.places))
        behind = [Behind(at[0].id, at[1], self._since[at]) for at in wanted if at in self._since]
        return self._applied, behind[: limits.MAX_BEHIND]


def places_of(
    tree: Tree[N], shown: Mapping[NodeId, bytes], paths: Iterable[bytes]
) -> Iterator[tuple[N, bytes]]:
    """Where these paths lead, given where each top is shown. A top itself has an empty name."""
    for path, (top, start) in product(paths, shown.items()):
        if (path + b"/").startswith(prefix := start.rstrip(b"/") + b"/"):
            *folders, name = path[len(prefix) :].split(b"/")
            directory = tree.tops.get(top)
            for each in folders:
                directory = directory and directory.children.get(each)
            if directory:
                yield directory, name


def directories_at(
    tree: Tree[N], shown: Mapping[NodeId, bytes], paths: Iterable[bytes]
) -> Iterator[N]:
    for parent, name in places_of(tree, shown, paths):
        if node := parent.children.get(name) if name else parent:
            yield node
