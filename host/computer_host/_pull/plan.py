"""Merges the workspace's changes with the local folder, in memory. It writes nothing."""

import os
import time
from collections.abc import Iterator
from typing import Literal, NamedTuple, TypeAlias

from computer_protocol.tree import ROOT, Kind, Node

from .._common.results import Skipped
from .._common.root import ROOT_PATH
from .._history import unified
from .._history.patch import git_mode
from .._merge.inputs import Descendant, Touched
from .._merge.likeness import renames
from .._merge.text import Side
from .._merge.trees import Overlap, Reason, merge
from .._store.checkouts import Base
from .._store.diff import Change, Delta, Version, describe, differs
from .._store.edit import Edit
from .._store.view import Transaction
from .._transfer.common import OUTSIDE_LINK, OWN_FILE, OwnFiles, points_outside
from .differences import Differences
from .folder import STAGING, Folder, names_git
from .results import PullConflict
from .trees import Ids, LocalTree, PullContents, sparse_trees

Keep: TypeAlias = Literal["local", "workspace"]

_SIDES: dict[Keep | None, Side] = {"local": "ours", "workspace": "theirs"}
_REASONS: dict[Reason, str] = {
    "both changed": "both sides changed it, in the same lines or in data that is not text",
    "both added": "each side put something different here",
    "we removed": "it was changed in the workspace, and deleted or moved locally",
    "they removed": "it was deleted in the workspace, and changed locally",
    "move": "the workspace moved it to {target}, which is taken locally or is not where it went",
    "database": "both sides changed this database",
    "repository": "both sides changed this git repository",
}
_IN_THE_WAY = "a local folder, link or file is in its way, and must be moved aside"
_IN_GIT = "it would be inside git's own data"


class Outcome(NamedTuple):
    """What a local path holds, and what it is to hold."""

    before: Node | None
    after: Node | None


