"""Shows what an action would do, and later does exactly that, or nothing.

A plan is made by doing the real thing and rolling it back. It carries a digest of every change and
conflict. When the plan is confirmed, the action runs again, and its transaction commits only if the
digest is the same. So work that arrives in between stops it just when it would alter the outcome.
"""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from computer_protocol.tree import Kind, Node

from .._common.errors import RefusedError
from .._common.results import Conflict
from .._store import conflicts
from .._store.diff import Version, deltas, differs
from .._store.edit import Edit
from .._store.revisions import resolve
from .._store.view import Transaction, View, read_head
from .review import Comparison, compare

T = TypeVar("T")


class StalePlanError(RefusedError):
    """An action would no longer do what its user was shown."""


class Digests(NamedTuple):
    """`loose` covers only which paths change and how, for files that never stop being written."""

    exact: str
    loose: str


@dataclass(frozen=True)
class Plan:
    """What an action would do to the tree as it is at `revision`."""

    revision: int
    changes: Comparison
    conflicts: list[Conflict]
    digests: Digests


def make(action: Callable[[Transaction], object], db: Transaction) -> Plan:
    before = read_head(db).revision
    with db.rolled_back():
        action(db)
        after = read_head(db).revision
        changes = compare(((before, after),), db)
        return Plan(before, changes, conflicts.between(db, before, after), _digests(db, before))


def carry_out(action: Callable[[Transaction], T], digest: str | None, db: Transaction) -> T:
    """Raising undoes the transaction. With no digest, there is nothing to hold the action to."""
    before = read_head(db).revision
    done = action(db)
    if digest is not None and digest not in _digests(db, before):
        raise StalePlanError("Nothing was done: files have changed since this was previewed.")
    return done


def check_unwritten(revision: int, edit: Edit) -> None:
    """Refuse an edit that replaces a file or a link which is not as it was at a revision."""
    now = edit.base
    assert isinstance(now, View)
    then = View(now.db, resolve(now.db, revision))
    for replaced, _ in edit.changed_nodes():
        if replaced and replaced.kind is not Kind.DIRECTORY:
            seen = then.node(replaced.id)
            is_in_place = set(now.places(replaced.id)) <= set(then.places(replaced.id))
            if not seen or differs(seen, replaced) or not is_in_place:
                raise StalePlanError(f"Files have been written since revision {revision}.")


def _digests(db: Transaction, before: int) -> Digests:
    """Times and the ids of new nodes are left out, as they differ from one run to the next."""
    effects: list[tuple[object, object]] = []
    for kind, old, new in deltas(db, before, read_head(db).revision):
        # A rename carries along whatever its file holds. An edit beside it has its own delta.
        contents = (
            None if kind == "renamed" else [each and _content(each.node) for each in (old, new)]
        )
        effects.append(((kind, _path(old), _path(new)), contents))
    for each in conflicts.pending(db, before):
        lost = [node and _content(node) for node in (each.version, *each.members.values())]
        effects.append(((each.kind, each.path, each.other_path), lost))
    return Digests(_digest(effects), _digest(what for what, _ in effects))


def _path(version: Version | None) -> bytes | None:
    return version.path if version else None


def _content(node: Node) -> tuple[int, int, bytes]:
    return node.kind, node.mode, node.content


def _digest(items: Iterable[object]) -> str:
    return hashlib.sha256("\n".join(sorted(map(repr, items))).encode()).hexdigest()
