"""Merges two branches' versions of one repository, when both have used it.

The merge of their trees has joined the working files and the objects, and has left our refs and
index as they were. This moves those on, so that they hold the other side's commits too.
"""

import os
from collections.abc import Iterable

from computer_protocol.tree import Kind, Node

from .._common.root import WORKSPACE_DIR, is_within
from .._merge.inputs import Contents
from .._merge.paths import NO_ID
from .._store.edit import Edit
from .._store.view import View
from .combine import Combiner, differences, restage
from .objects import GitError, Objects
from .refs import BRANCHES, Head
from .stored import StoredRepository, Update, write_files


def merge_repositories(
    git_dirs: Iterable[bytes],
    views: tuple[View, View, View],
    edit: Edit,
    contents: Contents,
    name: str,
    when: float,
) -> set[bytes]:
    """Returns the `.git` folders that it merged. `views` are the base, ours and theirs.

    Paths are absolute, and `when` dates new commits. It leaves a repository alone if only
    a person could decide.
    """
    merged = set()
    for git_dir in git_dirs:
        top, _, last = git_dir.removeprefix(WORKSPACE_DIR).rpartition(b"/")
        if last != b".git" or not is_within(git_dir, WORKSPACE_DIR):
            continue
        try:
            files = _merge(top, views, os.fsencode(name), when)[1]
        except GitError:
            continue
        nodes = {
            path: Node(NO_ID, Kind.FILE, 0o644, 0, len(data), contents.add(data), 1)
            for path, data in files.items()
            if data is not None
        }
        write_files(edit, dict.fromkeys(files) | nodes)
        merged.add(git_dir)
    return merged


def _merge(
    top: bytes, views: tuple[View, View, View], name: bytes, when: float
) -> tuple[bytes | None, dict[bytes, bytes | None]]:
    """The commit that HEAD comes to, and the files to write."""
    base, ours, theirs = (StoredRepository.at(view, top) for view in views)
    if not (base and ours and theirs) or ours.operation or theirs.operation or ours.is_locked:
        raise GitError("one side has no repository, or is in the middle of something")
    if ours.names(ours.common_dir + b"/worktrees") or theirs.names(ours.common_dir + b"/worktrees"):
        raise GitError("it has linked worktrees, whose own HEADs would not follow")
    files: dict[bytes, bytes | None] = {}
    submodules: dict[bytes, bytes] = {}
    for path in {*ours.submodules(), *theirs.submodules()}:
        if any(StoredRepository.at(view, top + b"/" + path) for view in views[1:]):
            commit, inner = _merge(top + b"/" + path, views, name, when)
            files |= inner
            submodules |= {path: commit} if commit else {}
    objects = Objects(ours.hash_size, ours, theirs)
    tip = ours.head.commit or theirs.head.commit
    who = objects.commit(tip).committer if tip else b"unknown <>"
    committer, why = b"%b %d +0000" % (who, when), b"Merge " + name
    # Where commits overlap, ours stay, as our files did. Those files are conflicts already.
    combiner = Combiner(objects, lambda: committer, None, submodules)

    def combined(was: bytes | None, mine: bytes | None, other: bytes | None) -> bytes | None:
        if other in (was, mine) or mine == was:
            return other if mine == was else mine
        return combiner.merge(mine, other, why) if mine and other else mine or other

    # The working files now have both HEADs' work, whichever branches those are on.
    head = combined(base.head.commit, ours.head.commit, theirs.head.commit)
    branch = theirs.head.branch if ours.head == base.head else ours.head.branch
    refs: dict[bytes, bytes | None] = {branch: head} if branch else {}
    for ref in (base.refs.keys() | theirs.refs.keys()) - refs.keys():
        was, mine, other = (each.refs.get(ref) for each in (base, ours, theirs))
        if len({was, mine, other}) == 3 and not ref.startswith((BRANCHES, b"refs/remotes/")):
            raise GitError("both sides have moved a tag, or the stash")
        known = len(combiner.overlaps)
        refs[ref] = combined(was, mine, other)
        if len(combiner.overlaps) > known:  # No file would show what such a merge left out.
            raise GitError("both sides have committed to a branch that is not checked out")
    update = Update(top, ours, ours.hash_size)
    update.set_refs({k: v for k, v in refs.items() if v != ours.refs.get(k)}, committer, why)
    update.set_head(Head(branch, head), committer, why)
    if refs.get(b"refs/stash", ours.refs.get(b"refs/stash")) != ours.refs.get(b"refs/stash"):
        log = ours.common_dir + b"/logs/refs/stash"  # The earlier stashes are only in there.
        update.files[log] = theirs.read(log)
    changes = differences(objects, objects.tree_of(ours.head.commit), objects.tree_of(head))
    edits, _ = restage(objects, changes, ours.staged())
    update.edit_index(edits)
    tips = [head, *refs.values(), *(new.id for _, new in edits.values() if new)]
    update.add_made(objects, filter(None, tips))
    return head, files | update.files
