"""File operations, as changes to an Edit, with the errors that Linux gives."""

import errno
import os
import time

from computer_protocol import limits
from computer_protocol.content import size_of
from computer_protocol.tree import FIXED, Kind, Node, NodeId

from .._store.edit import Edit
from .paths import Found, PathArg, Tree, existing, fail, resolve
from .stat import Stat, stat_of

FILE_MODE = 0o644
DIRECTORY_MODE = 0o755


def writable(tree: Tree, path: PathArg, exist_ok: bool = True) -> Found:
    """Where a write to `path` would go."""
    found = resolve(tree, path)
    if found.wants_directory or (found.node and found.node.kind is Kind.DIRECTORY):
        raise fail(errno.EISDIR, path)
    if found.node and not exist_ok:
        raise fail(errno.EEXIST, path)
    return found


def check_unchanged(edit: Edit, path: PathArg, expected: Stat) -> None:
    found = resolve(edit, path)
    if found.node is None or stat_of(found.names, found.node) != expected:
        raise fail(errno.ESTALE, path, "The file has changed since it was looked at")


def write(
    edit: Edit, path: PathArg, content: bytes, mode: int | None, exist_ok: bool = True
) -> None:
    found = writable(edit, path, exist_ok)
    now, size = time.time_ns(), size_of(content)
    if node := found.node:
        mode = node.mode if mode is None else mode
        edit.update(node.id, content=content, size=size, mode=mode, mtime_ns=now)
    else:
        mode = FILE_MODE if mode is None else mode
        attach(edit, found, edit.create(Kind.FILE, mode, now, size, content))


def mkdir(edit: Edit, path: PathArg, parents: bool, exist_ok: bool) -> None:
    found = resolve(edit, path, follow=False)
    if found.node:
        target = resolve(edit, path).node if exist_ok else None
        if not (target and target.kind is Kind.DIRECTORY):
            raise fail(errno.EEXIST, path)
    elif parents or found.has_parent:
        attach(edit, found, new_directory(edit))
    else:
        raise fail(errno.ENOENT, path)


def symlink(edit: Edit, target: PathArg, path: PathArg) -> None:
    content = os.fsencode(target)
    check_target(content, path)
    found = resolve(edit, path, follow=False)
    if found.node:
        raise fail(errno.EEXIST, path)
    if not found.has_parent or found.wants_directory:
        raise fail(errno.ENOENT, path)
    attach(edit, found, edit.create(Kind.SYMLINK, 0o777, time.time_ns(), len(content), content))


def check_target(target: bytes, path: PathArg) -> None:
    if not target or 0 in target:
        raise fail(errno.EINVAL, path, "A link's target cannot be empty or contain a NUL byte")
    if len(target) > limits.MAX_LINK_TARGET:
        raise fail(errno.ENAMETOOLONG, path)


def chmod(edit: Edit, path: PathArg, mode: int) -> None:
    edit.update(existing(edit, path)[1].id, mode=mode)


def chown(edit: Edit, path: PathArg, owner: int, group: int) -> None:
    edit.update(existing(edit, path)[1].id, owner=owner, group=group)


def remove(edit: Edit, path: PathArg, recursive: bool, missing_ok: bool) -> None:
    found = resolve(edit, path, follow=False)
    if found.node is None:
        if missing_ok:
            return
        raise fail(errno.ENOENT, path)
    _check_detachable(edit, found, path)
    if not recursive and _has_children(edit, found.node):
        raise fail(errno.ENOTEMPTY, path)
    remove_tree(edit, *found.place)
    touch(edit, found.place[0])


