"""What a reviewer can do to a workspace, each as work that can be previewed and then confirmed."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Generic, Literal, TypeVar

from computer_protocol.tree import Kind, Node

from .._common.results import Conflict
from .._common.root import ROOT_PATH
from .._files import operations
from .._store import branches, conflicts, deletion, snapshots
from .._store.diff import differs
from .._store.publish import Cause
from .._store.revisions import Ref, Snapshot, of_snapshot, require_kept, resolve_or_head
from .._store.store import Store
from .._store.view import Transaction, View, read_head
from . import following, merge, plans, resolve, undo
from .methods import History
from .path_log import node_at
from .plans import Plan, StalePlanError
from .restore import restore_head
from .stored import StoredContents
from .subjects import from_root

T = TypeVar("T")


@dataclass(frozen=True)
class Action(Generic[T]):
    ws: History
    work: Callable[[Store, Transaction], T]

    async def preview(self) -> Plan:
        store = await self.ws._store_for(None)
        return await store.write(partial(plans.make, partial(self.work, store)), durable=False)

    async def run(self, digest: str | None = None) -> T:
        """Given a digest of its plan, it does just what that showed, or raises StalePlanError."""
        store = await self.ws._store_for(None)
        done = await store.write(partial(plans.carry_out, partial(self.work, store), digest))
        await store.revision()  # This wakes those who follow the head.
        return done


def undoing(ws: History, step: Ref | None) -> Action[undo.Undo]:
    return Action(ws, lambda store, db: undo.undo(store, step, db))


def merging(ws: History, name: str) -> Action[merge.Merge]:
    snapshots.check_name(name, "branch")
    return Action(ws, lambda store, db: merge.merge(store, name, False, db))


def restoring(ws: History, to: Ref, path: str | None, named_at: Ref | None) -> Action[int]:
    """With `named_at`, the path is as that revision spells it, and is followed through renames."""

    def work(store: Store, db: Transaction) -> int:
        if path is None or named_at is None:
            return restore_head(store, to, path, db)
        then, now = following.then_and_now(db, path, named_at, to)
        return restore_head(store, to, then, db, into=None if now == then else now)

    return Action(ws, work)


def resolving(ws: History, conflict: Conflict, keep: Literal["current", "other"]) -> Action[int]:
    return Action(ws, lambda store, db: resolve.resolve(store, conflict, keep, db))


async def is_between_files(ws: History, conflict: Conflict) -> bool:
    return await ws._open_store().read(lambda db: _files_of(db, conflict) is not None)


def combining(ws: History, conflict: Conflict, at: int, combined: bytes) -> Action[int]:
    """Settle a conflict with `combined`, which was made from its file `at` a revision."""

    def work(store: Store, db: Transaction) -> int:
        seen = node_at(View(db, require_kept(db, at)), from_root(conflict.path))
        current, other = _files_of(db, conflict) or (None, None)
        if not (seen and current and other) or differs(seen, current):
            raise StalePlanError(
                f"Nothing was done: {conflict.path} has changed. Look at it again."
            )
        base, contents = conflicts.base_of(db, conflict.id), StoredContents(db)
        mode = other.mode if base and base.mode == current.mode else current.mode
        write = partial(
            operations.write, path=conflict.path, content=contents.add(combined), mode=mode
        )
        store.apply(db, write, Cause("resolve", f"combine {conflict.path}"), contents.added)
        return resolve.resolve(store, conflict, "current", db)

    return Action(ws, work)


def _files_of(db: Transaction, conflict: Conflict) -> tuple[Node, Node] | None:
    """The current side and the other, if each is one file."""
    if conflict.kind in ("content", "name") and conflict.path.startswith(ROOT_PATH):
        current, other = (
            node_at(View(db), from_root(conflict.path)),
            conflicts.find(db, conflict)[1],
        )
        if current and current.kind is other.kind is Kind.FILE:
            return current, other
    return None


def removing(ws: History, path: str, recursive: bool) -> Action[object]:
    remove = partial(operations.remove, path=path, recursive=recursive, missing_ok=False)
    cause = Cause("write", f"remove {os.fsdecode(path)}")
    return Action(ws, lambda store, db: store.apply(db, remove, cause))


def moving_snapshot(ws: History, name: str, revision: int, at: Ref | None) -> Action[Snapshot]:
    """Give a snapshot's name to another revision, provided that it still names `revision`."""

    def work(store: Store, db: Transaction) -> Snapshot:
        _check_at("snapshot", name, of_snapshot(db, name), revision)
        return snapshots.take(db, name, resolve_or_head(db, at), True)

    snapshots.check_name(name)
    return Action(ws, work)


def deleting_snapshot(ws: History, name: str, revision: int | None) -> Action[None]:
    def work(store: Store, db: Transaction) -> None:
        _check_at("snapshot", name, of_snapshot(db, name), revision)
        snapshots.delete(db, name)

    snapshots.check_name(name)
    return Action(ws, work)


def deleting_branch(ws: History, name: str, revision: int | None) -> Action[None]:
    def work(store: Store, db: Transaction) -> None:
        _check_at("branch", name, read_head(db.on(branches.find(db, name))).revision, revision)
        deletion.delete(db, name)

    snapshots.check_name(name, "branch")
    return Action(ws, work)


def _check_at(kind: str, name: str, revision: int, seen: int | None) -> None:
    if seen not in (None, revision):
        raise StalePlanError(
            f"Nothing was done: the {kind} {name} has moved to revision {revision}."
        )
