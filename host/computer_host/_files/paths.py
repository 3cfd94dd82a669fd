"""Callers' paths: how they are spelled, and how they resolve to nodes.

Resolution never leaves the store. A path or link that points outside the root is an error.
"""

import errno
import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Final, Protocol, TypeAlias

from computer_protocol import limits
from computer_protocol.tree import HOME, WORKSPACE, Kind, Node

from .._common.errors import damaged
from .._common.root import ROOT_PATH, HomePath

PathArg: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]

_ROOT_NAME: Final = os.fsencode(ROOT_PATH[1:])
_MOST_LINKS: Final = 40


class Tree(Protocol):
    def node(self, node_id: int) -> Node | None: ...
    def child(self, parent: int, name: bytes) -> int: ...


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
    directories: list[int]
    node: Node | None
    wants_directory: bool

    @property
    def has_parent(self) -> bool:
        return len(self.directories) == len(self.names)

    @property
    def place(self) -> tuple[int, bytes]:
        return self.directories[-1], self.names[-1]


def fail(code: int, path: PathArg, message: str | None = None) -> OSError:
    return OSError(code, message or os.strerror(code), os.fspath(path))


def shown(names: Iterable[bytes]) -> str:
    """The absolute path of these names under the root."""
    return "/".join([ROOT_PATH, *map(os.fsdecode, names)])


def resolve(tree: Tree, path: PathArg, *, follow: bool = True) -> Found:
    """Walk a path as the kernel would, except that its last names need not exist."""
    spelled = os.fsencode(path)
    if 0 in spelled:
        raise fail(errno.EINVAL, path, "A path cannot contain a NUL byte")
    if not spelled:
        raise fail(errno.ENOENT, path, "The path is empty")
    wants_directory = spelled.endswith((b"/", b"/."))
    todo = _split(spelled)
    above_root = spelled.startswith(b"/")
    names: list[bytes] = []
    trail = [WORKSPACE]  # The ids of the root and of each name that exists.
    if isinstance(path, HomePath):
        todo, trail = todo[:-1], [HOME]
    links = 0
    while todo:
        name = todo.pop()
        if above_root:
            if name not in (_ROOT_NAME, b".."):
                raise _outside(path, links)
            above_root = name == b".."
        elif name == b"..":
            if len(trail) <= len(names):
                raise fail(errno.ENOENT, path)
            above_root = not names
            if names:
                names.pop()
                trail.pop()
        elif len(name) > limits.MAX_NAME or len(names) == limits.MAX_DEPTH:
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
                if above_root := node.content.startswith(b"/"):
                    names, trail = [], [WORKSPACE]
            elif must_be_directory and node.kind is not Kind.DIRECTORY:
                raise fail(errno.ENOTDIR, path)
            else:
                names.append(name)
                trail.append(child)
    if above_root:
        raise _outside(path, links)
    found = tree.node(trail.pop()) if len(trail) > len(names) else None
    if not (found or names):
        raise damaged("its root is missing")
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
