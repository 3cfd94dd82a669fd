"""What a merge reads: trees, what differs between them, and the bytes of files."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

from blake3 import blake3

from computer_protocol.tree import ROOTS, Kind, Node, Place

from .text import LARGEST_TEXT


class Tree(Protocol):
    def node(self, node_id: int) -> Node | None: ...
    def child(self, parent: int, name: bytes) -> int: ...
    def places(self, node_id: int) -> list[Place]: ...


class Touched(NamedTuple):
    """Every node and name that may differ between two trees. Extra ones only cost time."""

    nodes: set[int]
    places: set[Place]


class Descendant(NamedTuple):
    """A tree that was derived from the base. `touched` is called only if the merge needs it.

    `is_source` tells the paths that content alone may show to be renamed: see `likeness.py`.
    """

    tree: Tree
    touched: Callable[[], Touched]
    is_source: Callable[[bytes], bool] = lambda path: True


class Contents(ABC):
    """Turns a file's `content` field into bytes, and back."""

    @abstractmethod
    def blocks(self, node: Node) -> Iterator[bytes]: ...

    @abstractmethod
    def add(self, data: bytes) -> bytes:
        """Keep the bytes of a merged file, and return the `content` that stands for them."""

    def text(self, node: Node) -> bytes | None:
        """The bytes of a file that is small enough to merge by line."""
        if node.kind is Kind.FILE and node.size <= LARGEST_TEXT:
            return b"".join(self.blocks(node))
        return None

    def same(self, one: Node, other: Node) -> bool:
        if (one.kind, one.size) != (other.kind, other.size):
            return False
        if one.content == other.content:
            return True
        # Equal bytes have different extents if they were written in different pieces.
        return one.kind is Kind.FILE and self._digest(one) == self._digest(other)

    def _digest(self, node: Node) -> bytes:
        digest = blake3()
        for block in self.blocks(node):
            digest.update(block)
        return digest.digest()


def ancestry(tree: Tree, place: Place) -> list[Place]:
    """The places that lead from the root down to this one."""
    trail = [place]
    while trail[-1][0] not in ROOTS:
        trail.append(tree.places(trail[-1][0])[0])
    return trail[::-1]
