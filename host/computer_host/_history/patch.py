"""The difference between two revisions as git knows it: files and links, with no directories."""

import asyncio
import errno
import os
from functools import partial
from itertools import starmap
from typing import TypeAlias

from computer_protocol.limits import MIB
from computer_protocol.tree import Kind, Node, Revision

from .._common.root import is_within
from .._files import paths
from .._files.generated import source_only
from .._store import chunks
from .._store.changed import check_changes
from .._store.diff import Delta, Span, Version
from .._store.store import Store
from .._store.view import Transaction, View
from . import unified
from .renames import net, top_of

LARGEST_FILE = 256 * MIB

Pair: TypeAlias = tuple[Version | None, Version | None]


async def render(
    store: Store,
    before: Revision,
    after: Revision,
    under: bytes,
    brief: bool,
    relative: bool,
    left_out: list[bytes] | None,
) -> bytes:
    """The caller keeps both revisions readable. Generated files go to `left_out`, if given."""
    await store.read(lambda db: check_changes(db, before, after))
    pairs = await store.read(partial(_pairs, (before, after), under, brief, relative, left_out))
    for version in (each for pair in pairs if _is_edited(pair) for each in pair if each):
        if version.node.size > LARGEST_FILE and not brief:
            message = f"A patch holds files of at most {LARGEST_FILE // MIB} MiB"
            raise paths.fail(errno.EFBIG, os.fsdecode(version.path), message)
    sections = []
    for pair in pairs:
        edited = _is_edited(pair)
        largest = -1 if not edited else unified.LARGEST_TEXT if brief else LARGEST_FILE
        top = under if relative else top_of(under)
        old, new = await store.read(partial(_blobs, pair, top, largest))
        sections.append(
            await asyncio.to_thread(unified.section, old, new, edited=edited, binary=not brief)
        )
    return b"".join(sections)


def _pairs(
    span: Span,
    under: bytes,
    brief: bool,
    relative: bool,
    left_out: list[bytes] | None,
    db: Transaction,
) -> list[Pair]:
    before, after = span
    old: dict[bytes, Version] = {}
    new: dict[bytes, Version] = {}
    origins: dict[bytes, bytes] = {}
    for kind, was, now in net(db, [span], top_of(under)):
        # A reader is shown both ends of a rename. A patch to apply must stay inside its path.
        is_whole = brief and not relative and was and now
        top = (
            b"" if is_whole and any(is_within(it.path, under) for it in (was, now) if it) else under
        )
        for side, version, revision in ((old, was, before), (new, now, after)):
            if version and (kind == "renamed" or version.node.kind is not Kind.DIRECTORY):
                files = [version] if brief else starmap(Version, View(db, revision).walk(*version))
                side.update((each.path, each) for each in files if _is_wanted(each, top))
        if was and now:
            origins[now.path] = was.path
    if left_out is not None:
        # This goes by path, before renames are paired: a checkout has no `build/a` to move to `a`.
        is_source = source_only(View(db, before), View(db, after), under, left_out)
        for path in sorted(old.keys() | new.keys()):
            if not is_source(Delta("modified", old.get(path), new.get(path))):
                old.pop(path, None)
                new.pop(path, None)
    pairs: list[Pair] = []
    vacated = old.keys() - new.keys()
    for path, now in new.items():
        if path not in old and (origin := _origin(path, origins)) in vacated:
            vacated.remove(origin)
            pairs += _as_git_can(old[origin], now)
        else:
            pairs += _as_git_can(old.get(path), now)
    pairs += [(old[path], None) for path in vacated]
    if brief:
        pairs = list(filter(_is_edited, pairs))
    return sorted(pairs, key=lambda pair: [each.path for each in reversed(pair) if each])


def _is_wanted(version: Version, under: bytes) -> bool:
    return (
        version.node.kind is not Kind.DIRECTORY
        and is_within(version.path, under)
        and b".git" not in version.path.lower().split(b"/")  # git refuses to write there.
    )


def _origin(path: bytes, origins: dict[bytes, bytes]) -> bytes:
    """Where a file was, going by its own move or that of the nearest directory above it."""
    head = path
    while head and head not in origins:
        head = head.rpartition(b"/")[0]
    return origins.get(head, b"") + path[len(head) :]


def _as_git_can(was: Version | None, now: Version) -> list[Pair]:
    if was and was.node.kind is not now.node.kind:
        return [(was, None), (None, now)]
    same_place = was and (was.path, git_mode(was.node)) == (now.path, git_mode(now.node))
    return [] if same_place and not _is_edited((was, now)) else [(was, now)]


def _is_edited(pair: Pair) -> bool:
    was, now = pair
    return was is None or now is None or was.node.content != now.node.content


def git_mode(node: Node) -> int:
    if node.kind is Kind.SYMLINK:
        return 0o120000
    return 0o100755 if node.mode & 0o100 else 0o100644


def _blobs(pair: Pair, top: bytes, largest: int, db: Transaction) -> list[unified.Blob | None]:
    def data(node: Node) -> bytes | None:
        return None if node.size > largest else chunks.read_node(db, node)

    def name(path: bytes) -> bytes:
        return path[len(top) + 1 :] or path.rpartition(b"/")[2]  # `top` may be the file itself.

    return [
        unified.Blob(name(each.path), git_mode(each.node), data(each.node)) if each else None
        for each in pair
    ]
