"""What a reviewer can do to a workspace, each as work that can be previewed and then confirmed."""

import contextlib
import os
from dataclasses import dataclass
from functools import partial
from typing import Generic, Literal, TypeVar

from computer_protocol.tree import Kind, Node, Revision

from .._common.errors import StoreFullError
from .._common.results import Conflict
from .._common.root import ROOT_PATH
from .._files import operations
from .._store import branches, conflicts, deletion, snapshots
from .._store.diff import differs
from .._store.publish import Cause
from .._store.revisions import Ref, Snapshot, of_snapshot, require_kept, resolve_or_head
from .._store.steps import Step
from .._store.view import Transaction, View, read_head
from . import following, merge, parts, plans, resolve, undo
from .methods import History
from .plans import Plan, StalePlanError, Terms, Work
from .restore import restore_head
from .stored import StoredContents
from .subjects import from_root
from .system_changes import subject

T = TypeVar("T")


@dataclass(frozen=True)
class Action(Generic[T]):
    ws: History
    work: Work[T]

    async def preview(self) -> Plan:
        store, guard = await self.ws._store_for(None), await self.ws._guard(False)
        return await store.write(partial(plans.make, self.work, store, guard), durable=False)

    async def run(self, digest: str | None = None, *, force: bool = False) -> T:
        """Given a digest of its plan, it does just what that showed, or raises StalePlanError."""
        store, guard = await self.ws._store_for(None), await self.ws._guard(force)
        done = await store.write(partial(plans.carry_out, self.work, store, guard, digest))
        await store.revision()  # This wakes those who follow the head.
        return done


def undoing(ws: History, step: Ref | None, path: str | None = None) -> Action[undo.Undo]:
    return Action(
        ws, lambda terms, db: undo.undo(terms.store, step, db, path=path, guard=terms.guard)
    )


async def next_to_undo(ws: History, path: str | None) -> Step | None:
    """The step that an undo would take if it were given none."""
    store, guard = await ws._store_for(None), await ws._guard(False)
    part = await store.read(lambda db: parts.latest(db, subject(db, path), guard))
    return part.step if part else None


def merging(ws: History, name: str) -> Action[merge.Merge]:
    snapshots.check_name(name, "branch")
    return Action(ws, lambda terms, db: merge.merge(terms.store, name, False, db, when=terms.time))


def restoring(ws: History, to: Ref, path: str | None, named_at: Ref | None) -> Action[int]:
    """With `named_at`, the path is as that revision spells it, and is followed through renames."""

    def work(terms: Terms, db: Transaction) -> int:
        then = now = path
        if path is not None and named_at is not None:
            then, now = following.then_and_now(db, path, named_at, to)
        into = None if now == then else now
        return restore_head(terms.store, to, then, db, into=into, guard=terms.guard)

    return Action(ws, work)


def resolving(ws: History, conflict: Conflict, keep: Literal["current", "other"]) -> Action[int]:
    return Action(ws, lambda terms, db: resolve.resolve(terms.store, conflict, keep, db))


async def is_between_files(ws: History, conflict: Conflict) -> bool:
    return await ws._open_store().read(lambda db: _files_of(db, conflict) is not None)


def combining(ws: History, conflict: Conflict, at: int, combined: bytes) -> Action[int]:
    """Settle a conflict with `combined`, which was made from its file `at` a revision."""

    def work(terms: Terms, db: Transaction) -> int:
        seen = View(db, require_kept(db, Revision(at))).at(from_root(conflict.path))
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
        terms.store.apply(db, write, Cause("resolve", f"combine {conflict.path}"), contents.added)
        return resolve.resolve(terms.store, conflict, "current", db)

    return Action(ws, work)


def _files_of(db: Transaction, conflict: Conflict) -> tuple[Node, Node] | None:
    """The current side and the other, if each is one file."""
    if conflict.kind in ("content", "name") and conflict.path.startswith(f"{ROOT_PATH}/"):
        current, other = (
            View(db).at(from_root(conflict.path)),
            conflicts.find(db, conflict)[1],
        )
        if current and current.kind is other.kind is Kind.FILE:
            return current, other
    return None


def removing(ws: History, path: str, recursive: bool) -> Action[object]:
    remove = partial(operations.remove, path=path, recursive=recursive, missing_ok=False)
    cause = Cause("write", f"remove {os.fsdecode(path)}")
    return Action(ws, lambda terms, db: terms.store.apply(db, remove, cause))


def moving_snapshot(ws: History, name: str, revision: int, at: Ref | None) -> Action[Snapshot]:
    """Give a snapshot's name to another revision, provided that it still names `revision`."""

    def work(terms: Terms, db: Transaction) -> Snapshot:
        _check_at("snapshot", name, of_snapshot(db, name), revision)
        return snapshots.take(db, name, resolve_or_head(db, at), True)

    snapshots.check_name(name)
    return Action(ws, work)


def deleting_snapshot(ws: History, name: str, revision: int | None) -> Action[None]:
    def work(terms: Terms, db: Transaction) -> None:
        _check_at("snapshot", name, of_snapshot(db, name), revision)
        snapshots.delete(db, name)

    snapshots.check_name(name)
    return Action(ws, work)


async def delete_branch(ws: History, name: str, revision: int | None) -> None:
    def work(terms: Terms, db: Transaction) -> None:
        _check_at("branch", name, read_head(db.on(branches.find(db, name))).revision, revision)
        deletion.delete(db, name)

    snapshots.check_name(name, "branch")
    await Action(ws, work).run()
    with contextlib.suppress(StoreFullError):  # Collection goes on with it.
        await ws._open_store().collector.free_garbage()


def _check_at(kind: str, name: str, revision: int, seen: int | None) -> None:
    if seen not in (None, revision):
        raise StalePlanError(
            f"Nothing was done: the {kind} {name} has moved to revision {revision}."
        )
