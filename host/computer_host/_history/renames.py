"""Changes as people read them: a file that is gone and a new one like it are one rename.

The store knows only the renames that kept a node. Generated files take no part in the rest, or a
stale copy under `build/` would pass for the new name of its source.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import cache

from computer_protocol.tree import FIXED, FIXED_PLACES, HOME, ROOT, WORKSPACE, Kind, Revision

from .._common.root import HOME_DIR, SYSTEM_FOLDER, WORKSPACE_DIR, is_within, spelled
from .._files.generated import Generated, outer_root
from .._merge import likeness
from .._store.diff import (
    Change,
    Delta,
    Span,
    Version,
    concerns,
    deltas,
    describe,
    differs,
    net_deltas,
)
from .._store.view import Transaction, View
from .stored import StoredContents


def changes(
    db: Transaction,
    spans: list[Span],
    under: bytes = WORKSPACE_DIR,
    wanted: Callable[[Delta], bool] | None = None,
) -> list[Change]:
    """The net effect of some spans of revisions, in order of path."""
    found = net(db, spans, top_of(under))
    return describe(filter(wanted, (each for each in found if concerns(each, under))))


def top_of(under: bytes) -> bytes:
    """What to compare for a path. To a diff of /workspace, what moves out of it is removed."""
    return WORKSPACE_DIR if is_within(under, WORKSPACE_DIR) else b""


def folded_outside(db: Transaction, before: Revision, after: Revision) -> tuple[str, ...]:
    """What `changes` leaves out, folded into a few paths. A system's changes are told apart."""
    views = View(db, before), View(db, after)
    has_system = any(view.child(ROOT, SYSTEM_FOLDER) for view in views)
    folders, fixed = ({HOME}, 0) if has_system else (FIXED - {WORKSPACE}, len(FIXED_PLACES))
    if all(sum(view.count_children(it, 9) for it in folders) == fixed for view in views):
        return ()  # Nothing is there, which is quicker to see than to compare.
    roots = {
        outer_root(each.path, each.node.kind is Kind.DIRECTORY)
        for _, *versions in deltas(db, before, after)
        for each in versions
        if each and not is_within(each.path, WORKSPACE_DIR)
        if not has_system or is_within(each.path, HOME_DIR)
    }
    return tuple(map(spelled, sorted(roots)))


def net(db: Transaction, spans: list[Span], top: bytes = b"") -> Iterator[Delta]:
    """A file that was renamed and edited has two deltas, one straight after the other."""
    lost: list[Version] = []
    new: list[Version] = []
    for delta in net_deltas(db, spans, top):
        if delta.old and delta.new:
            yield delta
        elif delta.old:
            lost.append(delta.old)
        elif delta.new:
            new.append(delta.new)
    renamed: dict[Version, Version] = {}
    if lost and new:
        sources = _sources(db, spans[0][0], lost)
        targets = _sources(db, spans[-1][1], new) if sources else []
        renamed = likeness.renames(sources, targets, StoredContents(db).text)
    for was, now in renamed.items():
        if was.path != now.path:  # Its folder may have been moved away, and then made again.
            yield Delta("renamed", was, now)
        if differs(was.node, now.node):
            yield Delta("modified", was, now)
    taken = set(renamed.values())
    yield from (Delta("added", None, now) for now in new if now not in taken)
    yield from (Delta("removed", was, None) for was in lost if was not in renamed)


def source_files(db: Transaction, revision: Revision) -> Callable[[bytes], bool]:
    """Tells whether a file's path is in the project and not generated. Reads nothing till asked."""
    rule = cache(lambda: Generated(View(db, revision)))
    return lambda path: rule().root_of(path, False) is None


def _sources(db: Transaction, revision: Revision, versions: Iterable[Version]) -> list[Version]:
    is_source = source_files(db, revision)
    return [it for it in versions if it.node.kind is not Kind.DIRECTORY and is_source(it.path)]
