"""Tells what kind of source a user has named, and opens it."""

import asyncio
import contextlib
import os
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Final

from .._common.extras import require
from .._files.paths import PathArg
from . import archives
from .description import SystemImageError
from .image import Image
from .results import SystemProgressHandler
from .streams import decompressed

if TYPE_CHECKING:
    from .download import Download

# A mistyped file's name must not be sent to Docker Hub as an image's.
_LIKE_A_PATH: Final = re.compile(r"[/.~].*|.*\.(tar|tgz|txz|tbz2?|tzst|tar\.\w+)", re.DOTALL)


async def open_image(
    source: PathArg, files: contextlib.AsyncExitStack, progress: SystemProgressHandler | None
) -> Image:
    """Its layers stay open until `files` closes."""
    name = os.fsdecode(source)
    if not name or "\0" in name:
        raise SystemImageError("a source cannot be empty, or contain a NUL character")
    if local := _local(name) if isinstance(source, str) else (name, ""):
        opened = files.enter_context(contextlib.ExitStack())
        return await asyncio.to_thread(archives.open_local, name, *local, opened)
    download = start_download(name, files, progress)
    await download.describe()
    return await download.fetch()


def start_download(
    name: str, files: contextlib.AsyncExitStack, progress: SystemProgressHandler | None
) -> "Download":
    require("httpx", extra="network", error=SystemImageError)
    from .download import Download

    return Download(name, files, progress)


@contextlib.contextmanager
def blaming(subject: str) -> Iterator[None]:
    """Errors speak of an image as "it". This says what it is."""
    try:
        yield
    except SystemImageError as error:
        raise SystemImageError(f"{subject}: {error}") from None


def _local(name: str) -> tuple[str, str] | None:
    """A path, and the name of an image in it.

    A project often has a folder or a script with an image's name, such as `debian` or `node`.
    """
    path, _, choice = name.partition(":")
    if name.startswith("docker://"):
        return None
    for each in (name, ""), (path, choice):
        found = os.path.expanduser(each[0])
        is_file = "." in found and os.path.isfile(found)
        if is_file or archives.is_layout(found):
            return found, each[1]
    if _LIKE_A_PATH.fullmatch(path) or (os.path.isfile(name) and _is_archive(name)):
        return os.path.expanduser(name), ""
    return None


def _is_archive(path: str) -> bool:
    with open(path, "rb") as file:
        return decompressed(file) is not file or file.read(262).endswith(b"ustar")
