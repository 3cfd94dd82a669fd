"""Keeps a database with its own journals, and no others, when it is written, copied or moved."""

from collections.abc import Collection

from computer_protocol import units
from computer_protocol.tree import Kind, Node, Place

from .._store.edit import Edit
from .._store.view import View
from . import operations
from .paths import Found, PathArg, existing, joined, resolve


def may_have_journals(name: bytes, size: int) -> bool:
    return size > 0 and units.may_be_database(name, size)


def beside(tree: Edit | View, place: Place, main: Node | None) -> dict[bytes, Node]:
    """The companions of the file `main` at this place, by suffix. Only a database has any."""
    parent, name = place
    if not (main and main.kind is Kind.FILE and may_have_journals(name, main.size)):
        return {}
    ids = ((suffix, tree.child(parent, name + suffix)) for suffix in units.companions(b""))
    nodes = ((suffix, tree.node(node_id)) for suffix, node_id in ids if node_id)
    return {suffix: node for suffix, node in nodes if node and node.kind is Kind.FILE}


def of(tree: Edit | View, found: Found) -> dict[bytes, Node]:
    return beside(tree, found.place, found.node) if found.node and found.names else {}


def drop(edit: Edit, place: Place, keep: Collection[bytes] = ()) -> bool:
    """Remove the companions of the file here, but for those suffixes. Says if there were any."""
    stale = beside(edit, place, edit.node(edit.child(*place))).keys() - set(keep)
    for suffix in stale:
        operations.remove_tree(edit, place[0], place[1] + suffix)
    return bool(stale)


def write(edit: Edit, path: PathArg, content: bytes, mode: int | None, exist_ok: bool) -> None:
    old = resolve(edit, path).node
    operations.write(edit, path, content, mode, exist_ok)
    if not (old and old.content == content):
        target = resolve(edit, path)
        drop(edit, target.place, () if old else _sent_ahead(edit, target))


def copy(edit: Edit, src: PathArg, dst: PathArg) -> None:
    source, node = existing(edit, src)
    own, old = of(edit, source), resolve(edit, dst).node if node.kind is Kind.FILE else None
    operations.copy(edit, src, dst)
    if node.kind is Kind.FILE and (target := resolve(edit, dst)).place != source.place:
        drop(edit, target.place, () if old or own else _sent_ahead(edit, target))
        for suffix, each in own.items():
            if not units.is_scratch(suffix):
                operations.write(edit, path_of(target, suffix), each.content, each.mode)
                operations.chown(edit, path_of(target, suffix), each.owner, each.group)


def rename(edit: Edit, src: PathArg, dst: PathArg) -> None:
    source, node = existing(edit, src, follow=False)
    own, target = of(edit, source), resolve(edit, dst, follow=False)
    operations.rename(edit, src, dst)
    if node.kind is Kind.FILE and not edit.child(*source.place):
        moved = resolve(edit, path_of(target, b""))
        drop(edit, target.place, () if target.node or own else _sent_ahead(edit, moved))
        for suffix in own:
            operations.rename(edit, path_of(source, suffix), path_of(target, suffix))


def path_of(found: Found, suffix: bytes) -> bytes:
    return joined(found.names) + suffix


def _sent_ahead(edit: Edit, new: Found) -> list[bytes]:
    """The journals that came while no database was here, as when files are copied one by one.

    Any other was left behind by a database that has been removed.
    """
    assert isinstance(edit.base, View)
    db, (parent, _) = edit.base.db, new.place
    return [
        suffix
        for suffix, node in of(edit, new).items()
        for (directory, name), born, _ in edit.entry_versions(node.id)
        if (directory, name) == (parent, new.place[1] + suffix)
        and not View(db, born).child(*new.place)
    ]
