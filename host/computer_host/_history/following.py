"""What a file or folder that was seen in one revision is called in another, and at the head."""

import os

from computer_protocol.tree import Revision

from .._common.root import is_within
from .._store.revisions import Ref, resolve_anywhere
from .._store.transaction import is_qualified
from .._store.view import Transaction, View, read_head
from .path_log import path_at, path_now
from .renames import net
from .subjects import from_root


def then_and_now(db: Transaction, path: str, named_at: Ref, then: Ref) -> tuple[str, str]:
    """`path` is what it was called at `named_at`."""
    spelled, seen, wanted = from_root(path), *(resolve_anywhere(db, r) for r in (named_at, then))
    head = read_head(db).revision
    now = _across(db, spelled, seen, head) if is_qualified(seen) else _onward(db, spelled, seen)
    if wanted == seen:
        return os.fsdecode(spelled), os.fsdecode(now)
    if is_qualified(seen) or is_qualified(wanted):
        return os.fsdecode(_across(db, spelled, seen, wanted)), os.fsdecode(now)
    return os.fsdecode(path_at(db, now, wanted)), os.fsdecode(now)


def _onward(db: Transaction, path: bytes, revision: Revision) -> bytes:
    now = path_now(db, path, revision)
    if now == path and path and not View(db).at(path):
        # It has gone, and its folder may have moved since.
        folder, _, name = path.rpartition(b"/")
        return _onward(db, folder, revision) + b"/" + name
    return now


def _across(db: Transaction, path: bytes, start: Revision, end: Revision) -> bytes:
    """No line of steps leads from one branch to another, so the two trees are compared."""
    moves = [
        (old.path, new.path)
        for kind, old, new in net(db, [(start, end)])
        if kind == "renamed" and old and new and is_within(path, old.path)
    ]
    source, target = max(moves, key=lambda move: len(move[0]), default=(b"", b""))
    return target + path[len(source) :]
