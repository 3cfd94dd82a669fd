"""`computer share`."""

import click

from .. import Workspace
from ..assets import Assets, LocalAssets, S3Assets
from .common import WORKSPACE_PATH, parse_duration, with_workspace


@click.command("share")
@click.argument("path", type=WORKSPACE_PATH)
@click.option(
    "--expires-after",
    "--expires",
    metavar="DURATION",
    default="1d",
    show_default=True,
    callback=parse_duration,
    help="How long the link works, such as 90s, 15m, 2h or 7d.",
)
@click.option("--prefix", default="", help="Folders to put in the link, before the file's name.")
@click.option("--bucket", help="Share through this S3 bucket, as the AWS_* variables describe it.")
def share_command(path: str, expires_after: float, prefix: str, bucket: str | None) -> None:
    """Print a link to a copy of a file.

    Without --bucket the link works on this machine. `computer serve` serves it if it is running,
    and otherwise a background process does, until the last link expires.
    """

    async def share(ws: Workspace) -> None:
        assets = Assets(ws, S3Assets(bucket) if bucket else LocalAssets(background=True))
        click.echo(await assets.share(path, expires_after=expires_after, prefix=prefix))
        if isinstance(assets.store, LocalAssets) and (pid := assets.store.background_pid):
            click.echo(f"Process {pid} serves links on this machine until they expire.", err=True)

    with_workspace(share)
