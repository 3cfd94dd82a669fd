"""Moves a checkout's bases when history moves under them.

A pull copies into the folder whatever the workspace has changed since the base. If an undo has
taken a push back, that would include removing the user's own work. So what the folder is known to
hold is part of history: it goes back with the push, and the work is simply unsent again.
"""

import contextlib
from collections.abc import Iterable

from msgspec.structs import replace

from computer_protocol.tree import Kind, Node, Revision

from .._files.repository import GIT
from .._git.objects import GitError
from .._merge.paths import is_change
from .._merge.text import merge_text
from .._store import checkouts
from .._store.checkout_records import (
    OWN_COPY,
    Base,
    Checkout,
    GitBase,
    Merged,
    Point,
    Rollback,
    Sent,
)
from .._store.revisions import is_kept
from .._store.view import Transaction, View
from .differences import Bases, Differences, Subtree, paths_between
from .folder import Folder
from .repositories import Repositories, at_commit, git_base, stored_in
from .trees import PullContents

_MOST_WITH_BASES = 16
_MOST_SENT = 1000


def with_sent(checkout: Checkout, sent: Sent) -> Checkout:
    """Old entries are merged and lose their bases. Undoing one then changes less in the folder."""
    entries = [*checkout.sent, sent]
    if len(entries) > _MOST_WITH_BASES:
        entries[-_MOST_WITH_BASES - 1] = replace(entries[-_MOST_WITH_BASES - 1], before=None)
    if len(entries) > _MOST_SENT:
        entries[:2] = [Sent(entries[0].first, entries[1].last)]
    return replace(checkout, sent=entries)


def follow_events(db: Transaction, checkout: Checkout, until: Revision) -> Checkout:
    """Save the checkout as history up to a revision leaves it."""
    for event in checkouts.events(db, checkout):
        if event.revision <= until and checkout.base:
            contents = PullContents(db, Folder(checkout.local), checkout)
            was, now = (_subtree(db, checkout.base, Revision(event.revision - n)) for n in (1, 0))
            sent = Sent(event.revision, event.revision, before=checkout.bases_only())
            if isinstance(event, Rollback):
                checkout = with_sent(_rolled_back(db, checkout, event, was, now, contents), sent)
            else:
                checkout = _merged(db, checkout, event, was, now)
                checkout = with_sent(checkout, sent) if event.carries_pushes else checkout
            checkout = replace(checkout, followed=event.revision, scan=b"")
            checkouts.save(db, checkout, contents.added)
    return checkout


def inherit(db: Transaction, parents: Checkout) -> Checkout | None:
    """Save for this branch a checkout of its parent's, as it stood where the two parted."""
    assert db.origin
    above, fork = db.on(db.origin.parent), db.origin.base
    if not (parents.base and (start := checkouts.locate(View(db, fork), parents.base))):
        return None
    later = next((each for each in parents.sent if each.last > fork), None)
    state = _if_kept(above, later.before) if later else parents
    checkout = replace(parents, base=start, generated_base=None, behind={}, all_source=False)
    contents = PullContents(above, Folder(parents.local), parents)
    if state and state.base and state.base.revision <= fork:
        # A branch cannot keep its parent's revisions, so it takes copies of the older bases.
        differences = Differences(above, state, start, generated=False)
        behind = {path: _copied(base, contents) for path, (base, _) in differences.changed.items()}
        repositories = _git_bases(differences.bases, differences.now, differences.changed)
        checkout = replace(checkout, behind=behind, absent=state.absent, repositories=repositories)
    else:  # The folder has had all that the branch started with, or all but what it left out.
        tree, state = Subtree(db, start), state or parents
        left_out = {path for path, base in state.behind.items() if not base.node}
        repositories = {k: at_commit(v, stored_in(tree, k)) for k, v in state.repositories.items()}
        checkout = replace(checkout, absent=state.absent | left_out, repositories=repositories)
    checkout = replace(checkout, unfinished=None, scan=b"", sent=[], followed=0, pulls=[])
    checkout = replace(checkout, copied_ns=checkout.copied_ns or 1)
    checkouts.save(db, checkout, contents.added)
    return checkout


