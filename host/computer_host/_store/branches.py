"""Creates and lists branches. view.py says how one shows its parent's tree."""

import contextlib
import os
import socket
import time
from collections.abc import Iterator
from dataclasses import dataclass

from computer_protocol.tree import Revision

from .._common.errors import RefusedError
from . import ancestry, leases, meta
from .graph import Graph
from .revisions import RevisionError
from .transaction import Transaction, branch_named
from .view import HEAD, View, read_head

MAIN_NAME = "main"
# SQL for a branch that has revisions, even if it is deleted: see deletion.py.
STORED = "coalesce(name, deleted_ns) NOT NULL"

_DEEPEST = 64  # A look-up may pass through every ancestor.
_NAMES_SHOWN = 10
_HOLDING: set[str] = set()


@dataclass(frozen=True)
class Branch:
    """`revision` is its newest. It started from `parent` at `base`, and counts on from there.

    It is `merged` if the branch that listed it, being another, has all of its work.
    """

    name: str
    parent: str | None
    revision: Revision
    base: Revision
    merged: bool = False


def find(db: Transaction, name: str) -> int:
    if (branch := branch_named(db, name)) is None:
        if any(each.name == name for each in listing(db, deleted=True)):
            raise RevisionError(f"the branch {name!r} was deleted, and can be restored")
        raise RevisionError(f"there is no branch {name!r}; the workspace has {names(listing(db))}")
    return branch


def names(found: list[Branch]) -> str:
    shown = ", ".join(repr(each.name) for each in found[:_NAMES_SHOWN])
    return f"{shown} and more" if len(found) > _NAMES_SHOWN else shown


def is_stored(db: Transaction) -> bool:
    return bool(db.execute(f"SELECT 1 FROM branches WHERE id = @branch AND {STORED}").fetchone())


def ids(db: Transaction, *, deleted_too: bool = False) -> list[int]:
    """Main first, and each after its parent."""
    wanted = STORED if deleted_too else "+name NOT NULL"
    return [row[0] for row in db.execute(f"SELECT id FROM branches WHERE {wanted} ORDER BY id")]


def name_of(db: Transaction) -> str:
    query = "SELECT coalesce(name, deleted_name, '#' || id) FROM branches WHERE id = @branch"
    return str(db.execute(query).fetchone()[0])


def listing(db: Transaction, *, deleted: bool = False) -> list[Branch]:
    """Oldest first. Or those that are `deleted` and can be restored, the latest to go first."""
    name, order = ("b.deleted_name", "b.deleted_ns DESC") if deleted else ("b.name", "b.id")
    rows = db.execute(
        f"SELECT b.id, {name}, coalesce(p.name, p.deleted_name),"
        " (SELECT max(revision) FROM revisions WHERE branch = b.id), b.base"
        " FROM branches b LEFT JOIN branches p ON p.id = b.parent"
        f" WHERE +{name} NOT NULL ORDER BY {order}"
    ).fetchall()
    graph = Graph(db)
    held = ancestry.merged_until(graph, graph.point(read_head(db).revision))
    return [
        Branch(name, parent, head, base, branch != db.branch and held.get(branch) == head)
        for branch, name, parent, head, base in rows
    ]


def create(db: Transaction, name: str, revision: Revision) -> None:
    """Start a branch at a kept revision, of this branch or another."""
    if branch_named(db, name) is not None:
        raise RefusedError(f"there is already a branch {name!r}")
    view: View | None = View(db, revision)
    parent, base = db.locate(revision)
    for _ in range(_DEEPEST):
        view = view and view.base
    if view:
        raise RefusedError(
            f"branches nest at most {_DEEPEST} deep: merge, and branch from higher up"
        )
    query = "INSERT INTO branches (name, parent, base) VALUES (?, @branch, ?)"
    new = db.on(parent.execute(query, (name, base)).lastrowid or 0)
    summary = f"branch from {name_of(parent)}"
    parent.execute(
        "INSERT INTO revisions (branch, revision, nonce, time_ns, kind, summary, files, bytes,"
        " next_id) SELECT ?, revision, ?, ?, 'create', ?, files, bytes, ?"
        " FROM revisions WHERE branch = @branch AND revision = ?",
        (
            new.branch,
            os.urandom(8),
            time.time_ns(),
            summary,
            leases.allocate_ids(db),
            base,
        ),
    )
    ancestry.note_branch(new, parent.branch, base)
    meta.put(new, "workspace", os.urandom(16).hex())
    meta.put(new, "used", 0)
    meta.put(new, "inherited", read_head(new).bytes)


@contextlib.contextmanager
def holding() -> Iterator[str]:
    """A name for `hold_open`. On a full disk its lease outlasts the block, but holds us no more."""
    _HOLDING.add(holder := f"{os.getpid()} {os.urandom(8).hex()} {_place()}")
    try:
        yield holder
    finally:
        _HOLDING.discard(holder)


def hold_open(db: Transaction, holder: str, lifetime: float) -> int:
    """A lease that keeps no history, and says that this process has the branch open."""
    lease = leases.acquire(db, HEAD, lifetime)
    db.execute("UPDATE leases SET holder = ? WHERE id = ?", (holder, lease))
    return lease


def holders(db: Transaction) -> Iterator[str]:
    """Describes each process that has the branch open."""
    query = "SELECT holder FROM leases WHERE branch = @branch AND floor = ? AND expires_ns > ?"
    for (holder,) in db.execute(query, (HEAD, time.time_ns())).fetchall():
        pid, *_, place = holder.split(" ", 2)
        is_held = holder in _HOLDING if int(pid) == os.getpid() else _is_running(int(pid))
        if place != _place() or is_held:
            yield f"process {pid} on {place.split()[0]}"


def _place() -> str:
    """Where this process's id means this process: a container may share the host's name."""
    with contextlib.suppress(OSError):
        return f"{socket.gethostname()} {os.readlink('/proc/self/ns/pid')}"
    return socket.gethostname()


def _is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True
