"""The git half of a push: works out the files to write in the workspace's `.git` folders."""

import os
import tempfile
from collections.abc import Iterable, Iterator

from .._files.git_index import LARGEST_INDEX, IndexEntry, same_staged
from .._files.repository import GIT
from .._git import graph
from .._git.combine import differences, restage
from .._git.objects import GITLINK, OBJECT_ID, GitError
from .._git.refs import OPERATIONS, Head, clashing, short_name
from .._git.stored import StoredRepository, Update
from .._store.checkout_records import GitBase
from .._transfer.common import status_of
from .._transfer.git_settings import GitSettings, standing_alone
from .._transfer.local_git import LocalCheckout, UnusableRepositoryError
from .differences import Bases, Subtree
from .folder import Folder, stamp
from .incoming import REMOTES
from .plan import Keep
from .repositories import SETTINGS, SHARED_REFS, Pair, Repositories, digests, git_base, stored_in

_OPERATION_FILES = (*OPERATIONS, b"MERGE_MSG", b"MERGE_MODE", b"REBASE_HEAD", b"BISECT_START")
_WHY = b"computer push"


class Outgoing(Repositories):
    """Paths are from /workspace. `files_to_write` are small, and `packs` wait on the local disk.

    The plan holds only while the `watched` git folders stay as they were.
    """

    def __init__(self, folder: Folder, bases: Bases, now: Subtree, keep: Keep | None) -> None:
        super().__init__(folder, bases, now, keep)
        self.files_to_write: dict[bytes, bytes | None] = {}
        self.packs: dict[bytes, bytes] = {}
        self.directories: list[bytes] = []
        self.watched: list[bytes] = []

    def plan(self, found: Iterable[bytes], removed: Iterable[bytes], with_commits: bool) -> None:
        """The folder has repositories at the paths `found`, and has lost those at `removed`."""
        places = {(path, False) for path in found} | {(path, True) for path in removed}
        for path, is_removed in sorted(places, reverse=True):  # Each submodule before its parent.
            try:
                if is_removed:
                    self._remove(path)
                elif (local := self.local(path)) and (with_commits or self.stored(path)):
                    pair = Pair(path, local, self.stored(path), self.base(path))
                    if with_commits and (pair.stored or self._is_usable(path)):
                        self._plan(pair)
            except GitError as error:
                if with_commits:
                    self.refuse(path, f"{error}. To push the files alone, add --no-commits")

    def _remove(self, path: bytes) -> None:
        if stored := self.stored(path):
            if stored.head.commit != self.base(path).commit:
                self.refuse(path, "it is gone from here, and has new commits in the workspace")
            self.files_to_write[stored.top + b"/" + GIT] = None
            self.watched.append(stored.git_dir)
        self.new_bases.pop(path, None)

    def _is_usable(self, path: bytes) -> bool:
        """Whether a copy of it would work. If not, the first upload has told the user why."""
        try:
            LocalCheckout(self.files, self._folder.path).git_directories(self._folder.whole(path))
        except UnusableRepositoryError:
            return False
        return True

    def _plan(self, pair: Pair) -> None:
        local, stored, base = pair.local, pair.stored, pair.base
        if stored and stored.hash_size != local.hash_size:
            raise GitError("the two repositories name their objects by different hashes")
        ours, theirs = local.head(), stored.head if stored else Head(None, None)
        common = pair.common_commit(theirs.commit) if stored else None
        has_switched = not stored or ours.branch != base.branch
        head = Head(ours.branch if has_switched else theirs.branch, None)
        head = head._replace(commit=self._result(pair, ours, theirs, common))
        operation = local.operation()
        # An unfinished merge that an earlier push put in the workspace is ours to replace.
        is_ours = base.mid_operation and theirs.commit == common
        if stored and stored.operation and not is_ours:
            if head != theirs or operation:
                raise GitError(f"a {stored.operation} is in progress in the workspace")
            return
        if operation and head.commit != ours.commit:
            raise GitError(f"a {operation} is in progress here, and the workspace has new commits")

        top = self._now.point.path + (b"/" + pair.path if pair.path else b"")
        update = Update(top, stored, local.hash_size)
        refs = {k: v for k, v in local.refs(*SHARED_REFS).items() if not REMOTES.match(k)}
        moved = self._moved_refs(pair, refs, head)
        if moved or head != theirs:
            update.set_refs(moved, pair.committer, _WHY)
            update.set_head(head, pair.committer, _WHY)
        needed = [ours.commit, head.commit, *moved.values()]
        index = stamp(status_of(os.path.realpath(local.files.git_dir + b"/index")))
        if head.commit == ours.commit and (is_ours or not self._agent_has_staged(pair)):
            if head != theirs or index != base.index:
                needed += self._copy_index(pair, update)
        elif stored and head.commit != theirs.commit:
            trees = pair.objects.tree_of(theirs.commit), pair.objects.tree_of(head.commit)
            edits, _ = restage(pair.objects, differences(pair.objects, *trees), stored.staged())
            update.edit_index(edits)
            needed += [new.id for _, new in edits.values() if new and new.mode != GITLINK]
        if operation or is_ours:
            needed += self._copy_operation(pair, update)
        self._add_objects(pair, update, set(filter(None, needed)))
        settings = self._copy_settings(pair, update)

        if update.files and stored and stored.is_locked:
            raise GitError("git is running in the workspace, or has left its index.lock behind")
        if head.commit and head.commit != theirs.commit:
            self.arrive(pair, theirs.commit, head.commit)
        self.files_to_write |= update.files
        self.watched += [update.git_dir, update.common_dir] if update.files else []
        if not stored:
            self.directories += [update.git_dir + b"/objects", update.git_dir + b"/refs"]
        others = base.other_commits if ours.commit == common else ()
        known = ours.commit, ours.branch, others, refs, settings, index, operation is not None
        self.new_bases[pair.path] = GitBase(*known)

    def _result(self, pair: Pair, ours: Head, theirs: Head, common: bytes | None) -> bytes | None:
        if theirs.commit in (
            None,
            common,
        ):  # The agent has made no commit, so take the user's state.
            return ours.commit
        assert theirs.commit
        if ours.commit is None or ours.commit == common:
            return theirs.commit
        message = b"Merge the workspace's commits into " + short_name(ours.branch).encode()
        return self.combine(pair, ours.commit, theirs.commit, common, message)

    def _moved_refs(
        self, pair: Pair, ours: dict[bytes, bytes], head: Head
    ) -> dict[bytes, bytes | None]:
        """A ref that the agent has moved is left alone, unless the user's has all that it has."""
        theirs, given = pair.stored.refs if pair.stored else {}, pair.base.refs

        def is_behind(old: bytes, new: bytes | None) -> bool:
            objects = pair.objects
            if not (new and objects.find_commit(old) and objects.find_commit(new)):
                return False
            return graph.is_ancestor(objects, old, new)

        moved: dict[bytes, bytes | None] = {}
        for name in ours.keys() | given.keys():
            old, new = theirs.get(name), ours.get(name)
            is_untouched = old == given.get(name) or (old is None and new != given.get(name))
            if old != new and (is_untouched or (old and is_behind(old, new))):
                moved[name] = new
        for name in clashing(k for k, v in {**theirs, **moved}.items() if v):
            moved.pop(name, None)
        if head.branch:
            moved.pop(head.branch, None)
            old = theirs.get(head.branch)
            is_elsewhere = pair.stored and pair.stored.head.branch != head.branch
            if (
                old
                and is_elsewhere
                and pair.local.absent([old])
                and not is_behind(old, head.commit)
            ):
                branch = short_name(head.branch)
                raise GitError(f"the workspace's branch {branch} has commits to pull first")
            if old != head.commit:
                moved[head.branch] = head.commit
        return moved

    def _agent_has_staged(self, pair: Pair) -> bool:
        stored, earlier = pair.stored, stored_in(self._bases.tree, pair.path)
        if not (stored and earlier):
            return False
        old, new = (each.node(each.git_dir + b"/index") for each in (earlier, stored))
        if not (old and new) or old.content == new.content:
            return False

        def shared(name: bytes) -> bytes | None:
            return _read(stored, name) or _read(earlier, name)

        was, now = (_read(each, b"index") or b"" for each in (earlier, stored))
        return not same_staged(was, now, shared)

    def _copy_index(self, pair: Pair, update: Update) -> list[bytes]:
        """Returns the objects that it newly names."""
        mine = self.files.read(pair.local.files.git_dir + b"/index", LARGEST_INDEX)
        if pair.stored and mine == _read(pair.stored, b"index"):
            return []
        try:
            entries: list[IndexEntry] = pair.local.files.index()
        except ValueError as error:
            raise GitError(f"git's index here is unreadable ({error})") from None
        update.set_index(entries)
        known = {each.id for each in pair.stored.index} if pair.stored else set()
        return [e.id.hex().encode() for e in entries if e.id not in known and e.mode != GITLINK]

    def _copy_operation(self, pair: Pair, update: Update) -> list[bytes]:
        """Copy an unfinished merge or rebase, for the agent to finish. Returns its objects."""
        named = []
        for name in _OPERATION_FILES:
            if pair.stored and pair.stored.node(update.git_dir + b"/" + name):
                update.files[update.git_dir + b"/" + name] = None
            for path in _files_under(pair.local.files.git_dir, name):
                text = self.files.read(pair.local.files.git_dir + b"/" + path, LARGEST_INDEX) or b""
                update.files[update.git_dir + b"/" + path] = text
                named += OBJECT_ID.findall(text)
        return named

    def _add_objects(self, pair: Pair, update: Update, needed: set[bytes]) -> None:
        local, stored = pair.local, pair.stored
        update.add_made(pair.objects, needed)
        wanted = [each for each in needed if not (stored and stored.has(each))]
        if not (wanted := list(set(wanted).difference(local.absent(wanted)))):
            return
        tips = list({*stored.refs.values(), *filter(None, [stored.head.commit])}) if stored else []
        folder = os.fsencode(self.enter_context(tempfile.TemporaryDirectory()))
        local.pack(wanted, set(tips).difference(local.absent(tips)), folder)
        for name in os.listdir(folder):
            place = update.common_dir + b"/objects/pack/" + name
            self.packs[place] = os.path.join(folder, name)
            if name.endswith(b".pack") and any(
                s.key.endswith(b".promisor") for s in local.settings
            ):
                update.files[place.removesuffix(b".pack") + b".promisor"] = b""
        # The commits at which history is cut off, of which git needs to know in a shallow clone.
        cuts = set((self.files.read(local.files.common_dir + b"/shallow") or b"").split())
        known = set(((stored and stored.read(stored.common_dir + b"/shallow")) or b"").split())
        if not cuts <= known:
            update.files[update.common_dir + b"/shallow"] = b"\n".join([*sorted(cuts | known), b""])

    def _copy_settings(self, pair: Pair, update: Update) -> dict[bytes, bytes]:
        """Those that only the user has changed. Returns the digests of the user's."""
        stored, files = pair.stored, pair.local.files
        settings = GitSettings(self.files, pair.local)
        inside = update.common_dir.partition(b"/.git/")[2]  # For a submodule's, `modules/NAME`.
        texts = {}
        for name in SETTINGS:
            folder = files.git_dir if name.endswith(b"sparse-checkout") else files.common_dir
            text = self.files.read(folder + b"/" + name) or b""
            if name == b"config" and not inside:
                text = standing_alone(text)
            texts[name] = settings.adapt(os.path.join(inside, name), text)
        ours, given = digests(texts), pair.base.settings
        theirs = git_base(stored).settings
        for name, text in texts.items():
            if ours.get(name) != theirs.get(name) and theirs.get(name) in (None, given.get(name)):
                update.files[update.common_dir + b"/" + name] = text or None
        return ours


def _read(stored: StoredRepository, name: bytes) -> bytes | None:
    return stored.read(stored.git_dir + b"/" + name)


def _files_under(git_dir: bytes, name: bytes) -> Iterator[bytes]:
    if os.path.isfile(git_dir + b"/" + name):
        yield name
    for directory, _, names in os.walk(git_dir + b"/" + name):
        yield from (os.path.relpath(directory + b"/" + each, git_dir) for each in names)
