"""Settles a conflict, by discarding the side that lost or by giving it its path."""

import errno
import os
import time
from collections.abc import Callable, Mapping
from typing import Literal, TypeAlias

from computer_protocol import units as rule
from computer_protocol.tree import Kind, Node, NodeId, Place, Revision

from .._common.errors import RefusedError
from .._common.results import Conflict
from .._common.root import WORKSPACE_DIR, expanded, is_within
from .._files import operations, paths
from .._files.paths import PathArg
from .._merge import system, times, units
from .._merge.units import TOP, Locator, Unit
from .._store import conflicts
from .._store.edit import Edit
from .._store.publish import Cause
from .._store.store import Store
from .._store.view import Transaction, read_head
from .conflicts import check_unchanged, find
from .renames import source_files

Keep: TypeAlias = Literal["current", "other"]
_Members: TypeAlias = Mapping[bytes, Node | None]


def resolve(
    store: Store, conflict: Conflict | int, keep: Keep, db: Transaction, to: PathArg | None = None
) -> Revision:
    """Returns the newest revision. With `to`, the other side goes there, so both are kept."""
    found, lost = find(db, conflict)
    check_unchanged(conflict, found)
    if keep == "other":
        members = conflicts.members_of(db, found.id)
        is_source = source_files(db, read_head(db).revision)

        def take(edit: Edit) -> None:
            # A link must not carry a file of /workspace out of it, and nor may `to`.
            ends = found.path, found.other_path or found.path
            edit.confined = to is not None or all(
                is_within(expanded(it), WORKSPACE_DIR) for it in ends
            )
            if to is not None:
                _check_can_go_to(edit, found, members, to)
            _take_other(edit, found, lost, members, found.path if to is None else to)
            _freshen(edit, is_source)

        store.apply(db, take, Cause("resolve", f"resolve {found.path}"))
    conflicts.forget(db, found.id)
    return read_head(db).revision


def _check_can_go_to(edit: Edit, conflict: Conflict, members: _Members, path: PathArg) -> None:
    has_version = conflict.kind in ("content", "name") or any(members.values())
    if not has_version or conflict.kind == "system":
        raise RefusedError(f"conflict {conflict.id} keeps no version to put under another path")
    if paths.resolve(edit, path, follow=False).node:
        raise paths.fail(errno.EEXIST, path)


def _take_other(
    edit: Edit, conflict: Conflict, lost: Node, members: _Members, path: PathArg
) -> None:
    if conflict.kind == "system":
        system.put(edit, {key: node for key, node in members.items() if node})
    elif conflict.kind == "generated":
        for suffix, member in members.items():
            inside = os.fsencode(path) + suffix
            if member:
                _put_version(edit, inside, member)
            else:
                operations.remove(edit, inside, recursive=False, missing_ok=True)
    elif members:
        kind = rule.GIT if conflict.kind == "repository" else None
        _put_unit(edit, path, {key: node for key, node in members.items() if node}, kind)
    elif conflict.kind == "repository":
        raise RefusedError(
            f"an older release kept none of the other side of {conflict.path}: use git revert, "
            "reset or merge, and keep the current side here"
        )
    elif conflict.other_path is not None and conflict.kind == "move":
        _make_move(edit, conflict.path, conflict.other_path)
    elif conflict.other_path is not None and lost.kind is Kind.DIRECTORY:
        _put_directory(edit, conflict.other_path, conflict.path)
    elif _is_database(edit, path, lost):  # It had no journal, so the one that is there must go.
        _put_unit(edit, path, {} if conflict.kind == "removal" else {b"": lost})
    elif conflict.kind == "removal":
        operations.remove(edit, path, recursive=False, missing_ok=True)
    else:
        _put_version(edit, path, lost)


def _freshen(edit: Edit, is_source: Callable[[bytes], bool]) -> None:
    written = [
        new.id
        for old, new in edit.changed_nodes()
        if new and new.kind is not Kind.DIRECTORY and not (old and old.content == new.content)
    ]
    times.freshen(edit, written, is_source, time.time_ns())


