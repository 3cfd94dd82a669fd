"""The file operations that code in a worker may ask for. None reaches the host's own disk."""

import asyncio
import errno
from collections.abc import Awaitable, Callable
from typing import Any, cast

from .._files.paths import fail
from ..fs import FileSystem, FileView, Stat

LARGEST_READ = 32 << 20

_PLAIN_WRITES = ("mkdir", "rename", "copy", "symlink", "chmod")
_OTHER_WRITES = ("write", "append", "copy_file", "remove", "rmdir")


class FileService:
    """`fs` may also be a read-only view, from `ws.fs.at`."""

    def __init__(self, fs: FileView) -> None:
        self._fs = cast(FileSystem, fs)  # A view is never asked to write.
        self._appending = asyncio.Lock()
        self.operations: dict[str, Callable[..., Awaitable[Any]]] = {
            "read": self.read,
            "read_text": self.read_text,
            "write": self.write,
            "append": self.append,
            "stat": self.stat,
            "entries": self.entries,
            "copy_file": self.copy_file,
            "remove": self.remove,
            "rmdir": self.rmdir,
            "exists": fs.exists,
            "readlink": fs.readlink,
        }
        self.operations |= {name: getattr(fs, name, None) or _read_only for name in _PLAIN_WRITES}
        if not hasattr(fs, "write_bytes"):
            self.operations |= dict.fromkeys(_OTHER_WRITES, _read_only)

    async def call(self, operation: str, arguments: list[Any]) -> Any:
        if operation not in self.operations:
            raise OSError(errno.ENOSYS, f"There is no file operation {operation!r}")
        return await self.operations[operation](*arguments)

    async def read(self, path: str) -> bytes:
        data = await self._fs.read_bytes(path, 0, LARGEST_READ + 1)
        if len(data) > LARGEST_READ:
            limit = f"{LARGEST_READ >> 20} MiB"
            raise OSError(errno.EFBIG, f"Only files of up to {limit} can be read here", path)
        return data

    async def read_text(self, path: str) -> str:
        """Refuses what is not UTF-8: replacing bytes would corrupt a file that is written back."""
        try:
            return (await self.read(path)).decode()
        except UnicodeDecodeError as error:
            problem = f"Not UTF-8 at byte {error.start}: read it as bytes, or name its encoding"
            raise OSError(errno.EILSEQ, problem, path) from None

    async def write(self, path: str, data: bytes | str, mode: int | None = None) -> None:
        await self._fs.write_bytes(path, as_bytes(data), mode)

    async def append(self, path: str, data: bytes | str) -> None:
        async with self._appending:
            before = await self.read(path) if await self._fs.exists(path) else b""
            await self._fs.write_bytes(path, before + as_bytes(data))

    async def stat(self, path: str, follow: bool = False) -> list[Any]:
        found = await self._fs.stat(path, follow)
        return [*_entry(found), found.path]

    async def entries(self, path: str, recursive: bool = False) -> list[list[Any]]:
        found = [_entry(each) for each in await self._fs.scandir(path)]
        for name, kind, *_ in found if recursive else ():  # The loop appends to `found`.
            if kind == "directory":
                inner = await self.entries(f"{path}/{name}")
                found += [[f"{name}/{each[0]}", *each[1:]] for each in inner]
        return found

    async def copy_file(self, source: str, target: str) -> None:
        if (await self._fs.stat(source)).kind == "directory":
            raise fail(errno.EISDIR, source)
        await self._fs.copy(source, target)

    async def remove(self, path: str, recursive: bool = False, missing_ok: bool = False) -> None:
        """Unlike `ws.fs.remove`, it takes a directory only if `recursive`."""
        try:
            if not recursive and (await self._fs.stat(path, False)).kind == "directory":
                raise fail(errno.EISDIR, path)
            await self._fs.remove(path, recursive)
        except FileNotFoundError:
            if not missing_ok:
                raise

    async def rmdir(self, path: str) -> None:
        if (await self._fs.stat(path, False)).kind != "directory":
            raise fail(errno.ENOTDIR, path)
        await self._fs.remove(path)


async def _read_only(path: str, *_: object) -> None:
    raise fail(errno.EROFS, path)


def as_bytes(data: bytes | str) -> bytes:
    return data.encode() if isinstance(data, str) else data


def _entry(found: Stat) -> list[Any]:
    # In microseconds, which a JavaScript number holds exactly.
    return [found.name, found.kind, found.size, found.mode, found.mtime_ns // 1000]
