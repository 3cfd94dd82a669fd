"""`ws.fs.push`: merges a folder's changes and commits into the workspace, as one revision.

The slow part, reading the folder and packing commits, holds up no other writer. The files are then
merged with the newest revision, in the transaction that stores them.
"""

import errno
import os
from collections.abc import Awaitable, Callable, Iterator
from functools import partial

from blake3 import blake3
from msgspec.structs import replace

from computer_protocol.chunking import Chunk
from computer_protocol.messages import Running
from computer_protocol.tree import Kind, Node, Revision

from .._common.root import WORKSPACE_DIR, is_within
from .._files.ignore import Ignore
from .._files.ingest import StagedChunks
from .._files.paths import PathArg, fail
from .._git.stored import write_files
from .._history.guard import Guard, InUseError
from .._merge.paths import DIRECTORY, NO_ID, Step, is_change
from .._store import checkouts
from .._store.checkout_records import OWN_COPY, Base, Checkout, Point, Sent
from .._store.diff import deltas
from .._store.publish import Cause
from .._store.store import Store
from .._store.view import Transaction, View, read_head
from .._transfer.common import ProgressHandler, Tally
from .._transfer.local_source import file_blocks
from .differences import Bases, Differences, Subtree
from .folder import Folder, local_path
from .history import with_sent
from .outgoing import Outgoing
from .plan import Options, Plan, shown
from .repositories import unmerged
from .results import Pull, PullConflict
from .scan import Scan
from .trees import PullContents, StoredTree, with_whole_units
from .visit import Visit, visiting, with_content

_ATTEMPTS = 5
_GIT_FILE = Node(NO_ID, Kind.FILE, 0o644, 0, 0, b"", 1)


async def push(
    store: Store,
    local: PathArg | None,
    path: PathArg | None,
    options: Options,
    progress: ProgressHandler | None,
    activity: Callable[[], Awaitable[list[Running]]],
) -> Pull:
    if local is not None and not os.path.isdir(local):
        raise fail(errno.ENOTDIR if os.path.exists(local) else errno.ENOENT, local)
    for _ in range(_ATTEMPTS):
        async with visiting(store, path, local, options.keep, options.dry_run) as visit:
            if done := await _Push(visit, options).run(Tally(progress), activity):
                return done
    raise fail(
        errno.EAGAIN, path or ".", "Git kept changing the workspace's repository: push again"
    )


