"""Keeps the workspace's commits reachable when an upload copies a `.git` over theirs."""

import contextlib
import os
from functools import partial

from .._files import operations
from .._files.ingest import StagedChunks, ingest
from .._files.paths import PathArg
from .._git.objects import GitError
from .._git.refs import BRANCHES
from .._store.publish import Cause
from .._store.store import Store
from .._store.view import Transaction, read_head
from .._transfer.common import worker
from .differences import Bases, Differences, Subtree
from .folder import Folder
from .folders import Folders, new_checkout, point_of
from .repositories import Repositories


async def keep_commits(store: Store, path: PathArg, local: PathArg, cause: Cause) -> list[str]:
    """Give a branch of its own to each commit that the copy would cut off. Returns notes."""
    real = os.path.realpath(os.fsencode(local))
    async with worker() as start:
        at_risk = await start(store.database.read_blocking, partial(_at_risk, store, path, real))
    notes = []
    for (top, git_dir, name), commit in at_risk.items():
        branch = b"replaced-%b-%b" % (name.replace(b"/", b"-"), commit[:7])
        file = os.fsdecode(b".%b/%b%b" % (git_dir, BRANCHES, branch))
        async with StagedChunks(store) as staging:
            content = await ingest(commit + b"\n", staging, file)
            write = partial(operations.write, path=file, content=content, mode=None, exist_ok=True)
            await store.edit(write, cause, staging.held)
        notes.append(
            f"{top} had commits on {os.fsdecode(name)} that the copy lacks. They are now on the "
            f"git branch {os.fsdecode(branch)}. A push merges commits, where a copy does not."
        )
    return notes


def _at_risk(
    store: Store, path: PathArg, real: bytes, db: Transaction
) -> dict[tuple[str, bytes, bytes], bytes]:
    now, folders = point_of(db, read_head(db).revision, path), Folders(db, store.path)
    known = folders.same_folder([each for each in folders.of(now) if each in folders.own], real)
    checkout = known or new_checkout(real)
    changed = Differences(db, known, now, generated=False).changed if known else ()
    found: dict[tuple[str, bytes, bytes], bytes] = {}
    with (
        contextlib.closing(Folder(real)) as folder,
        Repositories(folder, Bases(db, checkout), Subtree(db, now), None) as git,
    ):
        folder.open()
        for each in git.candidates(changed):
            if not ((stored := git.stored(each)) and (local := git.local(each))):
                continue
            with contextlib.suppress(GitError):  # Then there is no telling.
                ours = local.refs(BRANCHES)
                tips = {
                    name.removeprefix(BRANCHES): commit
                    for name, commit in stored.refs.items()
                    if name.startswith(BRANCHES)
                    # The copy replaces the file of packed refs too.
                    if name in ours or not stored.node(stored.common_dir + b"/" + name)
                }
                if stored.head.commit and not stored.head.branch:
                    tips[b"HEAD"] = stored.head.commit
                lacking = set(local.absent(list(tips.values())))
                place = git.shown(each), stored.common_dir
                found |= {(*place, name): to for name, to in tips.items() if to in lacking}
    return found
