"""What a reviewer asks of the history: changes as trees, a file's versions, and what-ifs.

Revisions never change, so a comparison is worked out once and kept for the questions that follow.
"""

import asyncio
import errno
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeAlias

from computer_protocol.tree import Kind

from .._common.left_out import name_some
from .._common.results import Conflict
from .._files import paths
from .._files.generated import source_only
from .._store import branches, conflicts, steps
from .._store.changed import writes_more_than
from .._store.diff import Delta, Span, Version, differs
from .._store.revisions import Ref
from .._store.steps import Step
from .._store.store import Store
from .._store.view import Transaction, View, read_head
from . import path_log
from .change_tree import ChangeTree, shown
from .merge import merge
from .methods import History
from .renames import net
from .restore import restore_head
from .subjects import from_root, spans_of
from .undo import undo

_MOST_KEPT = 200_000  # Changes, in all kept comparisons. Each takes about a kilobyte.
_MOST_COMPARISONS = 500


@dataclass(frozen=True)
class Comparison:
    """`generated_names` says in a few words what the generated changes are to."""

    spans: tuple[Span, ...]
    source: ChangeTree
    generated: ChangeTree
    generated_names: str = ""

    def within(self, path: bytes) -> "Comparison":
        """A generated path that is asked for by name is not folded away."""
        source, generated = list(self.source.under(path)), list(self.generated.under(path))
        trees = (source, generated) if source else (generated, [])
        return Comparison(self.spans, ChangeTree(trees[0]), ChangeTree(trees[1]))


class Located(NamedTuple):
    """Where a version can be read: `ws.fs.at(at)` has it at `path`."""

    at: str
    path: str


class Outcome(NamedTuple):
    changes: Comparison
    conflicts: list[Conflict]


Pair: TypeAlias = tuple[Located | None, Located | None]


class Review:
    def __init__(self, ws: History) -> None:
        self._ws = ws
        self._kept: dict[tuple[Span, ...], Comparison] = {}  # The last is the last used.
        self._working: dict[tuple[Span, ...], asyncio.Task[Comparison]] = {}

    @property
    def _store(self) -> Store:
        return self._ws._open_store()

    async def compare(self, since: Ref | Step, to: Ref | None) -> Comparison:
        """Takes what `ws.diff` does."""
        spans = tuple(await self._store.read(lambda db: spans_of(db, since, to)))
        if kept := self._kept.pop(spans, None):
            self._kept[spans] = kept
            return kept
        if spans not in self._working:
            self._working[spans] = asyncio.create_task(self._work_out(spans))
        return await asyncio.shield(self._working[spans])

    async def is_huge(self, step: Step) -> bool:
        """Whether comparing it would take too long, and too much memory, to do unasked."""

        def read(db: Transaction) -> bool:
            spans = steps.spans(db, step)
            return any(writes_more_than(db, *span, _MOST_KEPT // 2) for span in spans)

        return await self._store.read(read)

    async def of_path(self, step: Step, path: str) -> Comparison:
        """What a step did to the thing that is now at `path`, whatever its name was then."""
        now = from_root(path)
        then = await self._store.read(lambda db: path_log.path_at(db, now, step.revision))
        return (await self.compare(step, None)).within(then)

    async def versions(self, comparison: Comparison, path: str) -> list[Pair]:
        """A changed file, before and after. There are more pairs if others wrote it in between."""
        wanted = from_root(path)
        deltas = comparison.source.of_file(wanted) + comparison.generated.of_file(wanted)
        if not deltas:
            raise paths.fail(errno.ENOENT, path, "No such file among these changes")
        return await self._store.read(
            lambda db: [pair for each in deltas for pair in _pairs(db, comparison.spans, each)]
        )

    async def if_undone(self, step: Ref | None) -> Outcome:
        return await self._trial(partial(undo, self._store, step))

    async def if_restored(self, to: Ref, path: str | None) -> Outcome:
        return await self._trial(partial(restore_head, self._store, to, path))

    async def if_merged(self, name: str) -> Outcome:
        return await self._trial(partial(merge, self._store, name, False))

    async def _trial(self, action: Callable[[Transaction], object]) -> Outcome:
        """Do the real thing, look at it, and roll it back."""

        def transaction(db: Transaction) -> Outcome:
            before = read_head(db).revision
            with db.rolled_back():
                action(db)
                after = read_head(db).revision
                changes = _compare(((before, after),), db)
                return Outcome(changes, conflicts.between(db, before, after))

        await self._ws.sync()
        return await self._store.write(transaction, durable=False)

    async def _work_out(self, spans: tuple[Span, ...]) -> Comparison:
        try:  # On a connection of its own, so that a large one holds up no other reader.
            read = self._store.database.read_blocking
            self._kept[spans] = found = await asyncio.to_thread(read, partial(_compare, spans))
        finally:
            del self._working[spans]
        size = sum(map(_size, self._kept.values()))
        while len(self._kept) > (1 if size > _MOST_KEPT else _MOST_COMPARISONS):
            size -= _size(self._kept.pop(next(iter(self._kept))))
        return found


def _size(comparison: Comparison) -> int:
    return comparison.source.total + comparison.generated.total


def _compare(spans: tuple[Span, ...], db: Transaction) -> Comparison:
    source: list[Delta] = []
    generated: list[Delta] = []
    roots: list[bytes] = []
    if spans:
        is_source = source_only(View(db, spans[0][0]), View(db, spans[-1][1]), b"", roots)
        for delta in net(db, list(spans)):
            (source if is_source(delta) else generated).append(delta)
    names = name_some(map(shown, roots))
    return Comparison(spans, ChangeTree(source), ChangeTree(generated), names)


def _pairs(db: Transaction, spans: tuple[Span, ...], delta: Delta) -> list[Pair]:
    def located(revision: int, version: Version | None) -> Located | None:
        branch, number = db.locate(revision)
        at = str(number) if branch is db else branches.name_of(branch)
        return Located(at, shown(version.path)) if version else None

    runs: list[tuple[int, Version | None, int, Version | None]] = []
    names = [each.path for each in (delta.new, delta.old) if each]
    for before, after in spans if len(spans) > 1 else ():
        old, new = _file_at(View(db, before), names), _file_at(View(db, after), names)
        if _is_changed(old, new):
            if runs and not _is_changed(runs[-1][3], old):  # No other writer came in between.
                before, old, *_ = runs.pop()
            runs.append((before, old, after, new))
    runs = runs or [(spans[0][0], delta.old, spans[-1][1], delta.new)]
    return [(located(before, old), located(after, new)) for before, old, after, new in runs]


def _file_at(view: View, candidates: Iterable[bytes]) -> Version | None:
    for path in candidates:
        if (node := path_log.node_at(view, path)) and node.kind is not Kind.DIRECTORY:
            return Version(path, node)
    return None


def _is_changed(old: Version | None, new: Version | None) -> bool:
    return old.path != new.path or differs(old.node, new.node) if old and new else old is not new
