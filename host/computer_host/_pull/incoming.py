"""The git half of a pull: fetches the workspace's branches, and plans where the user's goes."""

import os
import re
import shlex
from collections import defaultdict

from msgspec.structs import replace

from .._files.repository import GIT
from .._git import graph
from .._git.combine import EntryChanges, differences, restage
from .._git.local import LocalRepository
from .._git.objects import GITLINK, TREE, Entry, GitError, Objects
from .._git.refs import BRANCHES, Head, short_name
from .._store.branches import MAIN_NAME
from .._store.checkout_records import Move, Staged
from .differences import Differences
from .folder import Folder
from .plan import Keep
from .repositories import Pair, Repositories

REMOTES = re.compile(rb"refs/remotes/computer(?:-[^/]*)?/")


class Incoming(Repositories):
    """`moves` are to be made after `receive`. `committed` has the paths that they change."""

    def __init__(
        self, folder: Folder, changes: Differences, keep: Keep | None, branch: str, dry_run: bool
    ) -> None:
        super().__init__(folder, changes.bases, changes.now, keep)
        self.moves: list[Move] = []
        self.committed: set[bytes] = set()
        self.worktrees: list[bytes] = []
        self.pairs: dict[bytes, Pair] = {}
        self._changed, self._dry_run = changes.changed, dry_run
        safe = re.sub(r"[^\w-]", "-", branch)
        self._remote = "computer" if branch == MAIN_NAME else f"computer-{safe}"

    def plan(self, with_commits: bool) -> None:
        for path in self.candidates(self._changed):
            try:
                if (pair := self._pair(path)) and with_commits:
                    self._plan(pair)
            except GitError as error:
                if with_commits:
                    self.refuse(path, f"{error}. To pull the files alone, add --no-commits")

    def receive(self) -> None:
        for move in self.moves:
            pair = self.pairs[move.path]
            staged = (new[1] for _, new in move.index.values() if new and new[0] != GITLINK)
            pair.local.receive(pair.objects, filter(None, [move.new, *staged]))

    def _pair(self, path: bytes) -> Pair | None:
        local, stored, entry = self.local(path), self.stored(path), os.path.join(path, GIT)
        if local and stored:
            self.pairs[path] = Pair(path, local, stored, self.base(path))
            return self.pairs[path]
        if not (path and self._has_changes(path)):
            return None
        if local and self._bases.tree.node(entry):
            self.refuse(
                path,
                "this submodule or repository was moved or removed in the workspace, which a pull "
                "cannot do. Do the same here, with `git mv` or `git rm`, and pull again",
            )
        elif stored and stored.git_dir != stored.common_dir:
            self.worktrees.append(path)
        elif stored and stored.git_dir != stored.top + b"/" + GIT and self.local(b""):
            self.refuse(
                path,
                "this submodule is checked out in the workspace and not here. Add or move it here "
                "too, or run `git submodule update --init`, and pull again",
            )
        return None

    def _has_changes(self, path: bytes) -> bool:
        top = os.path.join(path, b"")
        return any(each.startswith(top) for each in self._changed)

    def _plan(self, pair: Pair) -> None:
        assert pair.stored
        theirs, ours = pair.stored.head, pair.local.head()
        if pair.stored.hash_size != pair.local.hash_size:
            raise GitError("the two repositories name their objects by different hashes")
        self._fetch(pair, theirs)
        common = pair.common_commit(theirs.commit)
        if theirs.commit in (None, common) and not self._has_changes(pair.path):
            return
        where = f"{self._remote}/{short_name(theirs.branch)}"
        if reason := self._obstacle(pair, ours, theirs, common, where):
            self.refuse(pair.path, reason)
            return
        if theirs.commit is None or theirs.commit == common:
            return
        new = theirs.commit
        if ours.commit:
            new = self.combine(pair, ours.commit, new, common, b"Merge " + where.encode())
        base = replace(pair.base, commit=theirs.commit, branch=ours.branch, other_commits=())
        self.new_bases[pair.path] = base
        if new != ours.commit:
            self.arrive(pair, ours.commit, new)
            self._move(pair, ours, new, where)

    def _fetch(self, pair: Pair, head: Head) -> None:
        """Give the user the workspace's branches as remote ones, even if the pull then stops."""
        assert pair.stored
        prefix = b"refs/remotes/%b/" % self._remote.encode()
        tips = {
            k[len(BRANCHES) :]: v for k, v in pair.stored.refs.items() if k.startswith(BRANCHES)
        }
        if head.commit and not head.branch:
            tips[b"HEAD"] = head.commit
        if self._dry_run:
            return
        known = pair.local.refs(prefix)
        new = {prefix + k: v for k, v in tips.items() if known.get(prefix + k) != v}

        def fetch(refs: dict[bytes, bytes]) -> None:
            for commit in refs.values():
                pair.objects.commit(commit)
            pair.local.receive(pair.objects, refs.values())
            pair.local.set_refs(refs, "computer pull")

        try:
            if new:
                fetch(new)
        except GitError:  # One unsound branch must not hold up the rest.
            for name, commit in new.items():
                try:
                    fetch({name: commit})
                except GitError as error:
                    if commit == head.commit and pair.local.absent([commit]):
                        raise
                    self.notes.append(f"{os.fsdecode(name)} was not updated: {error}.")

    def _obstacle(
        self, pair: Pair, ours: Head, theirs: Head, common: bytes | None, where: str
    ) -> str | None:
        """Why the workspace's files and commits do not belong on what is checked out here."""
        kept = f"The workspace's commits are at {where}"
        if operation := pair.local.operation():
            return (
                f"a {operation} is in progress here. {kept}. Finish it and pull again, or add "
                "--no-commits to pull the files alone"
            )
        if pair.base.commit and ours.branch != pair.base.branch:
            was, now = (_position(each) for each in (pair.base.branch, ours.branch))
            return (
                f"you are on {now}, and the work was done for {was}. {kept}. Switch back and pull "
                f"again, or push first to carry the work over to {now}"
            )
        if common and theirs.commit and not self._keep and _rewrote(pair, ours, theirs, common):
            return (
                f"the workspace has rewritten or dropped commits that you have. {kept}. Merge that "
                f"or reset to it (`git reset --keep {shlex.quote(where)}`), and pull again"
            )
        return None

    def _move(self, pair: Pair, ours: Head, new: bytes, where: str) -> None:
        assert pair.stored
        objects = pair.objects
        changes = differences(objects, objects.tree_of(ours.commit), objects.tree_of(new))
        top = os.path.join(pair.path, b"")
        self.committed.update(top + path for path in changes)
        for path, (old, now) in changes.items():
            # Only git can check a submodule out or take it away. It may have done so already.
            is_here = self.local(top + path) is not None
            if _is_gitlink(old) != _is_gitlink(now) and _is_gitlink(now) != is_here:
                self.refuse(
                    top + path,
                    "a commit adds, moves or removes this submodule, which a pull cannot do. Run "
                    f"`git merge {shlex.quote(where)}` and `git submodule update --init`, and "
                    "pull again",
                )
        versions = _committed_versions(objects, ours.commit, new)
        # The sandbox lacks the user's filters, so its commit would hold a whole file where Git LFS
        # wants a pointer. A version that the user has committed too has been filtered.
        tree = objects.tree_of(ours.commit)
        filtered = pair.local.filtered(versions)
        if filtered := {
            k: v for k, v in filtered.items() if versions[k] != {objects.entry(tree, k)}
        }:
            file, name = map(os.fsdecode, min(filtered.items()))
            raise GitError(
                f"a commit changes {file}, which has to pass through your `{name}` filter, as "
                "files in Git LFS do"
            )
        if pair.local.is_locked():
            raise GitError("git is running here, or has left its index.lock behind")
        staged = pair.local.staged(changes.keys() | versions.keys())
        for path, entry in staged.items():
            if entry in versions.get(path, ()):  # The agent has committed it, and perhaps gone on.
                changes[path] = entry, _file(objects.entry(objects.tree_of(new), path))
        edits, overlaps = restage(objects, changes, staged)
        for path in overlaps:
            mine = edits[path][0]
            if self._keep == "local":
                del edits[path]
            # If the workspace has what is staged, the agent's commit has built on it.
            elif not (self._keep or (mine and pair.stored.has(mine.id))):
                self.overlap(top + path, "what you have staged overlaps the workspace's commits")
        self.moves.append(Move(pair.path, ours.branch, ours.commit, new, dict(edits)))


