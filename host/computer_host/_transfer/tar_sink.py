"""Writes a download as a pax archive. The same files always give the same bytes."""

import bz2
import contextlib
import errno
import gzip
import lzma
import os
import secrets
import stat
import tarfile
from collections.abc import Iterator
from decimal import Decimal
from typing import IO, BinaryIO, cast

from computer_protocol import limits
from computer_protocol.tree import Kind

from .._files.paths import PathArg, fail
from .._files.walk import Item
from .common import Names, OwnFiles
from .download import WITHOUT_SETID, Fate


class TarSink:
    def __init__(self, archive: PathArg | BinaryIO) -> None:
        self._archive = archive
        self._opened = contextlib.ExitStack()
        self._file: IO[bytes]
        self._temporary = self._path = ""
        self._size = 0

    def begin(self, names: Names, item: Item, same_as: Names | None) -> Fate:
        node = item.node
        if not names:
            self._file = self._open()
            if node.kind is Kind.DIRECTORY:
                return Fate.COPIED
        member = tarfile.TarInfo(os.fsdecode(b"/".join(names) or item.names[-1]))
        member.mode = node.mode & WITHOUT_SETID
        member.mtime, fraction = divmod(node.mtime_ns, 10**9)
        if fraction:
            member.pax_headers = {"mtime": f"{Decimal(node.mtime_ns).scaleb(-9):f}"}
        if same_as:
            member.type, member.linkname = tarfile.LNKTYPE, os.fsdecode(b"/".join(same_as))
        elif node.kind is Kind.SYMLINK:
            member.type, member.linkname = tarfile.SYMTYPE, os.fsdecode(node.content)
        elif node.kind is Kind.DIRECTORY:
            member.type = tarfile.DIRTYPE
        else:
            member.size = node.size
        self.write(member.tobuf(tarfile.PAX_FORMAT), False)
        return Fate.COPIED

    def write(self, data: bytes | int, last: bool) -> None:
        if isinstance(data, int):
            for start in range(0, data, limits.MIB):
                self.write(bytes(min(limits.MIB, data - start)), False)
        else:
            self._size += len(data)
            with self._naming_the_archive():
                self._file.write(data)
        if last:
            self.write(-self._size % tarfile.BLOCKSIZE, False)

    def finish(self) -> None:
        self.write(2 * tarfile.BLOCKSIZE, False)
        self.write(-self._size % tarfile.RECORDSIZE, False)
        with self._naming_the_archive():
            self._file.flush()
            self._opened.close()
            if self._temporary:
                os.rename(self._temporary, self._path)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._opened.close()
        with contextlib.suppress(OSError):
            os.unlink(self._temporary)

    @contextlib.contextmanager
    def _naming_the_archive(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if self._path:
                error.filename = self._path
            raise

    def _open(self) -> IO[bytes]:
        if not isinstance(self._archive, str | bytes | os.PathLike):
            return self._archive
        path = self._path = os.fsdecode(self._archive)
        OwnFiles().refuse(path)
        if os.path.lexists(path) and not stat.S_ISREG(os.lstat(path).st_mode):
            raise fail(errno.EEXIST, path, "Something other than a file has this name")
        self._temporary = os.path.join(os.path.dirname(path), f".computer-{secrets.token_hex(8)}")
        with self._naming_the_archive():
            file = self._opened.enter_context(open(self._temporary, "xb"))  # noqa: SIM115
        packer: gzip.GzipFile | bz2.BZ2File | lzma.LZMAFile
        if path.endswith((".gz", ".tgz")):
            packer = gzip.GzipFile("", "wb", 6, file, mtime=0)
        elif path.endswith(".bz2"):
            packer = bz2.BZ2File(file, "wb")
        elif path.endswith(".xz"):
            packer = lzma.LZMAFile(file, "wb")  # noqa: SIM115
        else:
            return file
        return cast(IO[bytes], self._opened.enter_context(packer))
