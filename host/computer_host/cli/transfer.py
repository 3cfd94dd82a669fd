"""`computer put` and `get`."""

import contextlib
import os
import shlex
import sys
from collections.abc import Callable, Iterator
from typing import Any

import click

from .. import RevisionError, Step, Workspace
from ..fs import FileView, Pull, Transfer
from .common import (
    WORKSPACE_PATH,
    at_option,
    chosen,
    copy_to_stdout,
    counted,
    failure,
    human_size,
    printable,
    program,
    stdin_blocks,
    view_for,
    warn,
    with_workspace,
)
from .progress import progress_bar
from .pull import report

_MOST_NAMED = 10
_MOST_CHECKED = 1000


def _transfer_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option("-q", "--quiet", is_flag=True, help="Print no progress bar or summary."),
        click.option("--gitignore", is_flag=True, help="Leave out what git ignores."),
        click.option(
            "-x",
            "--ignore",
            metavar="PATTERN",
            multiple=True,
            help="Leave out what this .gitignore pattern matches. May be repeated.",
        ),
    ):
        command = option(command)
    return command


@click.command("put")
@click.argument("local")
@click.argument("path", required=False)
@click.option("--tar", is_flag=True, help="LOCAL is a tar archive, to unpack into PATH.")
@click.option(
    "--allow-outside-links",
    is_flag=True,
    help="Accept an archive whose symlinks point outside PATH.",
)
@click.option(
    "-f", "--force", is_flag=True, help="Copy a folder over its earlier copy: do not merge."
)
@_transfer_options
def put_command(
    local: str,
    path: str | None,
    tar: bool,
    allow_outside_links: bool,
    force: bool,
    quiet: bool,
    **rules: Any,
) -> None:
    """Copy a file or tree into the workspace.

    PATH is the copy's own name, by default that of LOCAL. If PATH ends in a slash, or LOCAL is a
    file and PATH a directory, the copy goes inside it. Only what has changed is stored. To put a
    folder again is to `computer push` it. LOCAL may be - for standard input.

    \b
    computer put ./project --gitignore
    git archive HEAD | computer put --tar - project
    """
    if local != "-" and not os.path.exists(local):
        raise failure(f"No such file or directory: {local}")
    if local == "-" and not tar and path is None:
        raise click.UsageError("Give a PATH to store standard input at.")
    if local == "-" and tar and (sys.stdin is None or sys.stdin.isatty()):
        raise click.UsageError("Pipe or redirect the archive to standard input.")

    async def work(ws: Workspace) -> Transfer | Pull | None:
        with progress_bar(quiet) as progress:
            if tar:
                return await ws.fs.upload_tar(
                    sys.stdin.buffer if local == "-" else local,
                    chosen().path("." if path is None else path),
                    allow_outside_links=allow_outside_links,
                    progress=progress,
                    **rules,
                )
            if local == "-" and path is not None:
                await ws.fs.write_bytes(chosen().path(path), stdin_blocks())
                return None
            inside = (
                bool(path)
                and not os.path.isdir(local)
                and await ws.fs.exists(chosen().path(f"{path}/"))
            )
            target = _destination(local, path, inside)
            target = target and chosen().path(target)
            if not force and os.path.isdir(local) and await ws.fs.remembers(target, local):
                given = {name: value for name, value in rules.items() if value}
                return await ws.fs.push(local, target, progress=progress, **given)
            before, existed = await ws.revision(), await ws.fs.exists(target)
            done = await ws.fs.upload(local, target, progress=progress, **rules)
        if existed and done.files:
            with contextlib.suppress(RevisionError):  # That far back, history is not kept.
                await tell_of_replaced_work(ws, before)
        return done

    if isinstance(done := with_workspace(work, create=True), Pull):
        report(done, ["push", local, done.path], {}, quiet=quiet)
    else:
        _summarise(done, quiet)


