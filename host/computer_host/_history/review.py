"""What a reviewer asks of the history: changes as trees, and a file's versions.

Revisions never change, so a comparison is worked out once and kept for the questions that follow.
"""

import asyncio
import errno
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, TypeAlias

from computer_protocol.tree import Kind, Revision

from .._common.left_out import name_some
from .._common.results import FileKind
from .._common.root import WORKSPACE_DIR, is_within, spelled
from .._files import paths
from .._files.generated import source_only
from .._merge.packages import in_system
from .._store import branches, chunks, conflicts, steps
from .._store.changed import totals, writes_more_than
from .._store.diff import KIND_NAMES, Delta, Span, Version, differs
from .._store.edit import PendingConflict
from .._store.revisions import Ref, resolve
from .._store.steps import Step
from .._store.store import Store
from .._store.touches import kept_after
from .._store.view import Transaction, View, read_head
from . import path_log
from .change_tree import ChangeTree
from .merge import merge
from .methods import History
from .renames import net
from .subjects import anywhere, from_root, spans_of
from .system_changes import system_changes

_MOST_KEPT = 200_000  # Changes, in all kept comparisons. Each takes about a kilobyte.
_MOST_COMPARISONS = 500


@dataclass(frozen=True)
class Comparison:
    """`generated_names` says in a few words what the generated changes are to, the home included.

    A system's changes are among them, and `system` says in a line what those come to.

    `merging` names a branch if these are what merging it would bring. They then lead to no stored
    revision, and the span ends at the branch's newest instead.
    """

    spans: tuple[Span, ...]
    source: ChangeTree
    generated: ChangeTree
    generated_names: str = ""
    merging: str | None = None
    system: str = ""
    in_system: int = 0  # Of the generated changes.

    def within(self, path: bytes) -> "Comparison":
        """A generated path that is asked for by name is not folded away."""
        source, generated = list(self.source.under(path)), list(self.generated.under(path))
        trees = (source, generated) if source else (generated, [])
        return Comparison(self.spans, ChangeTree(trees[0]), ChangeTree(trees[1]))


class Shown(NamedTuple):
    """A version, with its first bytes. `ws.fs.at(at)` has it at `path`, unless no revision does."""

    at: str | None
    path: str
    kind: FileKind
    size: int
    mode: int
    data: bytes


Pair: TypeAlias = tuple[Shown | None, Shown | None]
_Key: TypeAlias = tuple[str | None, tuple[Span, ...]]  # A comparison's `merging` and `spans`.