def _is_database(edit: Edit, path: PathArg, lost: Node) -> bool:
    """Whether one file that lost is a whole database. Raises if it is only a part of one."""
    found = paths.resolve(edit, path, follow=False)
    if not found.has_parent or lost.kind is not Kind.FILE:
        return False
    unit = Locator(edit).unit(found.place)
    if unit and unit.kind is not rule.GIT and unit.place != found.place:
        raise RefusedError(
            f"{os.fsdecode(path)} is one part of a database, which another version of it would "
            "damage: keep the current side, or put the other under another path"
        )
    beside = units.members(edit, Unit(found.place))
    return len(beside) > 1 and units.are_database(found.place[1], beside, {b"": lost})


def _put_unit(
    edit: Edit, path: PathArg, members: units.Members, kind: rule.FolderKind | None = None
) -> None:
    found = paths.resolve(edit, path, follow=False)
    if found.names and not found.has_parent:
        if not members:
            return
        operations.mkdir(edit, paths.shown(found.names[:-1]), parents=True, exist_ok=True)
        found = paths.resolve(edit, path, follow=False)
    name = found.names[-1] if found.names else b""
    kind = kind or rule.folder_kind(name, lambda inside: b"/" + inside in members)
    units.put(edit, Unit(found.place if found.names else TOP, kind), members)


def _put_version(edit: Edit, path: PathArg, lost: Node) -> None:
    found = paths.resolve(edit, path, follow=False)
    if found.node and found.node.kind is lost.kind is Kind.FILE:
        edit.assign(found.node.id, lost)
        return
    if found.node:
        operations.remove_tree(edit, *found.place)
    operations.attach(edit, found, edit.copy(lost))


def _make_move(edit: Edit, path: str, destination: str) -> None:
    """Make the refused move, after undoing the one that had put its destination inside it."""
    source, node = paths.existing(edit, path, follow=False)
    target = paths.resolve(edit, destination, follow=False)
    if target.node or not target.has_parent:
        raise paths.fail(errno.EEXIST if target.node else errno.ENOENT, destination)
    if node.id in target.directories:
        between = target.directories[target.directories.index(node.id) + 1 :]
        if not between:
            raise paths.fail(errno.EINVAL, path, "A directory cannot be moved into itself")
        winner = max(between, key=lambda each: edit.base.entry_versions(each)[-1].born)
        place = _way_out(edit, winner, source.place[0], node.id)
        if place is None:
            raise paths.fail(
                errno.EEXIST, path, "The directory that must leave it has no free name"
            )
        _move(edit, edit.places(winner)[0], place)
    _move(edit, source.place, target.place)


def _way_out(edit: Edit, directory: NodeId, fallback: NodeId, enclosing: NodeId) -> Place | None:
    """A free place outside `enclosing`: the one that the directory came from, if it can be."""
    *earlier, (_, own_name) = [version.place for version in edit.base.entry_versions(directory)]
    for parent, name in [*earlier[-1:], (fallback, own_name)]:
        above = [parent, *(each for each, _ in edit.ancestry(parent))]
        if edit.node(parent) and enclosing not in above and not edit.child(parent, name):
            return parent, name
    return None


def _move(edit: Edit, source: Place, target: Place) -> None:
    edit.link(*target, edit.unlink(*source))
    operations.touch(edit, source[0])
    operations.touch(edit, target[0])


def _put_directory(edit: Edit, source: str, path: str) -> None:
    standing, _ = paths.existing(edit, source, follow=False)
    found = paths.resolve(edit, path, follow=False)
    if found.node:
        if found.node.id in standing.directories:
            raise paths.fail(errno.EINVAL, path, f"{source} is now inside what it would replace")
        operations.remove_tree(edit, *found.place)
    operations.rename(edit, source, path)
