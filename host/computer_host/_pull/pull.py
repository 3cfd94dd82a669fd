"""`ws.fs.pull`, and `undo_pull`, which merges the last pull back out of the folder."""

import errno
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from computer_protocol.chunking import Chunk
from computer_protocol.tree import Kind, Node

from .._common.errors import RefusedError
from .._common.results import Skipped
from .._files.generated import report
from .._files.ignore import Ignore
from .._files.ingest import StagedChunks
from .._files.paths import PathArg, fail
from .._files.walk import GeneratedHandler
from .._merge.paths import NO_ID, Step
from .._store.checkout_records import OWN_COPY, Base, Journal, Move, Pulled, Write
from .._store.diff import Change
from .._store.store import Store
from .._store.view import Transaction
from .._transfer.credentials import is_credential
from .admit import Admitted
from .differences import Differences, Subtree
from .folder import UNREADABLE, local_path
from .folders import inode_of
from .hooks import run_by_git
from .incoming import Incoming
from .journal import open_databases, remove_staging, stage
from .plan import Keep, Options, Plan, shown
from .repositories import Repositories, unmerged
from .results import Pull, PullConflict, PulledCommit
from .trees import LocalTree, PullContents, with_whole_units
from .visit import Visit, visiting, with_content

_OPEN = "a program here has this database open. Stop that, and pull again"
_CREDENTIALS = (
    "a commit adds this file, and yours may hold credentials, which git would then track and a "
    "push would send. Move yours aside, or commit its removal in the workspace"
)
_HOOK = "git would run this by itself, on your machine"


@dataclass
class _Planned:
    plan: Plan
    conflicts: list[PullConflict]
    journal: Journal | None = None
    skipped: list[Skipped] = field(default_factory=list)
    left_out: list[bytes] = field(default_factory=list)
    commits: list[PulledCommit] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    patch: bytes = b""


async def pull(
    store: Store,
    path: PathArg | None,
    local: PathArg | None,
    options: Options,
    on_generated: GeneratedHandler | None,
) -> Pull:
    async with visiting(store, path, local, options.keep, options.dry_run) as visit:
        commits: list[PulledCommit] = []
        for is_last in False, True:  # The second merges what the user saved during the first.
            planned = await visit.read(partial(_plan_pull, visit, options))
            report(planned.left_out, on_generated)
            commits += planned.commits if planned.journal or options.dry_run else []
            if not (missed := await _carry_out(visit, planned)):
                break
            if is_last:
                raise fail(errno.EAGAIN, missed, "This kept changing, so pull again")
        return _result(visit, planned, list({c.id: c for c in commits}.values()))


async def undo_pull(
    store: Store, path: PathArg | None, local: PathArg | None, options: Options
) -> Pull:
    async with visiting(store, path, local, options.keep, options.dry_run) as visit:
        if not visit.checkout.pulls:
            raise RefusedError(f"there is no pull into {os.fsdecode(visit.folder.path)} to undo")
        planned = await visit.read(partial(_plan_undo, visit, options))
        if missed := await _carry_out(visit, planned):
            visit.notes.append(f"{missed} changed meanwhile, and was left as it is.")
        return _result(visit, planned, [])


