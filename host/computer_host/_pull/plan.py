"""Merges one side's files into the other's, in memory. It writes nothing."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from computer_protocol.tree import Kind

from .._common.root import ROOT_PATH
from .._history import unified
from .._history.patch import git_mode
from .._merge.likeness import renames
from .._merge.paths import PathMerge, PathTree, Step
from .._merge.text import Side
from .._store.diff import Change, Delta, Version, describe, differs
from .differences import Subtree
from .results import PullConflict
from .trees import PullContents

Keep: TypeAlias = Literal["local", "workspace"]

_REASONS = {
    "both changed": "both sides changed it, in the same lines or in data that is not text",
    "both added": "each side put something different here",
    "we removed": "it was changed {there}, and deleted or moved {here}",
    "they removed": "it was deleted {there}, and changed {here}",
    "move": "it was moved to {target} {there}, which is taken {here} or is not where it went",
    "database": "both sides changed this database",
    "repository": "both sides changed this git repository",
}
_IN_THE_WAY = "a folder, link or file {here} is in its way, and must be moved aside"
_PLACES = {"local": "locally", "workspace": "in the workspace"}


@dataclass(frozen=True)
class Options:
    """What the caller of a pull or a push has chosen: see fs/checkout.py."""

    dry_run: bool = False
    keep: Keep | None = None
    commits: bool = True
    ephemeral: Sequence[str] = ()
    generated: bool = False  # These three are for a pull,
    outside_links: bool = False
    allow_hooks: bool = False
    ignore: str | Sequence[str] | None = None  # and these two for a push.
    gitignore: bool | None = None


def preferred(keep: Keep | None, ours: Keep) -> Side | None:
    if keep is None:
        return None
    return "ours" if keep == ours else "theirs"


class Plan:
    """`outcomes` has the paths to change in `tree`, which is the side named `into`."""

    def __init__(
        self,
        steps: dict[bytes, Step],
        tree: PathTree,
        into: Keep,
        now: Subtree,
        contents: PullContents,
        keep: Keep | None,
    ) -> None:
        self.contents, self._now, self._top = contents, now, now.point.path
        merged = PathMerge(steps, tree, contents, preferred(keep, into), now.node, self._is_source)
        self.outcomes = merged.outcomes
        here, there = _PLACES[into], _PLACES["workspace" if into == "local" else "local"]
        self.conflicts = [
            PullConflict(
                shown(self._top, each.path),
                (_IN_THE_WAY if keep else _REASONS[each.reason]).format(
                    here=here, there=there, target=os.fsdecode(each.target or b"")
                ),
            )
            for each in merged.overlaps
        ]

    def changes(self) -> list[Change]:
        found, top = [], self._now.point.absolute + b"/"
        for old, new in self._pairs():
            was, now = (e and Version(top + e.path, e.node) for e in (old, new))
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

    def _is_source(self, path: bytes) -> bool:
        return not self._now.generated_root(path, False)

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


def shown(top: bytes, path: bytes) -> str:
    """A checkout's path, as the workspace knows it."""
    return ROOT_PATH + os.fsdecode(top + b"/" + path if path else top)
