"""`computer conflicts`: list, show and resolve the versions that lost a merge."""

from typing import Literal

import click

from .. import Conflict, Workspace
from .._history import unified
from .common import (
    WORKSPACE_PATH,
    answer,
    json_option,
    print_json,
    printable,
    with_workspace,
)
from .rendering import colour_option, patch_lines

_WHAT_HAPPENED = {
    "content": "both sides changed it; the {size}-byte version that lost is kept",
    "name": "both sides took the name; the {size}-byte version that lost is kept",
    "directory": "a directory lost the name, and stands at {other}",
    "move": "its move to {other} could not be made",
    "removal": "an undo or merge would have removed it, but it has changed since",
    "database": "both sides changed this database; all of the version that lost is kept",
    "repository": "both sides used this repository; the refs and index that lost are kept",
    "generated": "both sides changed many files in this generated folder; those that lost are kept",
}


@click.group("conflicts", invoke_without_command=True)
@json_option
@click.pass_context
def conflicts_command(context: click.Context, as_json: bool) -> None:
    """List, show and resolve the versions that lost to a concurrent change."""
    if context.invoked_subcommand is None:
        context.invoke(list_conflicts, as_json=as_json)


@conflicts_command.command("list")
@json_option
def list_conflicts(as_json: bool) -> None:
    """List the unresolved conflicts, oldest first. This is the default."""

    def line(each: Conflict) -> str:
        what = _WHAT_HAPPENED[each.kind].format(size=each.size, other=each.other_path)
        return f"{each.id:4}  {each.path}: {what}"

    found = with_workspace(Workspace.conflicts)
    answer(as_json, found, map(line, found))


@conflicts_command.command("show")
@click.argument("number", metavar="ID", type=int)
@click.option("--diff", "as_diff", is_flag=True, help="Show how it differs from the current file.")
@click.option("--base", is_flag=True, help="Take the version that both sides started from.")
@colour_option
def show_conflict(number: int, as_diff: bool, base: bool) -> None:
    """Print the version that lost."""
    side: Literal["other", "base"] = "base" if base else "other"

    async def read(ws: Workspace) -> bytes:
        lost = await ws.read_conflict(number, side=side)
        if not as_diff:
            return lost
        (conflict,) = await _chosen(ws, (number,))
        current = await ws.fs.read_bytes(conflict.path)
        return unified.readable(current, lost, (b"current", side.encode()))

    data = with_workspace(read)
    if as_diff:
        click.echo("\n".join(patch_lines(data)))
    else:
        click.echo(data, nl=False)


@conflicts_command.command("resolve")
@click.argument("numbers", metavar="ID...", type=int, nargs=-1)
@click.option("--all", "every", is_flag=True, help="Resolve every conflict.")
@click.option(
    "--keep",
    type=click.Choice(["current", "other"]),
    required=True,
    help="Leave the tree as it is and discard what lost, or put back what lost.",
)
@click.option(
    "--to",
    metavar="PATH",
    type=WORKSPACE_PATH,
    help="With --keep other: put it here, and so keep both.",
)
@click.option("--force", is_flag=True, help="Go on though running commands have the files open.")
@json_option
def resolve_conflicts(
    numbers: tuple[int, ...],
    every: bool,
    keep: Literal["current", "other"],
    to: str | None,
    force: bool,
    as_json: bool,
) -> None:
    """Settle conflicts, oldest first."""
    if every == bool(numbers):
        raise click.UsageError("give the conflicts' IDs, or --all")
    if to is not None and (keep != "other" or len(numbers) != 1):
        raise click.UsageError("--to takes one conflict's ID, and --keep other")

    async def resolve(ws: Workspace) -> list[Conflict]:
        chosen = await _chosen(ws, numbers)
        for each in chosen:
            await ws.resolve(each, keep, to=to, force=force)
            if not as_json:
                where = f" as {to}" if to else ""
                click.echo(printable(f"Kept the {keep} version of {each.path}{where}"))
        return chosen

    resolved = with_workspace(resolve)
    if as_json:
        print_json(resolved)


async def _chosen(ws: Workspace, numbers: tuple[int, ...]) -> list[Conflict]:
    """The conflicts with these ids, or all of them if none is given."""
    found = await ws.conflicts()
    if unknown := set(numbers) - {each.id for each in found}:
        raise click.ClickException(f"there is no conflict {min(unknown)}")
    return [each for each in found if each.id in numbers or not numbers]
