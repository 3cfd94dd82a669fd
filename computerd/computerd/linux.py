"""System calls that Python's os module lacks."""

import ctypes
import os
import re
import signal
from collections.abc import Iterable, Sequence
from typing import Final

libc = ctypes.CDLL(None, use_errno=True)

PR_SET_PDEATHSIG: Final = 1
PR_SET_DUMPABLE: Final = 4
PR_SET_NAME: Final = 15
PR_CAPBSET_DROP: Final = 24
PR_SET_CHILD_SUBREAPER: Final = 36
PR_SET_NO_NEW_PRIVS: Final = 38

OPEN_DIRECTORY: Final = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
CLONE_FS: Final = 0x200
CLONE_NEWNS: Final = 0x20000

MS_RDONLY: Final = 1
MS_REMOUNT: Final = 0x20
MS_BIND: Final = 0x1000
MS_MOVE: Final = 0x2000
MS_REC: Final = 0x4000
MS_PRIVATE: Final = 0x40000

RENAME_NOREPLACE: Final = 1
RENAME_EXCHANGE: Final = 2

# The numbers of setgroups, setresgid and setresuid.
_SET_IDS = {"x86_64": (116, 119, 117), "aarch64": (159, 149, 147)}
_GETCWD = {"x86_64": 79, "aarch64": 17}


def checked(result: int) -> int:
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result


def prctl(option: int, value: int | bytes = 0) -> None:
    argument = value if isinstance(value, bytes) else ctypes.c_ulong(value)
    zero = ctypes.c_ulong(0)
    checked(libc.prctl(option, argument, zero, zero, zero))


def punch_hole(fd: int, offset: int, length: int) -> None:
    """Give this part of a file back to the disk, if the disk can do that."""
    keep_size, punch = 1, 2
    libc.fallocate(fd, keep_size | punch, ctypes.c_int64(offset), ctypes.c_int64(length))


def mount(
    source: str | bytes, target: str | bytes, flags: int = 0, kind: str = "", options: str = ""
) -> None:
    paths = os.fsencode(source), os.fsencode(target)
    checked(libc.mount(*paths, kind.encode() or None, ctypes.c_ulong(flags), options.encode()))


def make_read_only(mount_point: str) -> None:
    # In a user namespace, a remount that would drop one of these is refused.
    kept = os.statvfs(mount_point).f_flag & (os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC)
    mount("none", mount_point, MS_REMOUNT | MS_BIND | MS_RDONLY | kept)


def set_thread_ids(user: int, group: int, groups: Sequence[int]) -> None:
    """For the calling thread alone, where libc's calls would change every thread.

    The saved user stays root, so the thread can come back. A program that it starts cannot.
    """
    set_groups, set_group, set_user = _SET_IDS[os.uname().machine]
    checked(libc.syscall(set_user, 0, 0, 0))
    checked(libc.syscall(set_groups, len(groups), (ctypes.c_uint32 * len(groups))(*groups)))
    checked(libc.syscall(set_group, group, group, group))
    checked(libc.syscall(set_user, user, user, 0))
    prctl(PR_SET_DUMPABLE, 0)  # A change of user puts that back to the machine's default.


def is_under_root() -> bool:
    """Whether this thread's working directory is. libc's getcwd would hide that it is not."""
    path = ctypes.create_string_buffer(4096)
    checked(libc.syscall(_GETCWD[os.uname().machine], path, ctypes.c_size_t(len(path))))
    return path.value.startswith(b"/")


def use_one_heap() -> None:
    """A thread's own heap makes glibc read a file in /proc, at a moment of its choosing.

    In a thread whose root is our mount, and that holds the GIL, that would never return.
    """
    arena_max = -8
    if mallopt := getattr(libc, "mallopt", None):
        mallopt(arena_max, 1)


def kernel_version() -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))


def keep_freed_memory() -> None:
    """glibc would map each large buffer afresh, and faulting it in costs more than filling it."""
    trim_threshold, mmap_threshold = -1, -3
    if mallopt := getattr(libc, "mallopt", None):
        mallopt(trim_threshold, 16 << 20)
        mallopt(mmap_threshold, 4 << 20)


def signal_set(signals: Iterable[signal.Signals | int]) -> "ctypes.Array[ctypes.c_char]":
    mask = ctypes.create_string_buffer(128)
    for number in signals:
        libc.sigaddset(mask, int(number))
    return mask


def limit_capabilities(keep: int) -> None:
    """Give up all but the `keep` mask of capabilities, in the calling thread alone."""
    header = (ctypes.c_uint32 * 2)(0x20080522, 0)
    sets = (ctypes.c_uint32 * 6)()  # Effective, permitted and inheritable: low words, then high.
    checked(libc.capget(header, sets))
    low, high = sets[1] & keep, sets[4] & (keep >> 32)
    checked(libc.capset(header, (ctypes.c_uint32 * 6)(low, low, 0, high, high, 0)))


def mount_points(kind: bytes = b"") -> set[bytes]:
    """All of them, or those of one kind of filesystem."""
    with open("/proc/self/mountinfo", "rb") as table:
        escaped = [line.split(b" ")[4] for line in table if b" - " + kind in line]
    return {re.sub(rb"\\(\d{3})", lambda code: bytes([int(code[1], 8)]), each) for each in escaped}