@click.command("get")
@click.argument("path", type=WORKSPACE_PATH)
@click.argument("local", required=False)
@click.option("--tar", is_flag=True, help="Write a tar archive; .gz, .bz2 or .xz compresses it.")
@click.option(
    "--allow-outside-links",
    is_flag=True,
    help="Also copy symlinks that point outside the copy.",
)
@click.option("-f", "--force", is_flag=True, help="Replace files that were edited locally.")
@at_option
@_transfer_options
def get_command(
    path: str,
    local: str | None,
    tar: bool,
    force: bool,
    at: str | None,
    quiet: bool,
    **options: Any,
) -> None:
    """Copy a file or tree out of the workspace.

    LOCAL is the copy's own name, by default that of PATH. If LOCAL ends in a slash, or PATH is a
    file and LOCAL a directory, the copy goes inside it. Only what has changed is written, and
    nothing is deleted. LOCAL may be - for standard output. It refuses to overwrite your own edits:
    `computer pull` merges with them.

    \b
    computer get project/out ./out
    computer get --tar project project.tar.gz
    """
    if tar and (local is None or (local == "-" and sys.stdout.isatty())):
        raise click.UsageError("Name the archive, or give - and redirect standard output.")

    async def target_in(files: FileView) -> str:
        inside = os.path.isdir(local or "") and (await files.stat(path)).kind == "file"
        return _destination(path, local, inside)

    async def work(ws: Workspace) -> Transfer | None:
        files = await view_for(path, *(it if at is None else it.at(at) for it in (ws.fs, ws.root)))
        with progress_bar(quiet) as progress:
            if tar and local is not None:
                archive = sys.stdout.buffer if local == "-" else local
                return await files.download_tar(path, archive, progress=progress, **options)
            if local == "-":
                await copy_to_stdout(files.read_stream(path))
                return None
            target = await target_in(files)
            rules = {name: options[name] for name in ("ignore", "gitignore")}
            if not force and (edits := await files.local_edits(path, target, **rules)):
                raise _refusal(path, target, edits)
            return await files.download(path, target, force=True, progress=progress, **options)

    _summarise(with_workspace(work), quiet)


async def tell_of_replaced_work(ws: Workspace, before: int) -> None:
    """Name the files that this put replaced and that no put had been the last to write."""

    def is_upload(step: Step) -> bool:
        return step.kind == "write" and step.summary.startswith("upload ")

    step = next(filter(is_upload, await ws.log(limit=_MOST_CHECKED)), None)
    if step is None or step.revision <= before:
        return
    replaced = [each.path for each in await ws.diff(step) if each.kind == "modified"]
    paths = [
        path
        for path in sorted(replaced, key=_is_gits)[:_MOST_CHECKED]
        if not all(map(is_upload, await ws.log(path=path, before=before + 1, limit=1)))
    ]
    if paths:
        heading = f"replaced {counted(len(paths), 'file')} that had changed in the workspace:"
        advice = f"If those changes were not pulled, run: {program()} undo {step.revision}"
        click.echo("\n".join([f"computer: {heading}", *_some_of(paths), advice]), err=True)


def _is_gits(path: str) -> bool:
    return "/.git/" in path


def _some_of(paths: list[str]) -> Iterator[str]:
    named = sorted(paths, key=_is_gits)[:_MOST_NAMED]
    yield from (f"  {printable(name)}" for name in named)
    if len(paths) > len(named):
        yield f"  and {len(paths) - len(named):,} more"


def _refusal(path: str, target: str, edits: list[str]) -> click.ClickException:
    count = counted(len(edits), "file")
    lines = [f"nothing was copied, as it would overwrite your own changes to {count}:"]
    lines += _some_of(edits)
    if os.path.isdir(target):
        pull = printable(shlex.join(["pull", path, target]))
        lines.append(f"To merge the workspace's changes with yours, run: {program()} {pull}")
    return click.ClickException("\n".join([*lines, "To overwrite yours, add --force."]))


def _destination(source: str, given: str | None, inside: bool) -> str:
    name = os.path.basename(source.rstrip("/"))
    name = "." if name in ("", "..") else name
    if given is None:
        return name
    return os.path.join(given, name) if inside or given.endswith("/") else given


def tell_of_skipped(transfer: Transfer) -> None:
    for skipped in transfer.skipped:
        warn(f"skipped {skipped.path}: {skipped.reason}")
    for note in transfer.notes:
        warn(note)


def _summarise(transfer: Transfer | None, quiet: bool) -> None:
    if transfer is None:
        return
    tell_of_skipped(transfer)
    if not quiet:
        unchanged = f"; {transfer.unchanged:,} unchanged" if transfer.unchanged else ""
        copied = f"{counted(transfer.files, 'file')} ({human_size(transfer.bytes)})"
        click.echo(f"Copied {copied}{unchanged}", err=True)
