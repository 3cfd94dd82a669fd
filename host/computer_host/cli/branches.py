"""`computer branch` and `merge`."""

import shlex
from collections.abc import Iterator

import click

from .. import Branch, Conflict, Workspace
from .._history import actions
from .._history.merge import Unlisted
from .._history.review import Review
from .common import answer, json_option, print_json, printable, program, with_workspace
from .progress import changes_bar
from .rendering import colour_option, conflict_name, outline, outline_between


@click.command("branch")
@click.argument("names", metavar="[NAME]...", nargs=-1)
@click.option("--at", metavar="REV", help="Start from this revision, snapshot or branch.")
@click.option("-d", "--delete", is_flag=True, help="Delete each. It can be restored for a time.")
@click.option("--purge", is_flag=True, help="Delete each for good, and free its space now.")
@click.option("--restore", metavar="DELETED", help="Bring a deleted branch back, as NAME if given.")
@click.option("--deleted", is_flag=True, help="List the branches that can be restored.")
@json_option
def branch_command(
    names: tuple[str, ...],
    at: str | None,
    delete: bool,
    purge: bool,
    restore: str | None,
    deleted: bool,
    as_json: bool,
) -> None:
    """Create the branch NAME, which copies nothing, or with no name list the branches.

    \b
    computer branch try-a
    computer -b try-a exec -- make
    computer merge try-a
    computer branch -d try-a
    """
    if sum((at is not None, delete or purge, restore is not None, deleted)) > 1:
        raise click.UsageError("give only one of --at, --delete, --restore and --deleted")
    if not names and (at is not None or delete or purge):
        raise click.UsageError("give the branch's NAME")
    if deleted and names:
        raise click.UsageError("--deleted takes no NAME")
    if len(names) > 1 and not (delete or purge):
        raise click.UsageError("give one NAME: only --delete takes several")

    async def work(ws: Workspace) -> tuple[list[Branch], list[str]]:
        if delete or purge:
            return await _delete(ws, names, purge)
        if restore is not None:
            branch = await ws.restore_branch(restore, new_name=names[0] if names else None)
            return [branch], [f"Restored {branch.name}, at revision {branch.revision}"]
        if names:
            await ws.branch(names[0], at)
            (new,) = (each for each in await ws.branches() if each.name == names[0])
            start = f"{new.name} starts from revision {new.base} of {new.parent}."
            return [new], [f"{start} To work on it: computer -b {shlex.quote(new.name)} ..."]
        found = await (ws.deleted_branches() if deleted else ws.branches())
        return found, list(_listing(found, None if deleted else ws.branch_name))

    answer(as_json, *with_workspace(work))


async def _delete(
    ws: Workspace, names: tuple[str, ...], purge: bool
) -> tuple[list[Branch], list[str]]:
    # A branch is listed after its parent, and must be restored after it too.
    gone = [each for each in await ws.branches() if each.name in names]
    await ws.delete_branch(*names, purge=purge)
    if purge:
        return gone, [f"Deleted {name} for good" for name in dict.fromkeys(names)]
    lines = []
    kept = {each.name for each in await ws.deleted_branches()}
    for each in gone:
        has_own_work = not each.merged and each.revision > each.base
        state = f", which is not merged into {ws.branch_name}" if has_own_work else ""
        way_back = f"To bring it back: {program()} branch --restore {shlex.quote(each.name)}"
        if each.name not in kept:
            way_back = "It cannot be restored: deleted branches have outgrown max_history"
        lines.append(f"Deleted {each.name}{state}. {way_back}")
    return gone, lines


def _listing(found: list[Branch], current: str | None) -> Iterator[str]:
    width = max((len(each.name) for each in found), default=0)
    for each in found:
        line = f"{'*' if each.name == current else ' '} {each.name:{width}}"
        origin = f", from {each.parent} at {each.base}" if each.parent else ""
        yield f"{line}  revision {each.revision}{origin}{', merged' if each.merged else ''}"


@click.command("merge")
@click.argument("name")
@click.option("-n", "--dry-run", is_flag=True, help="List what would change, and change nothing.")
@click.option("--force", is_flag=True, help="Go on though running commands have the files open.")
@colour_option
@json_option
def merge_command(name: str, dry_run: bool, force: bool, as_json: bool) -> None:
    """Bring the changes of the branch NAME into this one, as one step.

    Where both changed one thing, this branch keeps its version, the other is kept as a conflict,
    and the exit code is 1.
    """

    async def merge(ws: Workspace) -> bool:
        if as_json:
            print_json(done := await ws.merge(name, dry_run=dry_run, force=force))
            return bool(done.conflicts)
        if dry_run:
            plan, revision = await actions.merging(ws, name).preview(), None
            changes, conflicts = outline(plan.changes), plan.conflicts
        else:
            with changes_bar() as bar:
                async with ws._merging(name, force, bar) as made:
                    done = made.merge if isinstance(made, Unlisted) else made
                    changes = await outline_between(Review(ws), done.revision_before, done.revision)
            conflicts = list(done.conflicts)
            revision = done.revision if done.revision != done.revision_before else None
        names = printable(name), printable(ws.branch_name)
        click.echo("\n".join(_merge_lines(changes, conflicts, revision, *names)))
        return bool(conflicts)

    if with_workspace(merge):
        raise click.exceptions.Exit(1)


def _merge_lines(
    changes: list[str], conflicts: list[Conflict], revision: int | None, name: str, into: str
) -> Iterator[str]:
    """`revision` is the one that the merge made, if it made one."""
    if not (changes or conflicts or revision):
        yield f"{into} already has all of {name}'s changes"
        return
    yield f"Merged {name} into {into}" if revision else f"Would merge {name} into {into}"
    yield from changes
    if conflicts:
        yield "These are in conflict, and the other version of each is kept:"
        for each in conflicts:
            yield f"{each.id if revision else '':7}  {conflict_name(each)}"
    if conflicts and revision:
        yield f"To see it: {program()} conflicts show ID --diff"
        yield f"To choose one: {program()} conflicts resolve ID --keep current|other"
    if revision:
        yield f"To take this back: {program()} undo {revision}"
