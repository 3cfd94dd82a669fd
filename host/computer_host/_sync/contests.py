"""Keeps a unit whole when a replica commits to it, and someone else has changed it meanwhile.

merge.py goes file by file, which would pair one side's database with the other's journal. Here the
version that was stored first stands whole, and all of the replica's becomes one conflict. So the
caller who loses is the one whose command is still running, and can be told.

It takes two revisions, in one transaction:

    give_way    In the commit's own revision, the unit is exactly as the replica has it.
    take_back   The next puts the stored version back, and keeps the replica's as the conflict.

A program that has the unit open goes on with its own version: see the daemon's holds.py. Its next
commit builds on the first of those revisions, and replaces the conflict with a newer whole.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import msgspec
from blake3 import blake3
from msgspec.structs import replace

from computer_protocol import limits
from computer_protocol import units as rule
from computer_protocol.chunking import Chunk
from computer_protocol.messages import Commit
from computer_protocol.tree import (
    CONTENT,
    FIXED,
    FIXED_PLACES,
    MODE,
    MTIME,
    NEW,
    NO_NODE,
    OWNER,
    ROOT,
    STRAY,
    EntryChange,
    Kind,
    Node,
    NodeChange,
    NodeId,
    Place,
    Revision,
)

from .._common.results import ConflictKind
from .._common.root import is_within
from .._files.git_index import same_staged
from .._files.paths import joined
from .._history.stored import StoredContents
from .._merge import units
from .._merge.units import MANY, TOP, Locator, Members, Unit
from .._store.edit import Edit, PendingConflict, Tree
from .._store.revisions import is_kept
from .._store.view import Transaction, View, read_head
from .merge import free_name, resolve_alias, version_of


class _Commit:
    """A commit's changes, indexed."""

    def __init__(self, nodes: Sequence[NodeChange], entries: Sequence[EntryChange]) -> None:
        self.nodes = {each.id: each for each in nodes if each.changed and not each.changed & STRAY}
        self.names: dict[NodeId, dict[bytes, NodeId]] = defaultdict(dict)
        self.arrivals: dict[NodeId, Place] = {}
        for entry in entries:
            self.names[entry.parent][entry.name] = entry.new
            self.arrivals[entry.new] = entry.parent, entry.name
        self.moves = [each for each in entries if each.old and each.old in self.arrivals]


class _Seen:
    """The tree as a replica sees it: a stored revision with its commit on top, and no merging."""

    def __init__(self, view: View, commit: _Commit) -> None:
        self._view, self._commit = view, commit

    def node(self, node_id: NodeId) -> Node | None:
        change = self._commit.nodes.get(node_id)
        if change and change.changed & NEW:
            return version_of(change)
        node = self._view.node(node_id) or self._view.last_node(node_id)
        if node and change and change.changed & CONTENT:
            node = replace(node, content=change.content, size=version_of(change).size)
        if node and change and change.changed & (MODE | MTIME):
            node = replace(node, mode=change.mode, mtime_ns=change.mtime_ns)
        if node and change and change.changed & OWNER:
            node = replace(node, owner=change.owner, group=change.group)
        return node

    def child(self, parent: NodeId, name: bytes) -> NodeId:
        changed = self._commit.names.get(parent, {})
        if name in changed or self._is_new(parent):
            return changed.get(name, NO_NODE)
        return self._view.child(parent, name)

    def children(self, parent: NodeId) -> dict[bytes, NodeId]:
        names = self._view.children(parent) | self._commit.names.get(parent, {})
        return {name: node_id for name, node_id in names.items() if node_id}

    def places(self, node_id: NodeId) -> list[Place]:
        """What has been removed still counts as where it last was."""
        if place := self._commit.arrivals.get(node_id):
            return [place]
        return self._view.places(node_id) or [
            each.place for each in self._view.entry_versions(node_id)[-1:]
        ]

    def _is_new(self, node_id: NodeId) -> bool:
        return node_id in self._commit.nodes and bool(self._commit.nodes[node_id].changed & NEW)


