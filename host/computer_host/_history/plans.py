"""Shows what an action would do, and later does exactly that, or nothing.

A plan is made by doing the real thing and rolling it back. It carries a digest of every change,
conflict and risk. When the plan is confirmed, the action runs again, and its transaction commits
only if the digest is the same. So work that arrives in between stops it just when it would alter
the outcome.

A merge may write a git commit, which holds a time. So a digest starts with the time of its plan,
and the second run uses that too.
"""

import hashlib
import re
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias, TypeVar

from computer_protocol.tree import Kind, Node, Revision

from .._common.errors import RefusedError
from .._common.results import Conflict
from .._store import conflicts
from .._store.diff import access, deltas, differs
from .._store.edit import Edit
from .._store.revisions import resolve
from .._store.store import Store
from .._store.view import Transaction, View, read_head
from .guard import ForceNeededError, Guard
from .review import Comparison, compare

T = TypeVar("T")

_DIGEST = re.compile(r"([0-9]{1,11})-[0-9a-f]{64}")


class StalePlanError(RefusedError):
    """An action would no longer do what its user was shown."""


class Terms(NamedTuple):
    """What an action runs with. `time` is in seconds."""

    store: Store
    guard: Guard
    time: int


Work: TypeAlias = Callable[[Terms, Transaction], T]


class Digests(NamedTuple):
    """`loose` covers only which paths change and how, for files that never stop being written."""

    exact: str
    loose: str


@dataclass(frozen=True)
class Plan:
    """What an action would do to the tree as it is at `revision`. With `risks`, it needs force."""

    revision: Revision
    changes: Comparison
    conflicts: list[Conflict]
    risks: list[str]
    digests: Digests


def make(work: Work[object], store: Store, guard: Guard, db: Transaction) -> Plan:
    before = read_head(db).revision
    with db.rolled_back():
        _, risks, digests = _run(work, Terms(store, guard, int(time.time())), db)
        after = read_head(db).revision
        changes, left = compare(((before, after),), db), conflicts.between(db, before, after)
        return Plan(before, changes, left, [each.reason for each in risks], digests)


def carry_out(work: Work[T], store: Store, guard: Guard, digest: str | None, db: Transaction) -> T:
    """Raising undoes the transaction. With no digest, there is nothing to hold the work to."""
    if digest is None:
        return work(Terms(store, guard, int(time.time())), db)
    if not (parsed := _DIGEST.fullmatch(digest)):
        raise ValueError("The digest is not one that a preview gave.")
    done, risks, digests = _run(work, Terms(store, guard, int(parsed[1])), db)
    if digest not in digests:
        raise StalePlanError("Nothing was done: things have changed since this was previewed.")
    if risks and not guard.force:
        raise risks[0]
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


def _run(work: Work[T], terms: Terms, db: Transaction) -> tuple[T, list[ForceNeededError], Digests]:
    refusals: dict[str, ForceNeededError] = {}
    before, guard = read_head(db).revision, replace(terms.guard, force=False, refusals=refusals)
    done = work(terms._replace(guard=guard), db)
    after = read_head(db).revision
    guard.check_unused(db, before, after)
    risks = list(refusals.values())
    effects = [*_effects(db, before, after), *(((it.paths, it.commands), None) for it in risks)]
    hashes = _hash(effects), _hash(what for what, _ in effects)
    return done, risks, Digests(*(f"{terms.time}-{each}" for each in hashes))


def _effects(db: Transaction, before: Revision, after: Revision) -> Iterator[tuple[object, object]]:
    """What changes, and its contents. Times and new nodes' ids differ from one run to the next."""
    for kind, old, new in deltas(db, before, after):
        # A rename carries along whatever its file holds. An edit beside it has its own delta.
        versions = () if kind == "renamed" else (old, new)
        yield (
            (kind, old and old.path, new and new.path),
            [each and _content(each.node) for each in versions],
        )
    for each in conflicts.pending(db, before):
        lost = [node and _content(node) for node in (each.version, *each.members.values())]
        yield (each.kind, each.path, each.other_path), lost


def _content(node: Node) -> object:
    return node.kind, access(node), node.content


def _hash(items: Iterable[object]) -> str:
    return hashlib.sha256("\n".join(sorted(map(repr, items))).encode()).hexdigest()
