"""`computer branch` and `merge`."""

import shlex
from collections.abc import Iterator
from dataclasses import asdict

import click

from .. import Branch, Merge, Workspace
from .common import json_option, print_json, printable, program, with_workspace
from .rendering import colour_option, first_change_lines, wants_colour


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

    async def merge(ws: Workspace) -> tuple[Merge, str]:
        return await ws.merge(name, dry_run=dry_run), ws.branch_name

    done, into = with_workspace(merge)
    if as_json:
        print_json(asdict(done))
    else:
        lines = _merge_lines(done, printable(name), printable(into), dry_run)
        click.echo("\n".join(lines), color=wants_colour(color))
    if done.conflicts:
        raise click.exceptions.Exit(1)


def _merge_lines(done: Merge, name: str, into: str, dry_run: bool) -> Iterator[str]:
    if not (done.changes or done.conflicts or done.revision != done.revision_before):
        yield f"{into} already has all of {name}'s changes"
        return
    yield f"Would merge {name} into {into}" if dry_run else f"Merged {name} into {into}"
    yield from (f"    {line}" for line in first_change_lines(list(done.changes)))
    if done.conflicts:
        yield "These are in conflict, and the other version of each is kept:"
        yield from (f"{each.id or '':7}  {printable(each.path)}" for each in done.conflicts)
    if done.conflicts and not dry_run:
        yield f"To see it: {program()} conflicts show ID --diff"
        yield f"To choose one: {program()} conflicts resolve ID --keep current|other"
    if not dry_run:
        yield f"To take this back: {program()} undo {done.revision}"
