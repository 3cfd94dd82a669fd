"""What a pull and a push share in moving commits: both sides' repositories, and their base."""

import contextlib
import os
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property

from blake3 import blake3
from msgspec.structs import replace

from .._files.repository import GIT, Repository, is_plain
from .._git import graph
from .._git.combine import Combiner
from .._git.local import LocalRepository
from .._git.objects import Objects
from .._git.refs import BRANCHES
from .._git.stored import StoredRepository
from .._store.checkout_records import GitBase
from .._transfer.git_settings import ATTRIBUTES, EXCLUDE
from .._transfer.local_git import LocalFiles
from .differences import Bases, Subtree
from .folder import Folder, is_directory
from .plan import Keep, preferred, shown
from .results import PullConflict, PulledCommit

SHARED_REFS = (BRANCHES, b"refs/tags/", b"refs/remotes/")
SETTINGS = (b"config", EXCLUDE, ATTRIBUTES, b"info/attributes", b"info/sparse-checkout")

_MOST_LISTED = 1000


@dataclass
class Pair:
    """A repository at `path` in the checkout, as the folder and the workspace have it."""

    path: bytes
    local: LocalRepository
    stored: StoredRepository | None
    base: GitBase

    @cached_property
    def objects(self) -> Objects:
        return Objects(self.local.hash_size, self.local, *filter(None, [self.stored]))

    @cached_property
    def committer(self) -> bytes:
        return self.local.committer() or b"computer <computer@localhost> %d +0000" % time.time()

    def common_commit(self, theirs: bytes | None) -> bytes | None:
        """The latest of the workspace's commits whose work the folder has had, if that is known."""
        found = None
        for each in self.base.commit, *self.base.other_commits:
            if not each or self.local.absent([each]):
                continue
            is_later = not found or graph.is_ancestor(self.objects, found, each)
            is_theirs = theirs and graph.is_ancestor(self.objects, each, theirs)
            if each == self.base.commit or (is_later and is_theirs):
                found = each
        return found


class Repositories(contextlib.ExitStack):
    """Opens a checkout's repositories, and gathers what there is to say of them."""

    def __init__(self, folder: Folder, bases: Bases, now: Subtree, keep: Keep | None) -> None:
        super().__init__()
        self.files = LocalFiles()
        self.conflicts: list[PullConflict] = []
        self.commits: list[PulledCommit] = []
        self.notes: list[str] = []
        self.old_bases = dict(bases.checkout.repositories)
        self.new_bases = dict(self.old_bases)
        self.local = cache(self._open)
        self._folder, self._bases, self._now, self._keep = folder, bases, now, keep
        self._results: dict[bytes, bytes] = {}

    def candidates(self, changed: Iterable[bytes]) -> list[bytes]:
        """Where a repository may have changed, with each submodule before its parent."""
        directories = {b""}
        for path in changed:
            while path not in directories:
                directories.add(path)
                path = os.path.dirname(path)
        trees = self._now, self._bases.tree
        found = [d for d in directories if any(t.node(os.path.join(d, GIT)) for t in trees)]
        found += self.new_bases.keys() - found
        for path in found:
            stored = self.stored(path)
            inner = (os.path.join(path, each) for each in (stored.submodules() if stored else ()))
            found += [each for each in inner if each not in found and self.stored(each)]
        return sorted(filter(is_plain, found), reverse=True)

    def stored(self, path: bytes) -> StoredRepository | None:
        return stored_in(self._now, path)

    def around(self) -> LocalRepository | None:
        """The repository that the folder is in, which need not be its own."""
        found = Repository.around(self.files, self._folder.path)
        if found and found.top != self._folder.path:
            return self._usable(found)
        return self.local(b"")

    def base(self, path: bytes) -> GitBase:
        """What both sides last had. Until a pull or a push, that is what the first copy held."""
        if path not in self.old_bases:
            found = git_base(stored_in(self._bases.tree, path))
            self.old_bases[path] = self.new_bases[path] = found
        return self.old_bases[path]

    def combine(
        self, pair: Pair, ours: bytes, theirs: bytes, common: bytes | None, message: bytes
    ) -> bytes:
        """The commit that holds the user's work and the agent's."""
        objects, top = pair.objects, os.path.join(pair.path, b"")
        inner = {k[len(top) :]: v for k, v in self._results.items() if k.startswith(top)}
        combiner = Combiner(objects, lambda: pair.committer, preferred(self._keep, "local"), inner)
        if common and not graph.is_ancestor(objects, common, ours):
            # The user has squashed, rebased or dropped commits, which a merge would bring back.
            result = combiner.replay(graph.only_in(objects, theirs, [common, ours]), ours)
        else:
            result = combiner.merge(ours, theirs, message)
        for path in dict.fromkeys(combiner.overlaps):
            self.overlap(top + path, "both sides have committed changes to it that overlap")
        return result

    def arrive(self, pair: Pair, old: bytes | None, new: bytes) -> None:
        """Note that the receiving branch goes from `old` to `new`."""
        self._results[pair.path] = new
        for each in graph.only_in(pair.objects, new, [old])[-_MOST_LISTED:] if old else [new]:
            subject = pair.objects.commit(each).subject
            self.commits.append(PulledCommit(each.decode(), subject, self.shown(pair.path)))

    def overlap(self, path: bytes, reason: str) -> None:
        self.conflicts.append(PullConflict(self.shown(path), reason))

    def refuse(self, path: bytes, reason: str) -> None:
        self.conflicts.append(PullConflict(self.shown(path), reason, "blocked"))

    def shown(self, path: bytes) -> str:
        return shown(self._now.point.path, path)

    def _open(self, path: bytes) -> LocalRepository | None:
        if not is_directory(self._folder.status(path)):
            return None
        return self._usable(Repository.at(self.files, self._folder.whole(path)))

    def _usable(self, found: Repository | None) -> LocalRepository | None:
        if not (found and os.path.isdir(found.common_dir + b"/objects")):
            return None
        return self.enter_context(contextlib.closing(LocalRepository(found)))


def stored_in(tree: Subtree, path: bytes) -> StoredRepository | None:
    top = tree.point.path + b"/" + path if path else tree.point.path
    return StoredRepository.at(tree.view, top) if tree.point.directory else None


def git_base(stored: StoredRepository | None) -> GitBase:
    """For a folder that holds just what this repository does."""
    if not stored:
        return GitBase()
    texts = {name: stored.read(stored.common_dir + b"/" + name) for name in SETTINGS}
    return GitBase(
        stored.head.commit,
        stored.head.branch,
        refs={name: to for name, to in stored.refs.items() if name.startswith(SHARED_REFS)},
        settings=digests(texts),
        mid_operation=stored.operation is not None,
    )


def at_commit(base: GitBase, stored: StoredRepository | None) -> GitBase:
    return replace(base, commit=stored.head.commit if stored else None, index=None)


def digests(texts: Mapping[bytes, bytes | None]) -> dict[bytes, bytes]:
    return {name: blake3(text).digest(16) for name, text in texts.items() if text}


def unmerged(files: list[PullConflict], git: list[PullConflict]) -> list[PullConflict]:
    """Each path once. While a repository stops everything, overlaps are beside the point."""
    blocking = [each for each in git if each.kind == "blocked"]
    return blocking or list({each.path: each for each in [*git, *files]}.values())
