"""The order in which commands read files, here and on the daemons before this one.

Programs read much the same files each time that they start, in an order that no walk of the tree
predicts. The host keeps the trail between daemons. It is only ever a guide to prefetching.
"""

from itertools import islice, pairwise

from computer_protocol import limits
from computer_protocol.messages import Trail as Report
from computer_protocol.tree import NodeId

from ..peer import Peer
from .tree import Node

_WORTH_REPORTING = 32
_NEAR = 64  # So short a leap along the trail lands on what has been prefetched.
_SMALL_WALK = 512
# A walk reads over this share of the entries in its directories, and an import about half as much.
_THOROUGH = 0.6


class Trail:
    def __init__(self) -> None:
        self.nodes: list[NodeId] = []
        self.positions: dict[NodeId, int] = {}  # Of each of `nodes`.
        self._read: dict[NodeId, None] = {}  # By the latest commands.
        self._entries = 0  # In the directories among those.
        self._keeper: Peer | None = None

    def resume(self, peer: Peer, nodes: list[NodeId]) -> None:
        """Take the host's trail, which also says that it wants ours."""
        self.nodes, self._keeper = nodes, peer
        self.positions = {node_id: position for position, node_id in enumerate(nodes)}

    def note(self, node: Node) -> None:
        """Add a node, after the directories above it."""
        read, new = self._read, list[Node]()
        while node.id not in read and node.places and len(read) + len(new) < limits.MAX_TRAIL:
            new += [node] if node.id else []
            node = node.places[0][0]
        for each in reversed(new):
            read[each.id] = None
            self._entries += len(each.children)

    def report(self) -> None:
        """Put what was just read first, so that what has not been read for longest is dropped."""
        if not self._keeper or len(self._read) < _WORTH_REPORTING:
            return
        if not (self._was_walk() or self._was_foreseen()):
            nodes = list(islice(self._read | dict.fromkeys(self.nodes), limits.MAX_TRAIL))
            self._keeper.send(Report(nodes))
            self.resume(self._keeper, nodes)
        self._read, self._entries = {}, 0

    def _was_walk(self) -> bool:
        """As by `grep -r` or `git add`, which need no trail and would scramble a program's."""
        return len(self._read) > max(_SMALL_WALK, self._entries * _THOROUGH)

    def _was_foreseen(self) -> bool:
        places = [place for each in self._read if (place := self.positions.get(each)) is not None]
        leaps = sum(abs(after - before) > _NEAR for before, after in pairwise(places))
        return len(self._read) - len(places) + leaps < _WORTH_REPORTING