def _committed_versions(objects: Objects, old: bytes | None, new: bytes) -> dict[bytes, set[Entry]]:
    """What the commits that lead to `new` have put at each path."""
    versions = defaultdict(set)
    for commit in map(objects.commit, graph.only_in(objects, new, [old])):
        if len(commit.parents) < 2:
            parent = objects.tree_of(commit.parents[0] if commit.parents else None)
            for path, (_, entry) in differences(objects, parent, commit.tree).items():
                if entry:
                    versions[path].add(entry)
    return versions


def make_move(local: LocalRepository, move: Move, why: str) -> bool:
    """Safe to repeat. False if the user has moved on since it was planned."""
    head = local.head()
    if head == (move.branch, move.new):
        return True
    if head != (move.branch, move.old) or local.operation():
        return False
    # The index goes first. If we die in between, a commit by the user then reverts nothing.
    edits: EntryChanges = {path: (_entry(a), _entry(b)) for path, (a, b) in move.index.items()}
    local.stage(edits)
    local.move_head(move.old, move.new, why)
    return True


def _rewrote(pair: Pair, ours: Head, theirs: Head, common: bytes) -> bool:
    """Whether the agent dropped commits that were shared, and the user has yet to follow."""
    assert theirs.commit

    def holds(commit: bytes | None, ancestor: bytes) -> bool:
        return commit is not None and graph.is_ancestor(pair.objects, ancestor, commit)

    if holds(theirs.commit, common):
        return False
    went_back = holds(common, theirs.commit)
    return holds(ours.commit, common) if went_back else not holds(ours.commit, theirs.commit)


def _position(branch: bytes | None) -> str:
    return f"the branch {short_name(branch)}" if branch else "a detached HEAD"


def _file(entry: Entry | None) -> Entry | None:
    return None if entry and entry.mode == TREE else entry


def _is_gitlink(entry: Entry | None) -> bool:
    return entry is not None and entry.mode == GITLINK


def _entry(staged: Staged) -> Entry | None:
    return staged and Entry(*staged)
