"""What must be true of a replica: at every step, whenever it is clean, and at the end."""

import math

from msgspec.structs import replace

from computer_host._store import chunks, conflicts, steps
from computer_host._store.check import check_tree
from computer_host._store.revisions import is_kept
from computer_host._store.view import HEAD, View
from computer_protocol.content import HOLE, chunks_of, digest
from computer_protocol.tree import HOME, NEW, WORKSPACE, Kind
from computerd.replica.cache import Region
from computerd.replica.life import Life

from .writes import words_in

_HAS_ID_AND_NAME = {
    Life.NAMED: {(True, True)},
    Life.REVIVED: {(True, True)},
    Life.NAMELESS: {(True, False)},
    Life.REMOVED: {(True, False)},
    Life.STRAY: {(True, False)},
    Life.LOCAL: {(False, True), (False, False)},
    Life.ORPHANED: {(False, False)},
}


def check_sound(tree):
    """Names and places mirror each other, and no directory has two parents or is inside itself."""
    everything = {*tree.nodes.values(), *tree.floors}
    for node in (todo := list(everything)):
        todo += (child for child in node.children.values() if not child.id)
    everything.update(todo)
    for key, node in tree.nodes.items():
        assert node.id == key, "unsound: a node is filed under another's id"
    for node in everything:
        is_named = bool(node.places) or node in tree.tops.values()
        assert is_named or node in tree.floors, "unsound: a node has leaked"
        facts = bool(node.id), is_named
        assert facts in _HAS_ID_AND_NAME[node.life], f"unsound: a node is wrongly {node.life}"
        assert node.links >= 0, "unsound: a link count is negative"
        for parent, name in node.places:
            assert parent.children.get(name) is node, "unsound: a place is not an entry"
            assert parent.top == node.top, "unsound: a node has strayed from its folder"
            assert parent in everything, "unsound: a node's parent was let go"
        for name, child in node.children.items():
            assert (node, name) in child.places, "unsound: an entry is not a place"
            assert not child.id or tree.nodes.get(child.id) is child, "unsound: a child is unknown"
        if node.kind is Kind.DIRECTORY:
            assert len(node.places) <= 1, "unsound: a directory has two names"
            for depth, _ in enumerate(node.ancestors()):
                assert depth <= len(everything), "unsound: a directory is inside itself"


def check_border(tree):
    """Only a FIFO is unstored outside an ephemeral folder, and nothing stored hangs from one."""
    todo = list(tree.tops.values()) if tree.ephemeral else []
    for node in todo:
        for name, child in node.children.items():
            is_ephemeral = tree.is_ephemeral(node, name)
            assert child.id or child.special or is_ephemeral, "unstored: a file is not ephemeral"
            assert node.id or not child.id, "unsound: a stored file is in a local directory"
            todo.append(child)
        folders = sum(not n.id and n.kind is Kind.DIRECTORY for n in node.children.values())
        assert node.local_folders == folders, "unsound: local directories are miscounted"
        if twin := node.stored:
            assert twin.local is node, "unsound: twins disagree"
        if node.kind is Kind.FILE and not (node.id or node.special):
            spans = (node.stored or node).spans(0, math.inf)
            is_here = all(each == HOLE or isinstance(each, Region) for each, _, _ in spans)
            assert is_here, "unreadable: an ephemeral file depends on the host"


def check_current(daemon):
    """A replica with nothing to commit shows the host's tree, as of the revision it has read."""
    tree, replica = daemon.tree, daemon.replica
    assert not replica.backlog, "diverged: the backlog waits for nothing"
    view = View(daemon.host.db, replica.revision)
    todo = list(tree.tops.values())
    for node in todo:
        state, stored = node.state(), view.node(node.id)
        if stored and node in daemon.met_ephemeral:
            state = replace(state, mtime_ns=stored.mtime_ns)  # Ephemeral names move it.
        assert state == stored, f"diverged: node {node.id} differs"
        if node.loaded:
            synced = {name: child for name, child in node.children.items() if child.id}
            names = {name: child.id for name, child in synced.items()}
            known = {name: key for name, key in view.children(node.id).items() if node.knows(name)}
            assert names == known, f"diverged: directory {node.id} differs"
            todo += synced.values()


def check_nothing_hidden(daemon):
    """Only a change may wait. A name that was there all along shows once its directory does."""
    tree, db = daemon.tree, daemon.host.db
    if not is_kept(db, tree.floor):
        return
    oldest = View(db, tree.floor)
    for key, names in daemon.replica.backlog.entries.items():
        parent = tree.nodes.get(key)
        for name, node_id in names.items() if parent and parent.places else ():
            is_missing = node_id and node_id not in tree.nodes and name not in parent.children
            if is_missing and not tree.is_changed(parent, name):
                born = [
                    each.born
                    for each in View(db).entry_versions(node_id)
                    if each.place == (key, name)
                ]
                is_old = oldest.child(key, name) == node_id and max(born) <= tree.floor
                assert not is_old, "hidden: a directory lacks a name that it always had"


def check_readable(daemon):
    """Collection has left every chunk that a program could ask this replica for."""
    tree = daemon.tree
    for node in (*tree.nodes.values(), *tree.floors):
        if node.kind is Kind.FILE and (node.places or node.opens) and node not in daemon.orphans:
            for chunk_hash in chunks_of(node.content):
                assert chunks.get(daemon.host.db, chunk_hash), "unreadable: a chunk was collected"


def has_current_base(host, change):
    node = host.view.node(change.id)
    return change.changed & NEW or (node and digest(node.content) == change.base)


def check_stored_exactly(host, proposed, revision_before):
    """Keeping everything would lose no write either. A commit that met no other is obeyed."""
    assert not conflicts.between(host.db, revision_before), "disobeyed: a needless conflict"
    for entry in proposed.entries:
        assert host.view.child(entry.parent, entry.name) == entry.new, "disobeyed: a name differs"


def check_shares(host, revision_before):
    """Each revision of a commit is sound, and brings only its own writer's words or says so."""
    for revision in range(revision_before + 1, host.revision + 1):
        if revision < host.revision:
            assert not list(check_tree(host.db, revision)), "unsound: a writer's share is no tree"
        step = steps.containing(host.db, revision)
        others = steps.shared_revisions(host.db, revision - 1, revision).get(revision, [])
        credited = {step.id, *(each.step for each in others)}
        for word in words_shown(host, revision) & host.unstored.keys():
            writers = host.unstored.pop(word)
            # Nobody is credited with what a replica commits anew, having lost its place.
            assert credited & {*writers, None}, "miscredited: a step has another's write"
    for word in _words_in_conflicts(host) if host.unstored else ():
        host.unstored.pop(word, None)  # It shows only if a later write brings it back.


def words_shown(host, revision=HEAD):
    nodes = (node for top in (WORKSPACE, HOME) for _, node in host.tree(revision, top))
    return words_in(b" ".join(host.data(node.kind, node.content) for node in nodes))


def words_kept(host):
    return words_shown(host) | _words_in_conflicts(host)


def _words_in_conflicts(host):
    rows = host.db.execute(
        "SELECT node_kind, content FROM conflicts WHERE branch = @branch UNION ALL"
        " SELECT p.node_kind, p.content FROM conflict_parts p JOIN conflicts c ON c.id = conflict"
        " WHERE branch = @branch AND suffix NOT NULL AND p.node_kind"
    )
    return words_in(b" ".join(host.data(*row) for row in rows))
