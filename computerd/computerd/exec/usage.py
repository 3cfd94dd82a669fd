"""What processes use, as /proc tells it. Everything here blocks, and may wait for the mount."""

import contextlib
import os
import stat
from collections.abc import Collection, Iterable
from typing import NamedTuple, TypeAlias

from ..linux import libc, mount_points

_BLOCK = 512
_KCMP, _KCMP_VM = {"x86_64": 312, "aarch64": 272}, 1

Inode: TypeAlias = tuple[int, int]


def memory(pid: int, exact: bool) -> int:
    """Its pages that are not a file's. Unless `exact`, those shared by a fork count in full."""
    if exact and _borrows_memory(pid):
        return 0
    if exact and (shares := _fields(pid, "smaps_rollup", b"Pss_Anon:", b"Pss_Shmem:", b"SwapPss:")):
        return sum(shares) << 10
    return sum(_fields(pid, "status", b"RssAnon:", b"RssShmem:", b"VmSwap:")) << 10


def _borrows_memory(pid: int) -> bool:
    """A child of vfork has its parent's very pages until it execs, and shows them as its own."""
    number, parents = _KCMP.get(os.uname().machine), _fields(pid, "status", b"PPid:")
    return bool(number and parents) and libc.syscall(number, pid, parents[0], _KCMP_VM, 0, 0) == 0


def threads(pid: int) -> int:
    return sum(_fields(pid, "status", b"Threads:"))


def written(pid: int, through_fuse: bool) -> int:
    """To a disk, by it and by the children that it has waited for.

    What goes through FUSE shows only in the count of all its writes, those to pipes included.
    """
    keys = (b"write_bytes:", b"wchar:") if through_fuse else (b"write_bytes:",)
    return sum(_fields(pid, "io", *keys))


class Scratch(NamedTuple):
    sizes: dict[Inode, int]
    writers: dict[Inode, int]  # A process that has the file open for writing.


def scratch(folders: Collection[str], others: Collection[str], pids: Iterable[int]) -> Scratch:
    """The files in `folders`, and deleted ones held open, without `others` or other mounts."""
    left_out = {*map(os.fsdecode, mount_points()), *others, *folders}
    found, todo = Scratch({}, {}), list(folders)
    for folder in todo:
        for entry in _entries(folder):
            with contextlib.suppress(OSError):
                if entry.path not in left_out:
                    status = entry.stat(follow_symlinks=False)
                    found.sizes[status.st_dev, status.st_ino] = status.st_blocks * _BLOCK
                    if stat.S_ISDIR(status.st_mode):
                        todo.append(entry.path)
    elsewhere = tuple(f"{each}/" for each in others)
    for pid in pids:
        for entry in _entries(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                if (target := os.readlink(entry)).startswith(elsewhere):
                    continue
                status = os.stat(entry)
                if target.endswith(" (deleted)"):
                    found.sizes[status.st_dev, status.st_ino] = status.st_blocks * _BLOCK
                if os.lstat(entry).st_mode & stat.S_IWUSR:  # The link has the mode of the opening.
                    found.writers[status.st_dev, status.st_ino] = pid
    return found


def _entries(folder: str) -> list[os.DirEntry[str]]:
    with contextlib.suppress(OSError):
        return list(os.scandir(folder))
    return []


def _fields(pid: int, name: str, *keys: bytes) -> list[int]:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/{name}", "rb") as file:
        return [int(line.split()[1]) for line in file if line.startswith(keys)]
    return []
