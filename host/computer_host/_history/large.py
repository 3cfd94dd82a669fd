"""Runs a large undo, merge or restore in little memory, and holds the write lock only at its end.

Its plain changes (plain.py, rewind.py) are gathered in a graft while others go on writing. One
transaction then does the rest, and adds the graft to the same revision. If another writer has
touched what is in the graft, it is gathered again. If the rest depends on it, all is done as usual.
"""

import asyncio
import contextlib
import threading
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Generic, TypeVar

from computer_protocol.tree import WORKSPACE, Revision

from .._common.errors import StoreError
from .._common.progress import Progress, ProgressHandler
from .._merge.inputs import NeedsAllError
from .._store.changed import Changed, count_between, touched_between
from .._store.diff import Span
from .._store.edit import Edit, Touched
from .._store.graft import Graft, ScratchError
from .._store.publish import Cause, add_revision
from .._store.store import Store
from .._store.view import Head, Transaction, View, read_head
from .plain import Plain
from .renames import folded_outside
from .stored import StoredContents
from .system_changes import SystemChanges, system_changes

T = TypeVar("T")
S = TypeVar("S")

LARGE = 2000  # Nodes. Fewer are merged in a fraction of a second.
_ATTEMPTS = 3
_REPORT_EVERY = 0.1

Outside = tuple[tuple[str, ...], SystemChanges | None]


class OutdatedError(Exception):
    """What was gathered no longer fits the head."""


@dataclass(eq=False)
class TooLargeError(Exception, Generic[S, T]):
    """Ends a transaction that would be long. `work` does the same, given what `gather` made or not.

    Each of `rounds` is a base and their tree, and each starts from about where the last ended.
    """

    rounds: Sequence[Span]
    gather: Callable[[Transaction, Sequence[Span], Graft, Callable[[int], None]], S]
    work: Callable[[S | None, Transaction], T]


def is_large(db: Transaction, rounds: Sequence[Span]) -> bool:
    return sum(count_between(db, *each, LARGE + 1) for each in rounds) > LARGE


class Shortcut:
    """`rest` is what each round has to merge, and `between` what others did between the rounds."""

    def __init__(
        self, db: Transaction, rounds: Sequence[Span], graft: Graft, count: Callable[[int], None]
    ) -> None:
        self.between = Touched(set(), set())
        for (_, one), (other, _) in pairwise(rounds):
            self.between.update(touched_between(db, one, other))
        unsettled = Touched(set(), set()).update(self.between)
        for each in rounds[1:]:  # A name that came and went shows in neither end's tree.
            for parent, name, node_id in Changed(db, *each).entries_lost_by(rounds[0][0]):
                unsettled.update(Touched({parent, node_id}, {(parent, name)}))
        self._graft = graft
        self._plain = Plain(db, rounds[0][0], rounds[-1][1], unsettled, graft, count)
        graft.seal()
        self.rest: dict[Span, Touched] = {}
        for each in rounds:
            if (rest := graft.rest_of(db, *each)) is None:
                raise NeedsAllError
            self.rest[each] = rest
        self.aside = self._plain.aside

    def publish(
        self,
        store: Store,
        db: Transaction,
        work: Callable[[Edit, int], None],
        cause: Cause,
        contents: StoredContents,
    ) -> tuple[Revision, Outside]:
        if self._graft.is_outdated(db):
            raise OutdatedError
        now_ns, times, outside = time.time_ns(), list[int](), list[Outside]()

        def merge(edit: Edit) -> None:
            self.aside.freshened.clear()
            work(edit, now_ns)
            self._make_room(db, edit, now_ns)
            freshened = self.aside.freshened
            times.extend(sorted(set(freshened.values())))
            for node_id, time_ns in freshened.items():  # They are ranked along with the graft's.
                if (node := edit.node(node_id)) and 0 <= now_ns - node.mtime_ns < len(freshened):
                    edit.update(node_id, mtime_ns=now_ns - self._graft.rank(time_ns, times))

        def complete(before: Head, after: Head) -> Head:
            if after == before and self._graft.is_empty:
                outside.append(((), None))
                return after
            after = revision_for_graft(db, before, after, cause)
            # The graft is all in /workspace, and would only make this comparison long.
            outside.append(_outside(db, before.revision, after.revision))
            return self._graft.write(db, after, now_ns, times)

        return store.apply(db, merge, cause, contents.added, complete)[1], outside[0]

    def _make_room(self, db: Transaction, edit: Edit, now_ns: int) -> None:
        """Do the graft's part to the directories that it goes into."""
        plain, touched = self._plain, Touched(set(), set()).add(edit)
        was, now = View(db).node(WORKSPACE), edit[WORKSPACE]
        is_handed_over = was and (was.owner, was.group) != (now.owner, now.group)
        if is_handed_over or self._graft.meets(*touched) or not all(map(edit.node, plain.parents)):
            raise NeedsAllError
        for parent, links in plain.parents.items():
            edit.update(parent, links=edit[parent].links + links, mtime_ns=now_ns)
        for directory, leaving in reversed(plain.doomed.items()):
            if edit.node(directory) and edit.children(directory).keys() <= leaving:
                parent, name = edit.places(directory)[0]
                edit.update(parent, mtime_ns=now_ns)
                edit.drop(edit.unlink(parent, name))


