"""Decides which of the workspace's changes a pull may bring into the folder at all."""

import os

from msgspec.structs import replace

from computer_protocol import units
from computer_protocol.tree import FIXED, Kind, Node

from .._common.results import Skipped
from .._files.ignore import GITIGNORE, Ignore, Rules
from .._files.repository import LARGEST_SETTINGS
from .._merge.paths import Step
from .._merge.text import merge_text
from .._store.diff import Paths
from .._transfer.common import (
    OUTSIDE_LINK,
    OWN_FILE,
    is_workspace_file,
    is_workspace_header,
    points_outside,
)
from .._transfer.download import WITHOUT_SETID
from .._transfer.local_git import LocalFiles
from .differences import Differences
from .folder import STAGING, Folder, names_git, with_parents
from .incoming import Incoming
from .plan import Options, shown
from .trees import PullContents

_IN_GIT = "it would be inside git's own data"
_WORKSPACE = "it is a workspace file, or the `computer` command would take it for one"
_MOVED = "it was moved to a place that is not pulled, so it stays here"
_WORKTREE = "it is a linked worktree, whose branch is pulled with the others"


class Admitted:
    """`steps` are the changes to merge. The rest are `skipped`, or `ignored` by git's rules here.

    Those that a later pull may yet bring are `waiting`, with their bases. The folder will never
    get the `refused` ones.
    """

    def __init__(
        self,
        folder: Folder,
        differences: Differences,
        contents: PullContents,
        git: Incoming,
        options: Options,
    ) -> None:
        self.steps: dict[bytes, Step] = {}
        self.skipped: list[Skipped] = []
        self.ignored: list[bytes] = []
        self.waiting = dict(differences.waiting)
        self.refused: set[bytes] = set()
        self._folder, self._differences, self._contents = folder, differences, contents
        self._rules: dict[bytes, Ignore | None] = {}
        self._top = differences.now.point.path
        inside_worktrees = tuple(each + b"/" for each in git.worktrees)
        self.skipped += [Skipped(shown(self._top, each), _WORKTREE) for each in git.worktrees]
        tracked = {above for path in git.committed for above in with_parents(path)}
        for path, (base, node) in differences.changed.items():
            target = node.content if node and node.kind is Kind.SYMLINK else b""
            if (path + b"/").startswith(inside_worktrees):
                self.refused.add(path)
            elif reason := self._danger(path, node, target):
                self.refused.add(path)
                self.skipped.append(Skipped(shown(self._top, path), reason))
            elif target and not options.outside_links and points_outside(target, path.count(b"/")):
                self._hold(path, OUTSIDE_LINK)
            elif path not in tracked and differences.now.is_unstored(path, options.ephemeral):
                self._hold(path)
            elif not (options.generated or path in tracked) and self._is_ignored(
                path, node or base.node
            ):
                self._hold(path)
                self.ignored.append(self._differences.now.point.absolute + b"/" + path)
            else:
                self.steps[path] = Step(_plain(base.node), _plain(node))
        self._keep_moved_files()

    def _hold(self, path: bytes, reason: str | None = None) -> None:
        self.waiting[path] = self._differences.changed[path].base
        if reason:
            self.skipped.append(Skipped(shown(self._top, path), reason))

    def _danger(self, path: bytes, node: Node | None, target: bytes) -> str | None:
        names = path.lower().split(b"/")
        if names_git(path) or names_git(target) or self._folder.is_in_repository(path):
            return _IN_GIT
        if STAGING in names:
            return "pull uses this name for its own temporary files"
        if (status := self._folder.status(path)) and status in self._folder.own:
            return OWN_FILE
        main = units.main_of(path)
        if b".computer" in names or units.main_of(names[-1]) == b"workspace.db":
            return _WORKSPACE
        if (status or main != path) and is_workspace_file(self._folder.whole(main)):
            return _WORKSPACE
        if node and node.kind is Kind.FILE and node.size and units.may_be_database(b"", node.size):
            return _WORKSPACE if is_workspace_header(next(self._contents.blocks(node))) else None
        return None

    def _is_ignored(self, path: bytes, node: Node | None) -> bool:
        directory, name = os.path.split(path)
        missing = [each for each in with_parents(directory) if each not in self._rules]
        if b"" not in self._rules:
            files = _FilesAfterPull(self._folder, self._differences, self._contents)
            self._rules[b""] = Ignore(Rules()).at(files, self._folder.path)
        for each in reversed(missing):
            above = self._rules[os.path.dirname(each)]
            self._rules[each] = above and above.select(os.path.basename(each), True)[1]
        rules = self._rules[directory]
        return not (rules and rules.select(name, bool(node and node.kind is Kind.DIRECTORY))[0])

    def _keep_moved_files(self) -> None:
        """If a file has moved to a path that is not pulled, its old name here must stay."""
        arriving = {step.after.id for step in self.steps.values() if step.after}
        for path, (before, after) in list(self.steps.items()):
            is_leaving = before and not after and before.kind is not Kind.DIRECTORY
            if before and is_leaving and before.id not in arriving and self._lives_on(before):
                del self.steps[path]
                self._hold(
                    path, None if path in self._differences.bases.checkout.behind else _MOVED
                )

    def _lives_on(self, node: Node) -> bool:
        """Whether the workspace's directory has this file under a name that it did not have."""
        now, base = self._differences.now, self._differences.bases
        if node.id in FIXED or not now.view.node(node.id):
            return False
        paths = map(now.relative, map(Paths(now.view).of, now.view.places(node.id)))
        return any(path and not base.of(path).node for path in paths)


class _FilesAfterPull(LocalFiles):
    """The folder, with its .gitignore files as the pull will leave them."""

    def __init__(self, folder: Folder, differences: Differences, contents: PullContents) -> None:
        super().__init__()
        self._contents = contents
        self._changed = {
            folder.whole(path): each
            for path, each in differences.changed.items()
            if os.path.basename(path) == GITIGNORE
        }

    def read(self, path: bytes, limit: int = LARGEST_SETTINGS) -> bytes | None:
        mine = super().read(path, limit)
        if not (change := self._changed.get(path)):
            return mine
        was, now = (n and self._contents.text(n) for n in (change.base.node, change.node))
        return merge_text(was or b"", mine or b"", now or b"", "ours")


def _plain(node: Node | None) -> Node | None:
    return node and replace(node, mode=node.mode & WITHOUT_SETID)