class _Where(NamedTuple):
    """A unit's place, in a form that outlasts a merge: the directories above it, nearest first."""

    unit: Unit
    folder: NodeId
    above: list[Place]

    def within(self, edit: Edit) -> Unit | None:
        """None if its directory is not there."""
        if self.unit.place == TOP:
            return self.unit
        if self.folder and (places := edit.places(resolve_alias(edit, self.folder))):
            return Unit(places[0], self.unit.kind)
        names: list[bytes] = []
        for parent, name in [self.unit.place, *self.above]:
            names.append(name)
            if edit.node(parent := resolve_alias(edit, parent)):
                break
        else:
            return None
        for name in reversed(names[1:]):
            folder = units.node_at(edit, (parent, name))
            if not (folder and folder.kind is Kind.DIRECTORY):
                return None
            parent = folder.id
        return Unit((parent, names[0]), self.unit.kind)


@dataclass(frozen=True)
class Contest:
    """`stored` is the version to put back, or None if the replica's stands."""

    where: _Where
    path: bytes  # As the replica has it.
    known: set[bytes]  # The contents that will be kept with a version, or that nobody needs.
    theirs: Members
    stored: Members | None
    # Files that a side has moved out of the unit, as that side has them.
    carried: list[Node]  # By the replica.
    kept: list[Node]  # By the other.
    conflict: PendingConflict | None


def find_contests(
    db: Transaction,
    commit: Commit,
    nodes: Sequence[NodeChange],
    entries: Sequence[EntryChange],
    supplied: Mapping[bytes, Chunk],
) -> list[Contest]:
    """Call before the commit is merged."""
    head = read_head(db).revision
    if commit.revision in (None, head) and not (commit.behind or commit.yielding):
        return []
    finder = _Finder(db, commit, _Commit(nodes, entries), head)
    finder.contents.added.update(supplied)
    return [contest for unit in finder.touched() if (contest := finder.judge(unit))]


def give_way(edit: Edit, contests: list[Contest], set_aside: list[Place]) -> list[set[NodeId]]:
    """Call on the merged commit. What the merge decided file by file in these units is undone.

    `set_aside` is the merge's, and is kept up to date. Returns the nodes of each unit, by the
    replica's ids and by those that now hold its content.
    """
    groups: list[set[NodeId]] = []
    if not contests:
        return groups
    made = {
        new: next(above for above, _ in edit.ancestry(new.id) if above in FIXED)
        for old, new in edit.changed_nodes()
        if new and not old
    }
    for contest in contests:
        if not (unit := contest.where.within(edit)):
            continue
        _sort_losses(edit, unit, contest)
        ids = _ids(contest.theirs)
        for place in [each for each in set_aside if edit.child(*each) in ids]:
            if not edit[node_id := edit.unlink(*place)].links:
                edit.drop(node_id)
        _reset(edit, contest.carried)
        units.put(edit, unit, contest.theirs)
        groups.append(ids | _ids(units.members(edit, unit, apart=True)))
        set_aside[:] = [place for place in set_aside if edit.child(*place)]
    for node, top in made.items():  # The replica may speak of it again, so it must be stored once.
        if not edit.node(node.id):
            edit.revive(node)
            edit.link(*(place := free_name(edit, top, b"recovered")), node.id)
            set_aside.append(place)
    return groups


def _sort_losses(edit: Edit, unit: Unit, contest: Contest) -> None:
    """What the unit's own versions hold needs no conflict of its own, and all else in it does.

    A move can bring a file into a unit that is part of neither version.
    """
    path = _path(edit, unit)

    def is_loss(key: bytes, node: Node) -> bool:
        theirs = contest.theirs.get(key)
        return node.content not in contest.known and not (theirs and theirs.content == node.content)

    edit.conflicts = [
        each
        for each in edit.conflicts
        if each.token
        or each.members
        or not _is_member(each.path, path, unit)
        or is_loss(each.path.removeprefix(path), each.version)
    ]
    edit.conflicts += [
        PendingConflict("name", node, path + key)
        for key, node in units.members(edit, unit).items()
        if is_loss(key, node)
    ]


def take_back(edit: Edit, contests: list[Contest]) -> None:
    """Call on an edit of the revision that the commit made."""
    for contest in contests:
        if contest.stored is None or not (unit := contest.where.within(edit)):
            continue
        _sort_losses(edit, unit, contest)
        _reset(edit, contest.kept)
        units.put(edit, unit, contest.stored)
        if contest.conflict:
            edit.conflicts.append(dataclasses.replace(contest.conflict, path=_path(edit, unit)))
    for contest in contests:
        _keep_homeless(edit, contest)


