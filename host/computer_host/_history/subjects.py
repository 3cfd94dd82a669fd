"""What a caller asks about: the revisions to compare, and a path that need not exist."""

import os
from dataclasses import dataclass

from computer_protocol.tree import NO_NODE, Kind, Node, NodeId

from .._common.root import ROOT_PATH, expanded
from .._files import paths
from .._files.paths import PathArg
from .._store import steps
from .._store.diff import Span
from .._store.revisions import Ref, resolve_anywhere
from .._store.steps import Step
from .._store.view import Transaction, read_head


def spans_of(db: Transaction, since: Ref | Step, to: Ref | None) -> list[Span]:
    if not isinstance(since, Step):
        end = read_head(db).revision if to is None else resolve_anywhere(db, to)
        return [(resolve_anywhere(db, since), end)]
    if to is not None:
        raise TypeError("a step is compared with nothing else: pass its `revision` instead")
    return steps.spans(db, steps.find(db, since))


@dataclass
class _EmptyTree:
    confined: bool

    def node(self, node_id: NodeId) -> Node | None:
        return Node(node_id, Kind.DIRECTORY, 0o755, 0, 0, b"", 2)

    def child(self, parent: NodeId, name: bytes) -> NodeId:
        return NO_NODE


def from_root(path: PathArg | None) -> bytes:
    """A path in /workspace, with no link in it followed. None is the whole tree."""
    return b"" if path is None else paths.joined(paths.resolve(_EmptyTree(True), path).names)


def anywhere(path: str | None) -> bytes:
    """The same for a path that a list of changes gave, which may be outside /workspace."""
    absolute = os.path.join(os.fsencode(ROOT_PATH), expanded(path or "."))
    return paths.joined(paths.resolve(_EmptyTree(False), absolute).names)


def relative(path: bytes) -> str:
    return os.fsdecode(path).removeprefix(ROOT_PATH + "/")
