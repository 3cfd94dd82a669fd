"""The order in which commands first read files, here and on the daemons before this one.

Programs read much the same files each time that they start, in an order that no walk of the tree
predicts. The host keeps the trail between daemons. It is only ever a guide to prefetching.
"""

from itertools import islice

from computer_protocol import limits
from computer_protocol.messages import Trail as Report

from ..peer import Peer
from .tree import Node

_WORTH_REPORTING = 32


class Trail:
    def __init__(self) -> None:
        self.earlier: list[int] = []
        self.positions: dict[int, int] = {}  # Of each node in `earlier`.
        self._ours: dict[int, None] = {}
        self._unreported = 0
        self._keeper: Peer | None = None

    def resume(self, peer: Peer, nodes: list[int]) -> None:
        """Take the host's trail, which also says that it wants ours."""
        self.earlier, self._keeper = nodes, peer
        self.positions = {node_id: position for position, node_id in enumerate(nodes)}

    def note(self, node: Node) -> None:
        """Add a node, after the directories above it."""
        ours, new = self._ours, list[int]()
        while node.id not in ours and node.places and len(ours) + len(new) < limits.MAX_TRAIL:
            new.append(node.id)
            node = node.places[0][0]
        ours.update(dict.fromkeys(reversed(new)))
        self._unreported += sum(each not in self.positions for each in new)

    def report(self) -> None:
        """What was read here goes first, so what has not been read for longest is dropped."""
        if self._keeper and self._unreported >= _WORTH_REPORTING:
            nodes = self._ours | dict.fromkeys(self.earlier)
            self._keeper.send(Report(list(islice(nodes, limits.MAX_TRAIL))))
            self._unreported = 0
