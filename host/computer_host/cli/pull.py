"""`computer pull` and `push`."""

import os
import shlex
from collections.abc import Callable, Iterator
from typing import Any

import click

from .. import Workspace
from .._common.left_out import name_some
from ..fs import Pull
from .common import (
    WORKSPACE_PATH,
    counted,
    json_option,
    print_json,
    printable,
    program,
    warn,
    with_workspace,
)
from .progress import progress_bar
from .rendering import colour_option, first_change_lines, patch_lines, relative_to

_MOST_COMMITS = 20
_MOST_SKIPPED = 20
_FIELDS = "changes", "commits", "conflicts", "skipped", "notes", "local", "path", "revision"


def _shared_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        json_option,
        colour_option,
        click.option(
            "--commits/--no-commits", default=True, help="Without them, only files are merged."
        ),
        click.option(
            "--keep",
            type=click.Choice(["local", "workspace"]),
            help="The side that wins where edits overlap. Everything else is still merged.",
        ),
        click.option("-n", "--dry-run", is_flag=True, help="Show the diff, and change nothing."),
    ):
        command = option(command)
    return command


@click.command("pull")
@click.argument("path", required=False, type=WORKSPACE_PATH)
@click.argument("local", required=False)
@_shared_options
@click.option("--allow-hooks", is_flag=True, help="Also change files that git runs by itself.")
@click.option("--generated", is_flag=True, help="Also pull generated and ignored files.")
@click.option(
    "--allow-outside-links", is_flag=True, help="Also pull symlinks that point outside LOCAL."
)
@click.option("--undo", is_flag=True, help="Take the last pull back out of the folder.")
@click.option(
    "--forget", is_flag=True, help="Pull nothing; forget PATH's folders, to free their history."
)
def pull_command(
    path: str | None,
    local: str | None,
    undo: bool,
    forget: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Bring the workspace's commits and changes into your folder.

    Commits come as commits, and uncommitted work stays uncommitted. Your own work of both kinds is
    kept, and merged by line. If some overlaps, nothing changes, and the exit code is 1. With only
    one folder put in, neither the directory PATH nor the folder LOCAL needs naming.

    \b
    computer pull --dry-run
    computer pull
    """
    given = {name for name, value in options.items() if bool(value) != (name == "commits")}
    if forget:
        if local or as_json or undo or given or path is None:
            raise click.UsageError("--forget takes PATH, and nothing else")
        with_workspace(lambda ws: ws.fs.forget(path))
        click.echo(f"Forgot the folders of {printable(path)}")
        return
    if undo and not given <= {"dry_run", "keep"}:
        raise click.UsageError("--undo takes only --dry-run and --keep")
    left_out: list[str] = []

    async def work(ws: Workspace) -> Pull:
        await ws.sync()
        if undo:
            return await ws.fs.undo_pull(
                path, local, dry_run=options["dry_run"], keep=options["keep"]
            )
        return await ws.fs.pull(path, local, on_generated=left_out.append, **options)

    done = with_workspace(work)
    words = ["pull", *([done.path] if path else []), *([local] if local else [])]
    words += ["--undo"] if undo else []
    report(done, words, options, as_json=as_json, left_out=left_out)


@click.command("push")
@click.argument("local", required=False)
@click.argument("path", required=False, type=WORKSPACE_PATH)
@_shared_options
def push_command(local: str | None, path: str | None, as_json: bool, **options: Any) -> None:
    """Send your folder's commits and changes to the workspace.

    It is `pull`, the other way: the workspace's own work is kept, and if some overlaps, nothing
    changes. With only one folder put in, neither LOCAL nor the directory PATH needs naming.
    """

    async def work(ws: Workspace) -> Pull:
        await ws.sync()
        with progress_bar(as_json) as progress:
            return await ws.fs.push(local, path, progress=progress, **options)

    done = with_workspace(work)
    words = ["push", *([local] if local else []), *([done.path] if path else [])]
    report(done, words, options, as_json=as_json)


def report(
    done: Pull,
    words: list[str],
    options: dict[str, Any],
    *,
    as_json: bool = False,
    left_out: list[str] | None = None,
    quiet: bool = False,
) -> None:
    """`words` are the subcommand and its arguments. Exits with 1 if there are conflicts."""
    if as_json:
        fields = {name: getattr(done, name) for name in _FIELDS}
        print_json(fields | {"patch": os.fsdecode(done.patch)})
    else:
        lines = list(_commit_lines(done))
        lines += first_change_lines([relative_to(done.path, each) for each in done.changes])
        lines += ["", *patch_lines(done.patch)] if done.patch else []
        if lines and not quiet:
            click.echo("\n".join(lines))
        for each in done.skipped[:_MOST_SKIPPED]:
            warn(f"skipped {each.path}: {each.reason}")
        if len(done.skipped) > _MOST_SKIPPED:
            warn(f"skipped {len(done.skipped) - _MOST_SKIPPED:,} more; --json lists them")
        for note in done.notes:
            warn(note)
        if left_out and not done.conflicts:
            count = counted(len(left_out), "generated change")
            click.echo(f"Left out {count}: {printable(name_some(left_out))}", err=True)
        again = f"{program()} {printable(shlex.join(words))}"
        if done.conflicts:
            click.echo("\n".join(_refusal(done, words[0], again, options)), err=True)
        elif not quiet:
            click.echo("\n".join(_summary(done, words, again, options)), err=True)
    if done.conflicts:
        raise click.exceptions.Exit(1)


def _commit_lines(done: Pull) -> Iterator[str]:
    if len(done.commits) > _MOST_COMMITS:
        yield f"commit   {len(done.commits) - _MOST_COMMITS:,} earlier ones, and"
    for each in done.commits[-_MOST_COMMITS:]:
        inside = "" if each.repository == done.path else f" (in {_relative(done, each.repository)})"
        yield printable(f"commit   {each.id[:7]} {each.subject[:100]}{inside}")


def _summary(done: Pull, words: list[str], again: str, options: dict[str, Any]) -> Iterator[str]:
    is_pull, is_undo, is_trial = words[0] == "pull", "--undo" in words, options.get("dry_run")
    place = printable(done.local if is_pull else done.path)
    counts = [(len(done.commits), "commit"), (len(done.changes), "change")]
    what = " and ".join(counted(number, noun) for number, noun in counts if number)
    if is_undo:
        yield f"{'Would undo' if is_trial else 'Undid'} the last pull into {place}"
    elif not (what or done.revision):
        yield f"{place} is up to date"
    elif is_trial:
        yield f"Would {words[0]} {what} into {place}"
    else:
        yield f"{'Pulled' if is_pull else 'Pushed'} {what or 'the state of git'} into {place}"
        back = f"{again} --undo" if is_pull else f"{program()} undo {done.revision}"
        yield f"To take this back: {back}"


def _refusal(done: Pull, verb: str, again: str, options: dict[str, Any]) -> Iterator[str]:
    is_trial, kinds = options.get("dry_run"), {each.kind for each in done.conflicts}
    outcome = "Nothing would change" if is_trial else "Nothing was changed"
    outcome = "Stopped" if done.changes and not is_trial else outcome
    place = printable(done.local if verb == "pull" else done.path)
    yield (
        f"{outcome}, as edits overlap in {place}:"
        if kinds == {"overlap"}
        else f"{outcome} in {place}:"
    )
    for each in done.conflicts:
        name = _relative(done, each.path)
        yield printable(f"    {each.reason}" if name == "." else f"    {name}: {each.reason}")
    if "hook" in kinds:
        yield f"Read those with `{again} --dry-run`. If you trust them, add --allow-hooks."
    mine, other = ("local", "workspace") if verb == "pull" else ("workspace", "local")
    if "overlap" in kinds and options.get("keep"):
        yield f"Move those aside and {verb} again, or keep them with --keep {mine}."
    elif "overlap" in kinds:
        yield "Choose a side for what overlaps. All other changes are merged either way:"
        yield f"    {again} --keep {other} --dry-run   shows what would be replaced"
        yield f"    {again} --keep {other}"
        yield f"    {again} --keep {mine}"


def _relative(done: Pull, path: str) -> str:
    return os.path.relpath(path, done.path)