class _Push:
    def __init__(self, visit: Visit, options: Options) -> None:
        self._visit, self._options = visit, options
        checkout = visit.checkout
        if options.ignore is not None:
            Ignore.of(options.ignore, False)  # A bad pattern must not be remembered.
            patterns = [options.ignore] if isinstance(options.ignore, str) else options.ignore
            checkout = replace(checkout, patterns=tuple(patterns))
        if options.gitignore is not None:
            checkout = replace(checkout, gitignore=options.gitignore)
        self._checkout = checkout

    async def run(
        self, tally: Tally, activity: Callable[[], Awaitable[list[Running]]]
    ) -> Pull | None:
        """None if the workspace has changed in a way that calls for a new plan."""
        visit, folder = self._visit, self._visit.folder
        scan, git = await visit.read(self._look)
        async with StagedChunks(visit.store) as staging:
            with git:
                files = _to_read(folder, scan, git, tally)
                stored = await visit.store_files(staging, files, tally)
            steps = {
                path: Step(base, _read(base, node, stored))
                for path, (base, node) in scan.steps.items()
            }
            git_files: dict[bytes, Node | None] = dict.fromkeys(git.files_to_write)
            git_files |= dict.fromkeys(git.directories, DIRECTORY)
            git_files |= {
                k: with_content(_GIT_FILE, *v) for k, v in stored.items() if k[:1] == b"/"
            }
            guard = Guard(await activity() if steps else ())
            work = partial(self._merge, scan, git, steps, git_files, staging.held, guard)
            try:
                done = await (visit.read if self._options.dry_run else visit.store.write)(work)
            except InUseError as error:
                place = shown(visit.now.path, b"")
                conflict = PullConflict(place, error.reason, "blocked")
                return Pull((), (conflict,), (), os.fsdecode(folder.path), b"", (), (), place)
        if done and done.revision:
            visit.store.announce(done.revision)
        return done

    def _look(self, db: Transaction) -> tuple[Scan, Outgoing]:
        visit, bases = self._visit, Bases(db, self._checkout)
        now = Subtree(db, visit.now)
        is_unstored = partial(now.is_unstored, ephemeral=self._options.ephemeral)
        scan = Scan(visit.folder, bases, checkouts.read_scan(db, self._checkout), is_unstored)
        git = Outgoing(visit.folder, bases, now, self._options.keep)
        try:
            git.plan(scan.repositories, scan.lost_repositories, self._options.commits)
        except BaseException:
            git.close()
            raise
        return scan, git

    def _merge(
        self,
        scan: Scan,
        git: Outgoing,
        steps: dict[bytes, Step],
        git_files: dict[bytes, Node | None],
        held: dict[bytes, Chunk],
        guard: Guard,
        db: Transaction,
    ) -> Pull | None:
        visit, options, checkout = self._visit, self._options, self._checkout
        head = read_head(db).revision
        now = checkouts.locate(View(db, head), visit.now)
        if not now or now.path != visit.now.path or self._is_overtaken(db, git, head):
            return None
        unknown = set()
        if not checkout.copied_ns:  # Format 2 did not record which files the folder never had.
            unknown = {path for path, step in steps.items() if not step.after}
            steps = {path: step for path, step in steps.items() if step.after}
        differences = Differences(db, checkout, now, generated=False)
        contents = PullContents(db, visit.folder, checkout)
        contents.added |= held
        whole = with_whole_units(steps, differences.bases)
        tree = StoredTree(differences, scan.lost_repositories)
        plan = Plan(whole, tree, "workspace", differences.now, contents, options.keep)
        conflicts = unmerged(plan.conflicts, git.conflicts)
        revision = head
        if not (options.dry_run or conflicts):
            files = {now.path + b"/" + path: step.after for path, step in plan.outcomes.items()}
            for node in files.values():
                if node and node.kind is Kind.FILE:
                    contents.supply(node)
            cause = Cause("write", f"push {os.fsdecode(visit.folder.path)} {shown(now.path, b'')}")
            edit = partial(write_files, files=files | git_files)
            revision = visit.store.apply(db, edit, cause, contents.added)[1]
            guard.check_unused(db, head, revision)
            after = _after(db, checkout, replace(now, revision=revision), steps, contents)
            after = replace(
                after,
                absent=after.absent | unknown,
                repositories=git.new_bases,
                copied_ns=checkout.copied_ns or 1,
                scanned_ns=scan.started_ns,
                scan=blake3(scan.listings).digest(),
            )
            if revision != head:
                before = replace(checkout, repositories=git.old_bases).bases_only()
                after = with_sent(after, Sent(revision, revision, True, before))
            checkouts.save(db, after, contents.added)
            checkouts.save_scan(db, after, scan.listings)
        is_shown = options.dry_run or not conflicts
        return Pull(
            tuple(plan.changes() if is_shown else ()),
            tuple(conflicts),
            (*visit.skipped, *scan.skipped),
            os.fsdecode(visit.folder.path),
            plan.patch() if options.dry_run else b"",
            tuple(git.commits if is_shown else ()),
            tuple(git.notes),
            shown(now.path, b""),
            revision if revision != head else None,
        )

    def _is_overtaken(self, db: Transaction, git: Outgoing, head: Revision) -> bool:
        if checkouts.events(db, self._checkout) and self._checkout.base:
            return True
        changes = deltas(db, self._visit.now.revision, head, WORKSPACE_DIR) if git.watched else ()
        paths = (version.path for _, *pair in changes for version in pair if version)
        watched = [WORKSPACE_DIR + each for each in git.watched]
        return any(is_within(p, w) or is_within(w, p) for p in paths for w in watched)


def _to_read(
    folder: Folder, scan: Scan, git: Outgoing, tally: Tally
) -> dict[bytes, Callable[[], Iterator[bytes | int]]]:
    """The folder's files go by their relative paths, and git's by paths that start with a slash."""
    files: dict[bytes, Callable[[], Iterator[bytes | int]]] = {}
    for path, (_, node) in scan.steps.items():
        if node and local_path(node):
            files[path] = partial(folder.pieces, path)
            tally.expect(node.size)
    for path, data in git.files_to_write.items():
        if data is not None:
            files[path] = partial(iter, [data])
    for path, source in git.packs.items():
        files[path] = partial(file_blocks, source)
        tally.expect(os.path.getsize(source))
    return files


def _read(
    base: Node | None, node: Node | None, stored: dict[bytes, tuple[bytes, int]]
) -> Node | None:
    """A local node with its content as stored. It keeps the id of its base, so is no move."""
    if node is None:
        return None
    path = local_path(node)
    node = with_content(node, *(stored[path] if path else (node.content, node.size)))
    return replace(node, id=base.id) if base and base.kind is node.kind else node


def _after(
    db: Transaction,
    checkout: Checkout,
    now: Point,
    steps: dict[bytes, Step],
    contents: PullContents,
) -> Checkout:
    """The base of what was pushed is now the folder's version. The rest is still to be pulled."""
    pushed = {path: Base(node, OWN_COPY) for path, (_, node) in steps.items()}
    differences = Differences(db, replace(checkout, behind=checkout.behind | pushed), now, False)
    behind = dict(differences.waiting)
    absent = set(checkout.absent - pushed.keys())
    for path, (base, node) in differences.changed.items():
        if path in pushed and node and node.kind is Kind.DIRECTORY:
            if base.node is None:  # It stays for the generated files in it.
                absent.add(path)
            if base.node is None or base.node.kind is Kind.DIRECTORY:
                continue
        behind[path] = base
    for path in behind.keys() & pushed.keys():
        node = differences.now.node(path)
        if node and not is_change(behind[path].node, node):
            behind[path] = Base(node, now.revision)
    return replace(checkout, base=now, behind=behind, absent=frozenset(absent))
