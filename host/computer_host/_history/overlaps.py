"""Keeps what an undo or a merge had to leave out, as conflicts."""

from collections.abc import Iterable

from computer_protocol.tree import ROOT, Kind

from .._common.results import ConflictKind
from .._merge.trees import Overlap, Reason
from .._store.edit import Edit, PendingConflict

_KINDS: dict[Reason, ConflictKind] = {
    "both changed": "content",
    "we removed": "content",
    "both added": "name",
    "they removed": "removal",
    "move": "move",
    "repository": "repository",
}


def keep_as_conflicts(edit: Edit, overlaps: Iterable[Overlap]) -> None:
    edit.conflicts = [
        PendingConflict(_KINDS[each.reason], each.node, each.path, each.target)
        for each in overlaps
        if not _is_cached(edit, each.path)
    ]


def _is_cached(edit: Edit, path: bytes) -> bool:
    """Whether it lies in a cache, which its program rebuilds: nobody has to choose a version."""
    if path.startswith(b"/"):  # It is in the home.
        return path.startswith((b"/.cache/", b"/.npm/")) or b"/__pycache__/" in path
    directory = ROOT
    for name in path.split(b"/")[:-1]:
        if not (directory := edit.child(directory, name)):
            return False
        if edit[directory].kind is not Kind.DIRECTORY:
            return False
        if name == b"__pycache__" or edit.child(directory, b"CACHEDIR.TAG"):
            return True
    return False