class Review:
    def __init__(self, ws: History) -> None:
        self._ws = ws
        self._kept: dict[_Key, Comparison] = {}  # The last is the last used.
        self._working: dict[_Key, asyncio.Task[Comparison]] = {}

    @property
    def _store(self) -> Store:
        return self._ws._open_store()

    async def compare(self, since: Ref | Step, to: Ref | None) -> Comparison:
        """Takes what `ws.diff` does."""
        spans = tuple(await self._store.read(lambda db: spans_of(db, since, to)))
        # On a connection of its own, so that a large one holds up no other reader.
        read = partial(self._store.database.read_blocking, partial(compare, spans))
        return await self._once((None, spans), partial(asyncio.to_thread, read))

    async def if_merged(self, name: str) -> Comparison:
        """What merging a branch would bring. A file in conflict has the branch's own change."""
        store = self._store
        span = await store.read(partial(_heads, name))
        trial = partial(store.write, partial(_try_merge, store, name), durable=False)
        return await self._once((name, (span,)), trial)

    async def ends(self, comparison: Comparison) -> tuple[str, str] | None:
        """The revisions before and after, as a caller would name them."""
        if comparison.merging or not (spans := comparison.spans):
            return None
        return await self._store.read(lambda db: (_ref(db, spans[0][0]), _ref(db, spans[-1][1])))

    async def first_kept(self, revision: int) -> int:
        """That revision or, if it was collected, the next that was not."""

        def read(db: Transaction) -> int:
            is_past = db.first_revision <= revision <= read_head(db).revision
            return resolve(
                db, (kept_after(db, Revision(revision - 1)) or 0) if is_past else revision
            )

        return await self._store.read(read)

    async def is_huge(self, step: Step) -> bool:
        """Whether comparing it would take too long, and too much memory, to do unasked."""

        def read(db: Transaction) -> bool:
            spans = steps.spans(db, step)
            return any(writes_more_than(db, *span, _MOST_KEPT // 2) for span in spans)

        return await self._store.read(read)

    async def growth_if_huge(self, before: int, after: int) -> tuple[int, int] | None:
        """The files and bytes that were gained, if that is all that can be said at little cost."""

        def read(db: Transaction) -> tuple[int, int] | None:
            span = Revision(before), Revision(after)
            if not writes_more_than(db, *span, _MOST_KEPT // 2):
                return None
            was, now = (totals(db, each) for each in span)
            return now[0] - was[0], now[1] - was[1]

        return await self._store.read(read)

    async def of_path(self, step: Step, path: str) -> Comparison:
        """What a step did to the thing that is now at `path`, whatever its name was then."""
        now = from_root(path)
        then = await self._store.read(lambda db: path_log.path_at(db, now, step.revision))
        return (await self.compare(step, None)).within(then)

    async def versions(self, comparison: Comparison, path: str, most: int) -> list[Pair]:
        """A changed file, before and after. There are more pairs if others wrote it in between."""
        store, wanted = self._store, anywhere(path)
        deltas = comparison.source.of_file(wanted) + comparison.generated.of_file(wanted)
        if not deltas:
            raise paths.fail(errno.ENOENT, path, "No such file among these changes")
        if comparison.merging:
            read = partial(_merged_pairs, store, comparison, deltas, most)
            return await store.write(read, durable=False)
        return await store.read(
            lambda db: [
                pair for each in deltas for pair in _pairs(db, comparison.spans, each, most)
            ]
        )

    async def _once(self, key: _Key, work: Callable[[], Awaitable[Comparison]]) -> Comparison:
        if kept := self._kept.pop(key, None):
            self._kept[key] = kept
            return kept
        if key not in self._working:
            self._working[key] = asyncio.create_task(self._work_out(key, work))
        return await asyncio.shield(self._working[key])

    async def _work_out(self, key: _Key, work: Callable[[], Awaitable[Comparison]]) -> Comparison:
        try:
            found = await work()
        finally:
            del self._working[key]
        self._kept[found.merging, found.spans] = found
        size = sum(map(_size, self._kept.values()))
        while len(self._kept) > (1 if size > _MOST_KEPT else _MOST_COMPARISONS):
            size -= _size(self._kept.pop(next(iter(self._kept))))
        return found


def _size(comparison: Comparison) -> int:
    return comparison.source.total + comparison.generated.total


def compare(
    spans: tuple[Span, ...], db: Transaction, contested: Sequence[Delta] = ()
) -> Comparison:
    source: list[Delta] = []
    generated: list[Delta] = []
    roots: list[bytes] = []
    if spans:
        is_source = source_only(View(db, spans[0][0]), View(db, spans[-1][1]), WORKSPACE_DIR, roots)
        for delta in net(db, list(spans)):
            (source if is_source(delta) else generated).append(delta)
    system = system_changes(db, spans, generated)
    folded, in_its_line = ChangeTree(generated), 0
    if system:
        others = [pair for pair in zip(roots, generated, strict=True) if not in_system(pair[0])]
        roots = [root for root, _ in others]
        in_its_line = folded.total - ChangeTree(delta for _, delta in others).total
    trees, names = (ChangeTree(source, contested), folded), name_some(map(spelled, roots))
    return Comparison(spans, *trees, names, None, str(system or ""), in_its_line)


def _heads(name: str, db: Transaction) -> Span:
    source = branches.find(db, name)
    return read_head(db).revision, db.qualify(source, read_head(db.on(source)).revision)


def _try_merge(store: Store, name: str, db: Transaction) -> Comparison:
    ours, theirs = _heads(name, db)
    with db.rolled_back():
        merge(store, name, False, db)
        contested = list(map(_as_delta, conflicts.pending(db, ours)))
        found = compare(((ours, read_head(db).revision),), db, contested)
    return replace(found, spans=((ours, theirs),), merging=name)


def _as_delta(lost: PendingConflict) -> Delta:
    """What the side that lost had done."""
    version = Version(lost.path, lost.version)
    if lost.kind == "removal":
        return Delta("removed", version, None)
    if main := lost.members.get(b""):  # A database, which stands for its log too.
        version = version._replace(node=main)
    if lost.kind == "name":
        return Delta("added", None, version)
    return Delta("modified", version._replace(node=lost.base) if lost.base else None, version)


def _merged_pairs(
    store: Store, comparison: Comparison, deltas: list[Delta], most: int, db: Transaction
) -> list[Pair]:
    def holder(version: Version) -> Revision | None:
        for revision in comparison.spans[0]:
            node = View(db, revision).at(version.path)
            if node and not differs(node, version.node):
                return revision
        return None

    assert comparison.merging
    holders = {each: holder(each) for delta in deltas for each in (delta.old, delta.new) if each}
    with db.rolled_back():
        if None in holders.values():  # Lines of both sides, which only the merge itself stores.
            merge(store, comparison.merging, False, db)
        read = {each: _shown(db, revision, each, most) for each, revision in holders.items()}
    return [(read[old] if old else None, read[new] if new else None) for _, old, new in deltas]


def _ref(db: Transaction, revision: Revision) -> str:
    branch, number = db.locate(revision)
    return str(number) if branch is db else f"branch:{branches.name_of(branch)}"


def _shown(db: Transaction, revision: Revision | None, version: Version, most: int) -> Shown:
    node, at = version.node, None
    if revision is not None and is_within(version.path, WORKSPACE_DIR):
        at = _ref(db, revision)
    data = chunks.read_node(db, node, 0, most if node.kind is Kind.FILE else None)
    return Shown(at, spelled(version.path), KIND_NAMES[node.kind], node.size, node.mode, data)


def _pairs(db: Transaction, spans: tuple[Span, ...], delta: Delta, most: int) -> list[Pair]:
    def read(revision: Revision, version: Version | None) -> Shown | None:
        return _shown(db, revision, version, most) if version else None

    runs: list[tuple[Revision, Version | None, Revision, Version | None]] = []
    names = [each.path for each in (delta.new, delta.old) if each]
    for before, after in spans if len(spans) > 1 else ():
        old, new = _file_at(View(db, before), names), _file_at(View(db, after), names)
        if _is_changed(old, new):
            if runs and not _is_changed(runs[-1][3], old):  # No other writer came in between.
                before, old, *_ = runs.pop()
            runs.append((before, old, after, new))
    runs = runs or [(spans[0][0], delta.old, spans[-1][1], delta.new)]
    return [(read(before, old), read(after, new)) for before, old, after, new in runs]


def _file_at(view: View, candidates: Iterable[bytes]) -> Version | None:
    for path in candidates:
        if (node := view.at(path)) and node.kind is not Kind.DIRECTORY:
            return Version(path, node)
    return None


def _is_changed(old: Version | None, new: Version | None) -> bool:
    return old.path != new.path or differs(old.node, new.node) if old and new else old is not new
