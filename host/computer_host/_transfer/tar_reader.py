"""Reads a tar archive's members as arrivals, and refuses one that is damaged."""

import contextlib
import lzma
import os
import tarfile
import zlib
from collections.abc import Iterator
from decimal import Decimal
from typing import IO, Literal, cast

from computer_protocol import limits
from computer_protocol.tree import Kind

from .common import Names
from .upload import Arrival

_BLOCK = limits.MIB
_FARTHEST_TIME = Decimal(10**11)


class TarReader:
    formats = "plain, gzip, bzip2 or xz"

    def __init__(self, name: str) -> None:
        self.name = name

    def members(
        self, file: IO[bytes], mode: Literal["r", "r:"] = "r"
    ) -> Iterator[tuple[tarfile.TarFile, tarfile.TarInfo, Names]]:
        file.seek(0)
        with self.explaining_damage():
            try:
                tar = tarfile.open(fileobj=file, mode=mode)  # noqa: SIM115
            except tarfile.TarError:
                raise self.refusal(f"it is not a tar archive ({self.formats})") from None
        with tar, self.explaining_damage():
            while member := tar.next():
                tar.members.clear()  # type: ignore[attr-defined]  # Else it keeps every header.
                if names := self.names(member.name):
                    yield tar, member, names
                elif not member.isdir():
                    raise self.refusal(f"the member {member.name!r} has no name")
            # tarfile takes a bad or missing header for the end, and never reads a checksum.
            tar.fileobj.seek(tar.offset)
            if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError("a header is bad or missing")
            while tar.fileobj.read(_BLOCK):
                pass

    @contextlib.contextmanager
    def explaining_damage(self) -> Iterator[None]:
        try:
            yield
        except (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, OSError) as error:
            if isinstance(error, OSError) and error.errno:  # gzip and bz2 raise it with none.
                raise
            raise self.refusal(f"it is damaged or cut short: {error}") from None

    def arrival(
        self, tar: tarfile.TarFile, member: tarfile.TarInfo, names: Names
    ) -> Arrival | None:
        """None for a device or a FIFO."""
        kind, mode, twin = Kind.FILE, member.mode & 0o7777, None
        data: bytes | Iterator[bytes | int] = b""
        if member.isdir():
            kind = Kind.DIRECTORY
        elif member.issym():
            kind, mode, data = Kind.SYMLINK, 0o777, os.fsencode(member.linkname)
        elif member.islnk():
            twin = self.names(member.linkname)
        elif member.isfile() and 0 <= member.size <= limits.MIN_CHUNK and not member.issparse():
            data = self._whole(tar, member)
        elif member.isfile():
            data = self._blocks(tar, member)
        else:
            return None
        mtime_ns = self.mtime_ns(member)
        return Arrival(names, kind, mode, mtime_ns, data, twin, owner=member.uid, group=member.gid)

    def _whole(self, tar: tarfile.TarFile, member: tarfile.TarInfo) -> bytes:
        """Most files are small, and `extractfile` costs more than reading one does."""
        with self.explaining_damage():
            tar.fileobj.seek(member.offset_data)
            if len(data := tar.fileobj.read(member.size)) < member.size:
                raise tarfile.ReadError("unexpected end of data")
        return data

    def _blocks(self, tar: tarfile.TarFile, member: tarfile.TarInfo) -> Iterator[bytes | int]:
        file = tar.extractfile(member)
        assert file
        spans = cast("list[tuple[int, int]] | None", member.sparse) or [(0, member.size)]
        position = 0
        with self.explaining_damage():
            for start, length in spans:
                if not length:
                    continue
                if not position <= start < start + length <= member.size:
                    raise tarfile.ReadError(f"{member.name!r} has a bad map of holes")
                if start > position:
                    yield start - position
                    file.seek(start)
                position = start + length
                for offset in range(start, position, _BLOCK):
                    yield file.read(min(_BLOCK, position - offset))
        if position < member.size:
            yield member.size - position

    def names(self, path: str) -> Names:
        names = tuple(name for name in os.fsencode(path).split(b"/") if name not in (b"", b"."))
        if path.startswith("/") or b".." in names:
            raise self.refusal(f"{path!r} points outside the destination")
        if "\0" in path or any(len(name) > limits.MAX_NAME for name in names):
            raise self.refusal(f"{path[:300]!r} is not a valid file name")
        if len(names) > limits.MAX_DEPTH:
            raise self.refusal(f"{path[:300]!r} is over {limits.MAX_DEPTH} directories deep")
        return names

    def mtime_ns(self, member: tarfile.TarInfo) -> int:
        try:  # tarfile's own float has too few digits for nanoseconds.
            seconds = Decimal(member.pax_headers.get("mtime", member.mtime))
            return int(max(-_FARTHEST_TIME, min(seconds, _FARTHEST_TIME)) * 10**9)
        except ArithmeticError:
            raise self.refusal(f"it is damaged: {member.name!r} has no valid time") from None

    def refusal(self, reason: str) -> Exception:
        return ValueError(f"cannot unpack {self.name}: {reason}")
