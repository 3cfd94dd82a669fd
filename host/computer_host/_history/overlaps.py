"""Keeps what an undo or a merge had to leave out, as conflicts."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Final

from computer_protocol.tree import ROOT, Kind

from .._common.results import ConflictKind
from .._common.root import HOME_DIR
from .._files.generated import Generated
from .._merge.trees import Overlap, Reason
from .._merge.units import MANY
from .._store.edit import Edit, PendingConflict
from .._store.view import View

_KINDS: dict[Reason, ConflictKind] = {
    "both changed": "content",
    "we removed": "content",
    "both added": "name",
    "they removed": "removal",
    "move": "move",
    "database": "database",
    "repository": "repository",
    "system": "system",
}
_OF_ONE_FILE: Final = ("both changed", "we removed", "both added", "they removed")
_FEWEST_FOLDED: Final = 5  # Of the conflicts in one generated folder.


def keep_as_conflicts(edit: Edit, overlaps: Iterable[Overlap]) -> None:
    """`edit` is of the newest revision."""
    kept = [each for each in overlaps if not _is_cached(edit, each.path)]
    folders = _by_generated_folder(edit, kept)
    folded = {each.path for inside in folders.values() for each in inside}
    edit.conflicts = [
        PendingConflict(
            _KINDS[each.reason],
            each.node,
            each.path,
            each.target,
            base=each.base,
            members=(each.members or {b"": None}) if each.node is MANY else {},
        )
        for each in kept
        if each.reason not in _OF_ONE_FILE or each.path not in folded
    ]
    for folder, inside in folders.items():
        members = {
            each.path.removeprefix(folder): None if each.reason == "they removed" else each.node
            for each in inside
        }
        edit.conflicts.append(PendingConflict("generated", MANY, folder, members=members))
    edit.conflicts.sort(key=lambda each: each.path)


def _by_generated_folder(edit: Edit, overlaps: list[Overlap]) -> dict[bytes, list[Overlap]]:
    """Nobody chooses between two builds file by file, so many conflicts in one are one."""
    if len(overlaps) < _FEWEST_FOLDED or not isinstance(edit.base, View):
        return {}
    rule, folders = Generated(edit.base), defaultdict(list)
    for each in overlaps:
        if each.reason in _OF_ONE_FILE:
            root = rule.root_of(each.path, False)
            if root and root.endswith(b"/") and not root.endswith(b"/.git/"):
                folders[root[:-1]].append(each)
    return {path: inside for path, inside in folders.items() if len(inside) >= _FEWEST_FOLDED}


def _is_cached(edit: Edit, path: bytes) -> bool:
    """Whether it lies in a cache, which its program rebuilds: nobody has to choose a version."""
    if path.startswith((HOME_DIR + b"/.cache/", HOME_DIR + b"/.npm/")):
        return True
    directory = ROOT
    for name in path.split(b"/")[1:-1]:
        if not (directory := edit.child(directory, name)):
            return False
        if edit[directory].kind is not Kind.DIRECTORY:
            return False
        if name == b"__pycache__" or edit.child(directory, b"CACHEDIR.TAG"):
            return True
    return False
