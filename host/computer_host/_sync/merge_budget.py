"""Bounds the work of merging one commit, which holds the workspace's only writer.

A commit can be sound and still be built to make the merge quadratic: many moves at the foot of
a deep chain, or many losses under long paths. Counting the merge's look-ups stops every such
shape, known or not, and at the same point on every machine.
"""

import errno
import functools

from computer_protocol import limits
from computer_protocol.tree import Node, NodeId, Place

from .._store.edit import Base, Edit

_PLACE_STEPS = 8
_CHILD_STEPS = 32


class MeteredEdit(Edit):
    """An edit that raises an OSError once it has done far more than `changes` changes need."""

    def __init__(self, base: Base, changes: int) -> None:
        super().__init__(base)
        # The base does not change, and each walk to the root asks for the same places.
        base.places = functools.cache(base.places)  # type: ignore[method-assign]
        self._steps = limits.MERGE_STEPS + limits.MERGE_STEPS_PER_CHANGE * changes
        self._listed: set[NodeId] = set()

    # These two are hot, so they count in line and call the base class by name.

    def node(self, node_id: NodeId) -> Node | None:
        self._steps -= 1
        if self._steps < 0:
            raise _too_costly()
        return Edit.node(self, node_id)

    def child(self, parent: NodeId, name: bytes) -> NodeId:
        self._steps -= 1
        if self._steps < 0:
            raise _too_costly()
        return Edit.child(self, parent, name)

    def places(self, node_id: NodeId) -> list[Place]:
        places = super().places(node_id)
        # Names are charged by length, as the path of a conflict is made of them.
        self._steps -= _PLACE_STEPS + sum(len(name) // 4 for _, name in places)
        return places

    def children(self, parent: NodeId) -> dict[bytes, NodeId]:
        children = super().children(parent)
        if parent not in self._listed:  # One change may rightly move all that a directory holds.
            self._listed.add(parent)
            self._steps += _CHILD_STEPS * len(children)
        return children


def _too_costly() -> OSError:
    return OSError(
        errno.E2BIG,
        "the commit is too costly to merge: it has too many moves or conflicts in deep directories",
    )
