"""`computer log`, `diff`, `undo`, `snapshot`, `restore`, `fork` and `gc`."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial

import click

from .. import Change, RevisionError, Snapshot, Step, SystemChanges, Undo, Workspace
from .._common.left_out import name_some
from .._common.requests import request_lines
from .._history.actions import next_to_undo
from .._history.review import Review
from .._store.revisions import PROMPT
from .common import (
    WORKSPACE_PATH,
    answer,
    counted,
    failure,
    human_size,
    json_option,
    parse_duration,
    print_json,
    printable,
    program,
    with_workspace,
)
from .progress import changes_bar
from .rendering import (
    change_line,
    colour_option,
    conflict_name,
    generated_line,
    local_time,
    outline_between,
    patch_lines,
    relative_to,
)

_WIDEST_SUMMARY = 100

_path_option = click.option(
    "--path", metavar="PATH", type=WORKSPACE_PATH, help="Only changes to this file or directory."
)
_generated_option = click.option(
    "--generated/--no-generated",
    default=True,
    help="Whether to show .git, virtualenvs, caches and what git ignores. By default, yes.",
)


@click.command("log")
@click.argument("path", required=False, type=WORKSPACE_PATH)
@click.option(
    "-n", "--limit", type=click.IntRange(0), default=50, help="At most so many; 0 for all."
)
@click.option("--before", type=click.IntRange(0), help="Only steps before this revision.")
@click.option("--changes", "with_changes", is_flag=True, help="List what each step changed.")
@_generated_option
@colour_option
@json_option
def log_command(
    path: str | None,
    limit: int,
    before: int | None,
    with_changes: bool,
    generated: bool,
    as_json: bool,
) -> None:
    """Show the steps that changed the workspace, or PATH across its renames, newest first.

    Each starts with its revisions, BEFORE..AFTER. `computer undo AFTER` undoes it.
    """
    changes: dict[Step, list[Change]] = {}
    left_out: dict[Step, list[str]] = {}
    systems: dict[Step, SystemChanges | None] = {}

    async def read(ws: Workspace) -> tuple[list[Step], list[Snapshot]]:
        steps = await ws.log(limit=limit + 1 if limit else None, before=before, path=path)
        for step in steps[: limit or None] if with_changes else ():
            if step.revision_before is not None:
                with contextlib.suppress(RevisionError):  # Part of it was collected.
                    note = left_out.setdefault(step, []).append
                    changes[step] = await ws.diff(step, generated=generated, on_generated=note)
                    systems[step] = await ws.system_changes(step)
        return steps, await ws.snapshots()

    found, snapshots = with_workspace(read)
    steps = found[: limit or None]
    if as_json:
        print_json(
            [
                asdict(s)
                | ({"changes": changes.get(s), "system": systems.get(s)} if with_changes else {})
                for s in steps
            ]
        )
    else:
        width = max((len(_span(step)) for step in steps), default=0)
        prompts = [each for each in snapshots if PROMPT.match(each.name)]
        snapshots = [each for each in snapshots if each not in prompts]
        prompts = [it for it in prompts if not path and (before is None or it.revision < before)]
        for step in steps:
            while prompts and prompts[-1].revision >= step.revision:
                click.echo(_prompt_line(prompts.pop(), width))
            names = [each.name for each in snapshots if each.revision == step.revision]
            lines = [_step_line(step, width, names), *map(change_line, changes.get(step, []))]
            if roots := left_out.get(step):
                lines.append(generated_line(len(roots), name_some(roots)))
            if system := systems.get(step):
                lines.append(printable(str(system)))
            lines += request_lines(step.requests)
            click.echo("\n    ".join(lines))
        if path and not steps:
            click.echo(f"No step that is kept changed {printable(path)}", err=True)
    if len(found) > len(steps):
        click.echo(f"For older steps, add --before {steps[-1].revision}", err=True)


def _span(step: Step) -> str:
    start = "" if step.revision_before is None else f"{step.revision_before}.."
    return f"{start}{step.revision}"


def _prompt_line(prompt: Snapshot, width: int) -> str:
    name, _, text = prompt.name.partition(": ")
    revision = click.style(str(prompt.revision).rjust(width), fg="yellow")
    said = click.style(f"> {text}", bold=True), click.style(f"[{name}]", fg="cyan")
    return "  ".join([revision, local_time(prompt.time), *said])


def _step_line(step: Step, width: int, snapshots: list[str]) -> str:
    summary = printable(" ".join(step.summary.split()))
    if len(summary) > _WIDEST_SUMMARY:
        summary = summary[: _WIDEST_SUMMARY - 3] + "..."
    parts = [click.style(_span(step).rjust(width), fg="yellow"), local_time(step.time)]
    in_background = step.kind == "background" and step.id is not None
    parts.append(f"$ {summary}" if step.kind == "command" or in_background else summary)
    if in_background:
        parts.append("(background)")
    if step.shared_with:
        parts.append("(shared)")
    if step.exit_code is not None:
        parts.append(click.style(f"(exit {step.exit_code})", fg="red" if step.exit_code else None))
    parts += [click.style(f"[{name}]", fg="cyan") for name in snapshots]
    return "  ".join(parts)


@click.command("diff")
@click.argument("since", required=False)
@click.argument("to", required=False)
@_path_option
@click.option("--relative", is_flag=True, help="Start paths at PATH, as a checkout of it needs.")
@_generated_option
@click.option("--summary", is_flag=True, help="Only list the changes.")
@click.option("--patch", "as_patch", is_flag=True, help="Print a patch for `git apply`.")
@colour_option
@json_option
def diff_command(
    since: str | None,
    to: str | None,
    path: str | None,
    relative: bool,
    generated: bool,
    summary: bool,
    as_patch: bool,
    as_json: bool,
) -> None:
    """Show what changed from SINCE to TO, each a revision or a snapshot.

    TO is by default the newest revision. With neither, show the step that a plain `computer undo`
    would take, or failing that, the latest. The log's BEFORE..AFTER is accepted too.

    A system's changes come to one line. To see those to a file or folder there, give its --path.
    """
    if summary + as_patch + as_json > 1:
        raise click.UsageError("choose one of --summary, --patch and --json")
    if since and to is None and (span := re.fullmatch(r"(\d+)\.\.(\d+)", since)):
        since, to = span.groups()

    async def read(ws: Workspace) -> tuple[list[Change], bytes]:
        start: str | Step = await _step_to_show(ws, path) if since is None else since
        end = await ws.revision() if since is not None and to is None else to
        diff = partial(ws.diff, start, end, path=path, generated=generated)
        patch = partial(ws.patch, start, end, path=path, generated=generated, relative=relative)
        if path is None and (system := await ws.system_changes(start, end)):
            click.echo(printable(str(system)), err=as_patch or as_json)
        if as_patch:
            return [], await patch(on_generated=left_out.append)
        changes = await diff(on_generated=left_out.append)
        return changes, b"" if summary or as_json else await patch(brief=True)

    left_out: list[str] = []
    changes, patch = with_workspace(read)
    if relative:
        changes = [relative_to(path or ".", change) for change in changes]
    if as_json:
        print_json(changes)
    elif as_patch:
        click.echo(patch, nl=False)
    elif changes:
        lines = [*map(change_line, changes), *([""] if patch else []), *patch_lines(patch)]
        click.echo("\n".join(lines))
    if left_out:
        click.echo(f"Left out {generated_line(len(left_out), name_some(left_out))}", err=True)


async def _step_to_show(ws: Workspace, path: str | None) -> Step:
    step, newest = await next_to_undo(ws, path), await ws.step()
    if step and step.revision != newest.revision:
        click.echo(f"Showing {click.unstyle(_step_line(step, 0, []))}", err=True)
    return step or newest


@click.command("undo")
@click.argument("revision", metavar="[REV]", required=False)
@_path_option
@click.option("--force", is_flag=True, help="Go on though files are in use, or the step is shared.")
@colour_option
@json_option
def undo_command(revision: str | None, path: str | None, force: bool, as_json: bool) -> None:
    """Reverse the step that made REV, and keep all later work.

    By default that is the latest step that changed something. Those of background work, and of
    commands that are still running, are passed over.

    A path where later work overlaps the step is left as it is, and the exit code is then 1. The
    log's BEFORE..AFTER is accepted too.
    """
    span = re.fullmatch(r"(\d+)\.\.(\d+)", revision or "")

    async def undo(ws: Workspace) -> tuple[Undo, list[Change], list[str]]:
        step = await ws.step(span[2] if span else revision)
        if span and _span(step) != revision:
            raise failure(f"{revision} is not one step: {span[2]} is part of {_span(step)}")
        with changes_bar() as bar:
            done = await ws.undo(step if revision else None, path=path, force=force, progress=bar)
        made = done.revision_before, done.revision
        if as_json:
            return done, await ws.diff(*made), []
        return done, [], await outline_between(Review(ws), *made)

    done, changes, lines = with_workspace(undo)
    if as_json:
        print_json(asdict(done) | {"changes": changes})
    else:
        click.echo("\n".join(_undo_lines(done, path, lines)))
    if done.conflicts:
        raise click.exceptions.Exit(1)


def _undo_lines(done: Undo, path: str | None, changes: list[str]) -> Iterator[str]:
    verb = "Could not undo" if not changes else "Partly undid"
    if not done.conflicts:
        verb = "Undid" if changes else "Nothing is left to undo of"
    subject = f"{printable(path)} in " if path else ""
    yield f"{verb} {subject}{_step_line(done.step, 0, [])}"
    yield from changes
    if done.conflicts:
        yield "Later work overlaps it here, so these were left as they are:"
        yield from (f"{each.id:7}  {conflict_name(each)}" for each in done.conflicts)
        yield f"To see the version from before the step: {program()} conflicts show ID --diff"
        yield f"To choose one: {program()} conflicts resolve ID --keep current|other"
    if changes:
        yield f"To take this back: {program()} undo {done.revision}"


@click.command("snapshot")
@click.argument("name", required=False)
@click.option("--at", metavar="REVISION", help="Name this revision, and not the newest.")
@click.option("--replace", is_flag=True, help="Move the name if it is taken.")
@click.option("-d", "--delete", is_flag=True, help="Delete the snapshot.")
@json_option
def snapshot_command(
    name: str | None, at: str | None, replace: bool, delete: bool, as_json: bool
) -> None:
    """Name the newest revision, and keep it. With no NAME, list the snapshots."""
    takes = at is not None or replace
    if delete and takes:
        raise click.UsageError("--delete does not go with --at or --replace")
    if name is None:
        if delete or takes:
            raise click.UsageError("give the snapshot's NAME")
        snapshots = with_workspace(Workspace.snapshots)
        lines = (f"{each.revision:6}  {local_time(each.time)}  {each.name}" for each in snapshots)
        answer(as_json, snapshots, lines)
    elif delete:
        with_workspace(lambda ws: ws.delete_snapshot(name))
        answer(as_json, {"deleted": name}, [f"Deleted the snapshot {name}"])
    else:
        taken = with_workspace(lambda ws: ws.snapshot(name, at=at, replace=replace))
        answer(as_json, taken, [f"{name} is revision {taken.revision}"])


@click.command("restore")
@click.argument("revision")
@click.argument("path", required=False, type=WORKSPACE_PATH)
@click.option("--force", is_flag=True, help="Go on though running commands have the files open.")
@json_option
def restore_command(revision: str, path: str | None, force: bool, as_json: bool) -> None:
    """Put the workspace, or PATH alone, back as it was at a REVISION or snapshot."""

    async def restore(ws: Workspace) -> tuple[int, int]:
        with changes_bar() as bar:
            before = await ws.revision()
            return before, await ws.restore(revision, path=path, force=force, progress=bar)

    before, after = with_workspace(restore)
    message = "Nothing differs, so nothing was restored"
    if after > before:
        before = after - 1
        message = f"Restored as revision {after}. To undo this, restore {before}"
    answer(as_json, {"revision_before": before, "revision": after}, [message])


@click.command("fork")
@click.argument("file")
@click.option("--at", metavar="REVISION", help="Stop at this revision or snapshot.")
@json_option
def fork_command(file: str, at: str | None, as_json: bool) -> None:
    """Copy the workspace to a new FILE, even while it is in use."""
    revision = with_workspace(lambda ws: ws.fork(file, at))
    message = f"Forked revision {revision} to {file}"
    answer(as_json, {"path": file, "revision": revision}, [message])


@click.command("gc")
@click.option(
    "--keep",
    metavar="DURATION",
    callback=parse_duration,
    help="How much history to keep, such as 0, 12h or 7d. By default, the workspace's retention.",
)
@json_option
def gc_command(keep: float | None, as_json: bool) -> None:
    """Drop old history now, and return its space to the disk. Snapshots are kept."""
    done = with_workspace(lambda ws: ws.gc(keep))
    message = f"Collected {counted(done.revisions, 'revision')}, and freed {human_size(done.bytes)}"
    answer(as_json, done, [message])
