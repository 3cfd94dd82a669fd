"""Callers' paths: how they are spelled, and how they resolve to nodes.

Resolution never leaves the store. In a confined tree, as `ws.fs` has, a relative path starts at
/workspace, and a path or link that points outside that is an error, whether or not anything is
there. Otherwise a relative path starts at the root, or after `~`, at the home.
"""

import errno
import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Final, Protocol, TypeAlias

from computer_protocol import limits
from computer_protocol.tree import ROOT, WORKSPACE, Kind, Node, NodeId

from .._common.errors import damaged
from .._common.root import ROOT_PATH, WORKSPACE_DIR, expanded

PathArg: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]

_WORKSPACE_NAME: Final = WORKSPACE_DIR[1:]
_MOST_LINKS: Final = 40


class Tree(Protocol):
    confined: bool

    def node(self, node_id: NodeId) -> Node | None: ...
    def child(self, parent: NodeId, name: bytes) -> NodeId: ...


class OutsideRootError(PermissionError):
    """`through_link` says that a symlink led outside, and not the path as it was spelled."""

    through_link = False


@dataclass(frozen=True)
class Found:
    """Where a path leads.

    `names` is the whole path from the root, with links followed. `directories` holds the ids of
    those of its ancestors that exist, the root first. `node` is None if nothing is there.
    """

    names: list[bytes]
    directories: list[NodeId]
    node: Node | None
    wants_directory: bool

    @property
    def has_parent(self) -> bool:
        return len(self.directories) == len(self.names)

    @property
    def place(self) -> tuple[NodeId, bytes]:
        return self.directories[-1], self.names[-1]


def fail(code: int, path: PathArg, message: str | None = None) -> OSError:
    return OSError(code, message or os.strerror(code), os.fspath(path))


def joined(names: Iterable[bytes]) -> bytes:
    return b"/".join([b"", *names])


def shown(names: Iterable[bytes]) -> str:
    """The absolute path of these names under the root."""
    return os.fsdecode(joined(names) or b"/")


def resolve(tree: Tree, path: PathArg, *, follow: bool = True) -> Found:
    """Walk a path as the kernel would, except that its last names need not exist."""
    spelled = os.fsencode(path)
    if 0 in spelled:
        raise fail(errno.EINVAL, path, "A path cannot contain a NUL byte")
    if not spelled:
        raise fail(errno.ENOENT, path, "The path is empty")
    wants_directory = spelled.endswith((b"/", b"/."))
    confined = tree.confined
    todo = _split(spelled if confined else expanded(spelled))
    if confined and not spelled.startswith(b"/"):
        todo.append(_WORKSPACE_NAME)
    names: list[bytes] = []
    trail = [ROOT]  # The ids of the root and of each name that exists.
    links = 0
    while todo:
        name = todo.pop()
        if name == b"..":
            if len(trail) <= len(names):
                raise fail(errno.ENOENT, path)
            if names:
                names.pop()
                trail.pop()
        elif not names and name == _WORKSPACE_NAME:  # It is fixed, which saves a look-up.
            names, trail = [name], [ROOT, WORKSPACE]
        elif not names and confined:
            raise _outside(path, links)
        elif len(name) > limits.MAX_NAME or len(names) > limits.MAX_DEPTH:
            raise fail(errno.ENAMETOOLONG, path)
        elif len(trail) <= len(names) or not (child := tree.child(trail[-1], name)):
            names.append(name)
        else:
            if (node := tree.node(child)) is None:
                raise damaged(f"{shown([*names, name])} has a name and no node")
            must_be_directory = bool(todo) or wants_directory
            if node.kind is Kind.SYMLINK and (follow or must_be_directory):
                links += 1
                if links > _MOST_LINKS:
                    raise fail(errno.ELOOP, path)
                todo += _split(node.content)
                if node.content.startswith(b"/"):
                    names, trail = [], [ROOT]
            elif must_be_directory and node.kind is not Kind.DIRECTORY:
                raise fail(errno.ENOTDIR, path)
            else:
                names.append(name)
                trail.append(child)
    if confined and not names:
        raise _outside(path, links)
    if len(trail) <= len(names):
        return Found(names, trail, None, wants_directory)
    if not (found := tree.node(trail.pop())):
        raise damaged(f"{shown(names)} is missing")
    return Found(names, trail, found, wants_directory)


def existing(tree: Tree, path: PathArg, *, follow: bool = True) -> tuple[Found, Node]:
    found = resolve(tree, path, follow=follow)
    if found.node is None:
        raise fail(errno.ENOENT, path)
    return found, found.node


def existing_file(tree: Tree, path: PathArg) -> Node:
    _, node = existing(tree, path)
    if node.kind is Kind.DIRECTORY:
        raise fail(errno.EISDIR, path)
    return node


def existing_directory(tree: Tree, path: PathArg) -> tuple[Found, Node]:
    found, node = existing(tree, path)
    if node.kind is not Kind.DIRECTORY:
        raise fail(errno.ENOTDIR, path)
    return found, node


def _split(path: bytes) -> list[bytes]:
    """A path's names, last first."""
    return [name for name in reversed(path.split(b"/")) if name not in (b"", b".")]


def _outside(path: PathArg, links: int) -> OutsideRootError:
    subject = "A symlink in the path points" if links else "The path is"
    message = f"{subject} outside the workspace root {ROOT_PATH}"
    error = OutsideRootError(errno.EACCES, message, os.fspath(path))
    error.through_link = links > 0
    return error
