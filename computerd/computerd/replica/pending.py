"""A commit: all of the replica's dirty state at one instant.

Commands go on writing while a commit is sent. So it takes all that it needs from the tree at once,
with no await: each node's state, and a frozen view of its unsaved content. The slow part, cutting
that content into chunks, comes later and reads only the frozen views.
"""

from collections.abc import Iterator
from typing import Any, Generic

from msgspec.structs import replace

from computer_protocol.codec import batches
from computer_protocol.content import digest
from computer_protocol.messages import Claim, Proposal, Writer
from computer_protocol.tree import (
    CONTENT,
    MODE,
    MTIME,
    NEW,
    NO_NODE,
    OWNER,
    STRAY,
    EntryChange,
    NodeChange,
    NodeId,
)

from ..writers import Credit, name_writers
from .life import Life
from .tree import Journal, N, Tree


class PendingCommit(Generic[N]):
    """Takes the tree's dirty journal. Exactly one of `acknowledge` and `abandon` must follow."""

    def __init__(self, tree: Tree[N]) -> None:
        self._tree = tree
        tree.sent, tree.dirty = tree.dirty, Journal()
        self.changes: dict[N, NodeChange] = {}
        self.frozen: dict[N, Any] = {}
        for node, flags in tree.sent.nodes.items():
            self._add(node, flags)
        self.entries: list[EntryChange] = []
        for (parent, name), old in tree.sent.entries.items():
            new = parent.children.get(name)
            old_id, new_id = old.id if old else NO_NODE, new.id if new else NO_NODE
            if old_id != new_id:
                self.entries.append(EntryChange(parent.id, name, old_id, new_id))
        claimed: dict[Credit, list[NodeId]] = {}
        for node, credit in tree.sent.writers.items():
            if node in self.changes:
                claimed.setdefault(credit, []).append(node.id)
        # If only a directory's time has changed, that was the last writer's doing.
        self.claims: list[tuple[list[Writer], list[NodeId]]] = [
            (name_writers(credit), nodes)
            for credit, nodes in (claimed or {tree.writers: []}).items()
        ]

    def __bool__(self) -> bool:
        return bool(self.changes or self.entries)

    def fill(self, node: N, content: bytes) -> None:
        """Supply what sealing a frozen file gave."""
        self.changes[node] = replace(self.changes[node], content=content)

    def proposals(self, frame_size: int) -> Iterator[Proposal | Claim]:
        for nodes in batches(self.changes.values(), lambda n: 64 + len(n.content), frame_size):
            yield Proposal(nodes, [])
        for entries in batches(self.entries, lambda entry: 32 + len(entry.name), frame_size):
            yield Proposal([], entries)
        for writers, claimed in self.claims:
            for ids in list(batches(claimed, lambda _: 9, frame_size)) or [[]]:
                yield Claim(writers, ids)

    def acknowledge(self) -> None:
        for node in self.frozen:
            # A stray is stored only as a conflict, which may be discarded with its chunks at any
            # time. So later writes cannot build on that, and it keeps all of its own.
            if node.life is Life.STRAY:
                continue
            node.content = self.changes[node].content
            if node.unsaved and not node.unsaved.confirm(node.content):
                node.unsaved = None
        self._tree.sent = Journal()

    def abandon(self) -> None:
        """The host does not have this commit and never will, so its changes are dirty again."""
        tree = self._tree
        older, newer = tree.sent, tree.dirty
        for node, flags in newer.nodes.items():
            older.nodes[node] = older.nodes.get(node, 0) | flags
        for place, old in newer.entries.items():
            older.entries.setdefault(place, old)
        newer.credit_first(older.writers)
        older.writers = newer.writers
        older.bytes += newer.bytes
        older.files += newer.files
        tree.sent, tree.dirty = Journal(), older

    def _add(self, node: N, flags: int) -> None:
        if not node.id:
            return
        if node.life is Life.STRAY:
            if not (flags & CONTENT and node.unsaved):
                return
            changed, base = STRAY, node.token
        elif flags & NEW:
            if not node.links:  # It came and went between two commits.
                self._tree.drop_id(node)
                return
            changed, base = NEW, b""
        else:
            changed, base = flags & (MODE | MTIME | CONTENT | OWNER), digest(node.content)
            if node.life is Life.NAMELESS and not node.links:  # Deleted here, with its changes.
                changed = 0
            elif not node.unsaved:
                changed &= ~CONTENT
        if node.unsaved and changed & (NEW | CONTENT | STRAY):
            self.frozen[node] = node.unsaved.freeze()
        content = node.content if changed & NEW else b""
        self.changes[node] = NodeChange(
            *(node.id, node.kind, changed, base, node.mode, node.mtime_ns, content, node.links),
            *(node.owner, node.group),
        )
