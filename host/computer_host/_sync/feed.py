"""What one replica must be told to stand at the head.

A replica hears only of the directories that it has listed, and is not told what it has just
said itself. Everything in one update is read at one revision.

That is why a listing and the answer to a commit travel in updates too. Read apart from the changes,
either could be newer or older than the rest of the replica, which would then show a tree that never
existed.
"""

from collections.abc import Iterable, Iterator

from computer_protocol import limits
from computer_protocol.codec import batches
from computer_protocol.content import chunks_of, digest
from computer_protocol.errors import ProtocolError
from computer_protocol.messages import (
    Ack,
    Advance,
    Changes,
    Chunks,
    List,
    Lookup,
    Message,
    Partial,
    Room,
)
from computer_protocol.tree import (
    CONTENT,
    NEW,
    NO_NODE,
    STRAY,
    WORKSPACE,
    Entry,
    Kind,
    Node,
    NodeChange,
    NodeId,
    Place,
    Revision,
)

from .._store import chunks
from .._store.changed import Changed
from .._store.revisions import is_kept
from .._store.store import Quota
from .._store.view import Transaction, View, read_head
from .ledger import Proposed, SupersededError

_PUSHED_BYTES = 256 * limits.KIB
_MOST_EXTRA_BYTES = 16 * limits.MIB
_MOST_EXTRA_ENTRIES = 20_000


class _Update:
    def __init__(self) -> None:
        self.entries: dict[Place, NodeId] = {}
        self.nodes: dict[NodeId, Node | None] = {}
        self.listed: list[NodeId] = []
        self.partial: list[Partial] = []


