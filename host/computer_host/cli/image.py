"""`computer image`."""

import asyncio
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from ..backends._container.build import build_command, write_context
from ..backends._container.engine import find_engine
from ..backends.daemon import check_image
from .common import failure, warn

_TOOLCHAIN = "docker.io/library/debian:12-slim"


def _image_name(context: click.Context, option: click.Parameter, name: str | None) -> str | None:
    try:
        return None if name is None else check_image(name)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


@click.command("image")
@click.argument("base", callback=_image_name)
@click.argument("build_args", nargs=-1, metavar="[-- BUILD OPTIONS]")
@click.option(
    "-t",
    "--tag",
    metavar="NAME",
    callback=_image_name,
    help="The new image's name.  [default: computerd-BASE]",
)
@click.option("--engine", metavar="PROGRAM", help="docker or podman, if not the first that works.")
@click.option(
    "--toolchain",
    metavar="IMAGE",
    callback=_image_name,
    help="The Debian or relative, with Python 3.11 or later, in which computerd is compiled.  "
    "[default: debian:12-slim]",
)
def image_command(
    base: str,
    build_args: tuple[str, ...],
    tag: str | None,
    engine: str | None,
    toolchain: str | None,
) -> None:
    """Build an image that is BASE plus computerd, and print its name.

    BASE may be any Linux image. The first build downloads a compiler, and takes a few minutes.

    \b
    computer image python:3.13
    computer exec --image computerd-python:3.13 -- python --version
    """
    program, version = asyncio.run(find_engine(engine, base))
    tag = tag or "computerd-" + re.sub("@.*", "", base).rpartition("/")[2]
    toolchain = toolchain or _find_toolchain(program, base)
    with tempfile.TemporaryDirectory(prefix="computer-image-") as folder:
        write_context(Path(folder))
        command = [*build_command(program, version, base, toolchain, tag), *build_args, folder]
        if code := subprocess.run(command, stdout=sys.stderr).returncode:
            raise failure(f"{Path(program).name} could not build {tag}, and exited with {code}")
    click.echo(tag)


def _find_toolchain(engine: str, base: str) -> str:
    inspected = subprocess.run([engine, "image", "inspect", _TOOLCHAIN], capture_output=True)
    if not inspected.returncode:
        return _TOOLCHAIN
    if not subprocess.run([engine, "pull", _TOOLCHAIN], stdout=sys.stderr).returncode:
        return _TOOLCHAIN
    warn(f"cannot pull {_TOOLCHAIN}, so {base} takes its place: that works if it is a Debian")
    return base