class Plan:
    """`outcomes` has the paths to change. `skipped` ones stay behind, with their bases."""

    def __init__(
        self,
        db: Transaction,
        folder: Folder,
        differences: Differences,
        keep: Keep | None,
        outside_links: bool,
    ) -> None:
        self.differences = differences
        self.contents = PullContents(db, folder)
        self.skipped: list[Skipped] = []
        self.skipped_bases: dict[bytes, Base] = {}
        self._set_aside_unsafe(folder, outside_links)
        self._ids = ids = Ids()
        base, self._theirs = sparse_trees(differences, ids)
        self.local = LocalTree(folder, ids, differences)
        self._edit = edit = Edit(self.local, 1 << 60)
        touched = Touched(set(), base.entries.keys() | self._theirs.entries.keys())
        ours = Descendant(self.local, self.local.touched)
        theirs = Descendant(self._theirs, lambda: touched, lambda path: self._is_source(path[1:]))
        overlaps = merge(base, ours, theirs, edit, self.contents, time.time_ns(), _SIDES.get(keep))
        self.conflicts = [] if keep == "local" else list(self._settle(overlaps, keep))
        self.outcomes = self._outcomes()

    def changes(self) -> list[Change]:
        top = self.differences.now.point.path + b"/"
        found = []
        for old, new in self._pairs():
            was, now = (each and Version(top + each.path, each.node) for each in (old, new))
            if not (was and now):
                found.append(Delta("added" if now else "removed", was, now))
                continue
            if was.path != now.path:
                found.append(Delta("renamed", was, now))
            if differs(was.node, now.node):
                found.append(Delta("modified", was, now))
        return describe(found)

    def patch(self) -> bytes:
        """For reading: binary files are only named."""

        def blob(version: Version | None) -> unified.Blob | None:
            if version is None or (node := version.node).kind is Kind.DIRECTORY:
                return None
            data = node.content if node.kind is Kind.SYMLINK else self.contents.text(node)
            return unified.Blob(version.path, git_mode(node), data)

        sections = []
        for old, new in self._pairs():
            edited = not (old and new and old.node.content == new.node.content)
            if any(blobs := (blob(old), blob(new))):
                sections.append(unified.section(*blobs, edited=edited, binary=False))
        return b"".join(sections)

    def shown(self, path: bytes) -> str:
        return ROOT_PATH + os.fsdecode(self.differences.now.point.path + b"/" + path)

    def _set_aside_unsafe(self, folder: Folder, outside_links: bool) -> None:
        own, changed = OwnFiles(), self.differences.changed
        for path, (base, node) in list(changed.items()):
            target = node.content if node and node.kind is Kind.SYMLINK else b""
            if names_git(path) or names_git(target) or folder.is_in_repository(path):
                reason = _IN_GIT
            elif STAGING in path.lower().split(b"/"):
                reason = "pull uses this name for its own temporary files"
            elif target and not outside_links and points_outside(target, path.count(b"/")):
                reason, self.skipped_bases[path] = OUTSIDE_LINK, base
            elif (status := folder.status(path)) and status in own:
                reason = OWN_FILE
            else:
                continue
            del changed[path]
            self.skipped.append(Skipped(self.shown(path), reason))

    def _settle(self, overlaps: list[Overlap], keep: Keep | None) -> Iterator[PullConflict]:
        """With `keep`, give the workspace's side its way wherever that replaces only one file."""
        if not keep:
            for each in overlaps:
                reason = _REASONS[each.reason].format(target=os.fsdecode(each.target or b""))
                yield PullConflict(self.shown(each.path), reason)
            return
        arrivals = []
        for each in overlaps:
            node = each.node
            if each.reason in ("both changed", "they removed", "move"):
                local = self._edit[self._edit.unlink(*self._ids.place(each.path))]
                node = local if each.reason == "move" else node
            if each.reason != "they removed":
                arrivals.append((each.target or self._theirs.paths.get(each.node.id), node, each))
        for path, node, overlap in arrivals:
            if overlap.reason == "repository" or not (path and self._put(path, node)):
                yield PullConflict(self.shown(path or overlap.path), _IN_THE_WAY)

    def _put(self, path: bytes, node: Node) -> bool:
        edit, parent = self._edit, ROOT
        *directories, name = path.split(b"/")
        for each in directories:
            if not edit.child(parent, each):
                edit.link(parent, each, edit.create(Kind.DIRECTORY, 0o755, 0, 0, b""))
            if edit[parent := edit.child(parent, each)].kind is not Kind.DIRECTORY:
                return False
        if taken := edit.child(parent, name):
            if edit[taken].kind is Kind.DIRECTORY:
                return node.kind is Kind.DIRECTORY
            edit.unlink(parent, name)
        edit.link(parent, name, edit.create(node.kind, node.mode, 0, node.size, node.content))
        return True

    def _outcomes(self) -> dict[bytes, Outcome]:
        edit = self._edit
        places = {(parent, name) for parent, name, _, _ in edit.changed_entries()}
        for before, after in edit.changed_nodes():
            if before and after and differs(before, after):
                places.update(edit.places(after.id))
        outcomes = {}
        for parent, name in places:
            if (directory := self._ids.paths.get(parent)) is None:
                directory = b"/".join(reversed([each for _, each in edit.ancestry(parent)]))
            path = os.path.join(directory, name)
            outcome = Outcome(self.local.at(path), edit.node(edit.child(parent, name)))
            if (
                differs(outcome.before, outcome.after)
                if outcome.before and outcome.after
                else any(outcome)
            ):
                outcomes[path] = outcome
        return dict(sorted(outcomes.items()))

    def _is_source(self, path: bytes) -> bool:
        return not self.differences.now.generated_root(path, False)

    def _pairs(self) -> list[tuple[Version | None, Version | None]]:
        """Each file before and after, across its move if it has one."""
        old = {
            s.before.id: Version(path, s.before) for path, s in self.outcomes.items() if s.before
        }
        staying = {outcome.after.id for outcome in self.outcomes.values() if outcome.after}
        pairs: list[tuple[Version | None, Version | None]] = []
        for path, (before, after) in self.outcomes.items():
            if after:
                is_replaced = before and before.id not in staying and before.kind is after.kind
                origin = before.id if before and is_replaced and after.id not in old else after.id
                pairs.append((old.pop(origin, None), Version(path, after)))
        lost = [each for each in old.values() if self._is_source(each.path)]
        added = [
            new for was, new in pairs if lost and new and not was and self._is_source(new.path)
        ]
        copied = renames(lost, added, self.contents.text)
        origins: dict[Version | None, Version] = {new: was for was, new in copied.items()}
        pairs = [(was or origins.get(new), new) for was, new in pairs]
        pairs += [(each, None) for each in old.values() if each not in copied]
        return sorted(pairs, key=lambda pair: [each.path for each in reversed(pair) if each])
