"""What a caller asks about: the revisions to compare, and a path that need not exist."""

from computer_protocol.tree import WORKSPACE, Kind, Node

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


class _EmptyTree:
    def node(self, node_id: int) -> Node | None:
        return (
            Node(WORKSPACE, Kind.DIRECTORY, 0o755, 0, 0, b"", 2) if node_id == WORKSPACE else None
        )

    def child(self, parent: int, name: bytes) -> int:
        return 0


def from_root(path: PathArg | None) -> bytes:
    """A path from the root, with no link in it followed."""
    names = [] if path is None else paths.resolve(_EmptyTree(), path).names
    return b"".join(b"/" + name for name in names)
