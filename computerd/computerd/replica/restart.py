"""Carries a tree over to a history that it has no place in.

That happens when its lease has expired, when the host's file was restored from a backup, or when
the daemon is given another workspace. The tree's ids and bases then mean nothing to the host, so
its journal cannot be committed as it stands. What holds afterwards:

- Every unsaved write is kept, and no old id is ever sent to the host.
- Nothing of the host's is deleted or overwritten, as we cannot tell whose version is newer. So
  unsaved removals are dropped.

Say that `src/a` is clean, and `src/b` has unsaved writes. `a` is dropped, to be fetched again.
`src` and `b` get new ids, as if a command had just run `mkdir src` and written all of `b`. The next
commit yields: the host merges the two `src`, and if it has a different `src/b`, that keeps the name
and ours becomes a conflict.
"""

from collections.abc import Iterator
from typing import cast

from computer_protocol.tree import CONTENT, Kind, NodeId, Revision

from .backlog import Backlog, Surface
from .tree import DIRECTORY, Journal, N, Tree


def start_afresh(tree: Tree[N], surface: Surface[N], ids: range) -> None:
    """No commit may be in flight."""
    _drop_clean(tree, surface)
    tree.ids = cast(Iterator[NodeId], iter(ids))
    _recover_directories(tree, surface)
    written = {node for node in tree.nameless() if tree.flags(node) & CONTENT}
    tree.dirty, tree.nodes, tree.floor = Journal(), dict(tree.tops), Revision(0)
    for node in tree.nameless():
        _disown(tree, surface, node)
        if node in written:
            tree.mark(node, CONTENT)
    _recreate_named(tree, surface)
    for top in tree.tops.values():
        top.loaded = False


def _drop_clean(tree: Tree[N], surface: Surface[N]) -> None:
    """Act as if the host had removed everything, which spares just what is unsaved."""
    for node in tree.near_ephemeral(*tree.tops.values()):  # Spare what they may hold, too.
        tree.mark(node, CONTENT)
    backlog = Backlog(tree)
    for directory in [node.id for node in tree.nodes.values() if node.loaded]:
        backlog.add_listing(directory)  # This also recalls the files in it.
    backlog.states = {node_id: None for node_id in tree.nodes if node_id not in tree.tops}
    backlog.apply(surface)


def _recover_directories(tree: Tree[N], surface: Surface[N]) -> None:
    """One that the host had moved out of sight may hold unsaved work, and has no known path."""
    for node in [each for each in tree.nameless() if any(n.id for n in each.children.values())]:
        top, name = tree.tops[node.top], b"recovered-%d" % next(tree.ids)
        if surface.put(top, name, node, None):
            tree.attach(top, name, node)


def _disown(tree: Tree[N], surface: Surface[N], node: N) -> None:
    if tree.disown(node):  # It is open, so it may yet be written to.
        surface.resend(node)
    for name, child in list(node.children.items()):
        if not child.id and surface.clear(node, name, True):
            tree.detach(node, name)


def _recreate_named(tree: Tree[N], surface: Surface[N]) -> None:
    todo, seen = list(tree.tops.values()), set[N]()
    for node in todo:
        tree.recreate(node)
        node.loaded = node.kind is DIRECTORY
        if node.kind is Kind.FILE:
            surface.resend(node)
        for name, child in node.children.items():
            if child.id:
                tree.dirty.entries[node, name] = None
                if child not in seen:
                    seen.add(child)
                    todo.append(child)
