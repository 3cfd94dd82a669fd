"""A commit: all of the replica's dirty state at one instant."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Generic, Protocol

from msgspec.structs import replace

from computer_protocol.codec import batches
from computer_protocol.content import digest
from computer_protocol.messages import Proposal
from computer_protocol.tree import CONTENT, MODE, MTIME, NEW, STRAY, EntryChange, NodeChange

from .tree import Journal, N, Tree

if TYPE_CHECKING:
    from .upload import Upload


class Frozen(Protocol):
    """A file's content at the instant that a commit began."""

    async def seal(self, upload: "Upload") -> bytes:
        """Give `upload` the chunks that the host may lack, and return the extents."""


class Unsaved(Protocol):
    """Content that the host does not have yet."""

    def freeze(self) -> Frozen: ...

    def confirm(self, content: bytes) -> bool:
        """The host has what was last frozen, as `content`. Returns whether there is more."""


class PendingCommit(Generic[N]):
    """Takes the tree's dirty journal. Exactly one of `acknowledge` and `abandon` must follow."""

    def __init__(self, tree: Tree[N]) -> None:
        self._tree = tree
        tree.sent, tree.dirty = tree.dirty, Journal()
        self.changes: dict[N, NodeChange] = {}
        self.frozen: dict[N, Frozen] = {}
        for node, flags in tree.sent.nodes.items():
            self._add(node, flags)
        self.entries: list[EntryChange] = []
        for (parent, name), old in tree.sent.entries.items():
            new = parent.children.get(name)
            old_id, new_id = old.id if old else 0, new.id if new else 0
            if old_id != new_id:
                self.entries.append(EntryChange(parent.id, name, old_id, new_id))

    def __bool__(self) -> bool:
        return bool(self.changes or self.entries)

    def fill(self, node: N, content: bytes) -> None:
        """Supply what sealing a frozen file gave."""
        self.changes[node] = replace(self.changes[node], content=content)

    def proposals(self, frame_size: int) -> Iterator[Proposal]:
        for nodes in batches(self.changes.values(), lambda n: 64 + len(n.content), frame_size):
            yield Proposal(nodes, [])
        for entries in batches(self.entries, lambda entry: 32 + len(entry.name), frame_size):
            yield Proposal([], entries)

    def acknowledge(self) -> None:
        for node in self.frozen:
            if node.stray:  # Its conflict may be resolved, and its chunks deleted, at any time.
                continue
            node.content = self.changes[node].content
            if node.draft and not node.draft.confirm(node.content):
                node.draft = None
        self._tree.sent = Journal()

    def abandon(self) -> None:
        """The host does not have this commit and never will, so its changes are dirty again."""
        tree = self._tree
        older, newer = tree.sent, tree.dirty
        for node, flags in newer.nodes.items():
            older.nodes[node] = older.nodes.get(node, 0) | flags
        for place, old in newer.entries.items():
            older.entries.setdefault(place, old)
        older.bytes += newer.bytes
        older.files += newer.files
        tree.sent, tree.dirty = Journal(), older

    def _add(self, node: N, flags: int) -> None:
        if not node.id:
            return
        if node.stray:
            if not (flags & CONTENT and node.draft):
                return
            changed, base = STRAY, node.stray
        elif flags & NEW:
            if not node.links:  # It came and went unseen.
                del self._tree.nodes[node.id]
                node.id = 0
                return
            changed, base = NEW, b""
        else:
            changed, base = flags & (MODE | MTIME | CONTENT), digest(node.content)
            if not (node.links or node.places or node.gone):
                changed = 0
            elif not node.draft:
                changed &= ~CONTENT
        if node.draft and changed & (NEW | CONTENT | STRAY):
            self.frozen[node] = node.draft.freeze()
        content = node.content if changed & NEW else b""
        self.changes[node] = NodeChange(
            node.id, node.kind, changed, base, node.mode, node.mtime_ns, content, node.links
        )