def _plan_pull(visit: Visit, options: Options, db: Transaction) -> _Planned:
    folder, checkout, top = visit.folder, visit.checkout, visit.now.path
    differences = Differences(db, checkout, visit.now, options.generated)
    contents = PullContents(db, folder, checkout)
    with Incoming(folder, differences, options.keep, visit.store.branch, options.dry_run) as git:
        git.plan(options.commits)
        admitted = Admitted(folder, differences, contents, git, options)
        steps = with_whole_units(admitted.steps, differences.bases)
        plan, tree = _merge(visit, steps, differences, contents, options.keep)
        conflicts = unmerged(plan.conflicts, git.conflicts)
        for path in _newly_tracked_credentials(visit, git, differences.now, plan, options.keep):
            conflicts = [each for each in conflicts if each.path != shown(top, path)]
            conflicts.append(PullConflict(shown(top, path), _CREDENTIALS, "blocked"))
        if plan.outcomes and not options.allow_hooks:
            repositories = {git.around(), *(pair.local for pair in git.pairs.values())}
            hooks = run_by_git(
                plan.outcomes, folder, differences.now, git.files, filter(None, repositories)
            )
            conflicts += [PullConflict(shown(top, each), _HOOK, "hook") for each in hooks]
        # What a commit changes in `.git` has come as that commit.
        pulled = git.pairs if options.commits else ()
        own = {os.path.join(visit.now.absolute, each, b".git/") for each in pulled}
        left_out = [each for each in differences.left_out if each not in own] + admitted.ignored
        planned = _Planned(plan, conflicts, None, admitted.skipped, left_out, git.commits)
        visit.notes += git.notes
        if options.dry_run or conflicts:
            return _previewed(planned) if options.dry_run else planned
        git.receive()
        # If a move cannot be made after all, its repository is to keep the base that it has now.
        visit.checkout = checkout = replace(checkout, repositories=git.old_bases)
        bases = {path: differences.changed[path].base for path in admitted.steps}
        undo = _undo_record(visit, plan, differences, git.moves)
        planned.journal = Journal(
            visit.now,
            options.generated,
            _stage(visit, plan, tree),
            plan.changes(),
            bases,
            admitted.waiting,
            checkout.absent - bases.keys() | admitted.refused,
            git.new_bases,
            git.moves,
            undo if plan.outcomes or git.moves else None,
        )
    return planned


def _newly_tracked_credentials(
    visit: Visit, git: Incoming, now: Subtree, plan: Plan, keep: Keep | None
) -> Iterator[bytes]:
    """The user's own, which a commit would have git track. The next push would then send them."""
    for move in git.moves if visit.checkout.gitignore else ():
        for name in (name for name, (old, new) in move.index.items() if new and not old):
            path = os.path.join(move.path, name)
            status = visit.folder.status(path)
            if not status or (keep == "workspace" and path in plan.outcomes):
                continue
            mine, theirs = visit.folder.node(path, status), now.node(path)
            if mine.kind is Kind.FILE and not (theirs and plan.contents.same(mine, theirs)):
                directory, name = os.path.split(visit.folder.whole(path))
                if is_credential(Ignore.of((), True).at(git.files, directory), name):
                    yield path


def _plan_undo(visit: Visit, options: Options, db: Transaction) -> _Planned:
    checkout, pulled = visit.checkout, visit.checkout.pulls[-1]
    differences = Differences(db, checkout, visit.now, generated=False)
    steps = {path: Step(after.node, before.node) for path, (before, after) in pulled.files.items()}
    contents = PullContents(db, visit.folder, checkout)
    plan, tree = _merge(visit, steps, differences, contents, options.keep)
    with Repositories(visit.folder, differences.bases, differences.now, None) as git:
        is_as_left = all(
            (local := git.local(each.path)) and local.head() == (each.branch, each.new)
            for each in pulled.moves
        )
    moves = [
        Move(m.path, m.branch, m.new, m.old, {path: (b, a) for path, (a, b) in m.index.items()})
        for m in (pulled.moves if is_as_left else ())
    ]
    if not is_as_left:
        visit.notes.append("Your branch has moved since the pull, so it keeps the pulled commits.")
    planned = _Planned(plan, plan.conflicts)
    if options.dry_run:
        return _previewed(planned)
    if not plan.conflicts:
        # After a push, the old bases no longer hold, and what this does is a local edit.
        can_go_back = is_as_left and pulled.last_sent == checkout.last_sent
        planned.journal = Journal(
            visit.now,
            False,
            _stage(visit, plan, tree),
            plan.changes(),
            {},
            {},
            moves=moves,
            undo=_undo_record(visit, plan, differences, moves) if options.keep else None,
            takes_back=pulled.before if can_go_back else checkout.bases_only(),
        )
    return planned