class Feed:
    def __init__(self, quota: Quota, frame_size: int, root: NodeId = WORKSPACE) -> None:
        self.revision: Revision | None = None  # Where the replica stands, if it has anything yet.
        self.room = Room(0, 0)
        self._root = root
        self._quota = quota
        self._frame_size = frame_size
        self._watched: set[NodeId] = set()
        self._just_listed: set[NodeId] = set()  # Since the last commit.

    def resume(self, revision: Revision, watched: Iterable[NodeId]) -> None:
        self.revision, self._watched = revision, set(watched)

    def read(
        self,
        db: Transaction,
        *,
        request: List | None = None,
        answer: tuple[Proposed, Ack] | None = None,
    ) -> list[Message]:
        """The next update, with a listing or an answer to a commit if one is due."""
        head = read_head(db)
        if head.revision == self.revision and not request and not answer:
            return []
        view, update = View(db), _Update()
        if answer:
            new = (change for change in answer[0].nodes if change.changed & NEW)
            self._watch(change.id for change in new if change.kind is Kind.DIRECTORY)
        if self.revision is None:
            # A kernel may still have names cached in the root, so this cannot wait to be asked.
            self._add_listing(view, update, self._root)
        elif head.revision != self.revision:
            if not is_kept(db, self.revision):  # What was removed since can no longer be told.
                raise SupersededError("the replica's lease has ended, and its place was collected")
            self._add_changes(view, update, self.revision)
        if answer:
            self._correct(view, update, answer[0])
            merged = [winner for loser, winner in answer[1].aliases if loser in self._watched]
            for directory in dict.fromkeys(merged):
                self._add_listing(view, update, directory)
        if request:
            self._add_asked(view, update, request)
        for node_id in update.entries.values():
            if node_id and node_id not in update.nodes:
                update.nodes[node_id] = view.node(node_id)
        self.revision, self.room = head.revision, self._quota.room(head)
        budget = min(request.extra_bytes, _MOST_EXTRA_BYTES) if request else _PUSHED_BYTES
        return [
            *self._small_files(db, update, budget),
            *self._frames(update),
            *update.partial,
            Advance(head.revision, head.nonce, update.listed, self.room, answer and answer[1]),
        ]

    def forget(self, directories: Iterable[NodeId]) -> None:
        """Call with each commit. A listing may have crossed it, so recent ones stay watched.

        The replica names each directory again in its next commit, if it still does not hold it.
        """
        self._watched -= set(directories) - self._just_listed
        self._just_listed = set()

    def _watch(self, directories: Iterable[NodeId]) -> None:
        self._watched.update(directories)
        if len(self._watched) > limits.MAX_WATCHED:
            raise ProtocolError(f"a replica may hold at most {limits.MAX_WATCHED} directories")

    def _add_changes(self, view: View, update: _Update, since: Revision) -> None:
        watched = self._watched
        old, new = Changed(view.db, since, view.revision), Changed(view.db, view.revision, since)
        unlinked = set()
        for parent, name, node_id in old.entries():
            if parent in watched:
                update.entries[parent, name] = NO_NODE
                unlinked.add(node_id)
        for parent, name, node_id in new.entries():
            if parent in watched:
                update.entries[parent, name] = node_id
        ended = [each for each in old.node_ids() if each in unlinked or each in watched]
        update.nodes.update(dict.fromkeys(ended))  # Removed, unless there is a newer version.
        update.nodes.update((node.id, node) for node in new.nodes_in(watched, also=set(ended)))

    def _correct(self, view: View, update: _Update, proposed: Proposed) -> None:
        """Of all that a commit spoke of, send exactly what is not as the replica believes."""
        for entry in proposed.entries:
            place = entry.parent, entry.name
            actual = update.entries.pop(place) if place in update.entries else view.child(*place)
            if actual != entry.new:
                update.entries[place] = actual
        for change in proposed.nodes:
            if not change.changed & STRAY:
                node_id = change.id
                node = update.nodes.pop(node_id) if node_id in update.nodes else view.node(node_id)
                if not _agrees(node, change):
                    update.nodes[node_id] = node

    def _add_directory(self, view: View, update: _Update, directory: NodeId) -> None:
        self._watch([directory])
        self._just_listed.add(directory)
        if directory not in update.nodes:
            update.nodes[directory] = view.node(directory)

    def _add_name(self, view: View, update: _Update, directory: NodeId, name: bytes) -> None:
        self._add_directory(view, update, directory)
        update.partial.append(Partial(directory, name))
        update.entries[directory, name] = view.child(directory, name)

    def _add_listing(self, view: View, update: _Update, directory: NodeId) -> list[NodeId]:
        """Returns the directories in it."""
        self._add_directory(view, update, directory)
        update.listed.append(directory)
        below = []
        for name, node in view.listing(directory):
            update.entries[directory, name] = node.id
            update.nodes[node.id] = node
            if node.kind is Kind.DIRECTORY:
                below.append(node.id)
        return below

    def _add_asked(self, view: View, update: _Update, request: List) -> None:
        """The extras go depth first, as a command that walks the tree does."""
        todo = []
        for directory in dict.fromkeys(request.directories):
            if isinstance(request, Lookup) and _has_more(view, directory, request.most_entries):
                self._add_name(view, update, directory, request.name)
            else:
                todo += self._add_listing(view, update, directory)
        todo = [*todo, *request.likely][::-1]
        extra = min(request.extra_entries, _MOST_EXTRA_ENTRIES)
        # The replica does not hold what it names, though it may not yet have said so in a commit.
        named = set(request.likely).difference(update.listed)
        while todo:
            if (directory := todo.pop()) in named or directory not in self._watched:
                named.discard(directory)
                if (extra := extra - 1 - view.count_children(directory, extra)) < 0:
                    break
                todo += reversed(self._add_listing(view, update, directory))

    def _small_files(self, db: Transaction, update: _Update, budget: int) -> Iterator[Chunks]:
        hashes: dict[bytes, int] = {}
        for node in update.nodes.values():
            if node and node.kind is Kind.FILE and 0 < node.size <= limits.INLINE_CHUNK:
                if (budget := budget - node.size) < 0:
                    break
                hashes.update(chunks_of(node.content))
        found = chunks.get_many(db, hashes)
        for batch in batches(found, lambda chunk: len(chunk.data) + 48, self._frame_size):
            yield Chunks(batch, [])

    def _frames(self, update: _Update) -> Iterator[Changes]:
        items: list[Entry | Node | NodeId] = [node or key for key, node in update.nodes.items()]
        items += [Entry(*place, node_id) for place, node_id in update.entries.items()]
        for batch in batches(items, _weigh, self._frame_size):
            yield Changes(
                [item for item in batch if isinstance(item, Entry)],
                [item for item in batch if isinstance(item, Node)],
                [item for item in batch if isinstance(item, int)],
            )


def _has_more(view: View, directory: NodeId, most: int) -> bool:
    return view.count_children(directory, min(most, limits.MAX_ID // 2) + 1) > most


def _agrees(node: Node | None, belief: NodeChange) -> bool:
    if node is None:
        return belief.links == 0
    if (node.links, node.mode, node.mtime_ns) != (belief.links, belief.mode, belief.mtime_ns):
        return False
    if (node.owner, node.group) != (belief.owner, belief.group):
        return False
    if belief.changed & (NEW | CONTENT):
        return node.content == belief.content
    return digest(node.content) == belief.base


def _weigh(item: Entry | Node | NodeId) -> int:
    if isinstance(item, Node):
        return 58 + len(item.content)
    return 24 + len(item.name) if isinstance(item, Entry) else 9
