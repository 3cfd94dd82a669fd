"""Finds out from /proc what inotify is watching, as the kernel does not tell a filesystem."""

import contextlib
import os
import re
from collections.abc import Collection

from ..processes import descendants

_WATCH = re.compile(rb"^inotify wd:\w+ ino:(\w+) sdev:(\w+)", re.MULTILINE)
_MINOR_BITS = 20  # As the kernel packs device numbers for itself.


def may_watch(pid: int) -> bool:
    try:
        return bool(_inotify_descriptors(pid))
    except OSError as error:
        return isinstance(error, PermissionError)


def watched_inodes(mount_point: str, helpers: Collection[int]) -> set[int] | None:
    """None if any may be watched, because a command has a process that we may not look into."""
    watches: list[tuple[bytes, bytes]] = []
    hidden = set()
    for pid in {int(name) for name in os.listdir("/proc") if name.isdigit()}:
        if pid == os.getpid() or pid in helpers:
            continue
        try:
            for descriptor in _inotify_descriptors(pid):
                with open(f"/proc/{pid}/fdinfo/{descriptor}", "rb") as info:
                    watches += _WATCH.findall(info.read())
        except PermissionError:
            hidden.add(pid)
        except OSError:  # It has ended.
            continue
    if hidden and any(map(_is_alive, hidden.intersection(descendants(helpers)))):
        return None
    if not watches:
        return set()
    device = os.stat(mount_point).st_dev
    ours = b"%x" % (os.major(device) << _MINOR_BITS | os.minor(device))
    return {int(inode, 16) for inode, device in watches if device == ours}


def _inotify_descriptors(pid: int) -> list[str]:
    found = []
    for descriptor in os.listdir(f"/proc/{pid}/fd"):
        with contextlib.suppress(FileNotFoundError):
            if os.readlink(f"/proc/{pid}/fd/{descriptor}") == "anon_inode:inotify":
                found.append(descriptor)
    return found


def _is_alive(pid: int) -> bool:
    """A zombie's descriptors are hidden too, but it has none."""
    with contextlib.suppress(OSError), open(f"/proc/{pid}/status", "rb") as status:
        return b"\nVmSize:" in status.read()
    return False