def revision_for_graft(db: Transaction, before: Head, after: Head, cause: Cause) -> Head:
    """The one that the rest has made, or a new one if the rest changed nothing."""
    if after != before:
        return after
    return add_revision(db, after._replace(revision=Revision(after.revision + 1)), cause)


def publish(
    store: Store,
    db: Transaction,
    work: Callable[[Edit, int], None],
    cause: Cause,
    contents: StoredContents,
    shortcut: Shortcut | None,
) -> tuple[Revision, Outside]:
    """Store what `work` merges, given the time. Also says what that did to the home and system."""
    if shortcut:
        return shortcut.publish(store, db, work, cause, contents)
    head = read_head(db).revision
    revision = store.apply(db, lambda edit: work(edit, time.time_ns()), cause, contents.added)[1]
    return revision, _outside(db, head, revision)


def _outside(db: Transaction, before: Revision, after: Revision) -> Outside:
    return folded_outside(db, before, after), system_changes(db, [(before, after)])


async def write(
    store: Store,
    work: Callable[[Transaction], T],
    progress: ProgressHandler | None,
    leases: contextlib.AsyncExitStack,
) -> T:
    """As `store.write`, for work that may raise TooLargeError. Then `leases` keep its history."""
    try:
        return await store.write(work)
    except TooLargeError as error:
        large: TooLargeError[object, T] = error
    theirs = large.rounds[-1][1]
    head = await leases.enter_async_context(store.reading())
    await leases.enter_async_context(store.reading(theirs))
    for _ in range(_ATTEMPTS):
        try:  # Another branch's revision has a higher number than any of ours.
            return await _by_shortcut(store, large, min(head, theirs), progress)
        except OutdatedError:
            continue
        except NeedsAllError:
            break
    return await store.write(partial(large.work, None))


async def _by_shortcut(
    store: Store, large: TooLargeError[S, T], floor: Revision, progress: ProgressHandler | None
) -> T:
    abandoned, done, total = threading.Event(), 0, 0

    def count(names: int) -> None:
        nonlocal done
        done += names
        if abandoned.is_set():
            raise StoreError("it was abandoned")

    def gather(db: Transaction) -> tuple[S, str]:
        nonlocal total
        total = count_between(db, large.rounds[0][0], large.rounds[-1][1])
        try:
            graft = held.enter_context(contextlib.closing(Graft(db, floor)))
            return large.gather(db, large.rounds, graft, count), held.enter_context(graft.saved())
        except (ScratchError, OSError):  # The usual way needs no temporary directory.
            raise NeedsAllError from None

    async def report(files: int) -> None:
        if progress and isinstance(taking := progress(Progress(files, 0, total, 0)), Awaitable):
            await taking

    with contextlib.ExitStack() as held:
        thread = asyncio.ensure_future(asyncio.to_thread(store.database.read_blocking, gather))
        running: list[Awaitable[object]] = [thread]
        try:
            while not (await asyncio.wait([thread], timeout=_REPORT_EVERY))[0]:
                await report(min(done, total))
            shortcut, path = thread.result()
            await report(total)
            writing = asyncio.ensure_future(store.write(partial(large.work, shortcut), graft=path))
            running.append(writing)
            return await asyncio.shield(writing)
        finally:  # Either thread uses the graft until it ends.
            abandoned.set()
            await asyncio.gather(*running, return_exceptions=True)
