"""Lists and reads conflicts. A conflict follows its file, so its path is where that is now."""

from dataclasses import replace
from typing import Literal, TypeAlias

from computer_protocol.tree import Kind, Node, Revision

from .._common.errors import RefusedError
from .._common.results import Conflict
from .._common.root import expanded, spelled
from .._merge import units
from .._store import chunks, conflicts
from .._store.diff import Paths
from .._store.edit import PendingConflict
from .._store.revisions import is_kept
from .._store.view import Transaction, View
from . import path_log

Side: TypeAlias = Literal["other", "base"]


def listing(db: Transaction) -> list[Conflict]:
    return [_followed(db, each) for each in conflicts.between(db)]


def find(db: Transaction, conflict: Conflict | int) -> tuple[Conflict, Node]:
    found, lost = conflicts.find(db, conflict)
    return _followed(db, found), lost


def pending(db: Transaction, after: Revision = Revision(-1)) -> list[PendingConflict]:
    """Those that arose after a revision, for another branch to record."""
    carried = []
    for listed, each in zip(
        conflicts.between(db, after), conflicts.pending(db, after), strict=True
    ):
        now = _followed(db, listed)
        carried.append(each if now == listed else replace(each, path=expanded(now.path)))
    return carried


def check_unchanged(listed: Conflict | int, found: Conflict) -> None:
    if isinstance(listed, Conflict) and listed.revision != found.revision:
        raise RefusedError(
            f"more was written to conflict {found.id} since it was listed: list it again"
        )


def read(
    conflict: Conflict | int, side: Side, offset: int, length: int | None, db: Transaction
) -> bytes:
    found, lost = conflicts.find(db, conflict)
    version = _other(db, found, lost) if side == "other" else conflicts.base_of(db, found.id)
    if version is None:
        raise RefusedError(
            f"conflict {found.id} has no base: no version that both sides started from is known"
        )
    if offset:  # Or the parts might be of two versions.
        check_unchanged(conflict, found)
    return chunks.read_node(db, version, offset, length)


def _other(db: Transaction, conflict: Conflict, lost: Node) -> Node:
    if lost.kind is not Kind.DIRECTORY:
        return lost
    members = conflicts.members_of(db, conflict.id)
    present = {key: node for key, node in members.items() if node}
    if (main := present.get(b"")) and main.kind is Kind.FILE:
        if len(units.data(units.Unit(units.TOP), present)) == 1:
            return main
        why = "the database has a journal. To read it, resolve it to another path (`--to`)"
    elif members and not present:
        why = f"the other side removed {conflict.path}"
    else:
        where = conflict.other_path if conflict.kind == "directory" else conflict.path
        why = f"it is the directory {where}"
    raise RefusedError(f"conflict {conflict.id} has no bytes: {why}")


def _followed(db: Transaction, conflict: Conflict) -> Conflict:
    if conflict.other_path:
        return conflict
    head, path = View(db), expanded(conflict.path)
    node_id, holder = conflicts.node_of(db, conflict.id), head.at(path)
    if holder and holder.id == node_id:
        return conflict
    if is_kept(db, arose := Revision(conflict.revision)):
        # Where nothing stood, as when we had removed the file, it goes with its folder.
        then, above = View(db, arose), path
        while above and not then.at(above):
            above = above.rpartition(b"/")[0]
        path = (above and path_log.path_now(db, above, arose)) + path[len(above) :]
    elif not holder and node_id and head.node(node_id):
        path = Paths(head).of(head.places(node_id)[0])
    return replace(conflict, path=spelled(path))
