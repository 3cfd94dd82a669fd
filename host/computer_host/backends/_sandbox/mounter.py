"""A program that binds paths of the host into a running sandbox, or takes them out again.

We own the sandbox's user namespace, so a process of ours that enters it may mount there. This one
first takes a detached copy of each path, while it still sees the host. Then it moves to the
sandbox's mount namespace, and attaches them. It stays out of the sandbox's process namespace, so
nothing in there can see it.

Commands can write to the sandbox's root, so nothing may be imported after the move.
"""

import contextlib
import ctypes
import fcntl
import json
import os
import stat
import struct
import sys

# The system calls' numbers are the same on x86-64 and ARM.
_OPEN_TREE, _MOVE_MOUNT, _FSOPEN, _FSCONFIG, _FSMOUNT, _MOUNT_SETATTR = *range(428, 433), 442
_CREATE = 6
_CLONE, _RECURSIVE, _EMPTY_PATH, _FROM_EMPTY_PATH = 1, 0x8000, 0x1000, 4
_READ_ONLY, _NO_SUID_OR_DEVICES, _PRIVATE = 1, 6, 1 << 18
_NEW_MOUNTS, _GET_OWNER, _HERE, _DETACH = 0x20000, 0xB701, -100, 2

_libc = ctypes.CDLL(None, use_errno=True)


def main(
    pid: int, folder: str, is_first: bool, added: list[tuple[str, str, bool]], dropped: list[str]
) -> None:
    """Every target is in `folder`, which is read-only, so that no command can put a link there."""
    mounts = os.open(f"/proc/{pid}/ns/mnt", os.O_RDONLY)
    _checked(_libc.setns(fcntl.ioctl(mounts, _GET_OWNER), 0))
    _checked(_libc.unshare(_NEW_MOUNTS))
    copies = {target: _copy(source, _RECURSIVE, writable) for source, target, writable in added}
    _checked(_libc.setns(mounts, _NEW_MOUNTS))
    for target in dropped:
        _checked(_libc.umount2(os.fsencode(target), _DETACH))
    if is_first:  # The kernel lets us make a writable copy only of a mount that is our own.
        _call(_FSCONFIG, tmpfs := _call(_FSOPEN, b"tmpfs", 0), _CREATE, 0, 0, 0)
        _attach(_call(_FSMOUNT, tmpfs, 0, _READ_ONLY), folder)
    os.fchdir(_copy(folder, 0, writable=True, unlock=True))
    for target, copy in copies.items():
        os.makedirs(os.path.dirname(place := target.removeprefix(f"{folder}/")), exist_ok=True)
        with contextlib.suppress(FileExistsError):
            (os.mkdir if stat.S_ISDIR(os.fstat(copy).st_mode) else os.mknod)(place)
        _attach(copy, target)


def _attach(mount: int, target: str) -> None:
    _call(_MOVE_MOUNT, mount, b"", _HERE, os.fsencode(target), _FROM_EMPTY_PATH)


def _copy(path: str, flags: int, writable: bool, unlock: bool = False) -> int:
    copy = _call(_OPEN_TREE, _HERE, os.fsencode(path), _CLONE | flags)
    given = _NO_SUID_OR_DEVICES | (0 if writable else _READ_ONLY)
    change = struct.pack("4Q", given, _READ_ONLY if unlock else 0, _PRIVATE, 0)
    _call(_MOUNT_SETATTR, copy, b"", _EMPTY_PATH | flags, change, len(change))
    return copy


def _call(*arguments: int | bytes) -> int:
    wide = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    return _checked(_libc.syscall(*wide))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


if __name__ == "__main__":
    os.umask(0o022)
    try:
        main(*json.load(sys.stdin))
    except Exception as error:  # A traceback would import.
        os.write(2, os.fsencode(getattr(error, "strerror", None) or repr(error)))
        os._exit(1)
    os._exit(0)