def _keep_homeless(edit: Edit, contest: Contest) -> None:
    """A version that is due to stay may have lost its directory, or lain in a unit that lost."""
    named, unit = contest.where.unit, contest.where.within(edit)
    kept = {b"", *(_contents(units.members(edit, unit)) if unit else ())}
    kept |= {it.content for each in edit.conflicts for it in each.members.values() if it}
    is_theirs_due = contest.stored is None or contest.conflict
    for version in contest.stored or {}, contest.theirs if is_theirs_due else {}:
        if not _contents(units.data(named, version)) <= kept:
            path = _path(edit, unit) if unit else contest.path
            edit.conflicts.append(PendingConflict(_label(named), MANY, path, members=version))


def _label(unit: Unit) -> ConflictKind:
    return unit.kind.label if unit.kind else "database"


def _reset(edit: Edit, nodes: list[Node]) -> None:
    for node in nodes:
        if node.kind is Kind.FILE and edit.node(node.id):
            edit.update(node.id, content=node.content, size=node.size, mtime_ns=node.mtime_ns)


class _Finder:
    def __init__(self, db: Transaction, commit: Commit, changes: _Commit, head: Revision) -> None:
        self.contents = StoredContents(db)
        self._db, self._changes, self._head = db, changes, head
        self._stored = Edit(View(db))
        self._is_kept = cache(lambda revision: is_kept(db, revision))
        # A replica that has lost its place does not know what its changes started from.
        known = None if commit.yielding else commit.revision
        self._revision = Revision(-1) if known is None else known
        self._behind = {
            (it.directory, it.name) if it.name else FIXED_PLACES.get(it.directory, TOP): it.revision
            for it in commit.behind
        }

    def touched(self) -> list[Unit]:
        """The units that the commit may write to. Some turn out to be plain files."""
        found: dict[Unit, None] = {}
        for revision in {self._revision, min(self._behind.values(), default=self._revision)}:
            view = self._view(revision)
            seen = _Seen(view, self._changes)
            before, after = Locator(_Seen(view, _Commit((), ()))), Locator(seen)
            for place, node in self._written(seen):
                folder = after.folder(place, node) if node else before.folder(place)
                if folder:
                    # A folder that moves whole is judged where it arrives.
                    has_left = (
                        not (node or folder[1]) and view.child(*place) in self._changes.arrivals
                    )
                    if not (has_left or units.is_apart(folder[0].kind, folder[1])):
                        found[folder[0]] = None
                elif (main := rule.main_of(place[1])) != place[1] or (
                    (node := node or units.node_at(view, place))
                    and node.kind is Kind.FILE
                    and rule.may_be_database(main, node.size)
                ):
                    found[Unit((place[0], main))] = None
        return list(found)

    def judge(self, unit: Unit) -> Contest | None:
        revision, where = self._start_of(unit)
        if revision == self._head:
            return None
        view, here = self._view(revision), where.within(self._stored)
        places = view.places(where.folder) if where.folder else []  # The commit may move it.
        origin = Unit(places[0], unit.kind) if places else unit
        was = units.members(view, origin) if self._is_kept(revision) else {}
        stored = units.members(self._stored, here) if here else {}
        if _identity(was) == _identity(stored):
            return None
        theirs = units.members(seen := _Seen(view, self._changes), unit, apart=True)
        if unit.kind is None and not units.are_database(unit.place[1], was, stored, theirs):
            return None
        left = _ids(was) - _ids(theirs)
        moved_out = left & self._changes.arrivals.keys()
        carried = [node for each in moved_out & _ids(stored) if (node := seen.node(each))]
        before, first, second = (units.data(unit, each) for each in (was, stored, theirs))
        path, known = _path(seen, unit), {b""}
        for version, data in (stored, first), (theirs, second):
            known |= {
                it.content for k, it in version.items() if k not in data or _is_index(k, unit)
            }
        if self._are_equal(first, before, unit) or self._are_equal(first, second, unit):
            return Contest(where, path, known | _contents(theirs), theirs, None, carried, [], None)
        known |= _contents(stored)
        conflict = None
        if not self._are_equal(second, before, unit):
            known |= _contents(theirs)
            conflict = PendingConflict(
                _label(unit),
                MANY,
                b"",
                token=_token(unit, second),
                # The replica's last version lives on in this one, unless a part has been moved out.
                replaces=None if self._moves_out(unit, was, theirs) else _token(unit, before),
                members=theirs or {b"": None},
            )
        gone = (_ids(was) - _ids(stored) - left) & self._changes.nodes.keys()
        kept = [node for each in gone if (node := self._stored.node(each))]
        whole = units.members(self._stored, here, apart=True) if here else {}
        return Contest(where, path, known, theirs, whole, carried, kept, conflict)

    def _moves_out(self, unit: Unit, was: Members, theirs: Members) -> bool:
        """It goes by place, as `was` has a copy of any member that was stored elsewhere too."""
        folders, staying = _ids(was), _ids(theirs)
        return any(
            each.old not in staying
            and (each.parent in folders or (each.parent, rule.main_of(each.name)) == unit.place)
            for each in self._changes.moves
        )

    def _written(self, seen: _Seen) -> Iterator[tuple[Place, Node | None]]:
        for parent, names in self._changes.names.items():
            for name, node_id in names.items():
                yield (parent, name), seen.node(node_id) if node_id else None
        for change in self._changes.nodes.values():
            if change.changed & CONTENT and not change.changed & NEW:
                yield from ((place, version_of(change)) for place in seen.places(change.id))

    def _start_of(self, unit: Unit) -> tuple[Revision, _Where]:
        """The last revision at which the replica had a unit as the host did, and its place."""
        revision = self._behind.get(unit.place, self._revision)
        view = self._view(revision)
        seen = _Seen(view, self._changes)
        above = _above(seen, unit.place[0])
        if unit.place not in self._behind:  # Both sides may have made a directory above it.
            revision = next((self._behind[at] for at in above if at in self._behind), revision)
        top = unit.kind and (units.node_at(seen, unit.place) or units.node_at(view, unit.place))
        is_folder = top and top.kind is Kind.DIRECTORY
        return revision, _Where(unit, top.id if top and is_folder else NO_NODE, above)

    def _view(self, revision: Revision) -> View:
        return View(self._db, revision if self._is_kept(revision) else self._head)

    def _are_equal(self, one: Members, other: Members, unit: Unit) -> bool:
        """Compares no bytes, as a database may be huge. But `git status` rewrites an index."""

        def same(key: bytes) -> bool:
            if one[key].content == other[key].content:
                return True
            if not _is_index(key, unit):
                return False
            mine, theirs = self.contents.text(one[key]), self.contents.text(other[key])
            return bool(mine and theirs and same_staged(mine, theirs))

        return one.keys() == other.keys() and all(map(same, one))


