"""`computer pull`."""

import os
import shlex
from collections.abc import Iterator
from typing import Any

import click

from .. import Workspace
from .._common.left_out import name_some
from ..fs import Pull
from .common import counted, json_option, print_json, printable, program, warn, with_workspace
from .rendering import colour_option, first_change_lines, patch_lines, relative_to, wants_colour


@click.command("pull")
@click.argument("path")
@click.argument("local", required=False)
@click.option("-n", "--dry-run", is_flag=True, help="Show the diff, and change nothing.")
@click.option(
    "--keep",
    type=click.Choice(["local", "workspace"]),
    help="The side that wins where edits overlap. Everything else is still merged.",
)
@click.option("--generated", is_flag=True, help="Also pull generated files, except .git.")
@click.option(
    "--allow-outside-links", is_flag=True, help="Also pull symlinks that point outside LOCAL."
)
@click.option(
    "--forget", is_flag=True, help="Pull nothing; forget PATH's folders, to free their history."
)
@colour_option
@json_option
def pull_command(
    path: str, local: str | None, forget: bool, color: bool | None, as_json: bool, **options: Any
) -> None:
    """Bring what has changed in the directory PATH into a local folder.

    LOCAL is by default the folder that PATH was put from. Your own edits there are kept, and merged
    by line. If some overlap, nothing changes, and the exit code is 1. The local .git is never
    written to.

    \b
    computer put ./project --gitignore
    computer pull project --dry-run
    computer pull project
    """
    if forget:
        if local or as_json or any(options.values()):
            raise click.UsageError("--forget takes only PATH")
        with_workspace(lambda ws: ws.fs.forget(path))
        click.echo(f"Forgot the folders of {printable(path)}")
        return
    left_out: list[str] = []

    async def pull(ws: Workspace) -> tuple[Pull, str]:
        done = await ws.fs.pull(path, local, on_generated=left_out.append, **options)
        return done, (await ws.fs.stat(path)).path

    done, top = with_workspace(pull)
    if as_json:
        fields = {
            name: getattr(done, name) for name in ("changes", "conflicts", "skipped", "local")
        }
        print_json(fields | {"patch": os.fsdecode(done.patch)})
    else:
        lines = first_change_lines([relative_to(top, each) for each in done.changes])
        lines += ["", *patch_lines(done.patch)] if done.patch else []
        if lines:
            click.echo("\n".join(lines), color=wants_colour(color))
        for each in done.skipped:
            warn(f"skipped {each.path}: {each.reason}")
        if left_out:
            count = counted(len(left_out), "generated change")
            click.echo(f"Left out {count}: {printable(name_some(left_out))}", err=True)
        again = printable(shlex.join(["pull", path, *([local] if local else [])]))
        for line in _summary(done, top, again, options["dry_run"], options["keep"]):
            click.echo(line, err=True)
    if done.conflicts:
        raise click.exceptions.Exit(1)


def _summary(done: Pull, top: str, again: str, dry_run: bool, keep: str | None) -> Iterator[str]:
    local, count = printable(done.local), counted(len(done.changes), "change")
    if not done.conflicts:
        verb = "Would pull" if dry_run else "Pulled"
        yield f"{verb} {count} into {local}" if done.changes else f"{local} is up to date"
        return
    outcome = "Nothing would change" if dry_run else "Nothing was changed"
    yield f"{'Stopped' if done.changes and not dry_run else outcome}, as edits overlap in {local}:"
    for each in done.conflicts:
        yield printable(f"    {os.path.relpath(each.path, top)}: {each.reason}")
    if keep:
        yield "Move those aside and pull again, or keep them with --keep local."
        return
    yield "Choose a side for what overlaps. All other changes are merged either way:"
    yield f"    {program()} {again} --keep workspace --dry-run   shows what you would lose"
    yield f"    {program()} {again} --keep workspace"
    yield f"    {program()} {again} --keep local"
