"""`computer init`: a workspace for this folder, which every call in it then finds."""

import os
from typing import TYPE_CHECKING

import click

from .._settings.options import Option, Options
from . import finding
from .common import Chosen, describe, failure, printable, warn, with_workspace
from .config import save

if TYPE_CHECKING:
    from .. import Workspace


@click.command("init")
def init_command() -> None:
    """Create a workspace for this checkout or folder.

    Later calls find it from here, and from any folder below. In a repository, the file is kept in
    git's own folder, which git neither shows nor cleans.
    """
    root = click.get_current_context().find_root()
    named, here = root.params["workspace"], os.getcwd()
    home = finding.choose(here)
    if not named:
        try:
            finding.prepare(home)
        except OSError as error:
            raise failure(describe(error)) from None
    root.obj = Chosen.at(home._replace(workspace=named or home.workspace), root.params["branch"])
    is_new = not os.path.lexists(root.obj.workspace)

    async def set_up(ws: "Workspace") -> None:
        if is_new:
            await save(ws, Options([Option("keep_home")]))

    with_workspace(set_up, create=True)
    path = os.path.relpath(root.obj.workspace)
    click.echo(printable(f"Created {path}" if is_new else f"The workspace is {path}"))
    if not named and os.path.lexists(finding.NAME):
        warn(
            f"./{finding.NAME} comes first for calls in this folder; move it away to use the other"
        )