def _above(tree: Tree, directory: NodeId) -> list[Place]:
    trail: list[Place] = []
    while directory and directory != ROOT and len(trail) <= limits.MAX_DEPTH:
        if not (places := tree.places(directory)):
            break
        trail.append(places[0])
        directory = places[0][0]
    return trail


def _path(tree: Tree, unit: Unit) -> bytes:
    trail = [unit.place, *_above(tree, unit.place[0])]
    return joined(name for _, name in reversed(trail) if name)


def _is_member(path: bytes, top: bytes, unit: Unit) -> bool:
    if unit.kind is None:
        return rule.main_of(path) == top
    return is_within(path, top) and not units.is_apart(unit.kind, path.removeprefix(top))


def _is_index(key: bytes, unit: Unit) -> bool:
    return unit.kind is rule.GIT and key.endswith(b"/index")


def _contents(version: Members) -> set[bytes]:
    return {node.content for node in version.values()}


def _ids(version: Members) -> set[NodeId]:
    return {node.id for node in version.values()}


def _identity(version: Members) -> dict[bytes, tuple[NodeId, bytes]]:
    return {key: (node.id, node.content) for key, node in version.items()}


def _token(unit: Unit, data: Members) -> bytes:
    """Names one version of a unit, so that the conflict which holds it can be found again."""
    files = sorted((key, node.content) for key, node in data.items())
    return blake3(msgspec.msgpack.encode([unit.place[1], files])).digest(16)