def rename(edit: Edit, src: PathArg, dst: PathArg) -> None:
    source, node = existing(edit, src, follow=False)
    target = resolve(edit, dst, follow=False)
    _check_detachable(edit, source, src)
    _check_detachable(edit, target, dst)
    if not target.has_parent:
        raise fail(errno.ENOENT, dst)
    if node.id in target.directories:
        raise fail(errno.EINVAL, dst, "A directory cannot be moved into itself")
    is_directory = node.kind is Kind.DIRECTORY
    if target.wants_directory and not is_directory:
        raise fail(errno.ENOTDIR, dst)
    if replaced := target.node:
        if replaced.id == node.id:
            return
        if is_directory != (replaced.kind is Kind.DIRECTORY):
            raise fail(errno.ENOTDIR if is_directory else errno.EISDIR, dst)
        if _has_children(edit, replaced):
            raise fail(errno.ENOTEMPTY, dst)
        remove_tree(edit, *target.place)
    touch(edit, source.place[0])
    if FIXED.intersection(source.directories) == FIXED.intersection(target.directories):
        attach(edit, target, edit.unlink(*source.place))
    else:  # A sandbox may have the two on different disks, so this does what `mv` would there.
        attach(edit, target, _duplicate(edit, node))
        remove_tree(edit, *source.place)


def copy(edit: Edit, src: PathArg, dst: PathArg) -> None:
    _, node = existing(edit, src)
    if node.kind is Kind.FILE:
        write(edit, dst, node.content, node.mode)
        chown(edit, dst, node.owner, node.group)
        return
    target = resolve(edit, dst, follow=False)
    if target.node:
        raise fail(errno.EEXIST, dst)
    if node.id in target.directories:
        raise fail(errno.EINVAL, dst, "A directory cannot be copied into itself")
    attach(edit, target, _duplicate(edit, node))


def _duplicate(edit: Edit, node: Node) -> NodeId:
    copies = {node.id: edit.copy(node)}
    todo = [node.id] if node.kind is Kind.DIRECTORY else []
    while todo:
        directory = todo.pop()
        for name, child in edit.children(directory).items():
            if child not in copies:  # Hard links within the tree stay one file.
                copies[child] = edit.copy(edit[child])
                if edit[child].kind is Kind.DIRECTORY:
                    todo.append(child)
            edit.link(copies[directory], name, copies[child])
    return copies[node.id]


def attach(edit: Edit, found: Found, node_id: NodeId) -> None:
    """Give a node the free name that `found` describes, making any missing parents."""
    parent = found.directories[-1]
    touch(edit, parent)
    for name in found.names[len(found.directories) - 1 : -1]:
        directory = new_directory(edit)
        edit.link(parent, name, directory)
        parent = directory
    edit.link(parent, found.names[-1], node_id)


def remove_tree(edit: Edit, parent: NodeId, name: bytes) -> None:
    places = [(parent, name)]
    for place in places:
        if (node := edit[edit.child(*place)]).kind is Kind.DIRECTORY:
            places += [(node.id, child) for child in edit.children(node.id)]
    for place in reversed(places):
        node = edit[edit.unlink(*place)]
        if node.kind is Kind.DIRECTORY or not node.links:
            edit.drop(node.id)


def touch(edit: Edit, node_id: NodeId) -> None:
    edit.update(node_id, mtime_ns=time.time_ns())


def new_directory(edit: Edit) -> NodeId:
    return edit.create(Kind.DIRECTORY, DIRECTORY_MODE, time.time_ns(), 0, b"")


def _has_children(edit: Edit, node: Node) -> bool:
    return node.kind is Kind.DIRECTORY and bool(edit.children(node.id))


def _check_detachable(edit: Edit, found: Found, path: PathArg) -> None:
    if found.node and found.node.id in FIXED:
        raise fail(errno.EBUSY, path, "A root directory cannot be moved or removed")
    # "link/" and "dir/.." resolve to a directory that the caller did not name.
    bare = os.fsencode(path).rstrip(b"/")
    if bare.rpartition(b"/")[2] in (b".", b".."):
        raise fail(errno.EINVAL, path)
    if found.wants_directory and resolve(edit, bare, follow=False).names != found.names:
        raise fail(errno.ENOTDIR, path)
