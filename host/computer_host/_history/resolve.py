"""Edits that give a conflict's path to the side that lost it."""

import errno
import time

from computer_protocol.tree import Kind, Node, Place

from .._common.errors import RefusedError
from .._common.results import Conflict
from .._files import operations, paths
from .._store.edit import Edit


def take_other(edit: Edit, conflict: Conflict, lost: Node) -> None:
    if conflict.kind == "repository":
        raise RefusedError(
            f"both sides have used {conflict.path}, so only git can combine them: use git revert, "
            "reset or merge, and keep the current side here"
        )
    if conflict.kind == "removal":
        operations.remove(edit, conflict.path, recursive=False, missing_ok=True)
    elif conflict.other_path is not None and conflict.kind == "move":
        _make_move(edit, conflict.path, conflict.other_path)
    elif conflict.other_path is None or lost.kind is not Kind.DIRECTORY:
        _put_version(edit, conflict.path, lost)
    else:
        _put_directory(edit, conflict.other_path, conflict.path)


def _put_version(edit: Edit, path: str, lost: Node) -> None:
    found = paths.resolve(edit, path, follow=False)
    now = time.time_ns()  # Build tools must see that it is newer than what it replaces.
    if found.node and found.node.kind is lost.kind is Kind.FILE:
        edit.update(
            found.node.id, mode=lost.mode, mtime_ns=now, size=lost.size, content=lost.content
        )
        return
    if found.node:
        operations.remove_tree(edit, *found.place)
    operations.attach(edit, found, edit.create(lost.kind, lost.mode, now, lost.size, lost.content))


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


def _way_out(edit: Edit, directory: int, fallback: int, enclosing: int) -> Place | None:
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
