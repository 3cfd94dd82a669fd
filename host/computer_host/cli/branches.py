"""`computer branch` and `merge`."""

import shlex
from collections.abc import Iterator
from dataclasses import asdict

import click

from .. import Branch, Conflict, Workspace
from .._history import actions
from .._history.review import Review
from .common import json_option, print_json, printable, program, with_workspace
from .rendering import colour_option, outline, wants_colour


@click.command("branch")
@click.argument("name", required=False)
@click.option("--at", metavar="REV", help="Start from this revision, snapshot or branch.")
@click.option("-d", "--delete", is_flag=True, help="Delete it, with all its history.")
@json_option
def branch_command(name: str | None, at: str | None, delete: bool, as_json: bool) -> None:
    """Create the branch NAME, which copies nothing, or with no name list the branches.

    \b
    computer branch try-a
    computer -b try-a exec -- make
    computer merge try-a
    """
    if (name is None and (at or delete)) or (at and delete):
        raise click.UsageError("give a NAME, with --at or --delete but not both")

    async def work(ws: Workspace) -> tuple[list[Branch], str]:
        if name is not None:
            await (ws.delete_branch(name) if delete else ws.branch(name, at))
        return [each for each in await ws.branches() if name in (None, each.name)], ws.branch_name

    found, current = with_workspace(work)
    if as_json:
        print_json(found)
    elif delete:
        click.echo(printable(f"Deleted {name}"))
    elif name is not None:
        start = f"{name} starts from revision {found[0].base} of {found[0].parent}."
        click.echo(printable(f"{start} To work on it: computer -b {shlex.quote(name)} ..."))
    else:
        width = max(len(each.name) for each in found)
        for each in found:
            line = f"{'*' if each.name == current else ' '} {each.name:{width}}"
            origin = f", from {each.parent} at {each.base}" if each.parent else ""
            click.echo(printable(f"{line}  revision {each.revision}{origin}"))


@click.command("merge")
@click.argument("name")
@click.option("-n", "--dry-run", is_flag=True, help="List what would change, and change nothing.")
@colour_option
@json_option
def merge_command(name: str, dry_run: bool, color: bool | None, as_json: bool) -> None:
    """Bring the changes of the branch NAME into this one, as one step.

    Where both changed one thing, this branch keeps its version, the other is kept as a conflict,
    and the exit code is 1.
    """

    async def merge(ws: Workspace) -> tuple[bool, list[str]]:
        if dry_run:
            plan, revision = await actions.merging(ws, name).preview(), None
            changes, conflicts = plan.changes, plan.conflicts
        else:
            done = await ws.merge(name)
            changes = await Review(ws).compare(done.revision_before, done.revision)
            conflicts = list(done.conflicts)
            revision = done.revision if done.revision != done.revision_before else None
        names = printable(name), printable(ws.branch_name)
        return bool(conflicts), list(_merge_lines(outline(changes), conflicts, revision, *names))

    if as_json:
        done = with_workspace(lambda ws: ws.merge(name, dry_run=dry_run))
        print_json(asdict(done))
        has_conflicts = bool(done.conflicts)
    else:
        has_conflicts, lines = with_workspace(merge)
        click.echo("\n".join(lines), color=wants_colour(color))
    if has_conflicts:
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
            yield f"{each.id if revision else '':7}  {printable(each.path)}"
    if conflicts and revision:
        yield f"To see it: {program()} conflicts show ID --diff"
        yield f"To choose one: {program()} conflicts resolve ID --keep current|other"
    if revision:
        yield f"To take this back: {program()} undo {revision}"