def _previewed(planned: _Planned) -> _Planned:
    planned.changes, planned.patch = planned.plan.changes(), planned.plan.patch()
    return planned


def _merge(
    visit: Visit,
    steps: dict[bytes, Step],
    differences: Differences,
    contents: PullContents,
    keep: Keep | None,
) -> tuple[Plan, LocalTree]:
    tree = LocalTree(visit.folder, differences, (p for p, step in steps.items() if not step.after))
    plan = Plan(steps, tree, "local", differences.now, contents, keep)
    for path in open_databases(visit.folder, plan.outcomes):
        plan.conflicts.append(PullConflict(shown(visit.now.path, path), _OPEN, "blocked"))
    return plan, tree


def _stage(visit: Visit, plan: Plan, tree: LocalTree) -> list[Write]:
    folder = visit.folder
    folder.open(create=True)
    folder.lock()
    remove_staging(folder)  # Of a pull that was interrupted before it changed anything.
    try:
        return stage(folder, plan, tree, visit.abandoned) if plan.outcomes else []
    except BaseException:
        remove_staging(folder)
        raise


def _undo_record(visit: Visit, plan: Plan, differences: Differences, moves: list[Move]) -> Pulled:
    """Each version that the pull replaces or writes. Local ones are yet to be copied."""
    stored = {node.content for _, node in differences.changed.values() if node}

    def kept(node: Node | None) -> Base:
        if node is None or node.size == UNREADABLE:
            return Base()
        node = replace(node, mtime_ns=0, id=node.id if node.id < 1 << 60 else NO_ID)
        if (path := local_path(node)) is None:
            if node.kind is Kind.FILE:
                plan.contents.supply(node)
            return Base(node, visit.now.revision if node.content in stored else OWN_COPY)
        base = differences.bases.of(path)
        if base.node and plan.contents.same(node, base.node):
            return Base(replace(node, content=base.node.content), base.revision)
        return Base(node, OWN_COPY)

    files = {path: (kept(before), kept(after)) for path, (before, after) in plan.outcomes.items()}
    return Pulled(
        time.time_ns(), files, moves, visit.checkout.bases_only(), visit.checkout.last_sent
    )


async def _carry_out(visit: Visit, planned: _Planned) -> str | None:
    """The journal is stored before the folder changes, with all that the folder is to lose."""
    if not (journal := planned.journal):
        return None
    visit.checkout = replace(visit.checkout, inode=inode_of(visit.folder.path))
    if journal.writes or journal.moves:
        async with StagedChunks(visit.store) as staging:
            if journal.undo:
                journal = replace(journal, undo=await _with_copies(visit, journal.undo, staging))
            supplied: dict[bytes, Chunk] = planned.plan.contents.added | staging.held
            await visit.save(replace(visit.checkout, unfinished=journal), supplied)
    return await visit.finish(journal)


async def _with_copies(visit: Visit, pulled: Pulled, staging: StagedChunks) -> Pulled:
    nodes = (each.node for pair in pulled.files.values() for each in pair if each.node)
    paths = filter(None, map(local_path, nodes))
    copies = await visit.store_files(staging, {p: partial(visit.folder.pieces, p) for p in paths})

    def copied(base: Base) -> Base:
        path = base.node and local_path(base.node)
        return (
            Base(with_content(base.node, *copies[path]), OWN_COPY) if base.node and path else base
        )

    return replace(pulled, files={k: (copied(a), copied(b)) for k, (a, b) in pulled.files.items()})


def _result(visit: Visit, planned: _Planned, commits: list[PulledCommit]) -> Pull:
    return Pull(
        (*visit.changes, *planned.changes),
        tuple(planned.conflicts),
        (*visit.skipped, *planned.skipped),
        os.fsdecode(visit.folder.path),
        planned.patch,
        tuple(commits),
        tuple(dict.fromkeys(visit.notes)),
        shown(visit.now.path, b""),
    )
