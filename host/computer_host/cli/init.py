"""`computer init`: a workspace that holds this folder, and that every call in it then finds."""

import os
import sys

import click

from .. import Workspace
from .._common.left_out import name_some
from .._common.root import ROOT_PATH
from .._files.ignore import Ignore
from .._settings.options import Option, Options
from .._transfer.local_source import LocalSource
from ..fs import Transfer
from . import finding
from .common import Chosen, counted, failure, human_size, printable, warn, with_workspace
from .config import save
from .progress import progress_bar
from .system import install
from .transfer import tell_of_replaced_work, tell_of_skipped

_MOST_FILES = 200_000
_MOST_BYTES = 4 << 30


@click.command("init")
@click.option("--empty", is_flag=True, help="Copy nothing in for now.")
@click.option("-y", "--yes", is_flag=True, help="Copy even a home folder or a huge tree.")
@click.option("--system", metavar="IMAGE", help="Also install a system, as `computer system` does.")
def init_command(empty: bool, yes: bool, system: str | None) -> None:
    """Create a workspace that holds this checkout or folder, as git sees it.

    Later calls find it from here, and from any folder below. In a repository, the file is kept in
    git's own folder, which git neither shows nor cleans. Credentials and what git ignores stay out.
    """
    root = click.get_current_context().find_root()
    named = root.params["workspace"]
    home = finding.choose(os.getcwd())
    root.obj = Chosen.at(home._replace(workspace=named or home.workspace), root.params["branch"])
    folder, is_new = home.checkout, not os.path.lexists(root.obj.workspace)

    async def is_set_up(ws: Workspace) -> bool:
        return await ws.fs.remembers(ROOT_PATH, folder)

    async def set_up(ws: Workspace) -> Transfer | None:
        if is_new:
            await save(ws, Options([Option("keep_home")]))
        if empty:  # A pull from an empty workspace ties the two together, and changes nothing.
            if not await ws.fs.listdir():
                await ws.fs.pull(ROOT_PATH, folder, keep="local", commits=False)
            return None
        before = await ws.revision()
        with progress_bar(quiet=False) as progress:
            done = await ws.fs.upload(folder, ROOT_PATH, gitignore=True, progress=progress)
        if not is_new:
            await tell_of_replaced_work(ws, before)
        return done

    path = os.path.relpath(root.obj.workspace)
    if not is_new and with_workspace(is_set_up):
        click.echo(printable(f"The workspace is {path}, and is already set up for {folder}"))
        click.echo("To send it your newer work: computer push")
        _install(system)
        return
    if not (empty or yes):
        _confirm(folder)
    if not named:
        finding.prepare(home)
    done = with_workspace(set_up, create=True)
    click.echo(printable(f"Created {path}" if is_new else f"The workspace is {path}"))
    if done:
        _describe(done, folder)
    if not named and os.path.lexists(finding.NAME):
        warn(
            f"./{finding.NAME} comes first for calls in this folder; move it away to use the other"
        )
    _install(system)


def _install(system: str | None) -> None:
    async def work(ws: Workspace, source: str) -> None:
        # Setting up twice must not take away what has been installed since.
        if (present := await ws.system()) and present.source == source:
            click.echo(printable(f"The system is already {source}"))
        else:
            await install(ws, source)

    if system is not None:
        with_workspace(lambda ws: work(ws, system))


def _confirm(folder: str) -> None:
    home = os.path.realpath(os.path.expanduser("~"))
    if os.path.commonpath([folder, home]) == folder:
        doubt = f"{folder} is {'your home folder' if folder == home else 'above your home folder'}"
    elif LocalSource(folder, Ignore.of((), True)).is_larger_than(_MOST_FILES, _MOST_BYTES):
        doubt = f"{folder} holds over {_MOST_FILES:,} files or {human_size(_MOST_BYTES)}"
    else:
        return
    if not (sys.stdin and sys.stdin.isatty()):
        raise failure(f"{doubt}. To copy it in all the same, add --yes; to copy nothing, --empty")
    click.confirm(printable(f"{doubt}. Let commands read a copy of it?"), abort=True, err=True)


def _describe(done: Transfer, folder: str) -> None:
    size = f"{counted(done.files, 'file')} ({human_size(done.bytes)})"
    click.echo(printable(f"Copied {folder} to {ROOT_PATH}: {size}"))
    if done.ignored:
        click.echo(printable(f"Left out what git ignores: {name_some(done.ignored)}"))
    tell_of_skipped(done)
