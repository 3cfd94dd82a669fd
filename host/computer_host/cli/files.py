"""`computer ls`, `cat` and `rm`."""

import dataclasses
import os
import stat
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import partial

import click

from ..fs import FileView, Stat
from .common import (
    WORKSPACE_PATH,
    at_option,
    copy_to_stdout,
    explained,
    json_option,
    print_json,
    printable,
    view_for,
    with_files,
    with_workspace,
)

_TYPE_BITS = {"file": stat.S_IFREG, "directory": stat.S_IFDIR, "symlink": stat.S_IFLNK}


@click.command("ls")
@click.argument("path", default=".", type=WORKSPACE_PATH)
@click.option("-l", "--long", is_flag=True, help="Show modes, sizes, times and link targets.")
@click.option("-R", "--recursive", is_flag=True, help="List the whole tree.")
@click.option("-a", "--all", is_flag=True, expose_value=False, hidden=True)  # It always does.
@at_option
@json_option
def ls_command(path: str, long: bool, recursive: bool, at: str | None, as_json: bool) -> None:
    """List a directory, hidden files included."""

    async def work(files: FileView, root: FileView) -> None:
        files, rows = await view_for(path, files, root), []
        async for name, entry in _entries(files, path, recursive):
            wants_target = entry.kind == "symlink" and (long or as_json)
            target = await files.readlink(entry.path) if wants_target else None
            if as_json:
                rows.append({**dataclasses.asdict(entry), "target": target})
            else:
                click.echo(_line(name, entry, target, long))
        if as_json:
            print_json(rows)

    with_files(at, work)


async def _entries(files: FileView, path: str, recursive: bool) -> AsyncIterator[tuple[str, Stat]]:
    top = await files.stat(path, follow_symlinks=False)
    if top.kind == "symlink" and await files.exists(path + "/"):
        top = await files.stat(path)
    if top.kind != "directory":
        yield path, top
        return
    todo = (await files.scandir(top.path))[::-1]
    while todo:
        entry = todo.pop()
        yield os.path.relpath(entry.path, top.path), entry
        if recursive and entry.kind == "directory":
            todo += reversed(await files.scandir(entry.path))


def _line(name: str, entry: Stat, target: str | None, long: bool) -> str:
    line = printable(name) + ("/" if entry.kind == "directory" else "")
    if not long:
        return line
    mode = stat.filemode(_TYPE_BITS[entry.kind] | entry.mode)
    when = time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.mtime_ns // 10**9))
    arrow = "" if target is None else f" -> {printable(target)}"
    return f"{mode} {entry.size:>12} {when} {line}{arrow}"


@click.command("cat")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=WORKSPACE_PATH)
@at_option
def cat_command(paths: tuple[str, ...], at: str | None) -> None:
    """Print files, byte for byte."""

    async def show(files: FileView, root: FileView, path: str) -> None:
        await copy_to_stdout((await view_for(path, files, root)).read_stream(path))

    with_files(at, lambda files, root: _for_each(paths, partial(show, files, root)))


@click.command("rm")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=WORKSPACE_PATH)
@click.option("-r", "--recursive", is_flag=True, help="Remove directories with what is in them.")
@click.option("-f", "--force", is_flag=True, help="Pass over paths that do not exist.")
def rm_command(paths: tuple[str, ...], recursive: bool, force: bool) -> None:
    """Remove files. `computer restore` brings them back."""
    with_workspace(
        lambda ws: _for_each(
            paths, lambda path: ws.fs.remove(path, recursive=recursive, missing_ok=force)
        )
    )


async def _for_each(paths: Sequence[str], action: Callable[[str], Awaitable[None]]) -> None:
    """As the system's tools do, report a bad path and go on to the next."""
    failed = False
    for path in paths:
        try:
            await action(path)
        except OSError as error:
            if error.filename is None:  # It is the output that failed.
                raise
            explained(error).show()
            failed = True
    if failed:
        raise click.exceptions.Exit(1)
