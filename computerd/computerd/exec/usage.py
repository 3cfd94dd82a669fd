"""What processes use, as /proc tells it. Everything here blocks, and may wait for the mount."""

import contextlib
import os
import stat
from collections.abc import Collection, Iterable

from ..linux import mount_points

_BLOCK = 512


def memory(pid: int, exact: bool) -> int:
    """Its pages that are not a file's. Unless `exact`, those shared by a fork count in full."""
    if exact and (shares := _fields(pid, "smaps_rollup", b"Pss_Anon:", b"Pss_Shmem:", b"SwapPss:")):
        return sum(shares) << 10
    return sum(_fields(pid, "status", b"RssAnon:", b"RssShmem:", b"VmSwap:")) << 10


def threads(pid: int) -> int:
    return sum(_fields(pid, "status", b"Threads:"))


def written(pid: int) -> int:
    """By it, and by the children that it has waited for."""
    return sum(_fields(pid, "io", b"wchar:"))


def scratch(folders: Collection[str], others: Collection[str], pids: Iterable[int]) -> int:
    """The bytes in `folders` and in deleted files held open, without `others` or other mounts."""
    left_out = {*map(os.fsdecode, mount_points()), *others, *folders}
    sizes, todo = {}, list(folders)
    for folder in todo:
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for entry in (each for each in entries if each.path not in left_out):
                with contextlib.suppress(OSError):
                    status = entry.stat(follow_symlinks=False)
                    sizes[status.st_dev, status.st_ino] = status.st_blocks
                    todo += [entry.path] * stat.S_ISDIR(status.st_mode)
    elsewhere = tuple(f"{each}/" for each in others)
    for pid in pids:
        with contextlib.suppress(OSError), os.scandir(f"/proc/{pid}/fd") as entries:
            for entry in entries:
                target = os.readlink(entry)
                if target.endswith(" (deleted)") and not target.startswith(elsewhere):
                    status = os.stat(entry)
                    sizes[status.st_dev, status.st_ino] = status.st_blocks
    return _BLOCK * sum(sizes.values())


def _fields(pid: int, name: str, *keys: bytes) -> list[int]:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/{name}", "rb") as file:
        return [int(line.split()[1]) for line in file if line.startswith(keys)]
    return []