def _rolled_back(
    db: Transaction,
    checkout: Checkout,
    event: Rollback,
    was: Subtree,
    now: Subtree,
    contents: PullContents,
) -> Checkout:
    if not (taken := [each for each in checkout.sent if each.is_within(event.spans)]):
        return checkout
    # If all from one push on is gone, the bases from before it are right again. To undo a push
    # amid later ones, take out of each base just what the undo took out of the workspace.
    is_all_since = taken == checkout.sent[-len(taken) :]
    is_lone_push = event.is_undo and taken[0].is_push
    earlier = _if_kept(db, taken[0].before)
    bases, old_bases = Bases(db, checkout), Bases(db, earlier) if earlier else None
    behind: dict[bytes, Base] = {}
    # If the agent has moved a pushed file, the rollback changed it under its new name.
    unpulled = Differences(db, checkout, was.point, generated=False).changed
    for path, (base, node) in unpulled.items():
        if base.node and base.node.kind is Kind.FILE and not node:
            behind[path] = old_bases.of(path) if old_bases else Base()
    touched = paths_between(db, was, now)
    for path in touched:
        if GIT in path.split(b"/"):
            continue
        base, before, after = bases.of(path), was.node(path), now.node(path)
        if not base.node and bases.generated_root(
            path, None, (now, after) if after else (was, before)
        ):
            continue
        if old_bases and is_all_since and not is_lone_push:
            behind[path] = old_bases.of(path)
        elif before and not base.node:  # The folder has yet to get it.
            behind[path] = base
        elif text := _without(base.node, before, after, contents):
            behind[path] = Base(text, OWN_COPY)
        else:
            behind[path] = Base(after, event.revision)
    repositories = {}
    for path, current in _git_bases(bases, was, touched).items():
        known = taken[0].before.repositories.get(path) if taken[0].before else None
        with contextlib.suppress(GitError):
            old, new = (git_base(stored_in(tree, path)) for tree in (was, now))
            current = _git_rolled_back(current, known, old, new)
        repositories[path] = current
    return replace(checkout, behind=checkout.behind | behind, repositories=repositories)


def _git_rolled_back(base: GitBase, earlier: GitBase | None, was: GitBase, now: GitBase) -> GitBase:
    """`was` and `now` describe the workspace's repository on either side of the rollback."""

    def followed(
        given: dict[bytes, bytes], old: dict[bytes, bytes], new: dict[bytes, bytes]
    ) -> dict[bytes, bytes]:
        """A value that the agent had not changed follows the rollback, or a pull would bring it."""
        merged = {
            k: new.get(k) if old.get(k) == given.get(k) else given.get(k) for k in given | new
        }
        return {name: value for name, value in merged.items() if value}

    refs = followed(base.refs, was.refs, now.refs)
    settings = followed(base.settings, was.settings, now.settings)
    if (was.commit, was.branch, was.mid_operation) != (now.commit, now.branch, now.mid_operation):
        base = earlier or now
    return replace(base, refs=refs, settings=settings, index=None)


def _without(
    base: Node | None, before: Node | None, after: Node | None, contents: PullContents
) -> Node | None:
    """A text base less what a rollback took out. None if it is simply what the rollback left."""
    if not (base and before and after) or contents.same(base, before):
        return None
    match [contents.text(each) for each in (before, base, after)]:
        case bytes(old), bytes(ours), bytes(theirs):
            data = merge_text(old, ours, theirs, "theirs")
            return (
                None if data is None else replace(base, size=len(data), content=contents.add(data))
            )
    return None


def _merged(
    db: Transaction, checkout: Checkout, event: Merged, was: Subtree, now: Subtree
) -> Checkout:
    bases = Bases(db, checkout)
    held = [path for path in event.held if not is_change(bases.of(path).node, was.node(path))]
    behind = {path: Base(now.node(path), event.revision) for path in held}
    repositories = _git_bases(bases, was, event.commits)
    for path, commit in event.commits.items():
        known = repositories.get(path) or GitBase()
        repositories[path] = replace(known, other_commits=(*known.other_commits, commit))
    return replace(checkout, behind=checkout.behind | behind, repositories=repositories)


def _git_bases(bases: Bases, now: Subtree, changed: Iterable[bytes]) -> dict[bytes, GitBase]:
    """Each repository's base, to record now, as the tree that implied it is about to change."""
    repositories = Repositories(Folder(b""), bases, now, None)
    for path in repositories.candidates(changed):
        with contextlib.suppress(GitError):
            repositories.base(path)
    return repositories.old_bases


def _subtree(db: Transaction, point: Point, revision: Revision) -> Subtree:
    return Subtree(db, checkouts.locate(View(db, revision), point))


def _if_kept(db: Transaction, state: Checkout | None) -> Checkout | None:
    revisions = {each.revision for each in state.versions()} - {OWN_COPY} if state else set()
    return state if all(is_kept(db, each) for each in revisions) else None


def _copied(base: Base, contents: PullContents) -> Base:
    if base.node and base.node.kind is Kind.FILE:
        contents.supply(base.node)
    return Base(base.node, OWN_COPY)
