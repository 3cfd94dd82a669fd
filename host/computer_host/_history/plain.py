"""Finds the changes of a large undo or merge that leave nothing to decide, and fills a graft.

A change is *plain* if it adds, removes or rewrites a file with one name, which nobody moved and we
have left alone. So is a directory that came or went with nothing but such files. The three-way
merge would take those just as they are. It gets all the rest: moves, hard links, modes, whatever
we have touched, the databases and repositories that stay, and everything outside /workspace.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple, TypeAlias

from computer_protocol import units
from computer_protocol.tree import ROOT, WORKSPACE, Kind, Node, NodeId, Revision

from .._common.root import WORKSPACE_DIR
from .._merge.inputs import Aside
from .._merge.times import may_be_output
from .._store.changed import changes_between
from .._store.diff import differs
from .._store.edit import Touched
from .._store.graft import Graft, Swap, Timing
from .._store.view import Transaction, View, read_head
from .renames import source_files
from .stored import StoredContents

Listing: TypeAlias = dict[bytes, Node]

_AT_ONCE = 4096


class _Directory(NamedTuple):
    id: NodeId
    path: bytes
    in_base: bool = True
    in_theirs: bool = True


class Plain:
    """`others` changed on the way between the two trees, and is not plain. `count` hears of names.

    The graft changes names in `parents`, and adds to their link counts as that says. Those in
    `doomed`, outermost first, are to go if it leaves them empty.
    """

    def __init__(
        self,
        db: Transaction,
        base: Revision,
        theirs: Revision,
        others: Touched,
        graft: Graft,
        count: Callable[[int], None],
    ) -> None:
        self.parents: Counter[NodeId] = Counter()
        self.doomed: dict[NodeId, set[bytes]] = {}  # With the names that the graft removes.
        self.aside = Aside()
        self._db, self._others, self._graft, self._count = db, others, graft, count
        self._base, self._theirs, self._ours = View(db, base), View(db, theirs), View(db)
        self._rules = source_files(db, read_head(db).revision), source_files(db, theirs)
        self._contents = StoredContents(db)
        self._mixed: set[NodeId] = set()  # Directories that are known not to be plain.
        self._changed = self._changed_directories()
        todo = [_Directory(WORKSPACE, WORKSPACE_DIR)]
        while todo:
            todo += self._visit(todo.pop())

    def _changed_directories(self) -> set[NodeId]:
        """Those of their tree with a change somewhere beneath."""
        found: set[NodeId] = set()
        for changed in changes_between(self._db, self._base.ref, self._theirs.ref):
            found.update(changed.parents())
            ids = changed.node_ids()
            while some := list(islice(ids, _AT_ONCE)):
                for node_id in self._base.having(list(self._theirs.having(some))):
                    found.update(parent for parent, _ in self._theirs.places(node_id))
                self._count(0)
        todo = list(self._base.having(list(self._theirs.having(list(found)))))
        for directory in todo:
            if directory != ROOT and (parent := self._theirs.places(directory)[0][0]) not in found:
                found.add(parent)
                todo.append(parent)
        return found

    def _visit(self, at: _Directory) -> Iterator[_Directory]:
        """Take what is plain in a directory that the merge handles, and give those to go into."""
        base = dict(self._base.listing(at.id)) if at.in_base else {}
        theirs = dict(self._theirs.listing(at.id)) if at.in_theirs else {}
        ours = dict(self._ours.listing(at.id)) if at.in_base else {}
        own_name = at.path.rpartition(b"/")[2]
        if own_name == b".git" or any(
            units.folder_kind(own_name, each.__contains__) for each in (base, theirs)
        ):
            self.doomed.pop(at.id, None)
            return
        names = [*base, *(name for name in theirs if name not in base)]
        journalled = {main for it in (*names, *ours) if (main := units.main_of(it)) != it}
        names = [name for name in names if units.main_of(name) not in journalled]
        for start in range(0, len(names), _AT_ONCE):
            some = names[start : start + _AT_ONCE]
            changed = [name for name in some if base.get(name) != theirs.get(name)]
            unmoved = self._unmoved(
                [base[name] for name in changed if name in base],
                [theirs[name] for name in changed if name in theirs],
            )
            swaps = []
            for name in some:
                was, now, mine = base.get(name), theirs.get(name), ours.get(name)
                node, path = was or now, at.path + b"/" + name
                assert node
                if not _is_alike(was, mine):
                    is_same_directory = was and mine and was.id == mine.id
                    if node.kind is not Kind.DIRECTORY or not is_same_directory:
                        continue
                if was and now and was.id == now.id and node.kind is Kind.DIRECTORY:
                    if node.id in self._changed:
                        yield _Directory(node.id, path)
                elif was and now:
                    if self._is_rewritten(was, now, unmoved) and self._is_calm(at.id, name, was):
                        swaps.append(self._swap(path, name, mine, now))
                elif node.id not in unmoved or (at.id, name) in self._others.places:
                    continue
                elif node.kind is not Kind.DIRECTORY:
                    if self._is_calm(at.id, name, node):
                        swaps.append(self._swap(path, name, mine, now))
                elif _is_alike(was, mine) and self._take_whole(node, path, is_new=not was):
                    swaps.append(self._swap(path, name, mine, now))
                else:
                    if was:
                        self.doomed[node.id] = set()
                    yield _Directory(node.id, path, bool(was), bool(now))
            self._take(at.id, swaps)

    def _take(self, parent: NodeId, swaps: list[Swap]) -> None:
        self._graft.add(self._db, parent, swaps)
        self._count(len(swaps))
        for name, old, new, _ in swaps:
            if not (old and new) and (node := old or new):
                self.parents[parent] += (node.kind is Kind.DIRECTORY) * (1 if new else -1)
                if parent in self.doomed:
                    self.doomed[parent].add(name)

    def _take_whole(self, top: Node, path: bytes, *, is_new: bool) -> bool:
        """Take all that is in a directory which came or went, if all of it is plain."""
        if top.id in self._mixed or top.id in self._others.nodes:
            return False
        self._graft.begin()
        aside, taken = replace(self.aside), 0
        todo: list[tuple[bytes, tuple[NodeId, ...]]] = [(path, (top.id,))]
        while todo:
            path, line = todo.pop()
            if (listing := self._plain_listing(line[-1], is_new)) is None:
                self._mixed.update(line)
                self._graft.end(keep=False)
                self.aside = aside
                self._count(-taken)
                return False
            swaps = []
            for name, node in listing:
                inner = path + b"/" + name
                swaps.append(self._swap(inner, name, *((None, node) if is_new else (node, None))))
                if node.kind is Kind.DIRECTORY:
                    todo.append((inner, (*line, node.id)))
            self._graft.add(self._db, line[-1], swaps)
            self._count(len(swaps))
            taken += len(swaps)
        self._graft.end(keep=True)
        return True

    def _plain_listing(self, directory: NodeId, is_new: bool) -> list[tuple[bytes, Node]] | None:
        listing = (self._theirs if is_new else self._ours).listing(directory)
        nodes = [node for _, node in listing]
        if not is_new:
            base = dict(self._base.listing(directory))
            if len(base) != len(listing) or not all(_is_alike(base.get(k), v) for k, v in listing):
                return None
        unmoved = self._unmoved(*(([], nodes) if is_new else (nodes, [])))
        is_plain = all(it.id in unmoved and self._is_calm(directory, k, it) for k, it in listing)
        return listing if is_plain else None

    def _unmoved(self, lost: list[Node], new: list[Node]) -> set[NodeId]:
        """Those of the base's nodes that they have nowhere, and of theirs that only they have."""
        lost_ids, new_ids = [each.id for each in lost], [each.id for each in new]
        elsewhere = self._base.having(new_ids) | self._ours.having(new_ids)
        elsewhere |= self._ours.aliased(new_ids) | self._theirs.having(lost_ids)
        return {*lost_ids, *new_ids} - elsewhere

    def _is_calm(self, parent: NodeId, name: bytes, node: Node) -> bool:
        if node.kind is not Kind.DIRECTORY and node.links > 1:
            return False
        return node.id not in self._others.nodes and (parent, name) not in self._others.places

    def _is_rewritten(self, was: Node, now: Node, unmoved: set[NodeId]) -> bool:
        if was.kind is not now.kind or was.kind is Kind.DIRECTORY or now.links > 1:
            return False
        is_one_file = was.id == now.id or {was.id, now.id} <= unmoved
        return is_one_file and not self._contents.same(was, now)

    def _swap(self, path: bytes, name: bytes, old: Node | None, new: Node | None) -> Swap:
        """It gets the time that `times.py` would give it."""
        node = new or old
        assert node
        if node.kind is Kind.DIRECTORY:
            return Swap(name, old, new, Timing.PRESENT)
        if not new:
            self.aside.removes_files = True
            return Swap(name, old, new)
        if self._rules[0](path) and self._rules[1](path):
            self.aside.writes_sources = True
            return Swap(name, old, new, Timing.RANKED)
        self.aside.writes_output |= may_be_output(path)
        return Swap(name, old, new)


def _is_alike(was: Node | None, mine: Node | None) -> bool:
    """Whether we have left it alone. What is in a directory is another matter."""
    if was and mine and was.kind is Kind.DIRECTORY:
        return was.id == mine.id and not differs(was, mine)
    return was == mine
