"""Folders as tar archives, on their way down and up."""

import asyncio
import tarfile
import tempfile
from collections.abc import AsyncGenerator, AsyncIterable, Iterator
from functools import partial
from typing import IO

from .. import Workspace
from .._files.ignore import Ignore
from .._history.plans import check_unwritten
from .._transfer.tar_source import TarSource
from .._transfer.upload import upload
from ..fs import FileView, Transfer

_BLOCK = 1 << 20


async def pack(view: FileView, path: str, top: str | None) -> AsyncGenerator[bytes, None]:
    """What is in a folder, inside one named `top` if that is given."""
    with tempfile.TemporaryFile() as spool:
        await view.download_tar(path, spool)
        spool.seek(0)
        blocks = iter(lambda: spool.read(_BLOCK), b"")
        if top is not None:
            folder, found = tarfile.TarInfo(top), await view.stat(path)
            folder.type, folder.mode = tarfile.DIRTYPE, found.mode
            folder.mtime = found.mtime_ns // 10**9
            blocks = _enclosed(spool, folder)
        while block := await asyncio.to_thread(next, blocks, b""):
            yield block


async def unpack(
    ws: Workspace, body: AsyncIterable[bytes], path: str, seen: int | None
) -> Transfer:
    """Nothing is stored until all of the archive has come. See `check_unwritten` for `seen`."""
    with tempfile.TemporaryFile() as spool:
        async for block in body:
            await asyncio.to_thread(spool.write, block)
        spool.seek(0)
        source = TarSource(spool, Ignore.of((), False), False)
        check = None if seen is None else partial(check_unwritten, seen)
        return await upload(await ws._store_for(None), source, path, None, check=check)


def _enclosed(archive: IO[bytes], folder: tarfile.TarInfo) -> Iterator[bytes]:
    pending = bytearray(folder.tobuf(tarfile.PAX_FORMAT))
    with tarfile.open(fileobj=archive) as tar:
        for member in tar:
            member.name = f"{folder.name}/{member.name}"
            if member.islnk():
                member.linkname = f"{folder.name}/{member.linkname}"
            for key in "path", "linkpath", "hdrcharset":  # They would override the new names.
                member.pax_headers = {k: v for k, v in member.pax_headers.items() if k != key}
            pending += member.tobuf(tarfile.PAX_FORMAT)
            data = tar.extractfile(member) if member.isfile() else None
            while data and (block := data.read(_BLOCK)):
                pending += block
                if len(pending) >= _BLOCK:
                    yield bytes(pending)
                    pending.clear()
            pending += bytes(-member.size % tarfile.BLOCKSIZE)
    yield bytes(pending) + bytes(2 * tarfile.BLOCKSIZE)
